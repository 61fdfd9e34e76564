//! Records what commands change in their write grants, and undoes it.
//!
//! The *store* of a workspace knows each path as the last *scan* saw it, and has a copy of its content. A scan walks the
//! tree, and reads only the files whose inode, size or times differ. A [`Recording`] scans before a command and after
//! it. What differs before is the user's own work. What differs afterwards becomes a *change*: a list of *edits*, each
//! with a path's version before and after. So the store grows by what changed, and an undo needs only those edits.
//!
//! | Module | Job |
//! | --- | --- |
//! | `recording`, `write` | open and close the change of a command, or of a file tool |
//! | `closing`, `watcher` | give a change its id, also if its Touba is killed |
//! | `scan`, `walk`, `copy` | find what differs, and keep it |
//! | `scope`, `left_out`, `settings` | say which paths are recorded |
//! | `log`, `summary`, `secrets` | show changes |
//! | `undo`, `restore` | decide what to put back, and do it |
//! | `snapshots` | saves and restores a lasting sandbox's files |
//! | `store` | is the database |
//!
//! The tree is hostile: a command may be changing it at any time. So every path is opened through `tree`.

mod closing;
mod copy;
mod git;
mod history;
mod left_out;
mod log;
mod node;
mod parallel;
mod progress;
mod prune;
mod recording;
mod restore;
mod scan;
mod scope;
mod secrets;
mod settings;
mod snapshots;
mod store;
mod summary;
mod touched;
mod tracked;
mod tree;
mod undo;
mod walk;
mod watcher;
mod write;

use std::path::{Path, PathBuf};

use touba_base::paths::real_so_far;
use touba_base::{Result, WorkspaceCode};

pub use self::history::History;
pub use self::log::{ChangeLog, ChangeRecord, ChangedPath, PathKind, PathVersion, ShownChange, Texts};
pub use self::node::Omission;
pub use self::progress::Progress;
pub use self::prune::{Pruned, Pruning, prune};
pub use self::recording::{Recording, Subject};
pub use self::snapshots::SandboxFiles;
pub use self::store::Kind;
pub use self::summary::{ChangeSummary, PathGroup};
pub use self::undo::{Remark, UndoRequest, Undone};
pub use self::watcher::{WATCHER_COMMAND, run_watcher};
pub use self::write::RecordedWrite;

/// The directory of a store, in its workspace's records.
pub(crate) const STORE: &str = "changes";
/// The records that hold the snapshots of lasting sandboxes. Those belong to no workspace, whose names all have a hash.
const SNAPSHOTS: &str = "snapshots";

/// Gives the place of the store for the workspace with this real path, or else of the one for snapshots.
fn place_of(workspace: Option<&Path>) -> Result<PathBuf> {
    let records = touba_resolve::records_place().ok_or_else(|| {
        WorkspaceCode::Invalid.because("there is no home to keep records in", "Set HOME or XDG_STATE_HOME.")
    })?;
    let name = workspace.map_or(SNAPSHOTS.into(), touba_resolve::name_of_records);
    Ok(real_so_far(&records).join(name).join(STORE))
}

/// Gives each place at which this account may have a store.
fn all_places() -> impl Iterator<Item = PathBuf> {
    let entries = touba_resolve::records_place().into_iter().flat_map(|records| records.read_dir()).flatten();
    entries.flatten().map(|entry| entry.path().join(STORE))
}
