//! Connects a handler's socket, which may block, and gives up whenever the handler's own call would have.
//!
//! A task that waits for the broker hears only of a kill. So a ticker interrupts the broker's `connect` many times a
//! second, to look at the task. The socket is shared with the handler, so its flags cannot be used for that.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};

use super::caller::Caller;
use super::ticker::Ticks;
use crate::sys;

/// On its way to a signal's handler, the kernel turns this into EINTR or a restart, as that handler has asked.
pub(super) const ERESTARTSYS: i32 = 512;

/// An error is the errno to answer with.
pub(super) fn connect(caller: &Caller, address: &[u8]) -> Result<(), i32> {
    let _ticks = Ticks::start().map_err(|errno| errno as i32)?;
    let began = Instant::now();
    loop {
        // After an interruption, a second `connect` goes on waiting for the same connection.
        match sys::connect(caller.socket.as_fd(), address) {
            Err(Errno::EINTR) if caller.is_waiting() => {}
            result => return result.map_err(|errno| errno as i32),
        }
        let timeout = send_timeout(caller);
        if caller.has_a_signal() {
            return Err(if timeout.is_some() { libc::EINTR } else { ERESTARTSYS });
        }
        if timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            let is_unix = address.starts_with(&(libc::AF_UNIX as u16).to_ne_bytes());
            return Err(if is_unix { libc::EAGAIN } else { libc::EINPROGRESS });
        }
    }
}

/// The socket's `SO_SNDTIMEO`, which bounds a `connect`. Each interruption starts the kernel's own count anew.
fn send_timeout(caller: &Caller) -> Option<Duration> {
    let time = getsockopt(&caller.socket, sockopt::SendTimeout).ok()?;
    let timeout = Duration::from_secs(time.tv_sec() as u64) + Duration::from_micros(time.tv_usec() as u64);
    if timeout.is_zero() { None } else { Some(timeout) }
}
