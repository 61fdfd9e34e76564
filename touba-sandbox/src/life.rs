//! The states of a sandbox, from its first fork until no process is left. Each can also lead straight to `Over`.
//!
//! ```text
//! a cold call starts here ──────────────────────────────────┐
//! a call in a pool starts here ────────┐                    │
//!                                      ▼                    ▼
//! LoadingTemplate → TemplateWaiting → Loading → Waiting → Running → Over
//!                          ▲                                │
//!                          └─────────── Clearing ◄──────────┘
//! ```
//!
//! A *template* is a loaded process that is stopped except while it forks the handler of the next call. It is kept only
//! if that call's processes are gone, and it left no signal, no packet on its loopback and no scratch file that stays.

use std::os::fd::OwnedFd;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::Signal;
use touba_protocol::{Descriptors, Ending, LauncherCommand, LauncherReport, Plan, ProcessStatus, Summary, Waiter};
use touba_protocol::{channel, fault};

use crate::descriptors::{HandlerDescriptors, pipe};
use crate::meter::Meter;
use crate::scratch::Snapshot;
use crate::watch::Watch;

/// What the sandbox is doing.
#[derive(Clone, Copy)]
enum State {
    /// The template loads the handler's code, and then stops itself.
    LoadingTemplate,
    /// The template is stopped, and is the only process.
    TemplateWaiting,
    /// The handler gets ready for its input, and then stops itself.
    Loading,
    /// Every process is stopped.
    Waiting,
    /// The handler is at work.
    Running,
    /// A forked call is reported with its ending, and then its traces are removed.
    Clearing(Ending),
    /// Every process is to be ended, for this reason.
    Over(Ending),
}

/// A sandbox whose first process has been forked.
pub struct Life<'a> {
    plan: &'a Plan,
    watch: Watch<'a>,
    /// The pipe on which the present call's runner describes a failure. A template has none between two calls.
    fault_pipe: Option<OwnedFd>,
    /// The socket from which each fork of a template takes its descriptors.
    template_socket: Option<OwnedFd>,
    /// The scratch space and the [`Self::traffic`] as a template's loading left them, and as every call must find them.
    baseline: Option<(Snapshot<'a>, Option<Vec<u8>>)>,
}

impl<'a> Life<'a> {
    /// Goes from state to state, ends every process, and gives the summary that is still to be reported.
    /// `runner_link` is the launcher's end of the fault descriptor: a socket for a template, and otherwise a pipe.
    pub fn run(plan: &'a Plan, watch: Watch<'a>, runner_link: OwnedFd, broker_socket: Option<OwnedFd>) -> Summary {
        let (mut state, fault_pipe, template_socket) = match plan.waits {
            None => (State::Running, Some(runner_link), None),
            Some(Waiter::Template) => (State::LoadingTemplate, None, Some(runner_link)),
            Some(_) => (State::Loading, Some(runner_link), None),
        };
        let mut life = Self { plan, watch, fault_pipe, template_socket, baseline: None };
        loop {
            if let State::Over(ending) = state {
                life.watch.end_everyone(broker_socket);
                return life.summary(ending);
            }
            state = life.step(state).unwrap_or_else(State::Over);
        }
    }

    /// Does the work of one state, and gives the next. An error is the reason why that work was cut short.
    fn step(&mut self, state: State) -> Result<State, Ending> {
        match state {
            State::LoadingTemplate => {
                self.watch.until_stopped()?;
                let scratch = Snapshot::take(&self.plan.limits.scratch).ok_or(Ending::Discarded)?;
                self.baseline = Some((scratch, self.traffic()));
                self.watch.report_waiting()?;
                Ok(State::TemplateWaiting)
            }
            State::TemplateWaiting => {
                let received = self.watch.expect(LauncherCommand::Fork)?;
                self.fault_pipe = Some(self.hand_over(received).ok_or(Ending::Discarded)?);
                // If the policy allows no child process, the supervisor's broker lets just these forks through.
                self.watch.continue_handler()?;
                self.watch.until_stopped()?;
                self.watch.follow_fork()?;
                Ok(State::Loading)
            }
            State::Loading => {
                self.watch.until_stopped()?;
                self.watch.report_waiting()?;
                Ok(State::Waiting)
            }
            State::Waiting => {
                self.watch.expect(LauncherCommand::Go)?.finish().map_err(|_| Ending::Discarded)?;
                self.watch.meter.resume();
                self.watch.continue_handler()?;
                Ok(State::Running)
            }
            State::Running => {
                let ending = self.watch.until_ended();
                if matches!(ending, Ending::Deadline | Ending::Cancelled) {
                    self.watch.signal_and_wait(Signal::SIGTERM);
                }
                Ok(if self.watch.leave_template_alone() { State::Clearing(ending) } else { State::Over(ending) })
            }
            State::Clearing(ending) => {
                let summary = self.summary(ending);
                self.watch.follow_template();
                self.watch.report(LauncherReport::Finished(summary))?;
                let (scratch, traffic) = self.baseline.as_ref().ok_or(Ending::Discarded)?;
                // A closed connection keeps its port for a minute, for the next call to find.
                if traffic.is_none() || self.traffic() != *traffic || self.watch.holds_signals() {
                    return Err(Ending::Discarded);
                }
                scratch.restore().ok_or(Ending::Discarded)?;
                Ok(State::TemplateWaiting)
            }
            State::Over(_) => Ok(state),
        }
    }

    /// Queues the descriptors of the template's next fork, and gives the other end of that fork's fault pipe.
    fn hand_over(&self, received: Descriptors) -> Option<OwnedFd> {
        let socket = self.template_socket.as_ref()?;
        let mut descriptors = HandlerDescriptors::from_message(self.plan, received).ok()?;
        let (reader, writer) = pipe().ok()?;
        descriptors.add_fault_descriptor(self.plan, writer);
        // A template that does not take them must not block the launcher.
        fcntl(socket, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).ok()?;
        channel::send(socket, &(), &descriptors.named()).ok()?;
        Some(reader)
    }

    /// Reads counters that show any packet. The host's network counts as silent, since calls share it in any case.
    fn traffic(&self) -> Option<Vec<u8>> {
        if self.plan.foreign_network.is_some() { std::fs::read("/proc/net/dev").ok() } else { Some(Vec::new()) }
    }

    /// Sums up a call whose processes have been reaped.
    fn summary(&mut self, ending: Ending) -> Summary {
        let status = self.watch.status.unwrap_or(ProcessStatus::Signalled(libc::SIGKILL));
        let (status, fault) = match self.fault_pipe.take() {
            Some(pipe) => fault::read_from(&pipe, status, &self.plan.inventory),
            None => (status, None),
        };
        let Meter { reaped_microseconds, peak_memory_bytes, .. } = self.watch.meter;
        Summary { ending, status, fault, cpu_ms: reaped_microseconds / 1000, peak_memory_bytes }
    }
}
