//! The routes for what commands, saves and agents have changed. These are the records that `touba changes` shows.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{Result, StudioCode, WorkspaceCode};
use touba_tools::changes::{command_of, diff_of, facts_of, undo_on_the_record};
use touba_workspace::changes::{ChangeLog, ChangeRecord, Remark, UndoRequest};

use super::files::RecordPath;
use super::routes::Nothing;
use super::{Limit, Page, ProjectPath};
use crate::projects::CheckedProject;
use crate::studio::Studio;

/// Once the diffs of a change take so much, its other paths are only named.
const MAX_DIFF_BYTES: usize = 1 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ChangeSelection {
    before: Option<u64>,
    #[serde(default)]
    limit: Limit,
}

/// What one command, one save or one undo did to the files.
#[derive(Serialize, JsonSchema)]
pub(super) struct RecordedChange {
    id: String,
    /// When it ended.
    at: String,
    /// Its command, or the kind of write and its path.
    title: String,
    /// How many paths it has added, changed and removed, in words.
    summary: String,
    undone: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ChangeWithDiff {
    #[serde(flatten)]
    change: RecordedChange,
    /// A line for each path, and its unified diff from old to new.
    diff: String,
    /// What the diff leaves out, and why.
    notes: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Undo {
    /// Overwrite what has been changed since. Without this, such a conflict changes nothing.
    #[serde(default)]
    force: bool,
    /// The change's `at`, as it was shown. Without it, this is not checked.
    version: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Undid {
    /// The ids of the changes that were undone. If an earlier undo was killed, these are that one's.
    undid: Vec<String>,
    /// The paths that were not put back.
    left: Vec<Remark>,
    /// What else the operator should know.
    notes: Vec<String>,
}

/// The part of a change that Studio may show and undo. A command at a terminal may have written elsewhere too.
struct Reach {
    /// The directories to keep to. There are none if all of the change is within reach.
    directories: Vec<PathBuf>,
    /// Says what is left out, if anything is.
    note: Option<String>,
}

impl RecordedChange {
    fn of(record: &ChangeRecord) -> Self {
        let ChangeRecord { id, at, undone, .. } = record;
        let summary = facts_of(record, "unfinished");
        Self { id: id.clone(), at: at.clone(), title: command_of(record), summary, undone: *undone }
    }
}

impl Reach {
    fn of(studio: &Studio, project: &CheckedProject, log: &ChangeLog, id: &str) -> Result<Self> {
        let paths = log.real_paths(id)?;
        let mut directories = [std::slice::from_ref(&project.root), &studio.settings.allowance.paths].concat();
        directories.retain(|directory| paths.iter().any(|path| path.starts_with(directory)));
        let outside = paths.iter().filter(|path| !directories.iter().any(|it| path.starts_with(it))).count();
        if outside == 0 {
            return Ok(Self { directories: Vec::new(), note: None });
        }
        let hint = "To reach those, use `touba undo` in a terminal, or start Studio with `--allow-path` for them.";
        if directories.is_empty() {
            return Err(StudioCode::RightNotAllowed.because("this change's paths all lie outside the project", hint));
        }
        Ok(Self {
            directories,
            note: Some(format!("Paths outside the project are left out ({outside} in all). {hint}")),
        })
    }
}

pub(super) fn list(
    studio: &Arc<Studio>,
    ProjectPath { project }: ProjectPath,
    ChangeSelection { before, limit: Limit(limit) }: ChangeSelection,
) -> Result<Page<RecordedChange>> {
    let records = ChangeLog::of_its_own(&studio.project(&project)?.root)?.list()?;
    let is_earlier =
        |record: &&ChangeRecord| before.is_none_or(|before| record.id.parse().is_ok_and(|id: u64| id < before));
    let chosen = records.iter().rev().filter(is_earlier).take(limit as usize + 1);
    Ok(Page::of(chosen.map(RecordedChange::of).collect(), limit, |change| change.id.clone()))
}

pub(super) fn show(studio: &Arc<Studio>, RecordPath { project, id }: RecordPath, _: Nothing) -> Result<ChangeWithDiff> {
    let project = studio.project(&project)?;
    let log = ChangeLog::of_its_own(&project.root)?;
    let reach = Reach::of(studio, &project, &log, &id)?;
    let mut shown = log.show(Some(&id), &reach.directories)?;
    let mut notes = Vec::from_iter(reach.note);
    if !shown.missing_secrets.is_empty() {
        let names = shown.missing_secrets.join(" and ");
        notes.push(format!(
            "Its files may hold a secret that is not known here. Start Studio with {names} set to see them."
        ));
    }
    // A hunk may begin inside a secret, so Studio's own are taken out before the diff is cut.
    shown.redactor = shown.redactor.joined(&studio.settings.redactor);
    let shows_gits = false;
    let diff = diff_of(&log, &shown, shows_gits, MAX_DIFF_BYTES)?;
    if diff.hidden > 0 {
        notes.push(format!("{} of git's own paths changed too.", diff.hidden));
    }
    Ok(ChangeWithDiff { change: RecordedChange::of(&shown.record), diff: diff.text, notes })
}

pub(super) fn undo(studio: &Arc<Studio>, RecordPath { project, id }: RecordPath, undo: Undo) -> Result<Undid> {
    let project = studio.project(&project)?;
    let _turn = studio.turn_to_edit(project.row.id)?;
    let log = ChangeLog::of_its_own(&project.root)?;
    if let Some(shown) = undo.version
        && !log.list()?.iter().any(|record| record.id == id && record.at == shown)
    {
        return Err(WorkspaceCode::RecordNotFound.because("the change that was shown is gone", "Nothing was undone."));
    }
    let reach = Reach::of(studio, &project, &log, &id)?;
    let request = UndoRequest { id: Some(id), paths: reach.directories, is_forced: undo.force, includes_later: false };
    let (undone, journals_problem) = undo_on_the_record(&log, &request);
    let undone = undone?;
    let mut notes = Vec::from_iter(reach.note);
    notes.extend(journals_problem.map(|problem| format!("The journal could not record this: {}.", problem.message)));
    Ok(Undid { undid: undone.undid, left: undone.left.into_iter().chain(undone.failed).collect(), notes })
}
