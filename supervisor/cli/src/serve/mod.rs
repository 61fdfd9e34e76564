//! `touba serve`: takes requests, runs them concurrently, and bounds how many it holds.

mod framing;
mod methods;
mod params;
mod planned;

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde_json::value::RawValue;
use tokio::sync::{Notify, Semaphore, mpsc};
use touba_base::Refusal;
use touba_base::RunCode;
use touba_engine::{CallOptions, Interrupt, exhausted};
use touba_runs::{Caller, Report};

use self::framing::{Flaw, MAX_LINE_BYTES, Message, RpcError, response};
use self::methods::{Methods, lock};
use self::planned::Planned;
use crate::args::Serve;
use crate::{block_on, policy_args, print, runs, signals, status};

/// Past either bound on the requests that are not yet answered, the server reads no more.
const MAX_REQUESTS: usize = 1024;
const MAX_BYTES: usize = 4 * MAX_LINE_BYTES;

/// How long the last answers may wait for a client that has stopped reading.
const FAREWELL: Duration = Duration::from_secs(5);

/// A request's id, and the way to cancel it.
type Pending = (Option<serde_json::Value>, mpsc::UnboundedSender<Interrupt>);

enum Service {
    Open(Box<Methods>),
    Planned(Box<Planned>),
}

struct Server {
    service: Service,
    responses: mpsc::Sender<String>,
    /// The requests that are not yet answered, by a number of the server's own.
    pending: Mutex<HashMap<u64, Pending>>,
    /// In bytes. Each request takes its size, and at least an equal share.
    room: Arc<Semaphore>,
    is_full: Notify,
}

/// Each sandbox takes about ten.
pub fn allow_more_descriptors() {
    touba_engine::allow_open_files(8192);
}

pub fn run(args: Serve) -> u8 {
    allow_more_descriptors();
    match block_on(start(args)) {
        Ok(Ok(status)) => status,
        Ok(Err(refusal)) | Err(refusal) => {
            print::refusal(&refusal);
            status::REFUSED
        }
    }
}

async fn start(args: Serve) -> Result<u8, Refusal> {
    let Some(plan) = &args.run_plan else {
        let options = CallOptions { show_stderr: args.show_stderr };
        return serve(Service::Open(
            Methods::new(policy_args::working_directory()?, options, args.handler_diagnostics)?.into(),
        ))
        .await;
    };
    let input = match args.sitting.read_served_input() {
        Ok(input) => input,
        Err(status) => return Ok(status),
    };
    let options =
        args.sitting.options(plan, input, args.show_stderr, args.handler_diagnostics.as_deref(), Caller::Runtime);
    let started = match options {
        Ok(options) => touba_runs::start(options).await,
        Err(problem) => Err(Report::refused(problem).into()),
    };
    match started {
        Ok(run) => serve(Service::Planned(Planned::new(run).into())).await,
        Err(report) => Ok((runs::explain(&report), runs::exit_status(&report)).1),
    }
}

/// Gives the exit status.
async fn serve(service: Service) -> Result<u8, Refusal> {
    let ((sender, mut requests), (responses, receiver)) = (mpsc::channel(1), mpsc::channel(1));
    let (written, all_written) = tokio::sync::oneshot::channel();
    thread::Builder::new().spawn(move || framing::read_requests(io::stdin().lock(), &sender)).map_err(exhausted)?;
    thread::Builder::new()
        .spawn(move || written.send(framing::write_responses(io::stdout(), receiver)))
        .map_err(exhausted)?;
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
            match planned.leave().await {
                // A client may simply leave between two calls.
                report if report.reason == Some(RunCode::Interrupted.into()) && report.waiting.is_empty() => {
                    status::DONE
                }
                report => (runs::explain(report), runs::exit_status(report)).1,
            }
        }
    };
    for (_, interrupt) in lock(&server.pending).values() {
        let _ = interrupt.send(Interrupt::Cancel);
    }
    let farewell = async move {
        let _ = server.room.acquire_many(MAX_BYTES as u32).await;
        if let Service::Open(methods) = &server.service {
            methods.close_all().await;
        }
        drop(server);
        all_written.await
    };
    // Whatever is left then ends as it does when the supervisor is killed.
    Ok(match touba_engine::within(FAREWELL, farewell).await {
        Some(Ok(Err(error))) => crate::print::undelivered(&error, status),
        _ => status,
    })
}

impl Server {
    /// A full server does not read, and so would not come to the end of its input.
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

    async fn take(self: &Arc<Self>, number: u64, request: Result<Message, Flaw>) {
        let message = match request {
            Ok(message) if message.method == "cancel" => {
                return self.reply(message.id.as_deref(), self.cancel(message.params.as_deref())).await;
            }
            Ok(message) => message,
            Err((id, error)) => return drop(self.responses.send(response(id.as_deref(), Err(error))).await),
        };
        let size = message.params.as_ref().map_or(0, |params| params.get().len()).max(MAX_BYTES / MAX_REQUESTS);
        if self.room.available_permits() < size {
            self.is_full.notify_one();
        }
        let room = self.room.clone().acquire_many_owned(size as u32).await;
        let (interrupt, mut interrupts) = mpsc::unbounded_channel();
        let id = message.id.as_ref().and_then(|id| serde_json::from_str(id.get()).ok());
        lock(&self.pending).insert(number, (id, interrupt));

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
            drop((server, turn, room));
        });
    }

    /// It is answered at once, so that it works when every other request is waiting its turn.
    fn cancel(&self, params: Option<&RawValue>) -> Result<String, RpcError> {
        let params::Cancel { request } = params::parse(params)?;
        let pending = lock(&self.pending);
        let named = pending.values().filter(|(id, _)| id.as_ref() == Some(&request));
        Ok(format!(
            r#"{{"cancelled":{}}}"#,
            named.filter(|(_, interrupt)| interrupt.send(Interrupt::Cancel).is_ok()).count() > 0
        ))
    }

    async fn reply(&self, id: Option<&RawValue>, answer: Result<String, RpcError>) {
        if id.is_some() {
            // If the output has closed, the server is ending.
            let _ = self.responses.send(response(id, answer)).await;
        }
    }
}
