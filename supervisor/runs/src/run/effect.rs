//! Carries out one call that has been charged and recorded.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::value::RawValue;
use tokio::sync::{OnceCell, mpsc};
use touba_base::Result;
use touba_engine::{CallOutcome, Interrupt, Interrupts, OutcomeError, PartInRun, Pool, SandboxSpec, call_trusted};

use crate::admission::Admitted;
use crate::resolver::BindingCode;
use crate::run::{Invocation, Run};

/// What makes a binding's later calls quicker than its first. No code of the handler's is loaded ahead of a call.
#[derive(Default)]
pub(crate) struct Warmth {
    has_been_called: AtomicBool,
    pool: OnceCell<Pool>,
}

impl Run {
    /// Runs a call's handler, and cancels it if the caller interrupts or the run is aborted.
    pub(crate) async fn effect(
        &self,
        step: usize,
        reference: &str,
        input: &RawValue,
        interrupts: &mut Interrupts,
    ) -> CallOutcome {
        let Admitted { engine, project, .. } = &self.admitted;
        let binding = &project.bindings[reference].binding;
        let id = self.state().history().call_id(step);
        let part = PartInRun::Step { reference, id: &id };
        let (cancel, mut cancels) = mpsc::unbounded_channel();
        let call = async {
            match self.pool_for(reference).await {
                Ok(Some(pool)) => return pool.call_step(input, part, &mut cancels).await,
                Ok(None) => {}
                Err(refusal) => return OutcomeError::Refused(refusal).into(),
            }
            match self.current_spec(reference).await {
                Ok(spec) if binding.is_confined() => {
                    engine.call(&spec, input, self.invocation.options, part, &mut cancels).await
                }
                Ok(spec) => {
                    let withheld: Vec<_> =
                        project.secret_names().filter(|name| !binding.policy.secrets.contains(name)).collect();
                    call_trusted(&spec, input, part, &withheld, &mut cancels).await
                }
                Err(refusal) => OutcomeError::Refused(refusal).into(),
            }
        };
        let pass_on_the_end = async {
            let mut is_aborted = self.is_aborted.subscribe();
            tokio::select! {
                Some(_) = interrupts.recv() => {}
                _ = is_aborted.wait_for(|is_aborted| *is_aborted) => {}
            }
            let _ = cancel.send(Interrupt::Cancel);
            std::future::pending().await
        };
        tokio::select! {
            outcome = call => outcome,
            never = pass_on_the_end => never,
        }
    }

    /// Gives the pool of a binding that has been called before. Most are called once, and so are not worth one.
    async fn pool_for(&self, reference: &str) -> Result<Option<&Pool>> {
        let binding = &self.admitted.project.bindings[reference].binding;
        let Warmth { has_been_called, pool } = &self.warmth[reference];
        // A call that needs approval stops the run, so no sandbox could wait for it.
        if !binding.is_confined() || binding.requires_approval || !has_been_called.swap(true, Ordering::Relaxed) {
            return Ok(None);
        }
        let BindingCode { request, spec } = &self.admitted.code[reference];
        let Invocation { root, options, .. } = &self.invocation;
        let open = || {
            Pool::for_steps(
                self.admitted.engine.clone(),
                (request.clone(), spec.clone()),
                root,
                *options,
                self.room.clone(),
            )
        };
        pool.get_or_try_init(open).await.map(Some)
    }

    /// Ends the sandboxes that wait for a step, and returns once they are gone.
    pub(crate) async fn close_pools(&self) {
        for pool in self.warmth.values().filter_map(|warmth| warmth.pool.get()) {
            pool.close().await;
        }
    }

    /// Gives a binding's spec as of now.
    async fn current_spec(&self, reference: &str) -> Result<Arc<SandboxSpec>> {
        let BindingCode { request, spec: verified } = self.admitted.code[reference].clone();
        if !verified.can_go_out_of_date() {
            return Ok(verified);
        }
        let engine = self.admitted.engine.clone();
        let resolve = move || engine.resolve_step(&request, &verified).map(Arc::new);
        tokio::task::spawn_blocking(resolve).await.map_err(touba_base::Problem::exhausted)?
    }
}
