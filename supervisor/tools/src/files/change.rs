//! The one way in which a tool or a person changes a workspace's file: by the rules, whole, and on the record.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{AccessFlags, faccessat};
use touba_base::paths::parent;
use touba_base::redact::MARK;
use touba_base::{Result, ToolCode};
use touba_workspace::changes::{ChangeSummary, RecordedWrite};
use touba_workspace::{NewRecord, ToolEnd};

use super::encoding::Text;
use super::swap::{FileVersion, Slot};
use crate::paths::{DRAFT_PREFIX, Location, regular, unusable};
use crate::quoted;
use crate::workspace::Workspace;

pub(crate) const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_PROPOSALS: usize = 1000;
/// How often a write is tried while somebody else is changing the file.
const ATTEMPTS: u64 = 20;

/// A function that gives what is to become of a file, from its real path and what it is now. No bytes means no file.
pub(crate) type Edit<'a> = dyn FnMut(&Path, Option<&FileVersion>) -> Result<Option<Vec<u8>>> + 'a;

/// Which file is to be written, and how.
pub(crate) struct FileWrite<'a> {
    pub path: &'a str,
    /// The name under which it is recorded.
    pub cause: &'static str,
    pub makes_parents: bool,
    /// The permission bits of a file that does not exist yet.
    pub mode: Option<u32>,
}

/// What has been recorded of a write.
pub(crate) struct WriteRecord {
    /// The id, in the history, of the version that was replaced.
    pub archived: String,
    pub changes: Option<ChangeSummary>,
}

impl Workspace {
    /// Archives a file and changes it in one step, and notes that in `end`. The caller holds the workspace's lock.
    pub(crate) fn write(&self, change: &FileWrite, end: &mut ToolEnd, edit: &mut Edit) -> Result<WriteRecord> {
        for attempt in 0..ATTEMPTS {
            let (path, old) = self.read_for(change)?;
            let name = name_of(&path)?;
            let new = edit(&path, old.as_ref())?;
            let failed = |error| unusable(&path, &error);
            check_size(&path, new.as_ref().map_or(0, Vec::len) as u64)?;
            let recorded = RecordedWrite::begin(&self.records, change.cause, &path, &self.redactor)?;
            let slot = self.slot(&path, new.is_some()).map_err(failed)?;
            let draft = new.map(|bytes| slot.draft(&bytes, old.as_ref(), change.mode)).transpose().map_err(failed)?;

            let id = recorded.archive(&record_of(name, change, old.as_ref(), None))?;
            let is_done = match (draft, &old) {
                (Some(draft), Some(old)) => draft.replace(old),
                (Some(draft), None) => draft.create(),
                (None, Some(old)) => slot.remove(old),
                (None, None) => Ok(true),
            };
            if matches!(is_done, Ok(true)) {
                slot.directory.sync_all().map_err(failed)?;
                // The file has been written, and the next use of the records finds that.
                let changes = recorded.end().unwrap_or_else(|it| Some(ChangeSummary::not_recorded(it.message)));
                end.archived = Some(id.clone());
                end.changes.extend(changes.as_ref().and_then(|changes| changes.id.clone()));
                return Ok(WriteRecord { archived: id, changes });
            }
            recorded.unarchive(&id)?;
            is_done.map_err(failed)?;
            std::thread::sleep(Duration::from_millis(attempt * 5));
        }
        let message = format!("another program keeps changing {}, or has it open for writing", quoted(change.path));
        Err(ToolCode::FileBusy.because(message, "Nothing was written. Try again when that program is done."))
    }

    /// Records what a write would do as a proposal, and gives its id. The caller holds the workspace's lock.
    pub(crate) fn propose(&self, change: &FileWrite, edit: &mut Edit) -> Result<String> {
        let (path, old) = self.read_for(change)?;
        let new = edit(&path, old.as_ref())?.unwrap_or_default();
        check_size(&path, new.len() as u64)?;
        if self.records.proposals.numbers().len() >= MAX_PROPOSALS {
            let message = format!("{MAX_PROPOSALS} proposals are waiting, which is the limit");
            return Err(ToolCode::ProposalLimitReached.because(message, "Ask the user to apply or reject some."));
        }
        self.records.proposals.add(record_of(name_of(&path)?, change, old.as_ref(), Some(&new)))
    }

    /// Reads a file that has been located. Gives `None` if there is none.
    pub(crate) fn read_whole(&self, place: &Location) -> Result<Option<FileVersion>> {
        let Some(stat) = &place.stat else { return Ok(None) };
        let failed = |error| unusable(&place.path, &error);
        let (file, stat) = regular(stat).and_then(|()| self.paths.open_regular(&place.path)).map_err(failed)?;
        check_size(&place.path, stat.len())?;
        let mut bytes = Vec::with_capacity(stat.len() as usize + 1);
        (&file).take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(failed)?;
        check_size(&place.path, bytes.len() as u64)?;
        Ok(Some(FileVersion { file, stat, bytes }))
    }

    /// Says whether new text would put the mark of a secret where the file has the secret itself.
    pub(crate) fn would_lose_a_secret(&self, old: &FileVersion, new: &str) -> bool {
        new.contains(MARK) && Text::of(&old.bytes).is_some_and(|old| self.redactor.finds(old.decode().as_bytes()))
    }

    /// Checks that a file may be written, and gives its real path and what it holds now.
    fn read_for(&self, change: &FileWrite) -> Result<(PathBuf, Option<FileVersion>)> {
        let place = self.paths.locate_writable(change.path)?;
        let old = self.read_whole(&place)?;
        let above = parent(&place.path);
        match (self.paths.open_exactly(above, OFlag::O_PATH | OFlag::O_DIRECTORY), place.path.file_name()) {
            (Err(Errno::ENOENT), _) if !change.makes_parents => {
                let message = format!("the directory {} does not exist", quoted(above));
                Err(ToolCode::FileNotFound
                    .because(message, "Correct the path. write_to_file makes it with `create_parents`."))
            }
            // A rename would replace a file that its mode protects.
            (Ok(directory), Some(name)) if old.is_some() => {
                let may_write = faccessat(&directory, name, AccessFlags::W_OK, AtFlags::AT_EACCESS);
                may_write.map_err(|errno| unusable(&place.path, &errno.into()))?;
                Ok((place.path, old))
            }
            _ => Ok((place.path, old)),
        }
    }

    /// Opens the directory of a file that is to be written.
    fn slot<'a>(&self, path: &'a Path, makes_parents: bool) -> io::Result<Slot<'a>> {
        let open = |path: &Path| self.paths.open_exactly(path, OFlag::O_RDONLY | OFlag::O_DIRECTORY);
        let missing =
            parent(path).ancestors().take_while(|above| makes_parents && matches!(open(above), Err(Errno::ENOENT)));
        for directory in missing.collect::<Vec<_>>().into_iter().rev() {
            let above: File = open(parent(directory))?;
            match mkdirat(&above, directory.file_name().unwrap_or_default(), Mode::from_bits_truncate(0o777)) {
                Ok(()) | Err(Errno::EEXIST) => above.sync_all()?,
                Err(errno) => return Err(errno.into()),
            }
        }
        let draft_name = format!("{DRAFT_PREFIX}{}", self.records.hash);
        Ok(Slot { directory: open(parent(path))?, name: path.file_name().unwrap_or_default(), draft_name })
    }
}

fn record_of<'a>(
    path: &'a str,
    change: &FileWrite,
    old: Option<&'a FileVersion>,
    after: Option<&'a [u8]>,
) -> NewRecord<'a> {
    let before = old.map(|old| old.bytes.as_slice());
    let mode = old.map(|old| old.stat.mode() & 0o777);
    NewRecord { path, cause: change.cause, before, mode, after }
}

fn name_of(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| unusable(path, &io::Error::other("its real name is not UTF-8")))
}

fn check_size(path: &Path, bytes: u64) -> Result<()> {
    if bytes <= MAX_FILE_BYTES {
        return Ok(());
    }
    let message = format!("{} is, or would be, larger than the limit of 16 MiB for a write", quoted(path));
    Err(ToolCode::FileTooLarge.because(message, "Change it with a program, through execute_process."))
}
