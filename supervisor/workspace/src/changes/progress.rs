//! Lets another thread follow a snapshot, and stop it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use touba_base::{FailureCode, Result};

/// How far a snapshot has come.
#[derive(Default)]
pub struct Progress {
    found: AtomicU64,
    copied: AtomicU64,
    is_stopped: AtomicBool,
}

impl Progress {
    /// Gives how many paths have been copied, and how many have been found that need it.
    pub fn counts(&self) -> (u64, u64) {
        (self.copied.load(Relaxed), self.found.load(Relaxed))
    }

    /// Has the work fail soon. What has been copied stays, so the next attempt goes on from there.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.is_stopped.load(Relaxed) {
            return Err(FailureCode::Cancelled.because("the snapshot was cancelled", "Try again."));
        }
        Ok(())
    }

    pub(super) fn add_found(&self, count: usize) {
        self.found.fetch_add(count as u64, Relaxed);
    }

    pub(super) fn add_copied(&self, count: usize) {
        self.copied.fetch_add(count as u64, Relaxed);
    }
}
