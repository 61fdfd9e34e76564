//! The way to a sandbox's agent. A reply that nobody asked for, that is too long, malformed or late ends the sandbox.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use nix::errno::Errno;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot, watch};
use touba_base::{FailureCode, Problem};
use touba_frames::{Broken, Frame, Request};

use super::{Ended, LastingError, LastingResult};
use crate::{Interrupt, Interrupts, Usage, within};

/// How long a request that waits for no process may take. Removing a large tree from a slow disk is the slowest.
const PATIENCE: Duration = Duration::from_secs(120);
/// An agent that leaves this many requests unanswered has stopped answering. A server holds far fewer.
const MAX_UNANSWERED: usize = 8192;

/// The requests that have been sent and not answered, by their ids.
#[derive(Clone, Default)]
struct Unanswered(Arc<Mutex<HashMap<u64, Waiter>>>);

struct Waiter {
    room: usize,
    reply: oneshot::Sender<Frame>,
}

/// The means to end a sandbox, with the first reason for which that was asked.
#[derive(Clone)]
struct Ender {
    interrupt: mpsc::UnboundedSender<Interrupt>,
    cause: Arc<OnceLock<Problem>>,
}

pub(super) struct Link {
    /// How many requests have been made, from which the next id is made.
    count: AtomicU64,
    outbox: mpsc::Sender<(Frame, Waiter)>,
    ender: Ender,
    ended: watch::Receiver<Option<Ended>>,
}

/// The other ends of a link, for the task that follows the sandbox.
pub(super) struct Switchboard {
    pub interrupts: Interrupts,
    pub traffic: Traffic,
    pub ended: watch::Sender<Option<Ended>>,
}

/// Carries frames between a link and the agent's pipes.
pub(super) struct Traffic {
    outbox: mpsc::Receiver<(Frame, Waiter)>,
    unanswered: Unanswered,
    ender: Ender,
}

impl Link {
    pub fn new() -> (Self, Switchboard) {
        let (interrupt, interrupts) = mpsc::unbounded_channel();
        let (outbox, outgoing) = mpsc::channel(2);
        let (has_ended, ended) = watch::channel(None);
        let ender = Ender { interrupt, cause: Arc::default() };
        let traffic = Traffic { outbox: outgoing, unanswered: Unanswered::default(), ender: ender.clone() };
        (Self { count: 0.into(), outbox, ender, ended }, Switchboard { interrupts, traffic, ended: has_ended })
    }

    /// Sends a request with its data, and gives the reply with its own.
    pub async fn ask<T: DeserializeOwned>(&self, request: Request, data: Vec<u8>) -> LastingResult<(T, Vec<u8>)> {
        let frame = Frame::new(self.count.fetch_add(1, Ordering::Relaxed), &request, data);
        let exchange = async {
            let (reply, replied) = oneshot::channel();
            self.outbox.send((frame, Waiter { room: request.room_for_reply(), reply })).await.ok()?;
            replied.await.ok()
        };
        let reply = if request.waits_for_a_process() { Some(exchange.await) } else { within(PATIENCE, exchange).await };
        let frame = match reply {
            Some(Some(frame)) => frame,
            Some(None) => return Err(self.fail(lost()).await),
            None => return Err(self.fail(stalled()).await),
        };
        match frame.reply() {
            Ok(Ok(header)) => Ok((header, frame.data)),
            Ok(Err(errno)) => Err(LastingError::Os(Errno::from_raw(errno))),
            Err(_) => Err(self.fail(misbehaved()).await),
        }
    }

    /// Sends a request whose reply says only that it is done.
    pub async fn tell(&self, request: Request, data: Vec<u8>) -> LastingResult<()> {
        self.ask::<()>(request, data).await.map(drop)
    }

    /// Has the sandbox ended, unless that is under way already.
    pub fn end(&self, cause: Problem) {
        self.ender.end(cause);
    }

    /// Ends the sandbox, and gives the error of a request that this has cut short, once no process is left.
    pub async fn fail(&self, cause: Problem) -> LastingError {
        self.end(cause);
        self.until_ended().await.cause.into()
    }

    pub fn cause(&self) -> Arc<OnceLock<Problem>> {
        self.ender.cause.clone()
    }

    pub fn has_ended(&self) -> bool {
        self.ended.borrow().is_some()
    }

    pub async fn until_ended(&self) -> Ended {
        let ended = self.ended.clone().wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone());
        // The task that follows the sandbox is dropped only with the runtime.
        ended.unwrap_or_else(|| Ended { cause: lost(), usage: Usage::default(), set_aside: Vec::new(), changes: None })
    }
}

impl Traffic {
    /// Carries frames until the agent goes or breaks a rule, and then has the sandbox ended.
    pub async fn carry(&mut self, mut requests: pipe::Sender, replies: pipe::Receiver) {
        let send_all = async {
            while let Some((frame, waiter)) = self.outbox.recv().await {
                if self.unanswered.lock().len() == MAX_UNANSWERED {
                    return stalled();
                }
                self.unanswered.lock().insert(frame.id, waiter);
                if requests.write_all(&frame.to_bytes()).await.is_err() {
                    break;
                }
            }
            lost()
        };
        let receive_all = async {
            let mut replies = BufReader::new(replies);
            loop {
                match Frame::read(&mut replies, |id| self.unanswered.lock().get(&id).map(|waiter| waiter.room)).await {
                    Ok(frame) => self.unanswered.deliver(frame),
                    Err(Broken::Closed) => return lost(),
                    Err(Broken::Unexpected) => return misbehaved(),
                }
            }
        };
        self.ender.end(tokio::select! {
            cause = send_all => cause,
            cause = receive_all => cause,
        });
    }
}

impl Unanswered {
    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Waiter>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn deliver(&self, frame: Frame) {
        if let Some(waiter) = self.lock().remove(&frame.id) {
            // Whoever asked may have been cancelled since.
            let _ = waiter.reply.send(frame);
        }
    }
}

impl Ender {
    fn end(&self, cause: Problem) {
        if self.cause.set(cause).is_ok() {
            let _ = self.interrupt.send(Interrupt::Cancel);
        }
    }
}

const OPEN_ANOTHER: &str = "Open another. Whatever runs in a sandbox can end it.";

pub(super) fn lost() -> Problem {
    FailureCode::Lost.because("the sandbox has ended, because the process that serves it was killed", OPEN_ANOTHER)
}

pub(super) fn stalled() -> Problem {
    FailureCode::Timeout.because("the sandbox was ended, because it had stopped answering", OPEN_ANOTHER)
}

pub(super) fn misbehaved() -> Problem {
    FailureCode::InvalidResponse.because("the sandbox was ended, because it gave a malformed answer", OPEN_ANOTHER)
}
