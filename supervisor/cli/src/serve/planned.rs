//! What `serve` does under a run plan, where the client stands in for the entry.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;
use touba_base::RunCode;
use touba_engine::Interrupts;
use touba_records::CallError;
use touba_runs::{Answer, Report, Run};

use super::framing::{RpcError, json};
use super::params;

pub struct Planned {
    pub run: Arc<Run>,
    /// From `finish`, which can be asked again.
    report: tokio::sync::OnceCell<Report>,
}

#[derive(Serialize)]
struct Outcome {
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<CallError>,
}

#[derive(Serialize)]
struct Begun {
    run_id: String,
    input: Box<RawValue>,
}

impl Planned {
    pub fn new(run: Arc<Run>) -> Self {
        Self { run, report: Default::default() }
    }

    pub async fn answer(
        &self,
        method: &str,
        params: Option<&RawValue>,
        interrupts: &mut Interrupts,
    ) -> Result<String, RpcError> {
        match method {
            "call" => {
                let params::PlannedCall { reference, input } = params::parse(params)?;
                let answer = self.run.call(&reference, &input.unwrap_or_else(params::empty_input), interrupts).await;
                Ok(json(&Outcome { ok: answer.is_ok(), error: answer.as_ref().err().cloned(), value: answer.ok() }))
            }
            "run" => {
                let params::Nothing {} = params::parse(params)?;
                let input =
                    self.run.input().map_err(|error| RpcError::new(RpcError::REFUSED, error.code.to_string()))?;
                Ok(json(&Begun { run_id: self.run.id(), input }))
            }
            "finish" => {
                let params::Finish { value } = params::parse(params)?;
                Ok(json(self.finish(Ok(value.unwrap_or_else(|| RawValue::NULL.to_owned()))).await))
            }
            _ => Err(RpcError::new(
                RpcError::UNKNOWN_METHOD,
                "under a run plan, the methods are run, call, cancel and finish",
            )),
        }
    }

    async fn finish(&self, result: Answer) -> &Report {
        self.report.get_or_init(|| self.run.finish(result)).await
    }

    /// For when the client has gone. Unless it has finished the run, that can be resumed.
    pub async fn leave(&self) -> &Report {
        self.run.interrupt();
        self.finish(Err(CallError::coded(RunCode::Interrupted))).await
    }
}
