//! Where a run stands, for the operator: its state, the reason for that, and whether it can go on.
//!
//! The comments on fields become descriptions in the OpenAPI document.

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::{Code, Problem, Result, RunCode};
use touba_records::{CallError, CallStage, RunHistory, RunStatus, RunStore, StoredOutcome, VerifiedValues};
use touba_runs::{Readiness, RunPlan, readiness};

use crate::database::{CommandStatus, StoredCommand};
use crate::projects::CheckedProject;
use crate::studio::Studio;

/// A later Touba may have more states.
#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RunState {
    Running,
    /// A call waits for a decision.
    Waiting,
    /// A call has been approved, and the run has not been resumed since.
    Approved,
    /// A call has been rejected, and the run has not been resumed since.
    Declined,
    /// A call that was cut short has been settled, and the run has not been resumed since.
    Settled,
    Cancelled,
    /// Whatever ran it was stopped, or died.
    Interrupted,
    /// It waits for the next call of `touba mcp`.
    Paused,
    /// It has stopped for an error, after which it can be resumed.
    Stopped,
    Completed,
    /// The project has no entry, so nothing ran.
    Admitted,
    /// It has ended because a person rejected a call.
    Rejected,
    /// A person has given it up.
    Closed,
    Failed,
    /// Its journal, or one of its stored values, does not verify.
    Damaged,
    /// Its journal is gone.
    Missing,
    /// Its journal is too long to read for a list.
    Unread,
}

/// A run's state, with its reason.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Standing {
    pub state: RunState,
    /// One or two sentences, for people.
    pub reason: String,
}

/// Whether a run that has stopped can go on with the project as it is now.
#[derive(Clone, Default, Serialize, JsonSchema)]
pub(crate) struct Outlook {
    /// Why a resume would be refused. The run can still be closed.
    pub blocked: Option<Problem>,
    /// The files of code that were edited since the run began. Its profile has no lock, so it would run them.
    pub edited: Vec<String>,
    /// Its calls come from an outside runtime, so only that can resume it.
    pub driven_from_outside: bool,
}

impl RunState {
    /// Whether a person has done their part, so that only a resume is missing.
    pub fn is_decided(self) -> bool {
        matches!(self, Self::Approved | Self::Declined | Self::Settled)
    }
}

impl Standing {
    fn new(state: RunState, reason: impl Into<String>) -> Self {
        Self { state, reason: reason.into() }
    }

    /// For a run whose journal could not be verified.
    pub fn of_flawed(store: &RunStore, run_id: &str, problem: &Problem) -> Self {
        if is_journal_gone(store, run_id) {
            return Self::new(RunState::Missing, "Its journal has been removed.");
        }
        Self::new(RunState::Damaged, format!("Its record does not verify: {}.", problem.message))
    }

    pub fn unread() -> Self {
        Self::new(RunState::Unread, "Its journal is long. Open the run to see where it stands.")
    }

    /// `last` is Studio's last command for the run, and `is_in_use` says whether any process has it open.
    fn of(history: &RunHistory, last: Option<&StoredCommand>, is_in_use: bool) -> Self {
        if let Some(end) = &history.end {
            return Self::of_ended(history, end.status);
        }
        if last.is_some_and(|command| command.status == CommandStatus::Running) {
            return Self::new(RunState::Running, "It is at work.");
        }
        if is_in_use {
            return Self::new(RunState::Running, "It is at work outside Studio.");
        }
        if history.is_purged {
            return Self::new(RunState::Stopped, "Its stored values have been purged, so it can only be closed.");
        }
        let name = |step: usize| format!("`{}`", history.steps[step].reference);
        let is_cut_short = history.steps_that(|stage| *stage == CallStage::Started).next();
        if let (Some((step, _)), None) = (history.waiting(), is_cut_short) {
            return Self::new(RunState::Waiting, format!("A call of {} needs your approval.", name(step)));
        }
        if let (Some(step), None) = (history.last_decided, is_cut_short) {
            let (state, what) = match &history.steps[step].stage {
                CallStage::Ready if history.steps[step].approved.is_some() => {
                    (RunState::Approved, "has been approved, and is still to be made")
                }
                _ if is_rejected(history, step) => {
                    (RunState::Declined, "has been rejected, and the entry has yet to hear of it")
                }
                _ => (RunState::Settled, "has been settled"),
            };
            return Self::new(state, format!("The call of {} {what}.", name(step)));
        }
        let during = is_cut_short.map(|step| format!(" during a call of {}", name(step))).unwrap_or_default();
        match (last.map(|command| command.status), &history.stopped_for) {
            (_, Some(Code::Run(RunCode::Paused))) => Self::new(RunState::Paused, "It waits for its model's next call."),
            (_, Some(code)) if *code != RunCode::Interrupted => {
                let error =
                    last.and_then(|command| command.metadata.get("error")).filter(|it| it["code"] == code.as_str());
                let cause = error.and_then(|error| error["message"].as_str()).unwrap_or(code.as_str());
                Self::new(RunState::Stopped, format!("It stopped{during}: {cause}."))
            }
            (Some(CommandStatus::Cancelled), _) => Self::new(RunState::Cancelled, format!("It was cancelled{during}.")),
            (Some(CommandStatus::Interrupted), _) => {
                Self::new(RunState::Interrupted, format!("Studio stopped{during}."))
            }
            _ => Self::new(RunState::Interrupted, format!("Its process was ended{during}.")),
        }
    }

    fn of_ended(history: &RunHistory, status: RunStatus) -> Self {
        let error = match (status, history.outcome()) {
            (RunStatus::Admitted, _) => {
                let reason = "The project has no entry, so nothing ran. `touba serve --run-plan` or `touba mcp --run-plan` \
                              can drive such a project.";
                return Self::new(RunState::Admitted, reason);
            }
            (_, Some(StoredOutcome::Error(error))) => error,
            _ => return Self::new(RunState::Completed, "The entry has returned its result."),
        };
        let has_failed_so =
            |stage: &CallStage| matches!(stage, CallStage::Done(StoredOutcome::Error(own)) if own.code == error.code);
        let call = history.steps_that(has_failed_so).last().map(|step| &history.steps[step].reference);
        match (&error.code, call) {
            (Code::Run(RunCode::Closed), _) => Self::new(RunState::Closed, "It was given up before its end."),
            (Code::Run(RunCode::ApprovalRejected), Some(call)) => Self::new(
                RunState::Rejected,
                format!("The call of `{call}` was rejected, so it was not made, and the run ended."),
            ),
            (Code::Budget(code), _) => {
                Self::new(RunState::Failed, format!("It has used up one of its budgets ({code})."))
            }
            (_, call) => {
                let culprit = call.map_or("The entry".into(), |call| format!("A call of `{call}`"));
                Self::new(RunState::Failed, format!("{culprit} failed with {}.", name_failure(error)))
            }
        }
    }
}

pub(crate) fn is_journal_gone(store: &RunStore, run_id: &str) -> bool {
    let Ok(path) = store.journal_of(run_id) else { return true };
    path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}

fn is_rejected(history: &RunHistory, step: usize) -> bool {
    matches!(&history.steps[step].stage, CallStage::Done(StoredOutcome::Error(error)) if error.code == RunCode::ApprovalRejected)
}

/// Words the error with which a run has ended, which has no message of its own.
pub(crate) fn describe_failure(error: &CallError) -> String {
    if error.code == RunCode::ApprovalRejected {
        return "the call was rejected, so it was not made, and the run ended".into();
    }
    format!("the run failed with {}", name_failure(error))
}

fn name_failure(error: &CallError) -> String {
    let kind = error.class.as_ref().or(error.reported.as_ref()).map(|kind| format!(" ({kind})"));
    let place = error.position.as_ref().map(|position| format!(" at {}:{}", position.file, position.line));
    format!("{}{}{}", error.code, kind.unwrap_or_default(), place.unwrap_or_default())
}

impl Studio {
    pub fn standing(&self, project: &CheckedProject, history: &RunHistory) -> Result<Standing> {
        if history.end.is_some() {
            return Ok(Standing::of(history, None, false));
        }
        let run_id = &history.start.run_id;
        let invocations = self.invocations(project.row.id, run_id)?;
        // A resume that was turned away, or that found a call to settle, has not changed how the run stopped.
        let has_had_its_turn = |command: &&StoredCommand| {
            let code = command.metadata.get("error").map(|error| &error["code"]);
            command.status != CommandStatus::Refused
                && code.is_none_or(|code| code != RunCode::EffectUncertain.as_str())
        };
        Ok(Standing::of(
            history,
            invocations.iter().find(has_had_its_turn),
            RunStore::of(&project.root).is_in_use(run_id),
        ))
    }

    /// `values` is what verifying the run's stored values has given.
    pub fn outlook(&self, project: &CheckedProject, history: &RunHistory, values: &Result<VerifiedValues>) -> Outlook {
        if history.is_purged {
            let blocked = RunCode::ValuesPurged.because("this run's stored values have been removed", "Close the run.");
            return Outlook { blocked: Some(blocked), ..Outlook::default() };
        }
        if let Err(problem) = values {
            return Outlook { blocked: Some(problem.clone()), ..Outlook::default() };
        }
        if history.start.public_key.is_some() && self.settings.signing_key.is_none() {
            let hint = "Start Studio with the `--signing-key` that the run began with, or resume it where it began.";
            let blocked = RunCode::KeyInvalid.because("this run's journal is signed, and Studio has no key", hint);
            return Outlook { blocked: Some(blocked), ..Outlook::default() };
        }
        match readiness(&self.fence(project), history) {
            Readiness::Ready { edited } => Outlook {
                blocked: None,
                edited,
                driven_from_outside: history.start.driver.is_some()
                    || !RunPlan::has_an_entry(&project.root, &history.start),
            },
            Readiness::Blocked(problem) if !is_drift(&problem) => {
                Outlook { blocked: Some(problem), ..Outlook::default() }
            }
            // The usual advice is to prepare again, after which this run could never go on.
            Readiness::Blocked(problem) => {
                let hint = "To go on with this run, undo that change in History. Or close the run, prepare, and start another.";
                Outlook { blocked: Some(problem.with_hint(hint)), ..Outlook::default() }
            }
        }
    }
}

fn is_drift(problem: &Problem) -> bool {
    matches!(problem.code, Code::Hardened(_) | Code::Run(RunCode::PlanInvalid))
}
