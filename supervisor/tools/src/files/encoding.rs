//! Text as files hold it. A model sees characters, and whatever it does not change keeps its bytes.

use std::borrow::Cow;

use touba_base::text::Encoding;

/// As in git, a zero byte this near the start makes a file binary.
pub(crate) const SNIFFED_BYTES: usize = 8000;

/// A file's content, split after its byte-order mark.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub mark: &'a [u8],
    pub body: &'a [u8],
    pub encoding: Encoding,
}

impl<'a> Text<'a> {
    /// Splits a file's content, or its start. Returns `None` for a binary file.
    pub fn of(bytes: &'a [u8]) -> Option<Self> {
        let (encoding, mark_length) = Encoding::from_mark(bytes);
        let (mark, body) = bytes.split_at(mark_length);
        let start = &body[..body.len().min(SNIFFED_BYTES)];
        let is_binary = match encoding {
            Encoding::Utf8 => start.contains(&0),
            Encoding::Utf16(_) => start.as_chunks().0.contains(&[0, 0]),
        };
        if is_binary { None } else { Some(Self { mark, body, encoding }) }
    }

    /// The characters of the body, with its line breaks as they are.
    pub fn decode(&self) -> Cow<'a, str> {
        self.encoding.decode_lossy(self.body)
    }

    /// Yields each character with the number of bytes that it takes. CRLF is folded into one `\n`.
    pub fn folded(&self) -> impl Iterator<Item = (char, usize)> + 'a {
        let mut characters = self.encoding.characters(self.body).peekable();
        std::iter::from_fn(move || {
            let (character, length) = characters.next()?;
            if character == '\r'
                && let Some((feed, feed_length)) = characters.next_if(|(next, _)| *next == '\n')
            {
                return Some((feed, length + feed_length));
            }
            Some((character, length))
        })
    }

    /// The characters of the body, with each CRLF folded into `\n`.
    pub fn folded_text(&self) -> String {
        self.folded().map(|(character, _)| character).collect()
    }

    /// Whether a `\n` of `folded` that takes so many bytes is a CRLF.
    pub fn is_crlf(&self, length: usize) -> bool {
        let line_feed_length = if self.encoding == Encoding::Utf8 { 1 } else { 2 };
        length > line_feed_length
    }

    /// Encodes more text as this is. `Err` has a character that a Latin-1 file cannot hold.
    pub fn encode(&self, text: &str) -> Result<Vec<u8>, char> {
        match self.encoding {
            Encoding::Utf16(order) => Ok(order.encode(text)),
            Encoding::Utf8 if self.is_latin1() => text.chars().map(|c| u8::try_from(c).map_err(|_| c)).collect(),
            Encoding::Utf8 => Ok(text.into()),
        }
    }

    /// Whether it has bytes beyond ASCII, and none of them is UTF-8.
    fn is_latin1(&self) -> bool {
        let mut chunks = self.body.utf8_chunks();
        self.mark.is_empty() && !self.body.is_ascii() && chunks.all(|chunk| chunk.valid().is_ascii())
    }
}
