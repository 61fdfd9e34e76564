//! The ways in which common libraries escape one character.
//!
//! | Spelling | Written by |
//! | --- | --- |
//! | `\n`, `\"`, `\/`, `\$` | JSON, string literals, shells and regular expressions |
//! | `\u00e4`, `\ud83d\ude00`, `\U0001f600`, `\u{e4}`, `\xe4` | JSON, Python, Go, Rust and JavaScript |
//! | `\xc3\xa4`, `\303\244`, `\udce4` | Python's bytes and file names, C and git |
//! | `%C3%A4`, `%E4`, `+` | URLs and forms |
//! | `&amp;`, `&#228;`, `&#xE4;` | HTML and XML |
//! | `""`, `''`, `'\''`, `'"'"'` | CSV, SQL, YAML and shells |
//! | CRLF, and a byte of Latin-1 | Terminals and old files |
//!
//! Text is often escaped twice, as JSON inside JSON or a URL inside a URL. So backslashes may be doubled, and `%` may
//! be `%25`.

/// No escape is longer.
pub(super) const MAX_BYTES: usize = 2 * (MAX_BACKSLASHES + 5);
/// What an escape of a printable ASCII character, other than a quote, may hold beside letters and digits.
pub(super) const IN_A_TOKEN: &[u8] = b"\\%&#;";

/// A backslash becomes this many in text that was escaped three times.
const MAX_BACKSLASHES: usize = 8;
const CONTROLS: [(u8, char); 9] = [
    (b'0', '\0'),
    (b'a', '\x07'),
    (b'b', '\x08'),
    (b't', '\t'),
    (b'n', '\n'),
    (b'v', '\x0b'),
    (b'f', '\x0c'),
    (b'r', '\r'),
    (b'e', '\x1b'),
];
const FIXED: [(&str, char); 13] = [
    ("+", ' '),
    ("%2B", ' '),
    ("\r\n", '\n'),
    ("\"\"", '"'),
    ("''", '\''),
    (r"'\''", '\''),
    (r#"'"'"'"#, '\''),
    ("&amp;", '&'),
    ("&lt;", '<'),
    ("&gt;", '>'),
    ("&quot;", '"'),
    ("&apos;", '\''),
    (r"\r\n", '\n'),
];

/// Whether an escape that begins with the byte `found` could stand for text that begins with `wanted`.
pub(super) fn may_spell(found: u8, wanted: u8) -> bool {
    match found {
        // No library escapes an ASCII letter or digit.
        b'\\' | b'%' | b'&' => !wanted.is_ascii_alphanumeric(),
        b'+' => wanted == b' ',
        b'\r' => wanted == b'\n',
        b'"' | b'\'' => wanted == found,
        // A character of Latin-1 begins with one of these in UTF-8.
        0x80.. => matches!(wanted, 0xc2 | 0xc3),
        _ => false,
    }
}

/// What the start of a text may mean, other than its first byte.
pub(super) struct Readings<'a> {
    text: &'a [u8],
    /// Each is the bytes that are meant, and the length of their escape.
    pub all: Vec<(Vec<u8>, usize)>,
    /// The text ends inside what may become another escape.
    pub is_unfinished: bool,
}

/// Finds each escape that may stand at the start of a text, which may not be empty.
pub(super) fn read(text: &[u8]) -> Readings<'_> {
    let mut readings = Readings { text, all: Vec::new(), is_unfinished: false };
    for (spelling, character) in FIXED {
        if let Some(end) = readings.after(0, spelling) {
            readings.add_character(character.into(), end);
        }
    }
    match text[0] {
        b'\\' => readings.backslash(),
        b'%' => readings.percent(),
        b'&' => readings.numbered_entity(),
        latin1 @ 0x80.. => readings.add_character(latin1.into(), 1),
        _ => {}
    }
    readings
}

impl Readings<'_> {
    fn backslash(&mut self) {
        let start = self.after_backslashes(0);
        for length in [2, 4, MAX_BACKSLASHES] {
            if length <= start {
                self.add_character(b'\\'.into(), length);
            }
        }
        let Some(letter) = self.byte(start) else { return };
        if letter.is_ascii_punctuation() || letter == b' ' {
            self.add_character(letter.into(), start + 1);
        }
        if let Some((_, control)) = CONTROLS.iter().find(|(name, _)| *name == letter) {
            self.add_character((*control).into(), start + 1);
        }
        match letter {
            b'0'..=b'3' => self.byte_in_digits(start, 8, 3),
            b'x' => self.byte_in_digits(start + 1, 16, 2),
            b'u' => self.utf16_or_braces(start + 1),
            b'U' => {
                if let Some((number, end)) = self.number(start + 1, 16, 8..=8) {
                    self.add_character(number, end);
                }
            }
            _ => {}
        }
    }

    /// Reads what follows `\u`.
    fn utf16_or_braces(&mut self, start: usize) {
        if let Some(digits) = self.after(start, "{")
            && let Some((number, end)) = self.number(digits, 16, 1..=6)
            && let Some(end) = self.after(end, "}")
            && !(0x20..0x7f).contains(&number)
        {
            self.add_character(number, end);
        }
        match self.number(start, 16, 4..=4) {
            Some((high @ 0xd800..0xdc00, end)) => {
                let second = self.after_backslashes(end);
                if let Some(digits) = self.after(second, "u")
                    && let Some((low @ 0xdc00..0xe000, end)) = self.number(digits, 16, 4..=4)
                {
                    self.add_character(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00), end);
                }
            }
            // So Python keeps a byte that is not UTF-8.
            Some((byte @ 0xdc80..0xdd00, end)) => self.all.push((vec![byte as u8], end)),
            Some((number, end)) => self.add_character(number, end),
            None => {}
        }
    }

    fn percent(&mut self) {
        self.byte_in_digits(1, 16, 2);
        if let Some(digits) = self.after(0, "%25") {
            self.byte_in_digits(digits, 16, 2);
        }
    }

    fn numbered_entity(&mut self) {
        for (opening, radix) in [("&#", 10), ("&#x", 16)] {
            if let Some(digits) = self.after(0, opening)
                && let Some((number, end)) = self.number(digits, radix, 1..=7)
                && let Some(end) = self.after(end, ";")
            {
                self.add_character(number, end);
            }
        }
    }

    /// Reads a byte that is written in `count` digits. It is either a byte of UTF-8 or a character of Latin-1.
    fn byte_in_digits(&mut self, start: usize, radix: u32, count: usize) {
        if let Some((number, end)) = self.number(start, radix, count..=count) {
            self.all.push((vec![number as u8], end));
            self.add_character(number, end);
        }
    }

    fn add_character(&mut self, number: u32, end: usize) {
        if let Some(character) = char::from_u32(number) {
            self.all.push((character.to_string().into(), end));
        }
    }

    /// The byte at an index. Every look at the text goes through here, which notes when the text ends too soon.
    fn byte(&mut self, index: usize) -> Option<u8> {
        self.is_unfinished |= index >= self.text.len();
        self.text.get(index).copied()
    }

    /// Where `expected` ends, if it stands at `start`.
    fn after(&mut self, start: usize, expected: &str) -> Option<usize> {
        let is_there = expected.bytes().zip(start..).all(|(byte, index)| self.byte(index) == Some(byte));
        is_there.then_some(start + expected.len())
    }

    fn after_backslashes(&mut self, start: usize) -> usize {
        start + (start..start + MAX_BACKSLASHES).take_while(|index| self.byte(*index) == Some(b'\\')).count()
    }

    /// Gives a number that has so many digits, and where it ends.
    fn number(&mut self, start: usize, radix: u32, digits: std::ops::RangeInclusive<usize>) -> Option<(u32, usize)> {
        let mut number = 0;
        let mut count = 0;
        while count < *digits.end()
            && let Some(digit) = self.byte(start + count).and_then(|byte| char::from(byte).to_digit(radix))
        {
            number = number * radix + digit;
            count += 1;
        }
        digits.contains(&count).then_some((number, start + count))
    }
}
