//! The process that carries out one command: a task on stdin, and messages on stdout, each a line of JSON.

mod author;
mod project;
mod run;

use std::io::{self, BufRead, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::json;
use touba_base::{Code, Problem, Result, StudioCode};
use touba_engine::Interrupts;
use touba_runs::Allowance;
use touba_tools::CancellationToken;

use crate::author::Author;
use crate::database::CommandStatus;
use crate::fence::fence_around;
use crate::journals::KnownOfRun;
use crate::request::{CommandKind, CommandRequest, Metadata};
use crate::wording::for_the_operator;

/// The hidden command of the calling program that must lead to [`work`].
pub const WORKER_COMMAND: &str = "studio-worker";
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// All that a worker is told.
#[derive(Serialize, Deserialize)]
pub(crate) struct Task {
    /// Studio's version. A worker of another does nothing.
    pub version: String,
    pub request: CommandRequest,
    /// The real path of the project's directory.
    pub project: Option<PathBuf>,
    pub data: PathBuf,
    pub allowance: Allowance,
    pub signing_key: Option<PathBuf>,
    pub author: Option<Author>,
    pub known: KnownOfRun,
}

/// One thing that a worker reports.
#[derive(Serialize, Deserialize)]
pub(crate) enum WorkerMessage {
    /// Output. It is not split into lines before it has been redacted, since a secret may have several.
    Text(String),
    /// The id of the run that has begun.
    Run(String),
    /// How far the run's journal has come.
    Head(JournalHead),
    /// More metadata for the command.
    Found(Metadata),
    End(CommandStatus),
}

/// The end of a journal.
#[derive(Serialize, Deserialize)]
pub(crate) struct JournalHead {
    pub records: u64,
    /// The hash of the last record.
    pub sha256: String,
    /// The number of the record from which Studio has watched, this time.
    pub first_seen: u64,
    /// The hash of the record before that one, if there is any.
    pub built_on: Option<String>,
}

/// Sends a message to Studio. If nobody listens any more, the input has closed too.
fn send(message: &WorkerMessage) {
    let _ = writeln!(io::stdout().lock(), "{}", json!(message));
}

/// Adds text to the command's output.
fn say(text: impl AsRef<str>) {
    send(&WorkerMessage::Text(text.as_ref().into()));
}

fn say_notes(notes: &[String]) {
    for note in notes {
        say(format!("note: {}", for_the_operator(note)));
    }
}

/// Adds a key to the command's metadata.
fn found(key: &str, value: impl Serialize) {
    send(&WorkerMessage::Found([(key.into(), json!(value))].into_iter().collect()));
}

fn report(problem: &Problem) {
    let hint =
        if matches!(problem.code, Code::Studio(_)) { problem.hint.clone() } else { for_the_operator(&problem.hint) };
    say(if hint.is_empty() { problem.to_string() } else { format!("{problem}\n  hint: {hint}") });
    found("error", problem);
}

fn status_of(is_ok: bool) -> CommandStatus {
    if is_ok { CommandStatus::Succeeded } else { CommandStatus::Failed }
}

/// Carries out the task on stdin. `contracts` are the schemas that an author is sent, by name.
pub async fn work(contracts: &[(&str, &str)], mut signals: Interrupts) {
    let mut line = String::new();
    let task = io::stdin().lock().read_line(&mut line).ok().and_then(|_| serde_json::from_str::<Task>(&line).ok());
    let Some(task) = task.filter(|task| task.version == VERSION) else { return };
    let cancel = CancellationToken::new();
    let on_close = cancel.clone();
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        on_close.cancel();
    });
    let on_a_signal = cancel.clone();
    tokio::spawn(async move {
        if signals.recv().await.is_some() {
            on_a_signal.cancel();
        }
    });

    let status = match carry_out(task, contracts, &cancel).await {
        Ok(CommandStatus::Failed) | Err(_) if cancel.is_cancelled() => CommandStatus::Cancelled,
        Ok(status) => status,
        Err(problem) => {
            report(&problem);
            let is_refusal = problem.is(StudioCode::RightNotAllowed) || matches!(problem.code, Code::Refusal(_));
            if is_refusal { CommandStatus::Refused } else { CommandStatus::Failed }
        }
    };
    send(&WorkerMessage::End(status));
}

async fn carry_out(task: Task, contracts: &[(&str, &str)], cancel: &CancellationToken) -> Result<CommandStatus> {
    let fence = fence_around(task.project.clone().unwrap_or_default(), task.allowance.clone());
    match task.request.command {
        CommandKind::Probe => Ok(cancel.run_until_cancelled(probe()).await.unwrap_or(CommandStatus::Cancelled)),
        CommandKind::Prepare => {
            abandonable(cancel, move || project::prepare(&fence, task.request.profile.as_deref())).await
        }
        CommandKind::Gates => project::gates(&fence.project, task.request.gate, cancel).await,
        CommandKind::Run => run::run(task, fence, cancel).await,
        CommandKind::Verify => abandonable(cancel, move || run::verify_aloud(&task, &fence.project)).await,
        CommandKind::Replay => run::replay(&task, fence, cancel).await,
        CommandKind::Author => author::ask(task, &fence.project, contracts, cancel).await,
    }
}

/// Runs work that cannot be told to stop, and that is safe to end with the process at any point.
async fn abandonable(
    cancel: &CancellationToken,
    work: impl FnOnce() -> Result<CommandStatus> + Send + 'static,
) -> Result<CommandStatus> {
    let done = cancel.run_until_cancelled(tokio::task::spawn_blocking(work)).await;
    done.map_or(Ok(CommandStatus::Cancelled), |done| done.map_err(touba_base::Problem::exhausted)?)
}

async fn probe() -> CommandStatus {
    let report = touba_engine::probe::probe().await;
    for check in &report.checks {
        say(format!("{:<6}{}: {}", if check.ok { "ok" } else { "FAIL" }, check.name, check.detail));
        if let Some(remedy) = &check.remedy {
            say(format!("      remedy: {remedy}"));
        }
    }
    found("probe", &report);
    status_of(report.available)
}
