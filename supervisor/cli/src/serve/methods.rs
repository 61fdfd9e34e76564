//! What `serve` does for each request.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::unistd::{SysconfVar, sysconf};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use touba_base::{Problem, RefusalCode};
use touba_engine::{
    CallOptions, CallOutcome, DenialLog, ExecOutcome, FailureCode, Input, Interrupts, OutcomeError, PartInRun, Pool,
    Questions, Room,
};
use touba_policies::Bounds;
use touba_resolve::{Request, Role, SecretSource};

use super::framing::{RpcError, json};
use super::params::{self, CallParams, CloseParams, ExecParams, NoParams, OpenParams, Reuse};
use super::questions::OpenQuestions;
use super::resolver::Resolver;
use super::sandboxes::Sandboxes;
use crate::diagnostics::Diagnostics;
use crate::explain::Denied;
use crate::input::empty_object;

/// How many calls run at once, and how many sandboxes wait in all pools together, unless the machine has more cores.
/// Further calls wait their turn, and their clocks do not run meanwhile.
const USUAL_PLACES: usize = 64;
/// How many handlers are open.
const MAX_OPEN: usize = 1024;
const DEFAULT_POOL: usize = 2;
const DEFAULT_TEMPLATES: usize = 1;

/// The methods of a server without a run plan, whose client chooses each handler and policy.
pub struct Methods {
    resolver: Resolver,
    options: CallOptions,
    diagnostics: Option<Diagnostics>,
    sandboxes: Sandboxes,
    /// The open handlers by their ids, each with its place among them.
    pools: Mutex<HashMap<String, (Arc<Pool>, OwnedSemaphorePermit)>>,
    /// How many handlers have ever been opened, from which the next id is made.
    opened: AtomicU64,
    /// How many calls may run, and how many sandboxes may wait.
    places: usize,
    /// The free places for handlers that are open, and for calls that run.
    open: Arc<Semaphore>,
    running: Arc<Semaphore>,
    waiting: Arc<Room>,
}

/// What one call is given, beside its handler and its policy.
#[derive(Clone, Copy)]
struct Call<'a> {
    input: &'a RawValue,
    timeout: Option<Duration>,
    /// Where its denials go, if it is to be explained.
    log: Option<&'a DenialLog>,
    questions: Option<&'a Arc<Questions>>,
}

#[derive(Serialize)]
struct ExplainedOutcome {
    #[serde(flatten)]
    outcome: CallOutcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    denied: Option<Vec<Denied>>,
}

/// A place among the running calls. It is kept until the answer is sent, which bounds the answers in memory too.
pub type Turn = Option<OwnedSemaphorePermit>;

/// A result as JSON text, or an error.
pub type Answer = Result<String, RpcError>;

/// Locks a mutex, even if a thread has panicked with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives `None` if the request is cancelled first.
pub async fn unless_cancelled<T>(interrupts: &mut Interrupts, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        Some(_) = interrupts.recv() => None,
        done = work => Some(done),
    }
}

impl Methods {
    pub fn new(
        base: PathBuf,
        options: CallOptions,
        diagnostics: Option<PathBuf>,
        questions: Arc<OpenQuestions>,
    ) -> Result<Self, Problem> {
        let cores = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1);
        let places = USUAL_PLACES.max(cores as usize);
        Ok(Self {
            diagnostics: diagnostics.as_deref().map(Diagnostics::open).transpose()?,
            resolver: Resolver::new(base, diagnostics, questions),
            options,
            sandboxes: Sandboxes::default(),
            pools: Mutex::default(),
            opened: 0.into(),
            open: Arc::new(Semaphore::new(MAX_OPEN)),
            running: Arc::new(Semaphore::new(places)),
            waiting: Room::new(places),
            places,
        })
    }

    /// Does one request. A call or a command leaves its place among the running ones in `turn`.
    pub async fn answer(
        &self,
        method: &str,
        params: Option<&RawValue>,
        interrupts: &mut Interrupts,
        turn: &mut Turn,
    ) -> Answer {
        if let Some(method) = method.strip_prefix("sandbox.") {
            return self.sandboxes.answer(&self.resolver, method, params, interrupts).await;
        }
        let cancelled = || Err(RpcError::cancelled());
        match method {
            "call" => self.call(params::parse(params)?, interrupts, turn).await,
            "exec" => {
                let outcome = self.exec(params::parse(params)?, interrupts, turn).await;
                Ok(json(&outcome.unwrap_or_else(ExecOutcome::from)))
            }
            "open" => unless_cancelled(interrupts, self.open(params::parse(params)?)).await.unwrap_or_else(cancelled),
            "answer" => self.resolver.questions.answer(params::parse(params)?),
            "close" => self.close(params::parse(params)?).await,
            "probe" => {
                let NoParams {} = params::parse(params)?;
                unless_cancelled(interrupts, self.probe()).await.unwrap_or_else(cancelled)
            }
            _ => Err(RpcError::new(
                RpcError::UNKNOWN_METHOD,
                "the methods are open, call, exec, cancel, answer, close, probe and sandbox.…",
            )),
        }
    }

    /// Waits for a place among the running calls. Returns false if the request is cancelled first.
    async fn take_turn(&self, interrupts: &mut Interrupts, turn: &mut Turn) -> bool {
        *turn = unless_cancelled(interrupts, self.running.clone().acquire_owned()).await.and_then(Result::ok);
        turn.is_some()
    }

    async fn probe(&self) -> Answer {
        let _turn = self.running.acquire().await;
        Ok(json(&touba_engine::probe::probe().await))
    }

    async fn open(&self, params: OpenParams) -> Answer {
        let (role, min_size, default_size) = match params.reuse {
            Reuse::None => (Role::Plain, 0, DEFAULT_POOL),
            Reuse::Fork => (Role::Template, 1, DEFAULT_TEMPLATES),
        };
        let size = params.pool.unwrap_or(default_size);
        if !(min_size..=self.places).contains(&size) {
            let cause = format!("`pool` may be {} at most, and in fork mode must be 1 at least", self.places);
            return Err(RpcError::new(RpcError::INVALID_PARAMS, cause));
        }
        let too_many = |_| RefusalCode::Unavailable.because(format!("{MAX_OPEN} handlers are open"), "Close some.");
        let place = self.open.clone().try_acquire_owned().map_err(too_many)?;
        let secrets = params.secrets.map(SecretSource::from);
        let request =
            Request { role, ..self.resolver.request(params.handler.target(), params.policy.as_deref(), secrets)? };
        let options = CallOptions { show_stderr: self.options.show_stderr || params.show_stderr, timeout: None };
        let engine = self.resolver.engine.clone()?.asking(self.resolver.questions_of(params.ask_hosts));
        let pool = Pool::open(engine, request, options, size, self.waiting.clone()).await?;
        self.resolver.warn(&pool.warnings().await);
        let id = format!("h{}", 1 + self.opened.fetch_add(1, Ordering::Relaxed));
        lock(&self.pools).insert(id.clone(), (Arc::new(pool), place));
        Ok(json(&json!({ "id": id })))
    }

    async fn close(&self, params: CloseParams) -> Answer {
        let (pool, _) = lock(&self.pools).remove(&params.id).ok_or_else(not_open)?;
        pool.close().await;
        Ok("{}".into())
    }

    /// Ends every lasting sandbox, and the waiting sandboxes of every open handler.
    pub async fn close_all(&self) {
        self.sandboxes.close_all().await;
        let pools = std::mem::take(&mut *lock(&self.pools));
        for (pool, _) in pools.into_values() {
            pool.close().await;
        }
    }

    async fn call(&self, params: CallParams, interrupts: &mut Interrupts, turn: &mut Turn) -> Answer {
        let input = params.input.unwrap_or_else(empty_object);
        let secrets = params.secrets.map(SecretSource::from);
        let log = params.explain.then(DenialLog::default);
        let questions = self.resolver.questions_of(params.ask_hosts);
        let call = Call { input: &input, timeout: params.timeout_ms, log: log.as_ref(), questions: questions.as_ref() };
        let outcome = match (params.id, params.handler, params.policy) {
            (Some(id), None, None) if questions.is_none() => {
                let pool = lock(&self.pools).get(&id).map(|(pool, _)| pool.clone()).ok_or_else(not_open)?;
                let questions = pool.questions();
                self.call_pooled(&pool, Call { questions: questions.as_ref(), ..call }, secrets, interrupts, turn).await
            }
            (None, Some(handler), policy) => {
                match self.resolver.request(handler.target(), policy.as_deref(), secrets) {
                    Ok(request) => self.call_cold(request, self.options, call, interrupts, turn).await,
                    Err(refusal) => OutcomeError::Refused(refusal).into(),
                }
            }
            _ => {
                let cause = "give either `id`, or `handler` with its `policy` and its `ask_hosts`";
                return Err(RpcError::new(RpcError::INVALID_PARAMS, cause));
            }
        };
        if let Some(diagnostics) = &self.diagnostics {
            diagnostics.record(&outcome);
        }
        let denials = log.map(|log| log.take(!outcome.ok));
        let describe = |denied| Denied::new(denied, &self.resolver.base);
        let denied = denials.as_ref().map(|denials| denials.iter().map(describe).collect());
        Ok(json(&ExplainedOutcome { outcome, denied }))
    }

    async fn call_pooled(
        &self,
        pool: &Arc<Pool>,
        call: Call<'_>,
        secrets: Option<SecretSource>,
        interrupts: &mut Interrupts,
        turn: &mut Turn,
    ) -> CallOutcome {
        // A sandbox that waits has its deadline and its seccomp filter already.
        let (request, options) = pool.origin();
        if call.log.is_some() || call.timeout.is_some_and(|timeout| timeout > Bounds::of(&request.policy).timeout) {
            let secrets = secrets.unwrap_or_else(|| request.secrets.clone());
            let request = Request { role: Role::Plain, secrets, ..request.clone() };
            return self.call_cold(request, options, call, interrupts, turn).await;
        }
        // The pool's turn comes first, so that a call which waits for a template takes no place from other handlers.
        let Some(_turn_in_pool) = unless_cancelled(interrupts, pool.turn()).await else {
            return CallOutcome::unstarted(FailureCode::Cancelled);
        };
        if !self.take_turn(interrupts, turn).await {
            return CallOutcome::unstarted(FailureCode::Cancelled);
        }
        pool.call(call.input, secrets.as_ref(), call.timeout, interrupts).await
    }

    async fn call_cold(
        &self,
        mut request: Request,
        options: CallOptions,
        call: Call<'_>,
        interrupts: &mut Interrupts,
        turn: &mut Turn,
    ) -> CallOutcome {
        if !self.take_turn(interrupts, turn).await {
            return CallOutcome::unstarted(FailureCode::Cancelled);
        }
        if let Some(timeout) = call.timeout {
            request.policy.timeout_ms = Some(timeout.as_millis() as u64);
        }
        match self.resolver.resolve(request, call.log.map(DenialLog::observer), call.questions.cloned()).await {
            Ok((engine, spec)) => engine.call(&spec, call.input, options, PartInRun::Alone, interrupts).await,
            Err(refusal) => OutcomeError::Refused(refusal).into(),
        }
    }

    async fn exec(
        &self,
        params: ExecParams,
        interrupts: &mut Interrupts,
        turn: &mut Turn,
    ) -> Result<ExecOutcome, Problem> {
        if !self.take_turn(interrupts, turn).await {
            return Ok(ExecOutcome::unstarted(FailureCode::Cancelled));
        }
        let secrets = params.secrets.map(SecretSource::from);
        let request = self.resolver.request(params::program(params.argv), params.policy.as_deref(), secrets)?;
        let (engine, spec) = self.resolver.resolve(request, None, self.resolver.questions_of(params.ask_hosts)).await?;
        engine.exec_captured(&spec, Input::Bytes(params.stdin.as_bytes()), interrupts).await
    }
}

fn not_open() -> RpcError {
    RpcError::new(RpcError::INVALID_PARAMS, "no handler is open under that `id`")
}
