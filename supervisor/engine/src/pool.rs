//! A handler with sandboxes that were started ahead of time.
//!
//! Each has loaded the handler and is stopped. It takes one input and ends, exactly as one that is started for its
//! call, which is what a call gets whenever none is waiting.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use touba_policies::{Request, Resolved, Witness};

use crate::call::Prepared;
use crate::{CallOptions, CallOutcome, Engine, Error, Interrupts, Result, exhausted};

/// Longer than a tick of most file systems' clocks.
const SETTLING: Duration = Duration::from_millis(25);
/// How long a handler that could not be made to wait is started only for its calls.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Pool {
    engine: Engine,
    request: Request,
    options: CallOptions,
    size: usize,
    /// Shared by all pools, to bound the sandboxes that wait.
    room: Arc<Semaphore>,
    is_closed: AtomicBool,
    /// Locked while the request is resolved again, so that concurrent calls do it once.
    current: tokio::sync::Mutex<Arc<Generation>>,
}

/// The sandboxes of one resolution. All are thrown away when anything that it saw has changed.
struct Generation {
    resolved: Arc<Resolved>,
    /// `None` if a file was changing too fast to vouch for.
    witness: Option<Witness>,
    stock: Mutex<Stock>,
    /// Ends the sandboxes that are loading, as dropping it does.
    is_discarded: watch::Sender<bool>,
}

#[derive(Default)]
struct Stock {
    waiting: VecDeque<(Prepared, OwnedSemaphorePermit)>,
    loading: Vec<JoinHandle<()>>,
    failed_at: Option<Instant>,
}

impl Pool {
    /// Returns once its sandboxes are waiting, or have failed to load. A call then reports that failure.
    pub async fn open(
        engine: Engine,
        request: Request,
        options: CallOptions,
        size: usize,
        room: Arc<Semaphore>,
    ) -> Result<Self> {
        let generation = Generation::new(&engine, &request).await?;
        let pool = Self {
            engine,
            request,
            options,
            size,
            room,
            is_closed: false.into(),
            current: tokio::sync::Mutex::new(generation.clone()),
        };
        pool.refill(&generation);
        generation.until_loaded().await;
        Ok(pool)
    }

    pub async fn call(&self, input: &RawValue, interrupts: &mut Interrupts) -> CallOutcome {
        let generation = match self.current_generation().await {
            Ok(generation) => generation,
            Err(refusal) => return Error::Refused(refusal).into(),
        };
        let waiting =
            std::iter::from_fn(|| generation.stock().waiting.pop_front()).find(|(prepared, _)| prepared.is_waiting());
        let prepared = waiting.map(|(prepared, _room)| prepared);
        tracing::debug!(warm = prepared.is_some(), "calling");
        let outcome = self.engine.call_in(prepared, &generation.resolved, input, self.options, interrupts).await;
        // Afterwards, so that starting the next sandbox takes no time from this call.
        self.refill(&generation);
        outcome
    }

    /// Ends the sandboxes that wait. Calls that are running go on.
    pub async fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.current.lock().await.discard().await;
    }

    async fn current_generation(&self) -> Result<Arc<Generation>> {
        let mut current = self.current.lock().await;
        if !current.is_current() {
            current.discard().await;
            *current = Generation::new(&self.engine, &self.request).await?;
        }
        Ok(current.clone())
    }

    fn refill(&self, generation: &Arc<Generation>) {
        let mut stock = generation.stock();
        stock.loading.retain(|task| !task.is_finished());
        let is_resting = stock.failed_at.is_some_and(|then| then.elapsed() < RETRY_AFTER);
        if self.is_closed.load(Ordering::Relaxed)
            || *generation.is_discarded.borrow()
            || is_resting
            || generation.witness.is_none()
        {
            return;
        }
        for _ in stock.waiting.len() + stock.loading.len()..self.size {
            let Ok(room) = self.room.clone().try_acquire_owned() else { return };
            // The task does not keep its generation alive, so a replaced one takes its sandboxes with it.
            let (engine, resolved, options, owner) =
                (self.engine.clone(), generation.resolved.clone(), self.options, Arc::downgrade(generation));
            let is_discarded = generation.is_discarded.subscribe();
            stock.loading.push(tokio::spawn(async move {
                // Loading runs the handler, which must not happen under rights that are out of date.
                if !owner.upgrade().is_some_and(|owner| owner.is_current()) {
                    return;
                }
                let prepared = engine.prepare_waiting(&resolved, options, is_discarded).await;
                let Some(owner) = owner.upgrade() else { return };
                match prepared {
                    Some(prepared) => owner.stock().waiting.push_back((prepared, room)),
                    None => owner.stock().failed_at = Some(Instant::now()),
                }
            }));
        }
    }
}

impl Generation {
    async fn new(engine: &Engine, request: &Request) -> Result<Arc<Self>> {
        let (engine, request) = (engine.clone(), request.clone());
        let resolve = move || {
            let attempt = || -> Result<_> {
                let began = SystemTime::now();
                let (resolved, witness) = engine.resolve_witnessed(&request)?;
                Ok((Arc::new(resolved), Some(witness).filter(|witness| witness.was_settled_by(began))))
            };
            let (resolved, witness) = match attempt()? {
                (_, None) => (std::thread::sleep(SETTLING), attempt()?).1,
                settled => settled,
            };
            Ok(Arc::new(Self { resolved, witness, stock: Mutex::default(), is_discarded: watch::Sender::new(false) }))
        };
        spawn_blocking(resolve).await.map_err(exhausted)?
    }

    fn is_current(&self) -> bool {
        !*self.is_discarded.borrow() && self.witness.as_ref().is_some_and(Witness::is_current)
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    async fn discard(&self) {
        self.is_discarded.send_replace(true);
        self.until_loaded().await;
        let waiting = std::mem::take(&mut self.stock().waiting);
        for (prepared, _room) in waiting {
            prepared.discard().await;
        }
    }

    async fn until_loaded(&self) {
        let loading = std::mem::take(&mut self.stock().loading);
        for task in loading {
            let _ = task.await;
        }
    }
}
