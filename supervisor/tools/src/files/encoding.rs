//! Text as files hold it. A model sees characters, and whatever it does not change keeps its bytes.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

/// As in git, a zero byte this near the start makes a file binary.
pub(crate) const SNIFFED_BYTES: usize = 8000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    /// A byte that is not UTF-8 is read as Latin-1.
    Utf8,
    Utf16 {
        is_big: bool,
    },
}

/// A file's content, split after its byte-order mark.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub mark: &'a [u8],
    pub body: &'a [u8],
    pub encoding: Encoding,
}

impl<'a> Text<'a> {
    /// `None` for a binary file. Its start is enough.
    pub fn of(bytes: &'a [u8]) -> Option<Self> {
        let (length, encoding) = match bytes {
            [0xef, 0xbb, 0xbf, ..] => (3, Encoding::Utf8),
            [0xff, 0xfe, ..] => (2, Encoding::Utf16 { is_big: false }),
            [0xfe, 0xff, ..] => (2, Encoding::Utf16 { is_big: true }),
            _ => (0, Encoding::Utf8),
        };
        let (mark, body) = bytes.split_at(length);
        let start = &body[..body.len().min(SNIFFED_BYTES)];
        let is_binary = match encoding {
            Encoding::Utf8 => start.contains(&0),
            Encoding::Utf16 { .. } => start.as_chunks().0.contains(&[0, 0]),
        };
        (!is_binary).then_some(Self { mark, body, encoding })
    }

    pub fn decode(&self) -> Cow<'a, str> {
        let plain = str::from_utf8(self.body).ok().filter(|_| self.encoding == Encoding::Utf8);
        plain.map_or_else(|| self.characters().map(|(character, _)| character).collect(), Cow::Borrowed)
    }

    /// Each with the bytes that it takes. CRLF is one `\n`.
    pub fn folded(&self) -> impl Iterator<Item = (char, usize)> + 'a {
        let mut characters = self.characters().peekable();
        std::iter::from_fn(move || {
            let (character, length) = characters.next()?;
            let feed = characters.next_if(|(next, _)| (character, *next) == ('\r', '\n'));
            Some(feed.map_or((character, length), |(feed, more)| (feed, length + more)))
        })
    }

    pub fn folded_text(&self) -> String {
        self.folded().map(|(character, _)| character).collect()
    }

    /// Whether a `\n` of `folded` that takes so many bytes is a CRLF.
    pub fn is_crlf(&self, length: usize) -> bool {
        length > if self.encoding == Encoding::Utf8 { 1 } else { 2 }
    }

    /// Encodes more text as this is. `Err` has a character that a Latin-1 file cannot hold.
    pub fn encode(&self, text: &str) -> Result<Vec<u8>, char> {
        let is_latin1 = || {
            let mut chunks = self.body.utf8_chunks();
            self.mark.is_empty() && !self.body.is_ascii() && chunks.all(|chunk| chunk.valid().is_ascii())
        };
        match self.encoding {
            Encoding::Utf16 { is_big: true } => Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            Encoding::Utf16 { is_big: false } => Ok(text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            Encoding::Utf8 if is_latin1() => text.chars().map(|c| u8::try_from(c).map_err(|_| c)).collect(),
            Encoding::Utf8 => Ok(text.into()),
        }
    }

    fn characters(&self) -> Box<dyn Iterator<Item = (char, usize)> + 'a> {
        match self.encoding {
            Encoding::Utf8 => Box::new(self.body.utf8_chunks().flat_map(|chunk| {
                let valid = chunk.valid().chars().map(|character| (character, character.len_utf8()));
                valid.chain(chunk.invalid().iter().map(|byte| (char::from(*byte), 1)))
            })),
            Encoding::Utf16 { is_big } => {
                let units = self.body.as_chunks().0.iter().map(move |pair| unit(*pair, is_big));
                let characters = char::decode_utf16(units).map(|found| found.unwrap_or(char::REPLACEMENT_CHARACTER));
                Box::new(characters.map(|character| (character, 2 * character.len_utf16())))
            }
        }
    }
}

fn unit(pair: [u8; 2], is_big: bool) -> u16 {
    if is_big { u16::from_be_bytes(pair) } else { u16::from_le_bytes(pair) }
}

pub(crate) fn decode_utf8(body: &[u8]) -> Cow<'_, str> {
    Text { mark: &[], body, encoding: Encoding::Utf8 }.decode()
}

/// Reads UTF-16 as UTF-8, a part at a time.
pub(crate) struct FromUtf16<R> {
    source: R,
    is_big: bool,
    decoded: io::Cursor<Vec<u8>>,
}

impl<R> FromUtf16<R> {
    pub fn new(source: R, is_big: bool) -> Self {
        Self { source, is_big, decoded: io::Cursor::default() }
    }
}

impl<R: Read> Read for FromUtf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            let mut body = Vec::new();
            self.source.by_ref().take(64 << 10).read_to_end(&mut body)?;
            // The first half of a pair.
            if body.last_chunk().is_some_and(|pair| (0xd800..0xdc00).contains(&unit(*pair, self.is_big))) {
                self.source.by_ref().take(2).read_to_end(&mut body)?;
            }
            let text = Text { mark: &[], body: &body, encoding: Encoding::Utf16 { is_big: self.is_big } };
            self.decoded = io::Cursor::new(text.decode().into_owned().into());
        }
        self.decoded.read(buffer)
    }
}
