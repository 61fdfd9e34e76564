//! Holds the deadline and the limits, reaps, and leaves no process behind.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use touba_protocol::{Command, Ending, Plan, Report, Status, Summary, channel};

use crate::gate::Gate;
use crate::meter::{self, Meter};
use crate::{fault, sys};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(240);

/// To `kill`, every process of the namespace but pid 1.
const EVERYONE: Pid = Pid::from_raw(-1);

/// Pid 1 gets no signal from inside its namespace unless it has a handler, so it keeps none.
pub fn listen_for_children() -> nix::Result<SignalFd> {
    sys::reset_signals()?;
    let children = SigSet::from(Signal::SIGCHLD);
    children.thread_block()?;
    SignalFd::with_flags(&children, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

pub struct Watch<'a> {
    plan: &'a Plan,
    pub handler: Pid,
    /// The stopped process that forked the handler.
    template: Option<Pid>,
    pub gate: Option<Gate>,
    control: &'a OwnedFd,
    child_exits: &'a SignalFd,
    meter: Meter<'a>,
    status: Option<Status>,
    children_left: bool,
}

impl<'a> Watch<'a> {
    pub fn new(
        plan: &'a Plan,
        handler: Pid,
        control: &'a OwnedFd,
        child_exits: &'a SignalFd,
        meter: Meter<'a>,
    ) -> Self {
        Self {
            plan,
            handler,
            template: None,
            gate: None,
            control,
            child_exits,
            meter,
            status: None,
            children_left: true,
        }
    }

    /// Begins anew with another handler.
    pub fn follow(&mut self, handler: Pid, template: Option<Pid>) {
        (self.handler, self.template, self.status) = (handler, template, None);
        self.meter = Meter::new(&self.plan.limits, Some(template.unwrap_or(handler)));
    }

    /// Follows the handler, through its wait if it has one, to its end or to a limit.
    pub fn call(&mut self) -> Ending {
        let waited = if self.plan.waits.is_some() { self.wait_for_input() } else { Ok(()) };
        waited.and_then(|()| self.run(false)).err().unwrap_or(Ending::Discarded)
    }

    pub fn end_everyone(&mut self, ending: Ending) {
        if matches!(ending, Ending::Deadline | Ending::Cancelled) {
            self.ask_everyone_to_end();
        }
        // A fork that races this signal fails, so one round reaches every process.
        let _ = kill(EVERYONE, Signal::SIGKILL);
        self.reap(true);
    }

    pub fn summary(&self, ending: Ending, fault_pipe: Option<OwnedFd>) -> Summary {
        let (cpu_ms, peak_memory_bytes) = self.meter.usage();
        let status = self.status.unwrap_or(Status::Signalled(libc::SIGKILL));
        let (status, fault) =
            fault_pipe.map_or((status, None), |pipe| fault::read_from(&pipe, status, &self.plan.inventory));
        Summary { ending, status, fault, cpu_ms, peak_memory_bytes }
    }

    /// Whether the call still has a process. None can slip through the listing: each descends from a child of the
    /// launcher, which stays listed until it is reaped.
    pub fn has_leftovers(&self) -> bool {
        let is_another = |template: Pid| meter::processes().any(|id| id != template.as_raw() as u32);
        self.template.map_or(self.children_left, is_another)
    }

    pub fn until_stopped(&mut self) -> Result<(), Ending> {
        self.run(true)
    }

    fn run(&mut self, is_to_stop: bool) -> Result<(), Ending> {
        let deadline = Instant::now() + Duration::from_millis(self.plan.timeout_ms);
        let has_stopped = |handler| matches!(news(handler, WaitPidFlag::WSTOPPED), Ok(WaitStatus::Stopped(..)));
        while !(is_to_stop && has_stopped(self.handler)) {
            let commanded = self.sleep(deadline, true);
            if self.template.is_some_and(has_stirred) {
                return Err(Ending::Discarded);
            }
            if self.status.is_some() {
                // What the handler left running is still there to be counted.
                return Err(self.has_leftovers().then(|| self.meter.sample()).flatten().unwrap_or(Ending::Handler));
            }
            self.sample_if_due().map_or(Ok(()), Err)?;
            if Instant::now() >= deadline {
                return Err(Ending::Deadline);
            }
            if commanded {
                // A closed socket means that the supervisor has died, and ends the call like any surprise.
                let Ok((Command::Signal(number), _)) = channel::receive(self.control) else {
                    return Err(Ending::Cancelled);
                };
                // Until the child has made its session there is no such group.
                let _ = Signal::try_from(number)
                    .and_then(|signal| killpg(self.handler, signal).or_else(|_| kill(self.handler, signal)));
            }
        }
        Ok(())
    }

    fn wait_for_input(&mut self) -> Result<(), Ending> {
        self.until_stopped()?;
        self.report_waiting()?;
        let (Command::Go, _) = self.next_command()? else { return Err(Ending::Discarded) };
        self.meter.resume();
        kill(self.handler, Signal::SIGCONT).map_err(|_| Ending::Discarded)
    }

    /// A stopped process can have itself continued, by a timer. Its parent hears of that, and of nobody else's.
    /// So only the launcher's own children may wait, and any news of one ends the sandbox.
    pub fn report_waiting(&mut self) -> Result<(), Ending> {
        let is_alone = meter::processes().count() == self.stopped().count();
        let is_fit = is_alone && self.meter.sample().is_none() && !self.stopped().any(has_stirred);
        (is_fit && channel::send(self.control, &Report::Waiting, &[]).is_ok()).then_some(()).ok_or(Ending::Discarded)
    }

    /// For while every process is stopped.
    pub fn next_command(&self) -> Result<(Command, Vec<OwnedFd>), Ending> {
        let mut sources = [self.child_exits.as_fd(), self.control.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        loop {
            let _ = self.child_exits.read_signal();
            if self.stopped().any(has_stirred) {
                return Err(Ending::Discarded);
            } else if sources[1].any() != Some(false) {
                return channel::receive(self.control).map_err(|_| Ending::Discarded);
            }
            ppoll(&mut sources, None, None).map_err(|_| Ending::Discarded)?;
        }
    }

    fn stopped(&self) -> impl Iterator<Item = Pid> {
        self.template.into_iter().chain([self.handler])
    }

    fn ask_everyone_to_end(&mut self) {
        // Being stopped, it would sit out the grace.
        let _ = self.template.map(|template| kill(template, Signal::SIGKILL));
        let _ = kill(EVERYONE, Signal::SIGTERM);
        let end = Instant::now() + GRACE;
        while self.children_left && Instant::now() < end && self.sample_if_due().is_none() {
            self.sleep(end, false);
        }
    }

    fn sample_if_due(&mut self) -> Option<Ending> {
        if Instant::now() < self.meter.next_sample { None } else { self.meter.sample() }
    }

    /// Waits for a child's news, a fork, the next sample, the given instant or, if wanted, a command. Says whether a
    /// command is waiting.
    fn sleep(&mut self, until: Instant, wake_on_command: bool) -> bool {
        let exits = self.child_exits.as_fd();
        let control = if wake_on_command { self.control.as_fd() } else { exits };
        let gate = self.gate.as_ref().map_or(exits, |gate| gate.listener.as_fd());
        let mut sources = [exits, control, gate].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let timeout = until.min(self.meter.next_sample).saturating_duration_since(Instant::now());
        let _ = ppoll(&mut sources, Some(timeout.into()), None);
        let (commanded, forks) = (sources[1].any().unwrap_or(true), sources[2].all() == Some(true));
        self.gate.iter_mut().filter(|_| forks).for_each(Gate::answer);
        let _ = self.child_exits.read_signal();
        self.reap(false);
        commanded
    }

    fn reap(&mut self, until_none_is_left: bool) {
        // Children can die as fast as they are reaped, which must not keep the launcher from its deadline.
        let stop = Instant::now() + Duration::from_millis(5);
        loop {
            match sys::wait_for_any(until_none_is_left) {
                Ok(Some((pid, status, usage))) => {
                    self.meter.add_reaped(pid, &usage);
                    self.status = self.status.or((pid == self.handler).then_some(status));
                }
                Err(Errno::EINTR) => {}
                Ok(None) => return,
                Err(_) => return self.children_left = false,
            }
            if !until_none_is_left && Instant::now() > stop {
                let _ = kill(Pid::this(), Signal::SIGCHLD);
                return;
            }
        }
    }
}

fn news(child: Pid, of: WaitPidFlag) -> nix::Result<WaitStatus> {
    waitid(Id::Pid(child), of | WaitPidFlag::WNOHANG)
}

/// Whether a child that was stopped has done anything since.
fn has_stirred(child: Pid) -> bool {
    news(child, WaitPidFlag::WSTOPPED | WaitPidFlag::WCONTINUED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)
        != Ok(WaitStatus::StillAlive)
}
