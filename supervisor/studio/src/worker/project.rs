//! The commands `prepare` and `gates`.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use touba_base::{Result, ToolCode};
use touba_runs::{Fence, Mode};
use touba_tools::{CancellationToken, Toolbox};

use super::{found, say, status_of};
use crate::database::Status;

pub(super) fn prepare(fence: &Fence, profile: Option<&str>) -> Result<Status> {
    let prepared = touba_runs::prepare(&fence.project, Mode::Write, profile, None, Some(fence))?;
    say(if prepared.changes.is_empty() {
        "Everything is as it was prepared."
    } else {
        "Prepared, with these changes:"
    });
    prepared.changes.iter().for_each(|change| say(format!("  {change}")));
    prepared.notes.iter().for_each(|note| say(format!("note: {note}")));
    found("changes", prepared.changes.len());
    Ok(Status::Succeeded)
}

/// The settings are the workspace's own, so they give no right beyond it.
pub(super) async fn gates(root: &Path, only: Option<String>, cancel: &CancellationToken) -> Result<Status> {
    let toolbox = Arc::new(Toolbox::open(root, None, &touba_tools::Restrictions::default())?);
    let tell = || toolbox.desk.take_notes().iter().for_each(|note| say(format!("note: {note}")));
    tell();
    let names: Vec<_> = only.map_or_else(|| toolbox.gates().map(String::from).collect(), |name| vec![name]);
    if names.is_empty() {
        let hint = r#"Add {"harness": {"gates": {"test": {"command": …, "args": […]}}}} to touba.project.json."#;
        return Err(ToolCode::GateUnknown.because("the project has no gates", hint));
    }
    let mut verdicts = Vec::new();
    for name in names {
        say(format!("gate {name}"));
        let outcome = toolbox.call("gate_eval", json!({"gate": name}), cancel.clone()).await;
        toolbox.desk.close();
        outcome.error.map_or(Ok(()), Err)?;
        let value: Value = outcome.value.and_then(|value| serde_json::from_str(value.get()).ok()).unwrap_or_default();
        let (gate, passed) = (&value["gates"][0], value["passed"] == true);
        ["stdout", "stderr"].into_iter().filter_map(|stream| gate[stream].as_str()).for_each(say);
        let cause = ["code", "message", "hint"].into_iter().filter_map(|key| gate["error"][key].as_str());
        let exit = gate["exit_code"].as_i64().map(|status| format!(", with status {status}")).unwrap_or_default();
        let cause = cause.collect::<Vec<_>>().join(": ");
        say(if passed { format!("gate {name} passed") } else { format!("gate {name} failed{exit}: {cause}") });
        tell();
        verdicts.push((name, passed));
        found(
            "gates",
            verdicts.iter().map(|(name, passed)| json!({"name": name, "passed": passed})).collect::<Vec<_>>(),
        );
    }
    Ok(status_of(verdicts.iter().all(|(_, passed)| *passed)))
}
