//! `touba mcp --run-plan`: a project's tool bindings, called by a model.
//!
//! A model thinks for minutes between two calls, and waits for a person. So the run is taken up for each call and put
//! down after it. Each is admitted anew, the pauses take none of the time budget, and `touba approve` finds the run free.

use serde_json::{Value, json};
use tokio::sync::Mutex;
use touba_base::{Problem, RunCode, ToolCode};
use touba_engine::FailureCode;
use touba_policies::{Binding, Grant};
use touba_records::CallError;
use touba_runs::{Resume, RunOptions, RunReport};
use touba_tools::mcp::{Offer, ToolAnswer};
use touba_tools::{CancellationToken, ToolListing, interrupts_of};

use crate::{print, runs};

/// The longest name of a tool that every client takes.
const MAX_NAME_BYTES: usize = 64;
/// A longer input is not repeated to the model.
const MAX_SHOWN_INPUT_BYTES: usize = 4096;

/// A run's tool bindings, as the tools of an MCP server.
pub struct BindingOffer {
    /// How to take the run up again. It is locked for the length of a call.
    options: Mutex<RunOptions>,
    tools: Vec<OfferedBinding>,
    /// The run's input, as JSON.
    input: String,
}

struct OfferedBinding {
    /// Its name as a tool.
    name: String,
    /// Its name in the manifest.
    reference: String,
    binding: Binding,
}

impl BindingOffer {
    /// Admits the run, and puts it down until the first call.
    pub async fn admit(options: RunOptions) -> Result<Self, Box<RunReport>> {
        let run = touba_runs::start(options.clone()).await?;
        let id = run.id();
        let bindings = run.tools();
        let input = run.input().map(|input| input.get().to_owned()).unwrap_or_default();
        print::notes(&run.pause().await.notes);
        drop(run);
        print::note(&format!("run {id}"));

        let references: Vec<&str> = bindings.iter().map(|(reference, _)| reference.as_str()).collect();
        let mut tools = Vec::new();
        for (index, (reference, binding)) in bindings.iter().enumerate() {
            let name = tool_name(&references, index);
            tools.push(OfferedBinding { name, reference: reference.clone(), binding: binding.clone() });
        }
        let options = RunOptions { input: None, resume: Some(Resume::Id(id)), ..options };
        Ok(Self { options: options.into(), tools, input })
    }
}

/// The name of one of the bindings as a tool: its last part, with a number if that is not unique or not fit for clients.
fn tool_name(references: &[&str], index: usize) -> String {
    fn last_part(reference: &str) -> &str {
        reference.rsplit('/').next().unwrap_or_default()
    }
    let name = last_part(references[index]);
    let is_fit = name.len() <= MAX_NAME_BYTES && name.is_ascii();
    let is_unique = references.iter().filter(|other| last_part(other) == name).count() == 1;
    if is_fit && is_unique {
        return name.into();
    }
    let plain: String = name.chars().filter(char::is_ascii).take(MAX_NAME_BYTES - 8).collect();
    format!("{plain}-{}", index + 1)
}

impl Offer for BindingOffer {
    fn instructions(&self) -> String {
        let mut input = String::new();
        if self.input.len() <= MAX_SHOWN_INPUT_BYTES {
            input = format!(" The run's input is {}.", self.input);
        }
        format!(
            "These tools belong to one run, with a budget of calls. A result with a `$ref` stands for data that you \
             may not see: pass that object, or {{\"$ref\": …, \"pointer\": \"/key\"}} for a part, inside another \
             tool's input.{input}"
        )
    }

    fn tools(&self) -> Vec<ToolListing> {
        let listing = |OfferedBinding { name, reference, binding }: &OfferedBinding| {
            let is_open =
                binding.policy.has(Grant::Network) || binding.policy.has(Grant::NetworkLocal) || !binding.is_confined();
            let has_effect = is_open || binding.policy.has(Grant::FilesystemWrite) || binding.requires_approval;
            let approval = if binding.requires_approval { " A person must approve each call." } else { "" };
            ToolListing {
                name: name.clone(),
                description: format!("Calls {reference}, which takes this object as its input.{approval}"),
                input: [("type".to_owned(), json!("object")), ("additionalProperties".into(), json!(true))]
                    .into_iter()
                    .collect(),
                output: None,
                is_read_only: !has_effect,
                is_destructive: has_effect,
                is_open,
            }
        };
        self.tools.iter().map(listing).collect()
    }

    async fn call(&self, name: &str, input: Value, cancel: CancellationToken) -> ToolAnswer {
        let Some(tool) = self.tools.iter().find(|tool| tool.name == name) else {
            return Err(json!(ToolCode::Unknown.because("the project has no such tool", "List the tools again.")));
        };
        let options = match cancel.run_until_cancelled(self.options.lock()).await {
            Some(options) if !cancel.is_cancelled() => options,
            _ => return Err(json!(CallError::coded(FailureCode::Cancelled))),
        };
        let run = touba_runs::start(options.clone()).await.map_err(|report| stopped(&report))?;
        let input = serde_json::value::to_raw_value(&input).expect("it was JSON");
        let answer = run.call(&tool.reference, &input, &mut interrupts_of(&cancel)).await;
        let report = run.pause().await;
        answer.map_err(|error| {
            if report.reason.as_ref() == Some(&error.code) {
                return stopped(&report);
            }
            print::notes(&report.notes);
            json!(error)
        })
    }
}

/// The error for a run that has stopped. The person hears all on stderr, and the model what it can act upon.
fn stopped(report: &RunReport) -> Value {
    runs::explain(report);
    let hint = match &report.hint {
        Some(_) if report.reason == Some(RunCode::ApprovalRequired.into()) => {
            "Ask the user to decide with `touba approve` or `touba reject`. Then make the same call again."
        }
        _ => "The run cannot go on. Tell the user.",
    };
    let code = report.reason.clone().unwrap_or_else(|| RunCode::Interrupted.into());
    json!(Problem::new(code, report.message.as_deref().unwrap_or("the run has ended"), hint))
}
