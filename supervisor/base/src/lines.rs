//! Reads lines from a source that may never send a line feed, in bounded memory.
//!
//! tokio-util's `LinesCodec` is not used. It takes only UTF-8 and discards a line that is too long, whose start and end
//! are needed to find the id of the request that is to be refused.

use std::io::{self, BufRead, Read};

use crate::text::UTF8_MARK;

/// How much of the end of a line [`skip_rest`] returns.
const TAIL_BYTES: usize = 512;
const SKIPPED_AT_ONCE: u64 = 64 << 10;

/// What one attempt to read a line found.
#[derive(Debug, PartialEq)]
pub enum Line {
    /// A line, without its line feed.
    Whole(Vec<u8>),
    /// The input ended after these bytes, with no line feed.
    Unfinished(Vec<u8>),
    /// The start of a line that is over the limit. Its rest has not been read: see [`skip_rest`].
    TooLong(Vec<u8>),
    /// The input has ended.
    End,
}

impl Line {
    /// Tells what was read by `take(max_bytes + 1).read_until(b'\n', …)`. An asynchronous reader makes that call itself.
    pub fn from_bytes(mut bytes: Vec<u8>, max_bytes: usize) -> Self {
        if bytes.is_empty() {
            Self::End
        } else if bytes.ends_with(b"\n") {
            bytes.pop();
            Self::Whole(bytes)
        } else if bytes.len() > max_bytes {
            Self::TooLong(bytes)
        } else {
            Self::Unfinished(bytes)
        }
    }
}

/// Reads the next line, which may have `max_bytes` before its line feed.
pub fn read(input: &mut impl BufRead, max_bytes: usize) -> io::Result<Line> {
    let mut bytes = Vec::new();
    input.take(max_bytes as u64 + 1).read_until(b'\n', &mut bytes)?;
    Ok(Line::from_bytes(bytes, max_bytes))
}

/// Reads past the rest of a line that was too long and began with `start`. Returns the last bytes of that line.
pub fn skip_rest(input: &mut impl BufRead, start: &[u8]) -> io::Result<Vec<u8>> {
    let mut tail = start[start.len().saturating_sub(TAIL_BYTES)..].to_vec();
    loop {
        let count = input.take(SKIPPED_AT_ONCE).read_until(b'\n', &mut tail)?;
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        if count == 0 || tail.ends_with(b"\n") {
            return Ok(tail);
        }
    }
}

/// A line without the byte-order mark and the white space that some clients put around a message.
pub fn trimmed(line: &[u8]) -> &[u8] {
    line.strip_prefix(UTF8_MARK).unwrap_or(line).trim_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_does_not_count_the_line_feed() {
        let mut input = &b"abc\n\nabcd\nabc"[..];
        assert_eq!(read(&mut input, 3).unwrap(), Line::Whole(b"abc".into()));
        assert_eq!(read(&mut input, 3).unwrap(), Line::Whole(Vec::new()));
        assert_eq!(read(&mut input, 3).unwrap(), Line::TooLong(b"abcd".into()));
        assert_eq!(skip_rest(&mut input, b"abcd").unwrap(), b"abcd\n");
        assert_eq!(read(&mut input, 3).unwrap(), Line::Unfinished(b"abc".into()));
        assert_eq!(read(&mut input, 3).unwrap(), Line::End);
    }

    #[test]
    fn only_the_tail_of_a_long_line_is_kept() {
        for (ending, next) in [("end\nnext\n", Line::Whole(b"next".into())), ("end", Line::End)] {
            let text = "x".repeat(200_000) + ending;
            let mut input = text.as_bytes();
            let Line::TooLong(start) = read(&mut input, 10).unwrap() else { panic!("it was accepted") };
            let tail = skip_rest(&mut input, &start).unwrap();
            assert!(start.len() == 11 && tail.len() == TAIL_BYTES && tail.trim_ascii().ends_with(b"xend"));
            assert_eq!(read(&mut input, 10).unwrap(), next);
        }
    }

    #[test]
    fn a_mark_and_a_carriage_return_are_trimmed() {
        assert_eq!(trimmed("\u{feff} {}\r".as_bytes()), b"{}");
    }
}
