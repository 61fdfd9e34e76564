//! Begins a run, or takes one up again. Either way it is admitted first.

use std::path::Path;
use std::sync::Arc;

use serde_json::value::RawValue;
use touba_base::durable::sync_directory_of;
use touba_base::paths::real_so_far;
use touba_base::{Problem, Result, RunCode};
use touba_records::{CallStage, OpenRun, RunEvent, RunHistory, RunStart, RunStatus, RunStore, SigningKey, Values};

use crate::admission::{AdmissionRequest, CheckLog, admit};
use crate::approval::Checkpoint;
use crate::json::{canonical, one_line, raw};
use crate::options::{Caller, Resume, RunOptions};
use crate::plan::{LoadedPlan, RunPlan};
use crate::readiness::edited_code;
use crate::report::RunReport;
use crate::run::{Invocation, Run, RunRecord};

const DEFAULT_CHECKPOINT: &str = ".touba/pending-approval.json";

/// Admits a run, and begins or resumes it. Gives a run that takes calls, or else the report of why it takes none.
pub async fn start(options: RunOptions) -> Result<Arc<Run>, Box<RunReport>> {
    let mut checks = CheckLog::default();
    let mut run_id = None;
    let run = match open(&options, &mut checks, &mut run_id).await {
        Ok(run) => run,
        Err(problem) => {
            let report = RunReport::new(RunStatus::Refused, checks.made).because(problem);
            return Err(RunReport { run_id, ..report }.into());
        }
    };
    let mut state = run.state();
    let goes_on = options.resume.is_some() && state.history().end.is_none();
    let edited =
        if goes_on { edited_code(&run.admitted.code, &run.invocation.root, state.history()) } else { Vec::new() };
    // A model's run is resumed for each of its calls.
    if !edited.is_empty() && options.caller != Caller::Model {
        let files = edited.join(", ");
        state.notes.push(format!(
            "This profile has no lock, so the run goes on with code that was edited since it began: {files}."
        ));
    }
    let history = state.history();
    let unsettled = history.steps_that(|stage| *stage == CallStage::Started).next();
    if history.end.is_some() {
        state.notes.push("This run had ended already. Nothing was run again.".into());
    } else if let Some(step) = unsettled {
        let problem = effect_uncertain(history, step);
        run.halt(&mut state, problem);
    } else if has_an_undecided_call(history) {
        run.ask_a_person(&mut state);
    } else if options.resume.is_none() || run.record(&mut state, &[resumed(&run, edited)]).is_ok() {
        drop(state);
        return Ok(run);
    }
    let report = run.report(&state);
    run.release(&mut state);
    Err(report.into())
}

fn effect_uncertain(history: &RunHistory, step: usize) -> Problem {
    let id = history.call_id(step);
    let message = format!("the call {id} of {} began, and has no recorded end", history.steps[step].reference);
    let hint = format!(
        "Find out whether it had its effect. Then run `touba resolve {} --done VALUE`, or --retry.",
        history.start.run_id
    );
    RunCode::EffectUncertain.because(message, hint)
}

fn has_an_undecided_call(history: &RunHistory) -> bool {
    history.steps.iter().any(|step| matches!(step.stage, CallStage::Asked(_)))
}

/// Admits the run and opens its journal. `checks` and `run_id` are filled in on the way, for the report of a refusal.
async fn open(options: &RunOptions, checks: &mut CheckLog, run_id: &mut Option<String>) -> Result<Arc<Run>> {
    let LoadedPlan { plan, sha256: plan_digest, root } = RunPlan::load(&options.plan)?;
    let store = RunStore::of(&root);
    let profile = plan.profile.clone();
    let checkpoint = real_so_far(&options.checkpoint.clone().unwrap_or_else(|| root.join(DEFAULT_CHECKPOINT)));
    let checkpoint_name = checkpoint.strip_prefix(&root).unwrap_or(&checkpoint).to_string_lossy().into_owned();
    let key = options.signing_key.as_deref().map(SigningKey::load).transpose()?;

    let existing = checkpoint.symlink_metadata().is_ok().then(|| Checkpoint::load(&checkpoint));
    *run_id = match (&options.resume, &existing) {
        (None, _) => None,
        (Some(Resume::Id(id)), _) => Some(id.clone()),
        (Some(Resume::Latest), Some(Ok(existing))) => Some(existing.run_id.clone()),
        (Some(Resume::Latest), Some(Err(problem))) => return Err(problem.clone()),
        (Some(Resume::Latest), None) => Some(latest_run(&store, &profile, &checkpoint_name)?),
    };
    let is_checkpoint_taken = match &existing {
        None => false,
        Some(Ok(existing)) => Some(&existing.run_id) != run_id.as_ref(),
        Some(Err(_)) => true,
    };
    let asked = AdmissionRequest {
        plan_path: options.plan.clone(),
        checkpoint: checkpoint.clone(),
        has_named_checkpoint: options.checkpoint.is_some() || options.caller != Caller::Entry,
        is_checkpoint_taken,
        protected: options.protected.clone(),
        hidden: options.signing_key.iter().cloned().collect(),
        allows_unconfined: options.allows_unconfined,
        shows_stderr: options.call.show_stderr,
        explainer: options.explainer.clone(),
        is_replay: false,
        only_looks: false,
        fence: options.fence.clone(),
    };
    let admitted = admit(plan, &root, &asked, checks).await?;

    let input = options.input.as_deref().map(|input| admitted.redactor.value(&one_line(input)));
    let (run, values) = match run_id {
        Some(id) => {
            let run = store.open(id, key)?;
            if options.checked_head.as_ref().is_some_and(|head| *head != run.end().head) {
                let message = "the run's journal has changed since it was verified";
                return Err(RunCode::CheckpointInvalid.because(message, "Nothing was run. Look at it again."));
            }
            resume(&store, run, &plan_digest, input.as_deref(), &checkpoint)?
        }
        None => {
            let start = RunStart {
                profile,
                plan: plan_digest,
                checkpoint: checkpoint_name,
                admission: checks.made.iter().map(|check| check.check.into()).collect(),
                mechanism: Some(admitted.engine.mechanism().name().into()),
                driver: match options.caller {
                    Caller::Entry => None,
                    Caller::Runtime => Some("serve".into()),
                    Caller::Model => Some("mcp".into()),
                },
                unconfined: admitted.project.unconfined(),
                ..RunStart::default()
            };
            store.create(start, &input.unwrap_or_else(|| raw(&serde_json::json!({}))), key)?
        }
    };
    let invocation = Invocation {
        root,
        caller: options.caller,
        checkpoint,
        options: options.call,
        observer: options.observer.clone(),
        admission: checks.made.clone(),
    };
    Ok(Run::new(admitted, invocation, RunRecord::Open(run.into()), values))
}

/// Finds the last run that was begun with this profile and this path for its checkpoint.
fn latest_run(store: &RunStore, profile: &str, checkpoint: &str) -> Result<String> {
    for id in store.run_ids() {
        if store.start(&id).is_ok_and(|start| start.profile == profile && start.checkpoint == checkpoint) {
            return Ok(id);
        }
    }
    Err(RunCode::NotFound.because("there is no run to resume", "Leave out --resume, to begin one."))
}

/// Checks that a run may go on with this plan, input and key, and removes a checkpoint that has been decided.
fn resume(
    store: &RunStore,
    run: OpenRun,
    plan: &str,
    input: Option<&RawValue>,
    checkpoint: &Path,
) -> Result<(OpenRun, Values)> {
    let history = &run.history;
    let values = store.values(history)?;
    if history.start.plan != plan {
        let hint = "Put the project back as it was, or remove the checkpoint and begin a new run.";
        return Err(
            RunCode::ReplayDiverged.because("the project or its profile has changed since this run began", hint)
        );
    }
    if let Some(input) = input
        && canonical(input) != canonical(&values.get(&history.start.input)?)
    {
        return Err(
            RunCode::ReplayDiverged.because("--input is not the input that this run began with", "Leave it out.")
        );
    }
    if history.start.public_key.is_some() && !run.is_signing() {
        return Err(RunCode::KeyInvalid.because("this run's journal is signed", "Give the same --signing-key."));
    }
    // The journal has the decision, so its checkpoint is pending no more.
    if !has_an_undecided_call(history) && checkpoint.exists() {
        let removed = std::fs::remove_file(checkpoint).and_then(|()| sync_directory_of(checkpoint));
        removed.map_err(|error| Problem::storage("remove", checkpoint, &error))?;
    }
    Ok((run, values))
}

fn resumed(run: &Run, edited: Vec<String>) -> RunEvent {
    RunEvent::RunResumed { mechanism: Some(run.admitted.engine.mechanism().name().into()), edited }
}
