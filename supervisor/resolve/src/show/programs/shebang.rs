//! Reads a script's `#!` line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use touba_base::Result;

use crate::refusals::unrunnable_program;

/// The kernel's own limit on scripts whose interpreter is a script.
const MAX_SCRIPT_DEPTH: usize = 4;

/// The programs that a `#!` line starts.
pub(super) struct Shebang<'a> {
    pub interpreter: &'a Path,
    /// What the interpreter goes on to run, if it is `env`.
    pub command_of_env: Option<&'a Path>,
}

impl<'a> Shebang<'a> {
    /// `head` is what follows the `#!`, and `depth` is the number of scripts that have led to this one.
    pub fn parse(script: &Path, head: &'a [u8], depth: usize) -> Result<Self> {
        let line = head.split(|byte| *byte == b'\n').next().unwrap_or_default();
        if line.ends_with(b"\r") {
            let hint = "Save it with Unix line endings.";
            return Err(unrunnable_program(script, "its #! line ends in a carriage return", hint));
        }
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let interpreter = path_of(words.next().unwrap_or_default());
        if !interpreter.is_absolute() || depth >= MAX_SCRIPT_DEPTH {
            let hint = "Begin it with #!/full/path.";
            return Err(unrunnable_program(script, "its #! line names no usable interpreter", hint));
        }
        let command_of_env = if interpreter.ends_with("env") { command_of_env(words) } else { None };
        Ok(Self { interpreter, command_of_env })
    }
}

/// The first of `env`'s arguments that is no option, no option's value and no assignment.
fn command_of_env<'a>(mut words: impl Iterator<Item = &'a [u8]>) -> Option<&'a Path> {
    loop {
        let word = words.next()?;
        match word.strip_prefix(b"-S").unwrap_or(word) {
            b"-u" | b"-C" | b"--unset" | b"--chdir" => {
                words.next();
            }
            word if word.is_empty() || word.starts_with(b"-") || word.contains(&b'=') => {}
            command => return Some(path_of(command)),
        }
    }
}

fn path_of(word: &[u8]) -> &Path {
    OsStr::from_bytes(word).as_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_of_env_follows_its_options_and_assignments() {
        for (line, expected) in [
            ("/bin/sh -e\nnode", None),
            (" /usr/bin/env python3 -u", Some("python3")),
            ("/usr/bin/env -S -u HOME A=1 node --x", Some("node")),
            ("/usr/bin/env -Sdeno run", Some("deno")),
        ] {
            let parsed = Shebang::parse("s".as_ref(), line.as_bytes(), 0).unwrap();
            assert_eq!(parsed.command_of_env, expected.map(Path::new), "{line}");
        }
    }

    #[test]
    fn a_line_that_the_kernel_would_not_follow_is_refused() {
        for (line, depth) in [("/bin/sh\r\n", 0), ("sh", 0), ("", 0), ("/bin/sh", MAX_SCRIPT_DEPTH)] {
            assert!(Shebang::parse("s".as_ref(), line.as_bytes(), depth).is_err(), "{line}");
        }
    }
}
