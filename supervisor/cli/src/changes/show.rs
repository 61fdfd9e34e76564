//! Changes as text and as JSON.

use std::path::PathBuf;

use serde_json::json;
use touba_base::Result;
use touba_base::text::printable;
use touba_tools::changes::{ChangeDiff, command_of, diff_of, facts_of};
use touba_workspace::changes::{ChangeLog, ChangeRecord};

use crate::print::{self, Printout, visible_diff};

const UNFINISHED: &str = "unfinished: run `touba undo`";

/// The list shows so many characters of a command.
const COMMAND_WIDTH: usize = 100;
/// Once the diffs take so much, the remaining paths are only named.
const MAX_DIFF_BYTES: usize = 32 << 20;

pub fn list(log: &ChangeLog) -> Result<Printout> {
    let records = log.list()?;
    if log.running() > 0 {
        print::note("A command is running. What it has changed since the last line is listed later.");
    }
    let line = |record: &ChangeRecord| {
        let mut command = command_of(record);
        if let Some((end, _)) = command.char_indices().nth(COMMAND_WIDTH) {
            command.replace_range(end.., "…");
        }
        let ChangeRecord { id, at, .. } = record;
        printable(&format!("{id:>4}  {at}  {command}  ({})", facts_of(record, UNFINISHED)))
    };
    let text = match &records[..] {
        [] => printable(&format!("No change is recorded in the workspace {}.", log.workspace.display())),
        records => records.iter().map(line).collect::<Vec<_>>().join("\n"),
    };
    Ok(Printout { json: json!({"ok": true, "changes": records}), text })
}

/// Unless `paths` asks for them, git's own files are only counted in text, and have no diff.
pub fn change(log: &ChangeLog, id: Option<&str>, paths: &[PathBuf]) -> Result<Printout> {
    let shown = log.show(id, paths)?;
    if !shown.missing_secrets.is_empty() {
        let names = shown.missing_secrets.join(" and ");
        print::note(&format!("Its files may hold a secret that is no longer known. Set {names} to see them."));
    }
    let ChangeDiff { text: diff, hidden } = diff_of(log, &shown, !paths.is_empty(), MAX_DIFF_BYTES)?;

    let record = &shown.record;
    let mut lines = vec![printable(&format!("Change {}, at {}: {}", record.id, record.at, command_of(record)))];
    lines.extend([facts_of(record, UNFINISHED), String::new(), visible_diff(&diff, "")]);
    if hidden > 0 {
        lines.push(format!("{hidden} of git's own paths changed too. --path .git shows them."));
    }
    let mut json = json!(record);
    (json["ok"], json["paths"], json["diff"]) = (true.into(), json!(shown.paths), diff.into());
    Ok(Printout { json, text: lines.join("\n").trim_end().into() })
}
