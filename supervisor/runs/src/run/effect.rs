//! Carries out one call that has been charged and recorded.

use std::sync::Arc;

use serde_json::value::RawValue;
use tokio::sync::mpsc;
use touba_base::{RefusalCode, Result};
use touba_engine::{CallOutcome, Interrupt, Interrupts, OutcomeError, PartInRun, SandboxSpec, call_trusted};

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
        let part = PartInRun::Step { reference, id: &id };
        let (cancel, mut cancels) = mpsc::unbounded_channel();
        let call = async {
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

    /// Gives a binding's spec as of now. A path that is denied, protected or a client's may have appeared since
    /// admission, and must be covered like any other.
    async fn current_spec(&self, reference: &str) -> Result<Arc<SandboxSpec>> {
        let BindingCode { request, spec: verified } = self.admitted.code[reference].clone();
        let sandbox = &request.policy.sandbox;
        if sandbox.deny_paths.is_empty() && sandbox.protect_paths.is_empty() && !verified.has_placeholders() {
            return Ok(verified);
        }
        let engine = self.admitted.engine.clone();
        let resolve = move || {
            let mut spec = Arc::unwrap_or_clone(engine.resolve(&request)?);
            if !spec.view.inherit_pins(&verified.view) {
                let hint = "Run `touba prepare --mode check`.";
                return Err(RefusalCode::PathInvalid.because("code files have come or gone since admission", hint));
            }
            Ok(Arc::new(spec))
        };
        tokio::task::spawn_blocking(resolve).await.map_err(touba_base::Problem::exhausted)?
    }
}
