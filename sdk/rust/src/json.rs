//! Reads the server's JSON.

use serde_json::Value;

/// With some of its features, which any crate in a program can turn on, serde_json gives a meaning of its own to keys
/// that begin so.
const RESERVED: &str = "$serde_json::private::";
const DISGUISED: &str = "$serde_json::private::_";

/// Reads JSON in which every key is an ordinary one.
pub(crate) fn decode(json: &str) -> serde_json::Result<Value> {
    if !json.contains(RESERVED) {
        return serde_json::from_str(json);
    }
    serde_json::from_str(&json.replace(RESERVED, DISGUISED)).map(undisguised)
}

fn undisguised(value: Value) -> Value {
    let restore = |text: String| text.replace(DISGUISED, RESERVED);
    match value {
        Value::String(text) => restore(text).into(),
        Value::Array(items) => items.into_iter().map(undisguised).collect(),
        Value::Object(entries) => entries.into_iter().map(|(key, value)| (restore(key), undisguised(value))).collect(),
        other => other,
    }
}
