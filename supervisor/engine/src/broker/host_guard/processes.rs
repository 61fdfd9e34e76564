//! Keeps a call that names a process by its id to the call's own processes.
//!
//! An id is in a register, which no thread can change. But it can come to mean another process before a continued call
//! uses it. So a call is continued only for the caller's own ids, and any other process is signalled by its pidfd.

use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{Pid, getpgid};
use touba_protocol::family;

use super::Call;
use crate::broker::listener::Answer;
use crate::sys;
use crate::task::Task;

const GROUPS: [i64; 2] = [libc::SYS_setsid, libc::SYS_setpgid];
/// The first argument of each of these names a process or a thread.
#[rustfmt::skip]
const BY_FIRST_ARGUMENT: [i64; 9] = [
    libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_sched_setaffinity, libc::SYS_sched_setparam, libc::SYS_sched_setscheduler, libc::SYS_sched_setattr,
];
const BY_SECOND_ARGUMENT: [i64; 2] = [libc::SYS_setpriority, libc::SYS_ioprio_set];

/// The processes that descend from one launcher.
pub(super) struct Family {
    pub launcher: Pid,
    /// The launcher closes the other end of this before it kills them.
    pub link: Option<OwnedFd>,
}

pub(super) fn takes(number: i64) -> bool {
    GROUPS.contains(&number) || BY_FIRST_ARGUMENT.contains(&number) || BY_SECOND_ARGUMENT.contains(&number)
}

impl Family {
    pub fn answer(&self, call: &Call) -> nix::Result<Answer> {
        let number = call.number();
        if GROUPS.contains(&number) {
            return if self.is_ending() { Err(Errno::EPERM) } else { Ok(Answer::Continue) };
        }
        let target = call.int(usize::from(BY_SECOND_ARGUMENT.contains(&number)));
        if target == call.task.0 || target == call.process()? {
            return Ok(Answer::Continue);
        }
        match number {
            libc::SYS_kill => self.kill(call, target, call.int(1)).map(|()| Answer::Done),
            _ if !self.has(target) => Err(Errno::ESRCH),
            // No call sets these by a pidfd. A library stops if it cannot choose a new thread's cores, which is only a hint.
            libc::SYS_sched_setaffinity => Ok(Answer::Done),
            _ => Err(Errno::EPERM),
        }
    }

    /// Whether a process or a thread descends from the launcher.
    pub fn has(&self, id: i32) -> bool {
        // An ancestor may end meanwhile, and its children then get another parent.
        (0..3).find_map(|_| self.trace_back(id)).unwrap_or(false)
    }

    /// Gives `None` if the line of parents broke off.
    fn trace_back(&self, id: i32) -> Option<bool> {
        let (mut parent, mut birth) = parent_and_birth(id)?;
        while parent > 0 {
            // A process that is younger than its child has only inherited the id of the real parent.
            (parent, birth) = match parent_and_birth(parent) {
                Some((_, born)) if born > birth => return None,
                Some(_) if parent == self.launcher.as_raw() => return Some(true),
                found => found?,
            };
        }
        Some(false)
    }

    fn is_ending(&self) -> bool {
        let Some(link) = &self.link else { return true };
        poll(&mut [PollFd::new(link.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0)
    }

    fn kill(&self, call: &Call, target: i32, signal: i32) -> nix::Result<()> {
        if target > 0 {
            return self.signal(target, signal);
        }
        let caller = call.process()?;
        let is_meant = |process: &Pid| match target {
            -1 => process.as_raw() != caller,
            _ => getpgid(Some(*process)).is_ok_and(|group| group.as_raw() == target.wrapping_neg()),
        };
        let mut result = Err(Errno::ESRCH);
        for process in family::descendants(self.launcher).into_iter().filter(is_meant) {
            result = self.signal(process.as_raw(), signal).or(result);
        }
        result
    }

    fn signal(&self, id: i32, signal: i32) -> nix::Result<()> {
        let pidfd = sys::open_pidfd(id, 0).map_err(|_| Errno::ESRCH)?;
        // If the id has gone to another process by now, the one of the pidfd has ended and gets no signal.
        if self.has(id) { sys::send_signal(pidfd.as_fd(), signal) } else { Err(Errno::ESRCH) }
    }
}

/// Gives the id of a task's parent, and when the task began.
fn parent_and_birth(id: i32) -> Option<(i32, u64)> {
    let stat = std::fs::read(Task(id).file("stat")).ok()?;
    // The name, in brackets, may hold anything. The state and the parent follow it, and 18 fields later comes the time.
    let mut fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_ascii_whitespace();
    Some((fields.nth(1)?.parse().ok()?, fields.nth(17)?.parse().ok()?))
}
