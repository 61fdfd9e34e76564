//! Matches the calls of an entry that runs again with those on record.
//!
//! Concurrent calls arrive in any order, so a call is known by its binding and input, not by its place. Their answers
//! are given in the order in which they first came, since an entry's next step can depend on that.

use std::collections::{HashMap, VecDeque};

use touba_base::{Code, RunCode};
use touba_records::{CallError, CallStage, RunHistory, StoredOutcome};

/// What an entry that runs again has yet to repeat.
pub(crate) struct CatchUp {
    /// The recorded steps that have not been made again, by the digest of their request. Equal requests take their
    /// steps in order.
    unclaimed: HashMap<String, VecDeque<usize>>,
    /// The finished steps whose answers have not been given again, in the order in which they ended.
    unanswered: VecDeque<usize>,
    /// The caller need not repeat anything.
    is_optional: bool,
}

impl CatchUp {
    /// Expects every recorded call to be made again.
    pub fn with(history: &RunHistory) -> Self {
        let mut unclaimed: HashMap<_, VecDeque<_>> = HashMap::new();
        for (number, step) in history.steps.iter().enumerate() {
            unclaimed.entry(step.request.clone()).or_default().push_back(number);
        }
        Self { unclaimed, unanswered: history.ended.iter().copied().collect(), is_optional: false }
    }

    /// Expects only the calls that a person has decided on since they were made, and only if the caller wants to repeat
    /// them.
    pub fn with_decided(history: &RunHistory) -> Self {
        let mut unclaimed: HashMap<_, VecDeque<_>> = HashMap::new();
        for number in history.steps_that(|stage| *stage == CallStage::Ready).chain(history.settled.iter().copied()) {
            unclaimed.entry(history.steps[number].request.clone()).or_default().push_back(number);
        }
        Self { unclaimed, unanswered: VecDeque::new(), is_optional: true }
    }

    /// Says whether any recorded call has yet to be made again.
    pub fn expects_a_call(&self) -> bool {
        !self.unclaimed.is_empty()
    }

    pub fn expects(&self, request: &str) -> bool {
        self.unclaimed.contains_key(request)
    }

    /// Gives the recorded step that a request repeats, if there is one left.
    pub fn claim(&mut self, request: &str) -> Option<usize> {
        let steps = self.unclaimed.get_mut(request)?;
        let step = steps.pop_front();
        if steps.is_empty() {
            self.unclaimed.remove(request);
        }
        step
    }

    /// Takes a step's turn to be answered. Returns false if another step's answer must come first.
    pub fn answer(&mut self, step: usize) -> bool {
        self.is_optional || self.unanswered.pop_front_if(|next| *next == step).is_some()
    }

    /// Says whether the entry has shown that it is the same as before. Until then there is no new effect.
    pub fn is_complete(&self) -> bool {
        self.is_optional || self.unclaimed.is_empty() && self.unanswered.is_empty()
    }

    /// Gives the first recorded step that has not been made again.
    pub fn first_missing(&self) -> Option<usize> {
        self.unclaimed.values().flatten().copied().min()
    }
}

/// Gives what the entry ended with, if it ended by itself and was not cut short by a budget or a person.
pub(crate) fn entrys_own_end(history: &RunHistory) -> Option<&StoredOutcome> {
    match history.outcome()? {
        StoredOutcome::Error(CallError { code: Code::Budget(_) | Code::Run(RunCode::Closed), .. }) => None,
        outcome => Some(outcome),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_requests_take_their_steps_in_order_and_answers_come_as_they_first_did() {
        let mut catch_up = CatchUp {
            unclaimed: HashMap::from([("same".into(), VecDeque::from([0, 1]))]),
            unanswered: VecDeque::from([1, 0]),
            is_optional: false,
        };
        assert_eq!(catch_up.claim("other"), None);
        assert_eq!([catch_up.claim("same"), catch_up.claim("same"), catch_up.claim("same")], [Some(0), Some(1), None]);

        assert!(!catch_up.answer(0));
        assert!(catch_up.answer(1));
        assert!(!catch_up.is_complete());
        assert!(catch_up.answer(0));
        assert!(catch_up.is_complete());
    }
}
