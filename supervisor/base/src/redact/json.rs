//! Redacts JSON so that it stays JSON. Whatever holds no secret keeps its spelling.

use serde::de::{Deserializer, Visitor};
use serde_json::value::RawValue;

use super::{Redactor, Style};
use crate::json::replace_scalars;

impl Redactor {
    /// Redacts a JSON value, as [`Self::json`] does its text.
    pub fn value(&self, value: &RawValue) -> Box<RawValue> {
        if self.is_empty() {
            return value.to_owned();
        }
        RawValue::from_string(self.json(value.get())).expect("it is still JSON")
    }

    /// Redacts the strings, keys and numbers of valid JSON, however they are escaped.
    pub fn json(&self, json: &str) -> String {
        if self.is_empty() {
            return json.into();
        }
        replace_scalars(json, |token| self.scalar(token))
    }

    /// The JSON string that takes the place of a string or number, if that holds a secret.
    fn scalar(&self, token: &str) -> Option<String> {
        let string = serde_json::Deserializer::from_str(token).deserialize_bytes(StringBytes);
        // A number has no escapes, and is searched as it is written.
        let content = string.as_deref().unwrap_or(token.as_bytes());
        let redacted = self.whole(content, Style::Mark);
        if redacted == content {
            return None;
        }
        Some(serde_json::Value::from(String::from_utf8_lossy(&redacted)).to_string())
    }
}

/// Reads a string as bytes, since it may hold half a surrogate pair.
struct StringBytes;

impl Visitor<'_> for StringBytes {
    type Value = Vec<u8>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.into())
    }
}
