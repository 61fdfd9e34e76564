//! How a sitting of a run ends: what is recorded, and what is reported.

use serde_json::value::RawValue;
use touba_base::{Code, FailureCode, Problem, Result, RunCode};
use touba_records::{CallError, Event, Outcome, Stage, Status};

use crate::budget::Usage;
use crate::json::one_line;
use crate::opaque::Flaw;
use crate::report::{Report, Waiting};
use crate::run::{Answer, Ledger, MAX_EFFECTS, Run, State};

/// Of the values that its references stand for.
const MAX_FINAL_BYTES: u64 = 32 << 20;

impl Run {
    /// Waits for the calls that are running. `result` counts only if nothing has halted the run.
    pub async fn finish(&self, result: Answer) -> Report {
        let _all = self.effects.acquire_many(MAX_EFFECTS).await;
        let mut state = self.state();
        if let Some(outcome) = self.outcome(&mut state, result) {
            let status = if matches!(outcome, Outcome::Value(_)) { Status::Completed } else { Status::Failed };
            self.close(&mut state, Event::RunFinished { status, outcome: Some(outcome) });
        } else if let Some(problem) = state.halt.clone() {
            let is_spent = matches!(problem.code, Code::Budget(_));
            let outcome = Some(Outcome::Error(CallError::coded(problem.code.clone())));
            let event = if is_spent {
                Event::RunFinished { status: Status::Failed, outcome }
            } else {
                Event::RunStopped { reason: problem.code }
            };
            self.close(&mut state, event);
        }
        let report = self.report(&state);
        self.let_go(&mut state);
        report
    }

    /// Ends the sitting. Unless something else has halted the run, it can be resumed.
    pub async fn pause(&self) -> Report {
        let error = self.halt(
            &mut self.state(),
            RunCode::Paused.because("the run waits for its next call", "Go on with --resume."),
        );
        self.finish(Err(error)).await
    }

    /// Unlocks the journal now, although the task that keeps the time may hold the run a little longer.
    pub(crate) fn let_go(&self, state: &mut State) {
        state.ledger = Ledger::Fixed(state.history().clone().into());
        state.is_over = true;
        self.halt(state, RunCode::Interrupted.because("the run is over", "Start another."));
    }

    /// For a project that has no entry.
    pub(crate) fn finish_unstarted(&self) -> Report {
        let mut state = self.state();
        self.close(&mut state, Event::RunFinished { status: Status::Admitted, outcome: None });
        self.report(&state)
    }

    fn close(&self, state: &mut State, event: Event) {
        if state.history().end.is_none() {
            let _ = self.record(state, &[event]);
        }
    }

    /// `None` if the run has been halted, or is by this.
    pub(crate) fn outcome(&self, state: &mut State, result: Answer) -> Option<Outcome> {
        let stop = |state: &mut State, problem: Problem| (self.halt(state, problem), None).1;
        // The host failed, and not the entry, which can therefore be run again.
        let is_hosts = |error: &CallError| matches!(error.code, Code::Refusal(_) | Code::Failure(FailureCode::Lost));
        match result {
            _ if state.halt.is_some() => None,
            Err(error) if is_hosts(&error) && error.position.is_none() => {
                stop(state, Problem::new(error.code, "the entry could not be run to its end", "Go on with --resume."))
            }
            _ if !state.catch_up.is_complete() => stop(state, state.diverged("ended too soon")),
            Err(error) => Some(Outcome::Error(error)),
            Ok(value) => match self.resolve(state, &one_line(&value), MAX_FINAL_BYTES) {
                Err(Flaw::Call(error)) => Some(Outcome::Error(error)),
                Err(Flaw::Storage(problem)) => stop(state, problem),
                Ok(value) => self.keep(state, &value).map_or_else(|problem| stop(state, problem), Some),
            },
        }
    }

    fn keep(&self, state: &State, value: &RawValue) -> Result<Outcome, Problem> {
        match state.ledger {
            Ledger::Open(_) => self.values.put(value).map(Outcome::Value),
            Ledger::Fixed(_) => Ok(Outcome::Value(self.values.digest_of(value))),
        }
    }

    pub(crate) fn report(&self, state: &State) -> Report {
        let history = state.history();
        let mut report = Report {
            run_id: Some(history.start.run_id.clone()),
            usage: Usage { run_ms: history.active_ms, ..state.usage },
            unconfined: history.start.unconfined.clone(),
            notes: state.notes.clone(),
            journal_head: if let Ledger::Open(run) = &state.ledger { Some(run.end().head.clone()) } else { None },
            ..Report::new(Status::Failed, self.sitting.admission.clone())
        };
        report.notes.extend(
            history.start.unconfined.iter().map(|name| format!("{name} runs unconfined, as trusted host code.")),
        );
        let waits =
            |stage: &Stage| *stage == Stage::Started || matches!(stage, Stage::Asked(_)) && history.end.is_none();
        let waiting =
            |step| Waiting { call_id: history.call_id(step), reference: history.steps[step].reference.clone() };
        report.waiting = history.steps_that(waits).map(waiting).collect();
        let uncertain = history.steps_that(|stage| *stage == Stage::Started && history.end.is_some());
        report.notes.extend(uncertain.map(|step| {
            format!(
                "The call {} was cut short, and may have had its effect. Record which with `touba resolve`.",
                history.call_id(step)
            )
        }));

        match (&history.end, &state.halt) {
            (Some((status, Some(Outcome::Value(digest)))), _) => match self.values.get(digest) {
                Ok(value) => Report { status: *status, value: Some(value), ..report },
                Err(problem) => report.because(problem),
            },
            (Some((_, Some(Outcome::Error(error)))), halt) => {
                match halt.as_ref().filter(|problem| problem.code == error.code) {
                    Some(problem) => report.because(problem.clone()),
                    None => Report { reason: Some(error.code.clone()), error: Some(error.clone()), ..report },
                }
            }
            (Some((status, None)), _) => {
                report.notes.push(
                    "The project has no entry. No handler ran, so this run qualified no handler's isolation.".into(),
                );
                Report { status: *status, ..report }
            }
            (None, Some(problem)) if problem.is(RunCode::ApprovalRequired) => {
                Report { status: Status::PendingApproval, ..report }.because(problem.clone())
            }
            (None, Some(problem)) => report.because(problem.clone()),
            (None, None) => report,
        }
    }
}
