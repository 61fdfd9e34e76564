//! Records what a sandbox changes, so that it can be undone.
//!
//! A scan blocks, so each recording has a thread of its own. That takes the snapshot, looks at a long command from time
//! to time, and closes the change.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use tokio::sync::oneshot;
use touba_base::stderr::{StatusLine, note};
use touba_base::{FailureCode, Problem, RefusalCode, Result};
use touba_resolve::{Request, Role, Target, View};
use touba_workspace::changes::{ChangeSummary, Progress, Recording, Subject};

use crate::{Engine, Interrupt, Interrupts, OutcomeError, SandboxSpec};

/// The least time between two looks at a long command.
const PAUSE: Duration = Duration::from_secs(1);
/// In a large tree the pause is so many times as long as the look, so that looking takes a few percent of one core.
const PAUSE_FACTOR: u32 = 25;
/// How often the progress of a snapshot is shown. One that is quicker shows none.
const TICK: Duration = Duration::from_millis(200);

/// How a request is recorded.
#[derive(Clone, Debug)]
pub(crate) struct Undoing {
    /// What the list of changes calls it.
    pub command: Vec<OsString>,
    /// Whether the policy asks for that. If it is only the default, the handler runs even if it cannot be recorded.
    pub is_required: bool,
    pub has_steps: bool,
}

impl Undoing {
    /// Whether a request's changes are recorded, if it has a write grant.
    pub fn applies_to(request: &Request) -> bool {
        request.policy.sandbox.undoable || request.policy.sandbox.dev || request.agent.is_some()
    }

    pub fn of(request: &Request, view: &View) -> Option<Self> {
        if !Self::applies_to(request) || view.write_grants.is_empty() {
            return None;
        }
        let command = match &request.target {
            _ if matches!(request.role, Role::Lasting { .. }) => vec!["(a lasting sandbox)".into()],
            Target::Program(words) => words.clone(),
            Target::Function { file, name } => {
                let mut word = OsString::from(file.strip_prefix(&request.base).unwrap_or(file));
                word.extend(name.iter().map(|name| OsString::from(format!(":{name}"))));
                vec![word]
            }
            Target::Nothing => Vec::new(),
        };
        Some(Self { command, is_required: request.policy.sandbox.undoable, has_steps: request.works_in_steps })
    }
}

/// The recording of one sandbox, from before its launch until its last process is gone.
pub struct Recorder(State);

enum State {
    Off,
    /// The handler runs all the same. This is the reason.
    Failed(String),
    Recording {
        /// The lock that the launcher is to hold.
        mark: Arc<OwnedFd>,
        /// If this is dropped before the recording has ended, its watcher ends it.
        orders: Arc<mpsc::Sender<Order>>,
        ended: oneshot::Receiver<Result<Option<ChangeSummary>>>,
    },
}

/// What a recording's thread is told.
enum Order {
    /// End the present step, and then drop this.
    EndStep(oneshot::Sender<()>),
    End,
}

/// Ends the present step of a recording, if there is one.
#[derive(Clone, Default)]
pub(crate) struct StepEnder(Weak<mpsc::Sender<Order>>);

impl StepEnder {
    /// Says whether there is a recording.
    pub async fn end_step(&self) -> bool {
        let (done, is_done) = oneshot::channel();
        let is_recording = self.0.upgrade().is_some_and(|orders| orders.send(Order::EndStep(done)).is_ok());
        let _ = is_done.await;
        is_recording
    }
}

/// Stops a snapshot that nobody waits for any more.
#[derive(Default)]
pub(crate) struct StopOnDrop(pub Arc<Progress>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Recorder {
    /// Takes the snapshot, if the spec is to be recorded. With an error, the handler must not be launched.
    pub async fn begin(spec: &SandboxSpec, interrupts: &mut Interrupts) -> Result<Self, OutcomeError> {
        let Some(undoing) = &spec.undoing else { return Ok(Self(State::Off)) };
        let cancelled = async {
            while let Some(interrupt) = interrupts.recv().await {
                if !matches!(interrupt, Interrupt::Signal(libc::SIGWINCH)) {
                    return;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            begun = Self::begin_as(&spec.view, Some(undoing)) => begun.map_err(OutcomeError::Refused),
            () = cancelled => Err(OutcomeError::Failed(FailureCode::Cancelled.into())),
        }
    }

    /// Dropping the future stops the snapshot.
    pub(crate) async fn begin_as(view: &View, undoing: Option<&Undoing>) -> Result<Self> {
        let Some(undoing) = undoing else { return Ok(Self(State::Off)) };
        match start(Subject::of(view, &undoing.command, undoing.is_required), undoing.has_steps).await {
            Ok(state) => Ok(Self(state)),
            Err(problem) if undoing.is_required => {
                Err(problem.about("cannot take the snapshot for an undo").recoded(RefusalCode::Unavailable))
            }
            Err(problem) => Ok(Self(State::Failed(tell_of(&problem)))),
        }
    }

    /// Takes the snapshot before a lasting sandbox's own is restored in its workspace.
    pub(crate) async fn begin_for_a_restore(view: &View, is_recorded: bool) -> Result<Self> {
        let state = start(Subject::of_a_restore(view, is_recorded), false).await;
        state.map(Self).map_err(|problem| problem.about("cannot keep a copy of what the restore would replace"))
    }

    pub(crate) fn step_ender(&self) -> StepEnder {
        match &self.0 {
            State::Recording { orders, .. } => StepEnder(Arc::downgrade(orders)),
            State::Off | State::Failed(_) => StepEnder::default(),
        }
    }

    /// Gives the engine with which the sandbox is to be launched.
    pub(crate) fn engine(&self, engine: &Engine) -> Engine {
        let mut engine = engine.clone();
        if let State::Recording { mark, .. } = &self.0 {
            engine.recordings_mark = Some(mark.clone());
        }
        engine
    }

    /// Gives what has changed, if anything has. Call this when the sandbox is gone, and its guards have been swept.
    pub async fn end(self) -> Option<ChangeSummary> {
        match self.0 {
            State::Off => None,
            State::Failed(reason) => Some(ChangeSummary::not_recorded(reason)),
            State::Recording { orders, ended, .. } => {
                let _ = orders.send(Order::End);
                match ended.await.ok()? {
                    Ok(summary) => summary,
                    Err(problem) => {
                        let hint = format!("{} The next use of the workspace tries again.", problem.hint);
                        Some(ChangeSummary::not_recorded(tell_of(&problem.with_hint(hint))))
                    }
                }
            }
        }
    }
}

/// Says on stderr that a command is not recorded, and gives the reason for its outcome.
fn tell_of(problem: &Problem) -> String {
    let reason = format!("{}. {}", problem.message, problem.hint);
    note(&format!("This command is not recorded, and cannot be undone: {reason}"));
    reason
}

async fn start(subject: Subject, has_steps: bool) -> Result<State> {
    let progress = StopOnDrop::default();
    let (has_begun, mut begun) = oneshot::channel();
    let (has_ended, ended) = oneshot::channel();
    let (orders, received) = mpsc::channel();
    let threads_progress = progress.0.clone();
    let record = move || match Recording::begin(subject, &threads_progress) {
        Ok(Some(mut recording)) => {
            let _ = has_begun.send(Ok(Some(recording.mark())));
            if let Some(summary) = follow(&mut recording, has_steps, &received) {
                let _ = has_ended.send(summary);
            }
        }
        Ok(None) => drop(has_begun.send(Ok(None))),
        Err(problem) => drop(has_begun.send(Err(problem))),
    };
    std::thread::Builder::new().spawn(record).map_err(Problem::exhausted)?;

    let mut status = StatusLine::default();
    let mark = loop {
        match tokio::time::timeout(TICK, &mut begun).await {
            Ok(begun) => break begun.map_err(|lost| Problem::exhausted(std::io::Error::other(lost)))??,
            Err(_) => {
                let (copied, found) = progress.0.counts();
                status.show(&format!("taking a snapshot for undo: {copied} of {found} files"));
            }
        }
    };
    Ok(mark.map_or(State::Off, |mark| State::Recording { mark, orders: orders.into(), ended }))
}

/// Waits for the word to end a recording, and ends it. Gives `None` if no word will come.
fn follow(
    recording: &mut Recording,
    has_steps: bool,
    orders: &mpsc::Receiver<Order>,
) -> Option<Result<Option<ChangeSummary>>> {
    let mut pause = if has_steps { PAUSE } else { Duration::MAX };
    loop {
        match orders.recv_timeout(pause) {
            Ok(Order::End) => return Some(recording.end()),
            Ok(Order::EndStep(_done)) => drop(recording.end_step()),
            Err(mpsc::RecvTimeoutError::Disconnected) => return None,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                // What a step misses, a later one finds.
                let took = recording.step().unwrap_or(PAUSE);
                pause = (took * PAUSE_FACTOR).clamp(PAUSE, 60 * PAUSE);
            }
        }
    }
}
