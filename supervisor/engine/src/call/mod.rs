//! Calls a function or a process handler: one input, one result.
//!
//! [`request`] writes the input as the handler expects it, a [`PreparedCall`] exchanges that for its answer, and
//! [`answer`] makes the outcome.

mod answer;
mod detail;
mod pipes;
mod position;
mod prepared;
mod request;
mod trusted;

use std::sync::Arc;
use std::time::Instant;

use serde_json::value::RawValue;
use touba_base::Problem;
use touba_mechanisms::{StartMode, call_id_record};
use touba_policies::DetailLevel;

use self::answer::Exchange;
pub use self::pipes::CallOptions;
pub(crate) use self::prepared::PreparedCall;
pub(crate) use self::request::is_too_large;
pub use self::request::{PartInRun, one_line};
pub use self::trusted::call_trusted;
use crate::{CallOutcome, Engine, FailureCode, Interrupts, OutcomeError, Recorder, SandboxSpec};

impl Engine {
    /// Calls a handler in a new sandbox. When this returns, none of its processes exists.
    pub async fn call(
        &self,
        spec: &Arc<SandboxSpec>,
        input: &RawValue,
        options: CallOptions,
        part: PartInRun<'_>,
        interrupts: &mut Interrupts,
    ) -> CallOutcome {
        self.call_in(None, spec, input, options, part, interrupts).await
    }

    /// Starts a sandbox that loads its handler before it takes the input. If that fails, gives the call's outcome.
    pub(crate) async fn start_loading(
        &self,
        spec: &Arc<SandboxSpec>,
        options: CallOptions,
    ) -> Result<PreparedCall, Box<CallOutcome>> {
        let began = Instant::now();
        match PreparedCall::start(self, spec, options, StartMode::Waiting, PartInRun::Alone).await {
            Ok(loading) => Ok(loading),
            Err(conclusion) => Err(Exchange::without_output(conclusion).into_outcome(spec, began).await.into()),
        }
    }

    /// Calls in a sandbox that waits or loads, or else in a new one.
    pub(crate) async fn call_in(
        &self,
        waiting: Option<&mut PreparedCall>,
        spec: &Arc<SandboxSpec>,
        input: &RawValue,
        options: CallOptions,
        part: PartInRun<'_>,
        interrupts: &mut Interrupts,
    ) -> CallOutcome {
        let began = Instant::now();
        if is_too_large(input, &spec.view) {
            return CallOutcome::unstarted(FailureCode::PayloadTooLarge);
        }
        let request = match request::write(&spec.view, input, &part) {
            Ok(request) => request,
            Err(error) => return OutcomeError::Refused(Problem::exhausted(error)).into(),
        };
        if let Some(prepared) = waiting {
            let request = match part {
                PartInRun::Step { id, .. } => call_id_record(id) + &request,
                PartInRun::Alone | PartInRun::Entry(_) => request,
            };
            let exchange = prepared.exchange(self, spec, &request, options.timeout, interrupts).await;
            return exchange.into_outcome(spec, began).await;
        }

        let recorder = match Recorder::begin(spec, interrupts).await {
            Ok(recorder) => recorder,
            Err(error) => return CallOutcome::unrecorded(error),
        };
        let (engine, began) = (recorder.engine(self), Instant::now());
        let exchange = match PreparedCall::start(&engine, spec, options, StartMode::AtOnce, part).await {
            Ok(mut prepared) => prepared.exchange(&engine, spec, &request, options.timeout, interrupts).await,
            Err(conclusion) => Exchange::without_output(conclusion),
        };
        let mut outcome = exchange.into_outcome(spec, began).await;
        outcome.changes = recorder.end().await;
        let may_speak = outcome.ok || spec.view.policy.error_detail != DetailLevel::None;
        if let Some(changes) = &mut outcome.changes
            && !may_speak
        {
            changes.drop_paths();
        }
        outcome
    }
}
