//! The store: a database, and a directory of large files, outside every grant.
//!
//! Whoever has a [`Store`] holds its lock and has a transaction open. What is not committed is dropped with it.

mod bounds;
mod changes;
mod contents;
mod history;
mod known;
mod snapshots;

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row, ToSql};
use touba_base::files::{open_directory, open_file_with};
use touba_base::{Problem, Result, WorkspaceCode};

pub(super) use self::bounds::workspace_of;
pub use self::changes::Kind;
pub(super) use self::changes::{About, Change, Counts, OpenChange};
pub(super) use self::contents::{LargeFiles, MAX_INLINE_BYTES, digest_of};
pub(super) use self::snapshots::StoredSnapshot;
use super::node::Node;
use super::progress::Progress;
use crate::records::make_lasting_directory;

const DATABASE: &str = "store.db";
/// Marks a database as a store. It spells "ToCh".
const APPLICATION_ID: i32 = 0x546f_4368;
const VERSION: i32 = 1;
/// How long to wait for another Touba, which may be taking a first snapshot or be stopped.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Store {
    /// This is closed before the lock is let go of.
    database: Connection,
    pub place: PathBuf,
    /// The place, held open and locked.
    pub directory: Lock,
    has_new_large_files: Cell<bool>,
    /// Whether the table of known paths has changed since the last commit.
    has_changed_known: Cell<bool>,
}

pub(super) struct Lock(pub File);

impl Drop for Lock {
    /// A child that is being started has a copy of the descriptor, so closing it would not be enough.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Gives the time in milliseconds since 1970.
pub(super) fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
}

impl Store {
    /// Opens a store for writing, and makes it if there is none.
    pub fn open(place: &Path, progress: &Progress) -> Result<Self> {
        make_lasting_directory(place).map_err(|error| failed("create", place, &error))?;
        Self::locked(place, File::try_lock, progress)
    }

    /// Opens a store for writing, if there is one.
    pub fn existing(place: &Path) -> Result<Option<Self>> {
        Self::exists(place).then(|| Self::locked(place, File::try_lock, &Progress::default())).transpose()
    }

    /// Opens a store beside other readers, if there is one.
    pub fn reading(place: &Path) -> Result<Option<Self>> {
        Self::exists(place).then(|| Self::locked(place, File::try_lock_shared, &Progress::default())).transpose()
    }

    pub fn exists(place: &Path) -> bool {
        place.join(DATABASE).metadata().is_ok_and(|stat| stat.len() > 0)
    }

    fn locked(place: &Path, try_lock: fn(&File) -> Result<(), TryLockError>, progress: &Progress) -> Result<Self> {
        let directory = Lock(open_directory(place).map_err(|error| failed("open", place, &error))?);
        let began = Instant::now();
        loop {
            match try_lock(&directory.0) {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(failed("lock", place, &error)),
                Err(TryLockError::WouldBlock) if began.elapsed() > PATIENCE => {
                    let message = format!("another Touba has kept {} locked for 2 minutes", place.display());
                    return Err(WorkspaceCode::StorageFailed.because(message, "If it is stopped, continue or end it."));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            }
            progress.check()?;
        }
        // SQLite gives its journal the mode of this file.
        let path = place.join(DATABASE);
        let made = open_file_with(File::options().append(true).create(true).mode(0o600), &path);
        drop(made.map_err(|error| failed("create", &path, &error))?);
        // SQLite would wait for ever at a FIFO.
        if place.join(format!("{DATABASE}-journal")).metadata().is_ok_and(|stat| !stat.is_file()) {
            return Err(damaged(place));
        }
        let database = Connection::open(&path).map_err(|error| describe(place, &error))?;
        let store = Self {
            database,
            place: place.into(),
            directory,
            has_new_large_files: false.into(),
            has_changed_known: false.into(),
        };
        store.prepare()?;
        Ok(store)
    }

    fn prepare(&self) -> Result<()> {
        let found = "SELECT application_id, user_version FROM pragma_application_id, pragma_user_version";
        let found: (i32, i32) = self.with(|db| db.query_row(found, [], |row| row.try_into()))?;
        // A write-ahead log would write a first snapshot twice.
        let settings = "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; \
                        PRAGMA temp_store = MEMORY; PRAGMA cache_size = -32768; PRAGMA trusted_schema = OFF; \
                        PRAGMA secure_delete = FAST;";
        match found {
            (APPLICATION_ID, VERSION) => self.with(|db| db.execute_batch(&format!("{settings} BEGIN"))),
            (0, 0) => {
                let schema = include_str!("schema.sql");
                let marks = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};");
                self.with(|db| {
                    db.execute_batch(&format!("PRAGMA auto_vacuum = FULL; {settings} BEGIN; {schema} {marks}"))
                })
            }
            _ => {
                let message = format!("{} has a version that this Touba does not know", self.place.display());
                Err(WorkspaceCode::RecordInvalid.because(message, "Use the Touba that wrote it, or a later one."))
            }
        }
    }

    /// Puts all that has been done on the disk.
    pub fn commit(&self) -> Result<()> {
        if self.has_new_large_files.take() {
            self.large_files().sync().map_err(|error| self.failed("write to", &error))?;
        }
        if self.has_changed_known.take() {
            self.set_counter("known", self.known_version()? + 1)?;
        }
        self.with(|db| db.execute_batch("COMMIT; BEGIN"))
    }

    pub fn failed(&self, action: &str, error: &io::Error) -> Problem {
        failed(action, &self.place, error)
    }

    pub fn damaged(&self) -> Problem {
        damaged(&self.place)
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&self.database).map_err(|error| describe(&self.place, &error))
    }

    /// Runs a statement, and gives how many rows it changed.
    fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.with(|db| db.prepare_cached(sql)?.execute(values))
    }

    /// Gives the first column of a query's first row.
    fn value<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<Option<T>> {
        self.with(|db| db.prepare_cached(sql)?.query_row(values, |row| row.get(0)).optional())
    }

    fn rows<T>(&self, sql: &str, values: impl Params, read: impl FnMut(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        self.with(|db| db.prepare_cached(sql)?.query_map(values, read)?.collect())
    }

    fn counter(&self, name: &str) -> Result<i64> {
        Ok(self.value("SELECT value FROM counters WHERE name = ?", [name])?.unwrap_or(0))
    }

    fn set_counter(&self, name: &str, value: i64) -> Result<()> {
        self.run("REPLACE INTO counters VALUES (?, ?)", (name, value)).map(drop)
    }

    /// Gives a number from `least` on. None is given twice, although its record may have gone: a person may be about
    /// to type it.
    fn next_number(&self, name: &str, least: i64) -> Result<i64> {
        let number = least.max(self.counter(name)? + 1);
        self.set_counter(name, number)?;
        Ok(number)
    }
}

fn failed(action: &str, path: &Path, error: &io::Error) -> Problem {
    Problem::storage(action, path, error).recoded(WorkspaceCode::StorageFailed)
}

fn damaged(place: &Path) -> Problem {
    let hint = "Restore that directory from a copy, or remove it to begin again.";
    WorkspaceCode::RecordInvalid.because(format!("{} is damaged", place.display()), hint)
}

fn describe(place: &Path, error: &rusqlite::Error) -> Problem {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => failed("write to", place, &io::Error::from_raw_os_error(libc::ENOSPC)),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => damaged(place),
        Some(_) => failed("use", place, &io::Error::other(error.to_string())),
    }
}

fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn path_at(row: &Row, column: usize) -> rusqlite::Result<PathBuf> {
    Ok(OsStr::from_bytes(row.get_ref(column)?.as_blob()?).into())
}

impl ToSql for Node {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        self.to_bytes().to_sql(parameter)
    }
}

impl FromSql for Node {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        Self::from_bytes(value.as_blob()?).ok_or(FromSqlError::InvalidType)
    }
}
