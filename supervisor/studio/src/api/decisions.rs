//! The routes by which the operator moves a run on: deciding a call, settling one, and closing the run.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use touba_base::{Problem, Result, RunCode, StudioCode};
use touba_records::{RunHistory, RunStore, Verified};
use touba_runs::{Checkpoint, PendingCall, RunPlan};

use super::routes::Nothing;
use super::runs::RunPath;
use crate::projects::CheckedProject;
use crate::run_state::{Outlook, Standing, is_journal_gone};
use crate::studio::Studio;
use crate::worker::JournalHead;

/// A call that waits for a decision.
#[derive(Serialize, JsonSchema)]
pub(super) struct Approval {
    project: String,
    run_id: String,
    call_id: String,
    #[serde(rename = "ref")]
    reference: String,
    /// What the handler would be given, as JSON text, so that no reader rounds a number. Studio does not store it.
    input: String,
    /// A decision must name it.
    digest: String,
    /// The project has been prepared anew since the run began. The run cannot go on, and the call can only be rejected.
    stale: bool,
    outlook: Outlook,
}

/// A run that has a checkpoint, and no call to decide.
#[derive(Serialize, JsonSchema)]
struct StoppedRun {
    project: String,
    run_id: String,
    #[serde(flatten)]
    standing: Standing,
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Approvals {
    items: Vec<Approval>,
    /// The runs whose call has been decided, and that have not been resumed since.
    to_resume: Vec<StoppedRun>,
    /// The runs that are among the `problems`, or whose values have been purged. They can only be closed.
    unreadable: Vec<StoppedRun>,
    /// For each project or checkpoint that could not be read, and may hide one.
    problems: Vec<Problem>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Decision {
    call_id: String,
    digest: String,
    approved: bool,
    /// The `edited` files of the approval's `outlook`, as they were shown. With this, a decision is refused if those
    /// are others by now, and an approval also if the run could not be resumed.
    edited: Option<Vec<String>>,
}

/// What became of a call that has no recorded end. It has either `done` or `retry`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolution {
    call_id: String,
    /// It had its effect, and this is its result.
    #[serde(default, deserialize_with = "touba_base::json::even_null")]
    done: Option<Box<RawValue>>,
    /// It is to be made again, under the same id.
    #[serde(default)]
    retry: bool,
    /// The `head` of the run's journal, as it was shown. Without it, this is not checked.
    version: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Closing {
    /// The `head` of the run's journal, as it was shown. Without it, this is not checked.
    version: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Decided {
    ok: bool,
    /// The SHA-256 of the journal's last record, which is this decision. A resume can name it as its `version`. It is
    /// empty for a run that was closed although its journal cannot be read.
    head: String,
}

/// Says whether the project has been prepared anew since the run began.
fn is_stale(project: &CheckedProject, history: &RunHistory) -> bool {
    RunPlan::budgets_of(&project.root, &history.start).is_none()
}

/// Describes the call that a run waits at, if there is one. It takes no lock, which would turn a resume away.
pub(super) fn waiting(project: &CheckedProject, history: &RunHistory, outlook: Outlook) -> Result<Option<Approval>> {
    let Some((step, digest)) = history.waiting() else { return Ok(None) };
    Ok(Some(Approval {
        project: project.row.slug.clone(),
        run_id: history.start.run_id.clone(),
        call_id: history.call_id(step),
        reference: history.steps[step].reference.clone(),
        input: RunStore::of(&project.root).values(history)?.get(digest)?.get().into(),
        digest: digest.into(),
        stale: is_stale(project, history),
        outlook,
    }))
}

pub(super) fn approvals(studio: &Arc<Studio>, _: Nothing, _: Nothing) -> Result<Approvals> {
    let all = studio.database.projects()?;
    let mut approvals = Approvals::default();
    for row in &all {
        let project = match studio.checked(row.clone(), &all) {
            Ok(project) => project,
            Err(problem) => {
                approvals.problems.push(problem.about(&row.slug));
                continue;
            }
        };
        let run_ids =
            std::collections::BTreeSet::from_iter(Checkpoint::all_in(&project.root).into_iter().map(|(_, id)| id));
        for run_id in run_ids {
            if let Err(problem) = approvals.add(studio, &project, run_id.clone()) {
                let standing = Standing::of_flawed(&RunStore::of(&project.root), &run_id, &problem);
                approvals.unreadable.push(StoppedRun { project: row.slug.clone(), run_id, standing });
                approvals.problems.push(problem.about(&row.slug));
            }
        }
    }
    approvals.items.sort_by(|a, b| a.run_id.cmp(&b.run_id));
    Ok(approvals)
}

impl Approvals {
    fn add(&mut self, studio: &Studio, project: &CheckedProject, run_id: String) -> Result<()> {
        let history = studio.history_of(project, &run_id)?;
        if history.waiting().is_some() && !history.is_purged {
            let values = RunStore::of(&project.root).verify_values(&run_id);
            self.items.extend(waiting(project, &history, studio.outlook(project, &history, &values))?);
            return Ok(());
        }
        let standing = studio.standing(project, &history)?;
        let run = StoppedRun { project: project.row.slug.clone(), run_id, standing };
        if run.standing.state.is_decided() {
            self.to_resume.push(run);
        } else if history.is_purged && history.end.is_none() {
            self.unreadable.push(run);
        }
        Ok(())
    }
}

pub(super) fn decide(
    studio: &Arc<Studio>,
    RunPath { project, run_id }: RunPath,
    decision: Decision,
) -> Result<Decided> {
    let project = studio.project(&project)?;
    let history = studio.history_of(&project, &run_id)?;
    if decision.approved && is_stale(&project, &history) {
        let message = "the project has been prepared anew since this run began";
        return Err(RunCode::ReplayDiverged.because(message, "Close this run, and start another."));
    }
    let values = RunStore::of(&project.root).verify_values(&run_id);
    if decision.approved {
        values.clone()?;
    }
    // After a rejection too, the run goes on with whatever code is there.
    if let Some(shown) = &decision.edited {
        let outlook = studio.outlook(&project, &history, &values);
        if (decision.approved && outlook.blocked.is_some()) || outlook.edited != *shown {
            return Err(not_as_shown("the project has changed since this call was shown"));
        }
    }
    let mut pending = PendingCall::of_run(&project.root, &run_id)?;
    if (&*pending.call_id, pending.digest()) != (&*decision.call_id, &*decision.digest) {
        return Err(not_as_shown("the run waits at another call, or with another input, than the one that was shown"));
    }
    pending.decide(decision.approved)?;
    recorded(studio, &project, &run_id, pending.journal_end())
}

pub(super) fn resolve(
    studio: &Arc<Studio>,
    RunPath { project, run_id }: RunPath,
    Resolution { call_id, done, retry, version }: Resolution,
) -> Result<Decided> {
    if done.is_some() == retry {
        return Err(StudioCode::RequestInvalid.because("it takes either `done` or `retry`", "Give one of them."));
    }
    let project = as_shown(studio, &project, &run_id, version)?;
    let (store, fence) = (RunStore::of(&project.root), studio.fence(&project));
    let settled = touba_runs::settle(&store, &run_id, Some(&call_id), done.as_deref(), Some(&fence))?;
    recorded(studio, &project, &run_id, &settled.end)
}

pub(super) fn close(studio: &Arc<Studio>, RunPath { project, run_id }: RunPath, closing: Closing) -> Result<Decided> {
    let checked = studio.project(&project)?;
    let history = studio.history_of(&checked, &run_id);
    if history.as_ref().is_ok_and(|history| history.end.is_some()) {
        return Err(not_as_shown("the run has ended already"));
    }
    if history.is_err() && Checkpoint::all_in(&checked.root).iter().any(|(_, id)| *id == run_id) {
        // Studio does not vouch for this journal. If it is damaged or gone, no Touba can resume the run either.
        let store = RunStore::of(&checked.root);
        crate::journals::check_files(&store, &run_id)?;
        match touba_runs::close(&store, &run_id) {
            Ok(_) => {}
            Err(problem) if problem.is(RunCode::JournalInvalid) || is_journal_gone(&store, &run_id) => {
                Checkpoint::remove_all_of(&checked.root, &run_id)?;
            }
            Err(problem) => return Err(problem),
        }
        return Ok(Decided { ok: true, head: String::new() });
    }
    let project = as_shown(studio, &project, &run_id, closing.version)?;
    let end = touba_runs::close(&RunStore::of(&project.root), &run_id)?;
    recorded(studio, &project, &run_id, &end)
}

/// Finds a project, and checks that its run's journal is sound and ends where it did when it was shown.
fn as_shown(studio: &Studio, slug: &str, run_id: &str, shown: Option<String>) -> Result<CheckedProject> {
    let project = studio.project(slug)?;
    let (verdict, _) = studio.verified(&project, run_id, |_| {})?;
    if shown.is_some_and(|head| head != verdict.verified.head) {
        return Err(not_as_shown("the run has gone on since it was shown"));
    }
    Ok(project)
}

fn not_as_shown(message: &str) -> Problem {
    RunCode::CheckpointInvalid.because(message, "Nothing was decided. Look at it again.")
}

fn recorded(studio: &Studio, project: &CheckedProject, run_id: &str, end: &Verified) -> Result<Decided> {
    let head = JournalHead {
        records: end.records,
        sha256: end.head.clone(),
        first_seen: end.records - 1,
        built_on: end.built_on.clone(),
    };
    studio.database.advance_head(project.row.id, run_id, &head)?;
    Ok(Decided { ok: true, head: end.head.clone() })
}
