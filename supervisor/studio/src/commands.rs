//! Starts each command as a worker process, and stores what it reports.
//!
//! A worker ends when its input closes. That is how it is cancelled, and how it hears that Studio has died.

use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::sync::{OwnedRwLockWriteGuard, watch};
use touba_base::text::printable;
use touba_base::{Problem, Result, StudioCode};

use crate::database::{CommandFilter, CommandStatus, StoredCommand};
use crate::journals::KnownOfRun;
use crate::locked;
use crate::projects::CheckedProject;
use crate::request::{CommandKind, CommandRequest, Metadata};
use crate::settings::TOKEN_VARIABLES;
use crate::studio::Studio;
use crate::worker::{JournalHead, Task, VERSION, WORKER_COMMAND, WorkerMessage};

const MAX_RUNNING: usize = 8;
const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// Lines that come within this time are stored together.
const BATCH: Duration = Duration::from_millis(50);
/// A worker that has not ended so long after it was told to is killed, and its sandboxes go with it.
const GRACE: Duration = Duration::from_secs(5);

/// A command as far as its worker has reported it.
struct Progress {
    command: StoredCommand,
    /// The project that it works on.
    project: Option<CheckedProject>,
    /// How far its run's journal has come.
    head: Option<JournalHead>,
    /// Output that is not in the database yet.
    unstored: String,
    output_bytes: usize,
    end: Option<CommandStatus>,
}

impl Studio {
    /// Starts a command, and gives its id. It is stored before its worker is told what to do. Call this on one of the
    /// runtime's threads.
    pub fn start(self: &Arc<Self>, request: CommandRequest) -> Result<i64> {
        request.check()?;
        let project = request.project.as_deref().map(|slug| self.project(slug)).transpose()?;
        let project_id = project.as_ref().map(|project| project.row.id);
        if request.command == CommandKind::Author && self.settings.author.is_none() {
            let hint = "Start Studio with `--author-policy FILE -- PROGRAM ARGS…`.";
            return Err(StudioCode::AuthorMissing.because("no author is configured", hint));
        }
        let turn = match project_id {
            Some(id) if request.command.needs_the_project_alone() => Some(self.turn_alone(id)?),
            _ => None,
        };
        // With the turn held, nothing that Studio does can change the project after this check.
        if let Some(project) = &project {
            self.check_as_shown(project, &request)?;
        }
        let mut command = StoredCommand {
            id: 0,
            project: request.project.clone(),
            command: request.command,
            status: CommandStatus::Running,
            run_id: request.run_id.clone(),
            started_at: touba_records::now(),
            duration_ms: None,
            metadata: self.masked_metadata(request.metadata()),
        };
        let known = match (project_id, &request.run_id) {
            (Some(project), Some(run_id)) => self.database.known_of_run(project, run_id)?,
            _ => KnownOfRun::default(),
        };
        let task = Task {
            version: VERSION.into(),
            known,
            project: project.as_ref().map(|project| project.root.clone()),
            data: self.settings.data.clone(),
            allowance: self.settings.allowance.clone(),
            signing_key: self.settings.signing_key.as_ref().map(|key| key.path.clone()),
            author: self.settings.author.clone(),
            request,
        };
        let task = serde_json::to_vec(&task).map_err(Problem::exhausted)?;

        let mut running = locked(&self.running);
        if running.is_closed || running.stops.len() >= MAX_RUNNING {
            let message = format!("Studio is stopping, or has {MAX_RUNNING} commands running, which is the limit");
            return Err(StudioCode::Busy.because(message, "Wait for one to end, or cancel one."));
        }
        let worker = spawn()?;
        let (stop, stopped) = watch::channel(None);
        command.id = self.database.add_command(project_id, &command)?;
        let id = command.id;
        running.stops.insert(id, stop);
        let progress = Progress { command, project, head: None, unstored: String::new(), output_bytes: 0, end: None };
        tokio::spawn(self.clone().follow(worker, task, stopped, progress, turn));
        Ok(id)
    }

    /// Lists commands, newest first.
    pub fn commands(&self, filter: &CommandFilter) -> Result<Vec<StoredCommand>> {
        let running = locked(&self.running);
        let mut commands = self.database.commands(filter)?;
        for command in &mut commands {
            // A full disk can keep a command's end from being stored.
            if command.status == CommandStatus::Running && !running.stops.contains_key(&command.id) {
                command.status = CommandStatus::Interrupted;
            }
        }
        Ok(commands)
    }

    /// Lists the commands that began or resumed a run, newest first.
    pub fn invocations(&self, project: i64, run_id: &str) -> Result<Vec<StoredCommand>> {
        self.commands(&CommandFilter {
            project: Some(project),
            command: Some(CommandKind::Run),
            run_id: Some(run_id.into()),
            limit: 200,
            ..CommandFilter::default()
        })
    }

    /// Asks a command to stop. One that has ended stays as it is.
    pub fn cancel(&self, id: i64) {
        if let Some(stop) = locked(&self.running).stops.get(&id) {
            let _ = stop.send(Some(CommandStatus::Cancelled));
        }
    }

    /// Stops every command, and returns when the end of each has been stored.
    pub async fn interrupt_all(&self) {
        let stops: Vec<_> = {
            let mut running = locked(&self.running);
            running.is_closed = true;
            running.stops.values().cloned().collect()
        };
        for stop in &stops {
            let _ = stop.send(Some(CommandStatus::Interrupted));
        }
        for stop in stops {
            stop.closed().await;
        }
    }

    /// Gives a worker its task, and stores what it reports until it has ended.
    async fn follow(
        self: Arc<Self>,
        mut worker: Child,
        task: Vec<u8>,
        mut stopped: watch::Receiver<Option<CommandStatus>>,
        mut progress: Progress,
        turn: Option<OwnedRwLockWriteGuard<()>>,
    ) {
        let began = Instant::now();
        let mut input = worker.stdin.take().expect("it is a pipe");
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
                    () = wait, if due.is_some() => {
                        self.store(&mut progress);
                        due = None;
                    }
                    line = lines.next_line() => {
                        let Ok(Some(line)) = line else { break };
                        if let Ok(message) = serde_json::from_str(&line) {
                            self.hear(&mut progress, message);
                        }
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
            (None | Some(CommandStatus::Cancelled), Some(reason)) => reason,
            (Some(status), _) => status,
            (None, None) => {
                let how = exit.map_or_else(|error| error.to_string(), |status| status.to_string());
                let hint = "Find out what killed it. A run can be resumed.";
                let problem =
                    StudioCode::WorkerLost.because(format!("the command ended without a result ({how})"), hint);
                self.hear(&mut progress, WorkerMessage::Text(problem.to_string()));
                progress.command.metadata.insert("error".into(), json!(problem));
                CommandStatus::Failed
            }
        };
        progress.command.status = status;
        progress.command.duration_ms = Some(began.elapsed().as_millis() as i64);
        // Whoever sees that it has ended may start the next.
        drop(turn);
        self.store(&mut progress);
        locked(&self.running).stops.remove(&progress.command.id);
        // Indexing now spares the next request for the list of runs the wait.
        if progress.command.command == CommandKind::Run
            && let Some(project) = progress.project
        {
            let studio = self.clone();
            tokio::task::spawn_blocking(move || studio.index_runs(project.row.id, &project.root));
        }
    }

    /// Takes in one message of a worker, without its secrets.
    fn hear(&self, progress: &mut Progress, message: WorkerMessage) {
        match message {
            WorkerMessage::Text(text) => {
                for line in self.settings.redactor.text(&text).lines() {
                    progress.add(line);
                }
            }
            WorkerMessage::Head(head) => progress.head = Some(head),
            WorkerMessage::Run(run_id) => progress.command.run_id = Some(run_id),
            WorkerMessage::Found(metadata) => progress.command.metadata.extend(self.masked_metadata(metadata)),
            WorkerMessage::End(status) => progress.end = Some(status),
        }
    }

    /// Stores how a command stands. What cannot be stored now is tried again with the next batch.
    fn store(&self, progress: &mut Progress) {
        // No record is shown before its hash is kept.
        if let (Some(project), Some(run_id), Some(head)) = (&progress.project, &progress.command.run_id, &progress.head)
            && self.database.advance_head(project.row.id, run_id, head).is_err()
        {
            return;
        }
        if self.database.update_command(&progress.command, &progress.unstored).is_ok() {
            progress.unstored.clear();
        }
    }

    fn masked_metadata(&self, metadata: Metadata) -> Metadata {
        serde_json::from_value(self.masked(metadata.into())).unwrap_or_default()
    }
}

impl Progress {
    /// Adds a line of output, made safe to show, as far as there is room.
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
    command.envs(touba_engine::Choice::flags_as_variables());
    for name in TOKEN_VARIABLES {
        command.env_remove(name);
    }
    command.spawn().map_err(Problem::exhausted)
}
