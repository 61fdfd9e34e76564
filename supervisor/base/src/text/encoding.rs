//! The encodings that Touba reads: UTF-8, and UTF-16 in either byte order.
//!
//! | Text | Read by | UTF-16 is known by | What is not valid |
//! | --- | --- | --- | --- |
//! | Policies, settings and inputs | [`decode`] | its mark, or a zero beside the first character | is refused |
//! | A workspace's files | [`Encoding`] | its mark | is read as Latin-1, or in UTF-16 replaced |
//!
//! Nothing else is guessed. The standard library does the decoding, and not `encoding_rs`, because an edit must know how
//! many bytes each character took in order to leave the rest of a file as it was.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};
use std::ops::Range;

/// The byte-order mark, in UTF-8.
pub const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// The units that begin a pair in UTF-16.
const HIGH_SURROGATES: Range<u16> = 0xd800..0xdc00;
const DECODED_AT_ONCE: u64 = 64 << 10;

/// How the characters of a text are written as bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Utf8,
    Utf16(ByteOrder),
}

/// Which byte of a unit of UTF-16 comes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ByteOrder {
    LittleEndian,
    BigEndian,
}

impl ByteOrder {
    /// Encodes a text as UTF-16, with no mark.
    pub fn encode(self, text: &str) -> Vec<u8> {
        let bytes_of = match self {
            Self::LittleEndian => u16::to_le_bytes,
            Self::BigEndian => u16::to_be_bytes,
        };
        text.encode_utf16().flat_map(bytes_of).collect()
    }

    fn unit(self, pair: [u8; 2]) -> u16 {
        match self {
            Self::LittleEndian => u16::from_le_bytes(pair),
            Self::BigEndian => u16::from_be_bytes(pair),
        }
    }

    /// Yields each character, or `None` for half a surrogate pair. An odd byte at the end is left out.
    fn characters(self, bytes: &[u8]) -> impl Iterator<Item = Option<char>> {
        let (pairs, _) = bytes.as_chunks();
        char::decode_utf16(pairs.iter().map(move |pair| self.unit(*pair))).map(Result::ok)
    }
}

impl Encoding {
    /// The encoding that a text's byte-order mark names, and the length of that mark. A text without one is UTF-8.
    pub fn from_mark(bytes: &[u8]) -> (Self, usize) {
        match bytes {
            [0xff, 0xfe, ..] => (Self::Utf16(ByteOrder::LittleEndian), 2),
            [0xfe, 0xff, ..] => (Self::Utf16(ByteOrder::BigEndian), 2),
            _ if bytes.starts_with(UTF8_MARK) => (Self::Utf8, UTF8_MARK.len()),
            _ => (Self::Utf8, 0),
        }
    }

    /// Yields each character with the number of bytes that it takes. A byte that is not UTF-8 is read as Latin-1.
    pub fn characters<'a>(self, body: &'a [u8]) -> Box<dyn Iterator<Item = (char, usize)> + 'a> {
        match self {
            Self::Utf8 => Box::new(body.utf8_chunks().flat_map(|chunk| {
                let valid = chunk.valid().chars().map(|character| (character, character.len_utf8()));
                let latin1 = chunk.invalid().iter().map(|byte| (char::from(*byte), 1));
                valid.chain(latin1)
            })),
            Self::Utf16(order) => Box::new(order.characters(body).map(|found| {
                let character = found.unwrap_or(char::REPLACEMENT_CHARACTER);
                (character, 2 * character.len_utf16())
            })),
        }
    }

    /// Decodes any bytes at all, as [`Self::characters`] does.
    pub fn decode_lossy(self, body: &[u8]) -> Cow<'_, str> {
        if self == Self::Utf8
            && let Ok(text) = str::from_utf8(body)
        {
            return Cow::Borrowed(text);
        }
        self.characters(body).map(|(character, _)| character).collect()
    }

    /// Turns a source of UTF-16 into one of UTF-8, a part at a time. Any other source is passed on as it is.
    pub fn utf8_reader<'a>(self, source: impl Read + 'a) -> Box<dyn Read + 'a> {
        match self {
            Self::Utf8 => Box::new(source),
            Self::Utf16(order) => Box::new(Utf16Reader { source, order, decoded: io::Cursor::default() }),
        }
    }
}

/// Decodes one of Touba's own formats from UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: Vec<u8>) -> io::Result<String> {
    // These formats begin with an ASCII character, so a zero byte beside it means UTF-16.
    let encoding = match bytes[..] {
        [1..=0x7f, 0, ..] => Encoding::Utf16(ByteOrder::LittleEndian),
        [0, 1..=0x7f, ..] => Encoding::Utf16(ByteOrder::BigEndian),
        _ => Encoding::from_mark(&bytes).0,
    };
    let text = match encoding {
        Encoding::Utf8 => decode_utf8(bytes)?,
        Encoding::Utf16(order) => decode_utf16(&bytes, order)?,
    };
    if text.starts_with('\u{feff}') {
        return Ok(text.trim_start_matches('\u{feff}').to_owned());
    }
    Ok(text)
}

fn decode_utf8(bytes: Vec<u8>) -> io::Result<String> {
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = 1 + valid.iter().filter(|byte| **byte == b'\n').count();
        io::Error::new(io::ErrorKind::InvalidData, format!("line {line} is not valid UTF-8"))
    })
}

fn decode_utf16(bytes: &[u8], order: ByteOrder) -> io::Result<String> {
    match order.characters(bytes).collect() {
        Some(text) if bytes.len().is_multiple_of(2) => Ok(text),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not valid UTF-16")),
    }
}

/// Reads UTF-16 as UTF-8, in flat memory.
struct Utf16Reader<R> {
    source: R,
    order: ByteOrder,
    /// What has been decoded and not yet read.
    decoded: io::Cursor<Vec<u8>>,
}

impl<R: Read> Read for Utf16Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            let mut part = Vec::new();
            self.source.by_ref().take(DECODED_AT_ONCE).read_to_end(&mut part)?;
            let ends_inside_a_pair =
                part.last_chunk().is_some_and(|last| HIGH_SURROGATES.contains(&self.order.unit(*last)));
            if ends_inside_a_pair {
                self.source.by_ref().take(2).read_to_end(&mut part)?;
            }
            let text = Encoding::Utf16(self.order).decode_lossy(&part);
            self.decoded = io::Cursor::new(text.into_owned().into());
        }
        self.decoded.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::ByteOrder::{BigEndian, LittleEndian};
    use super::*;

    #[test]
    fn a_format_is_decoded_with_or_without_its_mark() {
        for text in ["{é😀}", "\u{feff}{é😀}"] {
            for bytes in [text.into(), LittleEndian.encode(text), BigEndian.encode(text)] {
                assert_eq!(decode(bytes).unwrap(), "{é😀}");
            }
        }
    }

    #[test]
    fn a_format_that_is_not_valid_is_refused() {
        for (bytes, cause) in [
            (&b"{\n\xe9"[..], "line 2 is not valid UTF-8"),
            (b"{\0}", "it is not valid UTF-16"),
            (b"\xff\xfe\x00\xd8", "it is not valid UTF-16"),
        ] {
            assert_eq!(decode(bytes.into()).unwrap_err().to_string(), cause);
        }
    }

    #[test]
    fn any_other_file_is_utf16_only_by_its_mark_and_is_never_refused() {
        assert_eq!(Encoding::from_mark(b"a\0"), (Encoding::Utf8, 0));
        assert_eq!(Encoding::from_mark(b"\xfe\xff\0a"), (Encoding::Utf16(BigEndian), 2));
        let found: Vec<_> = Encoding::Utf8.characters(b"\xc3\xa9\xe9").collect();
        assert_eq!(found, [('é', 2), ('é', 1)]);
        assert_eq!(Encoding::Utf16(LittleEndian).decode_lossy(b"\x00\xd8a\0"), "\u{fffd}a");
    }

    #[test]
    fn a_surrogate_pair_is_not_split_between_two_parts() {
        let text = format!("a{}", "😀".repeat(DECODED_AT_ONCE as usize));
        let bytes = BigEndian.encode(&text);
        let read = io::read_to_string(Encoding::Utf16(BigEndian).utf8_reader(&bytes[..])).unwrap();
        assert!(read == text);
    }
}
