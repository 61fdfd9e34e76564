//! Numbered versions of files. A workspace has such a store for its proposals, and may have one for its old history.
//!
//! Each record is one file, named by its number. It holds a line of JSON, then the bytes that the workspace's file had,
//! then the bytes that are proposed for it.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::durable::{PRIVATE, PendingFile, sync_directory_of};
use touba_base::files::open_file;
use touba_base::lines::{self, Line};
use touba_base::{Problem, Result, WorkspaceCode};
use touba_records::{now, sha256};

const MAX_HEADER_BYTES: u64 = 64 << 10;
/// The file that holds the last id that was given.
const COUNTER: &str = "last";

/// A line of `touba history list` or `touba proposals list`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileRecord {
    pub id: String,
    pub at: String,
    /// The file's path from the workspace.
    pub path: String,
    /// The name of the tool that wrote, or `restore` or `apply`.
    pub cause: String,
    /// The file as it was. Null if there was none.
    pub before: Option<Blob>,
    /// What a proposal would make of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Blob>,
    /// The permission bits that the file had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<u32>,
}

/// The size and the digest of a file's content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blob {
    pub bytes: u64,
    pub sha256: String,
}

/// The first line of a record's file.
#[derive(Serialize, Deserialize)]
struct Header<R> {
    record_version: String,
    #[serde(flatten)]
    record: R,
}

/// A record, with the bytes that it describes.
pub struct StoredFile {
    pub record: FileRecord,
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
}

/// What [`FileStore::add`] is to keep.
pub struct NewRecord<'a> {
    /// The file's path from the workspace.
    pub path: &'a str,
    pub cause: &'a str,
    /// The bytes that the file has now, if it exists.
    pub before: Option<&'a [u8]>,
    /// The permission bits that the file has now, if it exists.
    pub mode: Option<u32>,
    /// The bytes that a proposal would give it.
    pub after: Option<&'a [u8]>,
}

/// A directory of numbered records.
pub struct FileStore {
    directory: PathBuf,
    /// The version of the format that its records carry.
    version: &'static str,
    /// The name of its directory, which is also the subcommand of `touba` that shows it.
    name: &'static str,
}

impl Blob {
    fn of(bytes: &[u8]) -> Self {
        Self { bytes: bytes.len() as u64, sha256: sha256(bytes) }
    }
}

impl NewRecord<'_> {
    pub(crate) fn described(&self, id: String) -> FileRecord {
        let (before, after) = (self.before.map(Blob::of), self.after.map(Blob::of));
        FileRecord { id, at: now(), path: self.path.into(), cause: self.cause.into(), before, after, mode: self.mode }
    }
}

impl FileStore {
    pub(crate) fn new(records: &Path, name: &'static str, version: &'static str) -> Self {
        Self { directory: records.join(name), version, name }
    }

    /// Adds a record, which is on the disk when this returns its id. The caller holds the workspace's lock.
    pub fn add(&self, new: NewRecord) -> Result<String> {
        let id = self.next_number().to_string();
        let record = new.described(id.clone());
        let header = serde_json::to_vec(&Header { record_version: self.version.into(), record }).expect("it is JSON");
        let bytes = [&header, &b"\n"[..], new.before.unwrap_or_default(), new.after.unwrap_or_default()].concat();
        self.write(&id, &bytes).map_err(|problem| problem.recoded(WorkspaceCode::StorageFailed))?;
        Ok(id)
    }

    /// Gives the ids of all records as numbers, oldest first.
    pub fn numbers(&self) -> Vec<u64> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let mut numbers: Vec<_> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Describes all records, oldest first. One that is damaged does not hide the others.
    pub fn list(&self) -> impl Iterator<Item = Result<FileRecord>> {
        self.numbers().into_iter().map(|number| self.record(&number.to_string()))
    }

    /// Reads a record's description, without the bytes.
    pub fn record(&self, id: &str) -> Result<FileRecord> {
        self.open(id).map(|(record, _)| record)
    }

    /// Reads a record with its bytes, and checks those against their digests.
    pub fn get(&self, id: &str) -> Result<StoredFile> {
        let (record, mut rest) = self.open(id)?;
        let mut read = |blob: Option<&Blob>| {
            let Some(blob) = blob else { return Ok(None) };
            let mut bytes = Vec::new();
            rest.by_ref().take(blob.bytes).read_to_end(&mut bytes).map_err(|_| self.damaged(id))?;
            if Blob::of(&bytes) != *blob {
                return Err(self.damaged(id));
            }
            Ok(Some(bytes))
        };
        let before = read(record.before.as_ref())?;
        let after = read(record.after.as_ref())?;
        Ok(StoredFile { record, before, after })
    }

    /// Removes a record for good.
    pub fn remove(&self, id: &str) -> Result<()> {
        let path = self.path(id)?;
        let failed = |error| self.failed("remove", id, &error);
        fs::remove_file(&path).map_err(failed)?;
        sync_directory_of(&path).map_err(failed)
    }

    /// An id is never given again, although its record may have gone: a person may be about to type it.
    pub(crate) fn next_number(&self) -> u64 {
        let counter = open_file(self.directory.join(COUNTER)).and_then(io::read_to_string).unwrap_or_default();
        let last = match counter.trim().parse::<u64>() {
            Ok(last) => last,
            Err(_) => self.numbers().pop().unwrap_or(0),
        };
        let is_free = |number: &u64| !self.directory.join(number.to_string()).exists();
        (last.saturating_add(1)..u64::MAX).find(is_free).unwrap_or_default()
    }

    fn write(&self, id: &str, bytes: &[u8]) -> Result<()> {
        PendingFile::new(&self.directory.join(COUNTER), id.as_bytes(), PRIVATE)?.replace()?;
        PendingFile::new(&self.directory.join(id), bytes, PRIVATE)?.create()
    }

    /// Reads a record's first line, and gives a reader of the bytes after it.
    fn open(&self, id: &str) -> Result<(FileRecord, BufReader<File>)> {
        let unreadable = |error| self.failed("read", id, &error);
        let mut file = BufReader::new(open_file(self.path(id)?).map_err(unreadable)?);
        let line = match lines::read(&mut file, MAX_HEADER_BYTES as usize - 1).map_err(unreadable)? {
            Line::Whole(line) | Line::Unfinished(line) => line,
            Line::TooLong(_) | Line::End => return Err(self.damaged(id)),
        };
        let header: Header<serde_json::Value> = serde_json::from_slice(&line).map_err(|_| self.damaged(id))?;
        if header.record_version != self.version {
            let message = format!("{} has a version that this Touba does not know", self.directory.join(id).display());
            return Err(WorkspaceCode::RecordInvalid.because(message, "Use the Touba that wrote it, or a later one."));
        }
        Ok((serde_json::from_value(header.record).map_err(|_| self.damaged(id))?, file))
    }

    fn path(&self, id: &str) -> Result<PathBuf> {
        let is_number = !id.is_empty() && id.len() <= 20 && id.bytes().all(|byte| byte.is_ascii_digit());
        if !is_number {
            return Err(self.failed("find", id, &io::ErrorKind::NotFound.into()));
        }
        Ok(self.directory.join(id))
    }

    fn failed(&self, action: &str, id: &str, error: &io::Error) -> Problem {
        match error.kind() {
            io::ErrorKind::NotFound => WorkspaceCode::RecordNotFound.because(
                format!("there is no {id:?} in this workspace's {}", self.name),
                format!("`touba {} list` shows the ids.", self.name),
            ),
            _ => Problem::storage(action, &self.directory.join(id), error).recoded(WorkspaceCode::StorageFailed),
        }
    }

    fn damaged(&self, id: &str) -> Problem {
        let message = format!("{} is damaged", self.directory.join(id).display());
        WorkspaceCode::RecordInvalid.because(message, "Restore it from a copy, or remove it.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store_in(records: &Path) -> FileStore {
        fs::create_dir(records.join("proposals")).unwrap();
        FileStore::new(records, "proposals", "test-v1")
    }

    fn add(store: &FileStore) -> String {
        let new =
            NewRecord { path: "a.txt", cause: "test", before: Some(b"old"), mode: Some(0o644), after: Some(b"new") };
        store.add(new).unwrap()
    }

    #[test]
    fn the_id_of_a_removed_record_is_not_given_again() {
        let records = tempfile::tempdir().unwrap();
        let store = store_in(records.path());
        assert_eq!(add(&store), "1");
        store.remove("1").unwrap();
        assert_eq!(add(&store), "2");
        assert_eq!(store.record("1").unwrap_err().code, WorkspaceCode::RecordNotFound);
    }

    #[test]
    fn a_record_whose_bytes_were_cut_is_damaged() {
        let records = tempfile::tempdir().unwrap();
        let store = store_in(records.path());
        let id = add(&store);
        let stored = store.get(&id).unwrap();
        assert_eq!((stored.before.unwrap(), stored.after.unwrap()), (b"old".to_vec(), b"new".to_vec()));

        let path = store.path(&id).unwrap();
        let bytes = fs::read(&path).unwrap();
        fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
        assert_eq!(store.get(&id).err().unwrap().code, WorkspaceCode::RecordInvalid);
    }
}
