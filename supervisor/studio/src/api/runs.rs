//! The routes that show runs. They read each project's own records, so they show the command line's too.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{Problem, Result, StudioCode};
use touba_records::{CallStage, Record, RunHistory, RunStore, StoredOutcome, VerifiedValues};
use touba_runs::{Budgets, RunPlan, RunUsage, unsettled_input};

use super::decisions::{Approval, waiting};
use super::routes::Nothing;
use super::{Limit, Page, ProjectPath};
use crate::database::CommandStatus;
use crate::journals::JournalVerdict;
use crate::run_state::{Outlook, RunState, Standing};
use crate::studio::Studio;

const MAX_RECORDS: u64 = 1000;
const MAX_LISTED_BYTES: u64 = 1 << 20;

#[derive(Deserialize, JsonSchema)]
pub(super) struct RunPath {
    pub project: String,
    pub run_id: String,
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
    #[serde(flatten)]
    standing: Standing,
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
    /// It has not ended. Its `state` says more.
    Unfinished,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Timeline {
    run_id: String,
    profile: String,
    status: RunProgress,
    #[serde(flatten)]
    standing: Standing,
    /// Null while it is running, and once it has ended.
    outlook: Option<Outlook>,
    /// The id of the command that is running it.
    command: Option<i64>,
    usage: RunUsage,
    /// Null if the run was not Studio's, and the project has been prepared anew since.
    budgets: Option<Budgets>,
    verdict: JournalVerdict,
    /// What was found of its stored values. They are not checked while it is running, and this is then null.
    values: Option<VerifiedValues>,
    /// A stored value has been changed or removed.
    values_problem: Option<Problem>,
    approval: Option<Approval>,
    /// The calls that began and have no recorded end. Unless the run is still going, each needs settling.
    unsettled: Vec<String>,
    /// Those calls with their inputs. This is empty while the run is going.
    to_settle: Vec<UnsettledCall>,
    /// Up to 1,000.
    records: Vec<TimelineEntry>,
}

#[derive(Serialize, JsonSchema)]
struct UnsettledCall {
    call_id: String,
    #[serde(rename = "ref")]
    reference: String,
    /// What its handler was given, as JSON text. Null if that is no longer known.
    input: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct TimelineEntry {
    /// The event in words, for people.
    text: String,
    record: Record,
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
    let store = RunStore::of(&project.root);
    let run = |run_id: String| {
        let journal = store.journal_of(&run_id).ok().and_then(|path| path.metadata().ok());
        if journal.is_some_and(|stat| stat.len() > MAX_LISTED_BYTES) {
            return Ok(RunSummary { run_id, profile: None, status: None, standing: Standing::unread() });
        }
        let (standing, history) = match studio.history_of(&project, &run_id) {
            Ok(history) => match store.verify_values(&run_id) {
                Ok(_) => (studio.standing(&project, &history)?, Some(history)),
                Err(problem) => (Standing::of_flawed(&store, &run_id, &problem), Some(history)),
            },
            Err(problem) => (Standing::of_flawed(&store, &run_id, &problem), None),
        };
        let status = history.as_ref().map(status_of);
        Ok(RunSummary { run_id, profile: history.map(|history| history.start.profile), status, standing })
    };
    let ids = studio.database.runs(project.row.id, selection.before.as_deref(), limit + 1)?;
    Ok(Page::of(ids.into_iter().map(run).collect::<Result<_>>()?, limit, |run| run.run_id.clone()))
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

pub(super) fn timeline(
    studio: &Arc<Studio>,
    RunPath { project, run_id }: RunPath,
    RecordWindow { from }: RecordWindow,
) -> Result<Timeline> {
    let project = studio.project(&project)?;
    let mut records = Vec::new();
    let (verdict, history) = studio.verified(&project, &run_id, |record| {
        if record.seq >= from && record.seq - from < MAX_RECORDS {
            records.push(TimelineEntry { text: record.event.describe(), record: record.clone() });
        }
    })?;
    let store = RunStore::of(&project.root);
    let invocations = studio.invocations(project.row.id, &run_id)?;
    let stored = invocations.iter().find_map(|command| command.metadata.get("budgets"));
    let stored = stored.and_then(|budgets| serde_json::from_value(budgets.clone()).ok());
    let standing = studio.standing(&project, &history)?;
    let is_at_rest = standing.state != RunState::Running;
    let values = is_at_rest.then(|| store.verify_values(&run_id));
    let outlook = match &values {
        Some(values) if history.end.is_none() => Some(studio.outlook(&project, &history, values)),
        _ => None,
    };
    let values = values.transpose();
    let unsettled: Vec<_> = history.steps_that(|stage| *stage == CallStage::Started).collect();
    let to_settle = |step: &usize| UnsettledCall {
        call_id: history.call_id(*step),
        reference: history.steps[*step].reference.clone(),
        input: unsettled_input(&store, &history, *step).map(|input| input.get().into()),
    };
    let is_readable = !history.is_purged && values.is_ok();
    Ok(Timeline {
        profile: history.start.profile.clone(),
        status: status_of(&history),
        command: invocations.iter().find(|command| command.status == CommandStatus::Running).map(|command| command.id),
        usage: RunUsage::of(&history),
        budgets: stored.or_else(|| RunPlan::budgets_of(&project.root, &history.start)),
        approval: if is_readable { waiting(&project, &history, outlook.clone().unwrap_or_default())? } else { None },
        unsettled: unsettled.iter().map(|step| history.call_id(*step)).collect(),
        to_settle: if is_at_rest { unsettled.iter().map(to_settle).collect() } else { Vec::new() },
        values: values.clone().ok().flatten(),
        values_problem: values.err(),
        run_id,
        standing,
        outlook,
        verdict,
        records,
    })
}

pub(super) fn input(studio: &Arc<Studio>, RunPath { project, run_id }: RunPath, _: Nothing) -> Result<RunResult> {
    let project = studio.project(&project)?;
    let history = studio.history_of(&project, &run_id)?;
    Ok(RunResult { value: RunStore::of(&project.root).values(&history)?.get(&history.start.input)?.get().into() })
}

pub(super) fn result(studio: &Arc<Studio>, RunPath { project, run_id }: RunPath, _: Nothing) -> Result<RunResult> {
    let project = studio.project(&project)?;
    let history = studio.history_of(&project, &run_id)?;
    let Some(StoredOutcome::Value(digest)) = history.outcome() else {
        return Err(StudioCode::NotFound.because("this run has not ended with a value", "Its timeline says why."));
    };
    Ok(RunResult { value: RunStore::of(&project.root).values(&history)?.get(digest)?.get().into() })
}
