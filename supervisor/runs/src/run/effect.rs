//! Carries out one call that has been charged and recorded.

use std::sync::Arc;

use serde_json::value::RawValue;
use tokio::sync::mpsc;
use touba_base::{RefusalCode, Result};
use touba_engine::{CallOutcome, Error, Interrupt, Interrupts, Part, call_trusted};
use touba_policies::Resolved;

use crate::admission::Admitted;
use crate::resolver::BindingCode;
use crate::run::Run;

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
        let part = Part::Step { reference, id: &id };
        let (cancel, mut cancels) = mpsc::unbounded_channel();
        let call = async {
            match self.current_view(reference).await {
                Ok(resolved) if binding.is_confined() => {
                    engine.call(&resolved, input, self.invocation.options, part, &mut cancels).await
                }
                Ok(resolved) => {
                    let withheld: Vec<_> =
                        project.secret_names().filter(|name| !binding.policy.secrets.contains(name)).collect();
                    call_trusted(&resolved, input, part, &withheld, &mut cancels).await
                }
                Err(refusal) => Error::Refused(refusal).into(),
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

    /// Gives a binding's view as of now. A path that is denied, protected or a client's may have appeared since
    /// admission, and must be covered like any other.
    async fn current_view(&self, reference: &str) -> Result<Arc<Resolved>> {
        let BindingCode { request, resolved: verified } = self.admitted.code[reference].clone();
        let sandbox = &request.policy.sandbox;
        if sandbox.deny_paths.is_empty() && sandbox.protect_paths.is_empty() && verified.placeholders.is_empty() {
            return Ok(verified);
        }
        let engine = self.admitted.engine.clone();
        let resolve = move || {
            let mut resolved = Arc::unwrap_or_clone(engine.resolve(&request)?);
            if !resolved.inherit_pins(&verified) {
                let hint = "Run `touba prepare --mode check`.";
                return Err(RefusalCode::PathInvalid.because("code files have come or gone since admission", hint));
            }
            Ok(Arc::new(resolved))
        };
        tokio::task::spawn_blocking(resolve).await.map_err(touba_engine::exhausted)?
    }
}
