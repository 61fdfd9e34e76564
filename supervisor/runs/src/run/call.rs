//! One call of a run, from the caller's request to its answer. Every call goes through here, whoever makes it.
//!
//! A call is charged and recorded under one lock and with no `await` between, which makes the budgets exact and puts
//! the answers in the order of the journal.

use std::time::Duration;

use serde_json::value::RawValue;
use touba_base::{FailureCode, Result, RunCode};
use touba_engine::{CallOutcome, Interrupts, OutcomeError, within};
use touba_records::{CallError, CallStage, RunEvent, StoredOutcome, Values};

use super::catch_up::entrys_own_end;
use super::{CallResult, Invocation, Run, RunRecord, RunState};
use crate::approval::Checkpoint;
use crate::budget::{Budget, RunUsage};
use crate::json::{canonical, escaped, one_line};
use crate::opaque::{self, QuotedReference, ReferenceError};
use crate::project::ENTRY;

/// The longest wait for an entry to repeat the next recorded call.
const MAX_PATIENCE: Duration = Duration::from_secs(30);
const MAX_NOTES: usize = 20;

/// What is to happen with a call that has been recorded.
enum NextStep {
    /// Run the handler, with this input.
    Effect(Box<RawValue>),
    /// Answer at once, without running it.
    Answer(StoredOutcome),
}

impl Run {
    /// Calls the binding that `reference` names, or answers from the journal if the call is on record.
    pub async fn call(&self, reference: &str, input: &RawValue, interrupts: &mut Interrupts) -> CallResult {
        if reference == ENTRY || !self.admitted.project.bindings.contains_key(reference) {
            return Err(CallError::coded(RunCode::BindingUnknown));
        }
        let (input, request) = self.identify(reference, input);
        self.note_quoted_references(&mut self.state(), &format!("The input of {reference}"), &input);

        let claimed = self.state().catch_up.claim(&request);
        if let Some(step) = claimed {
            self.note_progress();
            let stage = self.state().history().steps[step].stage.clone();
            if let CallStage::Done(outcome) = stage {
                self.wait_for_the_record(reference, |state| state.catch_up.answer(step)).await?;
                self.note_progress();
                return self.answer(step, reference, outcome);
            }
        }
        self.wait_for_the_record(reference, |state| state.is_past_the_record()).await?;

        let _turn = tokio::select! {
            biased;
            Some(_) = interrupts.recv() => return Err(CallError::coded(FailureCode::Cancelled)),
            turn = self.effects.acquire() => turn,
        };
        let (step, next) = self.begin(&mut self.state(), claimed, reference, request, &input)?;
        let outcome = match next {
            NextStep::Answer(outcome) => outcome,
            NextStep::Effect(resolved) => {
                self.values.keep_request(step, &self.redacted(&input));
                let outcome = self.effect(step, reference, &resolved, interrupts).await;
                let outcome = self.end(&mut self.state(), step, reference, outcome)?;
                self.values.drop_request(step);
                outcome
            }
        };
        self.answer(step, reference, outcome)
    }

    /// Gives the run's input, as its entry may see it.
    pub fn input(&self) -> CallResult {
        let mut state = self.state();
        let input = StoredOutcome::Value(state.history().start.input.clone());
        let expose = self.admitted.project.bindings.get(ENTRY).map_or(&[][..], |entry| &entry.binding.expose);
        self.hand_over(&mut state, "input", Some(expose), input)
    }

    /// Gives a call's outcome to its caller. A provider has seen no data, so its answer need not be hidden.
    fn answer(&self, step: usize, reference: &str, outcome: StoredOutcome) -> CallResult {
        let binding = &self.admitted.project.bindings[reference].binding;
        let expose = if is_provider(reference) { None } else { Some(binding.expose.as_slice()) };
        self.hand_over(&mut self.state(), &step.to_string(), expose, outcome)
    }

    /// Gives a call's input and the digest by which the record knows the call. If the record has the input with
    /// escapes, it gets those again, so that an approval of it still holds.
    fn identify(&self, reference: &str, input: &RawValue) -> (Box<RawValue>, String) {
        let digest = |input: &RawValue| request_digest(&self.values, reference, input);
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

    /// Waits until the entry has caught up as far as `holds` asks, or halts the run if it stops coming closer.
    ///
    /// A call that the entry never repeats cannot be told from one that is slow to come. But the entry once got this
    /// far within the time that the run has had.
    async fn wait_for_the_record(
        &self,
        reference: &str,
        mut holds: impl FnMut(&mut RunState) -> bool,
    ) -> Result<(), CallError> {
        let mut progress = self.progress.subscribe();
        let patience = Duration::from_millis(self.spent_ms + 1000).min(MAX_PATIENCE);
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

    /// Charges a call unless it is `claimed` from the record, and records what is to come of it. Gives its step.
    fn begin(
        &self,
        state: &mut RunState,
        claimed: Option<usize>,
        reference: &str,
        request: String,
        input: &RawValue,
    ) -> Result<(usize, NextStep), CallError> {
        state.check_halt()?;
        if state.has_entry_failed {
            return Err(CallError::coded(FailureCode::Cancelled));
        }
        if let RunRecord::ReadOnly(history) = &state.record {
            let problem = match entrys_own_end(history) {
                Some(_) => state.diverged(&format!("made a call of {reference} that is not on record")),
                None => RunCode::ApprovalRequired.because("the record ends here", ""),
            };
            return Err(self.halt(state, problem));
        }

        let step = claimed.unwrap_or(state.history().steps.len());
        let mut events = Vec::new();
        if claimed.is_none() {
            let usage = RunUsage { run_ms: self.active_ms(), ..state.usage };
            usage.check(reference, &self.admitted.project.budgets).map_err(|problem| self.halt(state, problem))?;
            events.push(RunEvent::CallCharged { step, reference: reference.into(), request });
        }

        let next = match self.handlers_input(state, reference, input) {
            Err(ReferenceError::Storage(problem)) => return Err(self.halt(state, problem)),
            Err(ReferenceError::Call(error)) => {
                let outcome = StoredOutcome::Error(error);
                events.push(RunEvent::CallFinished { step, outcome: outcome.clone() });
                Some(NextStep::Answer(outcome))
            }
            Ok(input) if self.lacks_approval(state, claimed, reference, &input) => {
                let call = self.values.put(&input).map_err(|problem| self.halt(state, problem))?;
                events.push(RunEvent::ApprovalRequested { step, call });
                None
            }
            Ok(input) => {
                events.push(RunEvent::CallStarted { step });
                Some(NextStep::Effect(input))
            }
        };
        self.record(state, &events)?;
        if claimed.is_none() {
            state.usage.charge(reference);
        }
        match next {
            Some(next) => Ok((step, next)),
            None => Err(self.ask_a_person(state)),
        }
    }

    /// Gives the input as the handler is to get it. Only a provider's keeps its references.
    fn handlers_input(
        &self,
        state: &RunState,
        reference: &str,
        input: &RawValue,
    ) -> Result<Box<RawValue>, ReferenceError> {
        let limit = self.admitted.code[reference].spec.view.bounds.payload_bytes;
        let input = if is_provider(reference) { self.redacted(input) } else { self.resolve(state, input, limit)? };
        if input.get().len() as u64 > limit {
            return Err(ReferenceError::Call(CallError::coded(FailureCode::PayloadTooLarge)));
        }
        match self.admitted.project.bindings[reference].binding.payload_constraints.broken_by_input(&input) {
            Some(rule) => Err(ReferenceError::Call(broken(RunCode::InputConstraint, rule))),
            None => Ok(input),
        }
    }

    /// Says whether the binding needs a person's approval, and this very input does not have it.
    fn lacks_approval(&self, state: &RunState, claimed: Option<usize>, reference: &str, input: &RawValue) -> bool {
        if !self.admitted.project.bindings[reference].binding.requires_approval {
            return false;
        }
        let Some(step) = claimed else { return true };
        state.history().steps[step].approved != Some(self.values.digest_of(input))
    }

    /// Halts at the call that waits, once its checkpoint is on the disk.
    pub(crate) fn ask_a_person(&self, state: &mut RunState) -> CallError {
        let Invocation { root, checkpoint: path, .. } = &self.invocation;
        if let Some(checkpoint) = Checkpoint::of(state.history(), root, path) {
            let is_written = Checkpoint::load(path).is_ok_and(|existing| existing == checkpoint);
            if !is_written && let Err(problem) = checkpoint.write(path) {
                return self.halt(state, problem);
            }
        }
        let path = path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path);
        let hint =
            format!("Run `touba approve {0}` or `touba reject {0}`, then run again with --resume.", path.display());
        self.halt(state, RunCode::ApprovalRequired.because("a call waits for a person's decision", hint))
    }

    /// Stores and records how a call's handler ended.
    fn end(
        &self,
        state: &mut RunState,
        step: usize,
        reference: &str,
        outcome: CallOutcome,
    ) -> Result<StoredOutcome, CallError> {
        let constraints = &self.admitted.project.bindings[reference].binding.payload_constraints;
        let answer = self.answer_of(state, reference, outcome).map(|value| self.redacted(&value));
        let outcome = match answer {
            Ok(value) if let Some(rule) = constraints.broken_by_output(&value) => {
                StoredOutcome::Error(broken(RunCode::OutputConstraint, rule))
            }
            Ok(value) => {
                let digest = self.values.put(&value).map_err(|problem| self.halt(state, problem))?;
                StoredOutcome::Value(digest)
            }
            // Nobody knows how far an aborted call got, so it is left without a recorded end.
            Err(error) if *self.is_aborted.borrow() && error.code == FailureCode::Cancelled => {
                state.check_halt()?;
                return Err(error);
            }
            Err(error) => StoredOutcome::Error(error),
        };
        self.record(state, &[RunEvent::CallFinished { step, outcome: outcome.clone() }])?;
        Ok(outcome)
    }

    /// Turns the engine's outcome into a call's result. The words of a refusal go into the notes, since they are for
    /// the operator, and not for the entry or the journal.
    pub(crate) fn answer_of(&self, state: &mut RunState, name: &str, outcome: CallOutcome) -> CallResult {
        // An entry that a halt has ended did not fail.
        let is_halted_entry = name == ENTRY && state.halt.is_some();
        if let Some(observer) = &self.invocation.observer
            && !is_halted_entry
        {
            observer(&outcome);
        }
        if let Some(OutcomeError::Refused(refusal)) = &outcome.error
            && state.notes.len() < MAX_NOTES
        {
            state.notes.push(format!("{}. {}", refusal.clone().about(name), refusal.hint));
        }
        let room = MAX_NOTES.saturating_sub(state.notes.len());
        state.notes.extend(outcome.set_aside.iter().take(room).map(|aside| format!("{name}: {aside}")));
        match outcome.value {
            Some(value) => Ok(value),
            None => Err(without_words(outcome.error.expect("an outcome without a value has an error"))),
        }
    }

    /// Reads a stored value for a caller. In a hardened run it becomes a reference that shows only the parts in
    /// `expose`. Without `expose`, the value is given in clear.
    fn hand_over(
        &self,
        state: &mut RunState,
        source: &str,
        expose: Option<&[String]>,
        outcome: StoredOutcome,
    ) -> CallResult {
        let digest = match outcome {
            StoredOutcome::Value(digest) => digest,
            StoredOutcome::Error(error) => return Err(error),
        };
        let stored = self.values.get(&digest).map_err(|problem| self.halt(state, problem))?;
        let value = self.redacted(&stored);
        match expose {
            Some(expose) if self.admitted.is_hardened => {
                let reference = state.references.give(&self.values, source, &digest);
                Ok(opaque::wrap(&reference, &value, expose))
            }
            _ => Ok(value),
        }
    }

    /// Puts the data in the place of each reference in a value, and takes the secrets out.
    pub(crate) fn resolve(
        &self,
        state: &RunState,
        value: &RawValue,
        limit: u64,
    ) -> Result<Box<RawValue>, ReferenceError> {
        if !self.admitted.is_hardened {
            return Ok(self.redacted(value));
        }
        let resolved = state.references.resolve(value, &self.values, limit)?;
        Ok(self.redacted(&resolved))
    }

    /// Points out a reference that was formatted into a string, where nothing replaces it.
    pub(crate) fn note_quoted_references(&self, state: &mut RunState, place: &str, value: &RawValue) {
        if !self.admitted.is_hardened {
            return;
        }
        for QuotedReference { source, pointer } in state.references.quoted_in(value) {
            let step = source.as_ref().and_then(|source| source.parse::<usize>().ok());
            let owner = match (step, source.is_some()) {
                (Some(step), _) => state.history().steps[step].reference.as_str(),
                (None, true) => "the entry",
                (None, false) => "the binding whose result it is",
            };
            let reach =
                if pointer.is_empty() { ", which shows all of it, or better a pointer to one part," } else { "" };
            let note = format!(
                "{place} has a reference inside a string, where it is not replaced. To let the entry read that value, \
                 add {pointer:?}{reach} to the `expose` of {owner}, and take it from `exposed`. Or pass the reference on whole."
            );
            if state.notes.len() < MAX_NOTES && !state.notes.contains(&note) {
                state.notes.push(note);
            }
        }
    }

    fn redacted(&self, value: &RawValue) -> Box<RawValue> {
        self.admitted.redactor.value(value)
    }
}

/// Gives the digest by which the record knows what was asked of a binding.
pub(crate) fn request_digest(values: &Values, reference: &str, input: &RawValue) -> String {
    values.digest(&["request", reference, &canonical(input)])
}

/// Makes the error for a broken rule of `payload_constraints`. Its name comes from the manifest, and holds no data.
fn broken(code: RunCode, rule: String) -> CallError {
    CallError { reported: Some(rule), ..CallError::coded(code) }
}

pub(crate) fn is_provider(reference: &str) -> bool {
    Budget::of(reference) == Some(Budget::ProviderCalls)
}

/// Keeps of an engine's error only what a journal may hold, which is no text.
fn without_words(error: OutcomeError) -> CallError {
    match error {
        OutcomeError::Refused(refusal) => CallError::coded(refusal.code),
        OutcomeError::Failed(failure) => CallError {
            code: failure.code.into(),
            class: failure.class.map(String::from),
            position: failure.position.map(|at| touba_records::StoredPosition {
                file: at.file,
                line: at.line,
                column: at.column,
            }),
            reported: failure.reported,
        },
    }
}
