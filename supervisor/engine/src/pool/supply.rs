//! What both kinds of pool need: a resolution that is up to date, and places for new sandboxes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::{Mutex, OwnedSemaphorePermit};
use touba_base::Result;
use touba_resolve::{Request, SecretSource, Target};

use super::generation::Generation;
use super::loader::Loader;
use super::room::Room;
use crate::call::PreparedCall;
use crate::{CallOptions, CallOutcome, Engine, FailureCode, Interrupts, OutcomeError, PartInRun, SandboxSpec};

/// What one call asks of a pool.
pub(super) struct PooledCall<'a> {
    pub input: &'a RawValue,
    pub part: PartInRun<'a>,
    pub secrets: &'a SecretSource,
    /// The call's own, which is no longer than its policy's.
    pub timeout: Option<Duration>,
}

/// The source of one pool's sandboxes.
pub(super) struct Supply {
    engine: Engine,
    request: Request,
    /// What the request resolved to at admission, if it is that of a run's steps.
    verified: Option<Arc<SandboxSpec>>,
    options: CallOptions,
    size: usize,
    /// All pools share this, to bound the sandboxes that wait.
    room: Arc<Room>,
    is_closed: AtomicBool,
    /// This is locked while the request is resolved again, so that concurrent calls do it once.
    generation: Mutex<Arc<Generation>>,
}

impl Supply {
    /// Resolves the request, but starts no sandbox.
    pub async fn new(
        engine: Engine,
        request: Request,
        verified: Option<Arc<SandboxSpec>>,
        options: CallOptions,
        size: usize,
        room: Arc<Room>,
    ) -> Result<Self> {
        let generation = Generation::new(&engine, request.clone(), verified.clone()).await?;
        room.enter(&generation);
        Ok(Self {
            engine,
            request,
            verified,
            options,
            size,
            room,
            is_closed: false.into(),
            generation: generation.into(),
        })
    }

    pub fn origin(&self) -> (&Request, CallOptions) {
        (&self.request, self.options)
    }

    /// Gives the secrets with which the pool was opened.
    pub fn own_secrets(&self) -> &SecretSource {
        &self.request.secrets
    }

    /// Gives the generation that was made last, which may be out of date.
    pub async fn latest_generation(&self) -> Arc<Generation> {
        self.generation.lock().await.clone()
    }

    /// Gives a generation that has these secrets and agrees with the host, replacing the last if it does not.
    pub async fn current_generation(&self, secrets: &SecretSource) -> Result<Arc<Generation>> {
        let mut generation = self.generation.lock().await;
        if generation.spec.view.secrets != *secrets || !generation.is_current() {
            generation.discard().await;
            let request = Request { secrets: secrets.clone(), ..self.request.clone() };
            let is_unfit = generation.stock.borrow().is_unfit;
            *generation = Generation::new(&self.engine, request, self.verified.clone()).await?;
            generation.stock.send_modify(|stock| stock.is_unfit = is_unfit);
            self.room.enter(&generation);
        }
        Ok(generation.clone())
    }

    /// Notes that a call has come, which may let the pool take places from idle ones.
    pub fn note_use(&self, generation: &Generation) {
        self.room.note_use(generation);
    }

    /// Gives a loader for each sandbox that the generation lacks, as far as there is room.
    pub fn vacancies(&self, generation: &Arc<Generation>) -> Vec<Loader> {
        let mut loaders = Vec::new();
        if self.is_closed.load(Ordering::Relaxed) {
            return loaders;
        }
        for _ in 0..generation.shortfall(self.size) {
            let Some(room) = self.room.take_place(generation) else { break };
            loaders.push(self.loader(generation, room));
        }
        loaders
    }

    /// Gives a loader for a sandbox that has its room already.
    pub fn loader(&self, generation: &Arc<Generation>, room: OwnedSemaphorePermit) -> Loader {
        Loader::new(&self.engine, self.options, generation, room)
    }

    /// Starts a spare for one call that has found none. Gives `None` if the handler is not one that is loaded ahead.
    pub async fn start_own_spare(&self, generation: &Generation) -> Result<Option<PreparedCall>, Box<CallOutcome>> {
        let is_a_function = matches!(self.request.target, Target::Function { .. });
        if self.size == 0 || !is_a_function || generation.stock.borrow().is_unfit {
            return Ok(None);
        }
        self.engine.start_loading(&generation.spec, self.options).await.map(Some)
    }

    /// Calls in a sandbox that waits, or else in a new one.
    pub async fn call(
        &self,
        generation: &Generation,
        waiting: Option<&mut PreparedCall>,
        PooledCall { input, part, timeout, .. }: PooledCall<'_>,
        interrupts: &mut Interrupts,
    ) -> CallOutcome {
        let options = CallOptions { timeout, ..self.options };
        self.engine.call_in(waiting, &generation.spec, input, options, part, interrupts).await
    }

    /// Ends the sandboxes that load or wait, and starts no more.
    pub async fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.generation.lock().await.discard().await;
    }
}

/// Awaits what has to come before a call. If that is refused or interrupted, gives the call's outcome.
pub(super) async fn before_call<T>(
    work: impl Future<Output = Result<T>>,
    interrupts: &mut Interrupts,
) -> std::result::Result<T, Box<CallOutcome>> {
    tokio::select! {
        biased;
        Some(_) = interrupts.recv() => Err(Box::new(CallOutcome::unstarted(FailureCode::Cancelled))),
        done = work => done.map_err(|refusal| Box::new(OutcomeError::Refused(refusal).into())),
    }
}
