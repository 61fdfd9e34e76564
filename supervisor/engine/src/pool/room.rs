//! The bound on the sandboxes that wait, which all pools of one supervisor share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::generation::{Generation, WaitingSandbox};

/// The places for sandboxes that wait. When none is free, a pool that is busy takes one from a pool that is idle.
pub struct Room {
    free: Arc<Semaphore>,
    /// This counts the uses of all pools, and so serves as their clock.
    uses: AtomicU64,
    generations: Mutex<Vec<Weak<Generation>>>,
}

impl Room {
    pub fn new(places: usize) -> Arc<Self> {
        Arc::new(Self { free: Arc::new(Semaphore::new(places)), uses: 0.into(), generations: Mutex::default() })
    }

    pub(super) fn enter(&self, generation: &Arc<Generation>) {
        let mut generations = self.generations.lock().unwrap_or_else(PoisonError::into_inner);
        generations.retain(|known| known.strong_count() > 0);
        generations.push(Arc::downgrade(generation));
        self.note_use(generation);
    }

    pub(super) fn note_use(&self, generation: &Generation) {
        let now = 1 + self.uses.fetch_add(1, Ordering::Relaxed);
        generation.stock.send_modify(|stock| (stock.use_before, stock.last_use) = (stock.last_use, now));
    }

    /// Gives a place for one more of a generation's sandboxes.
    ///
    /// It may be that of a pool which has been idle while this one was used twice. So pools that take turns leave each
    /// other alone, and do not load sandboxes only to lose them.
    pub(super) fn take_place(&self, generation: &Generation) -> Option<OwnedSemaphorePermit> {
        if let Ok(place) = self.free.clone().try_acquire_owned() {
            return Some(place);
        }
        let use_before = generation.stock.borrow().use_before;
        let generations = self.generations.lock().unwrap_or_else(PoisonError::into_inner);
        let is_idle = |other: &Arc<Generation>| {
            let stock = other.stock.borrow();
            stock.last_use < use_before && !stock.waiting.is_empty()
        };
        let idle = generations.iter().filter_map(Weak::upgrade).filter(is_idle);
        let longest_idle = idle.min_by_key(|other| other.stock.borrow().last_use)?;
        let mut evicted = None;
        longest_idle.stock.send_modify(|stock| evicted = stock.waiting.pop_back());
        let WaitingSandbox { call, room } = evicted?;
        generation.clear_away(call.discard());
        Some(room)
    }
}
