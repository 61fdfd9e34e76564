//! The snapshots of lasting sandboxes.

use std::path::{Path, PathBuf};

use touba_base::Result;

use super::{Store, bytes_of, now_ms, path_at};
use crate::changes::node::Node;

pub(in crate::changes) struct StoredSnapshot {
    pub key: i64,
    /// When it was last used.
    pub at: i64,
    pub workspace: Option<PathBuf>,
}

impl Store {
    /// Gives the snapshot's key.
    pub fn add_snapshot(&self, id: &str, workspace: Option<&Path>) -> Result<i64> {
        self.run("INSERT INTO snapshots VALUES (NULL, ?, ?, ?)", (id, now_ms(), workspace.map(bytes_of)))?;
        Ok(self.database.last_insert_rowid())
    }

    pub fn add_snapshot_path(&self, key: i64, path: &Path, node: Node) -> Result<()> {
        self.run("REPLACE INTO snapshot_paths VALUES (?, ?, ?)", (key, bytes_of(path), node)).map(drop)
    }

    pub fn snapshot(&self, id: &str) -> Result<Option<StoredSnapshot>> {
        let mut found = self.rows("SELECT key, at, workspace FROM snapshots WHERE id = ?", [id], |row| {
            Ok(StoredSnapshot { key: row.get(0)?, at: row.get(1)?, workspace: path_at(row, 2).ok() })
        })?;
        Ok(found.pop())
    }

    pub fn snapshot_paths(&self, key: i64) -> Result<Vec<(PathBuf, Node)>> {
        let sql = "SELECT path, node FROM snapshot_paths WHERE snapshot = ? ORDER BY path";
        self.rows(sql, [key], |row| Ok((path_at(row, 0)?, row.get(1)?)))
    }

    pub fn note_use_of_snapshot(&self, id: &str) -> Result<()> {
        self.run("UPDATE snapshots SET at = ? WHERE id = ?", (now_ms(), id)).map(drop)
    }
}
