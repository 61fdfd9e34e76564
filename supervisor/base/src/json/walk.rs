//! Goes through a JSON text from start to end, and reports each thing that it meets.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// One thing that a walk meets.
#[derive(Debug, PartialEq)]
pub enum Event {
    BeginArray,
    BeginObject,
    /// The key of the value that comes next.
    Key(String),
    /// A string, a number, a boolean or null.
    Scalar(Value),
    /// The end of the innermost array or object.
    End,
}

/// Why a walk did not reach the end of its text.
#[derive(Debug)]
pub enum WalkError<E> {
    /// The text is not JSON.
    Malformed(serde_json::Error),
    /// The caller returned `error` for an event on this line.
    Stopped { line: usize, error: E },
}

/// Calls `visit` for each event, in the order of the text, until it returns an error.
pub fn walk<E>(json: &[u8], visit: impl FnMut(Event) -> Result<(), E>) -> Result<(), WalkError<E>> {
    let mut walker = Walker { visit, stopped_by: None };
    let mut reader = serde_json::Deserializer::from_slice(json);
    let walked = walker.deserialize(&mut reader);
    match (walked, walker.stopped_by) {
        (Ok(()), _) => reader.end().map_err(WalkError::Malformed),
        (Err(stop), Some(error)) => Err(WalkError::Stopped { line: stop.line(), error }),
        (Err(error), None) => Err(WalkError::Malformed(error)),
    }
}

struct Walker<F, E> {
    visit: F,
    /// The caller's error waits here, since serde_json's own can carry only a text.
    stopped_by: Option<E>,
}

impl<F: FnMut(Event) -> Result<(), E>, E> Walker<F, E> {
    fn report<Stop: de::Error>(&mut self, event: Event) -> Result<(), Stop> {
        (self.visit)(event).map_err(|error| {
            self.stopped_by = Some(error);
            Stop::custom("stopped")
        })
    }
}

impl<'de, F: FnMut(Event) -> Result<(), E>, E> DeserializeSeed<'de> for &mut Walker<F, E> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

macro_rules! report_scalars {
    ($($method:ident $type:ty),*) => {$(
        fn $method<Stop: de::Error>(self, scalar: $type) -> Result<(), Stop> {
            self.report(Event::Scalar(scalar.into()))
        }
    )*};
}

impl<'de, F: FnMut(Event) -> Result<(), E>, E> Visitor<'de> for &mut Walker<F, E> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    report_scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<Stop: de::Error>(self) -> Result<(), Stop> {
        self.report(Event::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.report(Event::BeginArray)?;
        while items.next_element_seed(&mut *self)?.is_some() {}
        self.report(Event::End)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.report(Event::BeginObject)?;
        while let Some(key) = entries.next_key()? {
            self.report(Event::Key(key))?;
            entries.next_value_seed(&mut *self)?;
        }
        self.report(Event::End)
    }
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::*;

    #[test]
    fn events_come_in_order_until_the_caller_stops_the_walk() {
        let mut seen = Vec::new();
        let walked = walk(b"{\"a\": [1],\n\"a\": null, oops", |event| {
            if event == Scalar(Value::Null) {
                return Err("null");
            }
            seen.push(event);
            Ok(())
        });
        assert!(matches!(walked, Err(WalkError::Stopped { line: 2, error: "null" })));
        assert_eq!(seen, [BeginObject, Key("a".into()), BeginArray, Scalar(1.into()), End, Key("a".into())]);
    }
}
