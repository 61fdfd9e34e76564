//! The version of a file before each write of a file tool.

use sha2::{Digest as _, Sha256};
use touba_base::Result;

use super::changes::json_at;
use super::{Store, now_ms};
use crate::changes::node::Digest;
use crate::store::{FileRecord, NewRecord, StoredFile};

impl Store {
    /// Gives the version's id, which is `least` or more.
    pub fn archive(&self, new: &NewRecord, least: u64) -> Result<String> {
        let id = self.next_number("history", least as i64)?;
        let digest: Option<Digest> = new.before.map(|bytes| Sha256::digest(bytes).into());
        if let Some((digest, bytes)) = digest.as_ref().zip(new.before) {
            self.add_bytes(digest, bytes)?;
        }
        let record = serde_json::to_string(&new.described(id.to_string())).expect("it is JSON");
        self.run("INSERT INTO history VALUES (?, ?, ?, ?)", (id, now_ms(), record, digest))?;
        Ok(id.to_string())
    }

    pub fn unarchive(&self, id: &str) -> Result<()> {
        self.run("DELETE FROM history WHERE id = ?", [id]).map(drop)
    }

    /// Describes all versions, oldest first.
    pub fn archived(&self) -> Result<Vec<FileRecord>> {
        self.rows("SELECT record FROM history ORDER BY id", [], |row| json_at(row, 0))
    }

    pub fn archived_version(&self, id: i64) -> Result<Option<StoredFile>> {
        let sql = "SELECT record, digest FROM history WHERE id = ?";
        let found = self.rows(sql, [id], |row| Ok((json_at(row, 0)?, row.get::<_, Option<Digest>>(1)?)))?;
        let Some((record, digest)) = found.into_iter().next() else { return Ok(None) };
        Ok(Some(StoredFile { record, before: digest.map(|digest| self.read(&digest)).transpose()?, after: None }))
    }
}
