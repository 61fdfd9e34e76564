//! The spellings in which a run records and compares JSON. Keys keep their order, and numbers their digits.

use serde::Serialize;
use serde_json::value::RawValue;
use touba_base::json::RawTree;

/// The JSON text of one of Touba's own values.
pub(crate) fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("it has string keys")
}

/// The same value with no line break, so that it fits a line of a journal.
pub(crate) fn one_line(value: &RawValue) -> Box<RawValue> {
    RawValue::from_string(touba_engine::one_line(value)).expect("it is still JSON")
}

/// The same value with all but printable ASCII as `\u` escapes. Touba 0.1.0 recorded what a Python entry sent in this
/// spelling, and a record holds the digest of the text.
pub(crate) fn escaped(value: &RawValue) -> Box<RawValue> {
    let mut text = String::with_capacity(value.get().len());
    for unit in value.get().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => text.push(byte.into()),
            _ => text += &format!("\\u{unit:04x}"),
        }
    }
    RawValue::from_string(text).expect("only its strings have changed")
}

/// The text of a value without spacing and with sorted keys, for telling whether two values are the same.
pub(crate) fn canonical(value: &RawValue) -> String {
    let Some(mut tree) = RawTree::parse(value) else { return value.get().into() };
    tree.sort_keys();
    raw(&tree).get().into()
}
