//! Turns a view into as few mounts as will show it exactly.
//!
//! A bind costs about 0.4 ms and grows dearer with each one, so loose files are not bound: a few are copied into
//! the sandbox's root, and many are staged once and mounted together.

use std::iter::Peekable;
use std::path::{Path, PathBuf};

use touba_base::Stamp;
use touba_base::path_map::{compare, is_within};
use touba_policies::{Grant, Rights};
use touba_resolve::{Entry, Node, OWN_DIRECTORY, Origin, Restriction, View};

use super::scratch::own_entries;
use crate::Enforcement;
use crate::system::{DEVICES, private_proc_files};

/// More loose files than this in one place are staged.
const FEW: usize = 16;
/// If more subdirectories than this would each be staged, their parent is staged in their place.
const MAX_STAGES_SIDE_BY_SIDE: usize = 3;
/// Up to this size, copying a file on every call is cheaper than binding it.
const SMALL_BYTES: u64 = 256 << 10;
/// A larger program or library is bound, not staged, so that it shares the host's page cache.
const MAX_STAGED_RUNTIME_BYTES: u64 = 4 << 20;
/// Any larger file is bound, so that it cannot make staging slow or fill the cache.
pub(super) const MAX_STAGED_FILE_BYTES: u64 = 16 << 20;

/// One step of building the sandbox's file system, in order. Paths are the same inside as outside.
#[derive(Clone, Debug, PartialEq)]
pub enum Mount {
    /// The host's own file or tree. `nested` says that the mount point lies in a host directory, where a running call
    /// might swap it.
    Bind { path: PathBuf, writable: bool, nested: bool },
    /// A copy of a small file.
    Copy { path: PathBuf },
    /// A file that Touba provides.
    Text { path: PathBuf, text: Vec<u8> },
    /// A symbolic link.
    Link { path: PathBuf, target: PathBuf },
    /// An empty directory, which takes no mount.
    Directory { path: PathBuf },
    /// Copies of many files, mounted as one. The paths in `content` are absolute.
    Stage { path: PathBuf, content: Vec<(PathBuf, Staged)>, nested: bool },
    /// An empty tmpfs, to be sealed once it is filled.
    Empty { path: PathBuf, nested: bool },
    /// Makes a tmpfs read-only.
    Seal { path: PathBuf },
    /// Covers a file with something that cannot be opened.
    Blank { path: PathBuf },
    /// The writable tmpfs, with its size.
    Scratch { path: PathBuf, bytes: u64 },
    /// One of the host's devices.
    Device { path: PathBuf },
    /// A private set of terminals, with the host's devices once more.
    Terminals,
    /// The `/proc` of the sandbox's own processes.
    Proc,
}

/// One entry of a stage.
#[derive(Clone, Debug, PartialEq)]
pub enum Staged {
    File(Stamp),
    Text(Vec<u8>),
    Link(PathBuf),
    Directory,
}

/// An entry that needs an action, with the ones that lie inside its mount.
struct Item<'a> {
    path: &'a Path,
    entry: &'a Entry,
    action: Action,
    inside: Vec<Item<'a>>,
}

/// What it takes to show or hide one entry.
#[derive(Clone, Copy, PartialEq)]
enum Action {
    /// It is made or copied in a directory of the sandbox's own.
    Loose,
    /// The host's own is mounted.
    Bind { writable: bool },
    /// An empty directory is mounted over it.
    Empty,
    /// A file that cannot be opened is mounted over it.
    Blank,
}

/// What kind of file system a path falls in.
#[derive(Clone, Copy, PartialEq)]
enum Ground {
    /// A tmpfs of the sandbox's own, which has only what is put there.
    Own,
    /// A host's tree, which has all that the host has.
    Host { writable: bool },
    /// A host's tree that is read-only, although a grant above or beneath may say otherwise.
    Protected,
    /// A host's tree under [`Restriction::Closed`].
    Closed,
}

/// Gives the steps that build a view's file system.
pub fn mounts(view: &View, enforcement: &Enforcement) -> Vec<Mount> {
    MountBuilder { mounts: Vec::new(), scratch: enforcement.scratch(), can_stage: true }.build(view, enforcement)
}

/// Gives the steps for a host that has no cache to stage in. Each file is then copied or bound by itself.
pub(super) fn unstaged_mounts(view: &View, enforcement: &Enforcement) -> Vec<Mount> {
    MountBuilder { mounts: Vec::new(), scratch: enforcement.scratch(), can_stage: false }.build(view, enforcement)
}

/// Gives the view's entries in order, with the mechanism's own among them or in their place.
fn merge<'a>(view: &'a View, own: &'a [(PathBuf, Entry)]) -> Vec<(&'a Path, &'a Entry)> {
    let mut entries: Vec<_> = view.tree.beneath(Path::new("/")).collect();
    for (path, entry) in own {
        match entries.binary_search_by(|(other, _)| compare(other, path)) {
            Ok(index) => entries[index] = (path, entry),
            Err(index) => entries.insert(index, (path, entry)),
        }
    }
    entries
}

/// Takes the entries beneath `directory`, and drops those that a mount above them already shows.
fn gather<'a>(
    entries: &mut Peekable<impl Iterator<Item = (&'a Path, &'a Entry)>>,
    directory: &Path,
    ground: Ground,
) -> Vec<Item<'a>> {
    let mut items = Vec::new();
    while let Some((path, entry)) = entries.next_if(|(path, _)| is_within(path, directory)) {
        if entry.restriction == Restriction::Denied {
            while entries.next_if(|(inner, _)| inner.starts_with(path)).is_some() {}
            if ground != Ground::Own {
                let action = if path.is_dir() { Action::Empty } else { Action::Blank };
                items.push(Item { path, entry, action, inside: Vec::new() });
            }
            continue;
        }
        let Some(action) = action_for(entry, ground) else {
            if ground == Ground::Closed && entry.restriction == Restriction::ReadOnly {
                items.extend(gather(entries, path, Ground::Protected));
            }
            continue;
        };
        let inside = match action {
            Action::Bind { .. } if entry.restriction == Restriction::ReadOnly || ground == Ground::Protected => {
                gather(entries, path, Ground::Protected)
            }
            Action::Bind { .. } if entry.restriction == Restriction::Closed => gather(entries, path, Ground::Closed),
            Action::Bind { writable } => gather(entries, path, Ground::Host { writable }),
            Action::Empty => gather(entries, path, Ground::Own),
            Action::Loose | Action::Blank => Vec::new(),
        };
        items.push(Item { path, entry, action, inside });
    }
    items
}

/// Gives `None` for an entry that its ground already shows as it should be.
fn action_for(entry: &Entry, ground: Ground) -> Option<Action> {
    let writable = entry.rights.contains(Rights::WRITE) && entry.restriction < Restriction::Closed;
    match (ground, &entry.node, entry.restriction) {
        (_, Node::Absent | Node::Directory, Restriction::Emptied) => Some(Action::Empty),
        (Ground::Protected | Ground::Closed | Ground::Host { .. }, Node::File(_), _) if entry.is_locked => {
            Some(Action::Bind { writable: false })
        }
        (Ground::Protected, ..) => None,
        (Ground::Host { writable: true } | Ground::Closed, _, Restriction::Pinned) => {
            Some(Action::Bind { writable: true })
        }
        (Ground::Host { writable: true }, _, Restriction::Closed | Restriction::ReadOnly) => {
            Some(Action::Bind { writable: false })
        }
        (Ground::Host { writable: false } | Ground::Closed, ..) if writable => Some(Action::Bind { writable }),
        (Ground::Host { .. } | Ground::Closed, ..) | (Ground::Own, Node::Absent, _) => None,
        (Ground::Own, Node::Tree, _) => Some(Action::Bind { writable }),
        (Ground::Own, Node::File(stamp), _) => match entry.origin {
            Some(Origin::Data) => Some(Action::Bind { writable }),
            Some(Origin::Runtime) if stamp.size > MAX_STAGED_RUNTIME_BYTES => Some(Action::Bind { writable }),
            _ if stamp.size > MAX_STAGED_FILE_BYTES => Some(Action::Bind { writable }),
            _ => Some(Action::Loose),
        },
        (Ground::Own, ..) => Some(Action::Loose),
    }
}

struct MountBuilder<'a> {
    mounts: Vec<Mount>,
    scratch: &'a Path,
    can_stage: bool,
}

impl MountBuilder<'_> {
    fn build(mut self, view: &View, enforcement: &Enforcement) -> Vec<Mount> {
        let scratch = &enforcement.scratch;
        self.mounts.push(Mount::Proc);
        self.mounts.push(Mount::Scratch { path: scratch.mount.clone(), bytes: view.bounds.temp_bytes });
        for path in [&scratch.home, &scratch.temp, &scratch.shared_memory] {
            self.mounts.push(Mount::Directory { path: path.clone() });
        }
        for path in &view.lasting.scratch_directories {
            self.mounts.push(Mount::Directory { path: scratch.directory_for(path) });
        }
        self.mounts.extend(DEVICES.map(|(path, _)| Mount::Device { path: path.into() }));
        if view.has_terminals {
            self.mounts.push(Mount::Terminals);
        }

        let (root, own) = (Path::new("/"), own_entries(view, enforcement));
        let items = gather(&mut merge(view, &own).into_iter().peekable(), root, Ground::Own);
        self.place(root, &items);
        self.mounts.push(Mount::Seal { path: root.into() });
        if view.policy.has(Grant::Process) {
            self.mounts.extend(private_proc_files().map(|path| Mount::Blank { path: path.into() }));
        }
        self.mounts
    }

    /// Places the items beneath a directory of the sandbox's own.
    fn place(&mut self, directory: &Path, items: &[Item]) {
        if self.should_stage(directory, items) {
            return self.stage(directory, items, false);
        }
        let depth = directory.iter().count();
        for group in groups(items, depth) {
            if is_many(group) {
                let subdirectory: PathBuf = group[0].path.iter().take(depth + 1).collect();
                let beneath = if group[0].path == subdirectory { &group[1..] } else { group };
                self.place(&subdirectory, beneath);
            } else {
                for item in group {
                    self.place_one(item, false);
                }
            }
        }
    }

    /// Staging happens as deep as it can, so that a change elsewhere in the policy does not stage the files again.
    fn should_stage(&self, directory: &Path, items: &[Item]) -> bool {
        let is_shared = ["/", "/dev", "/tmp", OWN_DIRECTORY].map(Path::new).contains(&directory)
            || self.scratch.starts_with(directory);
        if !self.can_stage || is_shared || !is_many(items) {
            return false;
        }
        let (heavy, light): (Vec<_>, Vec<_>) =
            groups(items, directory.iter().count()).partition(|group| is_many(group));
        heavy.len() > MAX_STAGES_SIDE_BY_SIDE
            || light.into_iter().flatten().filter(|item| item.is_loose_file()).count() > FEW
    }

    fn stage(&mut self, directory: &Path, items: &[Item], nested: bool) {
        let content = items.iter().map(|item| {
            let staged = match (item.action, &item.entry.node) {
                (Action::Loose, Node::File(stamp)) => Staged::File(*stamp),
                (Action::Loose, Node::Link(target)) => Staged::Link(target.clone()),
                (Action::Loose, Node::Text(text)) => Staged::Text(text.clone()),
                // A stage is read-only, so it has to bring the points on which other mounts go.
                (_, Node::File(_)) => Staged::Text(Vec::new()),
                _ => Staged::Directory,
            };
            (item.path.to_owned(), staged)
        });
        self.mounts.push(Mount::Stage { path: directory.into(), content: content.collect(), nested });
        for item in items.iter().filter(|item| !item.is_loose_file()) {
            self.place_one(item, false);
        }
    }

    /// `nested` says that the item lies in a host's tree.
    fn place_one(&mut self, item: &Item, nested: bool) {
        let path = item.path.to_owned();
        match item.action {
            Action::Bind { writable } => {
                self.mounts.push(Mount::Bind { path, writable, nested });
                for inner in &item.inside {
                    self.place_one(inner, true);
                }
            }
            Action::Empty if self.should_stage(item.path, &item.inside) => self.stage(item.path, &item.inside, nested),
            Action::Empty => {
                self.mounts.push(Mount::Empty { path: path.clone(), nested });
                self.place(item.path, &item.inside);
                self.mounts.push(Mount::Seal { path });
            }
            Action::Blank => self.mounts.push(Mount::Blank { path }),
            Action::Loose => self.mounts.push(match &item.entry.node {
                // A copy that lay in the scratch space could be changed.
                Node::File(stamp) if stamp.size <= SMALL_BYTES && path.parent() != Some(self.scratch) => {
                    Mount::Copy { path }
                }
                Node::File(_) => Mount::Bind { path, writable: false, nested },
                Node::Link(target) => Mount::Link { path, target: target.clone() },
                Node::Text(text) => Mount::Text { path, text: text.clone() },
                _ => Mount::Directory { path },
            }),
        }
    }
}

impl Item<'_> {
    fn is_loose_file(&self) -> bool {
        self.action == Action::Loose
    }
}

fn is_many(items: &[Item]) -> bool {
    items.iter().filter(|item| item.is_loose_file()).nth(FEW).is_some()
}

/// Splits items by the name that their paths have at `depth`.
fn groups<'a, 'b>(items: &'a [Item<'b>], depth: usize) -> impl Iterator<Item = &'a [Item<'b>]> {
    let mut rest = items;
    std::iter::from_fn(move || {
        let name = rest.first()?.path.iter().nth(depth);
        let group;
        (group, rest) = rest.split_at(rest.partition_point(|item| item.path.iter().nth(depth) == name));
        Some(group)
    })
}
