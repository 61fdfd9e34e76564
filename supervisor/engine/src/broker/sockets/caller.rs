//! The task that waits for the broker's answer, and the broker's own copies of what it passed.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;

use nix::errno::Errno;

use crate::sys;
use crate::task::Task;

/// The largest address of any family.
const MAX_ADDRESS_BYTES: usize = size_of::<libc::sockaddr_storage>();

/// A task that has called `connect` or `listen`.
pub(super) struct Caller<'a> {
    listener: BorrowedFd<'a>,
    notice: &'a libc::seccomp_notif,
    task: Task,
    /// The pidfd of its process and the number that its socket has there, if the copy was taken from there.
    pub holder: Option<(OwnedFd, RawFd)>,
    /// The very socket that it had under that number when the broker looked.
    pub socket: OwnedFd,
}

impl<'a> Caller<'a> {
    /// Takes a copy of the socket. An error is the errno to answer with.
    pub fn of(listener: BorrowedFd<'a>, notice: &'a libc::seccomp_notif) -> Result<Self, i32> {
        let (task, number) = (Task(notice.pid as i32), notice.data.args[0] as RawFd);
        let take_from = |id, flags| {
            let pidfd = sys::open_pidfd(id, flags)?;
            // Had the task been killed, its id could be a host process's by now.
            if !sys::is_notice_pending(listener, notice.id) {
                return Err(Errno::ESRCH);
            }
            let socket = sys::copy_descriptor(pidfd.as_fd(), number)?;
            Ok(Self { listener, notice, task, holder: Some((pidfd, number)), socket })
        };
        let process = task.status().ok_or(libc::ESRCH)?.process;
        let mut taken = take_from(process, 0);
        // A first thread that has exited has no descriptors. From Linux 6.9, another thread can have a pidfd too.
        if matches!(taken, Err(Errno::ESRCH | Errno::EBADF)) && process != task.0 {
            taken = take_from(task.0, libc::PIDFD_THREAD).or(taken);
        }
        taken.map_err(|errno| errno as i32)
    }

    /// Stands for a task whose socket the broker has made, and still holds.
    pub fn with(listener: BorrowedFd<'a>, notice: &'a libc::seccomp_notif, socket: OwnedFd) -> Self {
        Self { listener, notice, task: Task(notice.pid as i32), holder: None, socket }
    }

    /// Whether the task still waits. If not, it has been killed.
    pub fn is_waiting(&self) -> bool {
        sys::is_notice_pending(self.listener, self.notice.id)
    }

    /// Copies the address of a `connect` or a `bind`.
    pub fn address(&self) -> nix::Result<Vec<u8>> {
        let [_, pointer, length, ..] = self.notice.data.args;
        let length = length as u32 as usize;
        if length > MAX_ADDRESS_BYTES {
            return Err(Errno::EINVAL);
        }
        match self.task.memory(pointer, length) {
            Some(address) if address.len() == length && self.is_waiting() => Ok(address),
            _ => Err(Errno::EFAULT),
        }
    }

    /// Opens, with `O_PATH`, what a path means to the task.
    pub fn open(&self, path: &Path) -> nix::Result<File> {
        self.task.open_at(libc::AT_FDCWD, path)
    }

    /// Whether a signal waits for this very task, and would have interrupted its system call.
    pub fn has_a_signal(&self) -> bool {
        let Some(status) = self.task.status() else { return false };
        if status.own_signals & !status.blocked_signals != 0 {
            return true;
        }
        // The kernel does not say which thread it has chosen for a signal to the whole process. But it wakes that one.
        let shared = status.shared_signals & !status.blocked_signals;
        shared != 0
            && self.task.siblings().all(|sibling| sibling.status().is_some_and(|status| status.is_asleep))
            && self.task.status().is_some_and(|again| again.shared_signals & shared != 0)
    }
}
