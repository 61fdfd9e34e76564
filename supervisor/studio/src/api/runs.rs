//! The routes for runs and their approvals. They read each project's own records, so they show the command line's too.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{Problem, Result, RunCode, StudioCode};
use touba_records::{CallStage, Record, RunHistory, RunStore, StoredOutcome};
use touba_runs::{Budgets, Checkpoint, PendingCall, RunPlan, RunUsage};

use super::routes::Nothing;
use super::{Limit, Page, ProjectPath};
use crate::database::CommandFilter;
use crate::journals::{JournalVerdict, verify};
use crate::projects::CheckedProject;
use crate::request::CommandKind;
use crate::studio::Studio;

const MAX_RECORDS: u64 = 1000;
const MAX_LISTED_BYTES: u64 = 1 << 20;

#[derive(Deserialize, JsonSchema)]
pub(super) struct RunPath {
    project: String,
    run_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RunSelection {
    before: Option<String>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordWindow {
    /// The `seq` of the first record to give.
    #[serde(default)]
    from: u64,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Run")]
pub(super) struct RunSummary {
    run_id: String,
    /// These two are null if the journal is gone, flawed or too long to read for a list.
    profile: Option<String>,
    status: Option<RunProgress>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "RunStatus")]
enum RunProgress {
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
    status: RunProgress,
    usage: RunUsage,
    /// Null if the run was not Studio's, and the project has been prepared anew since.
    budgets: Option<Budgets>,
    verdict: JournalVerdict,
    approval: Option<Approval>,
    /// The calls that began and have no recorded end. Unless the run is still going, `touba resolve` settles them.
    unsettled: Vec<String>,
    /// Up to 1,000.
    records: Vec<TimelineEntry>,
}

#[derive(Serialize, JsonSchema)]
struct TimelineEntry {
    /// The event in words, for people.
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
    /// The value as JSON text. Studio does not store it.
    value: String,
}

pub(super) fn list(
    studio: &Arc<Studio>,
    ProjectPath { project }: ProjectPath,
    selection: RunSelection,
) -> Result<Page<RunSummary>> {
    let project = studio.project(&project)?;
    let Limit(limit) = selection.limit;
    studio.index_runs(project.row.id, &project.root)?;
    let run = |run_id: String| {
        let journal = RunStore::of(&project.root).journal_of(&run_id).ok().and_then(|path| path.metadata().ok());
        let is_short = journal.is_some_and(|stat| stat.len() <= MAX_LISTED_BYTES);
        let history = if is_short { history_of(studio, &project, &run_id).ok() } else { None };
        RunSummary {
            status: history.as_ref().map(status_of),
            profile: history.map(|history| history.start.profile),
            run_id,
        }
    };
    let ids = studio.database.runs(project.row.id, selection.before.as_deref(), limit + 1)?;
    Ok(Page::of(ids.into_iter().map(run).collect(), limit, |run| run.run_id.clone()))
}

fn status_of(history: &RunHistory) -> RunProgress {
    match history.end.as_ref().map(|end| end.status) {
        Some(touba_records::RunStatus::Completed) => RunProgress::Completed,
        Some(touba_records::RunStatus::Admitted) => RunProgress::Admitted,
        Some(_) => RunProgress::Failed,
        None if history.waiting().is_some() => RunProgress::PendingApproval,
        None => RunProgress::Unfinished,
    }
}

/// Verifies a journal and adds it up, in one reading. Nothing of a flawed one is shown, or decided, as if it were sound.
fn verified(
    studio: &Studio,
    project: &CheckedProject,
    run_id: &str,
    mut visit: impl FnMut(&Record),
) -> Result<(JournalVerdict, RunHistory)> {
    let store = RunStore::of(&project.root);
    let head = studio.database.head(project.row.id, run_id)?;
    let key = studio.settings.signing_key.as_ref().map(|key| key.path.as_path());
    let mut builder = touba_records::HistoryBuilder::default();
    let verdict = verify(&store, run_id, key, head.as_deref(), |record| {
        builder.add(record);
        visit(record);
    })?;
    let Some(history) = builder.finish() else {
        // The chain is whole, but an event does not fit. A second reading says at which line.
        store.history(run_id)?;
        let message = format!("the journal of {run_id} changed while it was read");
        return Err(
            RunCode::JournalInvalid.because(message, "Do not trust it. Restore it from a copy, if you have one.")
        );
    };
    Ok((verdict, history))
}

fn history_of(studio: &Studio, project: &CheckedProject, run_id: &str) -> Result<RunHistory> {
    let (_, history) = verified(studio, project, run_id, |_| {})?;
    Ok(history)
}

/// Says whether the project has been prepared anew since the run began.
fn is_stale(project: &CheckedProject, history: &RunHistory) -> bool {
    RunPlan::budgets_of(&project.root, &history.start).is_none()
}

/// Describes the call that a run waits at, if there is one. It takes no lock, which would turn a resume away.
fn waiting(project: &CheckedProject, history: &RunHistory) -> Result<Option<Approval>> {
    let Some((step, digest)) = history.waiting() else { return Ok(None) };
    Ok(Some(Approval {
        project: project.row.slug.clone(),
        run_id: history.start.run_id.clone(),
        call_id: history.call_id(step),
        reference: history.steps[step].reference.clone(),
        input: RunStore::of(&project.root).values(history)?.get(digest)?.get().into(),
        digest: digest.into(),
        stale: is_stale(project, history),
    }))
}

pub(super) fn timeline(
    studio: &Arc<Studio>,
    RunPath { project, run_id }: RunPath,
    RecordWindow { from }: RecordWindow,
) -> Result<Timeline> {
    let project = studio.project(&project)?;
    let mut records = Vec::new();
    let (verdict, history) = verified(studio, &project, &run_id, |record| {
        if record.seq >= from && record.seq - from < MAX_RECORDS {
            records.push(TimelineEntry { text: record.event.describe(), record: record.clone() });
        }
    })?;
    let invocations = CommandFilter {
        project: Some(project.row.id),
        command: Some(CommandKind::Run),
        run_id: Some(run_id.clone()),
        limit: 200,
        ..CommandFilter::default()
    };
    let stored =
        studio.database.commands(&invocations)?.into_iter().find_map(|mut command| command.metadata.remove("budgets"));
    let stored = stored.and_then(|budgets| serde_json::from_value(budgets).ok());
    Ok(Timeline {
        profile: history.start.profile.clone(),
        status: status_of(&history),
        usage: RunUsage::of(&history),
        budgets: stored.or_else(|| RunPlan::budgets_of(&project.root, &history.start)),
        approval: if history.is_purged { None } else { waiting(&project, &history)? },
        unsettled: history.steps_that(|stage| *stage == CallStage::Started).map(|step| history.call_id(step)).collect(),
        run_id,
        verdict,
        records,
    })
}

pub(super) fn result(studio: &Arc<Studio>, RunPath { project, run_id }: RunPath, _: Nothing) -> Result<RunResult> {
    let project = studio.project(&project)?;
    let history = history_of(studio, &project, &run_id)?;
    let Some(StoredOutcome::Value(digest)) = history.outcome() else {
        return Err(StudioCode::NotFound.because("this run has not ended with a value", "Its timeline says why."));
    };
    Ok(RunResult { value: RunStore::of(&project.root).values(&history)?.get(digest)?.get().into() })
}

pub(super) fn approvals(studio: &Arc<Studio>, _: Nothing, _: Nothing) -> Result<Approvals> {
    let all = studio.database.projects()?;
    let mut items = Vec::new();
    let mut problems = Vec::new();
    for row in &all {
        let project = match studio.checked(row.clone(), &all) {
            Ok(project) => project,
            Err(problem) => {
                problems.push(problem.about(&row.slug));
                continue;
            }
        };
        for (_, run_id) in Checkpoint::all_in(&project.root) {
            match history_of(studio, &project, &run_id).and_then(|history| waiting(&project, &history)) {
                Ok(approval) => items.extend(approval),
                Err(problem) => problems.push(problem.about(&row.slug)),
            }
        }
    }
    items.sort_by(|a, b| a.run_id.cmp(&b.run_id));
    items.dedup_by(|a, b| (&a.project, &a.call_id) == (&b.project, &b.call_id));
    Ok(Approvals { items, problems })
}

pub(super) fn decide(
    studio: &Arc<Studio>,
    RunPath { project, run_id }: RunPath,
    decision: Decision,
) -> Result<Decided> {
    let project = studio.project(&project)?;
    let history = history_of(studio, &project, &run_id)?;
    if decision.approved && is_stale(&project, &history) {
        let message = "the project has been prepared anew since this run began";
        return Err(RunCode::ReplayDiverged.because(message, "Reject the call, and start another run."));
    }
    let mut pending = PendingCall::of_run(&project.root, &run_id)?;
    if (&*pending.call_id, pending.digest()) != (&*decision.call_id, &*decision.digest) {
        let message = "the run waits at another call, or with another input, than the one that was shown";
        return Err(RunCode::CheckpointInvalid.because(message, "Nothing was decided. Look at it again."));
    }
    pending.decide(decision.approved)?;
    let end = pending.journal_end();
    studio.database.advance_head(project.row.id, &run_id, end.records, &end.head)?;
    Ok(Decided { ok: true, head: end.head.clone() })
}
