//! The hash chain of a journal: appending to it, and checking it in one pass.
//!
//! Each line holds the SHA-256 of the line before it. A separate file, the *head*, holds the number of lines and the
//! SHA-256 of the last, so that a journal that was cut short is noticed too.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::durable::{PRIVATE, PendingFile, sync_directory_of};
use touba_base::files::{open_file, open_file_with};
use touba_base::lines::Line;
use touba_base::{Problem, Result, RunCode};

use crate::event::{JournalEvent, Record};
use crate::keys::{PublicKey, SigningKey};
use crate::sha256;

const HEAD_VERSION: &str = "touba-journal-head-v1";
/// A head is rewritten in place. At this fixed size it lies in one sector, and so is never half written.
const HEAD_BYTES: usize = 160;
const MAX_LINE_BYTES: u64 = 1 << 20;

/// The content of a head. It is written after its record, so after a crash the journal may be longer, but never
/// shorter.
#[derive(Serialize, Deserialize)]
struct Head {
    head_version: String,
    records: u64,
    sha256: String,
}

/// The result of `touba journal verify`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Verified {
    pub records: u64,
    /// The SHA-256 of the last line.
    pub head: String,
    /// With a public key: how many records at the end no signature covers yet. They are people's decisions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsigned_records: Option<u64>,
    /// Bytes follow the last line break. They are no record: a crash leaves such, before the effect.
    pub partial_line: bool,
    /// If this process wrote the last line: the SHA-256 of the line that it found before that.
    #[serde(skip)]
    pub built_on: Option<String>,
    /// The journal's length up to its last line break.
    #[serde(skip)]
    bytes: u64,
}

/// Where a journal and its head are.
pub struct JournalFiles {
    /// The run's id, which is empty for a workspace's journal.
    pub run_id: String,
    pub journal: PathBuf,
    pub head: PathBuf,
}

fn invalid(path: &Path, flaw: impl AsRef<str>) -> Problem {
    let hint = "Do not trust this record. Restore it from a copy, if you have one.";
    RunCode::JournalInvalid.because(format!("{}{}", path.display(), flaw.as_ref()), hint)
}

fn too_new(path: &Path) -> Problem {
    let message = format!("{} has a version that this Touba does not know", path.display());
    RunCode::JournalInvalid.because(message, "Use the Touba that wrote it, or a later one.")
}

fn read_head(path: &Path) -> Result<Head> {
    let mut bytes = Vec::new();
    let read = open_file(path).and_then(|file| file.take(4096).read_to_end(&mut bytes));
    read.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => Problem::storage("read", path, &error),
        _ => invalid(path, format!(" cannot be read: {}", touba_base::text::cause(&error))),
    })?;
    let head: Head = serde_json::from_slice(&bytes).map_err(|_| invalid(path, " is not a journal's head"))?;
    if head.head_version == HEAD_VERSION { Ok(head) } else { Err(too_new(path)) }
}

/// Says whether a journal that several processes write has never had a record.
pub fn is_blank(files: &JournalFiles) -> bool {
    files.journal.metadata().map_or(true, |stat| stat.len() == 0)
        && (!files.head.exists() || read_head(&files.head).is_ok_and(|head| head.records == 0))
}

/// Finds where a journal ends, by its last whole line alone.
fn read_end(file: &File, path: &Path) -> Result<Verified> {
    #[derive(Deserialize)]
    struct Numbered {
        seq: u64,
    }
    let unreadable = |error| Problem::storage("read", path, &error);
    let length = file.metadata().map_err(unreadable)?.len();
    for window in [4096, 2 * MAX_LINE_BYTES] {
        let start = length.saturating_sub(window);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start).map_err(unreadable)?;
        let mut pieces = tail.rsplit(|byte| *byte == b'\n');
        let partial = pieces.next().unwrap_or_default().len() as u64;
        let last_line = pieces.next();
        let is_line_whole = start == 0 || pieces.next().is_some();
        if !is_line_whole {
            continue;
        }
        let Some(line) = last_line else { return Ok(Verified::default()) };
        let Ok(Numbered { seq }) = serde_json::from_slice(line) else { break };
        let records = seq.saturating_add(1);
        return Ok(Verified { records, head: sha256(line), bytes: length - partial, ..Verified::default() });
    }
    Err(invalid(path, " does not end in a record"))
}

/// Checks every link of the chain, in constant memory. With a key, it checks the signatures too.
///
/// `visit` is shown each record, and says whether it can follow those before it.
pub fn read<E: JournalEvent>(
    files: &JournalFiles,
    key: Option<&PublicKey>,
    mut visit: impl FnMut(Record<E>) -> bool,
) -> Result<Verified> {
    // First, so that a run that is still going cannot move the head past what is read.
    let head = read_head(&files.head)?;
    let unreadable = |error| Problem::storage("read", &files.journal, &error);
    let mut lines = BufReader::new(open_file(&files.journal).map_err(unreadable)?);
    let mut found = Verified::default();
    let mut last_signed = None;
    let mut unsigned = 0;
    loop {
        let flawed = |flaw: &str| invalid(&files.journal, format!(":{}: {flaw}", found.records + 1));
        let line = match touba_base::lines::read(&mut lines, MAX_LINE_BYTES as usize - 1).map_err(unreadable)? {
            Line::Whole(line) => line,
            Line::TooLong(_) => return Err(flawed("the line is too long")),
            Line::Unfinished(_) => {
                found.partial_line = true;
                break;
            }
            Line::End => break,
        };
        let text = line.as_slice();
        let record: Record<E> = serde_json::from_slice(text).map_err(|_| flawed("this is not a record"))?;
        if record.event.is_too_new() {
            return Err(too_new(&files.journal));
        }
        if record.event.is_foreign_to(&files.run_id) {
            return Err(flawed("this is another run's"));
        }
        if record.seq != found.records {
            return Err(flawed("a record is missing or out of order"));
        }
        if record.prev != found.head {
            return Err(flawed("the line before this one was changed"));
        }
        let hash = sha256(text);
        if found.records + 1 == head.records && hash != head.sha256 {
            return Err(flawed("this record is not the one that the head names"));
        }
        if key.is_some() {
            if let Some(signature) = &record.signature {
                last_signed = Some(SignedLine { line: text.to_vec(), signature: signature.clone() });
                unsigned = 0;
            } else if record.event.is_by_a_person() {
                unsigned += 1;
            } else {
                return Err(flawed("this record is not signed"));
            }
        }
        if !visit(record) {
            return Err(flawed("this record cannot follow those before it"));
        }
        found =
            Verified { records: found.records + 1, head: hash, bytes: found.bytes + line.len() as u64 + 1, ..found };
    }
    if found.records < head.records.max(1) {
        return Err(invalid(&files.journal, format!(" was cut: it has {} of {} records", found.records, head.records)));
    }
    if let Some(key) = key {
        // Through the chain, the last signature covers every line before it.
        if !last_signed.is_some_and(|signed| signed.is_signed_by(key)) {
            return Err(invalid(&files.journal, " was rewritten, or was not signed with this key"));
        }
        found.unsigned_records = Some(unsigned);
    }
    Ok(found)
}

/// A line of a journal, with the signature that it claims to end in.
struct SignedLine {
    line: Vec<u8>,
    signature: String,
}

impl SignedLine {
    /// The signature is over the line as it was before its last key, the signature itself, was added.
    fn is_signed_by(&self, key: &PublicKey) -> bool {
        let Some(start) = self.line.strip_suffix(signature_suffix(&self.signature).as_bytes()) else { return false };
        key.has_signed(&[start, b"}"].concat(), &self.signature)
    }
}

fn head_line(end: &Verified) -> String {
    let head = Head { head_version: HEAD_VERSION.into(), records: end.records, sha256: end.head.clone() };
    format!("{:1$}\n", serde_json::to_string(&head).expect("it is JSON"), HEAD_BYTES - 1)
}

fn signature_suffix(signature: &str) -> String {
    format!(",\"signature\":\"{signature}\"}}")
}

/// Appends to a journal. It holds the lock that keeps every other writer out.
pub struct JournalWriter {
    path: PathBuf,
    journal: File,
    head: File,
    pub(crate) key: Option<SigningKey>,
    pub(crate) end: Verified,
    /// A lazy writer does not wait for the disk, and so leaves the head where it is.
    is_lazy: bool,
    /// After a failed sync nobody knows what is on the disk, so nothing more is written.
    failure: Option<Problem>,
}

impl JournalWriter {
    /// Creates and locks the files of a new run's journal.
    pub(crate) fn create(files: &JournalFiles, key: Option<SigningKey>) -> Result<Self> {
        let mut options = File::options();
        options.write(true).create_new(true);
        let journal = open_to_write(&mut options, &files.journal)?;
        lock_unless_in_use(&journal, files)?;
        let head = open_to_write(&mut options, &files.head)?;
        Ok(Self::new(files, journal, head, key))
    }

    /// Locks the journal of a run that exists. Before it appends, the caller reads the journal and sets `end`.
    pub(crate) fn lock(files: &JournalFiles, key: Option<SigningKey>) -> Result<Self> {
        let journal = open_to_write(File::options().write(true), &files.journal)?;
        lock_unless_in_use(&journal, files)?;
        read_head(&files.head)?;
        let head = open_to_write(File::options().write(true), &files.head)?;
        Ok(Self::new(files, journal, head, key))
    }

    fn new(files: &JournalFiles, journal: File, head: File, key: Option<SigningKey>) -> Self {
        Self {
            path: files.journal.clone(),
            journal,
            head,
            key,
            end: Verified::default(),
            is_lazy: false,
            failure: None,
        }
    }

    /// Waits for a journal that several processes write, and begins it if need be. Only its end is checked.
    pub fn join(files: &JournalFiles) -> Result<Self> {
        let failed = |error| Problem::storage("write", &files.journal, &error);
        let journal =
            open_to_write(File::options().read(true).write(true).create(true).truncate(false), &files.journal)?;
        journal.lock().map_err(failed)?;
        let end = read_end(&journal, &files.journal)?;
        if end.records == 0 && !files.head.exists() {
            sync_directory_of(&files.journal).map_err(failed)?;
            PendingFile::new(&files.head, head_line(&end).as_bytes(), PRIVATE)?.create()?;
        }
        let known = read_head(&files.head)?;
        if end.records < known.records || end.records == known.records && end.head != known.sha256 {
            return Err(invalid(&files.journal, " was cut, or its last record was changed"));
        }
        let head = open_file_with(File::options().write(true), &files.head).map_err(failed)?;
        let mut writer = Self::new(files, journal, head, None);
        writer.end = end;
        Ok(writer)
    }

    /// Says where the journal ends now.
    pub fn end(&self) -> &Verified {
        &self.end
    }

    /// Lets every later append return without waiting for the disk.
    pub fn skip_syncing(&mut self) {
        self.is_lazy = true;
    }

    /// Notes the journal's new path, for messages, after its directory has been renamed.
    pub(crate) fn moved_to(&mut self, path: &Path) {
        self.path = path.into();
    }

    /// Appends events. Unless the writer is lazy, they are on the disk when this returns.
    pub fn append<E: JournalEvent>(&mut self, events: &[E], active_ms: u64) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let mut end = self.end.clone();
        let mut lines = String::new();
        for event in events {
            let record = Record {
                seq: end.records,
                prev: end.head,
                at: crate::now(),
                active_ms,
                event: event.clone(),
                signature: None,
            };
            let mut line = serde_json::to_string(&record).expect("records have string keys");
            if let Some(key) = &self.key {
                let signature = key.sign(line.as_bytes());
                line.replace_range(line.len() - 1.., &signature_suffix(&signature));
            }
            end.records += 1;
            end.head = sha256(line.as_bytes());
            end.built_on = Some(record.prev);
            lines += &line;
            lines += "\n";
        }
        end.bytes += lines.len() as u64;
        if let Err(error) = self.write(&lines, &end) {
            let problem = Problem::storage("write", &self.path, &error);
            self.failure = Some(problem.clone());
            return Err(problem);
        }
        self.end = end;
        Ok(())
    }

    fn write(&self, lines: &str, end: &Verified) -> io::Result<()> {
        // A crash may have left a part of a line.
        if self.journal.metadata()?.len() != self.end.bytes {
            self.journal.set_len(self.end.bytes)?;
        }
        self.journal.write_all_at(lines.as_bytes(), self.end.bytes)?;
        if self.is_lazy {
            return Ok(());
        }
        self.journal.sync_data()?;
        self.head.write_all_at(head_line(end).as_bytes(), 0)
    }

    pub fn sync_head(&self) -> io::Result<()> {
        self.head.sync_all()
    }
}

impl Drop for JournalWriter {
    fn drop(&mut self) {
        if !self.is_lazy {
            let _ = self.sync_head();
        }
    }
}

fn open_to_write(options: &mut fs::OpenOptions, path: &Path) -> Result<File> {
    open_file_with(options, path).map_err(|error| Problem::storage("write", path, &error))
}

fn lock_unless_in_use(journal: &File, files: &JournalFiles) -> Result<()> {
    // Whoever only asks whether the run is in use holds the lock for an instant.
    for _ in 0..10 {
        if journal.try_lock().is_ok() {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    journal.try_lock().map_err(|error| match error {
        fs::TryLockError::WouldBlock => {
            RunCode::Busy.because(format!("the run {} is in use", files.run_id), "Wait for the other command to end.")
        }
        fs::TryLockError::Error(error) => Problem::storage("lock", &files.journal, &error),
    })
}
