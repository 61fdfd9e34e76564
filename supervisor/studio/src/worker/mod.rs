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

use crate::database::{Metadata, Status};
use crate::fence::fence_around;
use crate::order::{Kind, Order};

pub(crate) use self::author::Author;

/// The hidden command of the calling program that must lead to [`work`].
pub const WORKER_COMMAND: &str = "studio-worker";
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub(crate) struct Task {
    pub version: String,
    pub order: Order,
    /// A real path.
    pub project: Option<PathBuf>,
    pub data: PathBuf,
    pub allowance: Allowance,
    pub signing_key: Option<PathBuf>,
    pub author: Option<Author>,
    pub known_head: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// It is not split into lines before it has been redacted, since a secret may have several.
    Text(String),
    Run(String),
    /// How many records the run's journal has, and the SHA-256 of the last.
    Head(u64, String),
    Found(Metadata),
    End(Status),
}

/// If nobody listens any more, the input has closed too.
fn send(message: &Message) {
    let _ = writeln!(io::stdout().lock(), "{}", json!(message));
}

fn say(text: impl AsRef<str>) {
    send(&Message::Text(text.as_ref().into()));
}

fn found(key: &str, value: impl Serialize) {
    send(&Message::Found([(key.into(), json!(value))].into_iter().collect()));
}

fn report(problem: &Problem) {
    say(format!("{problem}\n  hint: {}", problem.hint));
    found("error", problem);
}

fn status_of(is_ok: bool) -> Status {
    if is_ok { Status::Succeeded } else { Status::Failed }
}

/// `contracts` are what an author is told, by name.
pub async fn work(contracts: &[(&str, &str)], mut signals: Interrupts) {
    let mut line = String::new();
    let task = io::stdin().lock().read_line(&mut line).ok().and_then(|_| serde_json::from_str::<Task>(&line).ok());
    let Some(task) = task.filter(|task| task.version == VERSION) else { return };
    let cancel = CancellationToken::new();
    let [on_close, on_a_signal] = [cancel.clone(), cancel.clone()];
    std::thread::spawn(move || (io::copy(&mut io::stdin(), &mut io::sink()), on_close.cancel()));
    tokio::spawn(async move { signals.recv().await.map(|_| on_a_signal.cancel()) });

    let status = match carry_out(task, contracts, &cancel).await {
        Ok(Status::Failed) | Err(_) if cancel.is_cancelled() => Status::Cancelled,
        Ok(status) => status,
        Err(problem) => {
            report(&problem);
            let is_refusal = problem.is(StudioCode::RightNotAllowed) || matches!(problem.code, Code::Refusal(_));
            if is_refusal { Status::Refused } else { Status::Failed }
        }
    };
    send(&Message::End(status));
}

async fn carry_out(task: Task, contracts: &[(&str, &str)], cancel: &CancellationToken) -> Result<Status> {
    let fence = fence_around(task.project.clone().unwrap_or_default(), task.allowance.clone());
    match task.order.command {
        Kind::Probe => Ok(cancel.run_until_cancelled(probe()).await.unwrap_or(Status::Cancelled)),
        Kind::Prepare => abandonable(cancel, move || project::prepare(&fence, task.order.profile.as_deref())).await,
        Kind::Gates => project::gates(&fence.project, task.order.gate, cancel).await,
        Kind::Run => run::run(task, fence, cancel).await,
        Kind::Verify => abandonable(cancel, move || run::verify_aloud(&task, &fence.project)).await,
        Kind::Replay => run::replay(&task, fence, cancel).await,
        Kind::Author => author::ask(task, &fence.project, contracts, cancel).await,
    }
}

/// For work that cannot be told to stop, and that is safe to end with the process at any point.
async fn abandonable(
    cancel: &CancellationToken,
    work: impl FnOnce() -> Result<Status> + Send + 'static,
) -> Result<Status> {
    let done = cancel.run_until_cancelled(tokio::task::spawn_blocking(work)).await;
    done.map_or(Ok(Status::Cancelled), |done| done.map_err(touba_engine::exhausted)?)
}

async fn probe() -> Status {
    let report = touba_engine::probe::probe().await;
    for check in &report.checks {
        say(format!("{:<6}{}: {}", if check.ok { "ok" } else { "FAIL" }, check.name, check.detail));
        check.remedy.iter().for_each(|remedy| say(format!("      remedy: {remedy}")));
    }
    found("probe", &report);
    status_of(report.available)
}
