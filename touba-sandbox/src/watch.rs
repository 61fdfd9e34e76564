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

use crate::meter::{self, Meter};
use crate::sys;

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

pub fn until_all_are_gone(
    plan: &Plan,
    handler: Pid,
    control: &OwnedFd,
    child_exits: &SignalFd,
    meter: Meter,
) -> Summary {
    let mut watch = Watch { handler, control, child_exits, meter, status: None, children_left: true };
    let ending = watch.run(Duration::from_millis(plan.timeout_ms), plan.waits.is_some());
    if matches!(ending, Ending::Deadline | Ending::Cancelled) {
        watch.ask_everyone_to_end();
    }
    // A fork that races this signal fails, so one round reaches every process.
    let _ = kill(EVERYONE, Signal::SIGKILL);
    watch.reap(true);

    let (cpu_ms, largest_process) = meter::reaped_usage();
    let status = watch.status.unwrap_or(Status::Signalled(libc::SIGKILL));
    Summary {
        ending,
        status,
        fault: None,
        cpu_ms,
        peak_memory_bytes: largest_process.max(watch.meter.peak_memory_bytes),
    }
}

struct Watch<'a> {
    handler: Pid,
    control: &'a OwnedFd,
    child_exits: &'a SignalFd,
    meter: Meter<'a>,
    status: Option<Status>,
    children_left: bool,
}

impl Watch<'_> {
    fn run(&mut self, timeout: Duration, mut is_loading: bool) -> Ending {
        let mut deadline = Instant::now() + timeout;
        loop {
            let commanded = self.sleep(deadline, true);
            if self.status.is_some() {
                // What the handler left running is still there to be counted.
                return self.children_left.then(|| self.meter.sample()).flatten().unwrap_or(Ending::Handler);
            }
            if let Some(passed) = self.sample_if_due() {
                return passed;
            }
            if Instant::now() >= deadline {
                return Ending::Deadline;
            }
            if is_loading && self.has_changed(WaitPidFlag::WSTOPPED) {
                if !self.wait_for_input() {
                    return Ending::Discarded;
                }
                (is_loading, deadline) = (false, Instant::now() + timeout);
            } else if commanded {
                // A closed socket means that the supervisor has died, and ends the call like any surprise.
                let Ok((Command::Signal(number), _)) = channel::receive(self.control) else {
                    return Ending::Cancelled;
                };
                // Until the child has made its session there is no such group.
                let _ = Signal::try_from(number)
                    .and_then(|signal| killpg(self.handler, signal).or_else(|_| kill(self.handler, signal)));
            }
        }
    }

    /// A stopped process can have itself continued, by a timer. Its parent hears of that, and of nobody else's.
    /// So only a handler that is alone may wait, and any news of it ends the sandbox.
    fn wait_for_input(&mut self) -> bool {
        let _ = self.child_exits.read_signal();
        let is_fit = meter::processes().eq([self.handler.as_raw() as u32]) && self.meter.sample().is_none();
        if !is_fit || self.has_changed(WaitPidFlag::WSTOPPED | WaitPidFlag::WCONTINUED) {
            return false;
        }
        let mut sources = [self.child_exits.as_fd(), self.control.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let is_wanted = channel::send(self.control, &Report::Waiting, &[]).is_ok()
            && ppoll(&mut sources, None, None).is_ok()
            && sources[0].any() == Some(false)
            && matches!(channel::receive(self.control), Ok((Command::Go, _)));
        self.meter.resume();
        is_wanted && kill(self.handler, Signal::SIGCONT).is_ok()
    }

    fn has_changed(&self, how: WaitPidFlag) -> bool {
        waitid(Id::Pid(self.handler), how | WaitPidFlag::WNOHANG).is_ok_and(|status| status != WaitStatus::StillAlive)
    }

    fn ask_everyone_to_end(&mut self) {
        let _ = kill(EVERYONE, Signal::SIGTERM);
        let end = Instant::now() + GRACE;
        while self.children_left && Instant::now() < end && self.sample_if_due().is_none() {
            self.sleep(end, false);
        }
    }

    fn sample_if_due(&mut self) -> Option<Ending> {
        if Instant::now() < self.meter.next_sample { None } else { self.meter.sample() }
    }

    /// Waits for a child's exit, the next sample, the given instant or, if wanted, a command. Says whether one is waiting.
    fn sleep(&mut self, until: Instant, wake_on_command: bool) -> bool {
        let mut sources = [self.child_exits.as_fd(), self.control.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let timeout = until.min(self.meter.next_sample).saturating_duration_since(Instant::now());
        let _ = ppoll(&mut sources[..1 + usize::from(wake_on_command)], Some(timeout.into()), None);
        let _ = self.child_exits.read_signal();
        self.reap(false);
        sources[1].any().unwrap_or(true)
    }

    fn reap(&mut self, until_none_is_left: bool) {
        // Children can die as fast as they are reaped, which must not keep the launcher from its deadline.
        let stop = Instant::now() + Duration::from_millis(5);
        loop {
            match sys::wait_for_any(until_none_is_left) {
                Ok(Some((pid, status))) if pid == self.handler && self.status.is_none() => self.status = Some(status),
                Ok(Some(_)) | Err(Errno::EINTR) => {}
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
