//! Begins a run, or takes one up again. Either way it is admitted first.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::value::RawValue;
use touba_base::durable::sync_directory_of;
use touba_base::paths::real_so_far;
use touba_base::{Problem, Result, RunCode};
use touba_engine::CallOptions;
use touba_records::{Event, OpenRun, SigningKey, Stage, Start, Status, Store, Values};

use crate::admission::{Admitted, Terms, Trace, admit};
use crate::approval::Checkpoint;
use crate::fence::Fence;
use crate::json::{canonical, one_line, raw};
use crate::plan::Plan;
use crate::report::Report;
use crate::run::{Ledger, Run, Sitting};

const DEFAULT_CHECKPOINT: &str = ".touba/pending-approval.json";

/// Every path is absolute.
#[derive(Clone, Default)]
pub struct Options {
    pub plan: PathBuf,
    pub checkpoint: Option<PathBuf>,
    pub input: Option<Box<RawValue>>,
    pub resume: Option<Resume>,
    pub signing_key: Option<PathBuf>,
    pub allows_unconfined: bool,
    pub call: CallOptions,
    /// More files that no handler may change.
    pub protected: Vec<PathBuf>,
    pub caller: Caller,
    pub explainer: Option<touba_engine::Observer>,
    pub observer: Option<Observer>,
    pub fence: Option<Fence>,
}

/// Is shown how each handler ended, the entry too.
pub type Observer = Arc<dyn Fn(&touba_engine::CallOutcome) + Send + Sync>;

#[derive(Clone)]
pub enum Resume {
    /// The run of the checkpoint, or else the last that was begun with this profile and that checkpoint's path.
    Latest,
    Id(String),
}

/// Who makes the calls.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Caller {
    #[default]
    Entry,
    /// An outside runtime, through `touba serve`.
    Runtime,
    /// A model, through `touba mcp`. It remembers its results, and so does not repeat its calls on a resume.
    Model,
}

/// Gives a run that takes calls, or else all that there is to say.
pub async fn start(options: Options) -> std::result::Result<Arc<Run>, Box<Report>> {
    let (mut trace, mut run_id) = (Trace::default(), None);
    let run = match open(&options, &mut trace, &mut run_id).await {
        Ok(run) => run,
        Err(problem) => return Err(Report { run_id, ..Report::new(Status::Refused, trace.0).because(problem) }.into()),
    };
    let mut state = run.state();
    let history = state.history();
    if history.end.is_some() {
        state.notes.push("This run had ended already. Nothing was run again.".into());
    } else if let Some(step) = { history.steps_that(|stage| *stage == Stage::Started).next() } {
        let (id, reference) = (history.call_id(step), &history.steps[step].reference);
        let message = format!("the call {id} of {reference} began, and has no recorded end");
        let hint = format!(
            "Find out whether it had its effect. Then run `touba resolve {} --done VALUE`, or --retry.",
            history.start.run_id
        );
        run.halt(&mut state, RunCode::EffectUncertain.because(message, hint));
    } else if history.steps_that(|stage| matches!(stage, Stage::Asked(_))).count() > 0 {
        run.ask_a_person(&mut state);
    } else if options.resume.is_none() || run.record(&mut state, &[Event::RunResumed]).is_ok() {
        drop(state);
        return Ok(run);
    }
    let report = run.report(&state);
    run.let_go(&mut state);
    Err(report.into())
}

async fn open(options: &Options, trace: &mut Trace, run_id: &mut Option<String>) -> Result<Arc<Run>> {
    let (plan, plan_digest, root) = Plan::load(&options.plan)?;
    let (store, profile) = (Store::of(&root), plan.profile.clone());
    let checkpoint = real_so_far(&options.checkpoint.clone().unwrap_or_else(|| root.join(DEFAULT_CHECKPOINT)));
    let checkpoint_name = checkpoint.strip_prefix(&root).unwrap_or(&checkpoint).to_string_lossy().into_owned();
    let key = options.signing_key.as_deref().map(SigningKey::load).transpose()?;

    let there = checkpoint.symlink_metadata().is_ok().then(|| Checkpoint::load(&checkpoint));
    let is_alike = |id: &String| {
        store.start(id).is_ok_and(|start| start.profile == profile && start.checkpoint == checkpoint_name)
    };
    let none = || RunCode::NotFound.because("there is no run to resume", "Leave out --resume, to begin one.");
    *run_id = match (&options.resume, &there) {
        (None, _) => None,
        (Some(Resume::Id(id)), _) => Some(id.clone()),
        (Some(Resume::Latest), Some(there)) => Some(there.as_ref().map_err(Problem::clone)?.run_id.clone()),
        (Some(Resume::Latest), None) => Some(store.run_ids().into_iter().find(is_alike).ok_or_else(none)?),
    };
    let terms = Terms {
        plan_path: options.plan.clone(),
        checkpoint: checkpoint.clone(),
        has_named_checkpoint: options.checkpoint.is_some() || options.caller != Caller::Entry,
        is_checkpoint_taken: there
            .as_ref()
            .is_some_and(|there| there.as_ref().ok().is_none_or(|there| Some(&there.run_id) != run_id.as_ref())),
        protected: options.protected.clone(),
        hidden: options.signing_key.iter().cloned().collect(),
        allows_unconfined: options.allows_unconfined,
        shows_stderr: options.call.show_stderr,
        explainer: options.explainer.clone(),
        is_replay: false,
        fence: options.fence.clone(),
    };
    let admitted = admit(plan, &root, &terms, trace).await?;

    let input = options.input.as_deref().map(|input| admitted.redactor.value(&one_line(input)));
    let (run, values) = match run_id {
        Some(id) => resume(&store, store.open(id, key)?, &plan_digest, input.as_deref(), &checkpoint)?,
        None => {
            let start = beginning(profile, plan_digest, checkpoint_name, trace, &admitted);
            store.create(start, &input.unwrap_or_else(|| raw(&serde_json::json!({}))), key)?
        }
    };
    let sitting = Sitting {
        root,
        caller: options.caller,
        checkpoint,
        options: options.call,
        observer: options.observer.clone(),
        admission: trace.0.clone(),
    };
    Ok(Run::new(admitted, sitting, Ledger::Open(run.into()), values))
}

fn beginning(profile: String, plan: String, checkpoint: String, trace: &Trace, admitted: &Admitted) -> Start {
    let admission = trace.0.iter().map(|check| check.check.into()).collect();
    Start { profile, plan, checkpoint, admission, unconfined: admitted.project.unconfined(), ..Start::default() }
}

fn resume(
    store: &Store,
    run: OpenRun,
    plan: &str,
    input: Option<&RawValue>,
    checkpoint: &Path,
) -> Result<(OpenRun, Values)> {
    let (history, values) = (&run.history, store.values(&run.history)?);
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
    if history.steps_that(|stage| matches!(stage, Stage::Asked(_))).count() == 0 && checkpoint.exists() {
        let removed = std::fs::remove_file(checkpoint).and_then(|()| sync_directory_of(checkpoint));
        removed.map_err(|error| Problem::storage("remove", checkpoint, &error))?;
    }
    Ok((run, values))
}
