//! The part of the broker that acts in a handler's place, on threads of its own, since what it does may block.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use touba_mechanisms::seccomp::RENAME;

use super::listener::{self, Answer};
use super::sockets::{MadeSockets, SocketBroker, given};
use super::{git_config, setgid};
use crate::network::Network;
use crate::{SandboxSpec, sys};

/// Each thread holds up to three descriptors. While this many calls block, further ones wait.
const MAX_THREADS: usize = 64;
/// A killed task leaves its notice in the queue, so the limit on tasks does not bound that.
const MAX_WAITING: usize = 1 << 14;
/// A thread only follows a path and makes a few system calls.
const STACK_BYTES: usize = 128 << 10;

/// Whether a deputy can work on this host. If not, the filter denies what it would have done, and refers nothing to it.
pub(crate) fn is_possible() -> bool {
    // At this level, Yama lets no process take a descriptor from another.
    let is_forbidden = std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope == b"3\n");
    !is_forbidden && sys::filters_allow_a_broker(sys::BrokersCalls::WithNamespaces)
}

/// Acts for one sandbox.
#[derive(Default)]
pub(crate) struct Deputy {
    made_sockets: Option<MadeSockets>,
    sockets: Option<SocketBroker>,
    gives_sockets_of: Option<Arc<Network>>,
    sets_setgid: bool,
    /// The guarded files in which git may change the settings of branches.
    git_configs: Vec<PathBuf>,
    queue: Mutex<Queue>,
}

/// The notices that no thread has taken yet, and the number of threads that will look for one before they end.
#[derive(Default)]
struct Queue {
    waiting: VecDeque<libc::seccomp_notif>,
    threads: usize,
}

impl Deputy {
    /// Gives `None` if the sandbox's filter refers nothing to a deputy.
    pub fn for_spec(
        SandboxSpec { view, enforcement, .. }: &SandboxSpec,
        network: Option<&Arc<Network>>,
    ) -> Option<Arc<Self>> {
        if !enforcement.brokers_anything() {
            return None;
        }
        let redirects_in = network.filter(|_| enforcement.is_redirected()).cloned();
        let guards_unix_sockets = enforcement.brokers_unix_sockets();
        let has_work = guards_unix_sockets || redirects_in.is_some();
        let sockets = SocketBroker::new(guards_unix_sockets, view.policy.has_whole_network(), redirects_in);
        Some(Arc::new(Self {
            sockets: has_work.then_some(sockets),
            gives_sockets_of: network.filter(|_| enforcement.is_given_sockets()).cloned(),
            sets_setgid: enforcement.brokers_setgid(),
            git_configs: if enforcement.brokers_renames() { view.git_configs.clone() } else { Vec::new() },
            ..Self::default()
        }))
    }

    /// Gives the deputy of a sandbox that has no network namespace.
    pub fn making(sockets: MadeSockets) -> Arc<Self> {
        Arc::new(Self { made_sockets: Some(sockets), ..Self::default() })
    }

    /// Whether a system call is one that [`Self::serve`] must answer. Its registers alone decide that.
    pub(super) fn takes(&self, call: &libc::seccomp_data) -> bool {
        self.made_sockets.is_some() && MadeSockets::takes(call)
            || self.sockets.is_some() && SocketBroker::takes(call)
            || self.gives_sockets_of.is_some() && given::takes(call)
            || self.sets_setgid && setgid::mode_of(call).is_some()
            || !self.git_configs.is_empty() && i64::from(call.nr) == RENAME
    }

    /// Has another thread answer a notice.
    pub(super) fn serve(self: &Arc<Self>, listener: &Arc<OwnedFd>, notice: libc::seccomp_notif) {
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        if queue.threads < MAX_THREADS {
            let (deputy, listener) = (self.clone(), listener.clone());
            let work = move || deputy.answer_all(listener.as_fd());
            queue.threads += usize::from(std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work).is_ok());
        }
        if queue.threads > 0 && queue.waiting.len() < MAX_WAITING {
            queue.waiting.push_back(notice);
        } else {
            listener::answer(listener.as_fd(), &notice, Answer::Fail(libc::EAGAIN));
        }
    }

    /// Answers notices until none waits.
    fn answer_all(&self, listener: BorrowedFd) {
        // A root supervisor must not lend the handler its right to pass through any directory. It keeps its rights over
        // the sandbox, which come from owning that.
        let is_unprivileged = sys::drop_effective_capabilities().is_ok();
        loop {
            let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
            let Some(notice) = queue.waiting.pop_front() else {
                queue.threads -= 1;
                return;
            };
            drop(queue);
            let answer = if is_unprivileged { self.act(listener, &notice) } else { Answer::Fail(libc::EPERM) };
            listener::answer(listener, &notice, answer);
        }
    }

    fn act(&self, listener: BorrowedFd, notice: &libc::seccomp_notif) -> Answer {
        if let Some(sockets) = &self.made_sockets {
            return sockets.answer(listener, notice);
        }
        if let Some(mode) = setgid::mode_of(&notice.data) {
            return setgid::answer(listener, notice, mode);
        }
        if let Some(network) = &self.gives_sockets_of
            && given::takes(&notice.data)
        {
            return given::answer(listener, notice, network);
        }
        match &self.sockets {
            Some(sockets) if SocketBroker::takes(&notice.data) => sockets.answer(listener, notice),
            _ if i64::from(notice.data.nr) == RENAME => git_config::answer(listener, notice, &self.git_configs),
            _ => Answer::Fail(libc::EPERM),
        }
    }
}
