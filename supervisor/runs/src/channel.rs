//! Runs the entry, confined, and answers the calls that it makes on its socket: a line of JSON each way.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use touba_base::{FailureCode, Result};
use touba_engine::{Interrupt, Interrupts, Part, exhausted};
use touba_records::CallError;

use crate::project::ENTRY;
use crate::report::Report;
use crate::run::{Answer, Run};

const MAX_LINE_BYTES: u32 = 32 << 20;
/// Past this much in calls whose answers the entry has not read, no more are taken. Each counts as a share at least.
const MAX_BYTES: u32 = 4 * MAX_LINE_BYTES;
const MAX_CALLS: u32 = 256;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Call {
        id: u64,
        #[serde(rename = "ref")]
        reference: String,
        input: Box<RawValue>,
    },
    /// The entry is about to fail with this call's error.
    Uncaught(u64),
}

#[derive(Serialize)]
struct Reply {
    id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<CallError>,
}

type Replies = mpsc::UnboundedSender<(String, Option<OwnedSemaphorePermit>)>;

impl Run {
    /// Runs the project's entry to its end, or until the run is halted.
    pub async fn carry_out(self: &Arc<Self>, interrupts: &mut Interrupts) -> Report {
        if !self.admitted.code.contains_key(ENTRY) {
            return self.finish_unstarted();
        }
        self.unless_interrupted(interrupts, async { self.finish(self.entry().await).await }).await
    }

    pub(crate) async fn unless_interrupted<T>(&self, interrupts: &mut Interrupts, work: impl Future<Output = T>) -> T {
        let listen = async {
            interrupts.recv().await.inspect(|_| self.interrupt());
            std::future::pending().await
        };
        tokio::select! {
            done = work => done,
            never = listen => never,
        }
    }

    pub(crate) async fn entry(self: &Arc<Self>) -> Answer {
        let connect = || {
            UnixStream::pair()
                .and_then(|(outer, inner)| Ok((outer, inner.into_std()?)))
                .and_then(|(outer, inner)| inner.set_nonblocking(false).map(|()| (outer, inner)))
        };
        let (outer, inner) = connect().map_err(|error| CallError::coded(exhausted(error).code))?;
        let ((reader, mut writer), input) = (outer.into_split(), self.input()?);
        let ((cancel, mut cancels), (replies, mut unwritten)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());

        let (resolved, options) = (&self.admitted.code[ENTRY].1, self.sitting.options);
        let entry = async {
            let outcome =
                self.admitted.engine.call(resolved, &input, options, Part::Entry(inner.into()), &mut cancels).await;
            self.state().has_entry_failed = !outcome.ok;
            self.note_progress();
            outcome
        };
        let take = async { self.take_calls(reader, replies).await.inspect_err(|_| _ = cancel.send(Interrupt::Cancel)) };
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

    /// Gives the error of the call that the entry did not catch, if it named one.
    async fn take_calls(
        self: &Arc<Self>,
        socket: OwnedReadHalf,
        replies: Replies,
    ) -> Result<Option<CallError>, CallError> {
        let (mut lines, room) = (BufReader::new(socket), Arc::new(Semaphore::new(MAX_BYTES as usize)));
        let (failures, mut uncaught) = (Arc::new(Mutex::new(VecDeque::<(u64, CallError)>::new())), None);
        loop {
            let mut line = Vec::new();
            let _ = (&mut lines).take(MAX_LINE_BYTES.into()).read_until(b'\n', &mut line).await;
            let message = match line.last() {
                Some(b'\n') => serde_json::from_slice(&line).map_err(|_| CallError::coded(FailureCode::InvalidJson))?,
                _ if line.len() == MAX_LINE_BYTES as usize => {
                    return Err(CallError::coded(FailureCode::PayloadTooLarge));
                }
                _ => return Ok(uncaught),
            };
            let (id, reference, input) = match message {
                Message::Call { id, reference, input } => (id, reference, input),
                Message::Uncaught(id) => {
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
                failures.extend(answer.as_ref().err().map(|error| (id, error.clone())));
                if failures.len() > MAX_CALLS as usize {
                    failures.pop_front();
                }
                let reply = Reply { id, error: answer.as_ref().err().cloned(), value: answer.ok() };
                let _ = replies.send((serde_json::to_string(&reply).expect("it has string keys") + "\n", room));
            });
        }
    }
}
