//! The table of runs: which journals a project has, and how far Studio has seen each.

use std::collections::HashSet;

use rusqlite::OptionalExtension;
use touba_base::Result;

use super::Database;
use crate::journals::KnownOfRun;
use crate::worker::JournalHead;

impl Database {
    /// Lists the ids of a project's runs, newest first.
    pub fn runs(&self, project: i64, before: Option<&str>, limit: u32) -> Result<Vec<String>> {
        let select = "SELECT run_id FROM runs WHERE project = ? AND run_id < ? ORDER BY run_id DESC LIMIT ?";
        // Every id sorts before a tilde.
        let values = (project, before.unwrap_or("~"), limit);
        self.with(|db| db.prepare_cached(select)?.query_map(values, |row| row.get(0))?.collect())
    }

    /// Makes the index match the disk. A run that Studio has seen stays listed, so that its loss shows.
    pub fn index_runs(&self, project: i64, mut found: HashSet<String>) -> Result<()> {
        self.with(|db| {
            let all = db.transaction()?;
            let mut gone = Vec::new();
            let mut select = all.prepare("SELECT run_id FROM runs WHERE project = ?")?;
            for known in select.query_map([project], |row| row.get::<_, String>(0))? {
                let id = known?;
                if !found.remove(&id) {
                    gone.push(id);
                }
            }
            drop(select);
            let insert = "INSERT INTO runs (project, run_id) VALUES (?, ?)";
            let delete = "DELETE FROM runs WHERE project = ? AND run_id = ? AND head IS NULL";
            for (statement, id) in found.iter().map(|id| (insert, id)).chain(gone.iter().map(|id| (delete, id))) {
                all.prepare_cached(statement)?.execute((project, id))?;
            }
            all.commit()
        })
    }

    pub fn known_of_run(&self, project: i64, run_id: &str) -> Result<KnownOfRun> {
        let select = "SELECT head, has_a_gap FROM runs WHERE project = ? AND run_id = ?";
        let known = |row: &rusqlite::Row| Ok(KnownOfRun { head: row.get(0)?, has_a_gap: row.get(1)? });
        self.with(|db| db.prepare_cached(select)?.query_row((project, run_id), known).optional())
            .map(Option::unwrap_or_default)
    }

    /// Notes how far a run's journal has come. The note never moves back.
    ///
    /// Studio has seen all of a journal only if each stretch that it watched was built on the end of the last.
    pub fn advance_head(&self, project: i64, run_id: &str, head: &JournalHead) -> Result<()> {
        let upsert = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5 > 0) ON CONFLICT DO UPDATE \
                      SET records = ?3, head = ?4, has_a_gap = has_a_gap OR (records <= ?5 AND head IS NOT ?6) \
                      WHERE records < ?3";
        let values = (project, run_id, head.records as i64, &head.sha256, head.first_seen as i64, &head.built_on);
        self.with(|db| db.prepare_cached(upsert)?.execute(values).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_built_on_another_journal_of_the_same_length_leaves_a_gap() {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::open(&directory.path().join("studio.db")).unwrap();
        let project = database.add_project("p".into(), "p".into(), "p".into(), None).unwrap().id;
        for (records, sha256, first_seen, built_on, has_a_gap) in [
            (2, "a", 0, None, false),
            (3, "b", 0, None, false),
            (4, "c", 3, Some("b"), false),
            (5, "d", 4, Some("forged"), true),
            (6, "e", 5, Some("d"), true),
        ] {
            let head = JournalHead { records, sha256: sha256.into(), first_seen, built_on: built_on.map(Into::into) };
            database.advance_head(project, "run", &head).unwrap();
            assert_eq!(database.known_of_run(project, "run").unwrap().has_a_gap, has_a_gap, "{sha256}");
        }
    }
}
