//! What is kept of a workspace of the agent tools, outside it.
//!
//! ```text
//! touba/workspaces/NAME-HASH/journal/    each call
//! touba/workspaces/NAME-HASH/history/    the version before each write
//! touba/workspaces/NAME-HASH/proposals/  writes that wait for a person
//! touba/homes/NAME-HASH/                 the lasting HOME of its commands
//! ```

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use touba_base::paths::{overlap, real_so_far};
use touba_base::{Problem, Result, WorkspaceCode};

use crate::calls::ToolJournal;
use crate::durable::sync_directory_of;
use crate::sha256;
use crate::shelf::Shelf;

pub struct WorkspaceRecords {
    pub directory: PathBuf,
    pub home: PathBuf,
    /// Of the workspace's real path.
    pub hash: String,
    pub journal: ToolJournal,
    pub history: Shelf,
    pub proposals: Shelf,
}

impl WorkspaceRecords {
    /// Makes nothing yet. `workspace` is a real path.
    pub fn of(workspace: &Path) -> Result<Self> {
        let place = touba_policies::records_place().map(|place| real_so_far(&place)).ok_or_else(|| {
            WorkspaceCode::Invalid.because("there is no home to keep records in", "Set HOME or XDG_STATE_HOME.")
        })?;
        let around = place.parent().unwrap_or(&place);
        if overlap(around, workspace) {
            let message =
                format!("the workspace {} overlaps Touba's records in {}", workspace.display(), around.display());
            let hint = "Give --workspace a project's own directory, by its full path. Or set XDG_STATE_HOME.";
            return Err(WorkspaceCode::Invalid.because(message, hint));
        }
        let hash = sha256(workspace.as_os_str().as_encoded_bytes())[..16].to_owned();
        let name = workspace.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        let [directory, home] = [&place, &around.join("homes")].map(|above| above.join(format!("{name}-{hash}")));
        let shelf = |command, version| Shelf { directory: directory.join(command), version, command };
        Ok(Self {
            journal: ToolJournal::at(&directory.join("journal")),
            history: shelf("history", "touba-history-v1"),
            proposals: shelf("proposals", "touba-proposal-v1"),
            directory,
            home,
            hash,
        })
    }

    pub fn make(&self) -> Result<()> {
        let own = ["journal", "history", "proposals"].map(|name| self.directory.join(name));
        for directory in own.iter().chain([&self.home]).filter(|directory| !directory.is_dir()) {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(directory);
            made.and_then(|()| directory.ancestors().take(4).try_for_each(sync_directory_of)).map_err(|error| {
                let hint = "Check that path, or set XDG_STATE_HOME to a directory of your own.".into();
                Problem { hint, ..Problem::storage("create", directory, &error).recoded(WorkspaceCode::StorageFailed) }
            })?;
        }
        Ok(())
    }

    /// Keeps every other Touba from changing the workspace's files or these records, until it is dropped.
    pub fn lock(&self) -> Result<File> {
        let locked = File::open(&self.directory).and_then(|directory| directory.lock().map(|()| directory));
        locked.map_err(|error| Problem::storage("lock", &self.directory, &error).recoded(WorkspaceCode::StorageFailed))
    }
}
