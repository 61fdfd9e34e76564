//! The kernel's side of the broker: a seccomp listener, on which each referred system call appears as a *notice*.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use touba_protocol::DescriptorName;
use touba_protocol::channel::{self, ReceiveError};

use crate::sys;

/// What becomes of a referred system call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    /// It goes on as if nobody had looked.
    Continue,
    /// The broker has done it in the task's place, and it succeeds.
    Done,
    /// The same, with this result.
    Value(i32),
    /// The broker has done it, and has sent the result with a descriptor.
    Sent,
    /// It does not happen, and fails with this errno.
    Fail(i32),
}

/// What a look at a listener found.
pub(super) enum ListenerState {
    /// A notice can be received without blocking, even if its task is killed first.
    HasNotice,
    Quiet,
    /// A signal came in between, so the look has to be repeated.
    Interrupted,
    /// No process has the filter any more, or the listener cannot be used.
    Finished,
}

/// Takes the listener from a broker's socket. The launcher's child sends it before it runs anything, and its end of
/// the socket closes on exec, so this message can be trusted.
pub(super) fn receive(socket: &OwnedFd) -> Result<OwnedFd, ReceiveError> {
    let ((), mut descriptors) = channel::receive(socket)?;
    let listener = descriptors.take(DescriptorName::SeccompListener)?;
    descriptors.finish()?;
    sys::wake_promptly(listener.as_fd());
    Ok(listener)
}

/// Looks at a listener, and waits up to `timeout` while it is quiet.
pub(super) fn state(listener: BorrowedFd, timeout: PollTimeout) -> ListenerState {
    let mut sources = [PollFd::new(listener, PollFlags::POLLIN)];
    match poll(&mut sources, timeout) {
        Ok(0) => ListenerState::Quiet,
        Ok(_) => match sources[0].revents() {
            Some(PollFlags::POLLIN) => ListenerState::HasNotice,
            // The kernel says this when a signal interrupts its wait for the listener's lock.
            Some(PollFlags::POLLERR) => ListenerState::Interrupted,
            _ => ListenerState::Finished,
        },
        Err(Errno::EINTR) => ListenerState::Interrupted,
        Err(_) => ListenerState::Finished,
    }
}

/// Answers a notice. That does nothing if its task has been killed.
pub(super) fn answer(listener: BorrowedFd, notice: &libc::seccomp_notif, answer: Answer) {
    let (val, error, flags) = match answer {
        Answer::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Answer::Done => (0, 0, 0),
        Answer::Value(value) => (value.into(), 0, 0),
        Answer::Sent => return,
        Answer::Fail(errno) => (0, -errno, 0),
    };
    let response = libc::seccomp_notif_resp { id: notice.id, val, error, flags };
    while sys::answer_notice(listener, response) == Err(Errno::EINTR) {}
}
