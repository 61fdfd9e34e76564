//! A handler with sandboxes that were started ahead of time.
//!
//! A pool keeps one of two kinds: [`spares`], which each take one call, or [`templates`], which fork a process for each
//! call and come back. A call that gets neither starts a sandbox of its own.
//!
//! Both kinds come from a [`Supply`], and belong to one [`generation`]: all are thrown away when the policy would
//! resolve otherwise than it did for them.

mod generation;
mod loader;
mod room;
mod spares;
mod supply;
mod templates;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::OwnedSemaphorePermit;
use touba_base::Result;
use touba_mechanisms::StartMode;
use touba_resolve::{Request, Role, SecretSource};

pub use self::room::Room;
use self::supply::{PooledCall, Supply};
use self::templates::Templates;
use crate::recorder::Undoing;
use crate::{CallOptions, CallOutcome, Engine, Interrupts, PartInRun, Questions, SandboxSpec};

/// One step can be at work while the sandboxes of the next ones are started.
const SPARES_FOR_STEPS: usize = 3;

/// The sandboxes that are kept ready for one handler.
pub struct Pool {
    supply: Supply,
    kind: Kind,
    questions: Option<Arc<Questions>>,
}

/// What a pool keeps.
enum Kind {
    Spares(StartMode),
    Templates(Templates),
}

impl Pool {
    /// Returns once `size` sandboxes are waiting, or have failed to load. A call then reports that failure.
    ///
    /// All pools share `room`, of which each sandbox that waits takes one place.
    pub async fn open(
        engine: Engine,
        mut request: Request,
        options: CallOptions,
        mut size: usize,
        room: Arc<Room>,
    ) -> Result<Self> {
        if !can_wait(&request) {
            (request.role, size) = (Role::Plain, 0);
        }
        let kind = if request.role == Role::Template {
            Kind::Templates(Templates::new(size))
        } else {
            Kind::Spares(StartMode::Waiting)
        };
        let questions = engine.questions.clone();
        let supply = Supply::new(engine, request, None, options, size, room).await?;
        let generation = supply.latest_generation().await;
        match kind {
            Kind::Spares(mode) => spares::refill(&supply, mode, &generation),
            Kind::Templates(_) => templates::refill(&supply, &generation),
        }
        generation.until_loaded().await;
        Ok(Self { supply, kind, questions })
    }

    /// Gives a pool for the steps of a run in a `project`, whose request was `verified` at admission. Its sandboxes load
    /// none of the handler's code until they get a step.
    pub async fn for_steps(
        engine: Engine,
        (request, verified): (Request, Arc<SandboxSpec>),
        project: &Path,
        options: CallOptions,
        room: Arc<Room>,
    ) -> Result<Self> {
        let mode = StartMode::Unloaded { starts_runner: verified.view.starts_without_its_code(project) };
        // What is denied while an interpreter starts would be explained at the wrong time.
        let size = if can_wait(&request) && engine.observer.is_none() { SPARES_FOR_STEPS } else { 0 };
        let supply = Supply::new(engine, request, Some(verified), options, size, room).await?;
        Ok(Self { supply, kind: Kind::Spares(mode), questions: None })
    }

    /// Calls the handler for one step of a run, in a pool that was made for those.
    pub async fn call_step(&self, input: &RawValue, step: PartInRun<'_>, interrupts: &mut Interrupts) -> CallOutcome {
        let Kind::Spares(mode) = self.kind else { unreachable!("a pool for steps has spares") };
        let call = PooledCall { input, part: step, secrets: self.supply.own_secrets(), timeout: None };
        spares::call(&self.supply, mode, call, interrupts).await
    }

    /// Gives what whoever opened the pool should be told about its policy.
    pub async fn warnings(&self) -> Vec<String> {
        self.supply.latest_generation().await.spec.view.warnings.clone()
    }

    /// In fork mode, waits until a template is free. A caller does this before it takes anything that others need.
    pub async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        match &self.kind {
            Kind::Spares(_) => None,
            Kind::Templates(templates) => templates.turn().await,
        }
    }

    /// Calls the handler. Without `secrets`, the call has those with which the pool was opened.
    ///
    /// A `timeout` gives it less time than its policy does, whose deadline the launcher still holds.
    pub async fn call(
        &self,
        input: &RawValue,
        secrets: Option<&SecretSource>,
        timeout: Option<Duration>,
        interrupts: &mut Interrupts,
    ) -> CallOutcome {
        let secrets = secrets.unwrap_or(self.supply.own_secrets());
        let call = PooledCall { input, part: PartInRun::Alone, secrets, timeout };
        match &self.kind {
            Kind::Spares(mode) => spares::call(&self.supply, *mode, call, interrupts).await,
            Kind::Templates(templates) => templates.call(&self.supply, call, interrupts).await,
        }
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

/// A handler can write while it loads, which no call's recording would cover. And a port has only one owner.
fn can_wait(request: &Request) -> bool {
    !Undoing::applies_to(request) && request.policy.sandbox.published_ports.is_empty()
}
