//! The routes for a project's files, their history and proposals. These are the records that `touba history` shows.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::Result;
use touba_tools::{DirectoryListing, Document, Saved, Workspace, proposal_version, restore_version};
use touba_workspace::{FileRecord, StoredFile};

use super::routes::Nothing;
use super::{DONE, Done, Limit, Page, ProjectPath};
use crate::studio::Studio;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FileQuery {
    /// A path from the project's directory, which itself is `.`.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Save {
    path: String,
    /// The file's new text, of up to 1 MiB.
    content: String,
    /// The version of the file as it was opened. It is null for a new file.
    version: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Removal {
    path: String,
    /// The version of the file as it was opened.
    version: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct RecordPath {
    project: String,
    id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordSelection {
    /// Keeps the list to this file or directory.
    path: Option<String>,
    before: Option<u64>,
    #[serde(default)]
    limit: Limit,
}

/// A record, with the change that it stands for.
#[derive(Serialize, JsonSchema)]
pub(super) struct Comparison {
    #[serde(flatten)]
    record: FileRecord,
    /// A unified diff of what a restore or an apply would do.
    diff: String,
    /// Whether it is a proposal whose file has changed since, and which cannot be applied.
    stale: bool,
    /// Identifies this diff. For an archived version, that includes the file as it is on the disk now.
    version: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Shown")]
pub(super) struct ShownVersion {
    /// The version of the comparison that was read. If that has changed, nothing is done. Without the key, this is
    /// not checked.
    version: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Written")]
pub(super) struct FileWritten {
    path: String,
    /// The id, in the history, of the version that was replaced.
    archived: String,
}

fn workspace(studio: &Studio, slug: &str) -> Result<Workspace> {
    studio.workspace(&studio.project(slug)?)
}

/// Changes a project's files, while no command is at work on them.
fn change<T>(studio: &Studio, slug: &str, work: impl FnOnce(&Workspace) -> Result<T>) -> Result<T> {
    let project = studio.project(slug)?;
    let _turn = studio.turn_to_edit(project.row.id)?;
    let workspace = studio.workspace(&project)?;
    let result = work(&workspace);
    workspace.close();
    result
}

pub(super) fn list(
    studio: &Arc<Studio>,
    ProjectPath { project }: ProjectPath,
    FileQuery { path }: FileQuery,
) -> Result<DirectoryListing> {
    workspace(studio, &project)?.list(&path)
}

pub(super) fn open(
    studio: &Arc<Studio>,
    ProjectPath { project }: ProjectPath,
    FileQuery { path }: FileQuery,
) -> Result<Document> {
    workspace(studio, &project)?.open(&path)
}

pub(super) fn save(studio: &Arc<Studio>, ProjectPath { project }: ProjectPath, save: Save) -> Result<Saved> {
    change(studio, &project, |workspace| workspace.save(&save.path, Some(&save.content), save.version.as_deref()))
}

pub(super) fn remove(studio: &Arc<Studio>, ProjectPath { project }: ProjectPath, removal: Removal) -> Result<Saved> {
    change(studio, &project, |workspace| workspace.save(&removal.path, None, Some(&removal.version)))
}

/// Gives a page of records, which come oldest first, with the newest first. A record that is damaged does not hide the others.
fn page(
    workspace: &Workspace,
    records: Vec<Result<FileRecord>>,
    RecordSelection { path, before, limit: Limit(limit) }: RecordSelection,
) -> Result<Page<FileRecord>> {
    let within = workspace.recorded_name(path.as_deref().unwrap_or("."))?;
    let is_earlier =
        |record: &FileRecord| before.is_none_or(|before| record.id.parse().is_ok_and(|id: u64| id < before));
    let chosen = records
        .into_iter()
        .rev()
        .flatten()
        .filter(is_earlier)
        .filter(|record| Path::new(&record.path).starts_with(&within));
    Ok(Page::of(chosen.take(limit as usize + 1).collect(), limit, |record| record.id.clone()))
}

pub(super) fn history(
    studio: &Arc<Studio>,
    ProjectPath { project }: ProjectPath,
    selection: RecordSelection,
) -> Result<Page<FileRecord>> {
    workspace(studio, &project).and_then(|workspace| page(&workspace, workspace.records.history.list(), selection))
}

pub(super) fn proposals(
    studio: &Arc<Studio>,
    ProjectPath { project }: ProjectPath,
    selection: RecordSelection,
) -> Result<Page<FileRecord>> {
    workspace(studio, &project)
        .and_then(|workspace| page(&workspace, workspace.records.proposals.list().collect(), selection))
}

pub(super) fn version(studio: &Arc<Studio>, RecordPath { project, id }: RecordPath, _: Nothing) -> Result<Comparison> {
    let workspace = workspace(studio, &project)?;
    let StoredFile { record, before, .. } = workspace.records.history.get(&id)?;
    let on_disk = workspace.current(&record)?;
    Ok(Comparison {
        diff: workspace.diff(&record.path, on_disk.as_deref(), before.as_deref()),
        stale: false,
        version: restore_version(&record, on_disk.as_deref()),
        record,
    })
}

pub(super) fn proposal(studio: &Arc<Studio>, RecordPath { project, id }: RecordPath, _: Nothing) -> Result<Comparison> {
    let workspace = workspace(studio, &project)?;
    let StoredFile { record, before, after } = workspace.records.proposals.get(&id)?;
    Ok(Comparison {
        diff: workspace.diff(&record.path, before.as_deref(), after.as_deref()),
        stale: workspace.is_stale(&record),
        version: proposal_version(&record),
        record,
    })
}

fn written((record, archived): (FileRecord, String)) -> FileWritten {
    FileWritten { path: record.path, archived }
}

pub(super) fn restore(
    studio: &Arc<Studio>,
    RecordPath { project, id }: RecordPath,
    shown: ShownVersion,
) -> Result<FileWritten> {
    change(studio, &project, |workspace| workspace.restore(&id, shown.version.as_deref())).map(written)
}

pub(super) fn apply(
    studio: &Arc<Studio>,
    RecordPath { project, id }: RecordPath,
    shown: ShownVersion,
) -> Result<FileWritten> {
    change(studio, &project, |workspace| workspace.apply(&id, shown.version.as_deref())).map(written)
}

pub(super) fn reject(
    studio: &Arc<Studio>,
    RecordPath { project, id }: RecordPath,
    shown: ShownVersion,
) -> Result<Done> {
    let workspace = workspace(studio, &project)?;
    let rejected = workspace.reject(&id, shown.version.as_deref());
    workspace.close();
    rejected.map(|()| DONE)
}
