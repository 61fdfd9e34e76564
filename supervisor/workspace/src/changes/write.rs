//! Records one write that Touba makes itself, for a file tool or a person. That needs no walk, as its path is known.

use std::path::{Path, PathBuf};

use touba_base::{Redactor, Result};

use super::closing::{close, recover};
use super::node::file_clock;
use super::progress::Progress;
use super::recording::new_recording_number;
use super::scan::{Purpose, Scan};
use super::scope::{Place, Scope};
use super::settings::Settings;
use super::store::{About, Kind, OpenChange, Store, now_ms};
use super::summary::ChangeSummary;
use crate::records::WorkspaceRecords;
use crate::store::NewRecord;

/// A write that is under way. It holds the store's lock, so no command that is running is blamed for it.
pub struct RecordedWrite<'a> {
    records: &'a WorkspaceRecords,
    store: Store,
    change: OpenChange,
    redactor: &'a Redactor,
}

impl<'a> RecordedWrite<'a> {
    /// `path` is the file's real path from the workspace. The directories above it may be made too.
    pub fn begin(records: &'a WorkspaceRecords, cause: &str, path: &Path, redactor: &'a Redactor) -> Result<Self> {
        let workspace = &records.workspace;
        // A flaw in the settings is reported by the next command, and must neither stop a write nor drop a record.
        let settings = Settings::load(Some(workspace)).unwrap_or_else(|_| Settings::unbounded());
        let progress = Progress::default();
        let store = Store::open(&records.directory.join(super::STORE), &progress)?;
        let running = recover(&store, &progress)?;
        let in_use = now_ms();
        store.note_use_of(&Scope::trees(std::slice::from_ref(workspace), &[]))?;
        store.keep_within(&settings, Some(workspace), in_use)?;

        let way = path.ancestors().filter(|above| !above.as_os_str().is_empty());
        let scope = Scope::exact(way.map(|above| (workspace.join(above), Place::Recorded)));
        let about = About {
            kind: Kind::Write,
            command: vec![cause.into(), redactor.text(&path.to_string_lossy())],
            workspace: workspace.into(),
            roots: vec![workspace.into()],
            command_began: file_clock(),
            began: file_clock(),
            ..About::default()
        };
        // The tools bound a file's size themselves, and the history keeps it whatever its name.
        let change = store.open_change(new_recording_number(), about, scope, Settings::unbounded())?;
        Scan { purpose: Purpose::Before, allowance: u64::MAX, ..Scan::of(&store, &change, &running, &progress) }
            .run()?;
        Ok(Self { records, store, change, redactor })
    }

    /// Adds the file's present version to the history, and gives its id there. That is on the disk when this returns.
    pub fn archive(&self, version: &NewRecord) -> Result<String> {
        let id = self.store.archive(version, self.records.history.first_free_number())?;
        self.store.commit()?;
        Ok(id)
    }

    /// Takes a version out of the history again, because the file was not written.
    pub fn unarchive(self, id: &str) -> Result<()> {
        self.store.unarchive(id)?;
        // What differs now is another program's doing.
        self.store.remove_change(self.change.key)?;
        self.store.commit()
    }

    /// Closes the change. There is none if the file is as it was.
    pub fn end(self) -> Result<Option<ChangeSummary>> {
        let Self { store, change, redactor, .. } = &self;
        let progress = Progress::default();
        Scan { allowance: u64::MAX, ..Scan::of(store, change, std::slice::from_ref(change), &progress) }.run()?;
        let id = close(store, change, &[], Some(redactor))?;
        store.commit()?;
        let Some(id) = id else { return Ok(None) };
        let workspace = PathBuf::from(&change.about.workspace);
        Ok(Some(ChangeSummary::of(id, &store.edits(change.key)?, &workspace, redactor)))
    }
}
