//! Says what in a document does not fit its type, and what to write instead.

use serde_json::json;
use touba_base::json::{Mismatch, MismatchKind, read_typed};
use touba_base::spelling::hint_for_unknown;
use touba_base::text::shorten;
use touba_base::{Problem, RefusalCode};

use crate::policy::{Policy, holds_a_handler};

/// A policy's type has these keys, but only a binding may use them.
const OF_BINDINGS: [&str; 4] = ["handler", "requires_approval", "expose", "payload_constraints"];
/// Keys that the Touba agent runtime reads, each with the nearest thing that there is here.
pub(super) const LACKING: [(&str, &str); 4] = [
    ("memories", "To keep data between runs, give a binding a `sandbox.state_dir`."),
    ("triggers", "Start each run yourself, as from a timer."),
    ("approval_policy", "Set `requires_approval` on each binding that needs a person's decision."),
    ("agent_secret_scopes", "Each binding gets only the `secrets` that it lists."),
];

/// The refusal of a document in the named format.
pub(super) fn explain(format: &str, mismatch: &Mismatch) -> Problem {
    let path = &mismatch.path;
    if format == "policy" && path.split('.').next() == Some("handler") {
        return holds_a_handler();
    }
    let wrong_value = |cause: &str| format!("`{path}` has the wrong type or value: {}", shorten(cause));
    let see_the_schema = format!("See `{path}` in contracts/{format}.schema.json.");
    let (message, hint) = match &mismatch.kind {
        MismatchKind::MissingKey(key) if path == "." => (format!("the key `{key}` is missing"), "Add it.".into()),
        MismatchKind::MissingKey(key) => (format!("the key `{key}` is missing from `{path}`"), "Add it.".into()),
        MismatchKind::UnknownKey { key, known } => match LACKING.iter().find(|(name, _)| name == key) {
            Some((_, instead)) => (
                format!("`{}` asks for a feature that Touba lacks", shorten(path)),
                format!("Remove it, since nothing would enforce it. {instead}"),
            ),
            None => (format!("unknown key `{}`", shorten(path)), hint_for_key(format, key, known)),
        },
        MismatchKind::UnknownValue { value, known } => {
            let message = format!("`{path}` holds the unknown value `{}`", shorten(value));
            (message, hint_for_unknown(value, "values", known.iter().copied()))
        }
        MismatchKind::WrongValue { found, wanted } => {
            let wanted = in_plain_words(wanted);
            (wrong_value(&format!("{found}, expected {wanted}")), format!("Make `{path}` {wanted}."))
        }
        MismatchKind::NotAName { .. } => (wrong_value("expected value"), see_the_schema),
        MismatchKind::Other(cause) => (wrong_value(cause), see_the_schema),
    };
    RefusalCode::PolicyInvalid.because(message, hint)
}

/// What a user would call a Rust type. Any other type keeps its own description.
fn in_plain_words(description: &str) -> &str {
    match description {
        "a sequence" => "a list",
        "a map" => "an object",
        "u64" => "a whole number, 1 or more",
        "path string" => "a path",
        other => other,
    }
}

/// The hint for a key that is not among the `known` keys of its object.
fn hint_for_key(format: &str, key: &str, known: &[&str]) -> String {
    let has_bindings = !matches!(format, "policy" | "harness");
    let is_usable = |key: &str| has_bindings || !OF_BINDINGS.contains(&key);
    if format != "project"
        && is_usable(key)
        && let Some(full_name) = full_name_in_a_policy(key)
    {
        let around = if format == "harness" { "harness.policy." } else { "" };
        return format!("Did you mean `{around}{full_name}`? It belongs in another object.");
    }
    hint_for_unknown(key, "keys here", known.iter().copied().filter(|key| is_usable(key)))
}

/// The dotted name of a key that is spelt right but stands in the wrong object. It is tried in each object of a policy.
fn full_name_in_a_policy(key: &str) -> Option<String> {
    let trials = [
        ("", json!({key: null})),
        ("sandbox.", json!({"sandbox": {key: null}})),
        ("sandbox.limits.", json!({"sandbox": {"limits": {key: null}}})),
    ];
    for (prefix, trial) in trials {
        let read = read_typed::<Policy>(&trial.to_string());
        if !matches!(read, Err(Mismatch { kind: MismatchKind::UnknownKey { .. }, .. })) {
            return Some(format!("{prefix}{key}"));
        }
    }
    None
}
