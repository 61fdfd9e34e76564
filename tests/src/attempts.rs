//! Has a real Python attempt things, confined and not.
//!
//! A snippet is statements and then an expression, with `; ` between them. Its expected result is `ok` for any
//! value, `=TEXT` for that value, or names of errnos and exceptions with `|` between them.
//!
//! What a mount or a pid namespace denies with its own errno, Landlock or the broker may deny with EACCES or EPERM.

use serde_json::Value;

use crate::Project;

const FILE: &str = "attempts.py";

impl Project {
    #[track_caller]
    pub fn expect(&self, flags: &[&str], cases: &[(&str, &str)]) {
        let input = self.prepare_attempts(cases);
        let widen = |expected: &str| {
            let is_by_namespaces = expected.split('|').any(|one| ["EROFS", "ENOENT", "ESRCH"].contains(&one));
            if is_by_namespaces && !self.host.has_namespaces {
                format!("{expected}|EACCES|EPERM")
            } else {
                expected.into()
            }
        };
        let widened: Vec<String> = cases.iter().map(|(_, expected)| widen(expected)).collect();
        let cases: Vec<_> =
            cases.iter().zip(&widened).map(|((snippet, _), expected)| (*snippet, &**expected)).collect();
        compare(&cases, &self.call(&[&[FILE, "--input", &input], flags].concat()).value(), "confined");
    }

    /// Each snippet must fail as said when confined, and then, as a control, succeed when not.
    #[track_caller]
    pub fn expect_denied(&self, flags: &[&str], cases: &[(&str, &str)]) {
        self.expect(flags, cases);
        self.expect_unconfined(&cases.iter().map(|(snippet, _)| (*snippet, "ok")).collect::<Vec<_>>());
    }

    #[track_caller]
    pub fn expect_unconfined(&self, cases: &[(&str, &str)]) {
        let input = self.prepare_attempts(cases);
        compare(cases, &self.bare("python3", &["-B", FILE, &input]).succeeded().json(), "unconfined");
    }

    /// Gives the handler's input.
    pub fn prepare_attempts(&self, cases: &[(&str, &str)]) -> String {
        if !self.exists(FILE) {
            self.write(FILE, include_str!("attempts.py"));
        }
        Value::from_iter(cases.iter().map(|(snippet, _)| *snippet)).to_string()
    }
}

#[track_caller]
fn compare(cases: &[(&str, &str)], results: &Value, how: &str) {
    assert_eq!(results.as_array().unwrap().len(), cases.len());
    for ((snippet, expected), result) in cases.iter().zip(results.as_array().unwrap()) {
        let result = result.as_str().unwrap();
        let is_right = expected.split('|').any(|one| one == result || one == "ok" && result.starts_with('='));
        assert!(is_right, "{how}, `{snippet}` gave {result}, not {expected}");
    }
}
