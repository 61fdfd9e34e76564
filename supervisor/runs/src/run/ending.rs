//! How an invocation of a run ends: what is recorded, and what is reported.

use serde_json::value::RawValue;
use touba_base::{Code, FailureCode, Problem, Result, RunCode};
use touba_records::{CallError, CallStage, RunEvent, RunStatus, StoredOutcome};

use crate::budget::RunUsage;
use crate::json::one_line;
use crate::opaque::ReferenceError;
use crate::report::{RunReport, WaitingCall};
use crate::run::{CallResult, MAX_EFFECTS, Run, RunRecord, RunState};

/// The limit on the values that the references in a run's result stand for.
const MAX_FINAL_BYTES: u64 = 32 << 20;

impl Run {
    /// Waits for the calls that are running, records the end, and reports. `result` counts only if nothing has halted
    /// the run.
    pub async fn finish(&self, result: CallResult) -> RunReport {
        let _all = self.effects.acquire_many(MAX_EFFECTS).await;
        self.close_pools().await;
        let mut state = self.state();
        if let Ok(value) = &result {
            self.note_quoted_references(&mut state, "The run's result", value);
        }
        if let Some(outcome) = self.outcome(&mut state, result) {
            let status =
                if matches!(outcome, StoredOutcome::Value(_)) { RunStatus::Completed } else { RunStatus::Failed };
            self.close(&mut state, RunEvent::RunFinished { status, outcome: Some(outcome) });
        } else if let Some(problem) = state.halt.clone() {
            // A budget that is used up ends the run for good. After any other halt, it can be resumed.
            let event = if let Code::Budget(_) = problem.code {
                let outcome = Some(StoredOutcome::Error(CallError::coded(problem.code)));
                RunEvent::RunFinished { status: RunStatus::Failed, outcome }
            } else {
                RunEvent::RunStopped { reason: problem.code }
            };
            self.close(&mut state, event);
        }
        let report = self.report(&state);
        self.release(&mut state);
        report
    }

    /// Ends the invocation. Unless something else has halted the run, it can be resumed.
    pub async fn pause(&self) -> RunReport {
        let error = self.halt(
            &mut self.state(),
            RunCode::Paused.because("the run waits for its next call", "Go on with --resume."),
        );
        self.finish(Err(error)).await
    }

    /// Unlocks the journal now, although the task that keeps the time may hold the run a little longer.
    pub(crate) fn release(&self, state: &mut RunState) {
        if let RunRecord::Open(run) = &state.record {
            state.last_end = Some(run.end().clone());
        }
        state.record = RunRecord::ReadOnly(state.history().clone().into());
        state.is_over = true;
        self.halt(state, RunCode::Interrupted.because("the run is over", "Start another."));
    }

    /// Ends the run of a project that has no entry.
    pub(crate) fn finish_unstarted(&self) -> RunReport {
        let mut state = self.state();
        self.close(&mut state, RunEvent::RunFinished { status: RunStatus::Admitted, outcome: None });
        self.report(&state)
    }

    /// Records the invocation's last event, unless the run had ended already. A failure shows in the report, as a halt.
    fn close(&self, state: &mut RunState, event: RunEvent) {
        if state.history().end.is_none() {
            let _ = self.record(state, &[event]);
        }
    }

    /// Decides what the run ends with. Gives `None` if the run has been halted, or if this result halts it.
    pub(crate) fn outcome(&self, state: &mut RunState, result: CallResult) -> Option<StoredOutcome> {
        if state.halt.is_some() {
            return None;
        }
        match self.accept(state, result) {
            Ok(outcome) => Some(outcome),
            Err(problem) => {
                self.halt(state, problem);
                None
            }
        }
    }

    /// Takes the entry's result as the run's, or gives the problem that keeps it from being final.
    fn accept(&self, state: &RunState, result: CallResult) -> Result<StoredOutcome> {
        // If the host failed, and not the entry, then the entry can be run again.
        if let Err(error) = &result
            && matches!(error.code, Code::Refusal(_) | Code::Failure(FailureCode::Lost))
            && error.position.is_none()
        {
            return Err(Problem::new(
                error.code.clone(),
                "the entry could not be run to its end",
                "Go on with --resume.",
            ));
        }
        if !state.catch_up.is_complete() {
            return Err(state.diverged("ended too soon"));
        }
        let value = match result {
            Ok(value) => value,
            Err(error) => return Ok(StoredOutcome::Error(error)),
        };
        match self.resolve(state, &one_line(&value), MAX_FINAL_BYTES) {
            Ok(value) => self.keep(state, &value),
            Err(ReferenceError::Call(error)) => Ok(StoredOutcome::Error(error)),
            Err(ReferenceError::Storage(problem)) => Err(problem),
        }
    }

    /// Stores the run's result. A replay only computes its digest.
    fn keep(&self, state: &RunState, value: &RawValue) -> Result<StoredOutcome, Problem> {
        match state.record {
            RunRecord::Open(_) => self.values.put(value).map(StoredOutcome::Value),
            RunRecord::ReadOnly(_) => Ok(StoredOutcome::Value(self.values.digest_of(value))),
        }
    }

    /// Says how the run stands.
    pub(crate) fn report(&self, state: &RunState) -> RunReport {
        let history = state.history();
        let mut report = RunReport {
            run_id: Some(history.start.run_id.clone()),
            usage: RunUsage { run_ms: history.active_ms, ..state.usage },
            unconfined: history.start.unconfined.clone(),
            notes: [self.unenforced_rules(), state.notes.clone()].concat(),
            journal_head: if let RunRecord::Open(run) = &state.record { Some(run.end().head.clone()) } else { None },
            ..RunReport::new(RunStatus::Failed, self.invocation.admission.clone())
        };
        for name in &history.start.unconfined {
            report.notes.push(format!("{name} runs unconfined, as trusted host code."));
        }
        let has_ended = history.end.is_some();
        for (step, call) in history.steps.iter().enumerate() {
            let is_unsettled = call.stage == CallStage::Started;
            let is_undecided = matches!(call.stage, CallStage::Asked(_)) && !has_ended;
            if is_unsettled || is_undecided {
                report.waiting.push(WaitingCall { call_id: history.call_id(step), reference: call.reference.clone() });
            }
            if is_unsettled && has_ended {
                report.notes.push(format!(
                    "The call {} was cut short, and may have had its effect. Record which with `touba resolve`.",
                    history.call_id(step)
                ));
            }
        }

        let Some(end) = &history.end else {
            let Some(problem) = &state.halt else { return report };
            if problem.is(RunCode::ApprovalRequired) {
                report.status = RunStatus::PendingApproval;
            }
            return report.because(problem.clone());
        };
        match &end.outcome {
            Some(StoredOutcome::Value(digest)) => match self.values.get(digest) {
                Ok(value) => RunReport { status: end.status, value: Some(value), ..report },
                Err(problem) => report.because(problem),
            },
            Some(StoredOutcome::Error(error)) => match &state.halt {
                Some(problem) if problem.code == error.code => report.because(problem.clone()),
                _ => RunReport { reason: Some(error.code.clone()), error: Some(error.clone()), ..report },
            },
            None => {
                let note = "The project has no entry. No handler ran, so this run qualified no handler's isolation. \
                            To drive the run from outside, give this plan to `touba serve --run-plan` or \
                            `touba mcp --run-plan`.";
                report.notes.push(note.into());
                RunReport { status: end.status, ..report }
            }
        }
    }
}
