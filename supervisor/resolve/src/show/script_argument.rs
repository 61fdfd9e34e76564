//! Finds the script among an interpreter's arguments, as `a.py` is in `python -u a.py b.txt`.

use std::ffi::OsString;

/// The options of an interpreter that decide which argument is its script.
struct Interpreter {
    name: &'static str,
    /// Options with which it runs something other than a file.
    inline: &'static [&'static str],
    /// Options that take a value.
    valued: &'static [&'static str],
}

const INTERPRETERS: [Interpreter; 8] = [
    Interpreter { name: "python", inline: &["-c", "-m", "-"], valued: &["-W", "-X", "--check-hash-based-pycs"] },
    Interpreter {
        name: "node",
        inline: &["-e", "--eval", "-p", "--print", "-"],
        valued: &["-r", "--require", "--import", "--loader", "-C", "--env-file"],
    },
    Interpreter { name: "bash", inline: &["-c", "-s"], valued: &["-o", "+o", "-O", "+O", "--rcfile", "--init-file"] },
    Interpreter { name: "dash", inline: &["-c", "-s"], valued: &["-o", "+o"] },
    Interpreter { name: "sh", inline: &["-c", "-s"], valued: &["-o", "+o"] },
    Interpreter { name: "perl", inline: &["-e", "-E", "-"], valued: &["-I"] },
    Interpreter { name: "ruby", inline: &["-e", "-"], valued: &["-I", "-r", "-C"] },
    Interpreter {
        name: "java",
        inline: &["--module"],
        valued: &["-cp", "-classpath", "--class-path", "--module-path", "--source"],
    },
];

/// The index of the argument that names the script. The first argument is the interpreter itself.
pub(super) fn index_of_script(interpreter: &str, arguments: &[OsString]) -> Option<usize> {
    let Interpreter { inline, valued, .. } = INTERPRETERS.iter().find(|known| known.name == interpreter)?;
    let mut rest = arguments.iter().enumerate().skip(1);
    while let Some((index, word)) = rest.next() {
        let word = word.to_string_lossy();
        if word == "--" {
            return rest.next().map(|(index, _)| index);
        }
        let letters = short_options_in(&word, valued);
        let is_among_letters = |option: &str| option.len() == 2 && letters.contains(&option[1..]);
        let name = word.split_once('=').map_or(&*word, |(name, _value)| name);
        if inline.iter().any(|option| name == *option || is_among_letters(option)) {
            return None;
        }
        if valued.iter().any(|option| word == *option || is_among_letters(option)) {
            rest.next();
        } else if !word.starts_with(['-', '+']) {
            return Some(index);
        }
    }
    None
}

/// The letters of the short options that a word runs together, as in `-ec` and `-euo`.
fn short_options_in<'a>(word: &'a str, valued: &[&str]) -> &'a str {
    let holds_a_value = word.len() > 2 && valued.iter().any(|option| word.starts_with(option));
    match word.strip_prefix('-') {
        Some(letters) if !letters.starts_with('-') && !holds_a_value => letters,
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_the_first_word_that_is_no_option_and_no_value() {
        for (line, expected) in [
            ("python -u a.py b.txt", Some(2)),
            ("python -X dev a.py", Some(3)),
            ("python -Xfrozen_modules=off a.py", Some(2)),
            ("python -um a b.txt", None),
            ("bash -euo pipefail a.sh", Some(3)),
            ("bash -ec private.txt", None),
            ("node --eval=1 private.txt", None),
            ("sh -- -a.sh", Some(2)),
            ("cat private.txt", None),
        ] {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            assert_eq!(index_of_script(words[0].to_str().unwrap(), &words), expected, "{line}");
        }
    }
}
