//! Takes secrets out of text. Text passes through here first, and is cut, paged or compared afterwards: half a secret
//! is no longer recognised.
//!
//! A [`Redactor`] knows some values. It cleans a whole text or a JSON value at once, and gives a [`Stream`] for text
//! that arrives in parts.
//!
//! ```
//! let redactor = touba_base::Redactor::new(["päss/word".as_bytes()]);
//! assert_eq!(redactor.text(r#"{"key": "p\u00e4ss\/word"}"#), r#"{"key": "[redacted]"}"#);
//! ```
//!
//! This guards against accidents. A program that holds a secret can always print it in a form that is not known here.

mod escapes;
mod json;
mod matcher;
mod stream;

use std::borrow::Cow;
use std::sync::Arc;

use memchr::memmem;

use self::matcher::Matcher;
pub use self::stream::{Reader, Stream, Style};

/// What stands in the place of a secret.
pub const MARK: &str = "[redacted]";

/// Finds a set of secrets. Cloning it is cheap. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default)]
pub struct Redactor {
    matcher: Arc<Matcher>,
}

impl Redactor {
    /// A redactor of secrets that the author of the text may hold.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self::with_unseen(&values.into_iter().collect::<Vec<_>>(), &[])
    }

    /// An *unseen* secret is one that the author of the text does not hold, and must not be able to guess byte by byte.
    /// So no part of one is ever treated otherwise than any other text. It has no line break.
    pub fn with_unseen(held: &[&[u8]], unseen: &[&[u8]]) -> Self {
        Self { matcher: Arc::new(Matcher::new(held, unseen)) }
    }

    /// A redactor of the secrets of both, for a text that no handler will see.
    pub fn joined(&self, other: &Self) -> Self {
        Self::new(self.matcher.needles().chain(other.matcher.needles()))
    }

    /// Whether it knows no secret, and so changes nothing.
    pub fn is_empty(&self) -> bool {
        self.matcher.is_empty()
    }

    /// The most bytes that one secret can take in a text, with all of it escaped and broken into lines.
    pub fn longest_spelling(&self) -> usize {
        self.matcher.needles().map(|needle| 2 * needle.len() * escapes::MAX_BYTES).max().unwrap_or(0)
    }

    /// Begins a text that arrives in parts.
    pub fn stream(&self, style: Style) -> Stream {
        Stream::new(self.matcher.clone(), style)
    }

    /// Redacts bytes that are complete.
    pub fn whole(&self, bytes: &[u8], style: Style) -> Vec<u8> {
        let mut stream = self.stream(style);
        let mut clean = stream.push(bytes).into_owned();
        clean.extend(stream.finish());
        clean
    }

    /// Puts one mark in the place of each secret.
    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.whole(text.as_bytes(), Style::Mark)).into_owned()
    }

    /// Puts a mark in the place of each line of a secret, so that the lines of a file keep their numbers.
    pub fn lines<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.is_empty() {
            return text.into();
        }
        String::from_utf8_lossy(&self.whole(text.as_bytes(), Style::MarkEachLine)).into_owned().into()
    }

    /// Whether the bytes hold a secret.
    pub fn finds(&self, bytes: &[u8]) -> bool {
        self.whole(bytes, Style::Mark) != bytes
    }

    /// Whether a secret is in a text that has lost its capitals, such as the name of a host or of a header.
    pub fn finds_in_lower_case(&self, text: &str) -> bool {
        self.matcher.needles().any(|needle| memmem::find(text.as_bytes(), &needle.to_ascii_lowercase()).is_some())
    }
}
