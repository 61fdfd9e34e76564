//! Runs the entry again against a run's recorded results. No binding is called, and nothing is written.

use serde::Serialize;
use touba_base::durable::directory_of;
use touba_base::{BudgetCode, Code, Problem, Result, RunCode};
use touba_engine::Interrupts;
use touba_records::{History, Outcome, Store};

use crate::admission::{Terms, Trace, admit};
use crate::fence::Fence;
use crate::json::escaped;
use crate::plan::Plan;
use crate::project::ENTRY;
use crate::run::{Ledger, Run, Sitting, State};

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
    /// For people.
    pub fn describe(&self) -> String {
        let end = if self.complete { "and ended with the same result" } else { "up to where the run stopped" };
        let changed = if self.plan_changed { " The project has changed since the run." } else { "" };
        format!("ok: the entry made the same {} calls, {end}.{changed}", self.calls)
    }
}

/// Whether the entry ended by itself, and was not cut short.
fn recorded_end(history: &History) -> Option<&Outcome> {
    history
        .end
        .as_ref()?
        .1
        .as_ref()
        .filter(|outcome| !matches!(outcome, Outcome::Error(error) if matches!(error.code, Code::Budget(_))))
}

pub(crate) fn entry_failed(history: &History) -> bool {
    matches!(recorded_end(history), Some(Outcome::Error(_)))
}

/// For a call that has no recorded result.
pub(crate) fn past_the_record(history: &History, state: &State, reference: &str) -> Problem {
    match recorded_end(history) {
        Some(_) => state.diverged(&format!("made a call of {reference} that is not on record")),
        None => RunCode::ApprovalRequired.because("the record ends here", ""),
    }
}

pub async fn replay(
    store: &Store,
    run_id: &str,
    fence: Option<Fence>,
    interrupts: &mut Interrupts,
) -> Result<Replayed> {
    let history = store.history(run_id)?;
    let values = store.values(&history)?;
    let plan_path = directory_of(&store.directory).join(Plan::name(&history.start.profile));
    let (plan, plan_digest, root) = Plan::load(&plan_path)?;
    let terms = Terms { checkpoint: plan_path.clone(), plan_path, is_replay: true, fence, ..Terms::default() };
    let admitted = admit(plan, &root, &terms, &mut Trace::default()).await?;
    if !admitted.code.contains_key(ENTRY) {
        return Err(RunCode::ProjectInvalid
            .because("the project has no entry to replay", "`touba journal verify` checks the record."));
    }

    let recorded = recorded_end(&history).cloned();
    let replayed = Replayed {
        calls: history.steps.len(),
        complete: recorded.is_some(),
        plan_changed: plan_digest != history.start.plan,
    };
    let run = Run::new(admitted, Sitting::default(), Ledger::Fixed(history.into()), values);
    let result = run.unless_interrupted(interrupts, run.entry()).await;
    let mut state = run.state();
    let mut outcome = run.outcome(&mut state, result.clone());
    if let Ok(value) = result
        && matches!(recorded, Some(Outcome::Value(_)))
        && outcome != recorded
    {
        outcome = run.outcome(&mut state, Ok(escaped(&value)));
    }
    let is_cut_short = |problem: &Problem| problem.is(RunCode::ApprovalRequired) || problem.is(BudgetCode::Time);
    match (state.halt.clone(), recorded, outcome) {
        (Some(problem), None, _) if is_cut_short(&problem) && state.catch_up.is_complete() => Ok(replayed),
        (Some(problem), ..) => Err(problem),
        (None, None, _) => Ok(replayed),
        (None, Some(Outcome::Error(then)), Some(Outcome::Error(now)))
            if (&then.code, &then.class) == (&now.code, &now.class) =>
        {
            Ok(replayed)
        }
        (None, then, now) if then == now => Ok(replayed),
        _ => Err(state.diverged("made the same calls, and ended with another result")),
    }
}
