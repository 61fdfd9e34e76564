//! `touba history` and `touba proposals`.

use serde_json::{Value, json};
use touba_base::text::printable;
use touba_records::Problem;
use touba_tools::Desk;
use touba_workspace::{FileRecord, Shelf, Stored};

use super::args::{History, Numbered, Proposals, Review};
use crate::print;
use crate::runs::conclude;

/// As JSON, and as text.
type Shown = Result<(Value, String), Problem>;

pub fn history(Review { command, place }: Review<History>) -> u8 {
    let (History::List { output, .. }
    | History::Diff(Numbered { output, .. })
    | History::Restore(Numbered { output, .. })) = &command;
    let shown = place.with_desk(|desk| match &command {
        History::List { path, .. } => {
            let within = desk.recorded_name(path.as_deref().unwrap_or("."))?;
            let records =
                readable(&desk.records.history).filter(|it| std::path::Path::new(&it.path).starts_with(&within));
            let size = |record: &FileRecord| {
                record.before.as_ref().map_or("absent".into(), |it| format!("{} bytes", it.bytes))
            };
            list(desk, "history", records.map(|record| (json!(record), line(&record, &size(&record)))))
        }
        History::Diff(Numbered { id, .. }) => {
            let Stored { record, before, .. } = desk.records.history.get(id)?;
            let diff = desk.diff(&record.path, before.as_deref(), desk.current(&record)?.as_deref());
            Ok((with(json!(record), "diff", &diff), visible(&diff, "The file is as it was then.")))
        }
        History::Restore(Numbered { id, .. }) => {
            let (record, archived) = desk.restore(id, None)?;
            written(&record, if record.before.is_some() { "Restored" } else { "Removed" }, &archived)
        }
    });
    conclude(output.format, shown)
}

pub fn proposals(Review { command, place }: Review<Proposals>) -> u8 {
    let output = match &command {
        Proposals::List(output) => output,
        Proposals::Show(it) | Proposals::Apply(it) | Proposals::Reject(it) => &it.output,
    };
    let shown = place.with_desk(|desk| match &command {
        Proposals::List(_) => {
            let records = readable(&desk.records.proposals);
            list(desk, "proposals", records.map(|record| proposal(desk, &record)))
        }
        Proposals::Show(Numbered { id, .. }) => {
            let Stored { record, before, after } = desk.records.proposals.get(id)?;
            let ((value, line), diff) =
                (proposal(desk, &record), desk.diff(&record.path, before.as_deref(), after.as_deref()));
            Ok((with(value, "diff", &diff), format!("{line}\n{}", visible(&diff, "It changes nothing."))))
        }
        Proposals::Apply(Numbered { id, .. }) => {
            let (record, archived) = desk.apply(id, None)?;
            written(&record, "Wrote", &archived)
        }
        Proposals::Reject(Numbered { id, .. }) => {
            desk.reject(id, None).map(|()| (json!({"ok": true, "id": id}), format!("Rejected the proposal {id}.")))
        }
    });
    conclude(output.format, shown)
}

fn readable(shelf: &Shelf) -> impl Iterator<Item = FileRecord> {
    shelf.list().filter_map(|record| record.inspect_err(|problem| print::note(&problem.to_string())).ok())
}

fn proposal(desk: &Desk, record: &FileRecord) -> (Value, String) {
    let (is_stale, mut value) = (desk.is_stale(record), json!(record));
    value["stale"] = is_stale.into();
    (value, line(record, if is_stale { "stale" } else { "pending" }))
}

fn line(FileRecord { id, at, cause, path, .. }: &FileRecord, state: &str) -> String {
    printable(&format!("{id:>4}  {at}  {cause:20}  {state:>14}  {path}"))
}

fn list(desk: &Desk, key: &str, rows: impl Iterator<Item = (Value, String)>) -> Shown {
    let (values, lines): (Vec<_>, Vec<_>) = rows.unzip();
    let if_empty = printable(&format!("Nothing is in the {key} of the workspace {}.", desk.root().display()));
    Ok((json!({"ok": true, key: values}), if lines.is_empty() { if_empty } else { lines.join("\n") }))
}

fn with(mut value: Value, key: &str, text: &str) -> Value {
    (value["ok"], value[key]) = (true.into(), text.into());
    value
}

fn written(FileRecord { id, path, .. }: &FileRecord, verb: &str, archived: &str) -> Shown {
    let text = format!("{verb} {}. `touba history restore {archived}` undoes this.", printable(path));
    Ok((json!({"ok": true, "id": id, "path": path, "archived": archived}), text))
}

/// A person decides by this, so nothing in it may steer the terminal or go unseen.
fn visible(diff: &str, if_empty: &str) -> String {
    let show = |c: char| match c {
        '\t' | '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    let lines: Vec<String> = diff.split_terminator('\n').map(|line| line.chars().map(show).collect()).collect();
    if lines.is_empty() { if_empty.into() } else { lines.join("\n") }
}
