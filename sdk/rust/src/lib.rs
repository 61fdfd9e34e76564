//! Calls Python and JavaScript functions confined by Touba. Each call gets a fresh process.
//!
//! [`confine`] starts `touba serve` and opens a handler there. Each [`Confined::call`] is then one request to that
//! server, and gives the result or an [`Error`]. Dropping the [`Confined`] ends the server.
//!
//! ```no_run
//! use serde_json::json;
//!
//! let policy = json!({"grants": ["filesystem_read"], "sandbox": {"read_paths": ["data"]}});
//! let totals = touba_client::confine("tools.py:totals", &policy)?;
//! println!("{}", totals.call(&json!({"file": "data/orders.csv"}))?);
//! # Ok::<(), touba_client::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

use std::collections::HashMap;
use std::fmt;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use serde::Deserialize;
use serde_json::{Value, json};

const MAX_LINE_BYTES: usize = 32 << 20;

/// Where to send the answer to each request, by its id.
type Waiters = HashMap<u64, mpsc::Sender<String>>;

/// An answer, of which only the id is read.
#[derive(Deserialize)]
struct Addressed {
    id: u64,
}

/// A call that was refused, or that ran and failed. It holds nothing that the function said.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Error {
    /// The kind of error, such as `ToolHandlerProcessError`.
    pub code: String,
    /// The nearest built-in class of the exception.
    pub class: Option<String>,
    /// The innermost frame in the function's own code.
    pub position: Option<Box<Position>>,
    /// What was refused, and why.
    pub message: Option<String>,
    /// What to do about a refusal.
    pub hint: Option<String>,
}

/// A place in a source file.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Position {
    /// The file, relative to the working directory if it lies beneath it.
    pub file: String,
    /// The line, counted from 1.
    pub line: u32,
    /// The column, counted from 1, if the runtime reports one.
    pub column: Option<u32>,
}

/// A function that runs in a fresh sandbox on every call. Threads may share it. Dropping it ends its sandboxes.
pub struct Confined {
    server: Child,
    input: Mutex<Option<ChildStdin>>,
    /// The requests that wait for an answer. It is `None` once the server has gone.
    pending: Arc<Mutex<Option<Waiters>>>,
    count: AtomicU64,
    id: Value,
    /// The secrets that each call reads from this process's variables.
    secrets: Vec<String>,
}

/// Confines `FILE` or `FILE:FUNCTION` under a policy as in a file. It returns once sandboxes are waiting.
///
/// This starts `touba serve`, from `PATH` or from the variable `TOUBA_COMMAND`. A secret has the value that this
/// process's variable has at the time of each call.
pub fn confine(handler: &str, policy: &Value) -> Result<Confined, Error> {
    let command = std::env::var_os("TOUBA_COMMAND").filter(|name| !name.is_empty()).unwrap_or("touba".into());
    start(Command::new(command), handler, policy, Vec::deserialize(&policy["secrets"]).unwrap_or_default())
}

/// Confines as [`confine`] does, with a `touba` command of your own, such as one with another directory or environment.
/// Secrets have the values that this command is started with.
pub fn confine_with(touba: Command, handler: &str, policy: &Value) -> Result<Confined, Error> {
    start(touba, handler, policy, Vec::new())
}

fn start(mut touba: Command, handler: &str, policy: &Value, secrets: Vec<String>) -> Result<Confined, Error> {
    if cfg!(not(target_os = "linux")) {
        return Err(Error {
            message: Some(format!("Touba cannot confine on {}", std::env::consts::OS)),
            hint: Some("Use Linux, or a virtual machine with it.".into()),
            ..Error::coded("HandlerSandboxUnsupportedPlatform")
        });
    }
    let mut server =
        touba.arg("serve").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(|error| Error {
            message: Some(format!("cannot start touba: {error}")),
            hint: Some("Put touba on PATH, or set TOUBA_COMMAND to its path.".into()),
            ..Error::coded("HandlerSandboxUnavailable")
        })?;
    let input = Mutex::new(server.stdin.take());
    let output = server.stdout.take().expect("it is piped");
    let pending = Arc::new(Mutex::new(Some(HashMap::new())));
    let mut confined = Confined { server, input, pending: pending.clone(), count: 0.into(), id: Value::Null, secrets };
    std::thread::spawn(move || {
        for line in BufReader::new(output).lines().map_while(Result::ok) {
            // Only the id is read here, so that a result that cannot be decoded fails its own call and no other.
            let Ok(Addressed { id }) = serde_json::from_str(&line) else { continue };
            let waiter = lock(&pending).as_mut().and_then(|pending| pending.remove(&id));
            if let Some(waiter) = waiter {
                let _ = waiter.send(line);
            }
        }
        lock(&pending).take();
    });
    confined.id = confined.request("open", json!({"handler": handler, "policy": policy}))?["id"].take();
    Ok(confined)
}

impl Confined {
    /// Calls the function with one input, and gives what it returned.
    pub fn call(&self, input: &Value) -> Result<Value, Error> {
        let mut outcome = self.request("call", json!({"id": self.id, "input": input}))?;
        if outcome["ok"] == true { Ok(outcome["value"].take()) } else { Err(Error::from_json(&outcome["error"])) }
    }

    fn request(&self, method: &str, mut params: Value) -> Result<Value, Error> {
        // The server's own variables are those of its start.
        for name in &self.secrets {
            params["secrets"][name] = std::env::var_os(name).unwrap_or_default().as_encoded_bytes().into();
        }
        let id = self.count.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = mpsc::channel();
        let line = format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        if line.len() > MAX_LINE_BYTES {
            return Err(Error::coded("ToolHandlerPayloadTooLarge"));
        }
        match lock(&self.pending).as_mut() {
            Some(pending) => pending.insert(id, sender),
            None => return Err(Error::coded("ToolHandlerLost")),
        };
        if let Some(input) = lock(&self.input).as_mut() {
            // If the server has gone, the answer's sender is dropped, which ends the wait below.
            let _ = input.write_all(line.as_bytes());
        }
        let line = answer.recv().map_err(|_| Error::coded("ToolHandlerLost"))?;
        let mut response = decode(&line).map_err(|_| Error::coded("ToolHandlerInvalidResponse"))?;
        response.get_mut("result").map(Value::take).ok_or_else(|| Error::from_json(&response["error"]["data"]))
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        lock(&self.input).take();
        let _ = self.server.wait();
    }
}

impl Error {
    fn coded(code: &str) -> Self {
        Self { code: code.into(), ..Self::default() }
    }

    fn from_json(error: &Value) -> Self {
        Self::deserialize(error).unwrap_or_else(|_| Self::coded("ToolHandlerLost"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let place = self.position.as_ref().map(|position| format!("at {}:{}", position.file, position.line));
        out.write_str(&self.code)?;
        for part in [&self.class, &place, &self.message].into_iter().flatten() {
            write!(out, " {part}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// With some of its features, which any crate in a program can turn on, serde_json gives a meaning of its own to keys
/// that begin so.
const RESERVED: &str = "$serde_json::private::";
const DISGUISED: &str = "$serde_json::private::_";

/// Reads JSON in which every key is an ordinary one.
fn decode(json: &str) -> serde_json::Result<Value> {
    if !json.contains(RESERVED) {
        return serde_json::from_str(json);
    }
    serde_json::from_str(&json.replace(RESERVED, DISGUISED)).map(undisguised)
}

fn undisguised(value: Value) -> Value {
    let restore = |text: String| text.replace(DISGUISED, RESERVED);
    match value {
        Value::String(text) => restore(text).into(),
        Value::Array(items) => items.into_iter().map(undisguised).collect(),
        Value::Object(entries) => entries.into_iter().map(|(key, value)| (restore(key), undisguised(value))).collect(),
        other => other,
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
