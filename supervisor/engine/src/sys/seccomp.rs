//! The requests of a seccomp listener.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};

/// Takes the next system call that waits at a seccomp listener. This blocks until there is one, whatever the
/// descriptor's flags.
pub(crate) fn receive_notice(listener: BorrowedFd) -> nix::Result<libc::seccomp_notif> {
    // SAFETY: the record holds only integers, and is the one that this request fills.
    unsafe {
        let mut notice: libc::seccomp_notif = std::mem::zeroed();
        Errno::result(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice))?;
        Ok(notice)
    }
}

/// Whether a notice still waits for its answer. If not, its task has gone, and what was read under that task's id may
/// be another process's.
pub(crate) fn is_notice_pending(listener: BorrowedFd, id: u64) -> bool {
    loop {
        // SAFETY: this request reads one such number.
        match Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) }) {
            Err(Errno::EINTR) => {}
            result => return result.is_ok(),
        }
    }
}

/// Sends the answer to a notice.
pub(crate) fn answer_notice(listener: BorrowedFd, mut answer: libc::seccomp_notif_resp) -> nix::Result<()> {
    // SAFETY: this request takes that record.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) }).map(drop)
}

/// Answers a notice with a new descriptor of its task's, which is a copy of `file`. Gives its number there.
pub(crate) fn answer_with_descriptor(
    listener: BorrowedFd,
    id: u64,
    file: BorrowedFd,
    closes_on_exec: bool,
) -> nix::Result<i32> {
    let request = libc::seccomp_notif_addfd {
        id,
        flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
        srcfd: file.as_raw_fd() as u32,
        newfd: 0,
        newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
    };
    // If a signal interrupted this, the notice would count as answered, and the task would get descriptor 0.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: this request reads that record.
    let added = Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) });
    mask.thread_set_mask()?;
    added
}

/// Has a notice wake the broker on the core of the task that now waits. Until a notice has been received, a signal can
/// interrupt its system call, so that time should be short. Kernels before 6.6 do not know this request.
pub(crate) fn wake_promptly(listener: BorrowedFd) {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: this request takes its flags by value.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}
