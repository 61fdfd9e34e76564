//! A workspace's changes, for a person to read. The comments on fields are what `docs/undo.md` says of the JSON.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::{Problem, Redactor, Result, WorkspaceCode};

use super::closing::recover;
use super::left_out::is_gits;
use super::node::{Edit, Node, Omission};
use super::progress::Progress;
use super::secrets::MAX_SHOWN_BYTES;
use super::store::{Change, Kind, OpenChange, Store, workspace_of};
use super::summary::name_of;
use super::{all_places, place_of};

/// The changes of one workspace. It holds their store's lock.
pub struct ChangeLog {
    /// The directory in which they were recorded, and from which their paths are named.
    pub workspace: PathBuf,
    /// The directory that was asked for.
    asked: PathBuf,
    store: Option<Store>,
    pub(super) running: Vec<OpenChange>,
}

/// A line of `touba changes list`.
#[derive(Serialize, JsonSchema)]
pub struct ChangeRecord {
    pub id: String,
    /// When it ended.
    pub at: String,
    pub kind: Kind,
    /// The command's words, or a file tool's name and its path. An undo has none.
    pub command: Vec<String>,
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
    pub left_out: u64,
    /// For an undo, the ids of what it undid.
    pub undoes: Vec<String>,
    pub undone: bool,
    /// It is an undo that was killed. `touba undo` finishes it.
    pub unfinished: bool,
    /// Touba was killed while the command ran.
    pub interrupted: bool,
    /// Some of its paths changed while another command ran too, which lists them as well.
    pub overlapped: bool,
}

/// A change with its paths.
pub struct ShownChange {
    pub record: ChangeRecord,
    pub paths: Vec<ChangedPath>,
    /// This finds the secrets in their texts.
    pub redactor: Redactor,
    /// Secrets that it may hold, and that cannot be found without their variables. If there are any, nothing is shown.
    pub missing_secrets: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ChangedPath {
    pub path: String,
    /// Null if the path was absent.
    pub before: Option<PathVersion>,
    pub after: Option<PathVersion>,
    /// Whether it is one of git's own files.
    #[serde(skip)]
    pub is_gits: bool,
    #[serde(skip)]
    edit: Edit,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct PathVersion {
    pub kind: PathKind,
    /// The permission bits.
    pub mode: u32,
    pub bytes: u64,
    /// Why no copy is kept of it, if none is.
    pub left_out: Option<Omission>,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PathKind {
    File,
    Directory,
    Link,
    /// A FIFO, a socket or a device.
    Other,
}

/// The bytes of a file, or the target of a link, before and after.
pub struct Texts {
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
}

impl ChangeLog {
    /// Opens the changes that were recorded in a directory, given by its real path. If there are none, it opens those of
    /// the nearest workspace that has granted it.
    pub fn open(directory: &Path) -> Result<Self> {
        let own = Self::of_its_own(directory)?;
        if own.store.is_some() {
            return Ok(own);
        }
        let mut others: Vec<_> = all_places().filter_map(|place| workspace_of(&place)).collect();
        let shared_names = |other: &PathBuf| other.iter().zip(directory).take_while(|(a, b)| a == b).count();
        others.sort_by_key(|other| std::cmp::Reverse((directory.starts_with(other), shared_names(other))));
        for other in others {
            if let Ok(log) = Self::at(&other, directory)
                && log.changes().is_ok_and(|changes| !changes.is_empty())
            {
                return Ok(log);
            }
        }
        Ok(own)
    }

    /// Opens the changes that were recorded in this very directory, if there are any.
    pub fn of_its_own(directory: &Path) -> Result<Self> {
        Self::at(directory, directory)
    }

    fn at(workspace: &Path, asked: &Path) -> Result<Self> {
        let store = Store::existing(&place_of(Some(workspace))?)?;
        let running = store.as_ref().map(|store| recover(store, &Progress::default())).transpose()?.unwrap_or_default();
        Ok(Self { workspace: workspace.into(), asked: asked.into(), store, running })
    }

    /// Gives how many commands are being recorded just now.
    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// Describes all changes, oldest first.
    pub fn list(&self) -> Result<Vec<ChangeRecord>> {
        let changes = self.changes()?;
        let undone = undone(&changes);
        Ok(changes.iter().map(|change| record_of(change, &undone)).collect())
    }

    /// Gives a change, or else the newest. If there are `paths`, it keeps to what lies at or beneath them.
    pub fn show(&self, id: Option<&str>, paths: &[PathBuf]) -> Result<ShownChange> {
        let changes = self.changes()?;
        let change = match id {
            Some(id) => self.find(&changes, id)?,
            None => changes.last().ok_or_else(|| self.nothing_to("show"))?,
        };
        let redactor = self.redactor(change)?;
        let mut edits = self.store()?.edits(change.key)?;
        let missing_secrets = self.missing_secrets(&edits)?;
        self.check_paths(&edits, paths, &redactor)?;
        edits.retain(|edit| paths.is_empty() || paths.iter().any(|path| edit.path.starts_with(path)));

        if !missing_secrets.is_empty() {
            edits.clear();
        }
        let describe = |edit: Edit| ChangedPath {
            path: name_of(&edit.path, &self.workspace, &redactor),
            before: edit.before.map(version_of),
            after: edit.after.map(version_of),
            is_gits: is_gits(&edit.path),
            edit,
        };
        let paths = edits.into_iter().map(describe).collect();
        Ok(ShownChange { record: record_of(change, &undone(&changes)), paths, redactor, missing_secrets })
    }

    /// Gives the real path of each file and directory of a change. Unlike those that are shown, these are not redacted.
    pub fn real_paths(&self, id: &str) -> Result<Vec<PathBuf>> {
        let key = self.find(&self.changes()?, id)?.key;
        Ok(self.store()?.edits(key)?.into_iter().map(|edit| edit.path).collect())
    }

    fn find<'a>(&self, changes: &'a [Change], id: &str) -> Result<&'a Change> {
        changes.iter().find(|change| change.id.to_string() == id).ok_or_else(|| self.unknown(id))
    }

    /// Gives `None` if a version was left out, or is too large to show.
    pub fn texts(&self, path: &ChangedPath) -> Result<Option<Texts>> {
        let versions = [path.edit.before, path.edit.after].map(|node| node.filter(Node::has_bytes));
        if versions.iter().flatten().any(|node| node.digest().is_none() || node.size > MAX_SHOWN_BYTES) {
            return Ok(None);
        }
        let store = self.store()?;
        let [before, after] = versions.map(|node| node.and_then(|node| Some(store.read(node.digest()?))).transpose());
        Ok(Some(Texts { before: before?, after: after? }))
    }

    /// Gives the secrets whose variables are not set, of each change that was not searched for them and that has a path
    /// or a content in common with these edits.
    pub(super) fn missing_secrets(&self, edits: &[Edit]) -> Result<Vec<String>> {
        let digests = |edit: &Edit| [edit.before, edit.after].into_iter().filter_map(|node| node?.digest().copied());
        let paths: HashSet<_> = edits.iter().map(|edit| &edit.path).collect();
        let contents: HashSet<_> = edits.iter().flat_map(digests).collect();
        let is_shared = |edit: &Edit| paths.contains(&edit.path) || digests(edit).any(|it| contents.contains(&it));

        let (store, mut missing) = (self.store()?, BTreeSet::new());
        for change in store.changes()? {
            let mut names = change.about.unsought_secrets;
            names.retain(|name| std::env::var_os(name).is_none_or(|value| value.is_empty()));
            if !names.is_empty() && store.edits(change.key)?.iter().any(is_shared) {
                missing.extend(names);
            }
        }
        Ok(missing.into_iter().collect())
    }

    fn changes(&self) -> Result<Vec<Change>> {
        let all = self.store.as_ref().map(Store::changes).transpose()?.unwrap_or_default();
        Ok(all.into_iter().filter(|change| self.is_about(change)).collect())
    }

    pub(super) fn store(&self) -> Result<&Store> {
        self.store.as_ref().ok_or_else(|| self.nothing_to("undo"))
    }

    /// Of another workspace's changes, only those count that could write the directory that was asked for.
    pub(super) fn is_about(&self, change: &Change) -> bool {
        self.asked == self.workspace || change.about.roots.iter().any(|root| self.asked.starts_with(root))
    }

    pub(super) fn redactor(&self, change: &Change) -> Result<Redactor> {
        let mut secrets = self.store()?.secrets(change.key)?;
        let unsought = self.store()?.changes()?.into_iter().flat_map(|change| change.about.unsought_secrets);
        let values = BTreeSet::from_iter(unsought).into_iter().filter_map(std::env::var_os);
        secrets.extend(values.map(std::ffi::OsString::into_encoded_bytes));
        Ok(Redactor::new(secrets.iter().map(Vec::as_slice)))
    }

    pub(super) fn check_paths(&self, edits: &[Edit], paths: &[PathBuf], redactor: &Redactor) -> Result<()> {
        let Some(path) = paths.iter().find(|path| !edits.iter().any(|edit| edit.path.starts_with(path))) else {
            return Ok(());
        };
        let message = format!("that change did not touch {}", name_of(path, &self.workspace, redactor));
        Err(WorkspaceCode::RecordNotFound.because(message, "`touba changes show ID` lists its paths."))
    }

    pub(super) fn unknown(&self, id: &str) -> Problem {
        let message = format!("there is no change {id:?} in the workspace {}", self.workspace.display());
        WorkspaceCode::RecordNotFound.because(message, "`touba changes list` shows the ids.")
    }

    pub(super) fn nothing_to(&self, verb: &str) -> Problem {
        let message = format!("there is no change to {verb} in the workspace {}", self.asked.display());
        let hint = "Commands are recorded under --dev and --undoable. Give --workspace the directory in which one ran.";
        WorkspaceCode::RecordNotFound.because(message, hint)
    }
}

/// Gives the ids of the changes that are undone. An undo that was itself undone does not count.
pub(super) fn undone<'a>(changes: impl IntoIterator<Item = &'a Change, IntoIter: DoubleEndedIterator>) -> HashSet<u64> {
    let mut undone = HashSet::new();
    for Change { id, about, .. } in changes.into_iter().rev() {
        if about.is_whole && !about.is_unfinished && !undone.contains(id) {
            undone.extend(&about.undoes);
        }
    }
    undone
}

fn record_of(Change { id, at, about, is_overlapped, .. }: &Change, undone: &HashSet<u64>) -> ChangeRecord {
    ChangeRecord {
        id: id.to_string(),
        at: humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(*at as u64)).to_string(),
        kind: about.kind,
        command: about.command.clone(),
        added: about.counts.added,
        changed: about.counts.changed,
        removed: about.counts.removed,
        left_out: about.counts.left_out,
        undoes: about.undoes.iter().map(u64::to_string).collect(),
        undone: undone.contains(id),
        unfinished: about.is_unfinished,
        interrupted: about.is_interrupted,
        overlapped: *is_overlapped,
    }
}

fn version_of(node: Node) -> PathVersion {
    let kind = match node.kind() {
        libc::S_IFREG => PathKind::File,
        libc::S_IFDIR => PathKind::Directory,
        libc::S_IFLNK => PathKind::Link,
        _ => PathKind::Other,
    };
    PathVersion { kind, mode: node.permissions(), bytes: node.size, left_out: node.omission() }
}
