//! One command in a lasting sandbox. A task follows it to its end, whether or not anybody waits for it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use nix::errno::Errno;
use serde::Serialize;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use touba_frames::{Exit, Polled, Request, Spawn, TerminalSize, Wiring};

use super::link::{misbehaved, stalled};
use super::output::{Output, READERS_PATIENCE, Unread};
use super::{LastingError, LastingResult, LastingSandbox, Shared};
use crate::NetworkProblem;
use crate::timer::expired;

/// How long the agent may take to end a command. After that, the whole sandbox is ended.
const TIME_TO_KILL: Duration = Duration::from_secs(5);
/// After so long with no more output, the last word is given to the reader. It may be a prompt, or the echo of a key.
const PAUSE: Duration = Duration::from_millis(30);
/// A shell reports death by a signal as this, plus the signal's number.
const SIGNALLED: i32 = 128;

/// How a command ended, and what it printed.
#[derive(Serialize)]
pub struct CommandResult {
    pub exit_code: i32,
    pub signal: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub timed_out: bool,
    /// Whether the middle of either stream was cut out.
    pub truncated: bool,
    /// The hosts that were refused or failed since the last result.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub network_problems: Vec<NetworkProblem>,
}

pub struct Process {
    shared: Arc<Shared>,
    number: u64,
    state: watch::Sender<State>,
}

struct State {
    /// This is known once the agent has started it.
    pid: Option<u32>,
    output: Output,
    /// Why it is being killed, if it is.
    killing: Option<Killing>,
    end: Option<LastingResult<Arc<CommandResult>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Killing {
    AtItsTimeout,
    OnRequest,
}

impl LastingSandbox {
    /// Starts a command. What it prints is kept for [`Process::read`] unless its input is closed from the start.
    pub fn spawn(&self, command: Spawn, input: Vec<u8>, timeout: Option<Duration>) -> Arc<Process> {
        Process::start(&self.shared, command, input, timeout, None)
    }
}

impl Process {
    /// `channel` gets what the command writes to its channel, after the output that came with that has been kept.
    pub(super) fn start(
        shared: &Arc<Shared>,
        command: Spawn,
        input: Vec<u8>,
        timeout: Option<Duration>,
        channel: Option<mpsc::Sender<Vec<u8>>>,
    ) -> Arc<Self> {
        let mut output = Output::new(shared.bounds.output_bytes, &shared.redactor);
        if matches!(command.wiring, Wiring::OpenInput | Wiring::Terminal(_)) {
            output.expect_a_reader(READERS_PATIENCE);
        }
        let process = Arc::new(Self {
            shared: shared.clone(),
            number: shared.processes.fetch_add(1, Ordering::Relaxed),
            state: watch::Sender::new(State { pid: None, output, killing: None, end: None }),
        });
        let (this, is_a_command) = (process.clone(), channel.is_none());
        tokio::spawn(async move {
            // These begin in this order, and the first poll does not wait for the reply to the start.
            let follow = async { tokio::try_join!(biased; this.spawn(command, input), this.relay(channel)) };
            let exit = tokio::select! {
                biased;
                followed = follow => followed.map(|((), exit)| exit),
                error = this.kill_when_due(timeout) => Err(error),
            };
            // The interpreter's go to its cell.
            let problems = if is_a_command { this.shared.take_network_problems() } else { Vec::new() };
            this.state.send_modify(|state| state.end = Some(exit.map(|exit| Arc::new(state.result(exit, problems)))));
        });
        process
    }

    /// Gives the process's id inside the sandbox, once it has started.
    pub async fn pid(&self) -> LastingResult<u32> {
        self.until(|state| state.pid.is_some() || state.end.is_some()).await;
        let pid = self.state.borrow().pid;
        match pid {
            Some(pid) => Ok(pid),
            None => self.wait().await.map(|_| 0),
        }
    }

    pub async fn wait(&self) -> LastingResult<Arc<CommandResult>> {
        self.with_output(Output::note_a_waiter);
        self.until(|state| state.end.is_some()).await;
        self.state.borrow().end.clone().expect("it has ended")
    }

    pub fn has_ended(&self) -> bool {
        self.state.borrow().end.is_some()
    }

    /// Waits until there is output, and takes it. It is empty only once the process has ended.
    pub async fn read(&self) -> LastingResult<Unread> {
        let is_ready = |state: &State| state.output.has_unread() || state.end.is_some();
        loop {
            self.until(|state| is_ready(state) || state.output.has_a_last_word()).await;
            if crate::within(PAUSE, self.until(is_ready)).await.is_none() {
                self.with_output(Output::release_last_words);
            }
            let unread = self.with_output(Output::take_unread);
            if !unread.is_empty() {
                return Ok(unread);
            }
            if self.has_ended() {
                return self.wait().await.map(|_| unread);
            }
        }
    }

    /// Says that nobody will read, so that the process is never held back.
    pub fn forgo_reading(&self) {
        self.with_output(Output::expect_no_reader);
    }

    /// Says that all will be read, so that the process waits for its reader however long that takes.
    pub fn promise_to_read(&self) {
        self.with_output(|output| output.expect_a_reader(self.shared.bounds.timeout));
    }

    /// Returns once the process has taken the bytes. With `is_last`, its input then ends.
    pub async fn write(&self, bytes: Vec<u8>, is_last: bool) -> LastingResult<()> {
        match self.shared.link.tell(Request::Input { process: self.number, is_last }, bytes).await {
            Err(LastingError::Os(Errno::ESRCH)) => Err(LastingError::Os(Errno::EPIPE)),
            written => written,
        }
    }

    /// Sends a signal to the process's group, unless it has ended.
    pub async fn signal(&self, number: i32) -> LastingResult<()> {
        self.unless_ended(Request::Signal { process: self.number, number }).await
    }

    pub async fn resize(&self, size: TerminalSize) -> LastingResult<()> {
        self.unless_ended(Request::Resize(self.number, size)).await
    }

    /// Has the process killed with its descendants. If the agent does not do that, the sandbox ends.
    pub fn kill(&self) {
        self.begin_killing(Killing::OnRequest);
    }

    pub(super) fn with_output<T>(&self, change: impl FnOnce(&mut Output) -> T) -> T {
        let mut result = None;
        self.state.send_modify(|state| result = Some(change(&mut state.output)));
        result.expect("it has just been made")
    }

    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        let _ = self.state.subscribe().wait_for(holds).await;
    }

    async fn unless_ended(&self, request: Request) -> LastingResult<()> {
        match self.shared.link.tell(request, Vec::new()).await {
            Err(LastingError::Os(Errno::ESRCH)) => Ok(()),
            told => told,
        }
    }

    async fn spawn(&self, command: Spawn, input: Vec<u8>) -> LastingResult<()> {
        let (pid, _) = self.shared.link.ask(Request::Spawn(self.number, command), input).await?;
        self.state.send_modify(|state| state.pid = Some(pid));
        Ok(())
    }

    /// Fetches the process's output until it has exited.
    async fn relay(&self, channel: Option<mpsc::Sender<Vec<u8>>>) -> LastingResult<Exit> {
        let link = &self.shared.link;
        loop {
            let (polled, data): (Polled, _) = match link.ask(Request::Poll(self.number), Vec::new()).await {
                // A poll fails only for a process that has not started. Otherwise the agent could leave it running.
                Err(LastingError::Os(_)) if self.state.borrow().pid.is_some() => {
                    return Err(link.fail(misbehaved()).await);
                }
                reply => reply?,
            };
            let Ok(parts) = polled.split(&data) else { return Err(link.fail(misbehaved()).await) };
            self.with_output(|output| output.push(parts.stdout, parts.stderr));
            if let Some(channel) = &channel
                && !parts.channel.is_empty()
            {
                // Nobody listens to an interpreter that is being killed.
                let _ = channel.send(parts.channel.into()).await;
            }
            if let Some(exit) = polled.exit {
                return Ok(exit);
            }
            self.until_there_is_room().await;
        }
    }

    async fn until_there_is_room(&self) {
        let Some(until) = self.state.borrow().output.held_back_until() else { return };
        tokio::select! {
            () = self.until(|state| state.output.held_back_until().is_none()) => {}
            () = sleep_until(until) => {}
        }
    }

    fn begin_killing(&self, reason: Killing) {
        self.state.send_modify(|state| {
            state.killing.get_or_insert(reason);
            state.output.stop_holding_back();
        });
    }

    /// Kills the process at its timeout or on request. This returns only if that fails, and the sandbox has ended.
    async fn kill_when_due(&self, timeout: Option<Duration>) -> LastingError {
        // The sandbox ends before a longer timeout could.
        let deadline = Instant::now() + timeout.unwrap_or(Duration::MAX).min(self.shared.bounds.timeout);
        tokio::select! {
            () = expired(deadline), if timeout.is_some() => self.begin_killing(Killing::AtItsTimeout),
            () = self.until(|state| state.killing.is_some()) => {}
        }
        let ask = async {
            let _ = self.shared.link.tell(Request::Kill(self.number), Vec::new()).await;
            std::future::pending::<()>().await;
        };
        crate::within(TIME_TO_KILL, ask).await;
        self.shared.link.fail(stalled()).await
    }
}

impl State {
    fn result(&mut self, exit: Exit, network_problems: Vec<NetworkProblem>) -> CommandResult {
        let (exit_code, signal) = match exit {
            Exit::Code(code) => (code.into(), None),
            Exit::Signal(number) => (SIGNALLED + i32::from(number), Some(number.into())),
        };
        let [stdout, stderr] = self.output.take_transcripts();
        CommandResult {
            exit_code,
            signal,
            // It may have exited in time, while its output waited for a slow reader.
            timed_out: self.killing == Some(Killing::AtItsTimeout) && signal == Some(libc::SIGKILL),
            truncated: stdout.is_cut || stderr.is_cut,
            stdout: stdout.text,
            stderr: stderr.text,
            network_problems,
        }
    }
}
