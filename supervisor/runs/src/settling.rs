//! What a person does about a run that was cut short: settle a call that has no recorded end, or give the run up.

use serde_json::value::RawValue;
use touba_base::durable::directory_of;
use touba_base::{Result, RunCode};
use touba_records::{CallError, CallStage, Person, RunEvent, RunHistory, RunStatus, RunStore, StoredOutcome, Verified};

use crate::approval::Checkpoint;
use crate::fence::Fence;
use crate::files::Files;
use crate::json::one_line;
use crate::opaque::References;
use crate::project::Project;
use crate::run::{is_provider, request_digest};

/// No policy lets a handler have a larger input.
const MAX_INPUT_BYTES: u64 = 1 << 30;

/// What came of settling a call.
pub struct Settled {
    pub call_id: String,
    /// The ids of the calls that are still unsettled.
    pub unsettled: Vec<String>,
    /// Where the journal ends now.
    pub end: Verified,
}

/// Settles the named call, or else the oldest, that began and has no recorded end: with the value that it had, or to
/// be made again.
pub fn settle(
    store: &RunStore,
    run_id: &str,
    call_id: Option<&str>,
    value: Option<&RawValue>,
    fence: Option<&Fence>,
) -> Result<Settled> {
    let mut run = store.open(run_id, None)?;
    let is_wanted = |step: &usize| call_id.is_none_or(|wanted| wanted == run.history.call_id(*step));
    let Some(step) = unsettled_steps(&run.history).find(is_wanted) else {
        let message = format!("the run {run_id} has no such call without a recorded end");
        return Err(RunCode::NotFound.because(message, "`touba run --resume` names the calls that need settling."));
    };
    let mut outcome = None;
    if let Some(value) = value {
        let project = Project::load(&mut Files::new(directory_of(&store.directory), fence))?;
        let redacted = project.known_secrets().value(&one_line(value));
        let placed = project.bindings.get(&run.history.steps[step].reference);
        if let Some(rule) = placed.and_then(|placed| placed.binding.payload_constraints.broken_by_output(&redacted)) {
            let message = format!("that result breaks the binding's `payload_constraints`: {rule}");
            return Err(RunCode::OutputConstraint.because(message, "Nothing was recorded. Correct the result."));
        }
        let digest = store.values(&run.history)?.put(&redacted)?;
        outcome = Some(StoredOutcome::Value(digest));
    }
    run.note(RunEvent::CallResolved { step, outcome, by: Person::current() })?;
    if let Ok(values) = store.values(&run.history) {
        values.drop_request(step);
    }
    let unsettled = unsettled_steps(&run.history).map(|step| run.history.call_id(step)).collect();
    Ok(Settled { call_id: run.history.call_id(step), unsettled, end: run.end().clone() })
}

/// Gives what the handler of an unsettled call was given, if that is still known.
pub fn unsettled_input(store: &RunStore, history: &RunHistory, step: usize) -> Option<Box<RawValue>> {
    let (values, call) = (store.values(history).ok()?, &history.steps[step]);
    if let Some(digest) = &call.approved {
        return values.get(digest).ok();
    }
    let request =
        values.request(step).filter(|input| request_digest(&values, &call.reference, input) == call.request)?;
    let is_hardened = history.start.admission.iter().any(|check| check == "profile");
    if !is_hardened || is_provider(&call.reference) {
        return Some(request);
    }
    References::to_all(history, &values).resolve(&request, &values, MAX_INPUT_BYTES).ok()
}

/// Ends a run for good, without running anything, and removes its checkpoint from `.touba`. Says where its journal ends.
pub fn close(store: &RunStore, run_id: &str) -> Result<Verified> {
    let mut run = store.open(run_id, None)?;
    if run.history.end.is_none() {
        let outcome = Some(StoredOutcome::Error(CallError::coded(RunCode::Closed)));
        run.note(RunEvent::RunFinished { status: RunStatus::Failed, outcome })?;
    }
    Checkpoint::remove_all_of(directory_of(&store.directory), run_id)?;
    Ok(run.end().clone())
}

fn unsettled_steps(history: &RunHistory) -> impl Iterator<Item = usize> {
    history.steps_that(|stage| *stage == CallStage::Started)
}
