//! Where a run stands, as its journal tells it.

use touba_base::{Code, RunCode};

use crate::event::{CallError, JournalEvent, Record, RunEvent, RunStart, RunStatus, StoredOutcome};

/// Where a run stands, after all the events of its journal.
#[derive(Clone, Debug)]
pub struct RunHistory {
    pub start: RunStart,
    /// When the first record was written, in RFC 3339.
    pub began_at: String,
    /// Why the run stopped, unless it has been resumed since.
    pub stopped_for: Option<Code>,
    /// The run's calls, in the order in which they were charged. A call's *step* is its index here.
    pub steps: Vec<RecordedCall>,
    /// The steps that are done, in the order in which they ended.
    pub ended: Vec<usize>,
    /// The steps that a person has ended since the last call was charged.
    pub settled: Vec<usize>,
    /// The step that a person has last decided or settled, unless the run has been resumed since.
    pub last_decided: Option<usize>,
    pub active_ms: u64,
    /// `None` while the run can go on.
    pub end: Option<RunEnd>,
    pub is_purged: bool,
}

/// How a run ended for good.
#[derive(Clone, Debug)]
pub struct RunEnd {
    pub status: RunStatus,
    /// `None` if the project has no entry.
    pub outcome: Option<StoredOutcome>,
}

/// One call of a run.
#[derive(Clone, Debug)]
pub struct RecordedCall {
    /// The name of the binding that was called.
    pub reference: String,
    /// The digest of what the entry asked for.
    pub request: String,
    pub stage: CallStage,
    /// The digest of the input that a person has approved.
    pub approved: Option<String>,
}

/// How far a call has come.
#[derive(Clone, Debug, PartialEq)]
pub enum CallStage {
    /// It has been charged, and may be started.
    Ready,
    /// It waits for a person, with this digest of its input.
    Asked(String),
    /// Its handler may have run, and no end is on record.
    Started,
    Done(StoredOutcome),
}

impl RunHistory {
    pub(crate) fn new(start: RunStart, began_at: String) -> Self {
        Self {
            start,
            began_at,
            stopped_for: None,
            steps: Vec::new(),
            ended: Vec::new(),
            settled: Vec::new(),
            last_decided: None,
            active_ms: 0,
            end: None,
            is_purged: false,
        }
    }

    /// Gives a call's id, which stays the same across resumes and retries.
    pub fn call_id(&self, step: usize) -> String {
        format!("{}-{step}", self.start.run_id)
    }

    /// Gives the steps whose stage meets a condition.
    pub fn steps_that(&self, holds: impl Fn(&CallStage) -> bool) -> impl Iterator<Item = usize> {
        self.steps.iter().enumerate().filter(move |(_, step)| holds(&step.stage)).map(|(number, _)| number)
    }

    /// Gives the step that waits for a person, with the digest of its input. A run that has ended waits for nobody.
    pub fn waiting(&self) -> Option<(usize, &str)> {
        if self.end.is_some() {
            return None;
        }
        self.steps.iter().enumerate().find_map(|(number, step)| match &step.stage {
            CallStage::Asked(call) => Some((number, call.as_str())),
            _ => None,
        })
    }

    /// Gives what the run ended with, if it has ended and had an entry.
    pub fn outcome(&self) -> Option<&StoredOutcome> {
        self.end.as_ref()?.outcome.as_ref()
    }

    /// Takes in the next event. Returns false, and changes nothing, if it cannot follow what has happened.
    #[must_use]
    pub(crate) fn apply(&mut self, event: &RunEvent) -> bool {
        if self.end.is_some() && !event.may_follow_the_end() {
            return false;
        }
        match event {
            RunEvent::RunResumed { .. } => (self.stopped_for, self.last_decided) = (None, None),
            RunEvent::RunStopped { reason } => self.stopped_for = Some(reason.clone()),
            RunEvent::ValuesPurged { .. } => self.is_purged = true,
            RunEvent::RunFinished { status, outcome } => {
                self.end = Some(RunEnd { status: *status, outcome: outcome.clone() });
            }
            RunEvent::CallCharged { step, reference, request } if *step == self.steps.len() => {
                self.settled.clear();
                self.steps.push(RecordedCall {
                    reference: reference.clone(),
                    request: request.clone(),
                    stage: CallStage::Ready,
                    approved: None,
                });
            }
            RunEvent::ApprovalRequested { step, .. }
            | RunEvent::ApprovalDecided { step, .. }
            | RunEvent::CallStarted { step }
            | RunEvent::CallFinished { step, .. }
            | RunEvent::CallResolved { step, .. } => return self.advance(*step, event),
            RunEvent::RunStarted(_) | RunEvent::CallCharged { .. } => return false,
        }
        true
    }

    /// Moves one call to its next stage. Returns false if the event does not fit the stage that it is at.
    fn advance(&mut self, step: usize, event: &RunEvent) -> bool {
        let Some(recorded) = self.steps.get_mut(step) else { return false };
        recorded.stage = match (&recorded.stage, event) {
            (CallStage::Ready, RunEvent::ApprovalRequested { call, .. }) => CallStage::Asked(call.clone()),
            (CallStage::Asked(asked), RunEvent::ApprovalDecided { call, approved, .. }) if asked == call => {
                if *approved {
                    recorded.approved = Some(call.clone());
                    CallStage::Ready
                } else {
                    recorded.approved = None;
                    CallStage::Done(StoredOutcome::Error(CallError::coded(RunCode::ApprovalRejected)))
                }
            }
            (CallStage::Ready, RunEvent::CallStarted { .. }) => CallStage::Started,
            (CallStage::Ready | CallStage::Started, RunEvent::CallFinished { outcome, .. })
            | (CallStage::Started, RunEvent::CallResolved { outcome: Some(outcome), .. }) => {
                CallStage::Done(outcome.clone())
            }
            (CallStage::Started, RunEvent::CallResolved { outcome: None, .. }) => CallStage::Ready,
            _ => return false,
        };
        if event.is_by_a_person() {
            self.last_decided = Some(step);
        }
        if matches!(recorded.stage, CallStage::Done(_)) {
            self.ended.push(step);
            if event.is_by_a_person() {
                self.settled.push(step);
            }
        }
        true
    }
}

/// Adds a journal's records up to a [`RunHistory`], as they are read.
#[derive(Default)]
pub struct HistoryBuilder {
    history: Option<RunHistory>,
    is_broken: bool,
}

impl HistoryBuilder {
    /// Takes in the next record. Returns false if it, or an earlier one, cannot follow those before it.
    pub fn add(&mut self, record: &Record) -> bool {
        match (&mut self.history, &record.event) {
            (None, RunEvent::RunStarted(start)) => {
                self.history = Some(RunHistory::new(start.clone(), record.at.clone()))
            }
            (None, _) => self.is_broken = true,
            (Some(history), event) => {
                history.active_ms = record.active_ms;
                self.is_broken |= !history.apply(event);
            }
        }
        !self.is_broken
    }

    /// Gives the history, unless there was no record or one did not fit.
    pub fn finish(self) -> Option<RunHistory> {
        if self.is_broken { None } else { self.history }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked() -> RunHistory {
        let mut history = RunHistory::new(RunStart::default(), String::new());
        assert!(history.apply(&RunEvent::CallCharged { step: 0, reference: "tool:a/B".into(), request: "r".into() }));
        assert!(history.apply(&RunEvent::ApprovalRequested { step: 0, call: "input".into() }));
        history
    }

    fn decision(call: &str, approved: bool) -> RunEvent {
        RunEvent::ApprovalDecided { step: 0, call: call.into(), approved, by: crate::Person { uid: 1, name: None } }
    }

    #[test]
    fn a_call_that_waits_starts_only_after_its_own_input_is_approved() {
        let mut history = asked();
        assert!(!history.apply(&RunEvent::CallStarted { step: 0 }));
        assert!(!history.apply(&decision("another input", true)));
        assert_eq!(history.waiting(), Some((0, "input")));

        assert!(history.apply(&decision("input", true)));
        assert!(history.apply(&RunEvent::CallStarted { step: 0 }));
    }

    #[test]
    fn a_rejected_call_is_done_and_cannot_start() {
        let mut history = asked();
        assert!(history.apply(&decision("input", false)));
        assert_eq!(history.settled, [0]);
        assert!(!history.apply(&RunEvent::CallStarted { step: 0 }));
    }

    #[test]
    fn a_run_that_has_ended_takes_no_decision() {
        let mut history = asked();
        assert!(history.apply(&RunEvent::RunFinished { status: RunStatus::Failed, outcome: None }));
        assert_eq!(history.waiting(), None);
        assert!(!history.apply(&decision("input", true)));
    }
}
