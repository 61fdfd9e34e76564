//! The first pass, for what serde lets through: repeated keys, nulls, arrays in the place of objects and deep nesting.

use std::collections::HashSet;

use touba_base::json::{self, Event, WalkError};
use touba_base::text::{printable, shorten};
use touba_base::{Problem, RefusalCode};

const MAX_DEPTH: usize = 64;
/// How much of a key's name a message shows.
const MAX_SHOWN_BYTES: usize = 100;
/// The keys that hold objects. serde would fill these from an array too, by position.
const OBJECTS: [&str; 9] =
    ["sandbox", "limits", "handler", "entry", "run_limits", "controls", "harness", "policy", "payload_constraints"];
/// Each key in these is a path, which holds an object.
const CONSTRAINED: [&str; 2] = [".payload_constraints.input", ".payload_constraints.output"];
/// Beneath these the user chooses the names, which may happen to be among [`OBJECTS`].
const FREE_NAMES: [&str; 2] = ["env.", "gates."];
/// These belong to other programs or to another format, and may hold any JSON.
const OPAQUE: [&str; 3] = ["configuration", "effect_contract", "harness"];
const WRITE_AN_OBJECT: &str = "Write it in braces, such as {}.";

/// Checks the syntax and the shape of a document. A refusal comes with its line.
pub(super) fn check(source: &str, format: &str) -> Result<(), (usize, Problem)> {
    let mut checker = ShapeChecker { format, open: Vec::new(), next: Position::default() };
    match json::walk(source.as_bytes(), |event| checker.take(event)) {
        Ok(()) => Ok(()),
        Err(WalkError::Stopped { line, error }) => Err((line, error)),
        Err(WalkError::Malformed(error)) => Err(unreadable(source, &error)),
    }
}

/// Explains why serde_json could not read a text as an object. The refusal comes with its line.
pub(super) fn unreadable(source: &str, error: &serde_json::Error) -> (usize, Problem) {
    let line = error.line().max(1);
    let cause = shorten(&json::without_position(error));
    if error.is_data() {
        return (line, invalid(cause, WRITE_AN_OBJECT));
    }
    let hint = if source.trim().is_empty() {
        "The file is empty. It must hold a JSON object, such as {}."
    } else {
        "JSON needs straight double quotes, and allows no comments and no comma before a closing bracket."
    };
    (line, invalid(format!("malformed JSON at column {}: {cause}", error.column()), hint))
}

/// Refuses a key that stands twice in one object.
pub(super) fn repeated(key: &str) -> Problem {
    invalid(format!("the key `{key}` is repeated"), "Keep one, or merge the two.")
}

fn invalid(message: impl AsRef<str>, hint: &str) -> Problem {
    RefusalCode::PolicyInvalid.because(shorten(message.as_ref()), hint)
}

/// Where a value stands in a document. The items of an array stand where the array does.
#[derive(Clone, Default)]
struct Position {
    /// The dotted key, as a message shows it. It is empty for the document itself.
    key: String,
    /// Whether it lies in one of the [`OPAQUE`] keys.
    is_opaque: bool,
}

/// An array or an object that has begun and not ended.
struct Container {
    position: Position,
    keys: HashSet<String>,
}

struct ShapeChecker<'a> {
    format: &'a str,
    /// The containers around the next value, outermost first.
    open: Vec<Container>,
    /// The position of the next value.
    next: Position,
}

impl ShapeChecker<'_> {
    fn take(&mut self, event: Event) -> Result<(), Problem> {
        match event {
            Event::BeginObject => self.enter(),
            Event::BeginArray => {
                self.check_need_not_be_an_object()?;
                self.enter()
            }
            Event::Key(name) => self.take_key(name),
            Event::Scalar(value) => {
                self.check_need_not_be_an_object()?;
                if value.is_null() && !self.next.is_opaque {
                    let message = format!("`{}` holds null", self.next.key);
                    return Err(invalid(message, "Give a value, or leave the key out for its default."));
                }
                Ok(())
            }
            Event::End => {
                self.next = self.open.pop().expect("what ends has begun").position;
                Ok(())
            }
        }
    }

    fn enter(&mut self) -> Result<(), Problem> {
        if self.open.len() == MAX_DEPTH {
            return Err(invalid(format!("nesting is deeper than the limit of {MAX_DEPTH}"), "Flatten that value."));
        }
        self.open.push(Container { position: self.next.clone(), keys: HashSet::new() });
        Ok(())
    }

    fn take_key(&mut self, name: String) -> Result<(), Problem> {
        let object = self.open.last_mut().expect("a key lies in an object");
        let shown = printable(&name[..name.floor_char_boundary(MAX_SHOWN_BYTES)]);
        let key = match object.position.key.as_str() {
            "" => shown,
            outer => format!("{outer}.{shown}"),
        };
        // A feature that Touba lacks is refused by its name, whatever it holds.
        let is_lacking = super::mismatch::LACKING.iter().any(|(lacking, _)| *lacking == name);
        let begins_opaque = is_lacking || OPAQUE.contains(&name.as_str()) && name != self.format;
        if !object.keys.insert(name) {
            return Err(repeated(&key));
        }
        self.next = Position {
            key: if key.is_empty() { "\"\"".into() } else { key },
            is_opaque: object.position.is_opaque || begins_opaque,
        };
        Ok(())
    }

    /// Refuses the next value, which is no object, if one belongs there.
    fn check_need_not_be_an_object(&self) -> Result<(), Problem> {
        let Position { key, is_opaque } = &self.next;
        if key.is_empty() {
            return Err(invalid("it must be a JSON object", WRITE_AN_OBJECT));
        }
        let name = key.rsplit('.').next().unwrap_or(key);
        let is_free = FREE_NAMES.iter().any(|map| key.contains(map));
        let outer = self.open.last().map_or("", |outer| &outer.position.key);
        let is_a_constraint = CONSTRAINED.iter().any(|side| outer.ends_with(side));
        if (OBJECTS.contains(&name) && !is_free || is_a_constraint) && !is_opaque {
            return Err(invalid(format!("`{key}` must be an object"), "Write it in braces."));
        }
        Ok(())
    }
}
