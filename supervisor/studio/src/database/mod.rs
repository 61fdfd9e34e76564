//! Studio's database. A write is on the disk when it returns.

mod commands;
mod projects;
mod runs;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rusqlite::{Connection, ErrorCode};
use touba_base::files::open_file_with;
use touba_base::{Problem, Result, StudioCode, text};

pub(crate) use self::commands::{CommandFilter, CommandStatus, StoredCommand};
pub(crate) use self::projects::ProjectRow;
use crate::locked;

/// The changes to the schema, in order. `user_version` counts those that a database has had. One that has been released
/// is never changed.
const MIGRATIONS: [&str; 2] = [include_str!("1-first.sql"), include_str!("2-gaps.sql")];
/// Marks a database as Studio's. It spells "Toub".
const APPLICATION_ID: i32 = 0x546f_7562;

pub(crate) struct Database {
    path: PathBuf,
    connection: Mutex<Connection>,
}

fn failed(path: &Path, cause: &str, hint: &str) -> Problem {
    StudioCode::StorageFailed.because(format!("cannot use {}: {cause}", path.display()), hint)
}

fn describe(path: &Path, error: &rusqlite::Error) -> Problem {
    let hint = match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => "The disk is full. Free some space, then try again.",
        Some(ErrorCode::DatabaseBusy) => "Close the other program that has it open.",
        _ => "Check that file and its disk. If it is damaged, restore the data directory from a copy.",
    };
    failed(path, &error.to_string(), hint)
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        Self::migrated(path, &MIGRATIONS)
    }

    /// Opens a database, and applies the migrations that it lacks: all of them, or none.
    fn migrated(path: &Path, migrations: &[&str]) -> Result<Self> {
        // SQLite gives its other files the mode of this one.
        let made = open_file_with(File::options().append(true).create(true).mode(0o600), path);
        made.map_err(|error| failed(path, &text::cause(&error), "Check your own access to it."))?;
        let connection = Connection::open(path).map_err(|error| describe(path, &error))?;
        let database = Self { path: path.into(), connection: connection.into() };

        let found = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) \
                     FROM pragma_application_id, pragma_user_version";
        let found = database.with(|db| db.query_row(found, [], |row| <(i32, u32, u32)>::try_from(row)))?;
        let done = match found {
            (0, 0, 0) => 0,
            (APPLICATION_ID, version, _) if version as usize <= migrations.len() => version as usize,
            (APPLICATION_ID, ..) => {
                return Err(failed(path, "a later Touba wrote it", "Use that one. Nothing was changed."));
            }
            _ => return Err(failed(path, "it is another program's database", "Give --data-dir another directory.")),
        };
        database.with(|db| {
            db.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; \
                 PRAGMA trusted_schema = OFF",
            )?;
            let all = db.transaction()?;
            for (index, migration) in migrations.iter().enumerate().skip(done) {
                all.execute_batch(migration)?;
                all.pragma_update(None, "application_id", APPLICATION_ID)?;
                all.pragma_update(None, "user_version", index as u32 + 1)?;
            }
            all.commit()
        })?;
        Ok(database)
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&mut locked(&self.connection)).map_err(|error| describe(&self.path, &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_are_applied_once_and_all_or_not_at_all() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("studio.db");
        let first = "CREATE TABLE t (a); INSERT INTO t VALUES (1)";
        let (second, broken) = ("UPDATE t SET a = a + 1", "UPDATE missing SET a = 0");
        let value = |migrations: &[&str]| {
            Database::migrated(&path, migrations)?.with(|db| db.query_row("SELECT a FROM t", [], |row| row.get(0)))
        };
        assert_eq!(value(&[first]).ok(), Some(1));
        assert!(value(&[first, second, broken]).is_err());
        assert_eq!(value(&[first]).ok(), Some(1));
        assert_eq!([value(&[first, second]).ok(), value(&[first, second]).ok()], [Some(2), Some(2)]);
        assert!(value(&[first]).unwrap_err().message.contains("a later Touba"));
    }
}
