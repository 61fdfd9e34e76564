//! A binding's `payload_constraints`: rules for the values in its input and its result.
//!
//! The comments on fields become descriptions in `contracts`.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Number, Value};
use touba_base::json::{self, entries, items};

/// A path may have so many parts.
const MAX_PARTS: usize = 64;

/// The rules for each path. A path is keys and indexes joined by dots, such as `order.cents`, in which `*` means each
/// item. It may also be a JSON pointer, and the empty path is the whole value. A path that names nothing breaks its rules.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PayloadConstraints {
    /// These are checked before the handler is loaded, and before a person is asked.
    input: BTreeMap<String, Constraint>,
    /// These are checked before the result is stored or passed on.
    output: BTreeMap<String, Constraint>,
}

/// The rules for one value. A value of another type than a rule is about breaks that rule.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Constraint {
    /// It is not null, nor an empty string, list or object.
    non_empty: bool,
    /// It is a string of at most so many characters.
    max_length: Option<u64>,
    /// It is a number, and no less than this.
    min: Option<Number>,
    /// It is a number, and no more than this.
    max: Option<Number>,
    /// It is one of these.
    allowed_values: Option<Vec<Value>>,
    /// It is a list of at least so many items.
    min_items: Option<u64>,
    /// It is a list of at most so many items.
    max_items: Option<u64>,
}

impl PayloadConstraints {
    /// Names the first rule that an input breaks, such as `input.cents.max`. No part of the value is in that name.
    pub fn broken_by_input(&self, input: &RawValue) -> Option<String> {
        first_broken("input", &self.input, input)
    }

    /// Names the first rule that a result breaks.
    pub fn broken_by_output(&self, output: &RawValue) -> Option<String> {
        first_broken("output", &self.output, output)
    }

    /// Says what is wrong with rules that no value could keep.
    pub(crate) fn flaw(&self) -> Option<String> {
        for (path, rules) in self.input.iter().chain(&self.output) {
            let is_reversed = |(min, max): (&Number, &Number)| compare(min.to_string(), max) == Some(Ordering::Greater);
            if rules.min.as_ref().zip(rules.max.as_ref()).is_some_and(is_reversed)
                || rules.min_items.zip(rules.max_items).is_some_and(|(min, max)| min > max)
            {
                return Some(format!("has a least value above its greatest, for `{path:.80}`"));
            }
            if parts_of(path).len() > MAX_PARTS {
                return Some(format!("has a path of more than the limit of {MAX_PARTS} parts"));
            }
        }
        None
    }
}

fn first_broken(side: &str, constraints: &BTreeMap<String, Constraint>, payload: &RawValue) -> Option<String> {
    for (path, constraint) in constraints {
        let broken = match values_at(payload, &parts_of(path)) {
            Some(values) => {
                values.into_iter().find_map(|value| constraint.broken_by(value)).map(|rule| format!(".{rule}"))
            }
            None => Some(" is missing".into()),
        };
        if let Some(broken) = broken {
            let dot = if path.is_empty() { "" } else { "." };
            return Some(format!("{side}{dot}{path}{broken}"));
        }
    }
    None
}

fn parts_of(path: &str) -> Vec<String> {
    match path.strip_prefix('/') {
        Some(pointer) => pointer.split('/').map(|part| part.replace("~1", "/").replace("~0", "~")).collect(),
        None if path.is_empty() => Vec::new(),
        None => path.split('.').map(String::from).collect(),
    }
}

/// Gives every value at a path, or `None` if one is missing. Of a key that is repeated it gives each value, since
/// readers differ on which of them counts.
fn values_at<'a>(value: &'a RawValue, parts: &[String]) -> Option<Vec<&'a RawValue>> {
    let Some((part, rest)) = parts.split_first() else { return Some(vec![value]) };
    let children = match items(value.get()) {
        Ok(items) => items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        Err(_) => entries(value.get()).ok()?,
    };
    let chosen: Vec<_> = children.into_iter().filter(|(key, _)| part == "*" || key == part).collect();
    if chosen.is_empty() && part != "*" {
        return None;
    }
    let mut found = Vec::new();
    for (_, child) in chosen {
        found.extend(values_at(child, rest)?);
    }
    Some(found)
}

impl Constraint {
    fn broken_by(&self, value: &RawValue) -> Option<&'static str> {
        let text = value.get();
        let length = || serde_json::from_str::<String>(text).ok().map(|string| string.chars().count() as u64);
        let count = || items(text).ok().map(|items| items.len() as u64);
        let is_empty = || {
            let has_no_keys = entries(text).is_ok_and(|entries| entries.is_empty());
            text == "null" || length() == Some(0) || count() == Some(0) || has_no_keys
        };
        let is_listed = |allowed: &Vec<Value>| {
            let parsed = json::parse(text.as_bytes()).ok();
            allowed.iter().any(|allowed| match allowed {
                Value::Number(number) => compare(text, number) == Some(Ordering::Equal),
                other => parsed.as_ref() == Some(other),
            })
        };
        let rules = [
            ("non_empty", !self.non_empty || !is_empty()),
            ("max_length", self.max_length.is_none_or(|max| length().is_some_and(|length| length <= max))),
            ("min", self.min.as_ref().is_none_or(|min| compare(text, min).is_some_and(Ordering::is_ge))),
            ("max", self.max.as_ref().is_none_or(|max| compare(text, max).is_some_and(Ordering::is_le))),
            ("allowed_values", self.allowed_values.as_ref().is_none_or(is_listed)),
            ("min_items", self.min_items.is_none_or(|min| count().is_some_and(|count| count >= min))),
            ("max_items", self.max_items.is_none_or(|max| count().is_some_and(|count| count <= max))),
        ];
        rules.into_iter().find(|(_, is_kept)| !is_kept).map(|(name, _)| name)
    }
}

/// Compares JSON with a number, if it is a number too. Integers are compared exactly.
fn compare(json: impl AsRef<str>, number: &Number) -> Option<Ordering> {
    match (json.as_ref().parse::<i128>(), number.as_i128()) {
        (Ok(left), Some(right)) => Some(left.cmp(&right)),
        _ => json.as_ref().parse::<f64>().ok()?.partial_cmp(&number.as_f64()?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn broken(constraints: &str, input: &str) -> Option<String> {
        let constraints: PayloadConstraints = serde_json::from_str(&format!(r#"{{"input": {constraints}}}"#)).unwrap();
        constraints.broken_by_input(serde_json::from_str(input).unwrap())
    }

    #[test]
    fn each_rule_holds_up_to_its_bound_and_for_its_own_type_alone() {
        for (rule, bound, kept, others) in [
            ("non_empty", "true", &["0", "false", r#"" ""#, "[null]"][..], &["null", r#""""#, "[ ]", "{ }"][..]),
            ("max_length", "2", &[r#""\u00fc😀""#, r#""""#], &[r#""abc""#, "1", "[]", r#""\ud800""#]),
            ("min", "-1.5", &["-1.5", "0", "1e999"], &["-2", r#""3""#, "null"]),
            ("max", "9007199254740992", &["9007199254740992", "1.5"], &["9007199254740993", "1e999", "true"]),
            ("allowed_values", r#"[1, "a", [true]]"#, &["1.0", r#""\u0061""#, "[ true ]"], &["true", r#""1""#]),
            ("min_items", "1", &["[0]"], &["[]", r#""ab""#]),
            ("max_items", "1", &["[]", "[0]"], &["[0, 0]", "{}"]),
        ] {
            let constraints = format!(r#"{{"": {{"{rule}": {bound}}}}}"#);
            for value in kept {
                assert_eq!(broken(&constraints, value), None, "{rule} {value}");
            }
            for value in others {
                assert_eq!(broken(&constraints, value), Some(format!("input.{rule}")), "{value}");
            }
        }
    }

    #[test]
    fn a_path_reaches_each_item_and_each_value_of_a_repeated_key() {
        for (path, input, expected) in [
            ("a.*.n", r#"{"a": [{"n": 1}, {"n": 2}]}"#, Some("input.a.*.n.max")),
            ("a.*.n", r#"{"a": [{"n": 1}, {}]}"#, Some("input.a.*.n is missing")),
            ("a.*.n", r#"{"a": []}"#, None),
            ("a.*", r#"{"a": 5}"#, Some("input.a.* is missing")),
            ("a.0", r#"{"a": [1, 2]}"#, None),
            ("/a.b", r#"{"a.b": 1}"#, None),
            ("n", r#"{"n": 2, "\u006e": 1}"#, Some("input.n.max")),
        ] {
            assert_eq!(broken(&format!(r#"{{"{path}": {{"max": 1}}}}"#), input).as_deref(), expected, "{path} {input}");
        }
    }
}
