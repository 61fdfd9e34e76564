//! The one owner of a sandbox's seccomp listener.
//!
//! A process tree can have only one listener. The filter refers some system calls to it, and each of those waits until
//! the broker answers. The broker serves:
//!
//! - the [`ForkGate`] of a template whose policy allows no child process;
//! - the [`Deputy`], which does for a call what the kernel cannot allow by itself without allowing too much;
//! - the [`HostGuard`], which stands in for mounts and a pid namespace where a sandbox has none;
//! - the [`Explainer`], when somebody wants to hear what is denied.
//!
//! **No call that the filter would deny is ever continued because of what was seen in the caller's memory or descriptors,** since another thread
//! can change both after they have been read. Where those matter, the broker acts by itself, on its own copies.
//!
//! Without an answer a call does not happen. While the supervisor is stopped the call waits, until the launcher ends it
//! at its deadline. Once the listener has closed, as when the supervisor dies, it fails with ENOSYS. The filter lets no
//! handler install a listener of its own.

pub(crate) mod deputy;
mod gate;
mod git_config;
mod host_guard;
mod listener;
mod setgid;
mod sockets;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::poll::PollTimeout;
use tokio::io::Interest;
use touba_mechanisms::seccomp::Referrals;
use touba_protocol::channel;

use self::deputy::Deputy;
pub(crate) use self::gate::ForkGate;
pub(crate) use self::host_guard::HostGuard;
use self::listener::{Answer, ListenerState};
pub(crate) use self::sockets::MadeSockets;
use crate::async_channel::AsyncChannel;
use crate::explain::{Explainer, observed_calls};
use crate::sys;

/// What is served for one sandbox.
pub(crate) struct Broker {
    pub gate: Option<ForkGate>,
    pub deputy: Option<Arc<Deputy>>,
    pub host_guard: Option<HostGuard>,
    pub explainer: Option<Explainer>,
}

impl Broker {
    /// Gives the system calls that the sandbox's filter must refer to this broker.
    pub fn referrals(&self) -> Referrals {
        Referrals { forks: self.gate.is_some(), observed: self.explainer.is_some().then(observed_calls) }
    }

    /// Starts to serve, until the sandbox has no process left. Gives the socket on which the handler's process is to
    /// send its listener, or `None` if there is nothing to serve.
    pub fn start(self) -> io::Result<Option<OwnedFd>> {
        if self.explainer.is_some() || self.host_guard.is_some() {
            // Both look at files, which can block.
            let (own, inner) = channel::pair()?;
            std::thread::Builder::new().spawn(move || self.serve_on_this_thread(own))?;
            Ok(Some(inner))
        } else if self.gate.is_some() || self.deputy.is_some() {
            let (own, inner) = AsyncChannel::pair()?;
            tokio::spawn(self.serve_in_this_task(own));
            Ok(Some(inner))
        } else {
            Ok(None)
        }
    }

    fn serve_on_this_thread(mut self, socket: OwnedFd) {
        let Ok(listener) = listener::receive(&socket).map(Arc::new) else { return };
        if let Some(guard) = &mut self.host_guard
            && guard.begin(socket).is_err()
        {
            return;
        }
        loop {
            match listener::state(listener.as_fd(), PollTimeout::NONE) {
                ListenerState::HasNotice => self.answer_notice(&listener),
                ListenerState::Quiet | ListenerState::Interrupted => {}
                ListenerState::Finished => return,
            }
        }
    }

    async fn serve_in_this_task(mut self, socket: AsyncChannel) {
        let Ok(listener) = socket.receive(listener::receive).await else { return };
        drop(socket);
        let Ok(listener) = sys::watch_shared(Arc::new(listener)) else { return };
        // The kernel reports a notice as an error if a signal interrupts its look at the listener.
        while let Ok(mut readiness) = listener.ready(Interest::READABLE | Interest::ERROR).await {
            match listener::state(listener.as_fd(), PollTimeout::ZERO) {
                ListenerState::HasNotice => self.answer_notice(listener.get_ref()),
                ListenerState::Quiet => readiness.clear_ready(),
                ListenerState::Interrupted => {}
                ListenerState::Finished => return,
            }
            // A handler that asks without pause must not keep the supervisor from its other work.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Answers one system call. This would block if the listener had no notice.
    fn answer_notice(&mut self, listener: &Arc<OwnedFd>) {
        // The task may have been killed meanwhile.
        let Ok(notice) = sys::receive_notice(listener.as_fd()) else { return };
        // Without namespaces, the arguments decide whether the filter refers a call or has it explained as denied.
        let is_guarded = self.host_guard.is_some()
            && !gate::is_fork(&notice.data)
            && self.explainer.as_ref().is_none_or(|explainer| explainer.is_brokered(&notice.data));
        if let Some(deputy) = self.deputy.clone()
            && (is_guarded || self.host_guard.is_none())
            && deputy.takes(&notice.data)
        {
            self.explain(listener.as_fd(), &notice, None);
            deputy.serve(listener, notice);
        } else if is_guarded {
            self.explain(listener.as_fd(), &notice, None);
            if let Some(guard) = &mut self.host_guard {
                listener::answer(listener.as_fd(), &notice, guard.answer(listener.as_fd(), &notice));
            }
        } else {
            let answer = self.decide(listener.as_fd(), &notice);
            listener::answer(listener.as_fd(), &notice, answer);
        }
    }

    /// Decides by the call's registers and the broker's own state alone.
    fn decide(&mut self, listener: BorrowedFd, notice: &libc::seccomp_notif) -> Answer {
        if let Some(gate) = &self.gate
            && gate::is_fork(&notice.data)
        {
            return gate.answer_fork();
        }
        let Some(explainer) = &self.explainer else { return Answer::Fail(libc::EPERM) };
        let errno = explainer.errno_of(&notice.data);
        self.explain(listener, notice, errno);
        errno.map_or(Answer::Continue, Answer::Fail)
    }

    /// Reports what is denied of a call, if somebody wants to hear. `errno` is the filter's own answer, if it has one.
    fn explain(&mut self, listener: BorrowedFd, notice: &libc::seccomp_notif, errno: Option<i32>) {
        let Some(explainer) = &mut self.explainer else { return };
        let denials = explainer.denials(notice, errno);
        if !denials.is_empty() && sys::is_notice_pending(listener, notice.id) {
            explainer.report(denials);
        }
    }
}
