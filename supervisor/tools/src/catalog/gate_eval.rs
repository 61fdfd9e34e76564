//! `gate_eval`: runs the checks that the user has configured, which are called *gates*.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use touba_base::{Result, ToolCode};
use touba_engine::ExecOutcome;
use touba_workspace::ToolEnd;

use crate::commands::{CommandResult, Launch};
use crate::quoted;
use crate::settings::{ToolSettings, private_gate};
use crate::tool::{Effect, Runner, Tool, parse, schemas, to_json};
use crate::toolbox::Toolbox;

pub(super) const TOOL: Tool = Tool {
    name: "gate_eval",
    subject: Some("gate"),
    effect: Effect::RunsCommands { has_network: ToolSettings::gates_have_network },
    describe,
    schemas: schemas::<GateEval, Verdicts>,
    run: Runner::Async(|toolbox, input, deadline, end| {
        Box::pin(async move { run(toolbox, parse(input)?, &deadline.cancel, end).await.map(to_json) })
    }),
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct GateEval {
    /// The name of one gate. Without it, all are run.
    gate: Option<String>,
    /// List in `denied` what the sandbox denies. The gates are slower.
    explain: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Verdicts {
    /// Every gate that was asked for has passed.
    passed: bool,
    gates: Vec<Verdict>,
}

#[derive(Serialize, JsonSchema)]
struct Verdict {
    name: String,
    /// Its command exited with status 0.
    passed: bool,
    #[serde(flatten)]
    result: CommandResult,
}

fn describe(settings: &ToolSettings) -> String {
    if settings.gates.is_empty() {
        return "Runs the checks that the user has configured. This workspace has none: use execute_process.".into();
    }
    let network = if settings.gates_have_network() { "may use the network" } else { "has no network" };
    format!(
        "Runs the checks that the user has configured, and gives a verdict and the output of each. The gates are: {}. \
         A gate {network}. Run them before you call a change done.",
        gate_names(settings)
    )
}

async fn run(
    toolbox: &Arc<Toolbox>,
    input: GateEval,
    cancel: &CancellationToken,
    end: &mut ToolEnd,
) -> Result<Verdicts> {
    let all = &toolbox.settings.gates;
    if all.is_empty() {
        let hint = "Run the tests with execute_process. Only the user can define a gate, under `harness.gates`.";
        return Err(ToolCode::GateUnknown.because("the workspace has no gates", hint));
    }
    if let Some(name) = &input.gate
        && !all.contains_key(name)
    {
        let hint = format!("The gates are: {}.", gate_names(&toolbox.settings));
        return Err(ToolCode::GateUnknown.because(format!("there is no gate {}", quoted(name)), hint));
    }
    let mut gates = Vec::new();
    for (name, gate) in all {
        if input.gate.as_ref().is_some_and(|asked| asked != name) {
            continue;
        }
        let result = if gate.command.is_empty() {
            ExecOutcome::from(private_gate()).into()
        } else {
            let timeout = gate.timeout_seconds.map_or(Duration::MAX, Duration::from_secs);
            let launch = Launch {
                command: gate.command.clone(),
                args: gate.args.clone(),
                timeout,
                is_a_gate: true,
                explains: input.explain.unwrap_or_default(),
                ..Launch::default()
            };
            toolbox.run_command(launch, cancel, end).await?
        };
        gates.push(Verdict { name: name.clone(), passed: result.outcome.ok, result });
    }
    Ok(Verdicts { passed: gates.iter().all(|gate| gate.passed), gates })
}

fn gate_names(settings: &ToolSettings) -> String {
    settings.gates.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
}
