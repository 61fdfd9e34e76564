//! The routes for a project's files, their history and proposals. These are the records that `touba history` shows.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::Result;
use touba_tools::{Desk, Document, Listing, Saved, proposal_version, restore_version};
use touba_workspace::{FileRecord, FileStore, StoredFile};

use super::routes::Nothing;
use super::{DONE, Done, InProject, Limit, Page};
use crate::studio::Studio;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Named {
    /// From the project's directory, which itself is `.`.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Save {
    path: String,
    /// Up to 1 MiB.
    content: String,
    /// Of the file as it was opened. Null for a new file.
    version: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Removal {
    path: String,
    /// Of the file as it was opened.
    version: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Numbered {
    project: String,
    id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    /// Only those of this file or directory.
    path: Option<String>,
    before: Option<u64>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Comparison {
    #[serde(flatten)]
    record: FileRecord,
    /// A unified diff of what a restore or an apply would do.
    diff: String,
    /// A proposal whose file has changed since, and which cannot be applied.
    stale: bool,
    /// Identifies this diff. For an archived version, that includes the file as it is on the disk now.
    version: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Shown {
    /// Of the comparison that was read. If it is another by now, nothing is done. Without it, this is not checked.
    version: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Written {
    path: String,
    /// The id, in the history, of the version that was replaced.
    archived: String,
}

fn desk(studio: &Studio, slug: &str) -> Result<Desk> {
    studio.desk(&studio.project(slug)?)
}

fn change<T>(studio: &Studio, slug: &str, work: impl FnOnce(&Desk) -> Result<T>) -> Result<T> {
    let project = studio.project(slug)?;
    let (_turn, desk) = (studio.turn_to_edit(project.row.id)?, studio.desk(&project)?);
    (work(&desk), desk.close()).0
}

pub(super) fn list(studio: &Arc<Studio>, InProject { project }: InProject, Named { path }: Named) -> Result<Listing> {
    desk(studio, &project)?.list(&path)
}

pub(super) fn open(studio: &Arc<Studio>, InProject { project }: InProject, Named { path }: Named) -> Result<Document> {
    desk(studio, &project)?.open(&path)
}

pub(super) fn save(studio: &Arc<Studio>, InProject { project }: InProject, save: Save) -> Result<Saved> {
    change(studio, &project, |desk| desk.save(&save.path, Some(&save.content), save.version.as_deref()))
}

pub(super) fn remove(studio: &Arc<Studio>, InProject { project }: InProject, removal: Removal) -> Result<Saved> {
    change(studio, &project, |desk| desk.save(&removal.path, None, Some(&removal.version)))
}

/// A record that is damaged does not hide the others.
fn page(desk: &Desk, store: &FileStore, Selection { path, before, limit }: Selection) -> Result<Page<FileRecord>> {
    let within = desk.recorded_name(path.as_deref().unwrap_or("."))?;
    let numbers = store.numbers().into_iter().rev().filter(|number| before.is_none_or(|before| *number < before));
    let records = numbers.filter_map(|number| store.record(&number.to_string()).ok());
    let chosen = records.filter(|record| Path::new(&record.path).starts_with(&within));
    Ok(Page::of(chosen.take(limit.0 as usize + 1).collect(), limit.0, |record| record.id.clone()))
}

pub(super) fn history(
    studio: &Arc<Studio>,
    InProject { project }: InProject,
    selection: Selection,
) -> Result<Page<FileRecord>> {
    desk(studio, &project).and_then(|desk| page(&desk, &desk.records.history, selection))
}

pub(super) fn proposals(
    studio: &Arc<Studio>,
    InProject { project }: InProject,
    selection: Selection,
) -> Result<Page<FileRecord>> {
    desk(studio, &project).and_then(|desk| page(&desk, &desk.records.proposals, selection))
}

pub(super) fn version(studio: &Arc<Studio>, Numbered { project, id }: Numbered, _: Nothing) -> Result<Comparison> {
    let desk = desk(studio, &project)?;
    let StoredFile { record, before, .. } = desk.records.history.get(&id)?;
    let on_disk = desk.current(&record)?;
    Ok(Comparison {
        diff: desk.diff(&record.path, on_disk.as_deref(), before.as_deref()),
        stale: false,
        version: restore_version(&record, on_disk.as_deref()),
        record,
    })
}

pub(super) fn proposal(studio: &Arc<Studio>, Numbered { project, id }: Numbered, _: Nothing) -> Result<Comparison> {
    let desk = desk(studio, &project)?;
    let StoredFile { record, before, after } = desk.records.proposals.get(&id)?;
    Ok(Comparison {
        diff: desk.diff(&record.path, before.as_deref(), after.as_deref()),
        stale: desk.is_stale(&record),
        version: proposal_version(&record),
        record,
    })
}

fn written((record, archived): (FileRecord, String)) -> Written {
    Written { path: record.path, archived }
}

pub(super) fn restore(studio: &Arc<Studio>, Numbered { project, id }: Numbered, shown: Shown) -> Result<Written> {
    change(studio, &project, |desk| desk.restore(&id, shown.version.as_deref())).map(written)
}

pub(super) fn apply(studio: &Arc<Studio>, Numbered { project, id }: Numbered, shown: Shown) -> Result<Written> {
    change(studio, &project, |desk| desk.apply(&id, shown.version.as_deref())).map(written)
}

pub(super) fn reject(studio: &Arc<Studio>, Numbered { project, id }: Numbered, shown: Shown) -> Result<Done> {
    let desk = desk(studio, &project)?;
    let rejected = desk.reject(&id, shown.version.as_deref());
    desk.close();
    rejected.map(|()| DONE)
}
