//! The sandboxes of one resolution. All are thrown away when anything that it saw has changed, a secret included.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{Mutex, OwnedSemaphorePermit, watch};
use tokio::task::spawn_blocking;
use touba_base::{Problem, Result};
use touba_resolve::{HostReader, ReadLog, Request, WatchedLog};

use crate::call::PreparedCall;
use crate::{Engine, SandboxSpec};

/// This is longer than a tick of most file systems' clocks.
const SETTLING: Duration = Duration::from_millis(25);
/// How long a handler that could not be made to wait is started only for its calls.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// One resolution of a pool's request, and the sandboxes that were started from it.
pub(super) struct Generation {
    pub spec: Arc<SandboxSpec>,
    /// What the resolution read on the host. This is `None` if a file was changing too fast to vouch for.
    read_log: Option<WatchedLog>,
    pub stock: watch::Sender<Stock>,
    /// Setting this ends the sandboxes that are loading, as dropping it does.
    pub is_discarded: watch::Sender<bool>,
    next_in_line: Mutex<()>,
}

/// Where a generation's sandboxes are.
#[derive(Default)]
pub(super) struct Stock {
    pub waiting: VecDeque<WaitingSandbox>,
    pub loading: usize,
    /// The number of those that are in a call and are to come back.
    pub lent: usize,
    /// The number of those that have had their call, or lost their place, and are not quite gone.
    leaving: usize,
    /// When the pool was last used, and when before that, by the [`Room`](super::Room)'s clock.
    pub last_use: u64,
    pub use_before: u64,
    /// When one last failed to load.
    pub failed_at: Option<Instant>,
    /// Whether the last one that tried, of this generation or an earlier, has failed to load or to wait.
    pub is_unfit: bool,
}

/// A sandbox that waits, with its share of the room that all pools have.
pub(super) struct WaitingSandbox {
    pub call: PreparedCall,
    pub room: OwnedSemaphorePermit,
}

impl Stock {
    /// Takes the sandbox that has waited longest. Any that has ended meanwhile is dropped.
    pub fn take(&mut self) -> Option<WaitingSandbox> {
        while let Some(next) = self.waiting.pop_front() {
            if next.call.is_waiting() {
                return Some(next);
            }
        }
        None
    }
}

impl Generation {
    /// Resolves the request, on a thread that may block. A run's step comes with what was `verified` at admission.
    pub async fn new(engine: &Engine, request: Request, verified: Option<Arc<SandboxSpec>>) -> Result<Arc<Self>> {
        let engine = engine.clone();
        let resolve_settled = move || {
            let first = Self::resolve(&engine, &request, verified.as_ref())?;
            // A step often follows a change, and is made sooner by a cold start than by waiting.
            if first.read_log.is_some() || verified.is_some() {
                return Ok(first);
            }
            // The first result lives until the second is made, so its placeholders are not made anew.
            std::thread::sleep(SETTLING);
            Self::resolve(&engine, &request, None)
        };
        let generation = spawn_blocking(resolve_settled).await.map_err(Problem::exhausted)??;
        Ok(Arc::new(generation))
    }

    fn resolve(engine: &Engine, request: &Request, verified: Option<&Arc<SandboxSpec>>) -> Result<Self> {
        let (began, reader) = (SystemTime::now(), HostReader::with_log());
        let (spec, log) = match verified {
            None => (Arc::new(engine.resolve_with(&reader, request)?), reader.into_log()),
            Some(verified) if verified.can_go_out_of_date() => {
                (Arc::new(engine.resolve_step_with(&reader, request, verified)?), reader.into_log())
            }
            Some(verified) => (verified.clone(), Some(ReadLog::of_launch(&verified.view))),
        };
        Ok(Self {
            read_log: log.filter(|log| log.was_settled_by(began)).map(|log| WatchedLog::new(log, &spec.view)),
            spec,
            stock: watch::Sender::default(),
            is_discarded: watch::Sender::new(false),
            next_in_line: Mutex::default(),
        })
    }

    /// Whether the request would still resolve to the same. This looks at the host.
    pub fn is_current(&self) -> bool {
        !*self.is_discarded.borrow() && self.read_log.as_ref().is_some_and(WatchedLog::is_current)
    }

    /// Gives the number of sandboxes that should be started now, for a pool of this size.
    pub fn shortfall(&self, size: usize) -> usize {
        let stock = self.stock.borrow();
        let is_resting = stock.failed_at.is_some_and(|then| then.elapsed() < RETRY_AFTER);
        if is_resting || self.read_log.is_none() {
            return 0;
        }
        size.saturating_sub(stock.waiting.len() + stock.loading + stock.lent)
    }

    /// Ends the sandboxes that load or wait, and returns once they are gone.
    pub async fn discard(&self) {
        self.is_discarded.send_replace(true);
        self.until_loaded().await;
        let mut waiting = VecDeque::new();
        self.stock.send_modify(|stock| waiting = std::mem::take(&mut stock.waiting));
        for WaitingSandbox { call, room } in waiting {
            call.discard().await;
            drop(room);
        }
        let _ = self.stock.subscribe().wait_for(|stock| stock.leaving == 0).await;
    }

    /// Sees a sandbox off in the background, so that no answer waits for it. [`Self::discard`] does wait.
    pub fn clear_away(&self, until_gone: impl Future<Output = ()> + Send + 'static) {
        let stock = self.stock.clone();
        stock.send_modify(|stock| stock.leaving += 1);
        tokio::spawn(async move {
            until_gone.await;
            stock.send_modify(|stock| stock.leaving -= 1);
        });
    }

    /// Waits for a sandbox that is on its way, which is there sooner than a new one. One call does so at a time.
    pub async fn until_next_is_loaded(&self) {
        if let Ok(_next_in_line) = self.next_in_line.try_lock() {
            let _ = self.stock.subscribe().wait_for(|stock| !stock.waiting.is_empty() || stock.loading == 0).await;
        }
    }

    /// Returns once no sandbox is loading.
    pub async fn until_loaded(&self) {
        let _ = self.stock.subscribe().wait_for(|stock| stock.loading == 0).await;
    }
}
