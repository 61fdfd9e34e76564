//! A lasting sandbox: one confined tree of processes that serves many requests.
//!
//! To the rest of the engine it is one long call, whose handler is the *sandbox agent*. So the launcher holds its
//! lifetime and its limits, and ends it when the supervisor dies. The agent is as untrusted as the code that it runs.
//! The supervisor opens no path that it names, and trusts none of its replies to be true, short or on time.
//!
//! | Module | Job |
//! | --- | --- |
//! | `link` | sends requests, and ends the sandbox if a reply is wrong or late |
//! | `files` | reads, writes and lists files |
//! | `snapshots` | saves and restores all files |
//! | `process` | follows one command, and holds its timeout |
//! | `output` | keeps what a command has printed |
//! | `interpreter` | runs cells of Python in one such command |
//! | `cell` | is the caller's hold on one cell |

mod cell;
mod files;
mod interpreter;
mod link;
mod output;
mod process;
mod snapshots;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use nix::errno::Errno;
use serde::Serialize;
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, Semaphore, watch};
use touba_base::{FailureCode, Problem, Redactor, RefusalCode};
use touba_frames::Request as AgentRequest;
pub use touba_frames::interpreter::{BINARY_FORMS, Bundle, CellError};
pub use touba_frames::{Entry, Spawn, TerminalSize, Wiring};
use touba_mechanisms::StartMode;
use touba_policies::{Bounds, Policy, PublishedPort};
use touba_resolve::{Request, Target};
use touba_workspace::changes::ChangeSummary;
use touba_workspace::guards::SetAside;

pub use self::cell::{Cell, CellRequest, CellResult, Step, ToolReply};
pub use self::files::Chunk;
use self::link::{Link, Switchboard};
pub use self::output::Unread;
pub use self::process::{CommandResult, Process};
use crate::network::{Network, NetworkProblem};
use crate::recorder::StepEnder;
use crate::sandbox::{Conclusion, HandlerIo, ScratchPlace};
use crate::{Confinement, Engine, Failure, Recorder, SandboxSpec, Usage, capture, own_program};

/// The hidden command of the calling program that must run the sandbox agent.
pub const AGENT_COMMAND: &str = "sandbox-agent";

/// Why a request has no result.
#[derive(Clone, Debug)]
pub enum LastingError {
    /// It failed inside, as a system call does. The sandbox goes on.
    Os(Errno),
    /// It was refused, or the sandbox has ended.
    Problem(Problem),
}

pub type LastingResult<T> = Result<T, LastingError>;

impl From<Problem> for LastingError {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

/// What is known of a sandbox once its last process is gone.
#[derive(Clone, Serialize)]
pub struct Ended {
    #[serde(skip)]
    pub cause: Problem,
    pub usage: Usage,
    pub set_aside: Vec<SetAside>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangeSummary>,
}

/// Dropping this ends the sandbox, without waiting.
pub struct LastingSandbox {
    /// The real path of its working directory, as its agent says.
    pub directory: String,
    pub confinement: Confinement,
    shared: Arc<Shared>,
    spec: Weak<SandboxSpec>,
    scratch: ScratchPlace,
    outside_writers: Arc<Semaphore>,
    steps: StepEnder,
}

/// What the owner of a sandbox needs of its launch.
struct Launched {
    link: Link,
    scratch: ScratchPlace,
    network: Option<Arc<Network>>,
    outside_writers: Arc<Semaphore>,
    steps: StepEnder,
}

/// What the tasks of one sandbox share.
struct Shared {
    link: Link,
    /// It has none of its own if it is in the host's.
    network: Option<Arc<Network>>,
    bounds: Bounds,
    redactor: Redactor,
    /// How many processes have been asked for, from which the next one's number is made.
    processes: AtomicU64,
    /// The command that starts the interpreter, if the sandbox has a Python.
    python: Option<Vec<String>>,
    /// A cell holds this lock while it runs.
    interpreter: Mutex<Option<interpreter::Interpreter>>,
    /// Whether the variables were lost, and no caller has taken a result that says so.
    has_an_untold_restart: AtomicBool,
}

/// Gives the request that a lasting sandbox is resolved from. Relative paths start at `base`.
pub fn request(policy: Policy, base: &Path, workspace: Option<&Path>) -> Result<Request, Problem> {
    let agent = Target::Program(vec![own_program()?.into(), AGENT_COMMAND.into()]);
    Request::lasting(policy, agent, base, workspace)
}

impl LastingSandbox {
    /// Starts a sandbox from a resolved [`request`], and returns once it can take requests.
    pub async fn open(engine: Engine, spec: Arc<SandboxSpec>) -> Result<Self, Problem> {
        let redactor = spec.view.redactor()?;
        let (bounds, start) = (spec.view.bounds, spec.view.lasting.clone());
        let (weak_spec, confinement) = (Arc::downgrade(&spec), Confinement::of(&spec));
        let Launched { link, scratch, network, outside_writers, steps } = launch(engine, spec).await?;
        let shared = Shared {
            link,
            network,
            bounds,
            redactor,
            processes: 0.into(),
            python: start.interpreter,
            interpreter: Mutex::default(),
            has_an_untold_restart: false.into(),
        };
        let mut sandbox = Self {
            directory: String::new(),
            confinement,
            shared: Arc::new(shared),
            spec: weak_spec,
            scratch,
            outside_writers,
            steps,
        };
        match sandbox.shared.link.ask::<String>(AgentRequest::Start(start.files), Vec::new()).await {
            Ok((directory, _)) => sandbox.directory = sandbox.shared.redactor.text(&directory),
            Err(LastingError::Problem(problem)) => return Err(problem),
            Err(LastingError::Os(errno)) => {
                sandbox.close().await;
                let message = format!("cannot make the sandbox's first files: {}", errno.desc().to_lowercase());
                return Err(RefusalCode::Unavailable.because(message, "Allow it more scratch space, with `max_temp`."));
            }
        }
        Ok(sandbox)
    }

    /// Makes a port inside reachable on the host's loopback, and gives the port that it has there.
    pub async fn publish(&self, port: PublishedPort) -> LastingResult<u16> {
        let Some(network) = &self.shared.network else {
            let message = "no port can be published together with the host's whole network";
            let hint = "In the host's network, a server is reachable as it is.";
            return Err(RefusalCode::PolicyInvalid.because(message, hint).into());
        };
        if self.has_ended() {
            return Err(self.shared.link.until_ended().await.cause.into());
        }
        Ok(network.publish(port)?)
    }

    pub fn has_ended(&self) -> bool {
        self.shared.link.has_ended()
    }

    /// Ends the sandbox. When this returns, none of its processes exists.
    pub async fn close(&self) -> Ended {
        self.shared.link.end(closed());
        self.shared.link.until_ended().await
    }
}

impl Shared {
    fn take_network_problems(&self) -> Vec<NetworkProblem> {
        self.network.as_ref().map(|network| network.take_problems()).unwrap_or_default()
    }
}

impl Drop for LastingSandbox {
    fn drop(&mut self) {
        self.shared.link.end(closed());
    }
}

/// What a request to a sandbox that its owner has closed fails with.
pub fn closed() -> Problem {
    FailureCode::Cancelled.because("the sandbox has been closed", "Open another.")
}

/// Launches the agent, and leaves a task to follow it to its end.
async fn launch(engine: Engine, spec: Arc<SandboxSpec>) -> Result<Launched, Problem> {
    let recorder = Recorder::begin_as(&spec.view, spec.undoing.as_ref()).await?;
    let engine = recorder.engine(&engine);
    let (agents_requests, requests) = io::pipe().map_err(Problem::exhausted)?;
    let requests = pipe::Sender::from_owned_fd(requests.into()).map_err(Problem::exhausted)?;
    let (replies, agents_replies) = capture::output_pipe().map_err(Problem::exhausted)?;
    let (errors, agents_errors) = capture::output_pipe().map_err(Problem::exhausted)?;
    let descriptors = vec![(0, agents_requests.into()), (1, agents_replies), (2, agents_errors)];
    let io = HandlerIo { descriptors, is_a_command: true, ..HandlerIo::default() };
    let mut sandbox = match engine.launch(&spec, io, StartMode::AtOnce).await {
        Ok(sandbox) => sandbox,
        Err(conclusion) => return Err(ended(conclusion, None).cause),
    };
    let scratch = sandbox.scratch().map_err(Problem::exhausted)?;

    let network = sandbox.network();
    let (outside_writers, steps) = (sandbox.outside_writers.clone(), recorder.step_ender());

    let (link, Switchboard { mut interrupts, mut traffic, ended: has_ended }) = Link::new();
    let cause = link.cause();
    tokio::spawn(async move {
        let (_never_gone, is_gone) = watch::channel(false);
        let background = async {
            tokio::join!(traffic.carry(requests, replies), capture::drain(&errors, is_gone, |_| {}));
            std::future::pending().await
        };
        let conclusion = tokio::select! {
            conclusion = sandbox.finish(&engine, &mut interrupts) => conclusion,
            never = background => never,
        };
        // The guards' placeholders go with these, and nobody may hear of the end before that.
        drop((sandbox, spec));
        let changes = recorder.end().await;
        has_ended.send_replace(Some(Ended { changes, ..ended(conclusion, cause.get().cloned()) }));
    });
    Ok(Launched { link, scratch, network, outside_writers, steps })
}

/// Says why a sandbox ended. `asked` is the reason why the supervisor wanted that, but the launcher's report decides.
fn ended(conclusion: Conclusion, asked: Option<Problem>) -> Ended {
    let Conclusion { summary, set_aside, .. } = conclusion;
    let summary = match summary {
        Ok(summary) => summary,
        Err(refusal) => return Ended { cause: refusal, usage: Usage::default(), set_aside, changes: None },
    };
    let code = Failure::of(summary.as_ref()).map_or(FailureCode::Lost, |failure| failure.code);
    let at_its_limit = |what: &str, option: &str| {
        code.because(format!("the sandbox was ended at the limit on its {what}"), format!("`{option}` allows more."))
    };
    let cause = match code {
        FailureCode::Timeout => at_its_limit("lifetime", "timeout"),
        FailureCode::MemoryExceeded => at_its_limit("memory, which includes its files", "max_memory"),
        FailureCode::TempExceeded => at_its_limit("files", "max_temp"),
        FailureCode::CpuExceeded => at_its_limit("CPU time", "max_cpu"),
        FailureCode::TasksExceeded => at_its_limit("processes and threads", "max_tasks"),
        _ => asked.unwrap_or_else(link::lost),
    };
    Ended { cause, usage: Usage::of(summary.as_ref()), set_aside, changes: None }
}
