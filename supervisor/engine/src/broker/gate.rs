//! Lets a template fork when it is told to, although its policy allows no child process.
//!
//! The answer depends on a count alone, and on nothing that the process could change meanwhile. The gate is open only
//! from the request for a call's process until that process waits, which is before it gets any input.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use super::listener::Answer;
use crate::sys::NAMESPACE_FLAGS;

/// The template forks twice, so that the handler is the launcher's own child.
const FORKS_A_CALL: u8 = 2;

#[cfg(target_arch = "x86_64")]
const LEGACY_FORKS: &[i64] = &[libc::SYS_fork, libc::SYS_vfork];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_FORKS: &[i64] = &[];

/// The number of forks that a sandbox may still make. It starts closed. Its clones are the same gate.
#[derive(Clone, Default)]
pub(crate) struct ForkGate {
    forks_left: Arc<AtomicU8>,
}

/// Closes the gate when it is dropped.
#[must_use]
pub(crate) struct OpenGate(ForkGate);

impl ForkGate {
    /// Allows the forks that make the process of one call.
    pub fn open_for_one_call(&self) -> OpenGate {
        self.forks_left.store(FORKS_A_CALL, Ordering::SeqCst);
        OpenGate(self.clone())
    }

    /// Decides on one fork, and counts it.
    pub(super) fn answer_fork(&self) -> Answer {
        match self.forks_left.try_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)) {
            Ok(_) => Answer::Continue,
            Err(_) => Answer::Fail(libc::EPERM),
        }
    }
}

impl Drop for OpenGate {
    fn drop(&mut self) {
        self.0.forks_left.store(0, Ordering::SeqCst);
    }
}

/// Whether a system call makes a process and no namespace. The gate never answers for any other.
pub(super) fn is_fork(call: &libc::seccomp_data) -> bool {
    let number = i64::from(call.nr);
    if number == libc::SYS_clone {
        let flags = call.args[0] as i32;
        return flags & (NAMESPACE_FLAGS | libc::CLONE_THREAD) == 0;
    }
    LEGACY_FORKS.contains(&number)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DENIED: Answer = Answer::Fail(libc::EPERM);

    #[test]
    fn the_gate_allows_two_forks_each_time_it_is_opened_and_none_otherwise() {
        let gate = ForkGate::default();
        for _ in 0..2 {
            assert_eq!(gate.answer_fork(), DENIED);
            let _open = gate.open_for_one_call();
            assert_eq!([(); 3].map(|()| gate.answer_fork()), [Answer::Continue, Answer::Continue, DENIED]);
        }
    }

    #[test]
    fn a_fork_that_was_not_used_is_not_left_for_the_call() {
        let gate = ForkGate::default();
        let open = gate.open_for_one_call();
        assert_eq!(gate.answer_fork(), Answer::Continue);
        drop(open);
        assert_eq!(gate.answer_fork(), DENIED);
    }

    #[test]
    fn only_a_plain_fork_is_the_gates_to_answer() {
        let call = |number: i64, flags: i32| libc::seccomp_data {
            nr: number as i32,
            arch: 0,
            instruction_pointer: 0,
            args: [flags as u64, 0, 0, 0, 0, 0],
        };
        assert!(is_fork(&call(libc::SYS_clone, libc::SIGCHLD)));
        for flag in [libc::CLONE_NEWUSER, libc::CLONE_NEWPID, libc::CLONE_THREAD] {
            assert!(!is_fork(&call(libc::SYS_clone, libc::SIGCHLD | flag)));
        }
        assert!(!is_fork(&call(libc::SYS_clone3, 0)));
        assert!(!is_fork(&call(libc::SYS_unshare, 0)));
    }
}
