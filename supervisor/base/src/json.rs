//! Reads JSON as its specifications say, where serde_json does otherwise.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Reads JSON that somebody else wrote. `Value`'s own reader takes an object whose first key is
/// `$serde_json::private::RawValue` for a string of JSON in a wrapper, and gives what that string holds.
pub fn parse(json: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(json).map(|Literal(value)| value)
}

/// A value in which no key has a special meaning.
struct Literal(Value);

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(LiteralVisitor).map(Self)
    }
}

struct LiteralVisitor;

macro_rules! scalars {
    ($($method:ident $type:ty),*) => {$(
        fn $method<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for LiteralVisitor {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut array = Vec::new();
        while let Some(Literal(item)) = items.next_element()? {
            array.push(item);
        }
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((key, Literal(value))) = entries.next_entry::<String, _>()? {
            object.insert(key, value);
        }
        Ok(object.into())
    }
}

/// The integer that a number such as `1.0` or `1e3` is to JSON Schema. serde takes neither for one.
pub fn whole_number(number: f64) -> Option<u64> {
    let is_whole = number.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&number);
    is_whole.then_some(number as u64)
}

/// Rewrites each whole number in valid JSON with digits alone. All else keeps its spelling and its line.
pub fn with_plain_integers(json: &str) -> String {
    let mut plain = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(start) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        plain += &rest[..start];
        let (token, after) = rest[start..].split_at(token_length(&rest.as_bytes()[start..]));
        match token.parse().ok().and_then(whole_number) {
            Some(integer) if token.contains(['.', 'e', 'E']) => plain += &integer.to_string(),
            _ => plain += token,
        }
        rest = after;
    }
    plain + rest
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_numbers_outside_strings_are_rewritten() {
        let json = r#"{"1.0\"2.0\\": [1.0, 1e3, 25E-1, -0.0, -1.0, 1e20, 9007199254740993, true, "é3.0"]}"#;
        let plain = r#"{"1.0\"2.0\\": [1, 1000, 25E-1, 0, -1.0, 1e20, 9007199254740993, true, "é3.0"]}"#;
        assert_eq!(with_plain_integers(json), plain);
    }
}
