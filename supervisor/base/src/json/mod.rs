//! Every way in which the supervisor goes through JSON that somebody else wrote.
//!
//! | To | Use |
//! | --- | --- |
//! | check a text that may be malformed, from start to end | [`walk`] |
//! | get a `serde_json::Value` | [`parse`] |
//! | get one of Touba's types, or learn exactly what does not fit it | [`read_typed`] |
//! | look at a part, with its spelling and its place in the text | [`entries`], [`items`] and [`point`] |
//! | change some parts, and keep the spelling of the others | [`RawTree`] |
//! | replace strings and numbers, at any depth | [`replace_scalars`] |
//!
//! serde_json checks all the syntax. Only its `Value` is kept away from such a text: see [`parse`].

mod parts;
mod tree;
mod typed;
mod walk;

use std::convert::Infallible;

use serde_json::{Map, Value};

pub use self::parts::{MAX_DEPTH, entries, items, line_at, offset_in, point, replace_scalars, respell_strings};
pub use self::tree::RawTree;
pub use self::typed::{Mismatch, MismatchKind, read_typed, whole_number};
pub use self::walk::{Event, WalkError, walk};

/// Reads JSON that somebody else wrote. `Value`'s own reader takes an object whose first key is
/// `$serde_json::private::RawValue` for a string of JSON in a wrapper, and gives what that string holds.
pub fn parse(json: &[u8]) -> serde_json::Result<Value> {
    let mut builder = ValueBuilder::default();
    let walked = walk(json, |event| {
        builder.take(event);
        Ok::<(), Infallible>(())
    });
    match walked {
        Ok(()) => Ok(builder.finished),
        Err(WalkError::Malformed(error)) => Err(error),
    }
}

/// What serde_json says of an error, without the line and the column, which it has no other way to leave out.
pub fn without_position(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    message.strip_suffix(&position).unwrap_or(&message).to_owned()
}

/// Puts a value together from the events of a walk.
#[derive(Default)]
struct ValueBuilder {
    /// The arrays and objects that have begun and not ended, outermost first.
    open: Vec<Value>,
    /// The keys whose values have not ended, outermost first.
    keys: Vec<String>,
    finished: Value,
}

impl ValueBuilder {
    fn take(&mut self, event: Event) {
        match event {
            Event::BeginArray => self.open.push(Value::Array(Vec::new())),
            Event::BeginObject => self.open.push(Value::Object(Map::new())),
            Event::Key(key) => self.keys.push(key),
            Event::Scalar(value) => self.add(value),
            Event::End => {
                let value = self.open.pop().expect("what ends has begun");
                self.add(value);
            }
        }
    }

    fn add(&mut self, value: Value) {
        match self.open.last_mut() {
            Some(Value::Array(items)) => items.push(value),
            Some(Value::Object(entries)) => {
                let key = self.keys.pop().expect("a key comes before its value");
                entries.insert(key, value);
            }
            _ => self.finished = value,
        }
    }
}

/// For `deserialize_with`: reads a member that is present as `Some`, even if it is `null`.
pub fn even_null<'de, D: serde::Deserializer<'de>, T: serde::Deserialize<'de>>(
    reader: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(reader).map(Some)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_read_whole_and_no_key_is_special() {
        let value = json!({"$serde_json::private::RawValue": "1", "a": [1, -2, 0.5, {"b": [[], {}]}, null], "c": true});
        assert_eq!(parse(value.to_string().as_bytes()).unwrap(), value);
    }

    #[test]
    fn an_error_can_be_told_without_its_position() {
        assert_eq!(without_position(&parse(b"{}\n x").unwrap_err()), "trailing characters");
        assert_eq!(without_position(&parse(&[b'['; 200]).unwrap_err()), "recursion limit exceeded");
    }
}
