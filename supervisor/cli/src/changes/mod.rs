//! `touba changes` and `touba undo`.

pub mod args;
mod show;

use std::path::{Component, PathBuf};
use std::time::Duration;

use serde_json::json;
use touba_base::Result;
use touba_base::paths::{parent, real_so_far};
use touba_base::text::printable;
use touba_base::units::rough_size;
use touba_tools::changes::{changes_named, undo_on_the_record};
use touba_workspace::changes::{self, ChangeLog, ChangeSummary, Pruning, Remark, UndoRequest, Undone};

use self::args::{ChangesArgs, ChangesCommand, PlaceArgs, PruneArgs, UndoArgs};
use crate::print::{self, Format, Printout};
use crate::process::working_directory;
use crate::status;

/// So many paths that an undo has left are named in text.
const MAX_REMARKS: usize = 50;

pub fn changes(ChangesArgs { command, place }: ChangesArgs) -> u8 {
    let (output, printout) = match &command {
        ChangesCommand::List(output) => (output, place.open().and_then(|log| show::list(&log))),
        ChangesCommand::Show { id, paths, output } => {
            (output, place.paths(paths).and_then(|paths| show::change(&place.open()?, id.as_deref(), &paths)))
        }
        ChangesCommand::Prune(args) => (&args.output, prune(&place, args)),
    };
    print::conclude(output.format, printout)
}

pub fn undo(args: UndoArgs) -> u8 {
    let undone = match attempt_undo(&args) {
        Ok(undone) => undone,
        Err(problem) => return print::failure(args.output.format, &problem),
    };
    let status = if undone.failed.is_empty() { status::DONE } else { status::FAILED };
    if args.output.format == Format::Json {
        let mut json = json!(undone);
        json["ok"] = undone.failed.is_empty().into();
        return print::json(&json, status);
    }
    print::result(&describe(&undone), status)
}

/// Says on one line what a command has changed, and how to undo it.
pub fn remark_on(summary: &ChangeSummary) -> Option<String> {
    let id = summary.id.as_ref()?;
    let has_copies = [&summary.added, &summary.changed, &summary.removed].iter().any(|group| group.count > 0);
    Some(match &summary.first_id {
        _ if !has_copies => format!("Change {id}: {summary}. No copy is kept of that."),
        Some(first) => format!("Changes {first} to {id}: {summary}. `touba undo --since {first}` puts all back."),
        None => format!("Change {id}: {summary}. `touba undo {id}` puts that back."),
    })
}

impl PlaceArgs {
    /// The workspace's real path. It may have been removed, and its changes can still be read.
    fn directory(&self) -> Result<PathBuf> {
        let path = match &self.workspace {
            Some(path) if path.is_absolute() => path.clone(),
            path => working_directory()?.join(path.clone().unwrap_or_default()),
        };
        Ok(real_so_far(&path))
    }

    fn open(&self) -> Result<ChangeLog> {
        let directory = self.directory()?;
        let log = ChangeLog::open(&directory)?;
        if log.workspace != directory {
            print::note(&format!("These are the changes of commands that ran in {}.", log.workspace.display()));
        }
        Ok(log)
    }

    /// Gives the paths as the records have them. A link in the workspace is not followed, since a command may have made it.
    fn paths(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let directory = self.directory()?;
        let recorded = |path: &PathBuf| {
            let mut plain = directory.clone();
            for component in path.components() {
                match component {
                    Component::ParentDir => drop(plain.pop()),
                    Component::CurDir => {}
                    other => plain.push(other),
                }
            }
            match plain.file_name() {
                Some(name) if !plain.starts_with(&directory) => real_so_far(parent(&plain)).join(name),
                _ => plain,
            }
        };
        Ok(paths.iter().map(recorded).collect())
    }
}

fn attempt_undo(args: &UndoArgs) -> Result<Undone> {
    let request = UndoRequest {
        id: args.id.clone().or(args.since.clone()),
        includes_later: args.since.is_some(),
        paths: args.place.paths(&args.paths)?,
        is_forced: args.force,
    };
    let (undone, journals_problem) = undo_on_the_record(&args.place.open()?, &request);
    print::notes(journals_problem);
    undone
}

fn describe(Undone { undid, changes, finished, left, failed }: &Undone) -> String {
    let verb = if *finished { "Finished the interrupted undo of" } else { "Undid" };
    let id = changes.id.as_deref().unwrap_or_default();
    let named = changes_named(undid);
    let groups = [&changes.added, &changes.changed, &changes.removed, &changes.left_out];
    let mut lines = vec![match groups.iter().any(|group| group.count > 0) {
        true => format!("{verb} {named}: {changes}. `touba undo {id}` undoes this."),
        false if left.is_empty() && failed.is_empty() => format!("The files are already as they were before {named}."),
        false => format!("Nothing of {named} could be put back."),
    }];
    for (title, remarks) in [("Not put back", left), ("Failed", failed)] {
        lines.extend(
            remarks.iter().take(MAX_REMARKS).map(|Remark { path, reason }| format!("{title}: {path}: {reason}.")),
        );
        if remarks.len() > MAX_REMARKS {
            lines
                .push(format!("{title}: {} more paths. `touba changes show` names them.", remarks.len() - MAX_REMARKS));
        }
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn prune(place: &PlaceArgs, args: &PruneArgs) -> Result<Printout> {
    let directory = place.directory()?;
    let pruned = changes::prune(Pruning {
        workspace: (!args.snapshots).then_some(&directory),
        age: if args.all { Some(Duration::ZERO) } else { args.older_than.map(Duration::from_millis) },
        includes_old_history: args.old_history,
    })?;
    let [freed, size] = [pruned.freed_bytes, pruned.bytes].map(rough_size);
    let text = format!("Records dropped: {}. That freed {freed}, and the store now takes {size}.", pruned.dropped);
    let mut json = json!(pruned);
    json["ok"] = true.into();
    Ok(Printout { json, text })
}
