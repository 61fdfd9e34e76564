//! The `sandbox.…` methods of `serve`, which are those of lasting sandboxes.
//!
//! Output that is streamed, and a cell's calls of tools, come as the answers to requests
//! that wait for them. So a client that is slow holds its sandbox back, and nothing piles up between the two.

mod handles;
mod params;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use touba_base::{Problem, RefusalCode};
use touba_engine::lasting::{self, Cell, CellRequest, LastingError, LastingSandbox, Process, Step, Unread, Wiring};
use touba_engine::{Interrupts, within};
use touba_resolve::{Request, SecretSource};

use self::handles::Handles;
use super::framing::{RpcError, json};
use super::methods::{Answer, lock, unless_cancelled};
use super::params::{CloseParams, parse};
use super::resolver::Resolver;
use crate::explain::Explanation;
use crate::print;

/// How many sandboxes are open. They take no place among the running calls.
const MAX_SANDBOXES: usize = 256;
/// How many are being started at once. Further ones wait their turn.
const MAX_STARTING: usize = 16;

/// The lasting sandboxes of one server.
pub struct Sandboxes {
    open: Mutex<HashMap<String, Arc<OpenSandbox>>>,
    /// How many have ever been opened, from which the next id is made.
    opened: AtomicU64,
    /// The free places among [`MAX_SANDBOXES`] and [`MAX_STARTING`].
    places: Arc<Semaphore>,
    starting: Semaphore,
}

struct OpenSandbox {
    sandbox: LastingSandbox,
    handles: Mutex<Handles>,
    _place: OwnedSemaphorePermit,
}

impl From<LastingError> for RpcError {
    fn from(error: LastingError) -> Self {
        match error {
            LastingError::Problem(problem) => problem.into(),
            LastingError::Os(errno) => Self::new(Self::FAILED_INSIDE, errno.desc())
                .with_data(json!({"code": format!("{errno:?}"), "errno": errno as i32})),
        }
    }
}

impl Default for Sandboxes {
    fn default() -> Self {
        let places = Arc::new(Semaphore::new(MAX_SANDBOXES));
        Self { open: Mutex::default(), opened: 0.into(), places, starting: Semaphore::new(MAX_STARTING) }
    }
}

impl Sandboxes {
    /// Does one request. `method` is what follows `sandbox.`.
    pub async fn answer(
        &self,
        resolver: &Resolver,
        method: &str,
        params: Option<&RawValue>,
        interrupts: &mut Interrupts,
    ) -> Answer {
        // These two answer only when their processes are gone, even if they are cancelled.
        match method {
            "close" => return self.close(parse(params)?).await,
            "exec" => return self.exec(parse(params)?, interrupts).await,
            _ => {}
        }
        let work = async {
            match method {
                "open" => self.open(resolver, parse(params)?).await,
                "spawn" => self.spawn(parse(params)?).await,
                "output" => self.output(parse(params)?).await,
                "wait" => self.wait(parse(params)?).await,
                "input" | "signal" | "kill" | "resize" => self.steer(method, params).await,
                "read" => self.read(parse(params)?).await,
                "write" => self.write(parse(params)?).await,
                "list" | "stat" | "remove" | "mkdir" => self.at_path(method, parse(params)?).await,
                "snapshot" => self.snapshot(parse(params)?).await,
                "restore" => self.restore(parse(params)?).await,
                "publish" => self.publish(parse(params)?).await,
                "run_code" => self.run_code(parse(params)?).await,
                "resume" => self.resume(parse(params)?).await,
                "interrupt" => self.interrupt(parse(params)?),
                _ => Err(RpcError::new(RpcError::UNKNOWN_METHOD, "docs/protocol.md lists the methods of a sandbox")),
            }
        };
        unless_cancelled(interrupts, work).await.unwrap_or_else(|| Err(RpcError::cancelled()))
    }

    /// Ends every sandbox, and returns once they are gone.
    pub async fn close_all(&self) {
        let all = std::mem::take(&mut *lock(&self.open));
        let closings = all.into_values().map(|open| async move { print::notes(&open.sandbox.close().await.set_aside) });
        JoinSet::from_iter(closings).join_all().await;
    }

    async fn open(&self, resolver: &Resolver, params: params::Open) -> Answer {
        let too_many =
            |_| RefusalCode::Unavailable.because(format!("{MAX_SANDBOXES} sandboxes are open"), "Close some.");
        let place = self.places.clone().try_acquire_owned().map_err(too_many)?;
        let _turn = self.starting.acquire().await;
        let policy = Resolver::policy(params.policy.as_deref())?;
        let names_a_python = policy.sandbox.interpreter.is_some();
        let request = lasting::request(policy, &resolver.base, params.workspace.as_deref())?;
        let request = Request { secrets: params.secrets.map(SecretSource::from).unwrap_or_default(), ..request };
        let questions = resolver.questions_of(params.ask_hosts);
        let resolve_with = |python: Option<PathBuf>| {
            let mut request = request.clone();
            request.policy.sandbox.interpreter = python;
            let observer = params.explain.then(|| Explanation::new(resolver.base.clone()).observer());
            resolver.resolve(request, observer, questions.clone())
        };
        let chosen = request.policy.sandbox.interpreter.clone();
        let is_the_workspaces = chosen.is_some() && !names_a_python;
        let (engine, spec) = match resolve_with(chosen.or(params.python.clone())).await {
            // An earlier sandbox may have broken the workspace's environment, which a shell can mend.
            Err(refusal) if is_the_workspaces => {
                let resolved = resolve_with(params.python).await?;
                print::note(&format!("The workspace's Python is not used: {}", refusal.message));
                resolved
            }
            resolved => resolved?,
        };
        let sandbox = LastingSandbox::open(engine, spec).await?;
        if let Some(snapshot) = params.snapshot
            && let Err(error) = sandbox.restore(snapshot).await
        {
            sandbox.close().await;
            return Err(error.into());
        }

        let id = format!("s{}", 1 + self.opened.fetch_add(1, Ordering::Relaxed));
        let mut answer = json!(sandbox.confinement);
        (answer["id"], answer["directory"]) = (json!(id), json!(sandbox.directory));
        let answer = json(&answer);
        lock(&self.open).insert(id, Arc::new(OpenSandbox { sandbox, handles: Mutex::default(), _place: place }));
        Ok(answer)
    }

    async fn close(&self, params: CloseParams) -> Answer {
        let ended = self.get(&params.id)?.sandbox.close().await;
        lock(&self.open).remove(&params.id);
        print::notes(&ended.set_aside);
        Ok(json(&ended))
    }

    fn get(&self, id: &str) -> Result<Arc<OpenSandbox>, Problem> {
        lock(&self.open).get(id).cloned().ok_or_else(lasting::closed)
    }

    async fn exec(&self, mut params: params::Command, interrupts: &mut Interrupts) -> Answer {
        if params.pty.is_some() || params.stream.is_some() {
            return Err(RpcError::new(RpcError::INVALID_PARAMS, "`pty` and `stream` are for `sandbox.spawn`"));
        }
        let command = params.take_spawn(Wiring::ClosedInput)?;
        let process = self.get(&params.id)?.sandbox.spawn(command, params.stdin.0, params.timeout_ms);
        match unless_cancelled(interrupts, process.wait()).await {
            Some(result) => Ok(json(&*result?)),
            None => {
                process.kill();
                process.wait().await?;
                Err(RpcError::cancelled())
            }
        }
    }

    async fn spawn(&self, mut params: params::Command) -> Answer {
        let command = params.take_spawn(params.pty.map_or(Wiring::OpenInput, Wiring::Terminal))?;
        let open = self.get(&params.id)?;
        let start = || open.sandbox.spawn(command, params.stdin.0, params.timeout_ms);
        let (number, process) = lock(&open.handles).add_process(start)?;
        match params.stream {
            Some(true) => process.promise_to_read(),
            Some(false) => process.forgo_reading(),
            None => {}
        }
        let mut unclaimed = KillOnDrop(Some(&process));
        let pid = process.pid().await?;
        unclaimed.0 = None;
        Ok(json(&json!({"process": number, "pid": pid})))
    }

    fn process(&self, id: &str, number: u64) -> Result<Arc<Process>, RpcError> {
        let process = lock(&self.get(id)?.handles).process(number);
        process.ok_or_else(|| LastingError::Os(nix::errno::Errno::ESRCH).into())
    }

    async fn output(&self, params: params::Wait) -> Answer {
        let process = self.process(&params.id, params.process)?;
        let unread = with_patience(params.timeout_ms, process.read()).await?;
        let mut answer = streams(&unread);
        answer["ended"] = unread.is_empty().into();
        Ok(json(&answer))
    }

    async fn wait(&self, params: params::Wait) -> Answer {
        let process = self.process(&params.id, params.process)?;
        let result = with_patience(params.timeout_ms, process.wait()).await?;
        if let Ok(open) = self.get(&params.id) {
            lock(&open.handles).note_waited_for(params.process);
        }
        Ok(json(&*result))
    }

    /// Does one of the requests that act on a process, and have no result.
    async fn steer(&self, method: &str, params: Option<&RawValue>) -> Answer {
        match method {
            "input" => {
                let params::Input { id, process, data, end } = parse(params)?;
                self.process(&id, process)?.write(data.0, end).await?;
            }
            "signal" => {
                let params::Signal { id, process, signal } = parse(params)?;
                self.process(&id, process)?.signal(signal).await?;
            }
            "resize" => {
                let params::Resize { id, process, pty } = parse(params)?;
                self.process(&id, process)?.resize(pty).await?;
            }
            _ => {
                let params::Kill { id, process } = parse(params)?;
                let process = self.process(&id, process)?;
                process.kill();
                process.wait().await?;
            }
        }
        Ok("{}".into())
    }

    async fn read(&self, params: params::Read) -> Answer {
        let chunk = self.get(&params.id)?.sandbox.read(params.path, params.offset.unwrap_or(0) as u64).await?;
        let data = BASE64_STANDARD.encode(chunk.bytes);
        Ok(json(&json!({"data": data, "size": chunk.size, "ended": chunk.is_last, "masked": chunk.is_masked})))
    }

    async fn write(&self, params: params::Write) -> Answer {
        self.get(&params.id)?.sandbox.write(params.path, params.data.0, params.append).await?;
        Ok("{}".into())
    }

    async fn at_path(&self, method: &str, params::AtPath { id, path }: params::AtPath) -> Answer {
        let sandbox = &self.get(&id)?.sandbox;
        match method {
            "list" => return Ok(format!(r#"{{"entries":{}}}"#, json(&sandbox.list(path).await?))),
            "stat" => return Ok(json(&sandbox.stat(path).await?)),
            "remove" => sandbox.remove(path).await?,
            _ => sandbox.make_directory(path).await?,
        }
        Ok("{}".into())
    }

    async fn snapshot(&self, params: CloseParams) -> Answer {
        Ok(json(&json!({"snapshot": self.get(&params.id)?.sandbox.snapshot().await?})))
    }

    async fn restore(&self, params: params::Restore) -> Answer {
        self.get(&params.id)?.sandbox.restore(params.snapshot).await?;
        Ok("{}".into())
    }

    async fn publish(&self, params::Publish { id, port, host_port }: params::Publish) -> Answer {
        let port = format!("{}:{port}", host_port.unwrap_or(0)).parse();
        let port = port.map_err(|cause: String| RpcError::new(RpcError::INVALID_PARAMS, cause))?;
        Ok(json(&json!({"host_port": self.get(&id)?.sandbox.publish(port).await?})))
    }

    async fn run_code(&self, params: params::RunCode) -> Answer {
        let params::RunCode { id, code, timeout_ms: timeout, tools, stream: streams } = params;
        let open = self.get(&id)?;
        let number = lock(&open.handles).next_number();
        next_step(&open, number, open.sandbox.run_code(CellRequest { code, timeout, tools, streams })).await
    }

    async fn resume(&self, params: params::Resume) -> Answer {
        let open = self.get(&params.id)?;
        let Some(mut cell) = lock(&open.handles).take_cell(params.cell) else {
            return Err(RpcError::new(RpcError::INVALID_PARAMS, "no cell with that number waits to be resumed"));
        };
        if let Some(reply) = params.reply {
            cell.reply(reply);
        }
        next_step(&open, params.cell, cell).await
    }

    fn interrupt(&self, params: params::Resume) -> Answer {
        drop(lock(&self.get(&params.id)?.handles).take_cell(params.cell));
        Ok("{}".into())
    }
}

/// Kills a process whose number the client will never learn, because its request was cancelled.
struct KillOnDrop<'a>(Option<&'a Process>);

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(process) = self.0 {
            process.kill();
        }
    }
}

/// Gives a cell's next step, and keeps the cell unless that is its last.
async fn next_step(open: &OpenSandbox, number: u64, mut cell: Cell) -> Answer {
    let answer = match cell.next().await? {
        Step::Done(result, unread) => {
            return Ok(format!(r#"{{"output":{},"result":{}}}"#, streams(&unread), json(&result)));
        }
        Step::Output(unread) => format!(r#"{{"cell":{number},"output":{}}}"#, streams(&unread)),
        Step::ToolCall { name, args, kwargs } => {
            let [name, args, kwargs] = [json(&name), touba_engine::one_line(&args), touba_engine::one_line(&kwargs)];
            format!(r#"{{"cell":{number},"call":{{"name":{name},"args":{args},"kwargs":{kwargs}}}}}"#)
        }
    };
    lock(&open.handles).keep_cell(number, cell);
    Ok(answer)
}

fn streams(unread: &Unread) -> serde_json::Value {
    let [stdout, stderr] = [&unread.stdout, &unread.stderr].map(|bytes| BASE64_STANDARD.encode(bytes));
    json!({"stdout": stdout, "stderr": stderr})
}

/// Fails with ETIMEDOUT if the client's patience ends first. The process goes on.
async fn with_patience<T>(
    patience: Option<Duration>,
    work: impl Future<Output = Result<T, LastingError>>,
) -> Result<T, LastingError> {
    let Some(patience) = patience else { return work.await };
    within(patience, work).await.unwrap_or(Err(LastingError::Os(nix::errno::Errno::ETIMEDOUT)))
}
