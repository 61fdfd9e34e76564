//! The commands `run`, `verify` and `replay`. What they report comes from the journal, which holds no value.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use touba_records::{Code, Problem, PublicKey, Record, SigningKey, Store, Verified, random_hex};
use touba_runs::{Checkpoint, Fence, Options, Plan, Report, Resume};
use touba_tools::{CancellationToken, interrupts_of};

use super::{Message, Task, found, report, say, send};
use crate::Result;
use crate::database::Status;

/// A journal that is sound.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Verdict {
    /// With `unsigned_records` only if it was checked against Studio's key.
    #[serde(flatten)]
    verified: Verified,
    /// It still has the last record that Studio saw written. False for a run that Studio has not seen end or pause.
    matches_stored_head: bool,
}

pub(super) async fn run(task: Task, fence: Fence, cancel: &CancellationToken) -> Result<Status> {
    let (root, store, order) = (fence.project.clone(), Store::of(&fence.project), task.order);
    let start = order.run_id.as_deref().map(|id| store.start(id)).transpose()?;
    let profile = order.profile.or_else(|| Some(start.as_ref()?.profile.clone())).unwrap_or_default();
    // What the run's own record names as its checkpoint could be any path.
    let waiting = Checkpoint::all_in(&root).find(|(_, id)| Some(id) == order.run_id.as_ref());
    let fresh = || store.directory.join(format!("pending-{}.json", random_hex::<8>()));
    let mut shown = 0;
    if let Some(id) = &order.run_id {
        shown = verify(&store, id, task.signing_key.as_deref(), task.known_head.as_deref(), |_| {})?.verified.records;
        found("profile", &profile);
    }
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
    let failure = || {
        let error = error.unwrap_or_default();
        let place = error.position.map(|position| format!(" at {}:{}", position.file, position.line));
        let class = error.class.or(error.reported).map(|class| format!(" with {class}"));
        format!("the run failed{}{}", class.unwrap_or_default(), place.unwrap_or_default())
    };
    let code = reason.unwrap_or_default();
    let advice = match code.starts_with("ToolHandler") {
        true => "A handler's own messages are never kept. To see them, use `touba call --show-stderr`.",
        false => "The entry did not catch this error of a call. The timeline shows which.",
    };
    report(&Problem { code, message: message.unwrap_or_else(failure), hint: hint.unwrap_or_else(|| advice.into()) });
    status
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
        Self { lines: File::open(journal).ok().map(BufReader::new), line: Vec::new(), first }
    }

    fn catch_up(&mut self) {
        let Some(lines) = &mut self.lines else { return };
        while lines.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            let record = serde_json::from_slice::<Record>(&std::mem::take(&mut self.line));
            record.iter().filter(|record| record.seq >= self.first).for_each(|record| say(record.event.describe()));
        }
    }
}

/// A run that was begun without a key is checked without one, and so is every run if Studio has none.
pub(crate) fn verify(
    store: &Store,
    run_id: &str,
    signing_key: Option<&Path>,
    known_head: Option<&str>,
    mut visit: impl FnMut(&Record),
) -> Result<Verdict> {
    let is_signed = store.start(run_id)?.public_key.is_some();
    let key = signing_key.filter(|_| is_signed).map(SigningKey::load).transpose()?;
    let mut has_head = false;
    let verified = store.verify(run_id, key.as_ref().map(PublicKey::of).as_ref(), |record| {
        has_head |= known_head == Some(&record.prev);
        visit(record);
    })?;
    let matches_stored_head = has_head || known_head == Some(&verified.head);
    if known_head.is_some() && !matches_stored_head {
        let message = format!("the journal of {run_id} lacks a record that Studio saw: it was rewritten, or put back");
        return Err(
            Code::RunJournalInvalid.because(message, "Do not trust it. Restore it from a copy, if you have one.")
        );
    }
    Ok(Verdict { verified, matches_stored_head })
}

pub(super) fn verify_aloud(task: &Task, root: &Path) -> Result<Status> {
    let (store, id) = (Store::of(root), task.order.run_id.as_deref().unwrap_or_default());
    let verdict = verify(&store, id, task.signing_key.as_deref(), task.known_head.as_deref(), |_| {})?;
    let Verified { records, head, unsigned_records, .. } = &verdict.verified;
    say(format!("ok: {records} records, the last with SHA-256 {head}."));
    say(match verdict.matches_stored_head {
        true => "It has the last record that Studio saw written.",
        false => "Studio did not see this run end or pause, so it cannot tell whether the journal was put back.",
    });
    say(match unsigned_records {
        None => "No signature was checked.".into(),
        Some(0) => "All records are signed with Studio's key.".into(),
        Some(count) => format!("Studio's key covers all but the last {count}, which people recorded."),
    });
    found("verdict", verdict);
    Ok(Status::Succeeded)
}

pub(super) async fn replay(run_id: &str, fence: Fence, cancel: &CancellationToken) -> Result<Status> {
    let store = Store::of(&fence.project);
    let replayed = touba_runs::replay(&store, run_id, Some(fence), &mut interrupts_of(cancel)).await?;
    say(replayed.describe());
    found("replay", json!(replayed));
    Ok(Status::Succeeded)
}
