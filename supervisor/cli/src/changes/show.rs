//! Changes as text and as JSON.

use std::path::PathBuf;

use serde_json::json;
use touba_base::Result;
use touba_base::text::printable;
use touba_base::units::rough_size;
use touba_tools::unified_diff;
use touba_workspace::changes::{ChangeLog, ChangeRecord, ChangedPath, Kind, PathKind, PathVersion, ShownChange, Texts};

use crate::print::{self, Printout, visible_diff};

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
        printable(&format!("{id:>4}  {at}  {command}  ({})", facts_of(record)))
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
    let (mut diff, mut hidden) = (String::new(), 0);
    if !shown.missing_secrets.is_empty() {
        let names = shown.missing_secrets.join(" and ");
        print::note(&format!("Its files may hold a secret that is no longer known. Set {names} to see them."));
    }
    for path in &shown.paths {
        if path.is_gits && paths.is_empty() && !path.path.ends_with(".git/") && left_out(path).is_none() {
            hidden += 1;
            continue;
        }
        let texts = if diff.len() < MAX_DIFF_BYTES { log.texts(path)? } else { None };
        diff += &format!("{}\n", printable(&headline(path)));
        diff += &body(path, texts, &shown);
    }

    let record = &shown.record;
    let mut lines = vec![printable(&format!("Change {}, at {}: {}", record.id, record.at, command_of(record)))];
    lines.extend([facts_of(record), String::new(), visible_diff(&diff, "")]);
    if hidden > 0 {
        lines.push(format!("{hidden} of git's own paths changed too. --path .git shows them."));
    }
    let mut json = json!(record);
    (json["ok"], json["paths"], json["diff"]) = (true.into(), json!(shown.paths), diff.into());
    Ok(Printout { json, text: lines.join("\n").trim_end().into() })
}

pub fn changes_named(ids: &[String]) -> String {
    match ids {
        [first, .., last] => format!("changes {first} to {last}"),
        _ => format!("change {}", ids.concat()),
    }
}

fn command_of(record: &ChangeRecord) -> String {
    if record.kind == Kind::Undo {
        return format!("undo of {}", changes_named(&record.undoes));
    }
    let is_plain = |word: &str| {
        word.starts_with('(') && record.command.len() == 1
            || !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@%+,".contains(c))
    };
    let quoted =
        |word: &String| if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) };
    record.command.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

fn facts_of(record: &ChangeRecord) -> String {
    let counts = [
        (record.added, "added"),
        (record.changed, "changed"),
        (record.removed, "removed"),
        (record.left_out, "left out"),
    ];
    let states = [
        (record.undone, "undone"),
        (record.unfinished, "unfinished: run `touba undo`"),
        (record.interrupted, "interrupted: Touba was killed"),
        (record.overlapped, "overlapped another command"),
    ];
    let mut facts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, verb)| format!("{count} {verb}")).collect();
    facts.extend(states.iter().filter(|(holds, _)| *holds).map(|(_, state)| state.to_string()));
    if facts.is_empty() { "nothing changed".into() } else { facts.join(", ") }
}

fn left_out(path: &ChangedPath) -> Option<&'static str> {
    [path.before, path.after].iter().flatten().find_map(|version| version.left_out).map(|omission| omission.reason())
}

/// Says what became of a path, but for its bytes.
fn headline(path: &ChangedPath) -> String {
    let describe = |version: PathVersion| match version.kind {
        PathKind::File => format!("file, {}, mode {:o}", rough_size(version.bytes), version.mode),
        PathKind::Directory => format!("directory, mode {:o}", version.mode),
        PathKind::Link => "link".into(),
        PathKind::Other => "special file".into(),
    };
    let (verb, detail) = match (path.before, path.after) {
        (Some(before), Some(after)) if before.kind != after.kind => {
            ("changed", format!("{} -> {}", describe(before), describe(after)))
        }
        (Some(before), Some(after)) if before.mode != after.mode => {
            ("changed", format!("mode {:o} -> {:o}", before.mode, after.mode))
        }
        (Some(_), Some(after)) => ("changed", describe(after)),
        (Some(before), None) => ("removed", describe(before)),
        (None, after) => ("added", after.map(describe).unwrap_or_default()),
    };
    match left_out(path) {
        Some(reason) => format!("{verb} {} ({detail}; no copy is kept, because {reason})", path.path),
        None => format!("{verb} {} ({detail})", path.path),
    }
}

/// Gives the diff of a file's bytes, or of a link's target.
fn body(path: &ChangedPath, texts: Option<Texts>, shown: &ShownChange) -> String {
    let Some(Texts { before, after }) = texts else { return String::new() };
    let as_text = |bytes: Option<Vec<u8>>, version: Option<PathVersion>| match version {
        Some(PathVersion { kind: PathKind::Link, .. }) => {
            bytes.map(|target| [b"link to ", &target[..], b"\n"].concat())
        }
        _ => bytes,
    };
    let (before, after) = (as_text(before, path.before), as_text(after, path.after));
    unified_diff(&path.path, before.as_deref(), after.as_deref(), &shown.redactor)
}
