//! Files that people, and other programs, write.

use touba_base::text;
use touba_policies::{Binding, HostPattern, Policy, document};

use crate::{git_syntax, marker};

/// A flaw names a line that there is, and line endings make no difference.
pub fn source(input: &[u8]) -> bool {
    let Ok(text) = text::decode(input.into()) else { return false };
    let parse = |text: &str| crate::source::parse(text).map_err(|(line, problem)| (line, problem.message));
    let parsed = parse(&text);
    let plain = text.replace("\r\n", "\n").replace('\r', "\n");
    assert_eq!(parsed, parse(&plain.replace('\n', "\r\n")));
    match parsed {
        Ok(source) => assert!(!source.module.is_empty() && source.limits.values().all(|limit| *limit <= 1 << 53)),
        Err((line, message)) => {
            assert!((1..=plain.split('\n').count()).contains(&line) && message.len() < 1000);
            return false;
        }
    }
    true
}

/// What is accepted is a JSON object, and no host in it is dropped in silence.
pub fn policy(input: &[u8]) -> bool {
    let Ok(text) = text::decode(input.into()) else { return false };
    let is_line = |line: usize| (1..=text.split('\n').count()).contains(&line);
    if let Ok(Some(part)) = document::isolate(&text, "harness") {
        serde_json::from_str::<&serde_json::value::RawValue>(&part).unwrap();
    }
    let policy = match document::parse::<Policy>(&text, "manifest") {
        Ok(policy) => policy,
        Err((line, refusal)) => {
            assert!(is_line(line) && !refusal.message.is_empty() && !refusal.hint.is_empty(), "{line} {refusal:?}");
            return false;
        }
    };
    assert!(serde_json::from_str::<serde_json::Value>(&text).unwrap().is_object());
    if Binding::new(policy.clone(), None).is_err()
        && let Err((key, _)) = policy.check()
    {
        assert!(is_line(document::line_of(&text, key.split('.'))));
        return false;
    }
    let hosts: Vec<HostPattern> = policy.hosts();
    assert_eq!(hosts.len(), policy.sandbox.network_hosts.iter().flatten().count());
    assert!(hosts.iter().all(|host| host.covers(host)));
    true
}

/// git's settings, and the markers of Python's requirements.
pub fn settings(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let settings = git_syntax::settings(input);
    for setting in &settings {
        assert!(
            setting.key == setting.key.to_ascii_lowercase()
                && !setting.name().is_empty()
                && setting.section.chars().count() <= input.len()
                && setting.value.len() <= input.len().max("true".len())
        );
    }
    let holds = |marker: &str| marker::holds(marker, &marker::Environment { python: (3, 11), extra: "a" });
    let (alone, twice) = (holds(&text), holds(&format!("{text} and {text}")));
    assert!(alone != Some(true) || twice.is_some());
    alone.is_some() || !settings.is_empty()
}
