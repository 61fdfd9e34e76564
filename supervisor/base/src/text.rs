//! Text files as people save them, and text that is safe to show.

use std::fs::File;
use std::io::{self, Read};

use nix::sys::resource::{Resource, getrlimit};

/// The most that Touba reads of a policy or any other settings file.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads UTF-8 or UTF-16, with or without a byte-order mark.
pub fn read(file: &File) -> io::Result<String> {
    let too_large = || io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than the limit of 16 MiB");
    if file.metadata()?.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(too_large());
    }
    decode(bytes)
}

pub fn decode(bytes: Vec<u8>) -> io::Result<String> {
    // Our formats begin with an ASCII character, so a zero byte beside it means UTF-16.
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => decode_utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => decode_utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + valid.iter().filter(|byte| **byte == b'\n').count();
            invalid(format!("line {line} is not valid UTF-8"))
        })?,
    };
    Ok(if text.starts_with('\u{feff}') { text.trim_start_matches('\u{feff}').to_owned() } else { text })
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> io::Result<String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok().filter(|_| rest.is_empty()).ok_or_else(|| invalid("it is not valid UTF-16".into()))
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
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
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
