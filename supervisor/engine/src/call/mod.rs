//! Calls a function or a process handler: one input, one result.
//!
//! [`request`] writes the input as the handler expects it, a [`PreparedCall`] exchanges that for its answer, and
//! [`answer`] makes the outcome.

mod answer;
mod pipes;
mod position;
mod prepared;
mod request;
mod trusted;

use std::sync::Arc;
use std::time::Instant;

use serde_json::value::RawValue;
use touba_policies::Resolved;

use self::answer::Exchange;
pub use self::pipes::CallOptions;
pub(crate) use self::prepared::PreparedCall;
pub(crate) use self::request::is_too_large;
pub use self::request::{PartInRun, one_line};
pub use self::trusted::call_trusted;
use crate::plan::Start;
use crate::{CallError, CallOutcome, Engine, FailureCode, Interrupts, exhausted};

impl Engine {
    /// Calls a handler in a new sandbox. When this returns, none of its processes exists.
    pub async fn call(
        &self,
        resolved: &Arc<Resolved>,
        input: &RawValue,
        options: CallOptions,
        part: PartInRun<'_>,
        interrupts: &mut Interrupts,
    ) -> CallOutcome {
        self.call_in(None, resolved, input, options, part, interrupts).await
    }

    /// Calls in a sandbox that waits, or else in a new one.
    pub(crate) async fn call_in(
        &self,
        waiting: Option<&mut PreparedCall>,
        resolved: &Arc<Resolved>,
        input: &RawValue,
        options: CallOptions,
        part: PartInRun<'_>,
        interrupts: &mut Interrupts,
    ) -> CallOutcome {
        let began = Instant::now();
        if is_too_large(input, resolved) {
            return CallOutcome::unstarted(FailureCode::PayloadTooLarge);
        }
        let request = match request::write(resolved, input, &part) {
            Ok(request) => request,
            Err(error) => return CallError::Refused(exhausted(error)).into(),
        };
        let exchange = match waiting {
            Some(prepared) => prepared.exchange(self, resolved, &request, interrupts).await,
            None => match PreparedCall::start(self, resolved, options, Start::AtOnce, part).await {
                Ok(mut prepared) => prepared.exchange(self, resolved, &request, interrupts).await,
                Err(conclusion) => Exchange::without_output(conclusion),
            },
        };
        exchange.into_outcome(resolved, began)
    }
}
