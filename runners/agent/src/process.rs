//! One command, from its start until the supervisor has heard of its exit.
//!
//! Its output is read only when the supervisor asks, so a slow reader holds the command back and the agent keeps nothing.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::rc::Rc;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_local;
use touba_base::text;
use touba_frames::{Exit, MAX_CHUNK_BYTES, Polled, Spawn, TerminalSize, Wiring};

use crate::stdio::{End, Stdio};
use crate::{sys, tree};

/// A pipe holds at most this many chunks. What comes after those was written by a process in the background.
const CHUNKS_IN_A_PIPE: usize = 4;
/// What ends the input of a terminal.
const CONTROL_D: u8 = 4;

pub struct Process {
    /// This is 0 if its program could not be run.
    pub pid: u32,
    /// Its terminal, if it has one. This is apart from `input`, which a blocked write holds.
    terminal: Option<OwnedFd>,
    /// Whether its input so far ends inside a line.
    is_within_a_line: Cell<bool>,
    exit: watch::Receiver<Option<Exit>>,
    input: Mutex<Option<End>>,
    outputs: Mutex<Outputs>,
}

struct Outputs {
    /// Its channel, its stdout and its stderr, as long as more can come of them.
    ends: [Option<End>; 3],
    polls_since_exit: usize,
}

impl Process {
    /// Starts a command. A program that cannot be run gives a process that has failed, as it does in a shell.
    pub fn start(command: Spawn, input: Vec<u8>) -> io::Result<Rc<Self>> {
        let Stdio { childs, input: own_input, outputs } = Stdio::new(command.wiring)?;
        let is_on_a_terminal = matches!(command.wiring, Wiring::Terminal(_));
        let terminal = if is_on_a_terminal { Some(own_input.as_fd().try_clone_to_owned()?) } else { None };
        let mut childs_errors = File::from(childs[2].try_clone()?);
        let (exited, exit) = watch::channel(None);
        let [stdin, stdout, stderr] = childs;
        let spawned = prepare(&command)?.stdin(stdin).stdout(stdout).stderr(stderr).spawn();
        let pid = spawned.as_ref().ok().and_then(Child::id).unwrap_or(0);
        match spawned {
            Ok(mut child) => {
                spawn_local(async move { exited.send_replace(Some(exit_of(child.wait().await))) });
            }
            Err(error) => {
                let is_missing = error.kind() == ErrorKind::NotFound;
                let cause = if is_missing { "command not found".into() } else { text::cause(&error) };
                writeln!(childs_errors, "{}: {cause}", text::shorten(&command.arguments[0]))?;
                exited.send_replace(Some(Exit::Code(if is_missing { 127 } else { 126 })));
            }
        }

        let is_last = command.wiring == Wiring::ClosedInput;
        let process = Rc::new(Self {
            pid,
            terminal,
            is_within_a_line: false.into(),
            exit,
            input: Mutex::new(Some(own_input)),
            outputs: Mutex::new(Outputs { ends: outputs, polls_since_exit: 0 }),
        });
        let writer = process.clone();
        spawn_local(async move { writer.write(&input, is_last).await });
        Ok(process)
    }

    pub async fn write(&self, bytes: &[u8], is_last: bool) -> io::Result<()> {
        let mut input = self.input.lock().await;
        let end = input.as_ref().ok_or(Errno::EPIPE)?;
        let write = async {
            end.write_all(bytes).await?;
            if let Some(last) = bytes.last() {
                // The last three are Ctrl-C, Ctrl-D and Ctrl-U.
                self.is_within_a_line.set(!b"\r\n\x03\x04\x15".contains(last));
            }
            if !is_last || self.terminal.is_none() {
                return Ok(());
            }
            // Inside a line, the first only hands that line over.
            end.write_all(if self.is_within_a_line.take() { &[CONTROL_D; 2] } else { &[CONTROL_D] }).await
        };
        // A process in the background may keep the pipe open, and never read it.
        let written = tokio::select! {
            biased;
            written = write => written,
            () = self.until_exited() => Err(Errno::EPIPE.into()),
        };
        if is_last && self.terminal.is_none() {
            *input = None;
        }
        written
    }

    /// Waits for output or for the exit. The exit comes with the last of what was written before it.
    pub async fn poll(&self) -> (Polled, Vec<u8>) {
        let mut outputs = self.outputs.lock().await;
        loop {
            // This is looked at first, so that all that the process wrote is in the pipes by the time they are read.
            let mut exit = *self.exit.borrow();
            let mut output = Vec::new();
            let lengths = outputs.ends.each_mut().map(|end| read_chunk(end, &mut output));
            if exit.is_some() {
                outputs.polls_since_exit += 1;
                if lengths.contains(&MAX_CHUNK_BYTES) && outputs.polls_since_exit < CHUNKS_IN_A_PIPE {
                    exit = None;
                } else {
                    for end in outputs.ends.iter_mut().filter_map(Option::take) {
                        spawn_local(end.discard());
                    }
                }
            }
            if exit.is_some() || !output.is_empty() {
                return (Polled { channel_bytes: lengths[0], stdout_bytes: lengths[1], exit }, output);
            }
            let [channel, stdout, stderr] = outputs.ends.each_ref().map(until_readable);
            tokio::select! {
                () = self.until_exited() => {}
                () = channel => {}
                () = stdout => {}
                () = stderr => {}
            }
        }
    }

    pub fn signal(&self, number: i32) -> io::Result<()> {
        Ok(killpg(self.group()?, Signal::try_from(number)?)?)
    }

    pub fn kill(&self) -> io::Result<()> {
        Ok(tree::kill_tree(self.group()?)?)
    }

    pub fn resize(&self, size: TerminalSize) -> io::Result<()> {
        sys::resize(self.terminal.as_ref().ok_or(Errno::ENOTTY)?.as_fd(), size)
    }

    /// Once the process has been reaped, its id may be another's.
    fn group(&self) -> nix::Result<Pid> {
        if self.exit.borrow().is_some() { Err(Errno::ESRCH) } else { Ok(Pid::from_raw(self.pid as i32)) }
    }

    async fn until_exited(&self) {
        let _ = self.exit.clone().wait_for(Option::is_some).await;
    }
}

/// Gives a command all but its stdio. It fails if the directory cannot be used, which is no fault of the program's.
fn prepare(command: &Spawn) -> io::Result<Command> {
    let (program, arguments) = command.arguments.split_first().ok_or(Errno::EINVAL)?;
    let mut prepared = Command::new(program);
    prepared.args(arguments);
    if let Some(directory) = &command.directory {
        let real = Path::new(directory).join(".").canonicalize()?;
        prepared.env("PWD", &real).current_dir(real);
    }
    if let Wiring::Terminal(_) = command.wiring {
        prepared.env("TERM", std::env::var_os("TERM").unwrap_or("xterm-256color".into()));
        sys::control_own_terminal(&mut prepared);
    } else {
        prepared.process_group(0);
    }
    prepared.envs(&command.variables);
    Ok(prepared)
}

fn exit_of(status: io::Result<ExitStatus>) -> Exit {
    match status.map(|status| (status.code(), status.signal())) {
        Ok((Some(code), _)) => Exit::Code(code as u8),
        Ok((None, Some(signal))) => Exit::Signal(signal as u8),
        Ok((None, None)) | Err(_) => Exit::Signal(libc::SIGKILL as u8),
    }
}

/// Adds a stream's next chunk to `output`, and gives its length. A stream that has ended is dropped.
fn read_chunk(end: &mut Option<End>, output: &mut Vec<u8>) -> usize {
    let before = output.len();
    if end.as_ref().is_some_and(|end| !end.read_into(output)) {
        *end = None;
    }
    output.len() - before
}

async fn until_readable(end: &Option<End>) {
    match end {
        Some(end) => end.until_readable().await,
        None => std::future::pending().await,
    }
}
