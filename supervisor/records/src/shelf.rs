//! Numbered records of files: a workspace's history, and its proposals.
//!
//! Each is one file, named by its number: a line of JSON, then the bytes that a file had, then those proposed for it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::files::open_file;
use touba_base::{Problem, Result, WorkspaceCode};

use crate::durable::{Draft, PRIVATE, sync_directory_of};
use crate::sha256;

const MAX_HEADER_BYTES: u64 = 64 << 10;

/// A line of `touba history list` or `touba proposals list`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileRecord {
    pub id: String,
    pub at: String,
    /// From the workspace.
    pub path: String,
    /// The tool, or `restore` or `apply`.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blob {
    pub bytes: u64,
    pub sha256: String,
}

#[derive(Serialize, Deserialize)]
struct Header<R> {
    record_version: String,
    #[serde(flatten)]
    record: R,
}

/// A record, with the bytes that it describes.
pub struct Stored {
    pub record: FileRecord,
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
}

pub struct Shelf {
    pub(crate) directory: PathBuf,
    pub(crate) version: &'static str,
    /// What `touba` calls it.
    pub(crate) command: &'static str,
}

impl Blob {
    fn of(bytes: &[u8]) -> Self {
        Self { bytes: bytes.len() as u64, sha256: sha256(bytes) }
    }
}

impl Shelf {
    /// The record is on the disk when this returns its id. The caller holds the workspace's lock.
    pub fn add(&self, path: &str, cause: &str, before: Option<(&[u8], u32)>, after: Option<&[u8]>) -> Result<String> {
        // An id is never given again, although its record may have gone: a person may be about to type it.
        let counter = self.directory.join("last");
        let counted =
            open_file(&counter).and_then(io::read_to_string).ok().and_then(|text| text.trim().parse::<u64>().ok());
        let number = counted.or_else(|| self.numbers().pop()).unwrap_or(0).saturating_add(1);
        let number = (number..u64::MAX).find(|number| !self.directory.join(number.to_string()).exists());
        let id = number.unwrap_or_default().to_string();

        let (before, mode) = before.unzip();
        let record = FileRecord {
            id: id.clone(),
            at: crate::now(),
            path: path.into(),
            cause: cause.into(),
            before: before.map(Blob::of),
            after: after.map(Blob::of),
            mode,
        };
        let header = serde_json::to_vec(&Header { record_version: self.version.into(), record }).expect("it is JSON");
        let bytes = [&header, &b"\n"[..], before.unwrap_or_default(), after.unwrap_or_default()].concat();
        let stored = Draft::new(&counter, id.as_bytes(), PRIVATE)
            .and_then(Draft::replace)
            .and_then(|()| Draft::new(&self.directory.join(&id), &bytes, PRIVATE)?.create());
        stored.map(|()| id).map_err(|problem| problem.recoded(WorkspaceCode::StorageFailed))
    }

    /// Oldest first.
    pub fn numbers(&self) -> Vec<u64> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let mut numbers: Vec<_> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Oldest first. One that is damaged does not hide the others.
    pub fn list(&self) -> impl Iterator<Item = Result<FileRecord>> {
        self.numbers().into_iter().map(|number| self.record(&number.to_string()))
    }

    pub fn record(&self, id: &str) -> Result<FileRecord> {
        self.open(id).map(|(record, _)| record)
    }

    pub fn get(&self, id: &str) -> Result<Stored> {
        let (record, mut rest) = self.open(id)?;
        let mut take = |blob: &Blob| {
            let mut bytes = Vec::new();
            let read = rest.by_ref().take(blob.bytes).read_to_end(&mut bytes);
            if read.is_ok() && Blob::of(&bytes) == *blob { Ok(bytes) } else { Err(self.damaged(id)) }
        };
        let before = record.before.as_ref().map(&mut take).transpose()?;
        Ok(Stored { before, after: record.after.as_ref().map(take).transpose()?, record })
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        let path = self.path(id)?;
        fs::remove_file(&path)
            .and_then(|()| sync_directory_of(&path))
            .map_err(|error| self.failed("remove", id, &error))
    }

    fn open(&self, id: &str) -> Result<(FileRecord, BufReader<File>)> {
        let (file, mut line) = (open_file(self.path(id)?), Vec::new());
        let mut file = BufReader::new(file.map_err(|error| self.failed("read", id, &error))?);
        file.by_ref()
            .take(MAX_HEADER_BYTES)
            .read_until(b'\n', &mut line)
            .map_err(|error| self.failed("read", id, &error))?;
        let header: Header<serde_json::Value> = serde_json::from_slice(&line).map_err(|_| self.damaged(id))?;
        if header.record_version != self.version {
            let message = format!("{} has a version that this Touba does not know", self.directory.join(id).display());
            return Err(WorkspaceCode::RecordInvalid.because(message, "Use the Touba that wrote it, or a later one."));
        }
        Ok((serde_json::from_value(header.record).map_err(|_| self.damaged(id))?, file))
    }

    fn path(&self, id: &str) -> Result<PathBuf> {
        let is_number = !id.is_empty() && id.len() <= 20 && id.bytes().all(|byte| byte.is_ascii_digit());
        is_number
            .then(|| self.directory.join(id))
            .ok_or_else(|| self.failed("find", id, &io::ErrorKind::NotFound.into()))
    }

    fn failed(&self, action: &str, id: &str, error: &io::Error) -> Problem {
        match error.kind() {
            io::ErrorKind::NotFound => WorkspaceCode::RecordNotFound.because(
                format!("there is no {id:?} in this workspace's {}", self.command),
                format!("`touba {} list` shows the ids.", self.command),
            ),
            _ => Problem::storage(action, &self.directory.join(id), error).recoded(WorkspaceCode::StorageFailed),
        }
    }

    fn damaged(&self, id: &str) -> Problem {
        let message = format!("{} is damaged", self.directory.join(id).display());
        WorkspaceCode::RecordInvalid.because(message, "Restore it from a copy, or remove it.")
    }
}
