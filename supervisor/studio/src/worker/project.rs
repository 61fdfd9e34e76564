//! The commands `prepare` and `gates`.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use touba_base::{Result, ToolCode};
use touba_runs::{Fence, PrepareMode};
use touba_tools::{CancellationToken, Toolbox};

use super::{found, say, say_notes, status_of};
use crate::database::CommandStatus;
use crate::wording::for_the_operator;

pub(super) fn prepare(fence: &Fence, profile: Option<&str>) -> Result<CommandStatus> {
    let prepared = touba_runs::prepare(&fence.project, PrepareMode::Write, profile, None, Some(fence))?;
    say(if prepared.changes.is_empty() {
        "Everything is as it was prepared."
    } else {
        "Prepared, with these changes:"
    });
    for change in &prepared.changes {
        say(format!("  {change}"));
    }
    say_notes(&prepared.notes);
    found("changes", prepared.changes.len());
    Ok(CommandStatus::Succeeded)
}

/// Runs the project's gates, or `only` one. The settings are the workspace's own, so they give no right beyond it.
pub(super) async fn gates(root: &Path, only: Option<String>, cancel: &CancellationToken) -> Result<CommandStatus> {
    let toolbox = Arc::new(Toolbox::open(root, None, &touba_tools::Restrictions::default())?);
    say_notes(&toolbox.workspace.take_notes());
    let names: Vec<_> = only.map_or_else(|| toolbox.gates().map(String::from).collect(), |name| vec![name]);
    if names.is_empty() {
        let hint = r#"Add {"harness": {"gates": {"test": {"command": …, "args": […]}}}} to touba.project.json."#;
        return Err(ToolCode::GateUnknown.because("the project has no gates", hint));
    }
    let mut verdicts = Vec::new();
    for name in names {
        say(format!("gate {name}"));
        let outcome = toolbox.call("gate_eval", json!({"gate": name}), cancel.clone()).await;
        toolbox.workspace.close();
        if let Some(problem) = outcome.error {
            return Err(problem);
        }
        let value: Value = outcome.value.and_then(|value| serde_json::from_str(value.get()).ok()).unwrap_or_default();
        let gate = &value["gates"][0];
        let passed = value["passed"] == true;
        for stream in ["stdout", "stderr"] {
            if let Some(text) = gate[stream].as_str() {
                say(text);
            }
        }
        let hint = gate["error"]["hint"].as_str().map(for_the_operator).filter(|hint| !hint.is_empty());
        let cause =
            ["code", "message"].into_iter().filter_map(|key| gate["error"][key].as_str()).chain(hint.as_deref());
        let exit = gate["exit_code"].as_i64().map(|status| format!(", with status {status}")).unwrap_or_default();
        let cause = cause.collect::<Vec<_>>().join(": ");
        say(if passed { format!("gate {name} passed") } else { format!("gate {name} failed{exit}: {cause}") });
        say_notes(&toolbox.workspace.take_notes());
        verdicts.push((name, passed));
        found(
            "gates",
            verdicts.iter().map(|(name, passed)| json!({"name": name, "passed": passed})).collect::<Vec<_>>(),
        );
    }
    Ok(status_of(verdicts.iter().all(|(_, passed)| *passed)))
}
