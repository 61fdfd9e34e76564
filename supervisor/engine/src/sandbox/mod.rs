//! The life of one sandbox, from bubblewrap's start until its last process is gone.
//!
//! [`launch`] gives a [`LiveSandbox`], which goes through the states of [`state`] and ends in a [`Conclusion`].

mod complaint;
mod guards;
mod launch;
mod live;
mod processes;
mod state;

use std::sync::Arc;

use tokio::sync::mpsc;
use touba_base::RefusalCode;
use touba_policies::Resolved;
use touba_protocol::{Ending, ProcessStatus, Summary};

pub(crate) use self::guards::without_payload;
pub(crate) use self::live::{Conclusion, HandlerIo, LiveSandbox};
pub use self::live::{Interrupt, Interrupts};
use crate::plan::Start;
use crate::{Engine, Result};

impl Engine {
    /// Builds the sandbox and applies all of its confinement, but runs nothing in it.
    pub async fn rehearse(&self, resolved: &Resolved) -> Result<()> {
        let resolved = Arc::new(resolved.without_program());
        let (_, mut no_interrupts) = mpsc::unbounded_channel();
        let summary = self.run(&resolved, HandlerIo::default(), &mut no_interrupts).await.summary?;
        if let Some(Summary { ending: Ending::Handler, status: ProcessStatus::Exited(0), .. }) = summary {
            return Ok(());
        }
        Err(RefusalCode::Unavailable.because("the sandbox ended before it was complete", "Run `touba probe`."))
    }

    /// Runs a handler in a new sandbox, from start to end.
    pub(crate) async fn run(&self, resolved: &Arc<Resolved>, io: HandlerIo, interrupts: &mut Interrupts) -> Conclusion {
        match self.launch(resolved, io, Start::AtOnce).await {
            Ok(mut sandbox) => sandbox.finish(self, interrupts).await,
            Err(conclusion) => conclusion,
        }
    }
}
