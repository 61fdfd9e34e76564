//! Brings one sandbox into a generation's stock, in the background.

use std::sync::{Arc, Weak};
use std::time::Instant;

use tokio::sync::{OwnedSemaphorePermit, watch};
use touba_mechanisms::StartMode;

use super::generation::{Generation, WaitingSandbox};
use crate::call::PreparedCall;
use crate::{CallOptions, Engine, PartInRun, SandboxSpec};

/// Why a sandbox did not come to wait.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NotLoaded {
    /// Its generation is out of date, or its pool has closed.
    Unwanted,
    /// It could not be started, did not load, or cannot wait.
    Unfit,
}

/// One place in a stock, which counts as loading until [`Loader::deliver`] is called.
pub(super) struct Loader {
    pub engine: Engine,
    pub spec: Arc<SandboxSpec>,
    pub options: CallOptions,
    /// Loading does not keep its generation alive, so one that is dropped takes its sandboxes with it.
    generation: Weak<Generation>,
    is_discarded: watch::Receiver<bool>,
    room: OwnedSemaphorePermit,
}

impl Loader {
    pub fn new(
        engine: &Engine,
        options: CallOptions,
        generation: &Arc<Generation>,
        room: OwnedSemaphorePermit,
    ) -> Self {
        generation.stock.send_modify(|stock| stock.loading += 1);
        Self {
            engine: engine.clone(),
            spec: generation.spec.clone(),
            options,
            generation: Arc::downgrade(generation),
            is_discarded: generation.is_discarded.subscribe(),
            room,
        }
    }

    /// Loading runs the handler, which must not happen under rights that are out of date.
    pub fn check_is_wanted(&self) -> Result<(), NotLoaded> {
        match self.generation.upgrade() {
            Some(generation) if generation.is_current() => Ok(()),
            _ => Err(NotLoaded::Unwanted),
        }
    }

    /// Launches a new sandbox, which then has to load.
    pub async fn launch(&self, mode: StartMode) -> Result<PreparedCall, NotLoaded> {
        self.check_is_wanted()?;
        let started = PreparedCall::start(&self.engine, &self.spec, self.options, mode, PartInRun::Alone).await;
        started.map_err(|_| NotLoaded::Unfit)
    }

    /// Awaits a step that says whether it worked, but gives it up if the generation is discarded first.
    pub async fn while_wanted(&self, step: impl Future<Output = bool>) -> Result<(), NotLoaded> {
        let mut is_discarded = self.is_discarded.clone();
        tokio::select! {
            biased;
            _ = is_discarded.wait_for(|is_discarded| *is_discarded) => Err(NotLoaded::Unwanted),
            has_worked = step => if has_worked { Ok(()) } else { Err(NotLoaded::Unfit) },
        }
    }

    /// Puts a sandbox that waits into the stock, or gives up its place.
    pub fn deliver(self, loaded: Result<PreparedCall, NotLoaded>) {
        let Some(generation) = self.generation.upgrade() else { return };
        generation.stock.send_modify(|stock| {
            stock.loading -= 1;
            match loaded {
                Ok(call) => {
                    stock.is_unfit = false;
                    stock.waiting.push_back(WaitingSandbox { call, room: self.room });
                }
                Err(NotLoaded::Unwanted) => {}
                Err(NotLoaded::Unfit) => {
                    tracing::warn!("the handler cannot be made to wait, so each call starts its own sandbox");
                    stock.is_unfit = true;
                    stock.failed_at = Some(Instant::now());
                }
            }
        });
    }
}

/// Gives back a sandbox that has loaded. One that has not is ended first.
pub(super) async fn keep_if_loaded(
    call: PreparedCall,
    loaded: Result<(), NotLoaded>,
) -> Result<PreparedCall, NotLoaded> {
    if let Err(reason) = loaded {
        call.discard().await;
        return Err(reason);
    }
    Ok(call)
}
