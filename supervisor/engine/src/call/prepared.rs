//! A sandbox with a handler in it, and the pipes by which it is given its input.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use touba_base::{Problem, Redactor};
use touba_mechanisms::StartMode;
use touba_protocol::{Ending, Summary};
use touba_resolve::runners::CALLS_DESCRIPTOR;

use super::answer;
use super::answer::Exchange;
use super::pipes::{CallOptions, CallPipes};
use super::request::PartInRun;
use crate::sandbox::{Conclusion, LiveSandbox};
use crate::{Engine, Interrupt, Interrupts, SandboxSpec, capture, within};

/// How long what a cancelled handler printed may wait to be read.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// A call that lacks only its input.
pub(crate) struct PreparedCall {
    sandbox: LiveSandbox,
    pipes: CallPipes,
    mode: StartMode,
    /// This finds the handler's secrets in what it prints and answers.
    redactor: Redactor,
    could_not_wait: bool,
}

impl PreparedCall {
    /// Makes the pipes and launches the sandbox.
    pub async fn start(
        engine: &Engine,
        spec: &Arc<SandboxSpec>,
        options: CallOptions,
        mode: StartMode,
        part: PartInRun<'_>,
    ) -> Result<Self, Conclusion> {
        let redactor = spec.view.redactor()?;
        let (pipes, mut io) = CallPipes::new(&spec.view, options, &redactor).map_err(Problem::exhausted)?;
        match part {
            PartInRun::Alone => {}
            PartInRun::Step { id, .. } => io.call_id = Some(id.into()),
            PartInRun::Entry(socket) => io.descriptors.push((CALLS_DESCRIPTOR, socket)),
        }
        let sandbox = engine.launch(spec, io, mode).await?;
        Ok(Self { sandbox, pipes, mode, redactor, could_not_wait: false })
    }

    /// Says whether the handler has loaded and now waits. If not, a sandbox that is started for a call will say why.
    pub async fn load(&mut self) -> bool {
        discarding_chatter(&self.pipes, self.sandbox.load(self.mode)).await
    }

    /// Gets a template ready for another call, with pipes that no earlier one has had. Says whether that worked.
    pub async fn fork(&mut self, engine: &Engine, spec: &SandboxSpec, options: CallOptions) -> bool {
        let Ok((pipes, io)) = CallPipes::new(&spec.view, options, &self.redactor) else { return false };
        self.pipes = pipes;
        discarding_chatter(&self.pipes, self.sandbox.fork(engine, io)).await
    }

    /// Whether the handler still waits for its input.
    pub fn is_waiting(&self) -> bool {
        self.sandbox.is_waiting()
    }

    /// Gives what is left to do for a sandbox that has had its call.
    pub fn into_remains(self) -> impl Future<Output = ()> + Send + 'static {
        self.sandbox.into_remains()
    }

    /// Kills the sandbox, and returns once it is gone.
    pub async fn discard(self) {
        self.sandbox.discard().await;
    }

    /// Whether an exchange has ended because the handler loaded and could not wait. It has then not had its input.
    pub fn could_not_wait(&self) -> bool {
        self.could_not_wait
    }

    /// Writes the request, runs the handler to its end, and collects its answer.
    ///
    /// If the handler is still loading, that comes first, and has a `timeout` of its own.
    pub(super) async fn exchange(
        &mut self,
        engine: &Engine,
        spec: &SandboxSpec,
        request: &str,
        timeout: Option<Duration>,
        interrupts: &mut Interrupts,
    ) -> Exchange {
        let Self { sandbox, pipes, redactor, could_not_wait, .. } = self;
        let (gone, is_gone) = watch::channel(false);
        // The sandbox hears the caller's interrupts, and a cancellation when the answer grows too long.
        let (to_sandbox, mut sandboxes_interrupts) = mpsc::unbounded_channel();
        let request_pipe = pipes.request.take();
        let mut is_out_of_time = false;
        let load_and_run = async {
            if sandbox.is_loading() {
                let ended = tokio::select! {
                    biased;
                    never = forward(interrupts, &to_sandbox, timeout, &mut is_out_of_time) => match never {},
                    ended = sandbox.load_for_a_call(&mut sandboxes_interrupts) => ended,
                };
                if let Some(conclusion) = ended {
                    *could_not_wait = matches!(conclusion.summary, Ok(Some(Summary { ending: Ending::Discarded, .. })));
                    return conclusion;
                }
            }
            tokio::select! {
                biased;
                never = capture::feed(request_pipe, request.as_bytes()) => match never {},
                never = forward(interrupts, &to_sandbox, timeout, &mut is_out_of_time) => match never {},
                conclusion = sandbox.finish(engine, &mut sandboxes_interrupts) => conclusion,
            }
        };
        let run = async {
            let conclusion = load_and_run.await;
            gone.send_replace(true);
            conclusion
        };
        let limit = answer::limit(&spec.view);
        let mut output = Vec::new();
        let collect = capture::drain(&pipes.answer, is_gone.clone(), |bytes| {
            let was_within_limit = output.len() <= limit;
            answer::append(&mut output, bytes, limit);
            if was_within_limit && output.len() > limit {
                let _ = to_sandbox.send(Interrupt::Cancel);
            }
        });
        let (mut conclusion, (), ()) = tokio::join!(run, collect, pipes.discard_chatter(is_gone));

        if let Some(relays) = pipes.relays.take() {
            // A reader that has stopped reading must not make the supervisor deaf.
            let was_cancelled = matches!(conclusion.summary, Ok(Some(Summary { ending: Ending::Cancelled, .. })))
                || !sandboxes_interrupts.is_empty();
            tokio::select! {
                _ = relays.finish() => {}
                Some(interrupt) = interrupts.recv() => {
                    let _ = to_sandbox.send(interrupt);
                }
                () = tokio::time::sleep(LAST_WORDS), if was_cancelled => {}
            }
        }
        // An interrupt that came too late for this sandbox must keep the call from being started afresh.
        if *could_not_wait
            && sandboxes_interrupts.try_recv().is_ok()
            && let Ok(Some(summary)) = &mut conclusion.summary
        {
            (summary.ending, *could_not_wait) = (Ending::Cancelled, false);
        }
        if let Ok(Some(Summary { ending: ending @ Ending::Cancelled, .. })) = &mut conclusion.summary
            && is_out_of_time
        {
            *ending = Ending::Deadline;
        }
        Exchange { output, conclusion, redactor: redactor.clone() }
    }
}

/// Passes the caller's interrupts on. If none comes within the call's own `timeout`, it cancels the call, and notes why.
async fn forward(
    interrupts: &mut Interrupts,
    to_sandbox: &mpsc::UnboundedSender<Interrupt>,
    timeout: Option<Duration>,
    is_out_of_time: &mut bool,
) -> Infallible {
    if let Some(timeout) = timeout {
        let first = within(timeout, interrupts.recv()).await;
        *is_out_of_time = first.is_none();
        let _ = to_sandbox.send(first.flatten().unwrap_or(Interrupt::Cancel));
    }
    while let Some(interrupt) = interrupts.recv().await {
        let _ = to_sandbox.send(interrupt);
    }
    std::future::pending().await
}

/// Awaits `work`, and meanwhile drops what the handler prints.
async fn discarding_chatter<T>(pipes: &CallPipes, work: impl Future<Output = T>) -> T {
    let (done, is_done) = watch::channel(false);
    let work = async {
        let result = work.await;
        done.send_replace(true);
        result
    };
    let (result, ()) = tokio::join!(work, pipes.discard_chatter(is_done));
    result
}
