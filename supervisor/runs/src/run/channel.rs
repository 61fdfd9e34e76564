//! Runs the entry, confined, and answers the calls that it makes on its socket: a line of JSON each way.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use touba_base::lines::Line;
use touba_base::{FailureCode, Problem, Result};
use touba_engine::{Interrupt, Interrupts, PartInRun};
use touba_records::CallError;

use crate::project::ENTRY;
use crate::report::RunReport;
use crate::run::{CallResult, Run};

const MAX_LINE_BYTES: u32 = 32 << 20;
/// Past this much in calls whose answers the entry has not read, no more are taken. Each counts as a share at least.
const MAX_BYTES: u32 = 4 * MAX_LINE_BYTES;
const MAX_CALLS: u32 = 256;

/// One line that the entry sends.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum EntryMessage {
    Call {
        id: u64,
        #[serde(rename = "ref")]
        reference: String,
        input: Box<RawValue>,
    },
    /// The entry is about to fail with this call's error.
    Uncaught(u64),
}

/// The line that answers one call.
#[derive(Serialize)]
struct CallReply {
    id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<CallError>,
}

/// Lines on their way to the entry. Each holds its call's share of [`MAX_BYTES`] until it has been written.
type Replies = mpsc::UnboundedSender<(String, Option<OwnedSemaphorePermit>)>;

impl Run {
    /// Runs the project's entry to its end, or until the run is halted.
    pub async fn carry_out(self: &Arc<Self>, interrupts: &mut Interrupts) -> RunReport {
        if !self.admitted.code.contains_key(ENTRY) {
            return self.finish_unstarted();
        }
        self.unless_interrupted(interrupts, async { self.finish(self.entry().await).await }).await
    }

    /// Waits for `work`. An interrupt halts the run, which makes the work end.
    pub(crate) async fn unless_interrupted<T>(&self, interrupts: &mut Interrupts, work: impl Future<Output = T>) -> T {
        let listen = async {
            if interrupts.recv().await.is_some() {
                self.interrupt();
            }
            std::future::pending().await
        };
        tokio::select! {
            done = work => done,
            never = listen => never,
        }
    }

    /// Runs the entry, and serves its calls until the last has been answered.
    pub(crate) async fn entry(self: &Arc<Self>) -> CallResult {
        let (outer, inner) = socket_pair().map_err(|error| CallError::coded(Problem::exhausted(error).code))?;
        let (reader, mut writer) = outer.into_split();
        let input = self.input()?;
        let (cancel, mut cancels) = mpsc::unbounded_channel();
        let (replies, mut unwritten) = mpsc::unbounded_channel();

        let spec = &self.admitted.code[ENTRY].spec;
        let options = self.invocation.options;
        let entry = async {
            let outcome =
                self.admitted.engine.call(spec, &input, options, PartInRun::Entry(inner.into()), &mut cancels).await;
            self.state().has_entry_failed = !outcome.ok;
            self.note_progress();
            outcome
        };
        let take = async {
            let uncaught = self.take_calls(reader, replies).await;
            if uncaught.is_err() {
                let _ = cancel.send(Interrupt::Cancel);
            }
            uncaught
        };
        // This ends when the last call has been answered, even if the entry did not wait for it.
        let write = async {
            while let Some((line, _room)) = unwritten.recv().await {
                let _ = writer.write_all(line.as_bytes()).await;
            }
        };
        let end_when_halted = async {
            self.until(|state| state.halt.is_some()).await;
            let _ = cancel.send(Interrupt::Cancel);
            std::future::pending().await
        };
        let (outcome, uncaught, ()) = tokio::select! {
            all = async { tokio::join!(entry, take, write) } => all,
            never = end_when_halted => never,
        };
        match (self.answer_of(&mut self.state(), ENTRY, outcome), uncaught?) {
            (Err(own), Some(cause)) => Err(CallError { position: cause.position.or(own.position), ..cause }),
            (answer, _) => answer,
        }
    }

    /// Starts each call that the entry asks for. At the end, it gives the error of the call that the entry did not
    /// catch, if it named one.
    async fn take_calls(
        self: &Arc<Self>,
        socket: OwnedReadHalf,
        replies: Replies,
    ) -> Result<Option<CallError>, CallError> {
        let mut lines = BufReader::new(socket);
        let room = Arc::new(Semaphore::new(MAX_BYTES as usize));
        let failures = Arc::new(Mutex::new(VecDeque::<(u64, CallError)>::new()));
        let mut uncaught = None;
        loop {
            let mut line = Vec::new();
            let _ = (&mut lines).take(MAX_LINE_BYTES.into()).read_until(b'\n', &mut line).await;
            let line = match Line::from_bytes(line, MAX_LINE_BYTES as usize - 1) {
                Line::Whole(line) => line,
                Line::TooLong(_) => return Err(CallError::coded(FailureCode::PayloadTooLarge)),
                Line::Unfinished(_) | Line::End => return Ok(uncaught),
            };
            let message = serde_json::from_slice(&line).map_err(|_| CallError::coded(FailureCode::InvalidJson))?;
            let (id, reference, input) = match message {
                EntryMessage::Call { id, reference, input } => (id, reference, input),
                EntryMessage::Uncaught(id) => {
                    let known = failures.lock().unwrap_or_else(PoisonError::into_inner);
                    uncaught = known.iter().find(|(known, _)| *known == id).map(|(_, error)| error.clone());
                    continue;
                }
            };
            let room = room.clone().acquire_many_owned((line.len() as u32).max(MAX_BYTES / MAX_CALLS)).await.ok();
            let (run, replies, failures) = (self.clone(), replies.clone(), failures.clone());
            tokio::spawn(async move {
                let answer = run.call(&reference, &input, &mut mpsc::unbounded_channel().1).await;
                // An entry must not catch a halt and carry on. It gets no answer, and is ended.
                if run.state().halt.is_some() {
                    return;
                }
                let mut failures = failures.lock().unwrap_or_else(PoisonError::into_inner);
                if let Err(error) = &answer {
                    failures.push_back((id, error.clone()));
                }
                if failures.len() > MAX_CALLS as usize {
                    failures.pop_front();
                }
                let reply = CallReply { id, error: answer.as_ref().err().cloned(), value: answer.ok() };
                let _ = replies.send((serde_json::to_string(&reply).expect("it has string keys") + "\n", room));
            });
        }
    }
}

/// Makes the two ends of the entry's socket. The second is the entry's, whose runner expects it to block.
fn socket_pair() -> io::Result<(UnixStream, std::os::unix::net::UnixStream)> {
    let (outer, inner) = UnixStream::pair()?;
    let inner = inner.into_std()?;
    inner.set_nonblocking(false)?;
    Ok((outer, inner))
}
