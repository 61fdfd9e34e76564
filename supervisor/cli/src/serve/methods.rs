//! What `serve` does for each request.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use touba_base::{Refusal, RefusalCode};
use touba_engine::{
    CallOptions, CallOutcome, Engine, Error, ExecOutcome, FailureCode, Input, Interrupts, Part, Pool, exhausted,
};
use touba_policies::{Request, Resolved, Role, SecretSource, Target};

use super::framing::{RpcError, json};
use super::params;
use super::params::Reuse;
use crate::diagnostics::Diagnostics;

/// Further calls wait their turn, and their clocks do not run meanwhile.
const MAX_RUNNING: usize = 64;
/// In all pools together. A pool that finds no room starts each sandbox for its call.
const MAX_WAITING: usize = 64;
const MAX_OPEN: usize = 1024;
const MAX_WARNINGS: usize = 100;
const DEFAULT_POOL: usize = 2;
const DEFAULT_TEMPLATES: usize = 1;

pub struct Methods {
    /// A host that cannot confine still answers, with the reason.
    engine: Result<Engine, Refusal>,
    base: PathBuf,
    options: CallOptions,
    diagnostics: Option<(PathBuf, Diagnostics)>,
    pools: Mutex<HashMap<String, (Arc<Pool>, OwnedSemaphorePermit)>>,
    warnings: Mutex<HashSet<String>>,
    opened: AtomicU64,
    open: Arc<Semaphore>,
    running: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
}

/// A place among the running calls. It is kept until the answer is sent, which bounds the answers in memory too.
pub type Turn = Option<OwnedSemaphorePermit>;

type Answer = Result<String, RpcError>;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives `None` if the request is cancelled first.
async fn unless_cancelled<T>(interrupts: &mut Interrupts, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        Some(_) = interrupts.recv() => None,
        done = work => Some(done),
    }
}

impl Methods {
    pub fn new(base: PathBuf, options: CallOptions, diagnostics: Option<PathBuf>) -> Result<Self, Refusal> {
        let diagnostics = diagnostics.map(|path| Diagnostics::open(&path).map(|file| (path, file))).transpose()?;
        let (running, waiting) = (Arc::new(Semaphore::new(MAX_RUNNING)), Arc::new(Semaphore::new(MAX_WAITING)));
        Ok(Self {
            engine: Engine::new(),
            base,
            options,
            diagnostics,
            pools: Mutex::default(),
            warnings: Mutex::default(),
            opened: 0.into(),
            open: Arc::new(Semaphore::new(MAX_OPEN)),
            running,
            waiting,
        })
    }

    pub async fn answer(
        &self,
        method: &str,
        params: Option<&RawValue>,
        interrupts: &mut Interrupts,
        turn: &mut Turn,
    ) -> Answer {
        let cancelled = || Err(RpcError::new(RpcError::CANCELLED, "the request was cancelled"));
        match method {
            "call" => self.call(params::parse(params)?, interrupts, turn).await,
            "exec" => {
                Ok(json(&self.exec(params::parse(params)?, interrupts, turn).await.unwrap_or_else(ExecOutcome::from)))
            }
            "open" => unless_cancelled(interrupts, self.open(params::parse(params)?)).await.unwrap_or_else(cancelled),
            "close" => self.close(params::parse(params)?).await,
            "probe" => {
                let params::Nothing {} = params::parse(params)?;
                let probe = async { (self.running.acquire().await, touba_engine::probe::probe().await).1 };
                unless_cancelled(interrupts, probe).await.map_or_else(cancelled, |report| Ok(json(&report)))
            }
            _ => Err(RpcError::new(
                RpcError::UNKNOWN_METHOD,
                "the methods are open, call, exec, cancel, close and probe",
            )),
        }
    }

    /// False if the request is cancelled first.
    async fn take_turn(&self, interrupts: &mut Interrupts, turn: &mut Turn) -> bool {
        *turn = unless_cancelled(interrupts, self.running.clone().acquire_owned()).await.and_then(Result::ok);
        turn.is_some()
    }

    async fn open(&self, params: params::Open) -> Answer {
        let forks = params.reuse == Reuse::Fork;
        let size = params.pool.unwrap_or(if forks { DEFAULT_TEMPLATES } else { DEFAULT_POOL });
        if !(usize::from(forks)..=MAX_WAITING).contains(&size) {
            let flaw = format!("`pool` may be {MAX_WAITING} at most, and in fork mode must be 1 at least");
            return Err(RpcError::new(RpcError::INVALID_PARAMS, flaw));
        }
        let too_many = |_| RefusalCode::Unavailable.because(format!("{MAX_OPEN} handlers are open"), "Close some.");
        let place = self.open.clone().try_acquire_owned().map_err(too_many)?;
        let request = Request {
            role: if forks { Role::Template } else { Role::Plain },
            ..self.request(params.handler.target(), params.policy.as_deref(), params.secrets.map(Into::into))?
        };
        let pool = Pool::open(self.engine.clone()?, request, self.options, size, self.waiting.clone()).await?;
        self.warn(&pool.warnings().await);
        let id = format!("h{}", 1 + self.opened.fetch_add(1, Ordering::Relaxed));
        lock(&self.pools).insert(id.clone(), (Arc::new(pool), place));
        Ok(json(&json!({ "id": id })))
    }

    async fn close(&self, params: params::Close) -> Answer {
        let (pool, _) = lock(&self.pools).remove(&params.id).ok_or_else(not_open)?;
        pool.close().await;
        Ok("{}".into())
    }

    pub async fn close_all(&self) {
        let pools = std::mem::take(&mut *lock(&self.pools));
        for (pool, _) in pools.into_values() {
            pool.close().await;
        }
    }

    async fn call(&self, params: params::Call, interrupts: &mut Interrupts, turn: &mut Turn) -> Answer {
        let input = params.input.unwrap_or_else(params::empty_input);
        let secrets = params.secrets.map(SecretSource::from);
        let chosen = match (params.id, params.handler, params.policy) {
            (Some(id), None, None) => {
                Ok(lock(&self.pools).get(&id).map(|(pool, _)| pool.clone()).ok_or_else(not_open)?)
            }
            (None, Some(handler), policy) => Err((handler.target(), policy)),
            _ => {
                return Err(RpcError::new(
                    RpcError::INVALID_PARAMS,
                    "give either `id`, or `handler` with its `policy`",
                ));
            }
        };
        let template = match &chosen {
            Ok(pool) => unless_cancelled(interrupts, pool.turn()).await,
            Err(_) => Some(None),
        };
        let outcome = match (template.is_some() && self.take_turn(interrupts, turn).await, chosen) {
            (false, _) => CallOutcome::unstarted(FailureCode::Cancelled),
            (true, Ok(pool)) => pool.call(&input, secrets.as_ref(), interrupts).await,
            (true, Err((target, policy))) => match self.resolve(target, policy.as_deref(), secrets).await {
                Ok((engine, resolved)) => engine.call(&resolved, &input, self.options, Part::Alone, interrupts).await,
                Err(refusal) => Error::Refused(refusal).into(),
            },
        };
        if let Some((_, diagnostics)) = &self.diagnostics {
            diagnostics.record(&outcome);
        }
        Ok(json(&outcome))
    }

    async fn exec(
        &self,
        params: params::Exec,
        interrupts: &mut Interrupts,
        turn: &mut Turn,
    ) -> Result<ExecOutcome, Refusal> {
        if !self.take_turn(interrupts, turn).await {
            return Ok(ExecOutcome::unstarted(FailureCode::Cancelled));
        }
        let (target, secrets) = (params::program(params.argv), params.secrets.map(Into::into));
        let (engine, resolved) = self.resolve(target, params.policy.as_deref(), secrets).await?;
        engine.exec_captured(&resolved, Input::Bytes(params.stdin.as_bytes()), interrupts).await
    }

    fn request(
        &self,
        target: Target,
        policy: Option<&RawValue>,
        secrets: Option<SecretSource>,
    ) -> Result<Request, Refusal> {
        let protected: Vec<_> = self.diagnostics.iter().map(|(path, _)| path.clone()).collect();
        Ok(Request { secrets: secrets.unwrap_or_default(), ..params::request(target, policy, &self.base, &protected)? })
    }

    /// Resolving can read many files, which must not hold up the other requests.
    async fn resolve(
        &self,
        target: Target,
        policy: Option<&RawValue>,
        secrets: Option<SecretSource>,
    ) -> Result<(Engine, Arc<Resolved>), Refusal> {
        let (request, engine) = (self.request(target, policy, secrets)?, self.engine.clone()?);
        let resolve = move || engine.resolve(&request).map(|resolved| (engine, resolved));
        let (engine, resolved) = tokio::task::spawn_blocking(resolve).await.map_err(exhausted)??;
        self.warn(&resolved.warnings);
        Ok((engine, resolved))
    }

    /// A client may send the same policy many times, so each warning is given once.
    fn warn(&self, warnings: &[String]) {
        let mut given = lock(&self.warnings);
        for warning in warnings {
            if given.len() < MAX_WARNINGS && given.insert(warning.clone()) {
                crate::print::note(warning);
            }
        }
    }
}

fn not_open() -> RpcError {
    RpcError::new(RpcError::INVALID_PARAMS, "no handler is open under that `id`")
}
