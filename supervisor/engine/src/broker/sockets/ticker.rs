//! Interrupts the threads that may block, many times a second.
//!
//! A timer of the kernel's would count against a limit that the account's handlers share, and could use up.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::pthread::{Pthread, pthread_kill, pthread_self};
use nix::sys::signal::SigSet;

use crate::sys;

const TICK: Duration = Duration::from_millis(25);

static TICKER: Mutex<Ticker> = Mutex::new(Ticker { threads: Vec::new(), is_running: false });

/// It has a thread of its own for as long as there is any to interrupt.
struct Ticker {
    threads: Vec<Pthread>,
    is_running: bool,
}

/// The thread that made this is interrupted at each tick, until it drops this.
pub(super) struct Ticks(Pthread);

impl Ticks {
    pub fn start() -> nix::Result<Self> {
        SigSet::from(sys::interrupting_signal()).thread_unblock()?;
        let mut ticker = lock();
        if !ticker.is_running {
            std::thread::Builder::new().spawn(tick).map_err(|_| Errno::EAGAIN)?;
            ticker.is_running = true;
        }
        ticker.threads.push(pthread_self());
        Ok(Self(pthread_self()))
    }
}

impl Drop for Ticks {
    fn drop(&mut self) {
        lock().threads.retain(|thread| *thread != self.0);
    }
}

fn tick() {
    loop {
        std::thread::sleep(TICK);
        // No thread can leave the list and end while this is held.
        let mut ticker = lock();
        if ticker.threads.is_empty() {
            ticker.is_running = false;
            return;
        }
        for thread in &ticker.threads {
            let _ = pthread_kill(*thread, sys::interrupting_signal());
        }
    }
}

fn lock() -> MutexGuard<'static, Ticker> {
    TICKER.lock().unwrap_or_else(PoisonError::into_inner)
}
