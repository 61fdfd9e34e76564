//! What `serve` does under a run plan, where the client stands in for the entry.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;
use touba_base::RunCode;
use touba_engine::Interrupts;
use touba_records::CallError;
use touba_runs::{CallResult, Run, RunReport};

use super::framing::{RpcError, json};
use super::params;
use crate::input::empty_object;

/// The methods of a server that has admitted a run.
pub struct PlannedMethods {
    run: Arc<Run>,
    /// The result of `finish`, which can be asked for again.
    report: tokio::sync::OnceCell<RunReport>,
}

/// The result of `call`.
#[derive(Serialize)]
struct PlannedOutcome {
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<CallError>,
}

/// The result of `run`.
#[derive(Serialize)]
struct RunInfo {
    run_id: String,
    input: Box<RawValue>,
}

impl PlannedMethods {
    pub fn new(run: Arc<Run>) -> Self {
        Self { run, report: Default::default() }
    }

    /// Does one request, and returns its result as JSON text.
    pub async fn answer(
        &self,
        method: &str,
        params: Option<&RawValue>,
        interrupts: &mut Interrupts,
    ) -> Result<String, RpcError> {
        match method {
            "call" => {
                let params::PlannedCallParams { reference, input } = params::parse(params)?;
                let answer = self.run.call(&reference, &input.unwrap_or_else(empty_object), interrupts).await;
                Ok(json(&PlannedOutcome {
                    ok: answer.is_ok(),
                    error: answer.as_ref().err().cloned(),
                    value: answer.ok(),
                }))
            }
            "run" => {
                let params::NoParams {} = params::parse(params)?;
                let input =
                    self.run.input().map_err(|error| RpcError::new(RpcError::REFUSED, error.code.to_string()))?;
                Ok(json(&RunInfo { run_id: self.run.id(), input }))
            }
            "finish" => {
                let params::FinishParams { value } = params::parse(params)?;
                let value = value.unwrap_or_else(|| RawValue::NULL.to_owned());
                Ok(json(self.finish(Ok(value)).await))
            }
            _ => Err(RpcError::new(
                RpcError::UNKNOWN_METHOD,
                "under a run plan, the methods are run, call, cancel and finish",
            )),
        }
    }

    async fn finish(&self, result: CallResult) -> &RunReport {
        self.report.get_or_init(|| self.run.finish(result)).await
    }

    /// Puts the run down when the client has gone. Unless the client has finished it, it can be resumed.
    pub async fn leave(&self) -> &RunReport {
        self.run.interrupt();
        self.finish(Err(CallError::coded(RunCode::Interrupted))).await
    }
}
