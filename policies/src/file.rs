//! Reads a policy file. Every error names the file, the line and the key.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::File;
use std::path::Path;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::refusal::nearest;
use crate::{Policy, Refusal, RefusalCode, Result, text};

const MAX_DEPTH: usize = 64;
/// serde would fill these from an array too, by position.
const OBJECTS: [&str; 3] = ["", "sandbox", "sandbox.limits"];
/// These belong to other programs, and may hold any JSON.
const OPAQUE: [&str; 2] = ["configuration", "effect_contract"];

impl Policy {
    /// Checks a policy that came in a message. Its relative paths start at the caller's working directory.
    pub fn parse(json: &str) -> Result<Self> {
        parse(json).map_err(|(_, refusal)| refusal)
    }

    /// Reads and checks a policy file. Its relative paths start at the file's directory.
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display();
        let unreadable = |error| {
            let message = format!("cannot read the policy {name}: {}", text::cause(&error));
            RefusalCode::PolicyInvalid.because(message, "Give --policy a JSON file in UTF-8 or UTF-16, up to 16 MiB.")
        };
        let source = File::open(path).and_then(|file| text::read(&file)).map_err(unreadable)?;
        let mut policy = parse(&source)
            .map_err(|(line, refusal)| Refusal { message: format!("{name}:{line}: {}", refusal.message), ..refusal })?;
        // A pipe, such as `<(…)`, lies in no directory of the user's.
        let file = std::path::absolute(path).map_err(unreadable)?;
        let base = match file.parent().filter(|_| file.is_file() && !file.starts_with("/dev/stdin")) {
            Some(directory) => directory.to_owned(),
            None => std::env::current_dir().map_err(unreadable)?,
        };
        policy.anchor(&base);
        Ok(policy)
    }
}

fn parse(source: &str) -> std::result::Result<Policy, (usize, Refusal)> {
    let mut reader = serde_json::Deserializer::from_str(source);
    let shape = Shape { key: "", depth: 0 }.deserialize(&mut reader).and_then(|()| reader.end());
    shape.map_err(|error| (error.line().max(1), explain_shape(source, &error)))?;

    let policy: Policy = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(source))
        .map_err(|error| (error.inner().line(), explain_type(&error.path().to_string(), &bare(error.inner()))))?;
    policy.check().map_err(|(key, refusal)| (line_of(source, key).unwrap_or(1), refusal))?;
    Ok(policy)
}

/// serde_json's message, without the position at its end.
fn bare(error: &serde_json::Error) -> String {
    let message = error.to_string();
    shorten(message.rsplit_once(" at line ").map_or(&message, |(bare, _)| bare))
}

/// A message quotes the offending value, which can be megabytes long.
fn shorten(message: &str) -> String {
    const KEPT: usize = 400;
    match message.len() {
        length if length <= 2 * KEPT => message.to_owned(),
        length => {
            let (head, tail) = (message.floor_char_boundary(KEPT / 4), message.floor_char_boundary(length - KEPT));
            format!("{}…{}", &message[..head], &message[tail..])
        }
    }
}

fn explain_shape(source: &str, error: &serde_json::Error) -> Refusal {
    let cause = bare(error);
    if error.is_data() {
        let (message, hint) = cause.split_once('\n').unwrap_or((&cause, "Correct that value."));
        return RefusalCode::PolicyInvalid.because(message, hint);
    }
    let hint = match source.trim() {
        "" => "The file is empty. The smallest policy is {}.",
        _ => "JSON needs straight double quotes, and allows no comments and no comma before a closing bracket.",
    };
    RefusalCode::PolicyInvalid.because(format!("malformed JSON at column {}: {cause}", error.column()), hint)
}

fn explain_type(key: &str, cause: &str) -> Refusal {
    let Some((unknown, expected)) = cause.strip_prefix("unknown ").and_then(|rest| rest.rsplit_once("`, expected "))
    else {
        let cause = cause
            .replace("a sequence", "a list")
            .replace("u64", "a whole number, 1 or more")
            .replace("path string", "a path")
            .replace("a map", "an object");
        let hint = match cause.rsplit_once("expected ") {
            Some((_, "value")) | None => format!("See `{key}` in contracts/policy.schema.json."),
            Some((_, wanted)) => format!("Make `{key}` {wanted}."),
        };
        return RefusalCode::PolicyInvalid.because(format!("`{key}` has the wrong type or value: {cause}"), hint);
    };
    let (kind, word) = unknown.split_once(" `").unwrap_or_default();
    let closest = nearest(word, expected.split('`').skip(1).step_by(2)).unwrap_or_default();
    let hint = match home_of(word) {
        _ if key == "handler" => {
            "A policy holds no handler. Remove it, and name the handler on the command line.".into()
        }
        Some(home) if kind == "field" => format!("Did you mean `{home}`? It belongs in another object."),
        _ => format!("Did you mean `{closest}`?"),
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

/// The line on which a dotted key's value begins.
fn line_of(source: &str, key: &str) -> Option<usize> {
    let mut value = source;
    for name in key.split('.') {
        value = serde_json::from_str::<HashMap<String, &RawValue>>(value).ok()?.remove(name)?.get();
    }
    let offset = value.as_ptr().addr() - source.as_ptr().addr();
    Some(1 + source[..offset].matches('\n').count())
}

/// A first pass for what serde lets through: repeated keys, nulls, arrays for objects and deep nesting.
/// Its errors are a message and a hint, on two lines.
#[derive(Clone, Copy)]
struct Shape<'a> {
    key: &'a str,
    depth: usize,
}

impl Shape<'_> {
    fn not_an_object<E: de::Error>(self) -> std::result::Result<(), E> {
        match self.key {
            "" => Err(E::custom("a policy must be a JSON object\nThe smallest policy is {}.")),
            key if OBJECTS.contains(&key) => Err(E::custom(format!("`{key}` must be an object\nWrite it in braces."))),
            _ => Ok(()),
        }
    }

    fn deeper<E: de::Error>(self) -> std::result::Result<usize, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format!("nesting is deeper than the limit of {MAX_DEPTH}\nFlatten that value.")));
        }
        Ok(self.depth + 1)
    }
}

impl<'de> DeserializeSeed<'de> for Shape<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> std::result::Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident $type:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $type) -> std::result::Result<(), E> {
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

    fn visit_unit<E: de::Error>(self) -> std::result::Result<(), E> {
        self.not_an_object()?;
        if OPAQUE.contains(&self.key.split('.').next().unwrap_or_default()) {
            return Ok(());
        }
        Err(E::custom(format!("`{}` holds null\nGive a value, or leave the key out for its default.", self.key)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<(), A::Error> {
        self.not_an_object()?;
        let inner = Shape { depth: self.deeper()?, ..self };
        while items.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> std::result::Result<(), A::Error> {
        let depth = self.deeper()?;
        let mut seen = HashSet::new();
        while let Some(name) = entries.next_key::<String>()? {
            let shown = text::printable(&name[..name.floor_char_boundary(100)]);
            let key = if self.depth == 0 { shown } else { format!("{}.{shown}", self.key) };
            if !seen.insert(name) {
                return Err(de::Error::custom(format!("the key `{key}` is repeated\nKeep one, or merge the two.")));
            }
            entries.next_value_seed(Shape { key: if key.is_empty() { "\"\"" } else { &key }, depth })?;
        }
        Ok(())
    }
}
