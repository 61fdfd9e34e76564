//! The routes for a project's files, their history and proposals. These are the records that `touba history` shows.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{Result, ToolCode};
use touba_tools::{DirectoryListing, Document, Saved, Workspace, proposal_version, restore_version};
use touba_workspace::{FileRecord, StoredFile};

use super::routes::Nothing;
use super::{DONE, Done, Limit, Page, ProjectPath};
use crate::database::{CommandFilter, StoredCommand};
use crate::request::CommandKind;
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
    pub project: String,
    pub id: String,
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
    /// For a proposal of the author's, what it was told to do.
    instruction: Option<String>,
    /// For a proposal of the author's, what it says that it did.
    summary: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ListedProposal {
    #[serde(flatten)]
    record: FileRecord,
    /// Its file has changed since, so it cannot be applied.
    stale: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Draft {
    path: String,
    content: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct DraftDiff {
    /// A unified diff from the file to the text.
    diff: String,
    /// The version of the file that was compared, which is null if there is none.
    version: Option<String>,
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

pub(super) fn compare(studio: &Arc<Studio>, ProjectPath { project }: ProjectPath, draft: Draft) -> Result<DraftDiff> {
    let workspace = workspace(studio, &project)?;
    let theirs = match workspace.open(&draft.path) {
        Err(problem) if problem.is(ToolCode::FileNotFound) => None,
        opened => Some(opened?),
    };
    // Both sides are compared as the editor shows them, so the diff cannot confirm a guess at a secret.
    let shown = theirs.as_ref().map(|theirs| studio.settings.redactor.text(&theirs.content));
    let diff = workspace.diff(&draft.path, shown.as_ref().map(String::as_bytes), Some(draft.content.as_bytes()));
    Ok(DraftDiff { diff, version: theirs.map(|theirs| theirs.version) })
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
) -> Result<Page<ListedProposal>> {
    let workspace = workspace(studio, &project)?;
    let Page { items, next } = page(&workspace, workspace.records.proposals.list().collect(), selection)?;
    let listed = |record| ListedProposal { stale: workspace.is_stale(&record), record };
    Ok(Page { items: items.into_iter().map(listed).collect(), next })
}

pub(super) fn version(studio: &Arc<Studio>, RecordPath { project, id }: RecordPath, _: Nothing) -> Result<Comparison> {
    let workspace = workspace(studio, &project)?;
    let StoredFile { record, before, .. } = workspace.records.history.get(&id)?;
    let on_disk = workspace.current(&record)?;
    Ok(Comparison {
        diff: workspace.diff(&record.path, on_disk.as_deref(), before.as_deref()),
        stale: false,
        version: restore_version(&record, on_disk.as_deref()),
        instruction: None,
        summary: None,
        record,
    })
}

pub(super) fn proposal(studio: &Arc<Studio>, RecordPath { project, id }: RecordPath, _: Nothing) -> Result<Comparison> {
    let project = studio.project(&project)?;
    let workspace = studio.workspace(&project)?;
    let StoredFile { record, before, after } = workspace.records.proposals.get(&id)?;
    let asked = CommandFilter {
        project: Some(project.row.id),
        command: Some(CommandKind::Author),
        limit: 1000,
        ..CommandFilter::default()
    };
    let has_made_it = |command: &StoredCommand| {
        let proposals = command.metadata.get("proposals").and_then(|ids| ids.as_array());
        record.cause == "author" && proposals.is_some_and(|ids| ids.iter().any(|made| *made == *id))
    };
    let metadata = studio.commands(&asked)?.into_iter().find(has_made_it).map(|command| command.metadata);
    let text_of = |key: &str| Some(metadata.as_ref()?.get(key)?.as_str()?.to_owned());
    Ok(Comparison {
        diff: workspace.diff(&record.path, before.as_deref(), after.as_deref()),
        stale: workspace.is_stale(&record),
        version: proposal_version(&record),
        instruction: text_of("instruction"),
        summary: text_of("summary"),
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
