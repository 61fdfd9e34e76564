//! A workspace's recorded changes, for a person: in words, as a diff, and undone on the record.

use std::time::Instant;

use touba_base::text::printable;
use touba_base::units::rough_size;
use touba_base::{Problem, Result, WorkspaceCode};
use touba_records::Person;
use touba_workspace::changes::{
    ChangeLog, ChangeRecord, ChangedPath, Kind, PathKind, PathVersion, ShownChange, Texts, UndoRequest, Undone,
};
use touba_workspace::{ToolCall, ToolEnd, ToolEvent, WorkspaceRecords};

use crate::diff::unified_diff;

/// What a change did, from old to new.
pub struct ChangeDiff {
    pub text: String,
    /// How many of git's own paths are left out of it.
    pub hidden: u64,
}

/// Gives a line for each path of a change, with its diff. Once those take `max_bytes`, the other paths are only named.
pub fn diff_of(log: &ChangeLog, shown: &ShownChange, shows_gits: bool, max_bytes: usize) -> Result<ChangeDiff> {
    let mut diff = ChangeDiff { text: String::new(), hidden: 0 };
    for path in &shown.paths {
        if path.is_gits && !shows_gits && !path.path.ends_with(".git/") && left_out(path).is_none() {
            diff.hidden += 1;
            continue;
        }
        let texts = if diff.text.len() < max_bytes { log.texts(path)? } else { None };
        diff.text += &format!("{}\n", printable(&headline(path)));
        diff.text += &body(path, texts, shown);
    }
    Ok(diff)
}

/// Undoes a change. A workspace of the agent tools has a journal, which lists every decision of a person's. If that is
/// damaged, the files are put back all the same, and its problem is given too.
pub fn undo_on_the_record(log: &ChangeLog, request: &UndoRequest) -> (Result<Undone>, Option<Problem>) {
    let records =
        WorkspaceRecords::of(&log.workspace).ok().filter(|records| records.directory.join("journal").is_dir());
    let Some(WorkspaceRecords { journal, .. }) = records else { return (log.undo(request), None) };
    let subject = request.id.clone().filter(|id| id.parse::<u64>().is_ok());
    let call = ToolCall { tool: "undo".into(), subject, by: Some(Person::current()) };
    let (started, began) = (journal.record(ToolEvent::CallStarted(call.clone()), 0), Instant::now());
    let result = log.undo(request);
    let end = match &result {
        Ok(Undone { changes, failed, .. }) => {
            let error = (!failed.is_empty()).then_some(WorkspaceCode::StorageFailed.into());
            ToolEnd { changes: Vec::from_iter(changes.id.clone()), error, ..ToolEnd::default() }
        }
        Err(problem) => ToolEnd { error: Some(problem.code.clone()), ..ToolEnd::default() },
    };
    let recorded = started.and_then(|started| {
        journal.record(
            ToolEvent::CallFinished { call, started: Some(started), end },
            began.elapsed().as_millis() as u64,
        )?;
        journal.sync()
    });
    (result, recorded.err())
}

pub fn changes_named(ids: &[String]) -> String {
    match ids {
        [first, .., last] => format!("changes {first} to {last}"),
        _ => format!("change {}", ids.concat()),
    }
}

/// Gives a change's command as a shell would take it.
pub fn command_of(record: &ChangeRecord) -> String {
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

/// Says how many paths a change has, and what state it is in. `unfinished` words the state of an undo that was killed.
pub fn facts_of(record: &ChangeRecord, unfinished: &str) -> String {
    let counts = [
        (record.added, "added"),
        (record.changed, "changed"),
        (record.removed, "removed"),
        (record.left_out, "left out"),
    ];
    let states = [
        (record.undone, "undone"),
        (record.unfinished, unfinished),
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
