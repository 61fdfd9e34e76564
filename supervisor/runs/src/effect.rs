//! Carries out one call that has been charged and recorded.

use std::sync::Arc;

use serde_json::value::RawValue;
use tokio::sync::mpsc;
use touba_base::Result;
use touba_engine::{CallOutcome, Error, Interrupt, Interrupts, Part, call_trusted};
use touba_policies::Resolved;

use crate::admission::Admitted;
use crate::run::Run;

impl Run {
    pub(crate) async fn effect(
        &self,
        step: usize,
        reference: &str,
        input: &RawValue,
        interrupts: &mut Interrupts,
    ) -> CallOutcome {
        let (id, (cancel, mut cancels)) = (self.state().history().call_id(step), mpsc::unbounded_channel());
        let (part, Admitted { engine, project, .. }) = (Part::Step { reference, id: &id }, &self.admitted);
        let (binding, _) = &project.bindings[reference];
        let call = async {
            match self.current_view(reference).await {
                Ok(resolved) if binding.is_confined() => {
                    engine.call(&resolved, input, self.sitting.options, part, &mut cancels).await
                }
                Ok(resolved) => {
                    let secrets = project.bindings.values().flat_map(|(other, _)| &other.policy.secrets);
                    let withheld: Vec<_> = secrets.filter(|name| !binding.policy.secrets.contains(name)).collect();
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

    /// A path that is denied, protected or a client's may have appeared since admission, and must be covered like any other.
    async fn current_view(&self, reference: &str) -> Result<Arc<Resolved>, touba_base::Refusal> {
        let ((request, verified), engine) = (self.admitted.code[reference].clone(), self.admitted.engine.clone());
        let sandbox = &request.policy.sandbox;
        if sandbox.deny_paths.is_empty() && sandbox.protect_paths.is_empty() && verified.placeholders.is_empty() {
            return Ok(verified);
        }
        let resolve = move || {
            let mut resolved = Arc::unwrap_or_clone(engine.resolve(&request)?);
            let hint = "Run `touba prepare --mode check`.";
            let changed =
                || touba_base::RefusalCode::PathInvalid.because("code files have come or gone since admission", hint);
            resolved.inherit_pins(&verified).then(|| resolved.into()).ok_or_else(changed)
        };
        tokio::task::spawn_blocking(resolve).await.map_err(touba_engine::exhausted)?
    }
}
