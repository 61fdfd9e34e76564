//! Reads the JSON files that people write: policies, manifests, projects and settings.
//!
//! A text is read in two passes. `shape` walks it for what serde would let through. Then it is read into its type, and
//! `mismatch` explains what does not fit. Every refusal has a line, names the key, and says what to write instead.

mod mismatch;
mod shape;

use serde::de::DeserializeOwned;
use touba_base::{Problem, json};

/// A refusal, after the number of the line that caused it.
pub type LineRefusal = (usize, Problem);

/// Reads a document. `format` is the name of its schema in `contracts`, such as `policy`.
pub fn parse<T: DeserializeOwned>(source: &str, format: &str) -> Result<T, LineRefusal> {
    shape::check(source, format)?;
    json::read_typed(source).map_err(|mismatch| (mismatch.line, mismatch::explain(format, &mismatch)))
}

/// Returns the text of one top-level key, alone in an object and on its own lines. The other keys need only be JSON.
pub fn isolate(source: &str, key: &str) -> Result<Option<String>, LineRefusal> {
    let entries = json::entries(source).map_err(|error| shape::unreadable(source, &error))?;
    let mut values = entries.iter().filter(|(name, _)| name == key).map(|(_, value)| value.get());
    let Some(value) = values.next() else { return Ok(None) };
    if let Some(second) = values.next() {
        let after = &source[json::offset_in(source, second) + second.len()..];
        return Err((line_of_part(source, after.trim_ascii_start()), shape::repeated(key)));
    }
    let lines_before = "\n".repeat(line_of_part(source, value) - 1);
    Ok(Some(format!("{lines_before}{{{key:?}:{value}}}")))
}

/// The text of the value at a path of keys, if there is one.
pub fn text_at<'a, 'k>(source: &'a str, keys: impl IntoIterator<Item = &'k str>) -> Option<&'a str> {
    let mut value = source;
    for key in keys {
        value = member(value, key)?;
    }
    Some(value)
}

/// The line on which the value at a path of keys begins, or else the nearest value around it.
pub fn line_of<'a>(source: &str, keys: impl IntoIterator<Item = &'a str>) -> usize {
    let mut value = source;
    for key in keys {
        let Some(inner) = member(value, key) else { break };
        value = inner;
    }
    line_of_part(source, value)
}

/// The text of an object's last member with this key.
fn member<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    let (_, value) = json::entries(object).ok()?.into_iter().rfind(|(name, _)| name == key)?;
    Some(value.get())
}

/// The line on which a slice of `source` begins.
fn line_of_part(source: &str, part: &str) -> usize {
    json::line_at(source, json::offset_in(source, part))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Policy;

    /// The refusal of a binding or a policy, as `LINE: MESSAGE | HINT`.
    fn refusal(source: &str, format: &str) -> String {
        let (line, refusal) = parse::<Policy>(source, format).unwrap_err();
        format!("{line}: {} | {}", refusal.message, refusal.hint)
    }

    #[test]
    fn what_serde_would_let_through_is_refused() {
        for (source, expected) in [
            ("\n[]", "2: it must be a JSON object | Write it in braces, such as {}."),
            ("{\"sandbox\": []}", "1: `sandbox` must be an object | Write it in braces."),
            ("{\"grants\": [],\n\"grants\": []}", "2: the key `grants` is repeated | Keep one, or merge the two."),
            (
                "{\"grants\": [{}, null]}",
                "1: `grants` holds null | Give a value, or leave the key out for its default.",
            ),
        ] {
            assert_eq!(refusal(source, "policy"), expected);
        }
        assert!(refusal("{\n\"a\": 1,}", "policy").starts_with("2: malformed JSON at column 8: trailing comma | JSON"));
        let opaque = r#"{"configuration": {"limits": [null]}, "sandbox": {"env": {"policy": "x"}}}"#;
        assert!(parse::<Policy>(opaque, "policy").is_ok());
    }

    #[test]
    fn what_does_not_fit_the_type_gets_a_hint() {
        for (source, expected) in [
            ("{\n\"timeout\": 5}", "2: unknown key `timeout` | Did you mean `timeout_ms`?"),
            (
                r#"{"max_tasks": 5}"#,
                "1: unknown key `max_tasks` | Did you mean `sandbox.limits.max_tasks`? It belongs in another object.",
            ),
            (r#"{"grants": ["proces"]}"#, "1: `grants[0]` holds the unknown value `proces` | Did you mean `process`?"),
            ("{\"handler\": {\n}}", "2: the key `kind` is missing from `handler` | Add it."),
            (
                r#"{"secrets": "a map, expected u64"}"#,
                "1: `secrets` has the wrong type or value: invalid type: string \"a map, expected u64\", expected a list \
                 | Make `secrets` a list.",
            ),
            (
                r#"{"grants": [1]}"#,
                "1: `grants[0]` has the wrong type or value: expected value \
                 | See `grants[0]` in contracts/manifest.schema.json.",
            ),
        ] {
            assert_eq!(refusal(source, "manifest"), expected);
        }
    }

    #[test]
    fn only_a_binding_is_told_of_a_bindings_keys() {
        assert!(refusal(r#"{"exposé": []}"#, "manifest").ends_with("Did you mean `expose`?"));
        assert!(!refusal(r#"{"exposé": []}"#, "policy").contains("`expose`"));
    }

    #[test]
    fn a_key_is_isolated_on_its_own_line() {
        let source = "{\"a\": null, \"a\": 1,\n\"b\": {\n\"c\": 1}}";
        assert_eq!(isolate(source, "b"), Ok(Some("\n{\"b\":{\n\"c\": 1}}".into())));
        assert_eq!(isolate(source, "c"), Ok(None));
        assert_eq!(isolate(source, "a"), Err((1, shape::repeated("a"))));
        assert_eq!([line_of(source, ["b", "c"]), line_of(source, ["b", "d"])], [3, 2]);
    }
}
