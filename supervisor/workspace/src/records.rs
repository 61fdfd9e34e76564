//! What is kept of a workspace of the agent tools, outside it.
//!
//! ```text
//! touba/workspaces/NAME-HASH/journal/    each call
//! touba/workspaces/NAME-HASH/changes/    each change, and the version before each write
//! touba/workspaces/NAME-HASH/history/    such versions, as Touba 0.1 kept them
//! touba/workspaces/NAME-HASH/proposals/  writes that wait for a person
//! touba/homes/NAME-HASH/                 the lasting HOME of its commands
//! ```

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use touba_base::durable::sync_directory_of;
use touba_base::paths::{overlap, real_so_far};
use touba_base::{Problem, Result, WorkspaceCode};
use touba_resolve::{hash_of_records, name_of_records};

use crate::changes::History;
use crate::journal::ToolJournal;
use crate::store::FileStore;

/// The place where Touba keeps one workspace's records.
pub struct WorkspaceRecords {
    /// The workspace's real path.
    pub workspace: PathBuf,
    /// Holds the journal, the changes, the history and the proposals.
    pub directory: PathBuf,
    /// The lasting HOME of the workspace's commands.
    pub home: PathBuf,
    /// The start of the SHA-256 of the workspace's real path.
    pub hash: String,
    pub journal: ToolJournal,
    pub history: History,
    pub proposals: FileStore,
}

impl WorkspaceRecords {
    /// Finds the place for the workspace with this real path. Nothing is made yet.
    pub fn of(workspace: &Path) -> Result<Self> {
        let place = touba_resolve::records_place().map(|place| real_so_far(&place)).ok_or_else(|| {
            WorkspaceCode::Invalid.because("there is no home to keep records in", "Set HOME or XDG_STATE_HOME.")
        })?;
        let around = place.parent().unwrap_or(&place);
        if overlap(around, workspace) {
            let message =
                format!("the workspace {} overlaps Touba's records in {}", workspace.display(), around.display());
            let hint = "Give --workspace a project's own directory, by its full path. Or set XDG_STATE_HOME.";
            return Err(WorkspaceCode::Invalid.because(message, hint));
        }
        let name = name_of_records(workspace);
        let directory = place.join(&name);
        Ok(Self {
            journal: ToolJournal::at(&directory.join("journal")),
            workspace: workspace.into(),
            history: History::at(&directory),
            proposals: FileStore::new(&directory, "proposals", "touba-proposal-v1"),
            home: around.join("homes").join(name),
            directory,
            hash: hash_of_records(workspace),
        })
    }

    /// Makes the directories that do not exist yet.
    pub fn make(&self) -> Result<()> {
        let own = ["journal", "proposals"].map(|name| self.directory.join(name));
        for directory in own.iter().chain([&self.home]) {
            make_lasting_directory(directory).map_err(|error| {
                Problem::storage("create", directory, &error)
                    .recoded(WorkspaceCode::StorageFailed)
                    .with_hint("Check that path, or set XDG_STATE_HOME to a directory of your own.")
            })?;
        }
        Ok(())
    }

    /// Keeps every other Touba from changing the workspace's files or these records, until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        let failed = |error| Problem::storage("lock", &self.directory, &error).recoded(WorkspaceCode::StorageFailed);
        let directory = File::open(&self.directory).map_err(failed)?;
        directory.lock().map_err(failed)?;
        Ok(directory)
    }
}

pub(crate) fn make_lasting_directory(directory: &Path) -> io::Result<()> {
    if directory.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    // The directories above it may be new too, up to Touba's own.
    for made in directory.ancestors().take(4) {
        sync_directory_of(made)?;
    }
    Ok(())
}
