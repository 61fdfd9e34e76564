//! `touba history` and `touba proposals`.

use std::path::Path;

use serde_json::{Value, json};
use touba_base::Problem;
use touba_base::text::printable;
use touba_tools::Workspace;
use touba_workspace::{FileRecord, StoredFile};

use super::args::{HistoryCommand, ProposalsCommand, ReviewArgs};
use crate::print::{self, Printout, visible_diff};

pub fn history(ReviewArgs { command, place }: ReviewArgs<HistoryCommand>) -> u8 {
    let output = match &command {
        HistoryCommand::List { output, .. } => output,
        HistoryCommand::Diff(args) | HistoryCommand::Restore(args) => &args.output,
    };
    let printout = place.with_workspace(|workspace| match &command {
        HistoryCommand::List { path, .. } => list_versions(workspace, path.as_deref().unwrap_or(".")),
        HistoryCommand::Diff(args) => {
            let StoredFile { record, before, .. } = workspace.records.history.get(&args.id)?;
            let diff = workspace.diff(&record.path, before.as_deref(), workspace.current(&record)?.as_deref());
            Ok(Printout {
                json: with_diff(json!(record), &diff),
                text: visible_diff(&diff, "The file is as it was then."),
            })
        }
        HistoryCommand::Restore(args) => {
            let (record, archived) = workspace.restore(&args.id, None)?;
            let verb = if record.before.is_some() { "Restored" } else { "Removed" };
            Ok(written(&record, verb, &archived))
        }
    });
    print::conclude(output.format, printout)
}

pub fn proposals(ReviewArgs { command, place }: ReviewArgs<ProposalsCommand>) -> u8 {
    let output = match &command {
        ProposalsCommand::List(output) => output,
        ProposalsCommand::Show(args) | ProposalsCommand::Apply(args) | ProposalsCommand::Reject(args) => &args.output,
    };
    let printout = place.with_workspace(|workspace| match &command {
        ProposalsCommand::List(_) => {
            let rows = readable(workspace.records.proposals.list())
                .iter()
                .map(|record| proposal_row(workspace, record))
                .collect();
            Ok(list(workspace, "proposals", rows))
        }
        ProposalsCommand::Show(args) => {
            let StoredFile { record, before, after } = workspace.records.proposals.get(&args.id)?;
            let row = proposal_row(workspace, &record);
            let diff = workspace.diff(&record.path, before.as_deref(), after.as_deref());
            let text = format!("{}\n{}", row.text, visible_diff(&diff, "It changes nothing."));
            Ok(Printout { json: with_diff(row.json, &diff), text })
        }
        ProposalsCommand::Apply(args) => {
            let (record, archived) = workspace.apply(&args.id, None)?;
            Ok(written(&record, "Wrote", &archived))
        }
        ProposalsCommand::Reject(args) => {
            let id = &args.id;
            workspace.reject(id, None)?;
            Ok(Printout { json: json!({"ok": true, "id": id}), text: format!("Rejected the proposal {id}.") })
        }
    });
    print::conclude(output.format, printout)
}

/// Lists the archived versions of one file, or of those in one directory.
fn list_versions(workspace: &Workspace, path: &str) -> Result<Printout, Problem> {
    let within = workspace.recorded_name(path)?;
    let mut rows = Vec::new();
    for record in readable(workspace.records.history.list()) {
        if Path::new(&record.path).starts_with(&within) {
            let size = record.before.as_ref().map_or("absent".into(), |content| format!("{} bytes", content.bytes));
            rows.push(Printout { json: json!(record), text: line(&record, &size) });
        }
    }
    Ok(list(workspace, "history", rows))
}

/// The records that can be read. Each of the others gets a note.
fn readable(listed: impl IntoIterator<Item = Result<FileRecord, Problem>>) -> Vec<FileRecord> {
    let mut records = Vec::new();
    for record in listed {
        match record {
            Ok(record) => records.push(record),
            Err(problem) => print::note(&problem.to_string()),
        }
    }
    records
}

fn proposal_row(workspace: &Workspace, record: &FileRecord) -> Printout {
    let is_stale = workspace.is_stale(record);
    let mut json = json!(record);
    json["stale"] = is_stale.into();
    Printout { json, text: line(record, if is_stale { "stale" } else { "pending" }) }
}

fn line(FileRecord { id, at, cause, path, .. }: &FileRecord, state: &str) -> String {
    printable(&format!("{id:>4}  {at}  {cause:20}  {state:>14}  {path}"))
}

/// Joins rows into a list, which in JSON stands under `key`.
fn list(workspace: &Workspace, key: &str, rows: Vec<Printout>) -> Printout {
    let (values, lines): (Vec<_>, Vec<_>) = rows.into_iter().map(|row| (row.json, row.text)).unzip();
    let text = if lines.is_empty() {
        printable(&format!("Nothing is in the {key} of the workspace {}.", workspace.root().display()))
    } else {
        lines.join("\n")
    };
    Printout { json: json!({"ok": true, key: values}), text }
}

fn with_diff(mut record: Value, diff: &str) -> Value {
    record["ok"] = true.into();
    record["diff"] = diff.into();
    record
}

/// What is printed after a file has been changed. `archived` is the id of the version that was replaced.
fn written(FileRecord { id, path, .. }: &FileRecord, verb: &str, archived: &str) -> Printout {
    Printout {
        json: json!({"ok": true, "id": id, "path": path, "archived": archived}),
        text: format!("{verb} {}. `touba history restore {archived}` undoes this.", printable(path)),
    }
}
