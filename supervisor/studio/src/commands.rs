//! Starts each command as a worker process, and stores what it reports.
//!
//! A worker ends when its input closes. That is how it is cancelled, and how it hears that Studio has died.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::sync::{OwnedRwLockWriteGuard, watch};
use touba_base::text::printable;
use touba_base::{Result, StudioCode};
use touba_engine::exhausted;

use crate::database::{Command, Filter, Metadata, Status};
use crate::order::{Kind, Order};
use crate::settings::TOKEN_VARIABLES;
use crate::studio::{Studio, locked};
use crate::worker::{Message, Task, VERSION, WORKER_COMMAND};

const MAX_RUNNING: usize = 8;
const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// Lines that come within this time are stored together.
const BATCH: Duration = Duration::from_millis(50);
/// A worker that has not ended so long after it was told to is killed, and its sandboxes go with it.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Running {
    /// By command. Each can be told why it is to stop.
    stops: HashMap<i64, watch::Sender<Option<Status>>>,
    is_closed: bool,
}

/// A command as far as its worker has reported it.
struct Progress {
    command: Command,
    /// Its id and directory.
    project: Option<(i64, PathBuf)>,
    head: Option<(u64, String)>,
    unstored: String,
    output_bytes: usize,
    end: Option<Status>,
}

impl Studio {
    /// The command is stored before its worker is told what to do. Call this on one of the runtime's threads.
    pub fn start(self: &Arc<Self>, order: Order) -> Result<i64> {
        order.check()?;
        let project = order.project.as_deref().map(|slug| self.project(slug)).transpose()?;
        let project_id = project.as_ref().map(|project| project.row.id);
        if order.command == Kind::Author && self.settings.author.is_none() {
            let hint = "Start Studio with `--author-policy FILE -- PROGRAM ARGS…`.";
            return Err(StudioCode::AuthorMissing.because("no author is configured", hint));
        }
        let alone = project_id.filter(|_| order.command.needs_the_project_alone());
        let turn = alone.map(|id| self.turn_alone(id)).transpose()?;
        // With the turn held, nothing that Studio does can change the project after this check.
        if let Some(project) = &project {
            self.check_as_shown(project, &order)?;
        }
        let mut command = Command {
            id: 0,
            project: order.project.clone(),
            command: order.command,
            status: Status::Running,
            run_id: order.run_id.clone(),
            started_at: touba_records::now(),
            duration_ms: None,
            metadata: self.masked_metadata(order.metadata()),
        };
        let task = Task {
            version: VERSION.into(),
            known_head: project_id
                .zip(order.run_id.as_deref())
                .map(|(id, run)| self.database.head(id, run))
                .transpose()?
                .flatten(),
            project: project.as_ref().map(|project| project.root.clone()),
            data: self.settings.data.clone(),
            allowance: self.settings.allowance.clone(),
            signing_key: self.settings.signing_key.clone().map(|(path, _)| path),
            author: self.settings.author.clone(),
            order,
        };
        let task = serde_json::to_vec(&task).map_err(exhausted)?;

        let mut running = locked(&self.running);
        if running.is_closed || running.stops.len() >= MAX_RUNNING {
            let message = format!("Studio is stopping, or has {MAX_RUNNING} commands running, which is the limit");
            return Err(StudioCode::Busy.because(message, "Wait for one to end, or cancel one."));
        }
        let (worker, (stop, stopped)) = (spawn()?, watch::channel(None));
        command.id = self.database.add_command(project_id, &command)?;
        let id = command.id;
        running.stops.insert(id, stop);
        let project = project.map(|project| (project.row.id, project.root));
        let progress = Progress { command, project, head: None, unstored: String::new(), output_bytes: 0, end: None };
        tokio::spawn(self.clone().follow(worker, task, stopped, progress, turn));
        Ok(id)
    }

    pub fn commands(&self, filter: &Filter) -> Result<Vec<Command>> {
        let (running, mut commands) = (locked(&self.running), self.database.commands(filter)?);
        // A full disk can keep a command's end from being stored.
        let is_lost =
            |command: &&mut Command| command.status == Status::Running && !running.stops.contains_key(&command.id);
        commands.iter_mut().filter(is_lost).for_each(|command| command.status = Status::Interrupted);
        Ok(commands)
    }

    /// One that has ended stays as it is.
    pub fn cancel(&self, id: i64) {
        locked(&self.running).stops.get(&id).inspect(|stop| _ = stop.send(Some(Status::Cancelled)));
    }

    /// Returns when the end of each has been stored.
    pub async fn interrupt_all(&self) {
        let stops: Vec<_> = {
            let mut running = locked(&self.running);
            running.is_closed = true;
            running.stops.values().cloned().collect()
        };
        stops.iter().for_each(|stop| _ = stop.send(Some(Status::Interrupted)));
        for stop in stops {
            stop.closed().await;
        }
    }

    async fn follow(
        self: Arc<Self>,
        mut worker: Child,
        task: Vec<u8>,
        mut stopped: watch::Receiver<Option<Status>>,
        mut progress: Progress,
        turn: Option<OwnedRwLockWriteGuard<()>>,
    ) {
        let (began, mut input) = (Instant::now(), worker.stdin.take().expect("it is a pipe"));
        let mut lines = BufReader::new(worker.stdout.take().expect("it is a pipe")).lines();
        let tell = async {
            let _ = input.write_all(&[&task, &b"\n"[..]].concat()).await;
            let _ = stopped.changed().await;
            drop(input);
            tokio::time::sleep(GRACE).await;
        };
        let listen = async {
            let mut due = None;
            loop {
                let wait = tokio::time::sleep_until(due.unwrap_or_else(tokio::time::Instant::now));
                tokio::select! {
                    biased;
                    () = wait, if due.is_some() => due = (self.store(&mut progress), None).1,
                    line = lines.next_line() => {
                        let Ok(Some(line)) = line else { break };
                        serde_json::from_str(&line).into_iter().for_each(|message| self.hear(&mut progress, message));
                        due.get_or_insert(tokio::time::Instant::now() + BATCH);
                    }
                }
            }
        };
        tokio::select! {
            () = tell => drop(worker.start_kill()),
            () = listen => {}
        }
        let exit = worker.wait().await;

        let status = match (progress.end, *stopped.borrow()) {
            (None | Some(Status::Cancelled), Some(reason)) => reason,
            (Some(status), _) => status,
            (None, None) => {
                let how = exit.map_or_else(|error| error.to_string(), |status| status.to_string());
                let hint = "Find out what killed it. A run can be resumed.";
                let problem =
                    StudioCode::WorkerLost.because(format!("the command ended without a result ({how})"), hint);
                self.hear(&mut progress, Message::Text(problem.to_string()));
                progress.command.metadata.insert("error".into(), json!(problem));
                Status::Failed
            }
        };
        (progress.command.status, progress.command.duration_ms) = (status, Some(began.elapsed().as_millis() as i64));
        // Whoever sees that it has ended may start the next.
        drop(turn);
        self.store(&mut progress);
        locked(&self.running).stops.remove(&progress.command.id);
        // So that the next look at the list need not.
        if let Some((id, root)) = progress.project.filter(|_| progress.command.command == Kind::Run) {
            let studio = self.clone();
            tokio::task::spawn_blocking(move || studio.index_runs(id, &root));
        }
    }

    fn hear(&self, progress: &mut Progress, message: Message) {
        match message {
            Message::Text(text) => self.settings.redactor.text(&text).lines().for_each(|line| progress.add(line)),
            Message::Head(records, head) => progress.head = Some((records, head)),
            Message::Run(run_id) => progress.command.run_id = Some(run_id),
            Message::Found(metadata) => progress.command.metadata.extend(self.masked_metadata(metadata)),
            Message::End(status) => progress.end = Some(status),
        }
    }

    /// What cannot be stored now is tried again with the next. No record is shown before its hash is kept.
    fn store(&self, Progress { command, project, head, unstored, .. }: &mut Progress) {
        let advanced = match (&project, &command.run_id, &head) {
            (Some((project, _)), Some(run_id), Some((records, head))) => {
                self.database.advance_head(*project, run_id, *records, head)
            }
            _ => Ok(()),
        };
        if advanced.and_then(|()| self.database.update_command(command, unstored)).is_ok() {
            unstored.clear();
        }
    }

    fn masked_metadata(&self, metadata: Metadata) -> Metadata {
        serde_json::from_value(self.masked(metadata.into())).unwrap_or_default()
    }
}

impl Progress {
    fn add(&mut self, line: &str) {
        let Some(room) = MAX_OUTPUT_BYTES.checked_sub(self.output_bytes) else { return };
        let mut line = line.split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n";
        self.output_bytes += line.len();
        if line.len() > room {
            line.replace_range(line.floor_char_boundary(room).., "\n… The rest is cut: the limit is 1 MiB.\n");
        }
        self.unstored += &line;
    }
}

fn spawn() -> Result<Child> {
    let mut command = tokio::process::Command::new(touba_engine::own_program()?);
    // In a group of its own, it does not get the terminal's Ctrl-C before Studio has noted why it ends.
    command.arg(WORKER_COMMAND).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
    TOKEN_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
    command.spawn().map_err(exhausted)
}
