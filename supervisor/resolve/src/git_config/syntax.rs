//! The syntax of git's settings files, as in git-config(1). What git would refuse is passed over.
//!
//! `gix-config` is not used, because a handler may have written what is read here, and it is read outside the sandbox.
//! That crate would bring more than 20 others into the supervisor, for objects, references, locks and mapped files.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;

/// One `key = value` line. It shares its heading, of which a hostile file could otherwise cause gigabytes of copies.
pub struct Setting {
    /// The first word of the heading above it, in lower case.
    pub section: Rc<str>,
    /// The name that follows that word, as `origin` does in `[remote "origin"]`.
    pub subsection: Option<Rc<str>>,
    /// Its key, in lower case.
    pub key: String,
    pub value: OsString,
}

impl Setting {
    /// Its full name, as `git config --list` prints it.
    pub fn name(&self) -> String {
        match &self.subsection {
            Some(subsection) => format!("{}.{subsection}.{}", self.section, self.key),
            None => format!("{}.{}", self.section, self.key),
        }
    }
}

/// The settings of a file, in their order.
pub fn settings(bytes: &[u8]) -> Vec<Setting> {
    let bytes = bytes.strip_prefix(touba_base::text::UTF8_MARK).unwrap_or(bytes);
    // git takes any encoding, so each byte is read as one character, and is a byte again in the value.
    let text = bytes.iter().copied().map(char::from).collect::<String>().replace("\r\n", "\n");
    let mut rest = text.trim_start();
    let (mut section, mut subsection) = (Rc::<str>::from(""), None);
    let mut settings = Vec::new();
    while !rest.is_empty() {
        let name_length = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '-').unwrap_or(rest.len());
        let (key, after_key) = rest.split_at(name_length);
        let setting = |value| Setting {
            section: section.clone(),
            subsection: subsection.clone(),
            key: key.to_ascii_lowercase(),
            value,
        };
        if let Some(inside) = rest.strip_prefix('[') {
            let whole;
            (whole, rest) = heading(inside);
            (section, subsection) = split_heading(whole);
        } else if let Some(assigned) = after_key.trim_start_matches([' ', '\t']).strip_prefix('=') {
            let (characters, after_value) = value(assigned);
            let value = OsString::from_vec(characters.chars().map(|character| character as u8).collect());
            settings.push(setting(value));
            rest = after_value;
        } else {
            // A key that stands alone is true.
            if !key.is_empty() {
                settings.push(setting("true".into()));
            }
            rest = after_line(rest);
        }
        rest = rest.trim_start();
    }
    settings
}

fn after_line(text: &str) -> &str {
    text.split_once('\n').map_or("", |(_, rest)| rest)
}

/// Reads a heading from after its `[`. Also gives the text that follows it.
fn heading(text: &str) -> (&str, &str) {
    let (mut is_quoted, mut is_escaped) = (false, false);
    for (index, character) in text.char_indices() {
        if character == '"' && !is_escaped {
            is_quoted = !is_quoted;
        }
        is_escaped = character == '\\' && !is_escaped;
        if character == '\n' || character == ']' && !is_quoted {
            return (text[..index].trim(), &text[index + 1..]);
        }
    }
    ("", "")
}

/// Splits `remote "origin"`, or the older `remote.origin`.
fn split_heading(heading: &str) -> (Rc<str>, Option<Rc<str>>) {
    let Some((section, name)) = heading.split_once([' ', '\t', '.']) else {
        return (heading.to_ascii_lowercase().into(), None);
    };
    let name = name.trim_start();
    let name = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')).unwrap_or(name);
    let bytes: Vec<_> =
        name.replace("\\\"", "\"").replace(r"\\", r"\").chars().map(|character| character as u8).collect();
    (section.to_ascii_lowercase().into(), Some(String::from_utf8_lossy(&bytes).into()))
}

/// Reads a value from after its `=`. Also gives the lines that follow it.
fn value(text: &str) -> (String, &str) {
    let mut characters = text.chars();
    let mut value = String::new();
    // Spaces count only if something follows them, so this is the length up to the last thing that is none.
    let mut kept = 0;
    let mut is_quoted = false;
    let rest = loop {
        match characters.next() {
            None | Some('\n') => break characters.as_str(),
            Some('#' | ';') if !is_quoted => break after_line(characters.as_str()),
            Some(space @ (' ' | '\t' | '\r')) if !is_quoted => {
                if !value.is_empty() {
                    value.push(space);
                }
                continue;
            }
            Some('"') => is_quoted = !is_quoted,
            Some('\\') => value.extend(characters.next().and_then(unescape)),
            Some(other) => value.push(other),
        }
        kept = value.len();
    };
    value.truncate(kept);
    (value, rest)
}

/// What a character after a backslash stands for. A line break only continues the value.
fn unescape(character: char) -> Option<char> {
    match character {
        '\n' => None,
        'n' => Some('\n'),
        't' => Some('\t'),
        'b' => Some('\u{8}'),
        other => Some(other),
    }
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
        let expected = listed.split_terminator('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
        let expected: Vec<_> = expected.map(|(name, value)| (name.to_owned(), value)).collect();
        let found = super::settings(text.as_bytes());
        assert_eq!(found.iter().map(|it| (it.name(), it.value.to_str().unwrap())).collect::<Vec<_>>(), expected);
        assert!(expected.len() == 5 && &*found[0].section == "core");
    }
}
