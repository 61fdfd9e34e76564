//! `touba mcp --run-plan`: a project's tool bindings, called by a model.
//!
//! A model thinks for minutes between two calls, and waits for a person. So the run is taken up for each call and put
//! down after it. Each is admitted anew, the pauses take none of the time budget, and `touba approve` finds the run free.

use std::path::Path;

use serde_json::{Value, json};
use tokio::sync::Mutex;
use touba_base::{RunCode, ToolCode};
use touba_engine::FailureCode;
use touba_policies::{Binding, Grant};
use touba_records::{CallError, Problem};
use touba_runs::{Caller, Options, Report, Resume};
use touba_tools::mcp::{Answer, Listing, Offer};
use touba_tools::{CancellationToken, interrupts_of};

use crate::runs::args::Sitting;
use crate::{print, runs};

/// What every client takes.
const MAX_NAME_BYTES: usize = 64;

struct Planned {
    /// Locked for the length of a call.
    options: Mutex<Options>,
    /// With the name of each as a tool.
    bindings: Vec<(String, String, Binding)>,
    input: String,
}

pub async fn serve(plan: &Path, sitting: &Sitting) -> Result<u8, Problem> {
    let input = match sitting.read_served_input() {
        Ok(input) => input,
        Err(status) => return Ok(status),
    };
    let options = sitting.options(plan, input, false, None, Caller::Model)?;
    let run = match touba_runs::start(options.clone()).await {
        Ok(run) => run,
        Err(report) => return Ok((runs::explain(&report), runs::exit_status(&report)).1),
    };
    let (id, tools) = (run.id(), run.tools());
    let input = run.input().map(|input| input.get().to_owned()).unwrap_or_default();
    run.pause().await.notes.iter().for_each(|note| print::note(note));
    drop(run);
    print::note(&format!("run {id}"));

    let short = |reference: &str| reference.rsplit('/').next().unwrap_or_default().to_owned();
    let name_of = |index: usize, reference: &str| {
        let name = short(reference);
        let is_fit = name.len() <= MAX_NAME_BYTES && name.is_ascii();
        let is_unique = tools.iter().filter(|(other, _)| short(other) == name).count() == 1;
        let plain: String = name.chars().filter(char::is_ascii).take(MAX_NAME_BYTES - 8).collect();
        if is_fit && is_unique { name } else { format!("{plain}-{}", index + 1) }
    };
    let bindings = tools
        .iter()
        .enumerate()
        .map(|(index, (reference, it))| (name_of(index, reference), reference.clone(), it.clone()));
    let options = Options { input: None, resume: Some(Resume::Id(id)), ..options }.into();
    super::serve(Planned { options, bindings: bindings.collect(), input }).await
}

impl Offer for Planned {
    fn instructions(&self) -> String {
        let input =
            if self.input.len() <= 4096 { format!(" The run's input is {}.", self.input) } else { String::new() };
        format!(
            "These tools belong to one run, with a budget of calls. A result with a `$ref` stands for data that you \
             may not see: pass that object, or {{\"$ref\": …, \"pointer\": \"/key\"}} for a part, inside another \
             tool's input.{input}"
        )
    }

    fn tools(&self) -> Vec<Listing> {
        let listing = |(name, reference, binding): &(String, String, Binding)| {
            let is_open =
                binding.policy.has(Grant::Network) || binding.policy.has(Grant::NetworkLocal) || !binding.is_confined();
            let has_effect = is_open || binding.policy.has(Grant::FilesystemWrite) || binding.requires_approval;
            let approval = if binding.requires_approval { " A person must approve each call." } else { "" };
            Listing {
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
        self.bindings.iter().map(listing).collect()
    }

    async fn call(&self, name: &str, input: Value, cancel: CancellationToken) -> Answer {
        let Some((_, reference, _)) = self.bindings.iter().find(|(known, ..)| known == name) else {
            return Err(json!(ToolCode::Unknown.because("the project has no such tool", "List the tools again.")));
        };
        let options = cancel.run_until_cancelled(self.options.lock()).await.filter(|_| !cancel.is_cancelled());
        let options = options.ok_or_else(|| json!(CallError::coded(FailureCode::Cancelled)))?;
        let run = touba_runs::start(options.clone()).await.map_err(|report| stopped(&report))?;
        let input = serde_json::value::to_raw_value(&input).expect("it was JSON");
        let answer = run.call(reference, &input, &mut interrupts_of(&cancel)).await;
        let report = run.pause().await;
        answer.map_err(|error| match report.reason.as_ref() == Some(&error.code) {
            true => stopped(&report),
            false => (report.notes.iter().for_each(|note| print::note(note)), json!(error)).1,
        })
    }
}

/// The person hears all of it on stderr, and the model what it can pass on or act upon.
fn stopped(report: &Report) -> Value {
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
