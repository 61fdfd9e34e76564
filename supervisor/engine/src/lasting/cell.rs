//! The caller's hold on one cell of Python, from which it takes one [`Step`] after another.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};
use touba_frames::interpreter::{Bundle, CellError};

use super::{LastingResult, LastingSandbox, Process, Shared, Unread, interpreter, link};
use crate::NetworkProblem;

/// A cell that is to be run.
pub struct CellRequest {
    pub code: String,
    /// Its clock starts when the cells before it have ended.
    pub timeout: Option<Duration>,
    /// The names of the caller's functions that it may call.
    pub tools: Vec<String>,
    /// Whether the caller wants its output as it comes.
    pub streams: bool,
}

/// All that a cell has given, with its secrets redacted.
#[derive(Default, Serialize)]
pub struct CellResult {
    /// The `repr` of its last expression.
    pub text: Option<String>,
    pub stdout: String,
    pub stderr: String,
    pub error: Option<CellError>,
    pub results: Vec<Bundle>,
    pub timed_out: bool,
    /// Whether any of it was cut or left out for its size.
    pub truncated: bool,
    /// Whether the variables of earlier cells are lost.
    pub restarted: bool,
    /// The hosts that were refused or failed since the last result.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub network_problems: Vec<NetworkProblem>,
}

/// What happens next in a cell.
pub enum Step {
    Output(Unread),
    /// The cell waits for [`Cell::reply`].
    ToolCall {
        name: String,
        args: Box<RawValue>,
        kwargs: Box<RawValue>,
    },
    /// The cell has ended. This has the last of its output too, if that is streamed.
    Done(Box<CellResult>, Unread),
}

/// What came of calling a tool.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ToolReply {
    Value(Box<RawValue>),
    /// The cell gets an exception of this name.
    Error {
        name: String,
        message: String,
    },
}

/// What the task that runs a cell tells the caller's hold.
pub(super) enum Event {
    /// The cell has begun in this process, whose output may be read until the cell ends.
    Streaming(Arc<Process>),
    ToolCall(Step, oneshot::Sender<ToolReply>),
    Done(LastingResult<Step>),
}

/// Dropping this interrupts the cell.
pub struct Cell {
    shared: Arc<Shared>,
    events: mpsc::UnboundedReceiver<Event>,
    streaming: Option<Arc<Process>>,
    reply: Option<oneshot::Sender<ToolReply>>,
}

impl LastingSandbox {
    /// Runs a cell once the earlier ones have ended.
    pub fn run_code(&self, request: CellRequest) -> Cell {
        let (caller, events) = mpsc::unbounded_channel();
        tokio::spawn(interpreter::run_cell(self.shared.clone(), request, caller));
        Cell { shared: self.shared.clone(), events, streaming: None, reply: None }
    }
}

impl Cell {
    pub async fn next(&mut self) -> LastingResult<Step> {
        loop {
            let output = async {
                if let Some(process) = &self.streaming
                    && let Ok(unread) = process.read().await
                    && !unread.is_empty()
                {
                    return unread;
                }
                std::future::pending().await
            };
            // Events come first, since what is printed after the last one is the next cell's.
            let event = tokio::select! {
                biased;
                event = self.events.recv() => event,
                unread = output => return Ok(Step::Output(unread)),
            };
            match event {
                Some(Event::Streaming(process)) => self.streaming = Some(process),
                Some(Event::ToolCall(call, reply)) => {
                    self.reply = Some(reply);
                    return Ok(call);
                }
                Some(Event::Done(done)) => {
                    if matches!(&done, Ok(Step::Done(result, _)) if result.restarted) {
                        self.shared.has_an_untold_restart.store(false, Ordering::Relaxed);
                    }
                    return done;
                }
                None => return Err(link::lost().into()),
            }
        }
    }

    /// Answers the last call of a tool. A cell that has timed out meanwhile does not hear of it.
    pub fn reply(&mut self, reply: ToolReply) {
        if let Some(waiting) = self.reply.take() {
            let _ = waiting.send(reply);
        }
    }
}
