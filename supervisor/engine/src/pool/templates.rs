//! Fork mode: sandboxes that have loaded the handler once, and fork a process for each call.
//!
//! A template in the stock has forked already, so that a call finds its process waiting. It comes back after its call,
//! and further calls wait for it in order.

use std::sync::Arc;

use serde_json::value::RawValue;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use touba_mechanisms::StartMode;
use touba_resolve::SecretSource;

use super::generation::{Generation, Stock, WaitingSandbox};
use super::loader::{Loader, NotLoaded, keep_if_loaded};
use super::supply::{PooledCall, Supply, before_call};
use crate::call::{PreparedCall, is_too_large};
use crate::{CallOutcome, FailureCode, Interrupts, within};

/// The order in which calls get a pool's templates.
pub(super) struct Templates {
    /// This has a permit for each template.
    turns: Arc<Semaphore>,
    /// The call that has waited longest for a template holds this.
    first_in_line: Mutex<()>,
}

impl Templates {
    pub fn new(size: usize) -> Self {
        Self { turns: Arc::new(Semaphore::new(size)), first_in_line: Mutex::default() }
    }

    /// Waits until fewer calls have a turn than there are templates.
    pub async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        self.turns.clone().acquire_owned().await.ok()
    }

    /// Calls in a template's fork, and has the template fork again.
    pub async fn call(&self, supply: &Supply, call: PooledCall<'_>, interrupts: &mut Interrupts) -> CallOutcome {
        let borrowing = before_call(self.borrow(supply, call.input, call.secrets), interrupts);
        // The call's own timeout bounds its wait for a template too, on a clock of its own.
        let borrowed = match call.timeout {
            Some(timeout) => within(timeout, borrowing).await,
            None => Some(borrowing.await),
        };
        let (generation, mut template) = match borrowed {
            Some(Ok(borrowed)) => borrowed,
            Some(Err(outcome)) => return *outcome,
            None => return CallOutcome::unstarted(FailureCode::Timeout),
        };
        let waiting = template.as_mut().map(|template| &mut template.call);
        tracing::debug!(warm = waiting.is_some(), "calling");
        let outcome = supply.call(&generation, waiting, call, interrupts).await;

        if let Some(WaitingSandbox { call, room }) = template {
            generation.stock.send_modify(|stock| stock.lent -= 1);
            load_in_background(supply.loader(&generation, room), Some(call));
        }
        refill(supply, &generation);
        outcome
    }

    /// Waits for a template of the current generation. Gives none if none is to come, or if the call needs none.
    async fn borrow(
        &self,
        supply: &Supply,
        input: &RawValue,
        secrets: &SecretSource,
    ) -> touba_base::Result<(Arc<Generation>, Option<WaitingSandbox>)> {
        let _first_in_line = self.first_in_line.lock().await;
        loop {
            let generation = supply.current_generation(secrets).await?;
            supply.note_use(&generation);
            if is_too_large(input, &generation.spec.view) {
                return Ok((generation, None));
            }
            let mut template = None;
            generation.stock.send_modify(|stock| {
                template = stock.take();
                stock.lent += usize::from(template.is_some());
            });
            if template.is_some() {
                return Ok((generation, template));
            }
            refill(supply, &generation);
            let is_wait_over = |stock: &Stock| !stock.waiting.is_empty() || stock.loading + stock.lent == 0;
            let _ = generation.stock.subscribe().wait_for(is_wait_over).await;
            if generation.stock.borrow().waiting.is_empty() {
                tracing::warn!("this call is not forked: its handler is unfit, or too many sandboxes are waiting");
                return Ok((supply.current_generation(secrets).await?, None));
            }
        }
    }
}

/// Starts the templates that a generation lacks, in the background.
pub(super) fn refill(supply: &Supply, generation: &Arc<Generation>) {
    for loader in supply.vacancies(generation) {
        load_in_background(loader, None);
    }
}

/// Uses a task, so that getting ready for the next call does not delay the answer of the last.
fn load_in_background(loader: Loader, used: Option<PreparedCall>) {
    tokio::spawn(async move {
        let loaded = load(&loader, used).await;
        loader.deliver(loaded);
    });
}

/// Gives a template whose fork waits: the used one if it can go on, or else a new one.
async fn load(loader: &Loader, used: Option<PreparedCall>) -> Result<PreparedCall, NotLoaded> {
    if let Some(mut template) = used {
        let forked = fork_again(loader, &mut template).await;
        if forked != Err(NotLoaded::Unfit) {
            return keep_if_loaded(template, forked).await;
        }
        tracing::warn!("a template is replaced, because its last call could not be cleared away");
        template.discard().await;
    }
    let mut template = loader.launch(StartMode::Forking).await?;
    let forked = load_and_fork(loader, &mut template).await;
    keep_if_loaded(template, forked).await
}

async fn load_and_fork(loader: &Loader, template: &mut PreparedCall) -> Result<(), NotLoaded> {
    loader.while_wanted(template.load()).await?;
    loader.while_wanted(template.fork(&loader.engine, &loader.spec, loader.options)).await
}

async fn fork_again(loader: &Loader, template: &mut PreparedCall) -> Result<(), NotLoaded> {
    loader.check_is_wanted()?;
    loader.while_wanted(template.fork(&loader.engine, &loader.spec, loader.options)).await
}
