//! The life of one sandbox, from its start until its last process is gone.
//!
//! [`launch`] gives a [`LiveSandbox`], which goes through the states of [`state`] and ends in a [`Conclusion`].

mod claims;
mod complaint;
mod guards;
mod launch;
mod live;
mod processes;
mod starter;
mod state;
mod strays;

use std::sync::Arc;

use tokio::sync::mpsc;
use touba_base::{RefusalCode, Result};
use touba_mechanisms::StartMode;
use touba_protocol::{Ending, ProcessStatus, Summary};

pub(crate) use self::guards::without_payload;
pub(crate) use self::live::{Conclusion, HandlerIo, LiveSandbox, ScratchPlace};
pub use self::live::{Interrupt, Interrupts};
use crate::{Engine, SandboxSpec};

impl Engine {
    /// Builds the sandbox and applies all of its confinement, but runs nothing in it.
    pub async fn rehearse(&self, spec: &SandboxSpec) -> Result<()> {
        let view = Arc::new(spec.view.without_program());
        let spec = Arc::new(SandboxSpec { view, undoing: None, ..spec.clone() });
        let (_, mut no_interrupts) = mpsc::unbounded_channel();
        let summary = self.run(&spec, HandlerIo::default(), &mut no_interrupts).await.summary?;
        if let Some(Summary { ending: Ending::Handler, status: ProcessStatus::Exited(0), .. }) = summary {
            return Ok(());
        }
        Err(RefusalCode::Unavailable.because("the sandbox ended before it was complete", "Run `touba probe`."))
    }

    /// Runs a handler in a new sandbox, from start to end.
    pub(crate) async fn run(&self, spec: &Arc<SandboxSpec>, io: HandlerIo, interrupts: &mut Interrupts) -> Conclusion {
        match self.launch(spec, io, StartMode::AtOnce).await {
            Ok(mut sandbox) => sandbox.finish(self, interrupts).await,
            Err(conclusion) => conclusion,
        }
    }
}
