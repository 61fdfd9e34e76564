//! Spreads work over the cores.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Fewer items than this are not worth a thread.
const FEW: usize = 4;

/// Has `work` add each item to one of several results, and gives those. It uses as many threads as it can get.
pub(super) fn gather<T: Sync, R: Default + Send>(items: &[T], work: impl Fn(&T, &mut R) + Sync) -> Vec<R> {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(8));
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let mut result = R::default();
        while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
            work(item, &mut result);
        }
        result
    };
    thread::scope(|scope| {
        let helpers = if items.len() < FEW { 0 } else { *CORES - 1 };
        let helpers: Vec<_> =
            (0..helpers).flat_map(|_| thread::Builder::new().spawn_scoped(scope, take_turns)).collect();
        let mut results = vec![take_turns()];
        results.extend(helpers.into_iter().map(|helper| helper.join().expect("the work does not panic")));
        results
    })
}
