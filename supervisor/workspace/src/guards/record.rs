//! Extends the guard to a whole workspace, and keeps its note on disk.
//!
//! What was there is noted in the workspace's records when the first of any overlapping commands begins, and the note
//! is removed when the last has ended. So neither a second command nor a kill makes a plant pass for the user's own.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::fs::File;
use std::io::ErrorKind::NotFound;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use touba_base::durable::{PRIVATE, PendingFile};
use touba_base::files::{open_file_with, read_file};
use touba_base::paths::real_so_far;
use touba_base::{Problem, Result, WorkspaceCode};
use touba_resolve::HostReader;

use super::closed::Closing;
use super::guarded_files::{GuardedFiles, Scope};
use super::repositories::{Repositories, Survey};
use super::set_aside::SetAside;
use crate::records::WorkspaceRecords;

const VERSION: &str = "touba-guard-v1";
const NOTE: &str = "guard.json";
/// The repositories that commands have made. Losing it only makes them harder to remove.
const MADE: &str = "made-v1.json";
/// Each running command holds a shared lock on it.
const RUNNING: &str = "running";
/// How much longer than its timeout a command may take, to be set up and torn down.
const SLACK: Duration = Duration::from_secs(60);

/// Guards every repository of one workspace, from the first of any overlapping commands to the last.
pub struct GuardRecord {
    root: PathBuf,
    /// The paths in the workspace that the user has granted for writing by name.
    lifted: Vec<PathBuf>,
    repositories: Mutex<Repositories>,
}

/// The content of `guard.json`.
#[derive(Serialize, Deserialize)]
struct Note {
    guard_version: String,
    /// When the first command began, in seconds since 1970.
    began: i64,
    /// By this time every command has ended, whatever became of its supervisor.
    until: i64,
    #[serde(rename = "steering")]
    files: GuardedFiles,
    /// The repositories that no command made.
    users: BTreeSet<OsString>,
    /// The directories that could not be listed.
    #[serde(rename = "closed")]
    shut: Vec<OsString>,
}

/// A command that has begun under the record. It must be given to [`GuardRecord::end`].
pub struct RecordedCommand {
    note: Note,
    /// What earlier commands had planted.
    set_aside: Vec<SetAside>,
    lock: File,
}

impl RecordedCommand {
    /// The paths that must be read-only for this command.
    pub fn to_protect(&self) -> impl Iterator<Item = PathBuf> {
        self.note.files.to_protect().map(Into::into).chain(self.note.shut.iter().map(Into::into))
    }
}

impl GuardRecord {
    pub fn new(root: PathBuf) -> Self {
        Self { root, lifted: Vec::new(), repositories: Mutex::default() }
    }

    /// As under `exec`, a grant of a guarded file by its own name lets commands write it.
    pub fn lift_from(&mut self, write_paths: &[PathBuf]) {
        self.lifted = write_paths.iter().map(|path| real_so_far(path)).collect();
        self.lifted.retain(|path| path.starts_with(&self.root) && *path != self.root);
    }

    /// Clears up after a Touba that was killed. While commands run, it also gives what was there before them.
    pub fn recover(&self, records: &WorkspaceRecords) -> Result<(Vec<SetAside>, Option<GuardedFiles>)> {
        if !records.directory.join(NOTE).exists() {
            return Ok((Vec::new(), None));
        }
        let _lock = records.lock()?;
        let (set_aside, note) = self.settle(records)?;
        Ok((set_aside, note.map(|note| note.files)))
    }

    /// Takes the note, unless an overlapping command has. `timeout` bounds how long this command can write.
    pub fn begin(&self, records: &WorkspaceRecords, timeout: Duration) -> Result<RecordedCommand> {
        let _lock = records.lock()?;
        let (set_aside, note) = self.settle(records)?;
        let mut note = note.unwrap_or_else(|| self.take_note(records));
        note.until = note.until.max(now() + (timeout + SLACK).as_secs() as i64);
        write(records, NOTE, &note)?;
        let lock = open_running(records)?;
        lock.lock_shared().map_err(|error| failed(records, RUNNING, &error))?;
        Ok(RecordedCommand { note, set_aside, lock })
    }

    /// Sweeps after a command, and removes the note if no other is running.
    pub fn end(&self, records: &WorkspaceRecords, running: RecordedCommand) -> Result<Vec<SetAside>> {
        let lock = records.lock();
        let RecordedCommand { note, mut set_aside, lock: own } = running;
        // A child that is being started has a copy of the descriptor, so closing it would not be enough.
        let _ = own.unlock();
        // The sweep must not depend on the records, which may have become unwritable.
        let is_last = is_idle(records).unwrap_or(true);
        set_aside.extend(self.sweep(records, &note, is_last, None));
        let _lock = lock?;
        remove_note_if(records, is_last, &set_aside)?;
        Ok(set_aside)
    }

    /// Sweeps by the note, if there is one. Gives it if it still stands.
    fn settle(&self, records: &WorkspaceRecords) -> Result<(Vec<SetAside>, Option<Note>)> {
        let Some(note) = read_note(records)? else { return Ok((Vec::new(), None)) };
        let is_last = is_idle(records)?;
        let set_aside = self.sweep(records, &note, is_last, is_last.then_some(note.until));
        let is_removed = remove_note_if(records, is_last, &set_aside)?;
        Ok((set_aside, if is_removed { None } else { Some(note) }))
    }

    /// A command that still runs may be using the repositories that it has made, so until then only the top is swept.
    fn sweep(&self, records: &WorkspaceRecords, note: &Note, is_last: bool, until: Option<i64>) -> Vec<SetAside> {
        if !is_last {
            return note.files.sweep(&[], until);
        }
        let nested = self.find(Some(note.began)).repositories;
        let made: BTreeSet<_> = nested.iter().map(OsString::from).filter(|it| !note.users.contains(it)).collect();
        if until.is_none() && made != read_made(records) {
            let _ = write(records, MADE, &made);
        }
        note.files.sweep(&nested, until)
    }

    fn take_note(&self, records: &WorkspaceRecords) -> Note {
        // A file's times lag behind the clock by up to a tick.
        let began = now() - 2;
        let Survey { repositories, shut } = self.find(None);
        let made = read_made(records);
        let workspace = std::slice::from_ref(&self.root);
        let roots = [workspace, &self.lifted].concat();
        let scope = Scope { roots: &roots, projects: workspace, nested: &repositories };
        let closed = Closing::of(&self.root, &roots).closed;
        Note {
            guard_version: VERSION.into(),
            began,
            until: began,
            files: GuardedFiles::note(&HostReader::default(), &scope, &closed, &made),
            users: repositories.into_iter().map(Into::into).filter(|it| !made.contains(it)).collect(),
            shut: shut.into_iter().map(Into::into).collect(),
        }
    }

    fn find(&self, began: Option<i64>) -> Survey {
        self.repositories.lock().unwrap_or_else(PoisonError::into_inner).find(&self.root, began)
    }
}

fn now() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64)
}

fn failed(records: &WorkspaceRecords, name: &str, error: &std::io::Error) -> Problem {
    Problem::storage("use", &records.directory.join(name), error).recoded(WorkspaceCode::StorageFailed)
}

fn write(records: &WorkspaceRecords, name: &str, value: &impl Serialize) -> Result<()> {
    let bytes = serde_json::to_vec(value).expect("it has string keys");
    let written = PendingFile::new(&records.directory.join(name), &bytes, PRIVATE).and_then(PendingFile::replace);
    written.map_err(|problem| problem.recoded(WorkspaceCode::StorageFailed))
}

fn open_running(records: &WorkspaceRecords) -> Result<File> {
    let file = open_file_with(File::options().read(true).append(true).create(true), records.directory.join(RUNNING));
    file.map_err(|error| failed(records, RUNNING, &error))
}

/// Whether no command of any Touba is running in the workspace.
fn is_idle(records: &WorkspaceRecords) -> Result<bool> {
    let running = open_running(records)?;
    Ok(running.try_lock().is_ok() && running.unlock().is_ok())
}

fn read_made(records: &WorkspaceRecords) -> BTreeSet<OsString> {
    read_file(records.directory.join(MADE))
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default()
}

fn read_note(records: &WorkspaceRecords) -> Result<Option<Note>> {
    let path = records.directory.join(NOTE);
    let bytes = match read_file(&path) {
        Err(error) if error.kind() == NotFound => return Ok(None),
        bytes => bytes.map_err(|error| failed(records, NOTE, &error))?,
    };
    let note = serde_json::from_slice(&bytes).ok().filter(|note: &Note| note.guard_version == VERSION);
    note.map(Some).ok_or_else(|| {
        let hint = "Check the workspace's git hooks and settings yourself, and then remove that file.";
        WorkspaceCode::RecordInvalid.because(format!("{} is damaged, or from a later Touba", path.display()), hint)
    })
}

/// While a plant could not be moved, the note stays, so that it is tried and reported again.
fn remove_note_if(records: &WorkspaceRecords, is_last: bool, set_aside: &[SetAside]) -> Result<bool> {
    if !is_last || set_aside.iter().any(|aside| aside.renamed_to.is_none()) {
        return Ok(false);
    }
    match fs::remove_file(records.directory.join(NOTE)) {
        Err(error) if error.kind() != NotFound => Err(failed(records, NOTE, &error)),
        _ => Ok(true),
    }
}
