//! The commands of a lasting sandbox.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::sandbox::{CHUNK_BYTES, bytes, parts, typed};
use crate::{Cancel, Error, Sandbox};

/// A command that is to be run in a sandbox.
#[derive(Clone)]
pub struct Exec {
    params: Value,
    stdin: Vec<u8>,
    cancel: Option<Cancel>,
}

/// How a command ended. One that fails is a result too.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct CommandResult {
    /// As in a shell: 127 for a missing program, and 128 more than the number of a signal that killed it.
    pub exit_code: i32,
    /// The signal that killed it.
    pub signal: Option<i32>,
    /// What it printed. Bytes that are not UTF-8 become U+FFFD.
    pub stdout: String,
    /// What it printed as errors.
    pub stderr: String,
    /// Whether it was killed at its timeout.
    pub timed_out: bool,
    /// Whether the middle of either stream was cut out.
    pub truncated: bool,
    /// The hosts that were refused or failed since the last result.
    #[serde(default)]
    pub network_problems: Vec<crate::NetworkProblem>,
}

/// What a command or a cell has printed since it was last read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// The bytes of its stdout, or of its terminal.
    pub stdout: Vec<u8>,
    /// The bytes of its stderr.
    pub stderr: Vec<u8>,
}

/// A command that has been started. Dropping this leaves it running.
pub struct Process<'a> {
    sandbox: &'a Sandbox,
    started: Value,
    cancel: Option<Cancel>,
}

pub(crate) fn milliseconds(time: Option<Duration>) -> Value {
    // The server takes a whole number that JSON can hold exactly.
    json!(time.map(|time| time.as_millis().min(1 << 50) as u64))
}

impl Exec {
    /// A line for `sh`.
    pub fn shell(line: &str) -> Self {
        Self { params: json!({"command": line}), stdin: Vec::new(), cancel: None }
    }

    /// A program, and its arguments.
    pub fn program(words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::shell("").with("command", words.into_iter().map(Into::into).collect::<Vec<String>>().into())
    }

    /// Gives it this input. That of [`Sandbox::exec`] then ends, and that of [`Sandbox::spawn`] stays open.
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { stdin: input.into(), ..self }
    }

    /// Starts it in this directory.
    pub fn cwd(self, directory: &str) -> Self {
        self.with("cwd", directory.into())
    }

    /// Adds a variable to the sandbox's own.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.params["env"][name] = value.into();
        self
    }

    /// Has it killed after this time, with its descendants.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with("timeout_ms", milliseconds(Some(timeout)))
    }

    /// Gives it a terminal, for [`Sandbox::spawn`].
    pub fn pty(self, rows: u16, columns: u16) -> Self {
        self.with("pty", json!({"rows": rows, "columns": columns}))
    }

    /// Lets another thread kill it while it is read or waited for.
    pub fn cancel(self, cancel: &Cancel) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    fn with(mut self, key: &str, value: Value) -> Self {
        self.params[key] = value;
        self
    }
}

impl Output {
    pub(crate) fn of(answer: &Value) -> Option<Self> {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| bytes(&answer[name]));
        if stdout.is_empty() && stderr.is_empty() { None } else { Some(Self { stdout, stderr }) }
    }
}

impl Sandbox {
    /// Runs a command to its end. What it leaves in the background goes on.
    pub fn exec(&self, mut command: Exec) -> Result<CommandResult, Error> {
        let input = std::mem::take(&mut command.stdin);
        if input.len() <= CHUNK_BYTES {
            let Exec { params, cancel, .. } = command.with("stdin", json!(parts(&input).next()));
            return typed(self.ask("exec", params, cancel.as_ref())?);
        }
        let process = self.spawn(command.with("stream", false.into()))?;
        // It need not read its input.
        let _ = process.write(&input).and_then(|()| process.end_input());
        process.wait(None)
    }

    /// Starts a command, and does not wait for it.
    pub fn spawn(&self, command: Exec) -> Result<Process<'_>, Error> {
        let started = self.ask("spawn", command.params, command.cancel.as_ref())?;
        let process = Process { sandbox: self, started, cancel: command.cancel };
        if !command.stdin.is_empty() {
            let _ = process.write(&command.stdin);
        }
        Ok(process)
    }
}

impl Process<'_> {
    /// Its id inside the sandbox, or 0 if its program could not be run.
    pub fn pid(&self) -> u32 {
        self.started["pid"].as_u64().unwrap_or_default() as u32
    }

    /// Waits for more of its output, and gives `None` at the end of that. A timeout fails with `ETIMEDOUT`.
    pub fn read(&self, timeout: Option<Duration>) -> Result<Option<Output>, Error> {
        Ok(Output::of(&self.unless_forgotten("output", json!({"timeout_ms": milliseconds(timeout)}))?))
    }

    /// Writes to its input.
    pub fn write(&self, input: &[u8]) -> Result<(), Error> {
        for data in parts(input) {
            self.ask("input", json!({"data": data}))?;
        }
        Ok(())
    }

    /// Closes its input.
    pub fn end_input(&self) -> Result<(), Error> {
        self.ask("input", json!({"end": true})).map(drop)
    }

    /// Sends a signal to its process group, unless it has ended.
    pub fn signal(&self, number: i32) -> Result<(), Error> {
        self.unless_forgotten("signal", json!({"signal": number})).map(drop)
    }

    /// Kills it with its descendants, and returns once it has ended.
    pub fn kill(&self) -> Result<(), Error> {
        match self.sandbox.ask("kill", json!({"process": self.started["process"]}), None) {
            Err(error) if error.code != "ESRCH" => Err(error),
            _ => Ok(()),
        }
    }

    /// Changes the size of its terminal.
    pub fn resize(&self, rows: u16, columns: u16) -> Result<(), Error> {
        self.unless_forgotten("resize", json!({"pty": {"rows": rows, "columns": columns}})).map(drop)
    }

    /// Waits for its end, and gives all that it printed. After `ETIMEDOUT` it is still running.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<CommandResult, Error> {
        typed(self.ask("wait", json!({"timeout_ms": milliseconds(timeout)}))?)
    }

    fn ask(&self, method: &str, mut params: Value) -> Result<Value, Error> {
        params["process"] = self.started["process"].clone();
        let answer = self.sandbox.ask(method, params, self.cancel.as_ref());
        if self.cancel.as_ref().is_some_and(Cancel::is_cancelled) {
            self.kill()?;
        }
        answer
    }

    /// The server forgets a process some time after its end.
    fn unless_forgotten(&self, method: &str, params: Value) -> Result<Value, Error> {
        match self.ask(method, params) {
            Err(error) if error.code == "ESRCH" => Ok(Value::Null),
            answer => answer,
        }
    }
}
