//! One `touba serve` process, with a thread that reads its answers.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::json::decode;
use crate::network::Askers;
use crate::{Cancel, Error};

const MAX_LINE_BYTES: usize = 32 << 20;

/// Where to send the answer to each request, by its id.
type Waiters = HashMap<u64, mpsc::Sender<String>>;

/// An answer, of which only the id is read.
#[derive(Deserialize)]
struct Addressed {
    id: u64,
}

/// Dropping this ends the server, with all its sandboxes.
pub(crate) struct Connection {
    server: Child,
    input: Arc<Mutex<Option<ChildStdin>>>,
    /// The requests that wait for an answer. It is `None` once the server has gone.
    pending: Arc<Mutex<Option<Waiters>>>,
    count: AtomicU64,
    pub askers: Arc<Askers>,
}

impl Connection {
    pub fn start(mut touba: Command) -> Result<Self, Error> {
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
        let input = Arc::new(Mutex::new(server.stdin.take()));
        let output = server.stdout.take().expect("it is piped");
        let pending = Arc::new(Mutex::new(Some(HashMap::new())));
        let askers = Arc::<Askers>::default();
        let connection =
            Self { server, input: input.clone(), pending: pending.clone(), count: 0.into(), askers: askers.clone() };
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                // Only the id is read here, so that a result that cannot be decoded fails its own call and no other.
                let Ok(Addressed { id }) = serde_json::from_str(&line) else {
                    if let Ok(question) = serde_json::from_str(&line) {
                        let (askers, input) = (askers.clone(), input.clone());
                        std::thread::spawn(move || send(&input, &askers.answer(question)));
                    }
                    continue;
                };
                let waiter = lock(&pending).as_mut().and_then(|pending| pending.remove(&id));
                if let Some(waiter) = waiter {
                    let _ = waiter.send(line);
                }
            }
            lock(&pending).take();
        });
        Ok(connection)
    }

    /// Sends a request, and waits for its result.
    pub fn request(&self, method: &str, params: &Value, cancel: Option<&Cancel>) -> Result<Value, Error> {
        if cancel.is_some_and(Cancel::is_cancelled) {
            return Err(Error::coded("ToolHandlerCancelled"));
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
        send(&self.input, &line);

        let answered = match cancel {
            None => answer.recv(),
            Some(cancel) => {
                let line = format!("{}\n", json!({"jsonrpc": "2.0", "method": "cancel", "params": {"request": id}}));
                let input = self.input.clone();
                cancel.during(Box::new(move || send(&input, &line)), || answer.recv())
            }
        };
        let line = answered.map_err(|_| Error::coded("ToolHandlerLost"))?;
        let mut response = decode(&line).map_err(|_| Error::coded("ToolHandlerInvalidResponse"))?;
        response.get_mut("result").map(Value::take).ok_or_else(|| Error::from_response(&response["error"]))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        lock(&self.input).take();
        let _ = self.server.wait();
    }
}

/// If the server has gone, the sender of each answer is dropped, which ends the wait for it.
fn send(input: &Mutex<Option<ChildStdin>>, line: &str) {
    if let Some(input) = lock(input).as_mut() {
        let _ = input.write_all(line.as_bytes());
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
