//! Everything that will exist inside the sandbox, and with which rights.

use std::path::{Path, PathBuf};

use touba_base::Stamp;
use touba_protocol::Rights;

use crate::path_map::PathMap;
use crate::paths::{Link, Route};

pub(crate) const READ: Rights = Rights::READ.with(Rights::LIST);
pub(crate) const RUN: Rights = READ.with(Rights::EXECUTE);

/// Why something is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// A program, or what a program or preset needs.
    Runtime,
    Package,
    Code,
    /// Named by a grant. It is always the host's own file, never a copy.
    Data,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Node {
    /// Nothing is shown for its own sake; the entry only carries a guard.
    #[default]
    Absent,
    /// A directory that shows only what the view lists beneath it.
    Directory,
    /// A host directory with all that it holds.
    Tree,
    File(Stamp),
    Link(PathBuf),
    /// A file that Touba writes.
    Text(Vec<u8>),
}

/// What holds for a path although a tree above it is shown. Each includes the ones before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Guard {
    #[default]
    None,
    /// A directory that cannot be renamed.
    Pinned,
    /// Read-only, but for the paths beneath it that are pinned, or granted for writing by name.
    Closed,
    ReadOnly,
    /// A directory that shows only what the view lists beneath it.
    Emptied,
    /// Nothing at or beneath it is shown, whatever the view lists.
    Denied,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub node: Node,
    pub rights: Rights,
    pub origin: Option<Origin>,
    pub guard: Guard,
    /// In the code inventory, even if a grant names it too.
    pub is_code: bool,
    /// Covered by a lock. Such a file is never the host's own, even inside a granted tree.
    pub is_locked: bool,
}

/// One line of `touba policy show`.
pub struct Shown<'a> {
    pub path: &'a Path,
    pub rights: Rights,
    pub origin: Origin,
}

/// Keyed by real path.
#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    pub entries: PathMap<Entry>,
}

impl View {
    /// Shows a file or tree, and the links that lead to it.
    pub fn show(&mut self, route: &Route, rights: Rights, origin: Origin) {
        self.show_way(route);
        let node = if route.metadata.is_dir() { Node::Tree } else { Node::File(Stamp::from(&route.metadata)) };
        self.put(route.real.clone(), node, rights, origin);
    }

    /// Shows the links that lead somewhere, but not what they lead to.
    pub fn show_way(&mut self, route: &Route) {
        route.links.iter().for_each(|link| self.link(link.clone()));
        route.detours.iter().for_each(|directory| self.directory(directory));
    }

    pub fn put(&mut self, path: PathBuf, node: Node, rights: Rights, origin: Origin) {
        let entry = self.entries.get_or_default(path);
        entry.node = node;
        entry.rights = entry.rights | rights;
        entry.origin = entry.origin.max(Some(origin));
        entry.is_code |= origin == Origin::Code;
    }

    pub fn link(&mut self, link: Link) {
        self.fill(&link.path, Node::Link(link.target), Rights::NONE);
    }

    pub fn directory(&mut self, path: &Path) {
        self.fill(path, Node::Directory, Rights::LIST);
    }

    /// The host's file takes precedence, if it is shown.
    pub fn text(&mut self, path: &Path, text: impl Into<Vec<u8>>) {
        self.fill(path, Node::Text(text.into()), READ);
    }

    fn fill(&mut self, path: &Path, node: Node, rights: Rights) {
        let entry = self.entries.get_or_default(path.to_owned());
        if matches!(entry.node, Node::Absent) {
            (entry.node, entry.rights) = (node, rights);
        }
    }

    pub fn guard(&mut self, path: &Path, guard: Guard) {
        if guard == Guard::Denied {
            let hidden: Vec<_> =
                self.beneath(path).map(|(inner, _)| inner.to_owned()).chain([path.to_owned()]).collect();
            hidden.iter().for_each(|inner| self.entries.remove(inner));
        }
        let entry = self.entries.get_or_default(path.to_owned());
        entry.guard = entry.guard.max(guard);
    }

    /// The host's files and trees that are shown at `path` or above it, innermost first.
    pub fn covering<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        let entries = path.ancestors().filter_map(|ancestor| Some((ancestor, self.entries.get(ancestor)?)));
        entries.filter(|(_, entry)| matches!(entry.node, Node::Tree | Node::File(_)))
    }

    pub fn rights_at(&self, path: &Path) -> Rights {
        self.covering(path).fold(Rights::NONE, |all, (_, entry)| all | entry.rights)
    }

    /// The entries strictly beneath a directory.
    pub fn beneath<'a>(&'a self, directory: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        self.entries.beneath(directory)
    }

    /// The grants that may be written and not read.
    pub fn write_only(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        let writable = self.entries.iter().filter(|(_, entry)| entry.rights.contains(Rights::WRITE));
        writable.filter(|(path, _)| !self.rights_at(path).contains(Rights::READ))
    }

    /// The user's own code, file by file.
    pub fn code(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().filter(|(_, entry)| entry.is_code).map(|(path, _)| path)
    }

    pub fn shown(&self) -> impl Iterator<Item = Shown<'_>> {
        self.entries
            .iter()
            .filter_map(|(path, entry)| Some(Shown { path, rights: entry.rights, origin: entry.origin? }))
    }
}
