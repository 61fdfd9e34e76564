//! Turns a view into as few mounts as will show it exactly.
//!
//! A bind costs about 0.4 ms and grows dearer with each one, so loose files are not bound: a few are copied into
//! the sandbox's root, and many are staged once and mounted together.

use std::iter::Peekable;
use std::path::{Path, PathBuf};

use touba_base::Stamp;
use touba_protocol::Rights;

use crate::path_map::is_within;
use crate::scratch::{DEVICES, Scratch};
use crate::view::{Entry, Guard, Node, Origin, View};

/// More loose files than this in one place are staged.
const FEW: usize = 16;
/// Up to this size, copying a file on every call is cheaper than binding it.
const SMALL_BYTES: u64 = 256 << 10;
/// A larger program or library is bound, not staged, so that it shares the host's page cache.
const MAX_STAGED_RUNTIME_BYTES: u64 = 4 << 20;
/// Any larger file is bound, so that it cannot make staging slow or fill the cache.
pub const MAX_STAGED_FILE_BYTES: u64 = 16 << 20;

/// One step of building the sandbox's file system, in order. Paths are the same inside as outside.
#[derive(Clone, Debug, PartialEq)]
pub enum Mount {
    /// `nested` says that the mount point lies in a host directory, where a running call might swap it.
    Bind {
        path: PathBuf,
        writable: bool,
        nested: bool,
    },
    Copy {
        path: PathBuf,
    },
    Text {
        path: PathBuf,
        text: Vec<u8>,
    },
    Link {
        path: PathBuf,
        target: PathBuf,
    },
    Directory {
        path: PathBuf,
    },
    /// Copies of many files, mounted as one. The paths in `content` are absolute.
    Stage {
        path: PathBuf,
        content: Vec<(PathBuf, Staged)>,
        nested: bool,
    },
    /// An empty tmpfs, to be sealed once it is filled.
    Empty {
        path: PathBuf,
        nested: bool,
    },
    Seal {
        path: PathBuf,
    },
    /// Covers a file with something that cannot be opened.
    Blank {
        path: PathBuf,
    },
    Scratch {
        path: PathBuf,
        bytes: u64,
    },
    Device {
        path: PathBuf,
    },
    Proc,
}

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

#[derive(Clone, Copy, PartialEq)]
enum Action {
    /// Made or copied in a directory of the sandbox's own.
    Loose,
    Bind {
        writable: bool,
    },
    Empty,
    Blank,
}

/// What kind of file system a path falls in.
#[derive(Clone, Copy, PartialEq)]
enum Ground {
    Own,
    Host {
        writable: bool,
    },
    /// Read-only, although a grant above or beneath may say otherwise.
    Protected,
    /// See [`Guard::Closed`].
    Closed,
}

pub(crate) fn mounts(view: &View, scratch: &Scratch, scratch_bytes: u64, can_stage: bool) -> Vec<Mount> {
    let mut mounts = vec![Mount::Proc, Mount::Scratch { path: scratch.mount.clone(), bytes: scratch_bytes }];
    mounts.extend(
        [&scratch.home, &scratch.temp, &scratch.shared_memory].map(|path| Mount::Directory { path: path.clone() }),
    );
    mounts.extend(DEVICES.map(|(path, _)| Mount::Device { path: path.into() }));

    let root = Path::new("/");
    let mut entries = view.beneath(root).peekable();
    let items = gather(&mut entries, root, Ground::Own);
    let mut builder = Builder { mounts, scratch: &scratch.mount, can_stage };
    builder.place(root, &items);
    builder.mounts.push(Mount::Seal { path: root.into() });
    builder.mounts
}

/// Takes the entries beneath `directory`, and drops those that a mount above them already shows.
fn gather<'a>(
    entries: &mut Peekable<impl Iterator<Item = (&'a Path, &'a Entry)>>,
    directory: &Path,
    ground: Ground,
) -> Vec<Item<'a>> {
    let mut items = Vec::new();
    while let Some((path, entry)) = entries.next_if(|(path, _)| is_within(path, directory)) {
        if entry.guard == Guard::Denied {
            while entries.next_if(|(inner, _)| inner.starts_with(path)).is_some() {}
            if ground != Ground::Own {
                let action = if path.is_dir() { Action::Empty } else { Action::Blank };
                items.push(Item { path, entry, action, inside: Vec::new() });
            }
            continue;
        }
        let Some(action) = action_for(entry, ground) else {
            if ground == Ground::Closed && entry.guard == Guard::ReadOnly {
                items.extend(gather(entries, path, Ground::Protected));
            }
            continue;
        };
        let inside = match action {
            Action::Bind { .. } if entry.guard == Guard::ReadOnly || ground == Ground::Protected => {
                gather(entries, path, Ground::Protected)
            }
            Action::Bind { .. } if entry.guard == Guard::Closed => gather(entries, path, Ground::Closed),
            Action::Bind { writable } => gather(entries, path, Ground::Host { writable }),
            Action::Empty => gather(entries, path, Ground::Own),
            Action::Loose | Action::Blank => Vec::new(),
        };
        items.push(Item { path, entry, action, inside });
    }
    items
}

fn action_for(entry: &Entry, ground: Ground) -> Option<Action> {
    let writable = entry.rights.contains(Rights::WRITE) && entry.guard < Guard::Closed;
    match (ground, &entry.node, entry.guard) {
        (_, Node::Absent | Node::Directory, Guard::Emptied) => Some(Action::Empty),
        (Ground::Protected | Ground::Closed | Ground::Host { .. }, Node::File(_), _) if entry.is_locked => {
            Some(Action::Bind { writable: false })
        }
        (Ground::Protected, ..) => None,
        (Ground::Host { writable: true } | Ground::Closed, _, Guard::Pinned) => Some(Action::Bind { writable: true }),
        (Ground::Host { writable: true }, _, Guard::Closed | Guard::ReadOnly) => Some(Action::Bind { writable: false }),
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

struct Builder<'a> {
    mounts: Vec<Mount>,
    scratch: &'a Path,
    can_stage: bool,
}

impl Builder<'_> {
    /// Places the items beneath a directory of the sandbox's own.
    fn place(&mut self, directory: &Path, items: &[Item]) {
        if self.should_stage(directory, items) {
            return self.stage(directory, items, false);
        }
        let depth = directory.iter().count();
        for group in groups(items, depth) {
            if is_many(group) {
                let skipped = usize::from(group[0].path.iter().count() == depth + 1);
                self.place(&group[0].path.iter().take(depth + 1).collect::<PathBuf>(), &group[skipped..]);
            } else {
                group.iter().for_each(|item| self.place_one(item, false));
            }
        }
    }

    /// Staging happens as deep as it can, so that a change elsewhere in the policy does not stage the files again.
    fn should_stage(&self, directory: &Path, items: &[Item]) -> bool {
        let is_shared =
            ["/", "/dev", "/tmp"].map(Path::new).contains(&directory) || self.scratch.starts_with(directory);
        if !self.can_stage || is_shared || !is_many(items) {
            return false;
        }
        let (heavy, light): (Vec<_>, Vec<_>) =
            groups(items, directory.iter().count()).partition(|group| is_many(group));
        heavy.len() > 3 || light.into_iter().flatten().filter(|item| item.is_loose_file()).count() > FEW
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
        items.iter().filter(|item| item.action != Action::Loose).for_each(|item| self.place_one(item, false));
    }

    fn place_one(&mut self, item: &Item, nested: bool) {
        let path = item.path.to_owned();
        match item.action {
            Action::Bind { writable } => {
                self.mounts.push(Mount::Bind { path, writable, nested });
                item.inside.iter().for_each(|inner| self.place_one(inner, true));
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
