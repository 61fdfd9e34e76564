//! Runs a call's work, and ends it when the call is cancelled or out of time.

use std::time::Instant;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use touba_base::{FailureCode, Result};
use touba_engine::{Interrupt, Interrupts};

/// Bounds work in the supervisor that a large file or tree can make long. Such work calls [`Self::check`] as it goes.
pub(crate) struct Deadline {
    pub cancel: CancellationToken,
    pub at: Instant,
}

impl Deadline {
    /// Fails if the call has been cancelled, or its time is up.
    pub fn check(&self) -> Result<()> {
        let hint = "Ask for less at a time.";
        if self.cancel.is_cancelled() {
            return Err(FailureCode::Cancelled.because("the call was cancelled", hint));
        }
        if Instant::now() > self.at {
            return Err(FailureCode::Timeout.because("the call took longer than the workspace allows", hint));
        }
        Ok(())
    }
}

/// Turns a token's cancellation into the interrupt that the engine listens for. Call this inside the runtime.
pub fn interrupts_of(cancel: &CancellationToken) -> Interrupts {
    let (sender, interrupts) = mpsc::unbounded_channel();
    let cancel = cancel.clone();
    tokio::spawn(async move {
        cancel.run_until_cancelled(sender.closed()).await;
        let _ = sender.send(Interrupt::Cancel);
    });
    interrupts
}

/// Runs work that waits on the disk or on a lock, on a thread that may block.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(touba_base::Problem::exhausted)?
}
