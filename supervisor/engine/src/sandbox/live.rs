//! A sandbox from the moment at which its handler may start until its last process is gone.

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use touba_base::{Problem, Result};
use touba_mechanisms::StartMode;
use touba_protocol::{DescriptorName, Ending, LauncherCommand, LauncherReport, Plan, Summary, Waiter};
use touba_workspace::guards::SetAside;

use super::claims::Claims;
use super::guards::Guards;
use super::processes::{LAUNCHER_SLACK, ProcessTree, Teardown, killed};
use super::state::{Event, State};
use crate::broker::ForkGate;
use crate::network::{Network, NetworkProblem};
use crate::relay::Copies;
use crate::timer::{expired, within};
use crate::{Engine, remedy};

/// What a caller may do to a running sandbox.
#[derive(Clone, Copy, Debug)]
pub enum Interrupt {
    /// Pass this signal to the handler's process group.
    Signal(i32),
    /// End the call as its deadline would.
    Cancel,
}

/// The interrupts of one call, as they arrive.
pub type Interrupts = mpsc::UnboundedReceiver<Interrupt>;

/// What a handler is started with, beside its policy.
#[derive(Default)]
pub(crate) struct HandlerIo {
    /// Its descriptors, with the numbers that they get inside. The supervisor made each, so none leads to a file of
    /// the caller's.
    pub descriptors: Vec<(RawFd, OwnedFd)>,
    /// Whether descriptor 0 is a private terminal.
    pub has_terminal: bool,
    /// Whether its output is the point, so that its outcome may name the hosts that it wanted.
    pub is_a_command: bool,
    /// What serves the other ends of the descriptors.
    pub copies: Copies,
    /// The id of a step of a run, for the handler's environment.
    pub call_id: Option<String>,
}

/// Where a sandbox's scratch space can be reached.
pub(crate) enum ScratchPlace {
    /// It is among the mounts of the launcher that has this pidfd.
    Mounted(OwnedFd),
    OnTheHost(std::path::PathBuf),
}

/// How a call in a sandbox ended.
pub(crate) struct Conclusion {
    /// This is a refusal if the handler never ran, and `None` if the sandbox died without a report.
    pub summary: Result<Option<Summary>>,
    /// The guarded files that the handler planted.
    pub set_aside: Vec<SetAside>,
    pub network_problems: Vec<NetworkProblem>,
}

impl From<Problem> for Conclusion {
    fn from(refusal: Problem) -> Self {
        Self { summary: Err(refusal), set_aside: Vec::new(), network_problems: Vec::new() }
    }
}

/// A sandbox whose launcher has its plan, and leave to begin. Dropping this ends it, without waiting.
pub(crate) struct LiveSandbox {
    pub(super) state: State,
    pub(super) processes: ProcessTree,
    pub(super) plan: Plan,
    /// Whether the launcher has said that its call is over.
    pub(super) has_reported: bool,
    /// A template has this if its policy allows no child process.
    pub(super) gate: Option<ForkGate>,
    /// These are held while the sandbox is active.
    pub(super) claims: Claims,
    pub(super) guards: Guards,
    /// Whoever writes its files from outside holds the one permit of this. It is closed when the sandbox ends.
    pub outside_writers: Arc<Semaphore>,
}

impl LiveSandbox {
    /// Waits while a handler or a template loads. Says whether it did so within its timeout, and now waits.
    pub async fn load(&mut self, mode: StartMode) -> bool {
        let report = tokio::select! {
            report = within(self.longest_silence(), self.processes.next_report()) => report,
            () = self.processes.until_scratch_is_full() => None,
        };
        if report != Some(Ok(LauncherReport::Waiting)) || !self.advance(Event::Loaded) {
            return false;
        }
        match mode {
            // None of its code has run. What a sweep found now would be another step's to report.
            StartMode::Unloaded { .. } => self.claims.release(),
            _ => self.settle(),
        }
        self.processes.adopt_launcher().await;
        true
    }

    /// Follows a handler that loads for a call which has come already. Gives `None` once it waits for its input, and
    /// otherwise how that call has ended.
    pub async fn load_for_a_call(&mut self, interrupts: &mut Interrupts) -> Option<Conclusion> {
        let summary = self.watch(interrupts).await;
        if self.state != State::Waiting {
            return Some(self.conclude(summary).await);
        }
        self.settle();
        self.processes.adopt_launcher().await;
        if let Ok(Interrupt::Cancel) = interrupts.try_recv() {
            return Some(self.conclude(Ok(Some(killed(Ending::Cancelled)))).await);
        }
        None
    }

    /// Whether the handler has been started, and has yet to say that it has loaded.
    pub fn is_loading(&self) -> bool {
        self.state == State::Loading
    }

    /// Has a template that waits fork the process of a call. Says whether that has loaded, and now waits.
    pub async fn fork(&mut self, engine: &Engine, io: HandlerIo) -> bool {
        if !self.advance(Event::Fork) || io.copies.start().is_err() || self.claims.take(engine).await.is_err() {
            return false;
        }
        if self.processes.loopback.as_ref().is_some_and(|loopback| loopback.renew().is_err()) {
            return false;
        }
        if let Some(network) = &self.processes.network
            && !network.renew().await
        {
            return false;
        }
        // The gate closes when this function ends or is dropped, and so before the call can be given its input.
        let _open_gate = self.gate.as_ref().map(ForkGate::open_for_one_call);
        let attached: Vec<_> =
            io.descriptors.iter().map(|(number, file)| (DescriptorName::Handler(*number), file.as_fd())).collect();
        if self.processes.control.send(LauncherCommand::Fork, &attached).is_err() {
            return false;
        }
        drop(io.descriptors);
        self.load(StartMode::Forking).await
    }

    /// Whether the handler still waits for its input. A launcher that waits says nothing more.
    pub fn is_waiting(&self) -> bool {
        self.state == State::Waiting && self.processes.is_silent()
    }

    /// Runs the handler to its end. Whatever this returns, none of the call's processes exists any more. Of a sandbox
    /// that waited, the launcher may still be there, with its stopped template or on its way out.
    pub async fn finish(&mut self, engine: &Engine, interrupts: &mut Interrupts) -> Conclusion {
        self.has_reported = false;
        let summary = self.run(engine, interrupts).await;
        self.conclude(summary).await
    }

    /// Sees the call's processes off, and collects all that there is to say of it.
    async fn conclude(&mut self, mut summary: Result<Option<Summary>>) -> Conclusion {
        let has_waited = self.plan.waits.is_some();
        let reported = if self.plan.waits == Some(Waiter::Template) { Event::ForkEnded } else { Event::SpareEnded };
        // A spare's scratch space on the host is removed only with the sandbox.
        let may_linger = matches!(reported, Event::ForkEnded) || self.processes.scratch.is_none();
        if has_waited && self.has_reported && may_linger && self.advance(reported) {
            self.processes.stop_network().await;
            self.settle();
        } else {
            self.destroy(if self.has_reported { Teardown::Await } else { Teardown::Kill }).await;
            tracing::debug!("sandbox gone");
        }
        if let Some(out_of_memory) = self.processes.summary_if_out_of_memory() {
            // A template's launcher lives on, and knows what this one call has used.
            let reported = if let Ok(Some(reported)) = summary { reported } else { out_of_memory };
            summary = Ok(Some(Summary { ending: Ending::Memory, ..reported }));
        }
        let network_problems = self.network().map(|network| network.take_problems()).unwrap_or_default();
        Conclusion { summary, set_aside: self.guards.take_set_aside(), network_problems }
    }

    pub fn network(&self) -> Option<Arc<Network>> {
        self.processes.network.clone()
    }

    /// Gives the way to the sandbox's scratch space.
    pub fn scratch(&self) -> std::io::Result<ScratchPlace> {
        Ok(match &self.processes.scratch {
            Some(scratch) => ScratchPlace::OnTheHost(scratch.enforcement.scratch().into()),
            None => {
                ScratchPlace::Mounted(self.processes.launcher.as_ref().ok_or(std::io::ErrorKind::NotFound)?.handle()?)
            }
        })
    }

    /// Kills the sandbox, and returns once it is gone.
    pub async fn discard(mut self) {
        self.destroy(Teardown::Kill).await;
    }

    /// Gives the wait for a launcher that has reported. The guards are let go of at once, so that their placeholders
    /// can be removed.
    pub fn into_remains(self) -> impl Future<Output = ()> + Send + 'static {
        let Self { mut processes, plan, state, .. } = self;
        async move {
            if state != State::Gone {
                processes.tear_down(Teardown::Await).await;
            }
            // Namespaces are slow to let go of.
            let _ = tokio::task::spawn_blocking(|| drop((processes, plan))).await;
        }
    }

    /// Moves to the state that an event leads to. Says whether the event can happen in the present one.
    #[must_use]
    fn advance(&mut self, event: Event) -> bool {
        let Some(next) = self.state.after(event) else { return false };
        self.state = next;
        true
    }

    /// Does what is due when every process has stopped.
    fn settle(&mut self) {
        self.guards.sweep();
        self.claims.release();
    }

    async fn destroy(&mut self, teardown: Teardown) {
        let was_active = self.state.is_active();
        if !self.advance(Event::Destroy) {
            return;
        }
        self.processes.tear_down(teardown).await;
        let _last_turn = self.outside_writers.acquire().await;
        self.outside_writers.close();
        if was_active {
            self.guards.sweep();
        }
        self.claims.release();
    }

    /// Gives the time after which a launcher that should report is taken to be stuck.
    fn longest_silence(&self) -> Duration {
        Duration::from_millis(self.plan.timeout_ms) + LAUNCHER_SLACK
    }

    /// Lets the handler go on if it waits, and follows it until the launcher reports.
    async fn run(&mut self, engine: &Engine, interrupts: &mut Interrupts) -> Result<Option<Summary>> {
        if self.advance(Event::Go) {
            self.claims.take(engine).await?;
            // If the launcher has gone, watching will show it.
            let _ = self.processes.control.send(LauncherCommand::Go, &[]);
        }
        if self.state != State::Running {
            return Ok(None);
        }
        self.watch(interrupts).await
    }

    /// Passes interrupts on to the launcher, until it reports.
    async fn watch(&mut self, interrupts: &mut Interrupts) -> Result<Option<Summary>> {
        let mut limit = Instant::now() + self.longest_silence();
        let mut ending_at_limit = Ending::Deadline;
        loop {
            tokio::select! {
                biased;
                report = self.processes.next_report() => return match report {
                    Ok(LauncherReport::Finished(mut summary)) => {
                        self.has_reported = true;
                        if (summary.ending, ending_at_limit) == (Ending::Discarded, Ending::Cancelled) {
                            summary.ending = Ending::Cancelled;
                        }
                        Ok(Some(summary))
                    }
                    // The handler has loaded just as its call was cancelled.
                    Ok(LauncherReport::Waiting) if ending_at_limit == Ending::Cancelled => Ok(Some(killed(ending_at_limit))),
                    Ok(LauncherReport::Waiting) => {
                        let _is_expected = self.advance(Event::Loaded);
                        Ok(None)
                    }
                    Ok(LauncherReport::Refused(refused)) => Err(remedy::launcher_refused(refused, &self.plan)),
                    Ok(LauncherReport::Starting) | Err(_) => Ok(None),
                },
                // The launcher holds the deadline, and its report decides. This is for a launcher that makes none.
                () = expired(limit) => {
                    self.processes.kill();
                    return Ok(Some(killed(ending_at_limit)));
                }
                () = self.processes.until_scratch_is_full() => {
                    self.processes.kill();
                    return Ok(Some(killed(Ending::Scratch)));
                }
                Some(interrupt) = interrupts.recv() => {
                    let command = match interrupt {
                        Interrupt::Signal(number) => LauncherCommand::Signal(number),
                        Interrupt::Cancel => {
                            limit = limit.min(Instant::now() + LAUNCHER_SLACK);
                            ending_at_limit = Ending::Cancelled;
                            LauncherCommand::Cancel
                        }
                    };
                    // If the launcher has just ended, its report is waiting.
                    let _ = self.processes.control.send(command, &[]);
                }
            }
        }
    }
}
