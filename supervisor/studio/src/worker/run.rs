//! The commands `run`, `verify` and `replay`. What they report comes from the journal, which holds no value.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use touba_base::{Code, Problem, Result};
use touba_records::{CallError, Record, RunStore, Verified, random_hex};
use touba_runs::{Checkpoint, Fence, Resume, Run, RunOptions, RunPlan, RunReport};
use touba_tools::{CancellationToken, interrupts_of};

use super::{JournalHead, Task, WorkerMessage, found, report, say, say_notes, send};
use crate::database::CommandStatus;
use crate::journals::{JournalVerdict, verify};
use crate::run_state::describe_failure;

/// Begins or resumes a run, and reports its records as they are written.
pub(super) async fn run(task: Task, fence: Fence, cancel: &CancellationToken) -> Result<CommandStatus> {
    let root = fence.project.clone();
    let store = RunStore::of(&root);
    let checked = if task.request.run_id.is_some() { Some(verified(&task, &root)?.verified) } else { None };
    let request = task.request;
    let start = request.run_id.as_deref().map(|id| store.start(id)).transpose()?;
    if start.as_ref().is_some_and(|start| start.driver.is_some()) {
        let message = "another program drives this run, and the project's entry would not repeat its calls";
        return Err(touba_base::RunCode::ReplayDiverged.because(message, "Resume it there, or close it."));
    }
    let profile = request.profile.or_else(|| Some(start.as_ref()?.profile.clone())).unwrap_or_default();
    found("profile", &profile);
    // What the run's own record names as its checkpoint could be any path.
    let waiting = Checkpoint::all_in(&root).into_iter().find(|(_, id)| Some(id) == request.run_id.as_ref());
    let fresh = || store.directory.join(format!("pending-{}.json", random_hex::<8>()));
    // A run that was begun without a key goes on without one.
    let is_signed = start.is_none_or(|start| start.public_key.is_some());
    let options = RunOptions {
        plan: root.join(RunPlan::name(&profile)),
        checkpoint: Some(waiting.map_or_else(fresh, |(path, _)| path)),
        input: request.input,
        resume: request.run_id.map(Resume::Id),
        checked_head: checked.as_ref().map(|checked| checked.head.clone()),
        signing_key: if is_signed { task.signing_key } else { None },
        fence: Some(fence),
        ..RunOptions::default()
    };
    let run = match cancel.run_until_cancelled(touba_runs::start(options)).await {
        None => return Ok(CommandStatus::Cancelled),
        Some(Err(report)) => return Ok(conclude(*report)),
        Some(Ok(run)) => run,
    };
    let id = run.id();
    send(&WorkerMessage::Run(id.clone()));
    if let Ok(start) = store.start(&id)
        && let Some(budgets) = RunPlan::budgets_of(&root, &start)
    {
        found("budgets", budgets);
    }

    let mut journal = Follower::of(store.journal_of(&id)?, checked);
    let mut interrupts = interrupts_of(cancel);
    let follow = async {
        loop {
            journal.catch_up(&run);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let report = tokio::select! {
        report = run.carry_out(&mut interrupts) => report,
        never = follow => never,
    };
    journal.catch_up(&run);
    Ok(conclude(report))
}

/// Reports how a run stands, and gives the command's status. The run's value is left out.
fn conclude(
    RunReport { status, reason, usage, admission, message, hint, error, notes, journal_head, .. }: RunReport,
) -> CommandStatus {
    say_notes(&notes);
    found("usage", usage);
    found("admission", admission);
    if let Some(head) = journal_head {
        found("journal_head", head);
    }
    let status = match status {
        touba_records::RunStatus::Completed | touba_records::RunStatus::Admitted => return CommandStatus::Succeeded,
        touba_records::RunStatus::PendingApproval => return CommandStatus::PendingApproval,
        touba_records::RunStatus::Refused => CommandStatus::Refused,
        touba_records::RunStatus::Failed => CommandStatus::Failed,
    };
    let code = reason.unwrap_or_else(|| Code::Unknown(Default::default()));
    let message = message.unwrap_or_else(|| describe_failure(&error.unwrap_or_else(|| CallError::coded(code.clone()))));
    report(&Problem::new(code, message, hint.unwrap_or_else(|| "Open the run for the next step.".into())));
    status
}

/// Says each record as the run writes it.
struct Follower {
    lines: Option<BufReader<File>>,
    line: Vec<u8>,
    /// The number of the first record to report. Those before it were written before this resume.
    first: u64,
    /// The hash of the last of those earlier records.
    built_on: Option<String>,
    /// How many records the journal had when Studio was last told of its end.
    reported: u64,
}

impl Follower {
    fn of(journal: PathBuf, earlier: Option<Verified>) -> Self {
        let first = earlier.as_ref().map_or(0, |earlier| earlier.records);
        let lines = touba_base::files::open_file(journal).ok().map(BufReader::new);
        Self { lines, line: Vec::new(), first, built_on: earlier.map(|earlier| earlier.head), reported: first }
    }

    fn catch_up(&mut self, run: &Run) {
        // Studio will vouch for this end. So it comes from the run, and not from a file that others can write.
        if let Some(Verified { records, head, .. }) = run.journal_end()
            && records > self.reported
        {
            self.reported = records;
            let head = JournalHead { records, sha256: head, first_seen: self.first, built_on: self.built_on.clone() };
            send(&WorkerMessage::Head(head));
        }
        let Some(lines) = &mut self.lines else { return };
        while lines.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            let line = std::mem::take(&mut self.line);
            if let Ok(record) = serde_json::from_slice::<Record>(&line)
                && record.seq >= self.first
            {
                say(record.event.describe());
            }
        }
    }
}

fn verified(task: &Task, root: &Path) -> Result<JournalVerdict> {
    let id = task.request.run_id.as_deref().unwrap_or_default();
    verify(&RunStore::of(root), id, task.signing_key.as_deref(), &task.known, |_| {})
}

/// Verifies a run's journal, and says what that proves.
pub(super) fn verify_aloud(task: &Task, root: &Path) -> Result<CommandStatus> {
    let verdict = verified(task, root)?;
    let values = RunStore::of(root).verify_values(task.request.run_id.as_deref().unwrap_or_default())?;
    let Verified { records, head, .. } = &verdict.verified;
    say(format!("ok: {records} records, the last with SHA-256 {head}."));
    say(values.describe());
    say(verdict.proof.join("\n"));
    found("verdict", verdict);
    Ok(CommandStatus::Succeeded)
}

pub(super) async fn replay(task: &Task, fence: Fence, cancel: &CancellationToken) -> Result<CommandStatus> {
    verified(task, &fence.project)?;
    let (store, run_id) = (RunStore::of(&fence.project), task.request.run_id.as_deref().unwrap_or_default());
    let replayed = touba_runs::replay(&store, run_id, Some(fence), &mut interrupts_of(cancel)).await?;
    say(replayed.describe());
    found("replay", json!(replayed));
    Ok(CommandStatus::Succeeded)
}
