//! Runs the entry again against a run's recorded results. No binding is called, and nothing is written.

use serde::Serialize;
use touba_base::durable::directory_of;
use touba_base::{BudgetCode, Result, RunCode};
use touba_engine::Interrupts;
use touba_records::{RunStore, StoredOutcome};

use crate::admission::{AdmissionRequest, CheckLog, admit};
use crate::fence::Fence;
use crate::json::escaped;
use crate::plan::{LoadedPlan, RunPlan};
use crate::project::ENTRY;
use crate::run::{Invocation, Run, RunRecord, entrys_own_end};

/// The result of a replay in which the entry did the same as before.
#[derive(Serialize)]
pub struct Replayed {
    /// The recorded calls, all of which the entry made again.
    pub calls: usize,
    /// False for a run that was stopped, whose record has no final value to compare.
    pub complete: bool,
    /// The project has been prepared anew since the run.
    pub plan_changed: bool,
}

impl Replayed {
    /// Words the result for a person to read.
    pub fn describe(&self) -> String {
        let end = if self.complete { "and ended with the same result" } else { "up to where the run stopped" };
        let changed = if self.plan_changed { " The project has changed since the run." } else { "" };
        format!("ok: the entry made the same {} calls, {end}.{changed}", self.calls)
    }
}

/// Runs a run's entry again against its recorded results, and fails if it does anything else than it did then.
pub async fn replay(
    store: &RunStore,
    run_id: &str,
    fence: Option<Fence>,
    interrupts: &mut Interrupts,
) -> Result<Replayed> {
    let history = store.history(run_id)?;
    let values = store.values(&history)?;
    let plan_path = directory_of(&store.directory).join(RunPlan::name(&history.start.profile));
    let LoadedPlan { plan, sha256: plan_digest, root } = RunPlan::load(&plan_path)?;
    let asked = AdmissionRequest {
        checkpoint: plan_path.clone(),
        plan_path,
        is_replay: true,
        fence,
        ..AdmissionRequest::default()
    };
    let admitted = admit(plan, &root, &asked, &mut CheckLog::default()).await?;
    if !admitted.code.contains_key(ENTRY) {
        return Err(RunCode::ProjectInvalid
            .because("the project has no entry to replay", "`touba journal verify` checks the record."));
    }

    let recorded = entrys_own_end(&history).cloned();
    let replayed = Replayed {
        calls: history.steps.len(),
        complete: recorded.is_some(),
        plan_changed: plan_digest != history.start.plan,
    };
    let run = Run::new(admitted, Invocation::default(), RunRecord::ReadOnly(history.into()), values);
    let result = run.unless_interrupted(interrupts, run.entry()).await;
    let mut state = run.state();
    let mut outcome = run.outcome(&mut state, result.clone());
    // The record may have the same value with escapes.
    if let Ok(value) = result
        && matches!(recorded, Some(StoredOutcome::Value(_)))
        && outcome != recorded
    {
        outcome = run.outcome(&mut state, Ok(escaped(&value)));
    }
    if let Some(problem) = &state.halt {
        // A run that was cut short has been replayed once the entry has come as far again.
        let is_cut_short = problem.is(RunCode::ApprovalRequired) || problem.is(BudgetCode::Time);
        if recorded.is_none() && is_cut_short && state.catch_up.is_complete() {
            return Ok(replayed);
        }
        return Err(problem.clone());
    }
    let is_same = match (&recorded, &outcome) {
        (None, _) => true,
        // The position of a failure may have moved with an edit.
        (Some(StoredOutcome::Error(then)), Some(StoredOutcome::Error(now))) => {
            then.code == now.code && then.class == now.class
        }
        (then, now) => then == now,
    };
    if !is_same {
        return Err(state.diverged("made the same calls, and ended with another result"));
    }
    Ok(replayed)
}
