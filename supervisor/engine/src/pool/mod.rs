//! A handler with sandboxes that were started ahead of time.
//!
//! A pool keeps one of two kinds: [`spares`], which each take one call, or [`templates`], which fork a process for each
//! call and come back. A call that gets neither starts a sandbox of its own.
//!
//! Both kinds come from a [`Supply`], and belong to one [`generation`]: all are thrown away when the policy would
//! resolve otherwise than it did for them.

mod generation;
mod loader;
mod spares;
mod supply;
mod templates;

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use touba_base::Result;
use touba_resolve::{Request, Role, SecretSource};

use self::supply::Supply;
use self::templates::Templates;
use crate::recorder::Undoing;
use crate::{CallOptions, CallOutcome, Engine, FailureCode, Interrupt, Interrupts, OutcomeError, Questions, within};

/// The sandboxes that are kept ready for one handler.
pub struct Pool {
    supply: Supply,
    kind: Kind,
    questions: Option<Arc<Questions>>,
}

/// What a pool keeps.
enum Kind {
    Spares,
    Templates(Templates),
}

impl Pool {
    /// Returns once `size` sandboxes are waiting, or have failed to load. A call then reports that failure.
    ///
    /// All pools share `room`, of which each sandbox that waits takes one permit.
    pub async fn open(
        engine: Engine,
        mut request: Request,
        options: CallOptions,
        mut size: usize,
        room: Arc<Semaphore>,
    ) -> Result<Self> {
        // A handler can write while it loads, which no call's recording would cover. And a port has only one owner.
        if Undoing::applies_to(&request) || !request.policy.sandbox.published_ports.is_empty() {
            (request.role, size) = (Role::Plain, 0);
        }
        let kind = if request.role == Role::Template { Kind::Templates(Templates::new(size)) } else { Kind::Spares };
        let questions = engine.questions.clone();
        let supply = Supply::new(engine, request, options, size, room).await?;
        let generation = supply.latest_generation().await;
        match kind {
            Kind::Spares => spares::refill(&supply, &generation),
            Kind::Templates(_) => templates::refill(&supply, &generation),
        }
        generation.until_loaded().await;
        Ok(Self { supply, kind, questions })
    }

    /// Gives what whoever opened the pool should be told about its policy.
    pub async fn warnings(&self) -> Vec<String> {
        self.supply.latest_generation().await.spec.view.warnings.clone()
    }

    /// In fork mode, waits until a template is free. A caller does this before it takes anything that others need.
    pub async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        match &self.kind {
            Kind::Spares => None,
            Kind::Templates(templates) => templates.turn().await,
        }
    }

    /// Calls the handler. Without `secrets`, the call has those with which the pool was opened.
    pub async fn call(
        &self,
        input: &RawValue,
        secrets: Option<&SecretSource>,
        interrupts: &mut Interrupts,
    ) -> CallOutcome {
        let secrets = secrets.unwrap_or(self.supply.own_secrets());
        match &self.kind {
            Kind::Spares => spares::call(&self.supply, input, secrets, interrupts).await,
            Kind::Templates(templates) => templates.call(&self.supply, input, secrets, interrupts).await,
        }
    }

    /// Calls the handler with less time than its policy gives it. The launcher still holds the policy's deadline.
    pub async fn call_within(
        &self,
        timeout: Duration,
        input: &RawValue,
        secrets: Option<&SecretSource>,
        interrupts: &mut Interrupts,
    ) -> CallOutcome {
        let (to_call, mut calls_interrupts) = mpsc::unbounded_channel();
        let mut is_out_of_time = false;
        let cancel = async {
            let interrupt = within(timeout, interrupts.recv()).await;
            is_out_of_time = interrupt.is_none();
            let _ = to_call.send(Interrupt::Cancel);
            std::future::pending().await
        };
        let mut outcome = tokio::select! {
            biased;
            outcome = self.call(input, secrets, &mut calls_interrupts) => outcome,
            never = cancel => never,
        };
        if let Some(OutcomeError::Failed(failure)) = &mut outcome.error
            && failure.code == FailureCode::Cancelled
            && is_out_of_time
        {
            failure.code = FailureCode::Timeout;
        }
        outcome
    }

    /// Gives what the pool was opened with, for a call that needs a sandbox of another kind.
    pub fn origin(&self) -> (&Request, CallOptions) {
        self.supply.origin()
    }

    /// Gives the questions that its calls put, if they put any.
    pub fn questions(&self) -> Option<Arc<Questions>> {
        self.questions.clone()
    }

    /// Ends the sandboxes that wait. Calls that are running go on.
    pub async fn close(&self) {
        self.supply.close().await;
    }
}
