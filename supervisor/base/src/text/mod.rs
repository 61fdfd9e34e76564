//! Text files as people save them, and text that is safe to show.

mod encoding;

use std::fs::File;
use std::io::{self, Read};

use nix::sys::resource::{Resource, getrlimit};

pub use self::encoding::{ByteOrder, Encoding, UTF8_MARK, decode};

/// The most that Touba reads of a policy or any other settings file.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads a policy or another settings file, and decodes it as [`decode`] does.
pub fn read(file: &File) -> io::Result<String> {
    let too_large = || io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than the limit of 16 MiB");
    if file.metadata()?.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    // A pipe has no size, and a file can grow.
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(too_large());
    }
    decode(bytes)
}

/// An I/O error's cause, without Rust's "(os error N)".
pub fn cause(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE) if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_NOFILE) => {
            format!("too many open files: the limit (ulimit -n) is {limit}")
        }
        Some(number) => nix::errno::Errno::from_raw(number).desc().to_lowercase(),
        None => error.to_string(),
    }
}

/// Escapes whatever a terminal would obey rather than show.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let turns_the_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || turns_the_text {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Cuts the middle out of a long text. A message quotes the offending value, which can be megabytes long.
pub fn shorten(text: &str) -> String {
    const HEAD_BYTES: usize = 100;
    const TAIL_BYTES: usize = 400;
    if text.len() <= 2 * TAIL_BYTES {
        return text.to_owned();
    }
    let head = &text[..text.floor_char_boundary(HEAD_BYTES)];
    let tail = &text[text.floor_char_boundary(text.len() - TAIL_BYTES)..];
    format!("{head}…{tail}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_steers_a_terminal_is_escaped() {
        assert_eq!(printable("é\u{1b}[0m\n\u{202e}"), r"é\u{1b}[0m\n\u{202e}");
    }

    #[test]
    fn a_long_text_is_cut_between_characters() {
        assert_eq!(shorten(&"x".repeat(800)).len(), 800);
        assert_eq!(shorten(&"€".repeat(1000)), format!("{}…{}", "€".repeat(33), "€".repeat(134)));
    }
}
