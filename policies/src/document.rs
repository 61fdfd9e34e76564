//! Reads the JSON files that people write. Every error has a line, and names the key.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::de;
use serde::de::{DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use touba_base::spelling::hint_for_unknown;
use touba_base::{Refusal, RefusalCode, json, text};

use crate::Policy;

const MAX_DEPTH: usize = 64;
/// serde would fill these from an array too, by position.
const OBJECTS: [&str; 8] = ["sandbox", "limits", "handler", "entry", "run_limits", "controls", "harness", "policy"];
/// These belong to other programs or to another format, and may hold any JSON.
const OPAQUE: [&str; 3] = ["configuration", "effect_contract", "harness"];
/// A policy's type has these keys, but only a binding may use them.
const OF_BINDINGS: [&str; 3] = ["handler", "requires_approval", "expose"];

/// A line, and what is wrong there.
pub type Flaw = (usize, Refusal);

/// `name` is that of the format's schema in `contracts`.
pub fn parse<T: DeserializeOwned>(source: &str, name: &str) -> Result<T, Flaw> {
    let mut reader = serde_json::Deserializer::from_str(source);
    let shape = Shape { format: name, key: "", depth: 0, is_opaque: false }
        .deserialize(&mut reader)
        .and_then(|()| reader.end());
    shape.map_err(|error| (error.line().max(1), explain_shape(source, &error)))?;

    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&json::with_plain_integers(source)))
        .map_err(|error| (error.inner().line(), explain_type(name, &error.path().to_string(), &bare(error.inner()))))
}

/// serde_json's message, without the position at its end.
fn bare(error: &serde_json::Error) -> String {
    let message = error.to_string();
    shorten(message.rsplit_once(" at line ").map_or(&message, |(bare, _)| bare))
}

/// A message quotes the offending value, which can be megabytes long.
pub fn shorten(message: &str) -> String {
    const KEPT: usize = 400;
    match message.len() {
        length if length <= 2 * KEPT => message.to_owned(),
        length => {
            let (head, tail) = (message.floor_char_boundary(KEPT / 4), message.floor_char_boundary(length - KEPT));
            format!("{}…{}", &message[..head], &message[tail..])
        }
    }
}

/// Gives the text of one top-level key, alone in an object and on its own lines. The other keys need only be JSON.
pub fn isolate(source: &str, name: &str) -> Result<Option<String>, Flaw> {
    struct Values<'a>(&'a str);
    impl<'de> Visitor<'de> for Values<'_> {
        type Value = Option<&'de RawValue>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("a JSON object\nWrite it in braces, such as {}.")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut found = None;
            while let Some((key, value)) = entries.next_entry::<String, &RawValue>()? {
                if key == self.0 && found.replace(value).is_some() {
                    return Err(de::Error::custom(format!("the key `{key}` is repeated\nKeep one, or merge the two.")));
                }
            }
            Ok(found)
        }
    }
    let mut reader = serde_json::Deserializer::from_str(source);
    let found =
        de::Deserializer::deserialize_map(&mut reader, Values(name)).and_then(|found| reader.end().map(|()| found));
    let found = found.map_err(|error| (error.line().max(1), explain_shape(source, &error)))?;
    Ok(found.map(|value| format!("{}{{{name:?}:{value}}}", "\n".repeat(line_at(source, value.get()) - 1))))
}

fn explain_shape(source: &str, error: &serde_json::Error) -> Refusal {
    let cause = bare(error);
    if error.is_data() {
        let (message, hint) = cause.split_once('\n').unwrap_or((&cause, "Correct that value."));
        return RefusalCode::PolicyInvalid.because(message, hint);
    }
    let hint = match source.trim() {
        "" => "The file is empty. It must hold a JSON object, such as {}.",
        _ => "JSON needs straight double quotes, and allows no comments and no comma before a closing bracket.",
    };
    RefusalCode::PolicyInvalid.because(format!("malformed JSON at column {}: {cause}", error.column()), hint)
}

fn explain_type(name: &str, key: &str, cause: &str) -> Refusal {
    if name == "policy" && key.split('.').next() == Some("handler") {
        return crate::policy::holds_a_handler();
    }
    if let Some(missing) = cause.strip_prefix("missing field ") {
        let place = if key == "." { String::new() } else { format!(" from `{key}`") };
        return RefusalCode::PolicyInvalid.because(format!("the key {missing} is missing{place}"), "Add it.");
    }
    let Some((unknown, expected)) = cause.strip_prefix("unknown ").and_then(|rest| rest.rsplit_once("`, expected "))
    else {
        let cause = cause
            .replace("a sequence", "a list")
            .replace("u64", "a whole number, 1 or more")
            .replace("path string", "a path")
            .replace("a map", "an object");
        let hint = match cause.rsplit_once("expected ") {
            Some((_, "value")) | None => format!("See `{key}` in contracts/{name}.schema.json."),
            Some((_, wanted)) => format!("Make `{key}` {wanted}."),
        };
        return RefusalCode::PolicyInvalid.because(format!("`{key}` has the wrong type or value: {cause}"), hint);
    };
    let (kind, word) = unknown.split_once(" `").unwrap_or_default();
    let is_usable = |key: &&str| !matches!(name, "policy" | "harness") || !OF_BINDINGS.contains(key);
    let known = expected.split('`').skip(1).step_by(2).filter(is_usable);
    let hint = match home_of(word) {
        Some(home) if kind == "field" && name != "project" && is_usable(&word) => {
            let around = if name == "harness" { "harness.policy." } else { "" };
            format!("Did you mean `{around}{home}`? It belongs in another object.")
        }
        _ if kind == "field" => hint_for_unknown(word, "keys here", known),
        _ => hint_for_unknown(word, "values", known),
    };
    let message = match kind {
        "field" => format!("unknown key `{}`", shorten(key)),
        _ => format!("`{key}` holds the unknown value `{word}`"),
    };
    RefusalCode::PolicyInvalid.because(message, hint)
}

/// The full name of a key that is spelt right but stands in the wrong object.
fn home_of(word: &str) -> Option<String> {
    let word = serde_json::to_string(word).ok()?;
    let trials = [("", "{", "}"), ("sandbox.", r#"{"sandbox":{"#, "}}")].into_iter();
    let mut trials = trials.chain([("sandbox.limits.", r#"{"sandbox":{"limits":{"#, "}}}")]);
    let (prefix, ..) = trials.find(|(_, open, close)| {
        let trial = serde_json::from_str::<Policy>(&format!("{open}{word}:null{close}"));
        !trial.is_err_and(|error| error.to_string().starts_with("unknown field"))
    })?;
    Some(format!("{prefix}{}", word.trim_matches('"')))
}

/// The line on which the value at a path of keys begins, or else the nearest value around it.
pub fn line_of<'a>(source: &str, keys: impl IntoIterator<Item = &'a str>) -> usize {
    let mut value = source;
    for name in keys {
        let inner = serde_json::from_str::<HashMap<String, &RawValue>>(value).ok().and_then(|mut map| map.remove(name));
        let Some(inner) = inner else { break };
        value = inner.get();
    }
    line_at(source, value)
}

/// `value` is a part of `source`.
fn line_at(source: &str, value: &str) -> usize {
    1 + source[..value.as_ptr().addr() - source.as_ptr().addr()].matches('\n').count()
}

/// A first pass for what serde lets through: repeated keys, nulls, arrays for objects and deep nesting.
/// Its errors are a message and a hint, on two lines.
#[derive(Clone, Copy)]
struct Shape<'a> {
    format: &'a str,
    key: &'a str,
    depth: usize,
    is_opaque: bool,
}

impl Shape<'_> {
    fn not_an_object<E: de::Error>(self) -> Result<(), E> {
        match self.key {
            "" => Err(E::custom("it must be a JSON object\nWrite it in braces, such as {}.")),
            key if !self.is_opaque
                && !["env.", "gates."].iter().any(|map| self.key.contains(map))
                && OBJECTS.contains(&key.rsplit('.').next().unwrap_or(key)) =>
            {
                Err(E::custom(format!("`{key}` must be an object\nWrite it in braces.")))
            }
            _ => Ok(()),
        }
    }

    fn deeper<E: de::Error>(self) -> Result<usize, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format!("nesting is deeper than the limit of {MAX_DEPTH}\nFlatten that value.")));
        }
        Ok(self.depth + 1)
    }
}

impl<'de> DeserializeSeed<'de> for Shape<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident $type:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $type) -> Result<(), E> {
            self.not_an_object()
        }
    )*};
}

impl<'de> Visitor<'de> for Shape<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.not_an_object()?;
        if self.is_opaque {
            return Ok(());
        }
        Err(E::custom(format!("`{}` holds null\nGive a value, or leave the key out for its default.", self.key)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.not_an_object()?;
        let inner = Shape { depth: self.deeper()?, ..self };
        while items.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let depth = self.deeper()?;
        let mut seen = HashSet::new();
        while let Some(name) = entries.next_key::<String>()? {
            let shown = text::printable(&name[..name.floor_char_boundary(100)]);
            let key = if self.depth == 0 { shown } else { format!("{}.{shown}", self.key) };
            let is_opaque = self.is_opaque || OPAQUE.contains(&name.as_str()) && name != self.format;
            if !seen.insert(name) {
                return Err(de::Error::custom(format!("the key `{key}` is repeated\nKeep one, or merge the two.")));
            }
            entries.next_value_seed(Shape {
                key: if key.is_empty() { "\"\"" } else { &key },
                depth,
                is_opaque,
                ..self
            })?;
        }
        Ok(())
    }
}
