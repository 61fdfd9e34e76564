//! Holds the deadline and the limits, reaps, and leaves no process behind.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use touba_protocol::{Descriptors, Ending, LauncherCommand, LauncherReport, Plan, ProcessStatus, channel, family};

use crate::meter::Meter;
use crate::{procfs, sys};

/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(240);
/// Children can die as fast as they are reaped, which must not keep the launcher from its deadline.
const LONGEST_REAPING: Duration = Duration::from_millis(5);

/// Gives a descriptor that becomes readable when a child ends, stops or is continued.
/// Every signal is blocked, so that a `pkill touba` leaves the launcher to clear up after the supervisor.
pub fn listen_for_children() -> nix::Result<SignalFd> {
    sys::reset_signals()?;
    SigSet::all().thread_block()?;
    SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

/// Follows the processes of a sandbox. A method that fails gives the reason why the sandbox has to end.
pub struct Watch<'a> {
    plan: &'a Plan,
    /// The child that is followed. Between two calls in fork mode, that is the template.
    handler: Pid,
    /// How that child ended, once it has been reaped.
    pub status: Option<ProcessStatus>,
    /// The stopped process that forked the handler.
    template: Option<Pid>,
    control: &'a OwnedFd,
    child_signals: &'a SignalFd,
    pub meter: Meter<'a>,
    has_children: bool,
}

impl<'a> Watch<'a> {
    pub fn new(plan: &'a Plan, handler: Pid, control: &'a OwnedFd, signals: &'a SignalFd, meter: Meter<'a>) -> Self {
        Self { plan, handler, status: None, template: None, control, child_signals: signals, meter, has_children: true }
    }

    /// Turns from the template to the process that it has just forked, whose usage is counted from nothing.
    pub fn follow_fork(&mut self) -> Result<(), Ending> {
        let template = self.handler;
        self.handler = procfs::processes().find(|id| *id != template).ok_or(Ending::Discarded)?;
        self.template = Some(template);
        self.meter = Meter::new(&self.plan.limits, Some(template));
        Ok(())
    }

    /// Turns back to the template, once its fork has ended.
    pub fn follow_template(&mut self) {
        self.handler = self.template.take().unwrap_or(self.handler);
        self.status = None;
        self.meter = Meter::new(&self.plan.limits, Some(self.handler));
    }

    /// Follows the handler until it stops itself, for no longer than the plan's timeout.
    pub fn until_stopped(&mut self) -> Result<(), Ending> {
        let deadline = Instant::now() + Duration::from_millis(self.plan.timeout_ms);
        while !has_stopped(self.handler) {
            if let Some(ending) = self.next_turn(deadline) {
                return Err(ending);
            }
        }
        Ok(())
    }

    /// Follows the handler to its end or to a limit.
    pub fn until_ended(&mut self) -> Ending {
        let deadline = Instant::now() + Duration::from_millis(self.plan.timeout_ms);
        loop {
            if let Some(ending) = self.next_turn(deadline) {
                return ending;
            }
        }
    }

    /// Tells the supervisor that every process is stopped, provided that the sandbox is fit to wait.
    /// A stopped process can have itself continued, by a timer. Its parent hears of that, and of nobody else's.
    /// So only the launcher's own children may wait, and any news of one ends the sandbox.
    pub fn report_waiting(&mut self) -> Result<(), Ending> {
        let has_others = procfs::processes().count() != self.own_children().count();
        if has_others || self.meter.sample().is_some() || self.own_children().any(has_stirred) {
            return Err(Ending::Discarded);
        }
        self.report(LauncherReport::Waiting)
    }

    /// Sends a report to the supervisor.
    pub fn report(&self, report: LauncherReport) -> Result<(), Ending> {
        channel::send(self.control, &report, &[]).map_err(|_| Ending::Discarded)
    }

    /// Waits, with no deadline, while every process is stopped. Any command but this one ends the sandbox.
    pub fn expect(&self, expected: LauncherCommand) -> Result<Descriptors, Ending> {
        let mut sources = [self.control.as_fd(), self.child_signals.as_fd()].map(readable);
        loop {
            let _ = self.child_signals.read_signal();
            if self.own_children().any(has_stirred) {
                return Err(Ending::Discarded);
            }
            if has_woken(&sources[0]) {
                return match channel::receive::<LauncherCommand>(self.control) {
                    Ok((command, descriptors)) if command == expected => Ok(descriptors),
                    _ => Err(Ending::Discarded),
                };
            }
            ppoll(&mut sources, None, None).map_err(|_| Ending::Discarded)?;
        }
    }

    /// Lets the stopped child go on.
    pub fn continue_handler(&self) -> Result<(), Ending> {
        kill(self.handler, Signal::SIGCONT).map_err(|_| Ending::Discarded)
    }

    /// Whether the call still has a process. None can slip through the listing: each descends from a child of the
    /// launcher, which stays listed until it is reaped.
    fn has_leftovers(&self) -> bool {
        self.template.map_or(self.has_children, |template| procfs::processes().any(|id| id != template))
    }

    /// Whether a signal waits for the template or the launcher. Below ABI 6 a call can send one, for the next to find.
    pub fn holds_signals(&self) -> bool {
        self.plan.landlock_abi < 6 && [self.handler, Pid::this()].into_iter().any(procfs::holds_a_signal)
    }

    /// Signals the call's processes, and gives them a moment to end. SIGKILL is sent again, for their orphans.
    pub fn signal_and_wait(&mut self, signal: Signal) {
        signal_everyone(signal, self.template);
        let (end, kills) = (Instant::now() + GRACE, signal == Signal::SIGKILL);
        while self.has_leftovers() && Instant::now() < end && (self.meter.sample_if_due().is_none() || kills) {
            self.sleep(&mut [readable(self.child_signals.as_fd())], end);
            if kills {
                signal_everyone(signal, self.template);
            }
        }
    }

    /// Kills what is left of a forked call. Says whether there is a template, and it is then alone and untouched.
    pub fn leave_template_alone(&mut self) -> bool {
        let is_fit = |watch: &Self| watch.template.is_some_and(|template| !has_stirred(template));
        if is_fit(self) && self.has_leftovers() {
            self.signal_and_wait(Signal::SIGKILL);
        }
        is_fit(self) && !self.has_leftovers()
    }

    /// Kills and reaps every process.
    pub fn end_everyone(&mut self, broker_socket: Option<OwnedFd>) {
        // Once this is closed, the broker lets no process make a new group. So none can keep ahead of these signals.
        drop(broker_socket);
        while self.has_children {
            signal_everyone(Signal::SIGKILL, None);
            self.meter.next_sample = Instant::now() + LONGEST_REAPING;
            self.sleep(&mut [readable(self.child_signals.as_fd())], self.meter.next_sample);
        }
    }

    /// Sleeps until something happens, and deals with it. Gives the ending, if the call is over.
    fn next_turn(&mut self, deadline: Instant) -> Option<Ending> {
        let mut sources = [self.control.as_fd(), self.child_signals.as_fd()].map(readable);
        self.sleep(&mut sources, deadline);
        if self.template.is_some_and(has_stirred) {
            return Some(Ending::Discarded);
        }
        if self.status.is_some() {
            // What the handler left running is still there to be counted.
            let passed_limit = if self.has_leftovers() { self.meter.sample() } else { None };
            return Some(passed_limit.unwrap_or(Ending::Handler));
        }
        if let Some(passed_limit) = self.meter.sample_if_due() {
            return Some(passed_limit);
        }
        if Instant::now() >= deadline {
            return Some(Ending::Deadline);
        }
        if has_woken(&sources[0]) {
            // A closed socket means that the supervisor has died, and ends the call like any surprise.
            let Ok(LauncherCommand::Signal(number)) = channel::receive_plain(self.control) else {
                return Some(Ending::Cancelled);
            };
            if let Ok(signal) = Signal::try_from(number) {
                // Until the child has made its session there is no such group.
                let _ = killpg(self.handler, signal).or_else(|_| kill(self.handler, signal));
            }
        }
        None
    }

    /// Gives the handler, and its template if it has one.
    fn own_children(&self) -> impl Iterator<Item = Pid> {
        self.template.into_iter().chain([self.handler])
    }

    /// Waits for one of the sources, the next sample or the given instant. Then reaps the children that have ended.
    fn sleep(&mut self, sources: &mut [PollFd], until: Instant) {
        let timeout = until.min(self.meter.next_sample).saturating_duration_since(Instant::now());
        let _ = ppoll(sources, Some(timeout.into()), None);
        let _ = self.child_signals.read_signal();
        let began = Instant::now();
        while self.reap_one() {
            if began.elapsed() > LONGEST_REAPING {
                // This cuts the next sleep short, after which reaping goes on.
                let _ = kill(Pid::this(), Signal::SIGCHLD);
                return;
            }
        }
    }

    /// Reaps a child, and says whether there may be another to reap.
    fn reap_one(&mut self) -> bool {
        match sys::wait_for_any(WaitPidFlag::WNOHANG) {
            Ok(Some((id, status, usage))) => {
                self.meter.add_reaped(id, &usage);
                if id == self.handler && self.status.is_none() {
                    self.status = Some(status);
                }
            }
            Ok(None) => return false,
            Err(Errno::EINTR) => {}
            Err(_) => {
                self.has_children = false;
                return false;
            }
        }
        true
    }
}

/// A fork that races `kill(-1)` fails. Where that would reach too far, children are killed with their whole groups.
fn signal_everyone(signal: Signal, spared: Option<Pid>) {
    let is_wanted = |id: &Pid| Some(*id) != spared;
    let children = || family::children(Pid::this()).into_iter().filter(is_wanted);
    match (procfs::is_pid_1(), spared, signal) {
        (true, None, _) => _ = kill(Pid::from_raw(-1), signal),
        (true, _, Signal::SIGTERM) => procfs::processes().filter(is_wanted).for_each(|id| _ = kill(id, signal)),
        _ => children().for_each(|child| family::signal_with_group(child, signal)),
    }
}

fn readable(source: BorrowedFd) -> PollFd {
    PollFd::new(source, PollFlags::POLLIN)
}

/// Whether the last poll had anything to say of this source, such as data or a hang-up.
fn has_woken(source: &PollFd) -> bool {
    source.any().unwrap_or(true)
}

/// Whether a child has stopped since this was last asked.
fn has_stopped(child: Pid) -> bool {
    matches!(waitid(Id::Pid(child), WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG), Ok(WaitStatus::Stopped(..)))
}

/// Whether a child that was stopped has done anything since.
fn has_stirred(child: Pid) -> bool {
    let any_news = WaitPidFlag::WSTOPPED | WaitPidFlag::WCONTINUED | WaitPidFlag::WEXITED;
    waitid(Id::Pid(child), any_news | WaitPidFlag::WNOWAIT | WaitPidFlag::WNOHANG) != Ok(WaitStatus::StillAlive)
}
