//! The version that a file had before each write of a file tool.
//!
//! Versions lie in the workspace's store, and expire with its changes. Touba 0.1 kept each in a numbered file, for good.
//! Those are still read, and are removed only when the user asks for that.

use std::path::{Path, PathBuf};

use touba_base::Result;

use super::store::Store;
use crate::store::{FileRecord, FileStore, StoredFile};

pub struct History {
    place: PathBuf,
    pub(super) numbered_files: FileStore,
}

impl History {
    /// `records` is the directory of a workspace's records.
    pub(crate) fn at(records: &Path) -> Self {
        Self {
            place: records.join(super::STORE),
            numbered_files: FileStore::new(records, "history", "touba-history-v1"),
        }
    }

    /// Describes all versions, oldest first. One that is damaged does not hide the others.
    pub fn list(&self) -> Vec<Result<FileRecord>> {
        let stored =
            Store::reading(&self.place).and_then(|store| store.map_or(Ok(Vec::new()), |store| store.archived()));
        let mut all: Vec<_> = self.numbered_files.list().collect();
        match stored {
            Ok(records) => all.extend(records.into_iter().map(Ok)),
            Err(problem) => all.push(Err(problem)),
        }
        all
    }

    /// Reads a version with its bytes, and checks those against their digest.
    pub fn get(&self, id: &str) -> Result<StoredFile> {
        let not_a_file = match self.numbered_files.get(id) {
            Err(problem) if problem.is(touba_base::WorkspaceCode::RecordNotFound) => problem,
            found => return found,
        };
        let (Ok(number), Some(store)) = (id.parse::<i64>(), Store::reading(&self.place)?) else {
            return Err(not_a_file);
        };
        store.archived_version(number)?.filter(|version| version.record.id == id).ok_or(not_a_file)
    }

    pub(super) fn first_free_number(&self) -> u64 {
        self.numbered_files.next_number()
    }
}
