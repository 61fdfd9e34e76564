//! Reads JSON into a type, and says as data what does not fit it.
//!
//! A derived `Deserialize` reports an unknown key, a missing key or a wrong type by calling a constructor of its
//! reader's error type. serde_json's turns each into an English sentence, and so do the crates that wrap it. This
//! reader's error keeps the arguments, from which a caller can make a hint.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Expected, MapAccess, SeqAccess, Unexpected, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::parts::{entries, items, line_at, offset_in};

/// What in a JSON text does not fit a type, and where.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    /// The way to the offending key or value, such as `sandbox.read_paths[0]`. For the whole text it is `.`.
    pub path: String,
    pub line: usize,
    pub kind: MismatchKind,
}

/// How a key or a value does not fit.
#[derive(Debug, PartialEq)]
pub enum MismatchKind {
    /// The object may have only the `known` keys.
    UnknownKey { key: String, known: &'static [&'static str] },
    /// The string must be one of the `known` values.
    UnknownValue { value: String, known: &'static [&'static str] },
    /// The object lacks this key.
    MissingKey(&'static str),
    /// `found` describes the value. `wanted` is how the type describes itself, such as `u64`.
    WrongValue { found: String, wanted: String },
    /// One of an enum's names belongs here, and the value, which `found` describes, is not even a string.
    NotAName { found: String },
    /// Anything else, in the words of the type that refused it.
    Other(String),
}

/// Reads a `T`. As in JSON Schema, a number such as `1.0` or `1e3` is an integer. An enum is written as a string.
///
/// `T` may not hold a `RawValue`, and a text that may nest deeply must have been walked first.
pub fn read_typed<T: DeserializeOwned>(source: &str) -> Result<T, Mismatch> {
    let mut place = Place { source, offset: 0, path: Vec::new() };
    let read = match serde_json::from_str(source) {
        Ok(value) => T::deserialize(ValueReader { value, place: &mut place }),
        Err(error) => Err(error.into()),
    };
    read.map_err(|kind| Mismatch { path: place.dotted_path(), line: line_at(source, place.offset), kind })
}

/// The integer that a number such as `1.0` or `1e3` is to JSON Schema. serde takes neither for one.
pub fn whole_number(number: f64) -> Option<u64> {
    let is_whole = number.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&number);
    is_whole.then_some(number as u64)
}

/// Where the reading has come to. An error leaves it there.
struct Place<'a> {
    source: &'a str,
    offset: usize,
    path: Vec<Step>,
}

/// One step from a value to a part of it.
enum Step {
    Key(String),
    Index(usize),
}

impl Place<'_> {
    fn move_to_start_of(&mut self, value: &RawValue) {
        self.offset = offset_in(self.source, value.get());
    }

    fn move_to_end_of(&mut self, value: &RawValue) {
        self.offset = offset_in(self.source, value.get()) + value.get().len();
    }

    /// Moves to the colon between a key and this value.
    fn move_to_key_of(&mut self, value: &RawValue) {
        self.offset = self.source[..offset_in(self.source, value.get())].trim_ascii_end().len();
    }

    fn dotted_path(&self) -> String {
        if self.path.is_empty() {
            return ".".into();
        }
        let mut text = String::new();
        for (position, step) in self.path.iter().enumerate() {
            match step {
                Step::Key(key) if position == 0 => text += key,
                Step::Key(key) => text += &format!(".{key}"),
                Step::Index(index) => text += &format!("[{index}]"),
            }
        }
        text
    }
}

/// Hands one value to serde.
struct ValueReader<'a, 'p> {
    value: &'a RawValue,
    place: &'p mut Place<'a>,
}

impl<'de> de::Deserializer<'de> for ValueReader<'_, '_> {
    type Error = MismatchKind;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MismatchKind> {
        let Self { value, place } = self;
        place.move_to_start_of(value);
        let json = value.get();
        match json.as_bytes()[0] {
            b'{' => {
                visitor.visit_map(ObjectReader { object: value, rest: entries(json)?.into_iter(), next: None, place })
            }
            b'[' => {
                let mut array = ArrayReader { array: value, rest: items(json)?.into_iter().enumerate(), place };
                let read = visitor.visit_seq(&mut array)?;
                if array.rest.next().is_some() {
                    return Err(MismatchKind::Other("trailing characters".into()));
                }
                Ok(read)
            }
            b'"' => visitor.visit_string(serde_json::from_str(json)?),
            b't' => visitor.visit_bool(true),
            b'f' => visitor.visit_bool(false),
            b'n' => visitor.visit_unit(),
            _ => visit_number(json, visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MismatchKind> {
        if self.value.get() == "null" { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, MismatchKind> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, MismatchKind> {
        match <String as de::Deserialize>::deserialize(self) {
            Ok(name) => visitor.visit_enum(StrDeserializer::new(&name)),
            Err(MismatchKind::WrongValue { found, .. }) => Err(MismatchKind::NotAName { found }),
            Err(other) => Err(other),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MismatchKind> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct identifier
    }
}

fn visit_number<'de, V: Visitor<'de>>(json: &str, visitor: V) -> Result<V::Value, MismatchKind> {
    if json.contains(['.', 'e', 'E'])
        && let Some(integer) = json.parse().ok().and_then(whole_number)
    {
        return visitor.visit_u64(integer);
    }
    let number: serde_json::Number = serde_json::from_str(json)?;
    if let Some(integer) = number.as_u64() {
        visitor.visit_u64(integer)
    } else if let Some(integer) = number.as_i64() {
        visitor.visit_i64(integer)
    } else {
        visitor.visit_f64(serde_json::from_str(json)?)
    }
}

/// Hands the entries of an object to serde.
struct ObjectReader<'a, 'p> {
    object: &'a RawValue,
    rest: std::vec::IntoIter<(String, &'a RawValue)>,
    /// The value of the key that was handed over last.
    next: Option<&'a RawValue>,
    place: &'p mut Place<'a>,
}

impl<'de> MapAccess<'de> for ObjectReader<'_, '_> {
    type Error = MismatchKind;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, MismatchKind> {
        let Some((key, value)) = self.rest.next() else {
            // A missing key is noticed here.
            self.place.move_to_end_of(self.object);
            return Ok(None);
        };
        self.next = Some(value);
        self.place.move_to_key_of(value);
        self.place.path.push(Step::Key(key.clone()));
        seed.deserialize(StrDeserializer::new(&key)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, MismatchKind> {
        let value = self.next.take().expect("serde asks for a key before its value");
        let read = seed.deserialize(ValueReader { value, place: self.place })?;
        self.place.path.pop();
        Ok(read)
    }
}

/// Hands the items of an array to serde.
struct ArrayReader<'a, 'p> {
    array: &'a RawValue,
    rest: std::iter::Enumerate<std::vec::IntoIter<&'a RawValue>>,
    place: &'p mut Place<'a>,
}

impl<'de> SeqAccess<'de> for ArrayReader<'_, '_> {
    type Error = MismatchKind;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, MismatchKind> {
        let Some((index, value)) = self.rest.next() else {
            self.place.move_to_end_of(self.array);
            return Ok(None);
        };
        self.place.path.push(Step::Index(index));
        let read = seed.deserialize(ValueReader { value, place: self.place })?;
        self.place.path.pop();
        Ok(Some(read))
    }
}

impl de::Error for MismatchKind {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Other(message.to_string())
    }

    fn invalid_type(found: Unexpected, wanted: &dyn Expected) -> Self {
        Self::WrongValue { found: format!("invalid type: {}", describe(found)), wanted: wanted.to_string() }
    }

    fn invalid_value(found: Unexpected, wanted: &dyn Expected) -> Self {
        Self::WrongValue { found: format!("invalid value: {}", describe(found)), wanted: wanted.to_string() }
    }

    fn invalid_length(length: usize, wanted: &dyn Expected) -> Self {
        Self::WrongValue { found: format!("invalid length {length}"), wanted: wanted.to_string() }
    }

    fn unknown_variant(value: &str, known: &'static [&'static str]) -> Self {
        Self::UnknownValue { value: value.into(), known }
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::UnknownKey { key: key.into(), known }
    }

    fn missing_field(key: &'static str) -> Self {
        Self::MissingKey(key)
    }
}

/// Describes a value as JSON writes it.
fn describe(found: Unexpected) -> String {
    match found {
        Unexpected::Unit => "null".into(),
        Unexpected::Float(number) => format!("floating point `{}`", Value::from(number)),
        other => other.to_string(),
    }
}

impl From<serde_json::Error> for MismatchKind {
    fn from(error: serde_json::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl fmt::Display for MismatchKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::UnknownKey { key, .. } => write!(out, "unknown key `{key}`"),
            Self::UnknownValue { value, .. } => write!(out, "unknown value `{value}`"),
            Self::MissingKey(key) => write!(out, "the key `{key}` is missing"),
            Self::WrongValue { found, wanted } => write!(out, "{found}, expected {wanted}"),
            Self::NotAName { found } => write!(out, "{found}, expected a string"),
            Self::Other(message) => out.write_str(message),
        }
    }
}

impl std::error::Error for MismatchKind {}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::MismatchKind::*;
    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Order {
        count: u64,
        size: Option<Size>,
        #[serde(default)]
        parts: Vec<Order>,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    enum Size {
        Small,
    }

    #[test]
    fn a_whole_number_may_have_a_point_or_an_exponent() {
        for (number, count) in [("1.0", 1), ("1e3", 1000), ("-0.0", 0), ("9007199254740993", 9_007_199_254_740_993)] {
            let read = read_typed(&format!(r#" {{"count": {number}, "size": "Small"}}"#));
            assert_eq!(read, Ok(Order { count, size: Some(Size::Small), parts: Vec::new() }));
        }
    }

    #[test]
    fn a_mismatch_has_its_path_its_line_and_its_facts() {
        let wrong = |found: &str| WrongValue { found: found.into(), wanted: "u64".into() };
        for (source, path, line, kind) in [
            ("{\n\"cont\":\n1}", "cont", 2, UnknownKey { key: "cont".into(), known: &["count", "size", "parts"] }),
            ("{\"size\":\n\"Big\"}", "size", 2, UnknownValue { value: "Big".into(), known: &["Small"] }),
            ("{\n\"size\": null\n}", ".", 3, MissingKey("count")),
            ("{\"parts\": [{\"count\": 1},\n{}]}", "parts[1]", 2, MissingKey("count")),
            ("{\"parts\": [{\"count\":\n[\n]}]}", "parts[0].count", 2, wrong("invalid type: sequence")),
            ("{\"count\": 25E-1}", "count", 1, wrong("invalid type: floating point `2.5`")),
            ("{\"count\": -1}", "count", 1, wrong("invalid value: integer `-1`")),
        ] {
            assert_eq!(read_typed::<Order>(source), Err(Mismatch { path: path.into(), line, kind }), "{source}");
        }
    }
}
