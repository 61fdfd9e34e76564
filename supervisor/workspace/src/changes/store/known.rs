//! Each path as the last scan saw it.

use std::path::Path;

use touba_base::Result;

use super::{Store, bytes_of, now_ms, path_at};
use crate::changes::node::Node;
use crate::changes::scope::Scope;
use crate::changes::walk::{Known, KnownPaths};

/// Gives the bounds between which the paths beneath a directory lie. `0` is the character after `/`.
pub(super) fn range_beneath(directory: &Path) -> [Vec<u8>; 2] {
    let stem = bytes_of(directory).strip_suffix(b"/").unwrap_or(bytes_of(directory));
    [[stem, b"/"].concat(), [stem, b"0"].concat()]
}

impl Store {
    pub fn known(&self, scope: &Scope) -> Result<KnownPaths> {
        let entry = |path: &Path, node| (path.as_os_str().to_owned(), Known { node, is_seen: false.into() });
        let mut known = KnownPaths::new();
        for root in scope.roots() {
            known.extend(self.known_at(root)?.map(|node| entry(root, node)));
            if !scope.is_exact {
                let sql = "SELECT path, node FROM known WHERE path > ? AND path < ?";
                known.extend(self.rows(sql, range_beneath(root), |row| {
                    Ok((path_at(row, 0)?.into_os_string(), Known { node: row.get(1)?, is_seen: false.into() }))
                })?);
            }
        }
        Ok(known)
    }

    /// Gives a number that each commit changes, if that changes what is known.
    pub fn known_version(&self) -> Result<i64> {
        self.counter("known")
    }

    pub fn known_at(&self, path: &Path) -> Result<Option<Node>> {
        self.value("SELECT node FROM known WHERE path = ?", [bytes_of(path)])
    }

    pub fn set_known(&self, path: &Path, node: Option<Node>) -> Result<()> {
        self.has_changed_known.set(true);
        match node {
            Some(node) => self.run("REPLACE INTO known VALUES (?, ?)", (bytes_of(path), node))?,
            None => self.run("DELETE FROM known WHERE path = ?", [bytes_of(path)])?,
        };
        Ok(())
    }

    /// Keeps what is known of a scope from being dropped for its age.
    pub fn note_use_of(&self, scope: &Scope) -> Result<()> {
        for root in scope.roots() {
            self.run("REPLACE INTO roots VALUES (?, ?)", (bytes_of(root), now_ms()))?;
        }
        Ok(())
    }
}
