//! A run that has been admitted: its state, its clock, and how it is halted.
//!
//! A run may be stopped and resumed many times. Each start or resume is one *invocation*, and has a [`Run`] of its own.
//! The modules here follow a call: `channel` takes it from the entry, `call` charges and records it, `catch_up` matches
//! it with the journal, and `effect` runs its handler. `ending` closes the invocation.

mod call;
mod catch_up;
mod channel;
mod effect;
mod ending;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use serde_json::value::RawValue;
use tokio::sync::{Semaphore, watch};
use touba_base::{Problem, Result, RunCode};
use touba_engine::{CallOptions, Room, within};
use touba_policies::Binding;
use touba_records::{CallError, OpenRun, RunEvent, RunHistory, StoredOutcome, Values, Verified};

pub(crate) use self::call::{is_provider, request_digest};
use self::catch_up::CatchUp;
pub(crate) use self::catch_up::entrys_own_end;
use self::effect::Warmth;
use crate::admission::Admitted;
use crate::budget::{Budget, RunUsage};
use crate::opaque::References;
use crate::options::Caller;
use crate::report::AdmissionCheck;

/// How many handlers run at once. Further calls wait, and are charged when their turn comes.
pub(crate) const MAX_EFFECTS: u32 = 16;

/// What a call answers: a value, or an error that holds no text.
pub type CallResult = Result<Box<RawValue>, CallError>;

/// A run that has been admitted, and takes calls.
pub struct Run {
    pub(crate) admitted: Admitted,
    pub(crate) invocation: Invocation,
    pub(crate) values: Values,
    /// When the entry had caught up with the record. Its time until then was charged in an earlier invocation.
    began: OnceLock<Instant>,
    /// The time that earlier invocations were charged.
    pub(crate) spent_ms: u64,
    state: Mutex<RunState>,
    /// Marks each step of catching up, and a halt.
    progress: watch::Sender<()>,
    /// Ends the calls that are running. After any other halt they finish, and are recorded.
    pub(crate) is_aborted: watch::Sender<bool>,
    /// Has a permit for each handler that may run.
    pub(crate) effects: Semaphore,
    /// By the name of the binding.
    warmth: BTreeMap<String, Warmth>,
    room: Arc<Room>,
}

/// What this start or resume of a run was asked for.
#[derive(Default)]
pub(crate) struct Invocation {
    pub root: PathBuf,
    pub caller: Caller,
    pub checkpoint: PathBuf,
    pub options: CallOptions,
    pub observer: Option<crate::OutcomeObserver>,
    pub admission: Vec<AdmissionCheck>,
}

/// The run's journal, as far as this invocation may use it.
pub(crate) enum RunRecord {
    /// The journal is locked, and takes events.
    Open(Box<OpenRun>),
    /// Nothing is recorded. This is so in a replay, and once the invocation is over.
    ReadOnly(Box<RunHistory>),
}

/// All of a run that changes, behind one lock.
pub(crate) struct RunState {
    pub record: RunRecord,
    pub usage: RunUsage,
    pub catch_up: CatchUp,
    /// The entry has failed. Calls that have not begun by then never do.
    pub has_entry_failed: bool,
    /// The invocation has been reported, and its journal unlocked.
    pub is_over: bool,
    /// Where the journal ended when it was unlocked.
    pub last_end: Option<Verified>,
    pub references: References,
    /// Why no further call begins.
    pub halt: Option<Problem>,
    pub notes: Vec<String>,
}

impl RunState {
    pub fn history(&self) -> &RunHistory {
        match &self.record {
            RunRecord::Open(run) => &run.history,
            RunRecord::ReadOnly(history) => history,
        }
    }

    fn check_halt(&self) -> Result<(), CallError> {
        match &self.halt {
            Some(problem) => Err(CallError::coded(problem.code.clone())),
            None => Ok(()),
        }
    }

    /// Says whether the time has come for a call that has no recorded result.
    fn is_past_the_record(&self) -> bool {
        // An entry that failed may have made calls that never began, and so are not on record.
        if let RunRecord::ReadOnly(history) = &self.record
            && let Some(StoredOutcome::Error(_)) = entrys_own_end(history)
        {
            return self.has_entry_failed;
        }
        self.catch_up.is_complete()
    }

    /// Makes the problem of an entry that did not do what it did before. `how` is used unless it left out a call.
    pub fn diverged(&self, how: &str) -> Problem {
        let missing = self
            .catch_up
            .first_missing()
            .map(|step| format!("did not repeat call {step}, of {}", self.history().steps[step].reference));
        let hint =
            "An entry must make the same calls, given the same results. Keep clocks and random numbers in tools.";
        RunCode::ReplayDiverged.because(format!("the entry {}", missing.as_deref().unwrap_or(how)), hint)
    }
}

impl Run {
    /// Sets up a run from where its journal stands, and starts its clock.
    pub(crate) fn new(admitted: Admitted, invocation: Invocation, record: RunRecord, values: Values) -> Arc<Self> {
        let (history, is_replay) = match &record {
            RunRecord::Open(run) => (&run.history, false),
            RunRecord::ReadOnly(history) => (&**history, true),
        };
        let usage = RunUsage::of(history);
        let (catch_up, references) = match invocation.caller {
            Caller::Entry | Caller::Runtime => (CatchUp::with(history), References::default()),
            Caller::Model => (CatchUp::with_decided(history), References::to_all(history, &values)),
        };
        let state = RunState {
            record,
            usage,
            catch_up,
            has_entry_failed: false,
            is_over: false,
            last_end: None,
            references,
            halt: None,
            notes: Vec::new(),
        };
        let run = Arc::new(Self {
            warmth: admitted.code.keys().map(|name| (name.clone(), Warmth::default())).collect(),
            room: Room::new(MAX_EFFECTS as usize),
            admitted,
            invocation,
            values,
            began: OnceLock::new(),
            spent_ms: usage.run_ms,
            state: Mutex::new(state),
            progress: watch::Sender::new(()),
            is_aborted: watch::Sender::new(false),
            effects: Semaphore::new(MAX_EFFECTS as usize),
        });
        run.note_progress();
        if let Some(&limit) = run.admitted.project.budgets.get(&Budget::Time) {
            let left = if is_replay { limit } else { limit.saturating_sub(usage.run_ms) };
            tokio::spawn(run.clone().keep_time(limit, left));
        }
        run
    }

    /// Aborts the run when its budget of time is used up. Catching up may take as long as the whole run may.
    async fn keep_time(self: Arc<Self>, limit: u64, left: u64) {
        let caught_up = self.until(|state| state.is_over || self.began.get().is_some());
        let is_late = within(Duration::from_millis(limit), caught_up).await.is_none();
        if !is_late {
            let ended = within(Duration::from_millis(left), self.until(|state| state.is_over)).await;
            if ended.is_some() {
                return;
            }
        }
        let mut state = self.state();
        let problem = if is_late { state.diverged("did not catch up in time") } else { Budget::Time.exceeded(limit) };
        self.halt(&mut state, problem);
        self.is_aborted.send_replace(true);
    }

    /// Wakes whoever waits for the entry to catch up, and starts charging time once it has.
    pub(crate) fn note_progress(&self) {
        if self.state().catch_up.is_complete() {
            self.began.get_or_init(Instant::now);
        }
        self.progress.send_replace(());
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, RunState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the time that the run has been charged, in all its invocations.
    pub(crate) fn active_ms(&self) -> u64 {
        self.spent_ms + self.began.get().map_or(0, |began| began.elapsed().as_millis() as u64)
    }

    pub fn id(&self) -> String {
        self.state().history().start.run_id.clone()
    }

    /// Gives the end of the journal as this process has written it, whatever has since become of the file.
    pub fn journal_end(&self) -> Option<Verified> {
        let state = self.state();
        match &state.record {
            RunRecord::Open(run) => Some(run.end().clone()),
            RunRecord::ReadOnly(_) => state.last_end.clone(),
        }
    }

    /// Gives a note for each rule of the source that nothing enforces. The run's report has these too.
    pub fn unenforced_rules(&self) -> Vec<String> {
        self.admitted.project.unenforced_rules()
    }

    /// The `tool:` bindings, by reference.
    pub fn tools(&self) -> Vec<(String, Binding)> {
        let tools =
            self.admitted.project.bindings.iter().filter(|(name, _)| Budget::of(name) == Some(Budget::ToolCalls));
        tools.map(|(name, placed)| (name.clone(), placed.binding.clone())).collect()
    }

    /// Stops the run at once. An effect that this cuts short is left without a recorded end.
    pub fn interrupt(&self) {
        self.halt(&mut self.state(), RunCode::Interrupted.because("the run was interrupted", "Go on with --resume."));
        self.is_aborted.send_replace(true);
    }

    /// Lets no further call begin, and gives the error that callers get. The first reason stands, unless the record
    /// itself has failed.
    pub(crate) fn halt(&self, state: &mut RunState, problem: Problem) -> CallError {
        let error = CallError::coded(problem.code.clone());
        if state.halt.is_none() || problem.is(RunCode::StorageFailed) {
            state.halt = Some(problem);
        }
        self.progress.send_replace(());
        error
    }

    /// Waits until a condition holds. It is checked after each step of catching up, and after a halt.
    pub(crate) async fn until(&self, holds: impl Fn(&RunState) -> bool) {
        let mut progress = self.progress.subscribe();
        while !holds(&self.state()) {
            let _ = progress.changed().await;
        }
    }

    /// Appends events to the journal, if it is open. A failure halts the run.
    pub(crate) fn record(&self, state: &mut RunState, events: &[RunEvent]) -> Result<(), CallError> {
        let RunRecord::Open(run) = &mut state.record else { return Ok(()) };
        run.record(events, self.active_ms()).map_err(|problem| self.halt(state, problem))
    }
}
