//! Prints what `touba learn` has found.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use touba_engine::DeniedAttempt;

use super::search::Findings;
use crate::explain::{as_flag, describe, looks_like_a_credential};
use crate::{print, status};

/// Prints the findings as one object, and returns the exit status.
pub fn print_json(findings: &Findings) -> u8 {
    let base = &findings.base;
    let requests: Vec<_> = distinct_requests(findings).values().map(|denied| request_json(denied, base)).collect();
    let credentials: Vec<_> = findings.credentials.iter().map(|need| need.flag(base).1).collect();
    let report = json!({
        "ok": findings.failure.is_none(),
        "policy": findings.policy,
        "least": findings.is_least,
        "requests": requests,
        "credentials": credentials,
        "runs": findings.runs,
    });
    print::json(&report, exit_status(findings))
}

/// Prints the draft on stdout and the remarks on stderr, and returns the exit status.
pub fn print_text(findings: &Findings) -> u8 {
    for need in &findings.credentials {
        print::note(&format!("careful: {} looks like a credential", as_flag(need, &findings.base)));
    }
    for request in distinct_requests(findings).keys() {
        print::note(&format!("requested: {request}"));
    }
    if let Some(failure) = &findings.failure {
        print::notes(findings.last_words.iter().map(|line| format!("it printed: {line}")));
        let advice = if findings.requests.is_empty() {
            "It may fail outside too, or an earlier run may have left its work half done."
        } else {
            "To grant a request, learn again with its flag."
        };
        print::note(&format!("the example fails under this draft, with {failure}. {advice}"));
    } else if findings.is_the_bound {
        print::note("the draft is the bound itself: the example works under it, and no narrower policy was found.");
    } else if !findings.is_least {
        print::note(
            "the draft may have needless entries: they are too many to try, the command writes, or the result \
             differs from run to run.",
        );
    }
    let lines: Vec<_> = format!("{:#}", findings.policy).lines().map(print::visible_json).collect();
    print::result(&lines.join("\n"), exit_status(findings))
}

/// Each request once, by its description.
fn distinct_requests(findings: &Findings) -> BTreeMap<String, &DeniedAttempt> {
    findings.requests.iter().map(|denied| (describe(denied, &findings.base), denied)).collect()
}

fn request_json(denied: &DeniedAttempt, base: &Path) -> Value {
    match &denied.remedy {
        Ok(need) => json!({
            "attempt": denied.attempt,
            "flag": as_flag(need, base),
            "credential": looks_like_a_credential(need, base),
        }),
        Err(reason) => json!({"attempt": denied.attempt, "reason": reason}),
    }
}

fn exit_status(findings: &Findings) -> u8 {
    if findings.failure.is_none() { status::DONE } else { status::FAILED }
}
