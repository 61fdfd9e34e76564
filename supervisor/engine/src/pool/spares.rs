//! Spares: sandboxes that are stopped, with the handler loaded or, for a run's steps, with none of its code.
//!
//! Each takes one input and ends, exactly as one that is started for its call. A call that finds none starts its own.

use std::sync::Arc;

use touba_mechanisms::StartMode;

use super::generation::Generation;
use super::loader::{Loader, NotLoaded, keep_if_loaded};
use super::supply::{PooledCall, Supply, before_call};
use crate::call::{PreparedCall, is_too_large};
use crate::{CallOutcome, Interrupts, PartInRun};

/// Calls in a spare if one waits, and has that replaced.
pub(super) async fn call(
    supply: &Supply,
    mode: StartMode,
    call: PooledCall<'_>,
    interrupts: &mut Interrupts,
) -> CallOutcome {
    let current = async {
        if let StartMode::Unloaded { .. } = mode {
            supply.latest_generation().await.until_next_is_loaded().await;
        }
        supply.current_generation(call.secrets).await
    };
    let generation = match before_call(current, interrupts).await {
        Ok(generation) => generation,
        Err(outcome) => return *outcome,
    };
    supply.note_use(&generation);
    let mut spare = None;
    if !is_too_large(call.input, &generation.spec.view) {
        // A spare that is in a call waits no more, and so gives up its room.
        generation.stock.send_modify(|stock| spare = stock.take().map(|waiting| waiting.call));
        tracing::debug!(warm = spare.is_some(), "calling");
        if spare.is_none() && mode == StartMode::Waiting {
            // Otherwise loading would count against the timeout of some calls only.
            spare = match supply.start_own_spare(&generation).await {
                Ok(own) => own,
                Err(outcome) => return *outcome,
            };
        }
    }
    let PooledCall { input, secrets, timeout, .. } = call;
    let mut outcome = supply.call(&generation, spare.as_mut(), call, interrupts).await;
    if spare.as_ref().is_some_and(PreparedCall::could_not_wait) {
        generation.stock.send_modify(|stock| stock.is_unfit = true);
        let again = PooledCall { input, part: PartInRun::Alone, secrets, timeout };
        outcome = call_afresh(supply, again, outcome, interrupts).await;
    }

    // The rest is done in tasks, so that neither clearing away this sandbox nor starting the next delays the answer.
    if let Some(spent) = spare {
        generation.clear_away(spent.into_remains());
    }
    refill(supply, mode, &generation);
    outcome
}

/// Makes a call whose own spare has loaded and could not wait. What that spare did is reported too.
async fn call_afresh(
    supply: &Supply,
    call: PooledCall<'_>,
    mut first: CallOutcome,
    interrupts: &mut Interrupts,
) -> CallOutcome {
    let mut outcome = match before_call(supply.current_generation(call.secrets), interrupts).await {
        Ok(generation) => supply.call(&generation, None, call, interrupts).await,
        Err(outcome) => *outcome,
    };
    first.set_aside.retain(|file| !outcome.set_aside.contains(file));
    outcome.set_aside.extend(first.set_aside);
    outcome
}

/// Starts the spares that a generation lacks, in the background.
pub(super) fn refill(supply: &Supply, mode: StartMode, generation: &Arc<Generation>) {
    for loader in supply.vacancies(generation) {
        tokio::spawn(async move {
            let loaded = load(&loader, mode).await;
            loader.deliver(loaded);
        });
    }
}

async fn load(loader: &Loader, mode: StartMode) -> Result<PreparedCall, NotLoaded> {
    let mut spare = loader.launch(mode).await?;
    let loaded = loader.while_wanted(spare.load()).await;
    keep_if_loaded(spare, loaded).await
}
