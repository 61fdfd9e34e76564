//! Makes a fork's internet sockets, in the network that this one call has.
//!
//! Connections leave traces, such as ports that stay taken and the loopback's counters. In the template's own network,
//! the next call would find them.

use std::os::fd::{AsFd, BorrowedFd};

use touba_mechanisms::seccomp::INTERNET_SOCKETS;

use crate::broker::listener::Answer;
use crate::network::Network;
use crate::sys;

/// Whether a system call is a `socket` that the filter would allow any other handler.
pub(in crate::broker) fn takes(call: &libc::seccomp_data) -> bool {
    let [family, kind, protocol, ..] = call.args.map(|argument| argument as i32);
    i64::from(call.nr) == libc::SYS_socket
        && [libc::AF_INET, libc::AF_INET6].contains(&family)
        && INTERNET_SOCKETS.contains(&(kind & 0xf, protocol))
}

pub(in crate::broker) fn answer(listener: BorrowedFd, notice: &libc::seccomp_notif, network: &Network) -> Answer {
    let [family, kind, protocol, ..] = notice.data.args.map(|argument| argument as i32);
    let Some(namespace) = network.namespace() else { return Answer::Fail(libc::ENETDOWN) };
    let sent = namespace.socket(family, kind, protocol).and_then(|socket| {
        sys::answer_with_descriptor(listener, notice.id, socket.as_fd(), kind & libc::SOCK_CLOEXEC != 0)
    });
    sent.map_or_else(|errno| Answer::Fail(errno as i32), |_| Answer::Sent)
}
