//! Closes a change: at the end of its command, or after its Touba was killed.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use touba_base::{Redactor, Result, byte_lock};

use super::node::{Edit, Node, file_clock};
use super::progress::Progress;
use super::scan::{Purpose, Scan};
use super::store::{About, OpenChange, Store};
use super::touched::changed_since;
use super::tree::Tree;
use super::{git, secrets, summary};

/// How long to wait for a sandbox whose supervisor has gone. It takes a quarter of a second to end.
const PATIENCE: Duration = Duration::from_secs(2);

/// A lock on one byte of the store's directory, which says that somebody is at work under a recording.
#[derive(Clone, Copy)]
pub(super) enum Mark {
    Supervisor,
    /// The launcher holds this one, since it outlives a killed supervisor by a moment.
    Sandbox,
}

impl Mark {
    /// A recording's number is below this, so that its marks lie in their range.
    pub const MAX_RECORDING: i64 = byte_lock::RANGE_LENGTH / 2;

    pub fn offset(self, recording: i64) -> i64 {
        byte_lock::RECORDING + 2 * recording + self as i64
    }

    pub fn is_held(self, directory: impl AsFd, recording: i64) -> bool {
        byte_lock::is_locked(directory, self.offset(recording), 1)
    }

    /// Waits a little for it to be let go of, and says whether it was.
    pub fn is_soon_free(self, directory: impl AsFd, recording: i64) -> bool {
        let began = Instant::now();
        while self.is_held(&directory, recording) {
            if began.elapsed() > PATIENCE {
                return false;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        true
    }
}

/// Closes each change whose Touba is gone, and gives those that are still open.
pub(super) fn recover(store: &Store, progress: &Progress) -> Result<Vec<OpenChange>> {
    let mut open = store.open_changes()?;
    let directory = &store.directory.0;
    let is_abandoned = |change: &OpenChange| {
        !Mark::Supervisor.is_held(directory, change.recording)
            && Mark::Sandbox.is_soon_free(directory, change.recording)
    };
    while let Some(index) = open.iter().position(is_abandoned) {
        let change = &open[index];
        let purpose = Purpose::After(change.about.command_began);
        let allowance = allowance_now(store, change)?;
        let scanned = Scan { purpose, allowance, ..Scan::of(store, change, &open, progress) }.run()?;
        let mut change = open.remove(index);
        change.about.is_interrupted = true;
        close(store, &change, &scanned.unlisted, None)?;
        store.commit()?;
    }
    Ok(open)
}

/// Gives how many bytes a command may add from now on. It never makes room by dropping anything, and it leaves some
/// for the user's own edits, without which the next command could not be recorded.
pub(super) fn allowance_now(store: &Store, change: &OpenChange) -> Result<u64> {
    let limit = change.settings.max_store_bytes;
    let room = (limit - limit / 16).saturating_sub(store.size()?);
    Ok(room.min(change.settings.share_of_a_command()))
}

/// Gives a change its id, or drops it if nothing has changed. It has just been scanned for, which found the `unlisted`
/// directories. There is no redactor if the values of its secrets are lost.
pub(super) fn close(
    store: &Store,
    change: &OpenChange,
    unlisted: &[(PathBuf, Node)],
    redactor: Option<&Redactor>,
) -> Result<Option<u64>> {
    let ended = file_clock();
    let tree = Tree::host().map_err(|error| store.failed("scan for", &error))?;
    let tops: Vec<&Path> = unlisted.iter().map(|(path, _)| path.as_path()).collect();
    for ((path, node), is_touched) in unlisted.iter().zip(changed_since(&tree, &tops, change.about.began, |_, _| true))
    {
        if is_touched {
            store.add_edit(change.key, &Edit { path: path.clone(), before: Some(*node), after: Some(*node) })?;
        }
    }

    let (void, edits): (Vec<_>, Vec<_>) = store.edits(change.key)?.into_iter().partition(Edit::is_void);
    if edits.iter().all(|edit| git::is_only_refreshed(store, &edit.path, edit.before, edit.after)) {
        store.remove_change(change.key)?;
        return Ok(None);
    }
    for edit in void {
        store.remove_edit(change.key, &edit.path)?;
    }
    let mut about = About { ended, counts: summary::count(&edits), ..change.about.clone() };
    if let Some(redactor) = redactor
        && let Some(spellings) = secrets::find(store, &edits, redactor)?
    {
        about.unsought_secrets.clear();
        for spelling in spellings {
            store.add_secret(change.key, &spelling)?;
        }
    }
    store.close_change(change.key, &about).map(Some)
}

impl<'a> Scan<'a> {
    /// A scan for an open change, which adds nothing to the store that it need not.
    pub fn of(store: &'a Store, change: &'a OpenChange, blamed: &'a [OpenChange], progress: &'a Progress) -> Self {
        let OpenChange { about, scope, settings, .. } = change;
        let workspace = Path::new(&about.workspace);
        Self { store, workspace, scope, settings, purpose: Purpose::Meanwhile, blamed, allowance: 0, progress }
    }
}
