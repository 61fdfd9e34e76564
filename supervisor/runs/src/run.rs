//! A run that has been admitted. Every call goes through here, whoever makes it.
//!
//! A call is charged and recorded under one lock and with no `await` between, which makes the budgets exact and puts
//! the answers in the order of the journal.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use serde_json::value::RawValue;
use tokio::sync::{Semaphore, watch};
use touba_base::{FailureCode, Problem, Result, RunCode};
use touba_engine::{CallOptions, CallOutcome, Error, Interrupts, within};
use touba_policies::Binding;
use touba_records::{CallError, Event, History, OpenRun, Outcome, Stage, Values};

use crate::admission::Admitted;
use crate::approval::Checkpoint;
use crate::budget::{Budget, Usage};
use crate::catch_up::CatchUp;
use crate::json::{canonical, escaped, one_line};
use crate::opaque::{self, Flaw, References};
use crate::project::{ENTRY, of};
use crate::replay;
use crate::report::Check;
use crate::start::Caller;

/// Further calls wait, and are charged when their turn comes.
pub(crate) const MAX_EFFECTS: u32 = 16;
const MAX_PATIENCE: Duration = Duration::from_secs(30);
const MAX_NOTES: usize = 20;

pub type Answer = Result<Box<RawValue>, CallError>;

pub struct Run {
    pub(crate) admitted: Admitted,
    pub(crate) sitting: Sitting,
    pub(crate) values: Values,
    /// When the entry had caught up with the record. Its time until then was charged in an earlier sitting.
    began: OnceLock<Instant>,
    /// In earlier sittings.
    pub(crate) spent_ms: u64,
    state: Mutex<State>,
    /// Marks each step of catching up, and a halt.
    progress: watch::Sender<()>,
    /// Ends the calls that are running. After any other halt they finish, and are recorded.
    pub(crate) is_aborted: watch::Sender<bool>,
    pub(crate) effects: Semaphore,
}

/// What this process was asked for.
#[derive(Default)]
pub(crate) struct Sitting {
    pub root: PathBuf,
    pub caller: Caller,
    pub checkpoint: PathBuf,
    pub options: CallOptions,
    pub observer: Option<crate::Observer>,
    pub admission: Vec<Check>,
}

pub(crate) enum Ledger {
    Open(Box<OpenRun>),
    /// For a replay, which has no effect and records nothing.
    Fixed(Box<History>),
}

pub(crate) struct State {
    pub ledger: Ledger,
    pub usage: Usage,
    pub catch_up: CatchUp,
    /// Calls that have not begun by then never do.
    pub has_entry_failed: bool,
    pub is_over: bool,
    pub references: References,
    /// Why no further call begins.
    pub halt: Option<Problem>,
    pub notes: Vec<String>,
}

impl State {
    pub fn history(&self) -> &History {
        match &self.ledger {
            Ledger::Open(run) => &run.history,
            Ledger::Fixed(history) => history,
        }
    }

    fn check_halt(&self) -> Result<(), CallError> {
        self.halt.as_ref().map_or(Ok(()), |problem| Err(CallError::coded(problem.code.clone())))
    }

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

/// What is to happen with a call that has been recorded.
enum Next {
    Effect(Box<RawValue>),
    Answer(Outcome),
}

impl Run {
    pub(crate) fn new(admitted: Admitted, sitting: Sitting, ledger: Ledger, values: Values) -> Arc<Self> {
        let (history, is_replay) = match &ledger {
            Ledger::Open(run) => (&run.history, false),
            Ledger::Fixed(history) => (&**history, true),
        };
        let (usage, mut references) = (Usage::of(history), References::default());
        let catch_up = match sitting.caller {
            Caller::Entry | Caller::Runtime => CatchUp::with(history),
            Caller::Model => {
                references.give(&values, "input", &history.start.input);
                for (number, step) in history.steps.iter().enumerate() {
                    if let Stage::Done(Outcome::Value(digest)) = &step.stage {
                        references.give(&values, &number.to_string(), digest);
                    }
                }
                CatchUp::with_decided(history)
            }
        };
        let state = State {
            ledger,
            usage,
            catch_up,
            has_entry_failed: false,
            is_over: false,
            references,
            halt: None,
            notes: Vec::new(),
        };
        let run = Arc::new(Self {
            admitted,
            sitting,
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
            tokio::spawn(run.clone().keep_time(limit, limit.saturating_sub(if is_replay { 0 } else { usage.run_ms })));
        }
        run
    }

    /// Catching up may take as long as the whole run may.
    async fn keep_time(self: Arc<Self>, limit: u64, left: u64) {
        let caught_up = self.until(|state| state.is_over || self.began.get().is_some());
        let is_late = within(Duration::from_millis(limit), caught_up).await.is_none();
        if is_late || within(Duration::from_millis(left), self.until(|state| state.is_over)).await.is_none() {
            let mut state = self.state();
            let problem =
                if is_late { state.diverged("did not catch up in time") } else { Budget::Time.exceeded(limit) };
            self.halt(&mut state, problem);
            self.is_aborted.send_replace(true);
        }
    }

    pub(crate) fn note_progress(&self) {
        if self.state().catch_up.is_complete() {
            self.began.get_or_init(Instant::now);
        }
        self.progress.send_replace(());
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn active_ms(&self) -> u64 {
        self.spent_ms + self.began.get().map_or(0, |began| began.elapsed().as_millis() as u64)
    }

    pub fn id(&self) -> String {
        self.state().history().start.run_id.clone()
    }

    /// The `tool:` bindings, by reference.
    pub fn tools(&self) -> Vec<(String, Binding)> {
        let tools =
            self.admitted.project.bindings.iter().filter(|(name, _)| Budget::of(name) == Some(Budget::ToolCalls));
        tools.map(|(name, (binding, _))| (name.clone(), binding.clone())).collect()
    }

    /// The run's input, as its entry may see it.
    pub fn input(&self) -> Answer {
        let mut state = self.state();
        let input = Outcome::Value(state.history().start.input.clone());
        let expose = self.admitted.project.bindings.get(ENTRY).map_or(&[][..], |(entry, _)| &entry.expose);
        self.hand_over(&mut state, "input", Some(expose), input)
    }

    /// Stops the run at once. An effect that this cuts short is left without a recorded end.
    pub fn interrupt(&self) {
        self.halt(&mut self.state(), RunCode::Interrupted.because("the run was interrupted", "Go on with --resume."));
        self.is_aborted.send_replace(true);
    }

    /// The first reason stands, unless the record itself has failed.
    pub(crate) fn halt(&self, state: &mut State, problem: Problem) -> CallError {
        let error = CallError::coded(problem.code.clone());
        if state.halt.is_none() || problem.is(RunCode::StorageFailed) {
            state.halt = Some(problem);
        }
        self.progress.send_replace(());
        error
    }

    pub(crate) async fn until(&self, holds: impl Fn(&State) -> bool) {
        let mut progress = self.progress.subscribe();
        while !holds(&self.state()) {
            let _ = progress.changed().await;
        }
    }

    pub async fn call(&self, reference: &str, input: &RawValue, interrupts: &mut Interrupts) -> Answer {
        let known = self.admitted.project.bindings.get(reference).filter(|_| reference != ENTRY);
        let (binding, _) = known.ok_or_else(|| CallError::coded(RunCode::BindingUnknown))?;
        let is_provider = Budget::of(reference) == Some(Budget::ProviderCalls);
        let answer = |step: usize, outcome, state: &mut State| {
            self.hand_over(state, &step.to_string(), (!is_provider).then_some(&binding.expose), outcome)
        };
        let (input, request) = self.identify(reference, input);

        let claimed = self.state().catch_up.claim(&request);
        claimed.inspect(|_| self.note_progress());
        let recorded = claimed.map(|step| (step, self.state().history().steps[step].stage.clone()));
        if let Some((step, Stage::Done(outcome))) = recorded {
            self.wait_for_the_record(reference, |state| state.catch_up.answer(step)).await?;
            self.note_progress();
            return answer(step, outcome, &mut self.state());
        }
        // An entry that failed may have made calls that never began, and so are not on record.
        let is_due = |state: &mut State| match &state.ledger {
            Ledger::Fixed(history) if replay::entry_failed(history) => state.has_entry_failed,
            _ => state.catch_up.is_complete(),
        };
        self.wait_for_the_record(reference, is_due).await?;

        let _turn = tokio::select! {
            biased;
            Some(_) = interrupts.recv() => return Err(CallError::coded(FailureCode::Cancelled)),
            turn = self.effects.acquire() => turn,
        };
        let (step, next) = self.begin(&mut self.state(), claimed, reference, request, &input)?;
        let outcome = match next {
            Next::Answer(outcome) => outcome,
            Next::Effect(input) => {
                let outcome = self.effect(step, reference, &input, interrupts).await;
                self.end(&mut self.state(), step, reference, outcome)?
            }
        };
        answer(step, outcome, &mut self.state())
    }

    /// Gives a call's input and the digest by which the record knows the call. If the record has the input with
    /// escapes, it gets those again, so that an approval of it still holds.
    fn identify(&self, reference: &str, input: &RawValue) -> (Box<RawValue>, String) {
        let digest = |input: &RawValue| self.values.digest(&["request", reference, &canonical(input)]);
        let input = one_line(input);
        let request = digest(&input);
        let catch_up = &self.state().catch_up;
        if catch_up.expects_a_call() && !catch_up.expects(&request) {
            let escaped_input = escaped(&input);
            let escaped_request = digest(&escaped_input);
            if catch_up.expects(&escaped_request) {
                return (escaped_input, escaped_request);
            }
        }
        (input, request)
    }

    /// A call that the entry never repeats cannot be told from one that is slow to come. But the entry once got this
    /// far within the time that the run has had.
    async fn wait_for_the_record(
        &self,
        reference: &str,
        mut holds: impl FnMut(&mut State) -> bool,
    ) -> Result<(), CallError> {
        let (mut progress, patience) =
            (self.progress.subscribe(), Duration::from_millis(self.spent_ms + 1000).min(MAX_PATIENCE));
        loop {
            {
                let mut state = self.state();
                state.check_halt()?;
                if holds(&mut state) {
                    return Ok(());
                }
            }
            if within(patience, progress.changed()).await.is_none() {
                let mut state = self.state();
                let problem = state.diverged(&format!("made a call of {reference} that is not on record"));
                self.halt(&mut state, problem);
            }
        }
    }

    /// Charges the call, and records what is to come of it.
    fn begin(
        &self,
        state: &mut State,
        claimed: Option<usize>,
        reference: &str,
        request: String,
        input: &RawValue,
    ) -> Result<(usize, Next), CallError> {
        state.check_halt()?;
        if state.has_entry_failed {
            return Err(CallError::coded(FailureCode::Cancelled));
        } else if let Ledger::Fixed(history) = &state.ledger {
            let problem = replay::past_the_record(history, state, reference);
            return Err(self.halt(state, problem));
        }
        let (step, mut events) = (claimed.unwrap_or(state.history().steps.len()), Vec::new());
        if claimed.is_none() {
            let usage = Usage { run_ms: self.active_ms(), ..state.usage };
            usage.check(reference, &self.admitted.project.budgets).map_err(|problem| self.halt(state, problem))?;
            events.push(Event::CallCharged { step, reference: reference.into(), request });
        }

        let limit = self.admitted.code[reference].1.bounds.payload_bytes;
        let resolved = match Budget::of(reference) {
            Some(Budget::ProviderCalls) => Ok(self.redacted(input)),
            _ => self.resolve(state, input, limit),
        };
        let too_large = || Flaw::Call(CallError::coded(FailureCode::PayloadTooLarge));
        let approved = claimed.and_then(|step| state.history().steps[step].approved.clone());
        let next = match resolved
            .and_then(|input| if input.get().len() as u64 > limit { Err(too_large()) } else { Ok(input) })
        {
            Err(Flaw::Storage(problem)) => return Err(self.halt(state, problem)),
            Err(Flaw::Call(error)) => {
                events.push(Event::CallFinished { step, outcome: Outcome::Error(error.clone()) });
                Some(Next::Answer(Outcome::Error(error)))
            }
            Ok(input)
                if self.admitted.project.bindings[reference].0.requires_approval
                    && approved != Some(self.values.digest_of(&input)) =>
            {
                let call = self.values.put(&input).map_err(|problem| self.halt(state, problem))?;
                events.push(Event::ApprovalRequested { step, call });
                None
            }
            Ok(input) => {
                events.push(Event::CallStarted { step });
                Some(Next::Effect(input))
            }
        };
        self.record(state, &events)?;
        if claimed.is_none() {
            state.usage.charge(reference);
        }
        next.map(|next| (step, next)).ok_or_else(|| self.ask_a_person(state))
    }

    /// Halts at the call that waits, once its checkpoint is on the disk.
    pub(crate) fn ask_a_person(&self, state: &mut State) -> CallError {
        let Sitting { root, checkpoint: path, .. } = &self.sitting;
        let unwritten = Checkpoint::of(state.history(), root, path)
            .filter(|wanted| Checkpoint::load(path).ok().as_ref() != Some(wanted));
        let problem = match unwritten.map_or(Ok(()), |checkpoint| checkpoint.write(path)) {
            Ok(()) => {
                let path = path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path);
                let hint =
                    format!("Run `touba approve {}` or `touba reject`, then run again with --resume.", path.display());
                RunCode::ApprovalRequired.because("a call waits for a person's decision", hint)
            }
            Err(problem) => problem,
        };
        self.halt(state, problem)
    }

    fn end(&self, state: &mut State, step: usize, reference: &str, outcome: CallOutcome) -> Result<Outcome, CallError> {
        let outcome = match self.answer_of(state, reference, outcome) {
            Ok(value) => {
                Outcome::Value(self.values.put(&self.redacted(&value)).map_err(|problem| self.halt(state, problem))?)
            }
            // Nobody knows how far it got.
            Err(error) if *self.is_aborted.borrow() && error.code == FailureCode::Cancelled => {
                return Err(state.check_halt().err().unwrap_or(error));
            }
            Err(error) => Outcome::Error(error),
        };
        self.record(state, &[Event::CallFinished { step, outcome: outcome.clone() }]).map(|()| outcome)
    }

    /// The words of a refusal are for the operator, and not for the entry or the journal.
    pub(crate) fn answer_of(&self, state: &mut State, name: &str, outcome: CallOutcome) -> Answer {
        // An entry that a halt has ended did not fail.
        self.sitting
            .observer
            .iter()
            .filter(|_| name != ENTRY || state.halt.is_none())
            .for_each(|observer| observer(&outcome));
        if let Some(Error::Refused(refusal)) = &outcome.error
            && state.notes.len() < MAX_NOTES
        {
            state.notes.push(format!("{} {}", of(name, refusal.clone()), refusal.hint));
        }
        let room = MAX_NOTES.saturating_sub(state.notes.len());
        state.notes.extend(outcome.set_aside.iter().take(room).map(|aside| format!("{name}: {aside}")));
        let error =
            || serde_json::to_value(&outcome.error).and_then(serde_json::from_value).expect("every error has a code");
        outcome.value.clone().ok_or_else(error)
    }

    /// Without `expose`, the value is given in clear.
    fn hand_over(&self, state: &mut State, source: &str, expose: Option<&[String]>, outcome: Outcome) -> Answer {
        let digest = match outcome {
            Outcome::Value(digest) => digest,
            Outcome::Error(error) => return Err(error),
        };
        let value = self.redacted(&self.values.get(&digest).map_err(|problem| self.halt(state, problem))?);
        Ok(match expose.filter(|_| self.admitted.is_hardened) {
            Some(expose) => opaque::wrap(&state.references.give(&self.values, source, &digest), &value, expose),
            None => value,
        })
    }

    pub(crate) fn resolve(&self, state: &State, value: &RawValue, limit: u64) -> Result<Box<RawValue>, Flaw> {
        match self.admitted.is_hardened {
            true => state.references.resolve(value, &self.values, limit).map(|value| self.redacted(&value)),
            false => Ok(self.redacted(value)),
        }
    }

    fn redacted(&self, value: &RawValue) -> Box<RawValue> {
        self.admitted.redactor.value(value)
    }

    pub(crate) fn record(&self, state: &mut State, events: &[Event]) -> Result<(), CallError> {
        let Ledger::Open(run) = &mut state.ledger else { return Ok(()) };
        run.record(events, self.active_ms()).map_err(|problem| self.halt(state, problem))
    }
}
