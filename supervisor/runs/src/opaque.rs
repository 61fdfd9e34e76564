//! Opaque references: what the entry holds in place of data.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;
use touba_base::json::{RawTree, point};
use touba_base::{Problem, RunCode};
use touba_engine::FailureCode;
use touba_records::{CallError, Values};

use crate::json::raw;

/// How the name of every reference begins.
const PREFIX: &str = "opaque:";
/// The keys that a reference may have when it comes back.
const KEYS: [&str; 5] = ["$ref", "kind", "size", "exposed", "pointer"];

/// What the entry is given in the place of a value.
#[derive(Serialize)]
struct Reference<'a> {
    #[serde(rename = "$ref")]
    name: &'a str,
    kind: &'static str,
    /// The size of the value as JSON, in bytes.
    size: usize,
    /// The parts that the entry may see, by pointer. A pointer that names nothing is left out.
    exposed: IndexMap<&'a str, &'a RawValue>,
}

/// The JSON of a reference to `value`, which shows the parts that the pointers in `expose` name.
pub(crate) fn wrap(name: &str, value: &RawValue, expose: &[String]) -> Box<RawValue> {
    let kind = match value.get().as_bytes()[0] {
        b'{' => "object",
        b'[' => "array",
        b'"' => "string",
        b't' | b'f' => "boolean",
        b'n' => "null",
        _ => "number",
    };
    let exposed = expose.iter().filter_map(|pointer| Some((pointer.as_str(), point(value, pointer)?))).collect();
    raw(&Reference { name, kind, size: value.get().len(), exposed })
}

/// The references that have been given out, each with the digest of its value.
#[derive(Default)]
pub(crate) struct References(HashMap<String, String>);

/// Why the references in an input could not be replaced.
pub(crate) enum ReferenceError {
    /// The caller's mistake.
    Call(CallError),
    /// A stored value cannot be read.
    Storage(Problem),
}

impl References {
    /// Makes a reference to the value with this digest, and returns its name.
    ///
    /// The name depends on the source and not on the value, so that it does not show which values are equal. It is
    /// the same when the run is resumed.
    pub fn give(&mut self, values: &Values, source: &str, digest: &str) -> String {
        let name = format!("{PREFIX}{}", &values.digest(&["reference", source])[..32]);
        self.0.insert(name.clone(), digest.into());
        name
    }

    /// Puts each reference's value in its place, up to `limit` bytes of them. Those values are not searched in turn.
    pub fn resolve(&self, input: &RawValue, values: &Values, limit: u64) -> Result<Box<RawValue>, ReferenceError> {
        // The prefix could be written with escapes.
        if !input.get().contains(PREFIX) && !input.get().contains("\\u00") {
            return Ok(input.to_owned());
        }
        let mut tree = RawTree::parse(input).ok_or_else(invalid)?;
        Resolver { references: self, values, room: limit, last: None }.fill(&mut tree)?;
        Ok(raw(&tree))
    }
}

fn invalid() -> ReferenceError {
    ReferenceError::Call(CallError::coded(RunCode::OpaqueRefInvalid))
}

/// Replaces the references in one input.
struct Resolver<'a> {
    references: &'a References,
    values: &'a Values,
    /// How many more bytes may be put in.
    room: u64,
    /// The value that was read last, after its digest. Pointers into one value often stand side by side.
    last: Option<(&'a str, Box<RawValue>)>,
}

impl<'a> Resolver<'a> {
    fn fill(&mut self, tree: &mut RawTree) -> Result<(), ReferenceError> {
        if let Some(name) = tree.get("$ref").and_then(RawTree::text)
            && name.starts_with(PREFIX)
        {
            *tree = RawTree::Leaf(self.value_of(&name, tree)?);
            return Ok(());
        }
        for child in tree.children_mut() {
            self.fill(child)?;
        }
        Ok(())
    }

    /// The value, or the part of one, that a reference stands for.
    fn value_of(&mut self, name: &str, reference: &RawTree) -> Result<Box<RawValue>, ReferenceError> {
        let RawTree::Object(fields) = reference else { return Err(invalid()) };
        // Any other key would be dropped, and a misspelt `pointer` would hand over the whole value.
        if !fields.keys().all(|key| KEYS.contains(&key.as_str())) {
            return Err(invalid());
        }
        let digest = self.references.0.get(name).ok_or_else(invalid)?;
        let pointer = match fields.get("pointer") {
            Some(pointer) => pointer.text().ok_or_else(invalid)?,
            None => String::new(),
        };
        let part = point(self.load(digest)?, &pointer).ok_or_else(invalid)?.to_owned();
        let too_large = || ReferenceError::Call(CallError::coded(FailureCode::PayloadTooLarge));
        self.room = self.room.checked_sub(part.get().len() as u64).ok_or_else(too_large)?;
        Ok(part)
    }

    fn load(&mut self, digest: &'a str) -> Result<&RawValue, ReferenceError> {
        let value = match self.last.take() {
            Some((known, value)) if known == digest => value,
            _ => self.values.get(digest).map_err(ReferenceError::Storage)?,
        };
        let (_, value) = self.last.insert((digest, value));
        Ok(value)
    }
}
