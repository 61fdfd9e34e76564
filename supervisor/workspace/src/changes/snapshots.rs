//! Saves a lasting sandbox's files, and puts them back into that sandbox or another.
//!
//! The supervisor does this from outside, beneath a descriptor of the scratch space, with the code that records a
//! workspace. So it asks the sandbox's agent for nothing, and has nothing of the agent's to believe.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use touba_base::units::rough_size;
use touba_base::{Problem, Result, WorkspaceCode, text};
use touba_resolve::View;

use super::copy::{Copier, Wanted, batches};
use super::left_out::{LeftOut, Rebuilt};
use super::node::{Edit, Node, Omission, is_same};
use super::place_of;
use super::progress::Progress;
use super::recording::new_recording_number;
use super::restore::{Restorer, Setback, can_be_made};
use super::scan::{MAX_PATHS_BYTES, too_much};
use super::scope::Scope;
use super::settings::Settings;
use super::store::{Store, StoredSnapshot, now_ms};
use super::tree::{LiftedModes, Tree, lacks};
use super::walk::{Doubt, KnownPaths, Walk, unreadable};

const HOUR_MS: i64 = 60 * 60 * 1000;

type Nodes = Vec<(PathBuf, Node)>;

/// Where a lasting sandbox's files lie.
pub struct SandboxFiles<'a> {
    pub view: &'a View,
    /// The top of its scratch space. The paths below start there, with `/`.
    pub scratch: OwnedFd,
    /// The directory that holds its `HOME` and its like. If that is not the top, the top is its `/tmp`.
    pub private: PathBuf,
    /// Its private working directory.
    pub work: PathBuf,
    /// The real path of the host's directory in which it works instead.
    pub workspace: Option<PathBuf>,
}

/// One tree of a sandbox. Its place differs between sandboxes, and its name does not.
struct Part {
    name: &'static str,
    tree: Tree,
    root: PathBuf,
    scope: Scope,
}

impl SandboxFiles<'_> {
    /// Saves the files, and gives the snapshot's id.
    pub fn save(&self, progress: &Progress) -> Result<String> {
        let settings = Settings::load(None)?;
        let store = Store::open(&place_of(None)?, progress)?;
        let (id, in_use) = (touba_records::random_hex::<16>(), now_ms());
        let key = store.add_snapshot(&id, self.workspace.as_deref())?;
        let mut size = 0;
        for part in self.parts(Scope::visible)? {
            let modes = LiftedModes::new(&part.tree);
            let (files, others) = part.walk(&modes, progress)?;
            let bytes = files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.node.size));
            size = bytes.saturating_add(size);
            if size > settings.max_store_bytes {
                let [size, limit] = [size, settings.max_store_bytes].map(rough_size);
                return Err(too_much(format!("the files take {size}, and snapshots may take only {limit}")));
            }
            store.check_disk(bytes)?;
            for (path, node) in others.into_iter().chain(part.read(&store, &files, progress)?) {
                if can_be_made(&node) {
                    store.add_snapshot_path(key, &part.stored_path(&path), node)?;
                }
            }
        }
        store.keep_within(&settings, None, in_use)?;
        Ok(id)
    }

    /// Makes the files what they were in a snapshot. Whatever was added since is removed.
    pub fn restore(&self, id: &str, progress: &Progress) -> Result<()> {
        let (store, snapshot) = open(id)?;
        if self.workspace.is_some() && self.workspace != snapshot.workspace {
            let message = "the snapshot was not taken in this sandbox's workspace, all of whose files it would replace";
            return Err(WorkspaceCode::Invalid.because(message, "Restore it in a sandbox that has no workspace."));
        }
        let saved = store.snapshot_paths(snapshot.key)?;
        let parts = self.parts(|view, roots| Scope::writable(view, roots).without_the_brokered())?;
        let has_a_place =
            |path: &Path| path.iter().count() == 1 || parts.iter().any(|part| path.starts_with(part.name));
        if !saved.iter().all(|(path, _)| has_a_place(path)) {
            let message = "the snapshot has files in /tmp, and this sandbox's policy leaves it no /tmp of its own";
            return Err(WorkspaceCode::Invalid.because(message, "Grant nothing beneath /tmp for reading alone."));
        }
        // The working directory is the last part, and if it is refused, nothing has been changed.
        for part in parts.iter().rev() {
            let edits = part.edits_to(&saved, &store, progress)?;
            if part.name == "work" {
                self.check_nothing_is_lost(&edits, &part.scope)?;
            }
            let mut restorer = Restorer::new(&part.tree, &store, new_recording_number());
            // Python compares a module's mtime with the one that its compiled file names.
            restorer.keeps_times = true;
            restorer.clear_the_way(&edits);
            for edit in &edits {
                restorer.put(edit);
            }
            restorer.finish(&edits);
            restorer.setbacks.into_values().try_for_each(not_restored)?;
        }
        Ok(())
    }

    /// A file of a workspace may be the user's own, so none is replaced that an undo could not bring back.
    fn check_nothing_is_lost(&self, edits: &[Edit], scope: &Scope) -> Result<()> {
        let Some(workspace) = &self.workspace else { return Ok(()) };
        let Some(store) = Store::reading(&place_of(Some(workspace))?)? else { return Ok(()) };
        let known = store.known(scope)?;
        for edit in edits.iter().filter(|edit| edit.before.is_some_and(|before| before.has_bytes())) {
            let omission = known.get(edit.path.as_os_str()).and_then(|known| known.node.omission());
            if let Some(omission) = omission {
                let name = text::shorten(&edit.name(workspace, &self.view.redactor()?));
                let message = format!("that would lose {name}, of which no copy can be kept: {}", omission.reason());
                let hint = "Remove it first, or change what is left out. See docs/undo.md.";
                return Err(WorkspaceCode::UndoConflict.because(message, hint));
            }
        }
        Ok(())
    }

    fn parts(&self, scope_of_workspace: fn(&View, &[PathBuf]) -> Scope) -> Result<Vec<Part>> {
        let failed = |error| unreadable("the sandbox's files".as_ref(), &error);
        let in_scratch = |name, root: &Path, skipped: &[PathBuf]| {
            let tree = Tree::scratch(&self.scratch).map_err(failed)?;
            Ok::<_, Problem>(Part { name, tree, root: root.into(), scope: Scope::trees(&[root.into()], skipped) })
        };
        let mut parts = vec![in_scratch("private", &self.private, std::slice::from_ref(&self.work))?];
        if self.private != Path::new("/") {
            parts.push(in_scratch("tmp", "/".as_ref(), std::slice::from_ref(&self.private))?);
        }
        parts.push(match &self.workspace {
            Some(root) => {
                let scope = scope_of_workspace(self.view, std::slice::from_ref(root));
                Part { name: "work", tree: Tree::host().map_err(failed)?, root: root.clone(), scope }
            }
            None => in_scratch("work", &self.work, &[])?,
        });
        Ok(parts)
    }
}

/// Opens the store beside other readers, since many sandboxes may start from one snapshot at once.
fn open(id: &str) -> Result<(Store, StoredSnapshot)> {
    let place = place_of(None)?;
    let unknown = || {
        let message = format!("there is no snapshot {:?}", text::shorten(id));
        WorkspaceCode::RecordNotFound
            .because(message, "It may have been dropped for its age or for room. Take another.")
    };
    let find = || {
        let store = Store::reading(&place)?.ok_or_else(unknown)?;
        let snapshot = store.snapshot(id)?.ok_or_else(unknown)?;
        Ok::<_, Problem>((store, snapshot))
    };
    let (store, snapshot) = find()?;
    if now_ms() - snapshot.at < HOUR_MS {
        return Ok((store, snapshot));
    }
    drop(store);
    if let Some(store) = Store::existing(&place)? {
        store.note_use_of_snapshot(id)?;
        store.keep_within(&Settings::load(None)?, None, now_ms() - HOUR_MS)?;
    }
    find()
}

/// The path is not named, since the sandbox chose it.
fn not_restored(setback: Setback) -> Result<()> {
    let (cause, hint) = match setback {
        // It holds something that the sandbox cannot change either.
        Setback::NotEmpty => return Ok(()),
        Setback::Changed => ("a process changed it meanwhile".into(), "End the sandbox's processes, and try again."),
        Setback::Failed(error) => (text::cause(&error), "If the sandbox is out of space, raise `max_temp`."),
    };
    Err(WorkspaceCode::StorageFailed.because(format!("a file of the snapshot could not be restored: {cause}"), hint))
}

impl Part {
    /// Gives all that it holds: the files that can be read, and the rest.
    fn walk(&self, modes: &LiftedModes, progress: &Progress) -> Result<(Vec<Wanted>, Nodes)> {
        let denials = self.scope.denials()?;
        let rules = LeftOut {
            tree: &self.tree,
            scope: &self.scope,
            denials: denials.now(),
            patterns: Gitignore::empty(),
            max_file_bytes: u64::MAX,
            rebuilt: Rebuilt::Kept,
            tracked: Default::default(),
            known_directories: Default::default(),
        };
        let (known, room_for_paths) = (&KnownPaths::new(), (MAX_PATHS_BYTES as i64).into());
        let survey = Walk { rules: &rules, known, doubt: Doubt::None, modes, room_for_paths, progress }.run()?;
        if !survey.crowded.is_empty() {
            return Err(WorkspaceCode::StorageFailed.because("the sandbox has too many files", "Remove some."));
        }
        let is_readable = |(_, node): &(PathBuf, Node)| node.has_bytes() && node.omission() == Some(Omission::NoRoom);
        let (files, others): (Vec<_>, Vec<_>) = survey.differing.into_iter().partition(is_readable);
        Ok((files.into_iter().map(|(path, node)| Wanted { path, node, is_required: true }).collect(), others))
    }

    fn read(&self, store: &Store, files: &[Wanted], progress: &Progress) -> Result<Nodes> {
        let (mut copier, mut nodes) = (Copier::new(&self.tree, store, 0), Vec::new());
        for batch in batches(files) {
            progress.check()?;
            let read = batch.iter().zip(copier.copy(batch)?);
            nodes.extend(read.filter_map(|(file, node)| Some((file.path.clone(), node?))));
        }
        Ok(nodes)
    }

    fn stored_path(&self, path: &Path) -> PathBuf {
        Path::new(self.name).iter().chain(path.strip_prefix(&self.root).unwrap_or(path)).collect()
    }

    /// Gives the edits that lead from what it holds now to what was saved.
    fn edits_to(&self, saved: &[(PathBuf, Node)], store: &Store, progress: &Progress) -> Result<Vec<Edit>> {
        let denials = self.scope.denials()?;
        let denials = denials.now();
        let mut edits: BTreeMap<OsString, Edit> = BTreeMap::new();
        for (path, node) in saved {
            let Ok(rest) = path.strip_prefix(self.name) else { continue };
            let path: PathBuf = self.root.iter().chain(rest).collect();
            if self.scope.covers(&path) && !denials.covers(&path) {
                edits.insert(path.clone().into(), Edit { path, before: None, after: Some(*node) });
            }
        }
        if edits.is_empty() {
            // It was saved from a sandbox that had no such part.
            let root = self.tree.stat(&self.root).map_err(|error| unreadable(&self.root, &error))?;
            let edit = Edit { path: self.root.clone(), before: None, after: root.as_ref().map(Node::of) };
            edits.insert(self.root.clone().into(), edit);
        }

        let modes = LiftedModes::new(&self.tree);
        let (files, mut present) = self.walk(&modes, progress)?;
        let may_be_the_same = |file: &Wanted| {
            edits.get(file.path.as_os_str()).and_then(|edit| edit.after).is_some_and(|it| it.size == file.node.size)
        };
        let (alike, different): (Vec<_>, Vec<_>) = files.into_iter().partition(may_be_the_same);
        let alike: Vec<_> = alike.into_iter().map(|file| Wanted { is_required: false, ..file }).collect();
        present.extend(self.read(store, &alike, progress)?);
        present.extend(different.into_iter().map(|file| (file.path, file.node)));
        for (path, node) in present {
            if node.omission().is_some_and(|omission| omission != Omission::NoRoom) {
                edits.remove(path.as_os_str());
                continue;
            }
            let edit = edits.entry(path.clone().into()).or_insert(Edit { path, before: None, after: None });
            edit.before = Some(node);
        }
        let is_shut = |node: Node| node.is_directory() && lacks(&node, 0o700);
        let has_work = |edit: &Edit| !is_same(edit.before, edit.after) || edit.before.is_some_and(is_shut);
        Ok(edits.into_values().filter(has_work).collect())
    }
}
