//! Points out the rules in a `.tb` source. Touba does not run that language, so only the manifest can enforce one.

use touba_policies::{Binding, Grant};

/// So many rules are named. The rest are counted.
const MAX_NAMED: usize = 100;
/// The words that begin any other rule than `requires`, each with the manifest key that does the same, if one does.
const RULE_WORDS: [(&[&str], Option<&str>); 3] = [
    (&["timeout", "timeout_ms"], Some("timeout_ms")),
    (&["ensures", "ensure", "constraint", "constraints", "validate"], Some("payload_constraints")),
    (&["allow", "deny", "forbid", "guard", "assert", "invariant", "policy"], None),
];

/// Something in a source that would restrict a run, if the source were run.
#[derive(Debug, PartialEq)]
pub(crate) struct SourceRule {
    pub line: usize,
    /// The binding of the tool or the agent in whose declaration it stands.
    pub binding: Option<String>,
    /// Its first words, such as `requires network`.
    pub text: String,
}

/// Finds the rules on one line, from which the comment has been taken.
pub(crate) fn rules_in(code: &str) -> Vec<String> {
    let outside_strings = code.split('"').step_by(2).collect::<Vec<_>>().join(" ");
    let words: Vec<_> = outside_strings
        .split(|c: char| !c.is_alphanumeric() && !"._".contains(c))
        .filter(|it| !it.is_empty())
        .collect();
    let mut rules: Vec<_> =
        words.iter().filter(|word| word.starts_with("human.")).map(|it| format!("{it:.40}")).collect();
    if let Some(start) = words.iter().position(|word| ["requires", "require"].contains(word)) {
        let required = &words[start + 1..];
        let is_a_right = |word: &str| asks_for_approval(word) || grant_named(word).is_some();
        for (index, word) in required.iter().enumerate().filter(|(_, word)| !word.starts_with("human.")) {
            if index == 0 || is_a_right(word) {
                rules.push(format!("requires {word:.40}"));
            }
        }
    } else if let Some(first) = words.first()
        && rules.is_empty()
        && RULE_WORDS.iter().any(|(known, _)| known.contains(first))
    {
        rules.push(first.to_string());
    }
    rules
}

fn asks_for_approval(word: &str) -> bool {
    word.starts_with("human") || word.starts_with("approv")
}

/// Gives the grant that a word of the source means, with the key that says how far it goes.
fn grant_named(word: &str) -> Option<(Grant, &'static str)> {
    Some(match word.replace('.', "_").as_str() {
        "network" => (Grant::Network, "sandbox.network_hosts"),
        "network_local" => (Grant::NetworkLocal, "sandbox.local_sockets"),
        "filesystem" | "filesystem_read" => (Grant::FilesystemRead, "sandbox.read_paths"),
        "filesystem_write" => (Grant::FilesystemWrite, "sandbox.write_paths"),
        "process" => (Grant::Process, "sandbox.allowed_commands"),
        "secret" | "secrets" | "secret_read" => (Grant::SecretRead, "secrets"),
        _ => return None,
    })
}

impl SourceRule {
    /// Says what would enforce the rule. Gives `None` if its binding does so already.
    fn remedy(&self, binding: Option<&Binding>) -> Option<String> {
        let owner = match (&self.binding, binding) {
            (Some(name), Some(_)) => name,
            _ => "the binding that it is about",
        };
        let word = self.text.strip_prefix("requires ").unwrap_or(&self.text);
        let (is_enforced, remedy) = if asks_for_approval(word) {
            (binding.is_some_and(|it| it.requires_approval), format!("Set `requires_approval` to true on {owner}."))
        } else if let Some((grant, key)) = grant_named(word) {
            let is_granted = binding.is_some_and(|it| it.is_confined() && it.policy.has(grant));
            (is_granted, format!("Give {owner} \"{grant}\" in `grants`, with `{key}` and `sandbox.required`."))
        } else {
            let key = RULE_WORDS.iter().find(|(known, _)| known.contains(&word)).and_then(|(_, key)| *key);
            let remedy = key.map(|key| format!("Only `{key}` on {owner} can."));
            // Whether the key says the same as the source cannot be told.
            (
                false,
                remedy.unwrap_or_else(|| {
                    "No key of the manifest does that. Check it in the entry or the handler.".into()
                }),
            )
        };
        (!is_enforced).then_some(remedy)
    }
}

/// Gives a note for each rule that nothing enforces. `file` is the source's name, and `find` looks up a binding.
pub(crate) fn unenforced<'a>(
    rules: &[SourceRule],
    file: &str,
    find: impl Fn(&str) -> Option<&'a Binding>,
) -> Vec<String> {
    let mut notes = Vec::new();
    for rule @ SourceRule { line, binding, text } in rules {
        if let Some(remedy) = rule.remedy(binding.as_deref().and_then(&find)) {
            notes.push(format!(
                "{file}:{line}: Touba does not run the source, and so does not enforce `{text}`. {remedy}"
            ));
        }
    }
    if notes.len() > MAX_NAMED {
        let rest = notes.drain(MAX_NAMED..).count();
        notes.push(format!("{rest} more rules of the source are not enforced."));
    }
    notes
}
