//! The commands `run`, `verify` and `replay`. What they report comes from the journal, which holds no value.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use touba_base::{Code, Problem, Result};
use touba_records::{Record, Store, Verified, random_hex, sha256};
use touba_runs::{Checkpoint, Fence, Options, Plan, Report, Resume};
use touba_tools::{CancellationToken, interrupts_of};

use super::{Message, Task, found, report, say, send};
use crate::database::Status;
use crate::journals::{Verdict, verify};

pub(super) async fn run(task: Task, fence: Fence, cancel: &CancellationToken) -> Result<Status> {
    let (root, store) = (fence.project.clone(), Store::of(&fence.project));
    let shown = task
        .order
        .run_id
        .as_ref()
        .map(|_| verified(&task, &root))
        .transpose()?
        .map_or(0, |verdict| verdict.verified.records);
    let order = task.order;
    let start = order.run_id.as_deref().map(|id| store.start(id)).transpose()?;
    let profile = order.profile.or_else(|| Some(start.as_ref()?.profile.clone())).unwrap_or_default();
    found("profile", &profile);
    // What the run's own record names as its checkpoint could be any path.
    let waiting = Checkpoint::all_in(&root).find(|(_, id)| Some(id) == order.run_id.as_ref());
    let fresh = || store.directory.join(format!("pending-{}.json", random_hex::<8>()));
    let options = Options {
        plan: root.join(Plan::name(&profile)),
        checkpoint: Some(waiting.map_or_else(fresh, |(path, _)| path)),
        input: order.input,
        resume: order.run_id.map(Resume::Id),
        signing_key: task.signing_key.filter(|_| start.is_none_or(|start| start.public_key.is_some())),
        fence: Some(fence),
        ..Options::default()
    };
    let run = match cancel.run_until_cancelled(touba_runs::start(options)).await {
        None => return Ok(Status::Cancelled),
        Some(Err(report)) => return Ok(conclude(*report)),
        Some(Ok(run)) => run,
    };
    let id = run.id();
    send(&Message::Run(id.clone()));
    store
        .start(&id)
        .ok()
        .and_then(|start| Plan::budgets_of(&root, &start))
        .inspect(|budgets| found("budgets", budgets));

    let (mut journal, mut interrupts) = (Follower::of(store.journal_of(&id)?, shown), interrupts_of(cancel));
    let follow = async {
        loop {
            journal.catch_up();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let report = tokio::select! {
        report = run.carry_out(&mut interrupts) => report,
        never = follow => never,
    };
    journal.catch_up();
    Ok(conclude(report))
}

/// The run's value is left out.
fn conclude(
    Report { status, reason, usage, admission, message, hint, error, notes, journal_head, .. }: Report,
) -> Status {
    notes.iter().for_each(|note| say(format!("note: {note}")));
    found("usage", usage);
    found("admission", admission);
    journal_head.inspect(|head| found("journal_head", head));
    let status = match status {
        touba_records::Status::Completed | touba_records::Status::Admitted => return Status::Succeeded,
        touba_records::Status::PendingApproval => return Status::PendingApproval,
        touba_records::Status::Refused => Status::Refused,
        touba_records::Status::Failed => Status::Failed,
    };
    let code = reason.unwrap_or_else(|| Code::Unknown(Default::default()));
    let message = message.unwrap_or_else(|| describe_failure(error));
    let advice = if matches!(code, Code::Failure(_)) {
        "A handler's own messages are never kept. To see them, use `touba call --show-stderr`."
    } else {
        "The entry did not catch this error of a call. The timeline shows which."
    };
    report(&Problem::new(code, message, hint.unwrap_or_else(|| advice.into())));
    status
}

/// Words a handler's failure, which has no message of its own.
fn describe_failure(error: Option<touba_records::CallError>) -> String {
    let mut message = "the run failed".to_owned();
    let Some(error) = error else { return message };
    if let Some(class) = error.class.or(error.reported) {
        message += &format!(" with {class}");
    }
    if let Some(position) = error.position {
        message += &format!(" at {}:{}", position.file, position.line);
    }
    message
}

/// Says each record as the run writes it.
struct Follower {
    lines: Option<BufReader<File>>,
    line: Vec<u8>,
    /// Those before it are an earlier sitting's.
    first: u64,
}

impl Follower {
    fn of(journal: PathBuf, first: u64) -> Self {
        Self { lines: touba_base::files::open_file(journal).ok().map(BufReader::new), line: Vec::new(), first }
    }

    fn catch_up(&mut self) {
        let Some(lines) = &mut self.lines else { return };
        while lines.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            let line = std::mem::take(&mut self.line);
            let Ok(record) = serde_json::from_slice::<Record>(&line) else { continue };
            if record.seq >= self.first {
                // The run syncs each record on this thread, so one that can be read here outlasts a power cut.
                send(&Message::Head(record.seq + 1, sha256(&line[..line.len() - 1])));
                say(record.event.describe());
            }
        }
    }
}

fn verified(task: &Task, root: &Path) -> Result<Verdict> {
    let id = task.order.run_id.as_deref().unwrap_or_default();
    verify(&Store::of(root), id, task.signing_key.as_deref(), task.known_head.as_deref(), |_| {})
}

pub(super) fn verify_aloud(task: &Task, root: &Path) -> Result<Status> {
    let verdict = verified(task, root)?;
    let Verified { records, head, unsigned_records, .. } = &verdict.verified;
    say(format!("ok: {records} records, the last with SHA-256 {head}."));
    say(match verdict.matches_stored_head {
        true => "It has the last record that Studio saw written.",
        false => "Studio has had no part in this run, so it cannot tell whether the journal was put back.",
    });
    say(match unsigned_records {
        None => "No signature was checked.".into(),
        Some(0) => "All records are signed with Studio's key.".into(),
        Some(count) => format!("Studio's key covers all but the last {count}, which people recorded."),
    });
    found("verdict", verdict);
    Ok(Status::Succeeded)
}

pub(super) async fn replay(task: &Task, fence: Fence, cancel: &CancellationToken) -> Result<Status> {
    verified(task, &fence.project)?;
    let (store, run_id) = (Store::of(&fence.project), task.order.run_id.as_deref().unwrap_or_default());
    let replayed = touba_runs::replay(&store, run_id, Some(fence), &mut interrupts_of(cancel)).await?;
    say(replayed.describe());
    found("replay", json!(replayed));
    Ok(Status::Succeeded)
}
