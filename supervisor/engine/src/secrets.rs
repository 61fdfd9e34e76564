//! Secrets: read by name from the supervisor's environment, and taken out of whatever a handler says.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use serde::de::{Deserializer, Visitor};
use serde_json::value::RawValue;
use touba_policies::RefusalCode;

use crate::Result;

const MARK: &[u8] = b"[redacted]";

/// Each name with its value.
pub(crate) fn read<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<Vec<(String, OsString)>> {
    let read = |name: &String| match std::env::var_os(name).filter(|value| !value.is_empty()) {
        Some(value) => Ok((name.clone(), value)),
        None => Err(RefusalCode::EnvironmentInvalid
            .because(format!("the secret {name} is not set, or is empty"), format!("Export {name} for Touba."))),
    };
    names.into_iter().map(read).collect()
}

/// Finds exact values, also as a JSON string would spell them. A handler that encodes one otherwise defeats it.
#[derive(Clone, Default)]
pub struct Redactor {
    values: Arc<[Vec<u8>]>,
    /// The end of a stream so far, which may be the start of a secret.
    held: Vec<u8>,
    /// How much of that belongs to a secret whose mark has been given.
    covered: usize,
}

impl Redactor {
    pub fn of<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<Self> {
        Ok(Self::new(read(names)?.iter().map(|(_, value)| value.as_bytes())))
    }

    pub fn new<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let spellings = |value: &[u8]| {
            let quoted = serde_json::to_vec(&String::from_utf8_lossy(value)).expect("a string is JSON");
            // A value that was read from a file often has a line break that the handler strips.
            [value, value.trim_ascii(), &quoted[1..quoted.len() - 1]].map(<[u8]>::to_vec)
        };
        let mut values: Vec<_> = values.into_iter().flat_map(spellings).filter(|value| !value.is_empty()).collect();
        values.sort();
        values.dedup();
        Self { values: values.into(), ..Self::default() }
    }

    /// Takes the next part of a stream, and gives what is safe to pass on. No bytes means its end.
    pub fn next<'a>(&mut self, bytes: &'a [u8]) -> std::borrow::Cow<'a, [u8]> {
        if self.values.is_empty() {
            return bytes.into();
        }
        self.held.extend(bytes);
        let (mut clean, mut taken) = (Vec::with_capacity(self.held.len()), 0);
        while let Some(first) = self.held.get(taken) {
            let (rest, candidates) = (&self.held[taken..], self.values.iter().filter(|value| value[0] == *first));
            if !bytes.is_empty() && candidates.clone().any(|value| value.len() > rest.len() && value.starts_with(rest))
            {
                break;
            }
            let length = candidates.filter(|value| rest.starts_with(value)).map(Vec::len).max().unwrap_or(0);
            match (self.covered, length) {
                (0, 0) => clean.push(*first),
                (0, _) => clean.extend(MARK),
                // Secrets that overlap share a mark.
                _ => {}
            }
            (self.covered, taken) = (self.covered.max(length).saturating_sub(1), taken + 1);
        }
        self.held.drain(..taken);
        clean.into()
    }

    /// Whether new text would put the mark where the old has a secret.
    pub fn would_lose(&self, old: &[u8], new: &[u8]) -> bool {
        new.windows(MARK.len()).any(|part| part == MARK) && self.finds(old)
    }

    pub fn finds(&self, bytes: &[u8]) -> bool {
        self.whole(bytes).is_some()
    }

    /// `None` if there is nothing to take out.
    fn whole(&self, bytes: &[u8]) -> Option<String> {
        let mut stream = Self { values: self.values.clone(), ..Self::default() };
        let clean = [stream.next(bytes), stream.next(&[])].concat();
        (clean != bytes).then(|| String::from_utf8_lossy(&clean).into_owned())
    }

    pub fn text(&self, text: &str) -> String {
        self.whole(text.as_bytes()).unwrap_or_else(|| text.into())
    }

    pub fn value(&self, value: &RawValue) -> Box<RawValue> {
        match self.values.is_empty() {
            true => value.to_owned(),
            false => RawValue::from_string(self.json(value.get())).expect("it is still JSON"),
        }
    }

    /// Redacts the strings, keys and numbers of valid JSON, however they are escaped. All else keeps its spelling.
    pub fn json(&self, mut rest: &str) -> String {
        let mut clean = String::with_capacity(rest.len());
        let is_token = |c: char| c == '"' || c == '-' || c.is_ascii_digit();
        while let Some(start) = rest.find(is_token).filter(|_| !self.values.is_empty()) {
            clean += &rest[..start];
            let (token, after) = rest[start..].split_at(token_length(&rest.as_bytes()[start..]));
            let content = serde_json::Deserializer::from_str(token).deserialize_bytes(Bytes);
            match self.whole(content.as_deref().unwrap_or(token.as_bytes())) {
                Some(redacted) => clean += &serde_json::Value::from(redacted).to_string(),
                None => clean += token,
            }
            rest = after;
        }
        clean + rest
    }
}

/// Of the string or number at the start.
fn token_length(json: &[u8]) -> usize {
    if json[0] != b'"' {
        return json.iter().take_while(|byte| b"+-.eE0123456789".contains(byte)).count();
    }
    let mut length = 1;
    while json[length] != b'"' {
        length += if json[length] == b'\\' { 2 } else { 1 };
    }
    length + 1
}

/// As bytes, a string may hold half a surrogate pair.
struct Bytes;

impl Visitor<'_> for Bytes {
    type Value = Vec<u8>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> std::result::Result<Vec<u8>, E> {
        Ok(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_reads_the_same_however_it_is_split() {
        let text = b"ababc abcde ab abcabc ab";
        for size in 1..=text.len() {
            let mut redactor = Redactor::new([&b"abc"[..], b"cde"]);
            let parts: Vec<_> = text.chunks(size).chain([&[][..]]).map(|part| redactor.next(part)).collect();
            assert_eq!(parts.concat(), b"ab[redacted] [redacted] ab [redacted][redacted] ab", "{size}");
        }
    }

    #[test]
    fn json_is_redacted_in_every_spelling_and_otherwise_kept() {
        let redactor = Redactor::new([&b"k/ey\n"[..], b"4711"]);
        assert_eq!(
            redactor.json(r#"{"\u006b\/ey": ["a k/ey\n", 147110, 1.50e3, true, "\"\u00e9", "\udc80k/ey"]}"#),
            "{\"[redacted]\": [\"a [redacted]\", \"1[redacted]0\", 1.50e3, true, \"\\\"\\u00e9\", \"\u{fffd}\u{fffd}\u{fffd}[redacted]\"]}"
        );
    }
}
