//! Connects a handler's socket, which may block, and gives up whenever the handler's own call would have.
//!
//! A task that waits for the broker hears only of a kill. So a timer interrupts the broker's `connect` many times a
//! second, to look at the task. The socket is shared with the handler, so its flags cannot be used for that.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{SigEvent, SigSet, SigevNotify};
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::gettid;

use super::caller::Caller;
use crate::sys;

const TICK: Duration = Duration::from_millis(25);
/// On its way to a signal's handler, the kernel turns this into EINTR or a restart, as that handler has asked.
const ERESTARTSYS: i32 = 512;

/// An error is the errno to answer with.
pub(super) fn connect(caller: &Caller, address: &[u8]) -> Result<(), i32> {
    let _ticks = start_ticks().map_err(|errno| errno as i32)?;
    let began = Instant::now();
    let mut had_a_signal = false;
    loop {
        // After an interruption, a second `connect` goes on waiting for the same connection.
        match sys::connect(caller.socket.as_fd(), address) {
            Err(Errno::EINTR) if caller.is_waiting() => {}
            result => return result.map_err(|errno| errno as i32),
        }
        let timeout = send_timeout(caller);
        // One that is seen twice was not just on its way to another thread.
        let has_a_signal = caller.has_a_signal();
        if has_a_signal && had_a_signal {
            return Err(if timeout.is_some() { libc::EINTR } else { ERESTARTSYS });
        }
        had_a_signal = has_a_signal;
        if timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            let is_unix = address.starts_with(&(libc::AF_UNIX as u16).to_ne_bytes());
            return Err(if is_unix { libc::EAGAIN } else { libc::EINPROGRESS });
        }
    }
}

/// Interrupts this thread at each tick, until the timer is dropped.
fn start_ticks() -> nix::Result<Timer> {
    let signal = sys::interrupting_signal();
    SigSet::from(signal).thread_unblock()?;
    let event = SigEvent::new(SigevNotify::SigevThreadId { signal, thread_id: gettid().as_raw(), si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event)?;
    timer.set(Expiration::Interval(TICK.into()), TimerSetTimeFlags::empty())?;
    Ok(timer)
}

/// The socket's `SO_SNDTIMEO`, which bounds a `connect`. Each interruption starts the kernel's own count anew.
fn send_timeout(caller: &Caller) -> Option<Duration> {
    let time = getsockopt(&caller.socket, sockopt::SendTimeout).ok()?;
    let timeout = Duration::from_secs(time.tv_sec() as u64) + Duration::from_micros(time.tv_usec() as u64);
    if timeout.is_zero() { None } else { Some(timeout) }
}
