//! The routes for runs and their approvals. They read each project's own records, so they show the command line's too.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{Problem, Result, RunCode, StudioCode};
use touba_records::{History, Outcome, Record, Stage, Store};
use touba_runs::{Budgets, Checkpoint, Pending, Plan, Usage};

use super::routes::Nothing;
use super::{InProject, Limit, Page};
use crate::database::Filter;
use crate::journals::{Verdict, verify};
use crate::order::Kind;
use crate::projects::Project;
use crate::studio::Studio;

const MAX_RECORDS: u64 = 1000;
const MAX_LISTED_BYTES: u64 = 1 << 20;

#[derive(Deserialize, JsonSchema)]
pub(super) struct OfRun {
    project: String,
    run_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    before: Option<String>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Window {
    /// The `seq` of the first record to give.
    #[serde(default)]
    from: u64,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Run {
    run_id: String,
    /// These two are null if the journal is gone, flawed or too long to read for a list.
    profile: Option<String>,
    status: Option<Status>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "RunStatus")]
enum Status {
    Completed,
    /// The project has no entry, so nothing ran.
    Admitted,
    Failed,
    PendingApproval,
    /// It is running, or can be resumed.
    Unfinished,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Timeline {
    run_id: String,
    profile: String,
    status: Status,
    usage: Usage,
    /// Null if the run was not Studio's, and the project has been prepared anew since.
    budgets: Option<Budgets>,
    verdict: Verdict,
    approval: Option<Approval>,
    /// The calls that began and have no recorded end. Unless the run is still going, `touba resolve` settles them.
    unsettled: Vec<String>,
    /// Up to 1,000.
    records: Vec<Entry>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TimelineEntry")]
struct Entry {
    /// For people.
    text: String,
    record: Record,
}

/// A call that waits for a decision.
#[derive(Serialize, JsonSchema)]
struct Approval {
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
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Approvals {
    items: Vec<Approval>,
    /// For each project or checkpoint that could not be read, and may hide one.
    problems: Vec<Problem>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Decision {
    call_id: String,
    digest: String,
    approved: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Decided {
    ok: bool,
    /// The SHA-256 of the journal's last record, which is this decision. A resume can name it as its `version`.
    head: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct RunResult {
    /// As JSON text. Studio does not store it.
    value: String,
}

pub(super) fn list(studio: &Arc<Studio>, InProject { project }: InProject, selection: Selection) -> Result<Page<Run>> {
    let (project, Limit(limit)) = (studio.project(&project)?, selection.limit);
    studio.index_runs(project.row.id, &project.root)?;
    let run = |run_id: String| {
        let journal = Store::of(&project.root).journal_of(&run_id).ok().and_then(|path| path.metadata().ok());
        let is_short = journal.is_some_and(|stat| stat.len() <= MAX_LISTED_BYTES);
        let history =
            is_short.then(|| verified(studio, &project, &run_id, |_| {}).ok()).flatten().map(|(_, history)| history);
        Run { status: history.as_ref().map(status_of), profile: history.map(|history| history.start.profile), run_id }
    };
    let ids = studio.database.runs(project.row.id, selection.before.as_deref(), limit + 1)?;
    Ok(Page::of(ids.into_iter().map(run).collect(), limit, |run| run.run_id.clone()))
}

fn status_of(history: &History) -> Status {
    match &history.end {
        Some((touba_records::Status::Completed, _)) => Status::Completed,
        Some((touba_records::Status::Admitted, _)) => Status::Admitted,
        Some(_) => Status::Failed,
        None if history.waiting().is_some() => Status::PendingApproval,
        None => Status::Unfinished,
    }
}

/// Nothing of a flawed journal is shown, or decided, as if it were sound.
fn verified(
    studio: &Studio,
    project: &Project,
    run_id: &str,
    visit: impl FnMut(&Record),
) -> Result<(Verdict, History)> {
    let (store, head) = (Store::of(&project.root), studio.database.head(project.row.id, run_id)?);
    let key = studio.settings.signing_key.as_ref().map(|(path, _)| path.as_path());
    Ok((verify(&store, run_id, key, head.as_deref(), visit)?, store.history(run_id)?))
}

fn is_stale(project: &Project, history: &History) -> bool {
    Plan::budgets_of(&project.root, &history.start).is_none()
}

/// It takes no lock, which would turn a resume away.
fn waiting(project: &Project, history: &History) -> Result<Option<Approval>> {
    let Some((step, digest)) = history.waiting() else { return Ok(None) };
    Ok(Some(Approval {
        project: project.row.slug.clone(),
        run_id: history.start.run_id.clone(),
        call_id: history.call_id(step),
        reference: history.steps[step].reference.clone(),
        input: Store::of(&project.root).values(history)?.get(digest)?.get().into(),
        digest: digest.into(),
        stale: is_stale(project, history),
    }))
}

pub(super) fn timeline(
    studio: &Arc<Studio>,
    OfRun { project, run_id }: OfRun,
    Window { from }: Window,
) -> Result<Timeline> {
    let (project, mut records) = (studio.project(&project)?, Vec::new());
    let (verdict, history) = verified(studio, &project, &run_id, |record| {
        if record.seq >= from && record.seq - from < MAX_RECORDS {
            records.push(Entry { text: record.event.describe(), record: record.clone() });
        }
    })?;
    let sittings = Filter {
        project: Some(project.row.id),
        command: Some(Kind::Run),
        run_id: Some(run_id.clone()),
        limit: 200,
        ..Filter::default()
    };
    let stored =
        studio.database.commands(&sittings)?.into_iter().find_map(|mut sitting| sitting.metadata.remove("budgets"));
    let stored = stored.and_then(|budgets| serde_json::from_value(budgets).ok());
    Ok(Timeline {
        profile: history.start.profile.clone(),
        status: status_of(&history),
        usage: Usage::of(&history),
        budgets: stored.or_else(|| Plan::budgets_of(&project.root, &history.start)),
        approval: if history.is_purged { None } else { waiting(&project, &history)? },
        unsettled: history.steps_that(|stage| *stage == Stage::Started).map(|step| history.call_id(step)).collect(),
        run_id,
        verdict,
        records,
    })
}

pub(super) fn result(studio: &Arc<Studio>, OfRun { project, run_id }: OfRun, _: Nothing) -> Result<RunResult> {
    let project = studio.project(&project)?;
    let (_, history) = verified(studio, &project, &run_id, |_| {})?;
    let Some((_, Some(Outcome::Value(digest)))) = &history.end else {
        return Err(StudioCode::NotFound.because("this run has not ended with a value", "Its timeline says why."));
    };
    Ok(RunResult { value: Store::of(&project.root).values(&history)?.get(digest)?.get().into() })
}

pub(super) fn approvals(studio: &Arc<Studio>, _: Nothing, _: Nothing) -> Result<Approvals> {
    let (all, mut items, mut problems) = (studio.database.projects()?, Vec::new(), Vec::new());
    for row in &all {
        let mut note = |problem: Problem| {
            problems.push(Problem { message: format!("{}: {}", row.slug, problem.message), ..problem })
        };
        let Ok(project) = studio.checked(row.clone(), &all).map_err(&mut note) else { continue };
        for (_, run_id) in Checkpoint::all_in(&project.root) {
            let found =
                verified(studio, &project, &run_id, |_| {}).and_then(|(_, history)| waiting(&project, &history));
            items.extend(found.map_err(&mut note).ok().flatten());
        }
    }
    items.sort_by(|a, b| a.run_id.cmp(&b.run_id));
    items.dedup_by(|a, b| (&a.project, &a.call_id) == (&b.project, &b.call_id));
    Ok(Approvals { items, problems })
}

pub(super) fn decide(studio: &Arc<Studio>, OfRun { project, run_id }: OfRun, decision: Decision) -> Result<Decided> {
    let project = studio.project(&project)?;
    let (_, history) = verified(studio, &project, &run_id, |_| {})?;
    if decision.approved && is_stale(&project, &history) {
        let message = "the project has been prepared anew since this run began";
        return Err(RunCode::ReplayDiverged.because(message, "Reject the call, and start another run."));
    }
    let mut pending = Pending::of_run(&project.root, &run_id)?;
    if (&*pending.call_id, pending.digest()) != (&*decision.call_id, &*decision.digest) {
        let message = "the run waits at another call, or with another input, than the one that was shown";
        return Err(RunCode::CheckpointInvalid.because(message, "Nothing was decided. Look at it again."));
    }
    pending.decide(decision.approved)?;
    let end = pending.journal_end();
    studio.database.advance_head(project.row.id, &run_id, end.records, &end.head)?;
    Ok(Decided { ok: true, head: end.head.clone() })
}
