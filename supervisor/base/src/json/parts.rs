//! The parts of a JSON text, as slices of that text. A slice has its author's spelling, and tells where it stands.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// How many levels of a value are looked into. It is serde_json's own limit.
pub const MAX_DEPTH: usize = 128;

/// The keys and values of an object, in their order. A key that is repeated is there each time.
pub fn entries(json: &str) -> serde_json::Result<Vec<(String, &RawValue)>> {
    let mut reader = serde_json::Deserializer::from_str(json);
    let entries = reader.deserialize_map(EntriesVisitor)?;
    reader.end()?;
    Ok(entries)
}

struct EntriesVisitor;

impl<'de> Visitor<'de> for EntriesVisitor {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = object.next_entry()? {
            entries.push(entry);
        }
        Ok(entries)
    }
}

/// The items of an array.
pub fn items(json: &str) -> serde_json::Result<Vec<&RawValue>> {
    serde_json::from_str(json)
}

/// The part that a JSON pointer (RFC 6901) names. Of a key that is repeated, the last value counts.
pub fn point<'a>(value: &'a RawValue, pointer: &str) -> Option<&'a RawValue> {
    if pointer.is_empty() {
        return Some(value);
    }
    let tokens = pointer.strip_prefix('/')?.split('/');
    if tokens.clone().count() > MAX_DEPTH {
        return None;
    }
    let mut part = value;
    for token in tokens {
        part = child(part, token)?;
    }
    Some(part)
}

/// The part that one token of a pointer names.
fn child<'a>(value: &'a RawValue, token: &str) -> Option<&'a RawValue> {
    if value.get().starts_with('[') {
        let index: usize = token.parse().ok()?;
        // A pointer has neither a sign nor a leading zero.
        if index.to_string() != token {
            return None;
        }
        return items(value.get()).ok()?.get(index).copied();
    }
    let wanted = token.replace("~1", "/").replace("~0", "~");
    let (_, found) = entries(value.get()).ok()?.into_iter().rfind(|(key, _)| *key == wanted)?;
    Some(found)
}

/// Where `part`, which must be a slice of `source`, begins in it.
pub fn offset_in(source: &str, part: &str) -> usize {
    part.as_ptr().addr() - source.as_ptr().addr()
}

/// The number of the line, from 1, that holds the byte at `offset`.
pub fn line_at(source: &str, offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &source.as_bytes()[..offset]).count()
}

/// Offers each string, key and number of valid JSON to `replace`, as it is written. All that is not replaced keeps its
/// spelling. Unlike a walk, this has no limit on depth and takes half a surrogate pair, as a `RawValue` does.
pub fn replace_scalars(json: &str, mut replace: impl FnMut(&str) -> Option<String>) -> String {
    let mut replaced = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(start) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        let (before, from_token) = rest.split_at(start);
        let (token, after) = from_token.split_at(token_length(from_token.as_bytes()));
        replaced += before;
        replaced += replace(token).as_deref().unwrap_or(token);
        rest = after;
    }
    replaced + rest
}

/// The length of the string or number with which `json` begins.
fn token_length(json: &[u8]) -> usize {
    if json[0] != b'"' {
        return json.iter().take_while(|byte| b"+-.eE0123456789".contains(byte)).count();
    }
    let mut length = 1;
    while length < json.len() && json[length] != b'"' {
        length += if json[length] == b'\\' { 2 } else { 1 };
    }
    json.len().min(length + 1)
}

/// Spells each string in one way, with no escape that JSON does not need.
pub fn respell_strings(json: &str) -> String {
    replace_scalars(json, |token| serde_json::to_string(&serde_json::from_str::<String>(token).ok()?).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_names_a_part_in_its_own_spelling_and_place() {
        let source = "{\"a/b\": 0, \"\": {\"~\": 1},\n\"a/b\": [1.50, 2e0]}";
        let value: &RawValue = serde_json::from_str(source).unwrap();
        let text_at = |pointer| point(value, pointer).map(RawValue::get);
        assert_eq!([text_at(""), text_at("//~0"), text_at("/a~1b/0")], [Some(source), Some("1"), Some("1.50")]);
        for pointer in ["a~1b", "/a~1b/01", "/a~1b/+1", "/a~1b/2", "/a~1b/0/0", "/b"] {
            assert_eq!(text_at(pointer), None, "{pointer}");
        }
        assert_eq!(line_at(source, offset_in(source, text_at("/a~1b/1").unwrap())), 2);
    }

    #[test]
    fn each_string_and_number_is_offered_whole() {
        let mut offered = Vec::new();
        let replaced = replace_scalars(r#"{"1\"2\\": [-1.0e+3, true, "é"]}"#, |token| {
            offered.push(token.to_owned());
            token.starts_with('-').then(|| "0".into())
        });
        assert_eq!(offered, [r#""1\"2\\""#, "-1.0e+3", r#""é""#]);
        assert_eq!(replaced, r#"{"1\"2\\": [0, true, "é"]}"#);
    }
}
