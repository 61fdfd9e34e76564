//! JSON that can be edited, and otherwise passes through unchanged: keys keep their order, and numbers their digits.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;

use super::parts::{MAX_DEPTH, entries, items};

/// A JSON value whose objects and arrays are taken apart, and whose other values stay text.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum RawTree {
    Object(IndexMap<String, RawTree>),
    Array(Vec<RawTree>),
    /// Any other value, or one that is not looked into.
    Leaf(Box<RawValue>),
}

impl RawTree {
    /// Takes a value apart. Returns `None` if it is nested too deeply, or if a key is not Unicode.
    pub fn parse(value: &RawValue) -> Option<Self> {
        Self::parse_at(value, 0)
    }

    fn parse_at(value: &RawValue, depth: usize) -> Option<Self> {
        if depth > MAX_DEPTH {
            return None;
        }
        let json = value.get();
        if json.starts_with('{') {
            // Of a key that is repeated, only the last value is looked into.
            let parts: IndexMap<_, _> = entries(json).ok()?.into_iter().collect();
            let mut fields = IndexMap::new();
            for (key, part) in parts {
                fields.insert(key, Self::parse_at(part, depth + 1)?);
            }
            Some(Self::Object(fields))
        } else if json.starts_with('[') {
            let mut array = Vec::new();
            for part in items(json).ok()? {
                array.push(Self::parse_at(part, depth + 1)?);
            }
            Some(Self::Array(array))
        } else {
            Some(Self::Leaf(value.to_owned()))
        }
    }

    /// The tree of one of Touba's own values.
    pub fn of(value: &impl Serialize) -> Self {
        let raw = serde_json::value::to_raw_value(value).expect("it has string keys");
        Self::parse(&raw).expect("Touba's own values are shallow")
    }

    /// The value of a key, if this is an object that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Object(fields) = self else { return None };
        fields.get(key)
    }

    /// The string that this is, if it is one.
    pub fn text(&self) -> Option<String> {
        let Self::Leaf(value) = self else { return None };
        serde_json::from_str(value.get()).ok()
    }

    /// The fields of this object. Anything but an object is first replaced by an empty one.
    pub fn fields_mut(&mut self) -> &mut IndexMap<String, Self> {
        if !matches!(self, Self::Object(_)) {
            *self = Self::Object(IndexMap::new());
        }
        let Self::Object(fields) = self else { unreachable!("it has just become an object") };
        fields
    }

    /// The value of a key. If the key is missing, it is added with an empty object.
    pub fn field_mut(&mut self, key: &str) -> &mut Self {
        self.fields_mut().entry(key.into()).or_insert_with(|| Self::Object(IndexMap::new()))
    }

    /// Merges objects key by key. Any other value replaces what was there.
    pub fn merge(&mut self, patch: &Self) {
        let Self::Object(fields) = patch else {
            *self = patch.clone();
            return;
        };
        for (key, part) in fields {
            self.field_mut(key).merge(part);
        }
    }

    /// The values directly inside this object or array.
    pub fn children_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Object(fields) => fields.values_mut().collect(),
            Self::Array(items) => items.iter_mut().collect(),
            Self::Leaf(_) => Vec::new(),
        }
    }

    /// Sorts the keys of every object, at any depth.
    pub fn sort_keys(&mut self) {
        if let Self::Object(fields) = self {
            fields.sort_keys();
        }
        for child in self.children_mut() {
            child.sort_keys();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(json: &str) -> Option<RawTree> {
        RawTree::parse(serde_json::from_str(json).unwrap())
    }

    #[test]
    fn an_edit_keeps_the_order_and_the_digits_of_the_rest() {
        let mut edited = tree(r#"{"z": 1.50, "m": {"y": [1], "x": 1e999}}"#).unwrap();
        edited.merge(&tree(r#"{"m": {"y": [{"b": 0, "a": 0}]}, "a": null}"#).unwrap());
        let text = |tree: &RawTree| serde_json::to_string(tree).unwrap();
        assert_eq!(text(&edited), r#"{"z":1.50,"m":{"y":[{"b":0,"a":0}],"x":1e999},"a":null}"#);
        edited.sort_keys();
        assert_eq!(text(&edited), r#"{"a":null,"m":{"x":1e999,"y":[{"a":0,"b":0}]},"z":1.50}"#);
    }

    #[test]
    fn nesting_is_bounded() {
        let nested = |depth| format!("{}0{}", "[".repeat(depth), "]".repeat(depth));
        assert!(tree(&nested(MAX_DEPTH)).is_some());
        assert!(tree(&nested(MAX_DEPTH + 1)).is_none());
    }
}
