//! Decides whether a secret begins at a place in a text.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

use super::escapes;

/// A part of a secret that is this long counts as a secret too: a line of it, or the start at which output was cut off.
pub(super) const MIN_PART_BYTES: usize = 8;
/// Base64 is only looked for from this length. A host that is sent Basic credentials may repeat even a short secret so.
const MIN_BASE64_BYTES: usize = 8;
const MIN_UNSEEN_BASE64_BYTES: usize = 4;

/// All the texts that give a secret away, indexed for a search.
#[derive(Default)]
pub(super) struct Matcher {
    needles: Vec<Needle>,
    /// For each byte of a text, the indices of the needles that may begin with it.
    by_first_byte: Vec<Vec<usize>>,
    /// Every unseen secret is made of the characters of ordinary keys and tokens.
    are_unseen_tokens: bool,
    longest_unseen: usize,
}

/// One text to look for: a secret, a line of it, or its Base64. It may be met with escapes in it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Needle {
    bytes: Vec<u8>,
    /// Encoders break long Base64 into lines.
    may_wrap: bool,
    kind: SecretKind,
}

/// Whether the author of a text holds a secret. See [`super::Redactor::with_unseen`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SecretKind {
    Held,
    Unseen,
}

/// How the start of a text compares with the needles.
#[derive(Clone, Copy, Default)]
pub(super) struct Comparison {
    /// How much of the text the longest whole match takes. Zero if there is none.
    pub length: usize,
    /// The text ends inside what may still become a match.
    pub is_unfinished: bool,
    /// If that is a match of a secret that is not unseen: how many bytes of it the text has spelt.
    pub spelt_of_a_held_one: Option<usize>,
}

impl Comparison {
    fn note_unfinished(&mut self, needle: &Needle, spelt: usize) {
        self.is_unfinished = true;
        if needle.kind == SecretKind::Held {
            self.spelt_of_a_held_one = self.spelt_of_a_held_one.max(Some(spelt));
        }
    }
}

impl Matcher {
    pub fn new(held: &[&[u8]], unseen: &[&[u8]]) -> Self {
        let unseen: Vec<_> = unseen.iter().map(|value| value.trim_ascii()).collect();
        let mut needles = BTreeSet::new();
        needles.extend(held.iter().flat_map(|value| needles_of(value, SecretKind::Held)));
        needles.extend(unseen.iter().flat_map(|value| needles_of(value, SecretKind::Unseen)));
        let needles: Vec<_> = needles.into_iter().collect();
        let beginning_with = |byte: u8| {
            let may_begin = |first: u8| first == byte || escapes::may_spell(byte, first);
            (0..needles.len()).filter(|index| may_begin(needles[*index].bytes[0])).collect()
        };
        Self {
            by_first_byte: (0..=u8::MAX).map(beginning_with).collect(),
            are_unseen_tokens: unseen.iter().all(|value| value.iter().copied().all(is_token_byte)),
            longest_unseen: unseen.iter().map(|value| value.len()).max().unwrap_or(0),
            needles,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.needles.is_empty()
    }

    pub fn needles(&self) -> impl Iterator<Item = &[u8]> {
        self.needles.iter().map(|needle| needle.bytes.as_slice())
    }

    pub fn may_begin_with(&self, byte: u8) -> bool {
        !self.by_first_byte[usize::from(byte)].is_empty()
    }

    /// Compares the start of a text, which may not be empty, with each needle that could begin there.
    pub fn compare(&self, text: &[u8]) -> Comparison {
        let mut comparison = Comparison::default();
        for index in &self.by_first_byte[usize::from(text[0])] {
            compare(&self.needles[*index], text, &mut comparison);
        }
        comparison
    }

    /// How much of the end of a text could be the start of *any* secret of one line that is as long as the unseen ones,
    /// and of their kind. No byte of a secret is looked at.
    pub fn last_word(&self, text: &[u8]) -> usize {
        let may_be_inside = |byte: u8| {
            if self.are_unseen_tokens {
                is_token_byte(byte) || escapes::IN_A_TOKEN.contains(&byte)
            } else {
                byte != b'\n'
            }
        };
        // Base64 is less than twice as long as what it encodes.
        let longest = 2 * self.longest_unseen * escapes::MAX_BYTES;
        text.iter().rev().take(longest).take_while(|byte| may_be_inside(**byte)).count()
    }
}

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~+/=:".contains(&byte)
}

/// The forms in which one secret is looked for.
fn needles_of(value: &[u8], kind: SecretKind) -> Vec<Needle> {
    // A value that was read from a file often has a line break, which its user strips.
    let trimmed = value.trim_ascii();
    let mut needles = vec![value.to_vec(), trimmed.to_vec()];

    // Bytes that are not UTF-8 are replaced, or read as Latin-1, when they become text.
    if str::from_utf8(trimmed).is_err() {
        needles.push(String::from_utf8_lossy(trimmed).into_owned().into());
        needles.push(trimmed.iter().map(|byte| char::from(*byte)).collect::<String>().into());
    }

    // grep, diff and YAML show a text line by line, with something between the lines.
    let lines = trimmed.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    needles.extend(lines.filter(|line| line.len() >= MIN_PART_BYTES).map(<[u8]>::to_vec));

    needles.retain(|bytes| !bytes.is_empty());
    let mut needles: Vec<_> = needles.into_iter().map(|bytes| Needle { bytes, may_wrap: false, kind }).collect();

    let min_base64_bytes = match kind {
        SecretKind::Held => MIN_BASE64_BYTES,
        SecretKind::Unseen => MIN_UNSEEN_BASE64_BYTES,
    };
    // In Basic credentials a secret follows a name of any length. These are the characters that depend on it alone.
    for alphabet in [BASE64_STANDARD, BASE64_URL_SAFE] {
        for shift in 0..3 {
            let encoded = alphabet.encode([&[0; 2][..shift], trimmed].concat());
            let own = encoded.get((shift * 8).div_ceil(6)..(shift + trimmed.len()) * 8 / 6).unwrap_or_default();
            if own.len() >= min_base64_bytes {
                needles.push(Needle { bytes: own.into(), may_wrap: true, kind });
            }
            // A stream does not wait at a line break just after a needle's start. This finds what follows.
            if kind == SecretKind::Held && own.len() >= 2 * MIN_PART_BYTES {
                needles.push(Needle { bytes: own[MIN_PART_BYTES..].into(), may_wrap: true, kind });
            }
        }
    }
    needles
}

/// Compares the start of a text with one needle, and adds the result to `comparison`.
///
/// An escape can be read in several ways, as `%25` is either three characters or one. Each way is followed.
fn compare(needle: &Needle, text: &[u8], comparison: &mut Comparison) {
    // A position is the number of bytes that have been matched, of the needle and of the text.
    let mut waiting = BTreeSet::new();
    let mut position = Some((0, 0));
    while let Some((mut matched, mut read)) = position {
        loop {
            let Some(&wanted) = needle.bytes.get(matched) else {
                comparison.length = comparison.length.max(read);
                break;
            };
            let Some(&found) = text.get(read) else {
                comparison.note_unfinished(needle, matched);
                break;
            };
            if needle.may_wrap && matched > 0 && matches!(found, b'\r' | b'\n') && text[read - 1] != b'\n' {
                let next_line = read + if found == b'\r' { 2 } else { 1 };
                if next_line < text.len() && text[next_line - 1] == b'\n' {
                    waiting.insert((matched, next_line));
                } else if next_line >= text.len() && matched >= MIN_PART_BYTES {
                    // With less, every line that happens to end in the needle's first character would be held back.
                    comparison.note_unfinished(needle, matched);
                }
            }
            if escapes::may_spell(found, wanted) {
                let readings = escapes::read(&text[read..]);
                if readings.is_unfinished {
                    comparison.note_unfinished(needle, matched);
                }
                for (meaning, length) in readings.all {
                    if needle.bytes[matched..].starts_with(&meaning) {
                        waiting.insert((matched + meaning.len(), read + length));
                    }
                }
            }
            if found != wanted {
                break;
            }
            matched += 1;
            read += 1;
        }
        position = waiting.pop_first();
    }
}
