//! Redacts text that arrives in parts. The result is the same wherever the parts begin and end.

use std::borrow::Cow;
use std::io::{self, BufRead, Cursor, Read};
use std::ops::Range;
use std::sync::Arc;

use super::MARK;
use super::matcher::{MIN_PART_BYTES, Matcher};

/// What takes the place of a secret.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// One mark.
    Mark,
    /// A mark for each of its lines, so that the lines of the text keep their numbers.
    MarkEachLine,
    /// This byte in the place of each of its bytes, so that lengths and offsets stay valid.
    Mask(u8),
}

/// One text on its way through a redactor.
#[derive(Clone)]
pub struct Stream {
    matcher: Arc<Matcher>,
    style: Style,
    /// The end of the text so far, which has not been passed on.
    held: Vec<u8>,
    /// How much of `held` belongs to a secret that began before it.
    covered: usize,
    /// The secret that is being passed over has had its mark.
    is_marked: bool,
}

/// What to do where the text ends inside something that may become a secret.
#[derive(Clone, Copy, PartialEq)]
enum Unfinished {
    /// Hold it until more text comes.
    Hold,
    /// Hold it, unless the secret is an unseen one.
    HoldBlindly,
    /// Pass it on as it is.
    Pass,
    /// Redact it, unless the secret is an unseen one or the text has only a few bytes of it.
    Redact,
}

impl Stream {
    pub(super) fn new(matcher: Arc<Matcher>, style: Style) -> Self {
        Self { matcher, style, held: Vec::new(), covered: 0, is_marked: false }
    }

    /// Takes the next part, and gives what is safe to pass on. Only what could begin a secret is held back.
    pub fn push<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.matcher.is_empty() {
            return bytes.into();
        }
        self.held.extend(bytes);
        self.release(self.held.len(), Unfinished::Hold).into()
    }

    /// Takes the next part of a text whose author can watch it come out. From what [`Self::push`] holds back, that
    /// author could guess an unseen secret byte by byte. For those, this holds back the last word, whatever it is.
    pub fn push_blindly<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.matcher.is_empty() {
            return bytes.into();
        }
        self.held.extend(bytes);
        self.release(self.held.len() - self.matcher.last_word(&self.held), Unfinished::HoldBlindly).into()
    }

    /// Whether [`Self::release_last_word`] may have something to give.
    pub fn holds_a_last_word(&self) -> bool {
        self.matcher.last_word(&self.held) > 0
    }

    /// Gives the last word to a reader who cannot wait for the next part. An unseen secret that is split just here is
    /// missed.
    pub fn release_last_word(&mut self) -> Vec<u8> {
        self.release(self.held.len(), Unfinished::HoldBlindly)
    }

    /// Gives the rest of a text that is complete. The stream can then take another.
    pub fn finish(&mut self) -> Vec<u8> {
        self.release(self.held.len(), Unfinished::Pass)
    }

    /// Gives the rest of a text that may have been cut off inside a secret, as the output of a program that was killed.
    pub fn finish_cut_off(&mut self) -> Vec<u8> {
        self.release(self.held.len(), Unfinished::Redact)
    }

    /// Redacts all that a source gives.
    pub fn reading<R: BufRead>(self, source: R) -> Reader<R> {
        Reader { stream: self, source, clean: Cursor::default(), is_at_end: false }
    }

    /// Passes on the first `limit` bytes that are held, or fewer if something unfinished is to be held.
    fn release(&mut self, limit: usize, unfinished: Unfinished) -> Vec<u8> {
        if self.matcher.is_empty() {
            return std::mem::take(&mut self.held);
        }
        let mut clean = Vec::with_capacity(limit);
        // The bytes before `written` have been passed on. Those from there to `self.covered` belong to a secret.
        let mut written = 0;
        let mut end = limit;
        for start in 0..limit {
            if !self.matcher.may_begin_with(self.held[start]) {
                continue;
            }
            let comparison = self.matcher.compare(&self.held[start..]);
            let length = match (unfinished, comparison.is_unfinished, comparison.spelt_of_a_held_one) {
                (Unfinished::Hold, true, _) | (Unfinished::HoldBlindly, _, Some(_)) => {
                    end = start;
                    break;
                }
                (Unfinished::Redact, _, Some(MIN_PART_BYTES..)) => self.held.len() - start,
                _ => comparison.length,
            };
            if length == 0 {
                continue;
            }
            // Secrets that overlap share a mark.
            if start >= self.covered {
                self.write(written..start, &mut clean);
                written = start;
                self.is_marked = false;
            }
            self.covered = self.covered.max(start + length);
        }
        self.write(written..end, &mut clean);
        self.held.drain(..end);
        self.covered = self.covered.saturating_sub(end);
        clean
    }

    /// Passes on a part of what is held, which may begin with a secret and has no other.
    fn write(&mut self, part: Range<usize>, clean: &mut Vec<u8>) {
        let secret_end = self.covered.clamp(part.start, part.end);
        for byte in &self.held[part.start..secret_end] {
            match (self.style, byte) {
                (Style::Mask(mask), _) => clean.push(mask),
                (Style::MarkEachLine, b'\r' | b'\n') => {
                    clean.push(*byte);
                    self.is_marked = false;
                }
                _ if self.is_marked => {}
                _ => {
                    clean.extend(MARK.as_bytes());
                    self.is_marked = true;
                }
            }
        }
        clean.extend(&self.held[secret_end..part.end]);
    }
}

/// Reads another reader's text without its secrets, in flat memory.
pub struct Reader<R> {
    stream: Stream,
    source: R,
    clean: Cursor<Vec<u8>>,
    is_at_end: bool,
}

impl<R: BufRead> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.stream.matcher.is_empty() {
            return self.source.read(buffer);
        }
        while self.clean.fill_buf()?.is_empty() && !self.is_at_end {
            let bytes = self.source.fill_buf()?;
            let length = bytes.len();
            self.is_at_end = length == 0;
            let clean = if self.is_at_end { self.stream.finish() } else { self.stream.push(bytes).into() };
            self.clean = Cursor::new(clean);
            self.source.consume(length);
        }
        self.clean.read(buffer)
    }
}
