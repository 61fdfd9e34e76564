//! `touba serve`: takes requests, runs them concurrently, and bounds how many it holds.
//!
//! One thread reads lines and another writes them, both in `framing`. Between them, [`Server`] gives each request a task,
//! which `methods` answers, or under a run plan `planned`.

mod framing;
mod methods;
mod params;
mod planned;
mod questions;
mod resolver;
mod sandboxes;

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde_json::value::RawValue;
use tokio::sync::{Notify, Semaphore, mpsc};
use touba_base::{Problem, RunCode};
use touba_engine::{CallOptions, Interrupt};
use touba_runs::{Caller, RunReport};

use self::framing::{BadLine, MAX_LINE_BYTES, Message, RpcError, response};
use self::methods::{Methods, lock};
use self::planned::PlannedMethods;
use self::questions::OpenQuestions;
use crate::args::ServeArgs;
use crate::process::{self, block_on};
use crate::{print, runs, signals, status};

/// Past either bound on the requests that are not yet answered, the server reads no more.
const MAX_REQUESTS: usize = 1024;
const MAX_BYTES: usize = 4 * MAX_LINE_BYTES;

/// How long the last answers may wait for a client that has stopped reading.
const FAREWELL: Duration = Duration::from_secs(5);

/// A request that is not yet answered.
struct PendingRequest {
    id: Option<serde_json::Value>,
    /// The way to cancel it.
    interrupt: mpsc::UnboundedSender<Interrupt>,
}

/// The methods that a server offers.
enum Service {
    Open(Box<Methods>),
    Planned(Box<PlannedMethods>),
}

/// What the tasks of all requests share.
struct Server {
    service: Service,
    responses: mpsc::Sender<String>,
    /// The requests that are not yet answered, by a number of the server's own.
    pending: Mutex<HashMap<u64, PendingRequest>>,
    /// The room that is left for requests, in bytes. Each request takes its size, and at least an equal share.
    room: Arc<Semaphore>,
    /// Tells that a request is about to wait for room.
    is_full: Notify,
}

pub fn run(args: ServeArgs) -> u8 {
    touba_engine::allow_open_files(process::SERVERS_OPEN_FILES);
    block_on(start(args)).flatten().unwrap_or_else(|refusal| print::problem(&refusal, status::REFUSED))
}

async fn start(args: ServeArgs) -> Result<u8, Problem> {
    let call = CallOptions { show_stderr: args.show_stderr, timeout: None };
    let output = mpsc::channel(1);
    let Some(plan) = &args.run_plan else {
        let questions = OpenQuestions::new(&output.0);
        let methods = Methods::new(process::working_directory()?, call, args.handler_diagnostics, questions)?;
        return serve(Service::Open(methods.into()), output).await;
    };
    let input = match args.run.read_served_input() {
        Ok(input) => input,
        Err(error) => return Ok(error.report()),
    };
    let options = match args.run.options(plan, input, call, args.handler_diagnostics.as_deref(), Caller::Runtime) {
        Ok(options) => options,
        Err(problem) => return Ok(runs::explain(&RunReport::refused(problem))),
    };
    match touba_runs::start(options).await {
        Ok(run) => {
            crate::print::notes(run.unenforced_rules());
            serve(Service::Planned(PlannedMethods::new(run).into()), output).await
        }
        Err(report) => Ok(runs::explain(&report)),
    }
}

/// Answers requests until the client has gone or a signal comes. Returns the exit status.
async fn serve(
    service: Service,
    (responses, receiver): (mpsc::Sender<String>, mpsc::Receiver<String>),
) -> Result<u8, Problem> {
    let (sender, mut requests) = mpsc::channel(1);
    let (written, all_written) = tokio::sync::oneshot::channel();
    thread::Builder::new()
        .spawn(move || framing::read_requests(io::stdin().lock(), &sender))
        .map_err(Problem::exhausted)?;
    thread::Builder::new()
        .spawn(move || written.send(framing::write_responses(io::stdout(), receiver)))
        .map_err(Problem::exhausted)?;
    let server = Arc::new(Server {
        service,
        responses,
        pending: Mutex::default(),
        room: Arc::new(Semaphore::new(MAX_BYTES)),
        is_full: Notify::new(),
    });

    let mut signals = signals::cancelling()?;
    let take_all = async {
        let mut count = 0;
        while let Some(request) = requests.recv().await {
            count += 1;
            server.take(count, request).await;
        }
    };
    tokio::select! {
        () = take_all => {}
        () = server.responses.closed() => {}
        () = server.abandoned_while_full() => {}
        _ = signals.recv() => {}
    }

    let status = match &server.service {
        Service::Open(_) => status::DONE,
        Service::Planned(planned) => {
            let report = planned.leave().await;
            // A client may simply leave between two calls.
            let has_merely_left = report.reason == Some(RunCode::Interrupted.into()) && report.waiting.is_empty();
            if has_merely_left { status::DONE } else { runs::explain(report) }
        }
    };
    for request in lock(&server.pending).values() {
        let _ = request.interrupt.send(Interrupt::Cancel);
    }
    let farewell = async move {
        // All the room is free once every request has been answered.
        let _ = server.room.acquire_many(MAX_BYTES as u32).await;
        if let Service::Open(methods) = &server.service {
            methods.close_all().await;
        }
        drop(server);
        all_written.await
    };
    // Whatever is left then ends as it does when the supervisor is killed.
    Ok(match touba_engine::within(FAREWELL, farewell).await {
        Some(Ok(Err(error))) => print::undelivered(&error, status),
        _ => status,
    })
}

impl Server {
    /// Returns when the client closes the input of a full server, which does not read and so would not notice.
    async fn abandoned_while_full(&self) {
        loop {
            self.is_full.notified().await;
            // While a request waits for room, it holds all that there is.
            while self.room.available_permits() == 0 {
                let stdin = io::stdin();
                if poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1) {
                    return;
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    /// Starts a task for one request, once there is room for it. `number` tells it from all others.
    async fn take(self: &Arc<Self>, number: u64, request: Result<Message, BadLine>) {
        let message = match request {
            Ok(message) => message,
            Err((id, error)) => {
                let _ = self.responses.send(response(id.as_deref(), Err(error))).await;
                return;
            }
        };
        if message.method == "cancel" {
            let answer = self.cancel(message.params.as_deref());
            self.reply(message.id.as_deref(), answer).await;
            return;
        }
        let size = message.params.as_ref().map_or(0, |params| params.get().len()).max(MAX_BYTES / MAX_REQUESTS);
        if self.room.available_permits() < size {
            self.is_full.notify_one();
        }
        let room = self.room.clone().acquire_many_owned(size as u32).await;
        let (interrupt, mut interrupts) = mpsc::unbounded_channel();
        let id = message.id.as_ref().and_then(|id| serde_json::from_str(id.get()).ok());
        lock(&self.pending).insert(number, PendingRequest { id, interrupt });

        let server = self.clone();
        tokio::spawn(async move {
            let mut turn = None;
            let (method, params) = (&message.method, message.params.as_deref());
            let answer = match &server.service {
                Service::Open(methods) => methods.answer(method, params, &mut interrupts, &mut turn).await,
                Service::Planned(planned) => planned.answer(method, params, &mut interrupts).await,
            };
            lock(&server.pending).remove(&number);
            server.reply(message.id.as_deref(), answer).await;
            // The room goes last: the server ends when it has all of that back.
            drop(server);
            drop(turn);
            drop(room);
        });
    }

    /// Cancels the requests with an id. This takes no turn, so that it works when every other request is waiting its turn.
    fn cancel(&self, params: Option<&RawValue>) -> Result<String, RpcError> {
        let params::CancelParams { request: id } = params::parse(params)?;
        let mut cancelled = false;
        for request in lock(&self.pending).values() {
            if request.id.as_ref() == Some(&id) && request.interrupt.send(Interrupt::Cancel).is_ok() {
                cancelled = true;
            }
        }
        Ok(format!(r#"{{"cancelled":{cancelled}}}"#))
    }

    /// Sends the answer to a request. A notification, which has no id, gets none.
    async fn reply(&self, id: Option<&RawValue>, answer: Result<String, RpcError>) {
        if id.is_some() {
            // If the output has closed, the server is ending.
            let _ = self.responses.send(response(id, answer)).await;
        }
    }
}
