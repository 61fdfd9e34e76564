//! Keeps the head and the tail of a stream, which is where a program says what it does and why it failed.

use std::collections::VecDeque;

/// The most bytes that follow the first of a character in UTF-8.
const MAX_CONTINUATION_BYTES: usize = 3;

/// Cuts a stream to a limit as it arrives, and never through a character.
pub(crate) struct HeadAndTail {
    limit: usize,
    /// How many more bytes the head may take.
    head_room: usize,
    head_length: usize,
    tail: VecDeque<u8>,
    /// The length of the whole stream so far.
    total: u64,
}

/// What follows the head, once the stream has ended.
#[derive(Default)]
pub(crate) struct Tail {
    /// If something was cut and there is room, these begin with a mark that says how much.
    pub bytes: Vec<u8>,
    pub is_cut: bool,
}

impl HeadAndTail {
    pub fn new(limit: u64) -> Self {
        let limit = limit as usize;
        Self { limit, head_room: limit / 2, head_length: 0, tail: VecDeque::new(), total: 0 }
    }

    /// Gives the part of `bytes` that belongs to the head, which is certain to be kept.
    pub fn push<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        self.total += bytes.len() as u64;
        // The head ends before the first character that does not fit whole.
        let mut near_the_end = self.head_room.saturating_sub(MAX_CONTINUATION_BYTES)..bytes.len();
        let end = near_the_end.find(|index| index + character_width(bytes[*index]) > self.head_room);
        let (head, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
        self.head_room = if end.is_some() { 0 } else { self.head_room - head.len() };
        self.head_length += head.len();

        let tail_room = self.limit - self.head_length;
        let rest = &rest[rest.len().saturating_sub(tail_room)..];
        let excess = (self.tail.len() + rest.len()).saturating_sub(tail_room);
        self.tail.drain(..excess);
        self.tail.extend(rest);
        head
    }

    /// Gives the tail. With the head and the mark, the whole stays within the limit.
    pub fn finish(mut self) -> Tail {
        if self.total <= self.limit as u64 {
            return Tail { bytes: self.tail.into(), is_cut: false };
        }
        let mark = |cut: u64| format!("\n[touba: {cut} bytes cut]\n");
        let longest_mark = mark(self.total).len();
        let has_room_for_mark = self.tail.len() >= 2 * longest_mark;
        if has_room_for_mark {
            self.tail.drain(..longest_mark);
        }
        let partial = self.tail.iter().take(MAX_CONTINUATION_BYTES).take_while(|byte| is_continuation(**byte)).count();
        self.tail.drain(..partial);

        let mut bytes = Vec::new();
        if has_room_for_mark {
            let kept = self.head_length + self.tail.len();
            bytes.extend(mark(self.total - kept as u64).as_bytes());
        }
        bytes.extend(self.tail);
        Tail { bytes, is_cut: true }
    }
}

/// Gives the length of the character that begins with this byte, or 1 if none does.
fn character_width(byte: u8) -> usize {
    if byte >= 0xc0 { byte.leading_ones().min(4) as usize } else { 1 }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_limit_and_any_chunking_give_whole_characters_within_the_limit() {
        let text = "a😀é€".repeat(30);
        for limit in 1..=text.len() + 1 {
            for chunk in [1, 2, 3, 7, 1000] {
                let mut kept = HeadAndTail::new(limit as u64);
                let mut head = Vec::new();
                for bytes in text.as_bytes().chunks(chunk) {
                    head.extend(kept.push(bytes));
                }
                let Tail { bytes, is_cut } = kept.finish();
                let (head, rest) = (String::from_utf8(head).unwrap(), String::from_utf8(bytes).unwrap());
                assert_eq!(is_cut, limit < text.len());
                assert!(head.len() + rest.len() <= limit, "limit {limit}, chunk {chunk}");
                assert!(text.starts_with(&head) && text.ends_with(rest.rsplit("]\n").next().unwrap()));
                assert!(is_cut || head + &rest == text);
            }
        }
    }
}
