//! The syntax of git's settings files, as in git-config(1). What git would refuse is passed over.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

pub(crate) struct Setting {
    /// The whole heading, in lower case.
    pub section: String,
    pub key: String,
    pub value: OsString,
}

/// git takes any encoding, so each byte is read as one character, and is a byte again in the value.
pub(crate) fn settings(bytes: &[u8]) -> Vec<Setting> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let text = bytes.iter().copied().map(char::from).collect::<String>().replace("\r\n", "\n");
    let (mut rest, mut section, mut settings) = (text.trim_start(), String::new(), Vec::new());
    while !rest.is_empty() {
        let name_length = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '-').unwrap_or(rest.len());
        let (key, after) = rest.split_at(name_length);
        if let Some(inside) = rest.strip_prefix('[') {
            (section, rest) = heading(inside);
        } else if let Some(assigned) = after.trim_start_matches([' ', '\t']).strip_prefix('=') {
            let found;
            (found, rest) = value(assigned);
            let value = OsString::from_vec(found.chars().map(|character| character as u8).collect());
            settings.push(Setting { section: section.clone(), key: key.to_ascii_lowercase(), value });
        } else {
            rest = after_line(rest);
        }
        rest = rest.trim_start();
    }
    settings
}

fn after_line(text: &str) -> &str {
    text.split_once('\n').map_or("", |(_, rest)| rest)
}

/// Also gives the text that follows it.
fn heading(text: &str) -> (String, &str) {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let end = text.find(|c| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        c == '\n' || c == ']' && !is_quoted
    });
    end.map_or((String::new(), ""), |end| (text[..end].trim().to_ascii_lowercase(), &text[end + 1..]))
}

/// Also gives the lines that follow it.
fn value(text: &str) -> (String, &str) {
    let (mut value, mut kept, mut is_quoted, mut characters) = (String::new(), 0, false, text.chars());
    while let Some(character) = characters.next().filter(|character| *character != '\n') {
        match character {
            ' ' | '\t' | '\r' if !is_quoted => {
                value.extend((!value.is_empty()).then_some(character));
                continue;
            }
            '#' | ';' if !is_quoted => return (value[..kept].into(), after_line(characters.as_str())),
            '"' => is_quoted = !is_quoted,
            '\\' => value.extend(characters.next().and_then(|escaped| match escaped {
                '\n' => None,
                'n' => Some('\n'),
                't' => Some('\t'),
                'b' => Some('\u{8}'),
                other => Some(other),
            })),
            other => value.push(other),
        }
        kept = value.len();
    }
    (value[..kept].into(), characters.as_str())
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_those_that_git_reads() {
        let text = "\u{feff}# a = b\r\n[Core] hooksPath = my\\\r\n hooks \t; note\nbare\n[includeIf \"gitdir:a]\\\"\"]path=\" a#\\tb \"\n\
                    [user]\nname = x # \\\nemail = \\\n[not]";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let git =
            std::process::Command::new("git").args(["config", "--list", "-z", "--file"]).arg(file.path()).output();
        let listed = String::from_utf8(git.unwrap().stdout).unwrap();
        let expected = listed.split('\0').filter_map(|entry| entry.split_once('\n'));
        let expected: Vec<_> = expected.map(|(name, value)| (name.rsplit('.').next().unwrap(), value)).collect();
        let found = super::settings(text.as_bytes());
        assert_eq!(found.iter().map(|it| (it.key.as_str(), it.value.to_str().unwrap())).collect::<Vec<_>>(), expected);
        assert!(expected.len() == 4 && found[0].section == "core");
    }
}
