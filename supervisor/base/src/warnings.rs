//! Keeps a long-lived server from repeating itself.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

/// After this many different warnings no more are given, so that a client cannot fill the memory or the log.
const MAX_WARNINGS: usize = 100;

/// The warnings that have been given. A client may send the same policy many times, and hears of each warning once.
#[derive(Default)]
pub struct GivenWarnings(Mutex<HashSet<String>>);

impl GivenWarnings {
    /// Returns those of `warnings` that are to be given now, and remembers them.
    pub fn admit<'a>(&self, warnings: &'a [String]) -> Vec<&'a str> {
        let mut given = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut new = Vec::new();
        for warning in warnings {
            if given.len() < MAX_WARNINGS && given.insert(warning.clone()) {
                new.push(warning.as_str());
                if given.len() == MAX_WARNINGS {
                    new.push("Further warnings are not shown. `touba policy show` lists all of a policy's.");
                }
            }
        }
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_warning_is_given_once_and_their_number_is_bounded() {
        let given = GivenWarnings::default();
        assert_eq!(given.admit(&["a".into(), "b".into(), "a".into()]), ["a", "b"]);
        assert_eq!(given.admit(&["b".into(), "c".into()]), ["c"]);
        let many: Vec<_> = (0..200).map(|number| number.to_string()).collect();
        let last = given.admit(&many);
        assert!(last[MAX_WARNINGS - 3..].concat().starts_with("Further warnings") && last.len() == MAX_WARNINGS - 2);
        assert!(given.admit(&many).is_empty());
    }
}
