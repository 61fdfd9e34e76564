//! Carries out one call of a tool: finds the tool, records the call, runs it, and redacts what it gives.

use std::sync::Arc;
use std::time::Instant;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;
use touba_base::text::shorten;
use touba_base::{Problem, Result};
use touba_workspace::ToolCall;

use crate::catalog;
use crate::tasks::{Deadline, blocking};
use crate::tool::{Runner, Tool, ToolListing, ToolResult};
use crate::toolbox::Toolbox;
use crate::workspace::CallInProgress;

/// The outcome of `touba tool`.
#[derive(Serialize, JsonSchema)]
pub struct ToolOutcome {
    /// The tool did its work. A command that ran and failed is such work: see the value.
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Problem")]
    pub error: Option<Problem>,
    pub duration_ms: u64,
}

impl Toolbox {
    /// Calls the tool with this name. No secret is left in the outcome.
    pub async fn call(self: &Arc<Self>, name: &str, input: Value, cancel: CancellationToken) -> ToolOutcome {
        let began = Instant::now();
        let deadline = Deadline { cancel, at: began + self.settings.max_timeout };
        let result = self.call_on_the_record(name, input, deadline).await;
        let duration_ms = began.elapsed().as_millis() as u64;
        let redactor = &self.workspace.redactor;
        match result {
            Ok(value) => ToolOutcome { ok: true, value: Some(redactor.value(&value)), error: None, duration_ms },
            Err(problem) => {
                // A message quotes what the model sent, which can be megabytes long.
                let message = shorten(&redactor.text(&problem.message));
                let problem = Problem::new(problem.code, message, redactor.text(&problem.hint));
                ToolOutcome { ok: false, value: None, error: Some(problem), duration_ms }
            }
        }
    }

    /// Describes the tools that the settings offer.
    pub(crate) fn listings(&self) -> Vec<ToolListing> {
        catalog::TOOLS.iter().filter_map(|tool| tool.listing(&self.settings)).collect()
    }

    async fn call_on_the_record(self: &Arc<Self>, name: &str, input: Value, deadline: Deadline) -> ToolResult {
        let tool = catalog::tool_named(name, &self.settings)?;
        let named = self.workspace.call_of(name, tool.subject.and_then(|key| input[key].as_str()));
        let this = self.clone();
        match tool.run {
            Runner::Blocking(run) => {
                blocking(move || {
                    let mut call = this.begin(tool, named)?;
                    let result = deadline.check().and_then(|()| run(&this, input, &deadline, &mut call.end));
                    this.workspace.finish(call, result)
                })
                .await
            }
            Runner::Async(run) => {
                let mut call = blocking(move || this.begin(tool, named)).await?;
                let result = run(self, input, &deadline, &mut call.end).await;
                let this = self.clone();
                blocking(move || this.workspace.finish(call, result)).await
            }
        }
    }

    fn begin(&self, tool: &Tool, call: ToolCall) -> Result<CallInProgress> {
        if tool.only_reads() { Ok(self.workspace.begin_reading(call)) } else { self.workspace.begin_effect(call) }
    }
}
