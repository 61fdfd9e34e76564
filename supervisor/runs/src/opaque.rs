//! Opaque references: what the entry holds in place of data.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;
use touba_base::{Problem, RunCode};
use touba_engine::FailureCode;
use touba_records::{CallError, Values};

use crate::json::{Json, point, raw};

const PREFIX: &str = "opaque:";

#[derive(Serialize)]
struct Reference<'a> {
    #[serde(rename = "$ref")]
    name: &'a str,
    kind: &'static str,
    /// In bytes, as JSON.
    size: usize,
    /// By pointer. One that names nothing is left out.
    exposed: IndexMap<&'a str, &'a RawValue>,
}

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

pub(crate) enum Flaw {
    /// The caller's mistake.
    Call(CallError),
    Storage(Problem),
}

impl References {
    /// The name depends on the source and not on the value, so that it does not show which values are equal. It is
    /// the same when the run is resumed.
    pub fn give(&mut self, values: &Values, source: &str, digest: &str) -> String {
        let name = format!("{PREFIX}{}", &values.digest(&["reference", source])[..32]);
        self.0.insert(name.clone(), digest.into());
        name
    }

    /// Puts each reference's value in its place, up to `limit` bytes of them. Those values are not searched in turn.
    pub fn resolve(&self, input: &RawValue, values: &Values, limit: u64) -> Result<Box<RawValue>, Flaw> {
        if !input.get().contains(PREFIX) && !input.get().contains("\\u00") {
            return Ok(input.to_owned());
        }
        let mut tree = Json::parse(input).ok_or_else(invalid)?;
        Resolver { references: self, values, room: limit, last: None }.fill(&mut tree)?;
        Ok(raw(&tree))
    }
}

fn invalid() -> Flaw {
    Flaw::Call(CallError::coded(RunCode::OpaqueRefInvalid))
}

struct Resolver<'a> {
    references: &'a References,
    values: &'a Values,
    room: u64,
    /// Pointers into one value often stand side by side.
    last: Option<(&'a str, Box<RawValue>)>,
}

impl Resolver<'_> {
    fn fill(&mut self, tree: &mut Json) -> Result<(), Flaw> {
        let Some(name) = tree.get("$ref").and_then(Json::text).filter(|name| name.starts_with(PREFIX)) else {
            return match tree {
                Json::Object(fields) => fields.values_mut().try_for_each(|part| self.fill(part)),
                Json::Array(items) => items.iter_mut().try_for_each(|part| self.fill(part)),
                Json::Leaf(_) => Ok(()),
            };
        };
        // Any other key would be dropped, and a misspelt `pointer` would hand over the whole value.
        if !tree.fields_mut().keys().all(|key| ["$ref", "kind", "size", "exposed", "pointer"].contains(&key.as_str())) {
            return Err(invalid());
        }
        let digest = self.references.0.get(&name).ok_or_else(invalid)?;
        let pointer = tree.get("pointer").map_or(Some(String::new()), Json::text).ok_or_else(invalid)?;
        let (_, value) = match self.last.take().filter(|(known, _)| known == digest) {
            Some(last) => self.last.insert(last),
            None => self.last.insert((digest, self.values.get(digest).map_err(Flaw::Storage)?)),
        };
        let part = point(value, &pointer).ok_or_else(invalid)?;
        let too_large = || Flaw::Call(CallError::coded(FailureCode::PayloadTooLarge));
        self.room = self.room.checked_sub(part.get().len() as u64).ok_or_else(too_large)?;
        *tree = Json::Leaf(part.to_owned());
        Ok(())
    }
}
