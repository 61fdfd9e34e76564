//! Opaque references: what the entry holds in place of data.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;
use touba_base::json::{RawTree, point};
use touba_base::{Problem, RunCode};
use touba_engine::FailureCode;
use touba_records::{CallError, CallStage, RunHistory, StoredOutcome, Values};

use crate::json::raw;

/// How the name of every reference begins.
const PREFIX: &str = "opaque:";
const NAME_DIGITS: usize = 32;
/// So many references inside strings are pointed out in one value.
const MAX_QUOTED: usize = 5;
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

/// The references that have been given out, by their names.
#[derive(Default)]
pub(crate) struct References(HashMap<String, Referent>);

struct Referent {
    /// The step whose result it is, or `input`.
    source: String,
    digest: String,
}

/// A reference that stands inside a string.
pub(crate) struct QuotedReference {
    /// Its step, or `input`. This is not known of JavaScript's `[object Object]`.
    pub source: Option<String>,
    /// The part that it names, which is empty for the whole value.
    pub pointer: String,
}

/// Why the references in an input could not be replaced.
pub(crate) enum ReferenceError {
    /// The caller's mistake.
    Call(CallError),
    /// A stored value cannot be read.
    Storage(Problem),
}

impl References {
    /// Gives out a reference to the run's input and to each of its results so far.
    pub fn to_all(history: &RunHistory, values: &Values) -> Self {
        let mut references = Self::default();
        references.give(values, "input", &history.start.input);
        for (number, step) in history.steps.iter().enumerate() {
            if let CallStage::Done(StoredOutcome::Value(digest)) = &step.stage {
                references.give(values, &number.to_string(), digest);
            }
        }
        references
    }

    /// Finds the references that have been formatted into the strings of a value.
    pub fn quoted_in(&self, value: &RawValue) -> Vec<QuotedReference> {
        let (json, mut found) = (value.get(), Vec::new());
        if json.contains("[object Object]") {
            found.push(QuotedReference { source: None, pointer: String::new() });
        }
        for (start, _) in json.match_indices(PREFIX) {
            let end = start + PREFIX.len() + NAME_DIGITS;
            let Some(referent) = json.get(start..end).and_then(|name| self.0.get(name)) else { continue };
            // A name that is a whole string ends at a quote without a backslash.
            if json[..start].ends_with('"') && json[end..].starts_with('"') || found.len() == MAX_QUOTED {
                continue;
            }
            let rest = json[end..].trim_start_matches(['\\', '"', '\'', ',', ' ']);
            let pointer =
                rest.strip_prefix("pointer").unwrap_or_default().trim_start_matches(['\\', '"', '\'', ':', ' ']);
            let pointer = pointer.chars().take_while(|c| c.is_alphanumeric() || "/~_-".contains(*c)).take(64).collect();
            found.push(QuotedReference { source: Some(referent.source.clone()), pointer });
        }
        found
    }

    /// Makes a reference to the value with this digest, and returns its name.
    ///
    /// The name depends on the source and not on the value, so that it does not show which values are equal. It is
    /// the same when the run is resumed.
    pub fn give(&mut self, values: &Values, source: &str, digest: &str) -> String {
        let name = format!("{PREFIX}{}", &values.digest(&["reference", source])[..NAME_DIGITS]);
        self.0.insert(name.clone(), Referent { source: source.into(), digest: digest.into() });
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
        let digest = &self.references.0.get(name).ok_or_else(invalid)?.digest;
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
