//! Every path that will exist for a handler, with its rights.

use std::path::{Path, PathBuf};

use touba_base::Stamp;
use touba_base::path_map::PathMap;
use touba_policies::Rights;

use crate::host::route::{Link, Route};
use crate::host::system::OWN_DIRECTORY;

/// Why a host's file is shown. If there are several reasons, the one that is listed last counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// It is a program, or a program or preset needs it.
    Runtime,
    /// It belongs to a package that the policy names.
    Package,
    /// It is the user's own code.
    Code,
    /// A grant names it. It is always the host's own file, never a copy.
    Data,
}

/// What a handler finds at a path.
#[derive(Clone, Debug, Default)]
pub enum Node {
    /// Nothing is shown for its own sake. The entry only carries a restriction.
    #[default]
    Absent,
    /// A directory that holds only what the tree lists beneath it.
    Directory,
    /// A host's directory with all that it holds.
    Tree,
    /// A host's file, in the version that resolution saw.
    File(Stamp),
    /// A symbolic link, with its target.
    Link(PathBuf),
    /// A file that Touba provides, with its content.
    Text(Vec<u8>),
    /// The file of users. It names the handler's home, which a mechanism may choose, so that writes it with
    /// [`users_file`](crate::users_file).
    Users,
}

/// What holds for a path although a tree above it is shown. Each includes the ones before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restriction {
    #[default]
    None,
    /// It cannot be renamed or removed.
    Pinned,
    /// It is read-only, but for the paths beneath it that are pinned, or granted for writing by name.
    Closed,
    ReadOnly,
    /// It is a directory that holds only what the tree lists beneath it.
    Emptied,
    /// Nothing at or beneath it is shown.
    Denied,
}

/// All that is known of one path.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub node: Node,
    /// The rights that are given at this very path. Those of a tree above it are added to them.
    pub rights: Rights,
    /// Why it is shown. Only a host's file or tree has an origin.
    pub origin: Option<Origin>,
    pub restriction: Restriction,
    /// Whether it is in the code inventory, even if a grant names it too.
    pub is_code: bool,
    /// Whether a lock covers it. Such a file is a verified copy, even inside a granted tree.
    pub is_locked: bool,
}

/// A host's file or tree that a handler gets: one line of `touba policy show`.
pub struct Shown<'a> {
    pub path: &'a Path,
    pub rights: Rights,
    pub origin: Origin,
}

/// The entries of a sandbox, by real path. A path is the same inside as outside.
#[derive(Clone, Debug, Default)]
pub struct FileTree {
    entries: PathMap<Entry>,
    /// Where the files that Touba provides lie, if that is not [`OWN_DIRECTORY`].
    pub(crate) own_directory: Option<PathBuf>,
}

impl FileTree {
    /// The directory of the files that Touba provides, such as the runners.
    pub fn own_directory(&self) -> &Path {
        self.own_directory.as_deref().unwrap_or(OWN_DIRECTORY.as_ref())
    }

    pub fn get(&self, path: &Path) -> Option<&Entry> {
        self.entries.get(path)
    }

    /// Every entry. A directory is followed by all that lies beneath it.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        self.entries.iter()
    }

    /// The entries strictly beneath a directory.
    pub fn beneath<'a>(&'a self, directory: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        self.entries.beneath(directory)
    }

    /// The paths beneath a directory, but for those in Touba's own. That may lie in its cache, which is hidden.
    pub(crate) fn hosts_paths_beneath<'a>(&'a self, directory: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.beneath(directory).map(|(path, _)| path).filter(|path| !path.starts_with(self.own_directory()))
    }

    /// The host's files and trees that are shown at `path` or above it, innermost first.
    pub fn covering<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        let entries = path.ancestors().filter_map(|ancestor| Some((ancestor, self.get(ancestor)?)));
        entries.filter(|(_, entry)| matches!(entry.node, Node::Tree | Node::File(_)))
    }

    /// The rights that are given at a path and above it, before any restriction.
    pub fn rights_at(&self, path: &Path) -> Rights {
        self.covering(path).map(|(_, entry)| entry.rights).collect()
    }

    /// Whether a path lies in a write grant.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.rights_at(path).contains(Rights::WRITE)
    }

    /// Whether a path lies in a host's directory that is shown for reading.
    pub fn is_in_a_readable_tree(&self, path: &Path) -> bool {
        self.covering(path).any(|(_, entry)| entry.is_readable_tree())
    }

    /// Whether anything at, above or beneath a path is shown.
    pub fn shows_anything_near(&self, path: &Path) -> bool {
        self.covering(path).next().is_some() || self.get(path).is_some() || self.beneath(path).next().is_some()
    }

    /// The grants that may be written and not read.
    pub fn write_only(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        let writable = self.iter().filter(|(_, entry)| entry.rights.contains(Rights::WRITE));
        writable.filter(|(path, _)| !self.rights_at(path).contains(Rights::READ))
    }

    /// The user's own code, file by file.
    pub fn code(&self) -> impl Iterator<Item = &Path> {
        self.iter().filter(|(_, entry)| entry.is_code).map(|(path, _)| path)
    }

    /// The paths that have exactly this restriction.
    pub fn restricted(&self, restriction: Restriction) -> impl Iterator<Item = &Path> {
        self.iter().filter(move |(_, entry)| entry.restriction == restriction).map(|(path, _)| path)
    }

    /// Shows a host's file or tree, and the links that lead to it.
    pub(crate) fn show(&mut self, route: &Route, rights: Rights, origin: Origin) {
        self.show_way(route);
        let node = if route.metadata.is_dir() { Node::Tree } else { Node::File(Stamp::from(&route.metadata)) };
        self.show_node(route.real.clone(), node, rights, origin);
    }

    /// Shows the links that lead somewhere, but not what they lead to.
    pub(crate) fn show_way(&mut self, route: &Route) {
        for link in &route.links {
            self.add_link(link.clone());
        }
        for directory in &route.detours {
            self.add_directory(directory);
        }
    }

    pub(crate) fn show_node(&mut self, real: PathBuf, node: Node, rights: Rights, origin: Origin) {
        let entry = self.entries.get_or_default(real);
        entry.node = node;
        entry.rights |= rights;
        entry.origin = entry.origin.max(Some(origin));
        entry.is_code |= origin == Origin::Code;
    }

    pub(crate) fn add_link(&mut self, link: Link) {
        self.add(&link.path, Node::Link(link.target), Rights::empty());
    }

    pub(crate) fn add_directory(&mut self, path: &Path) {
        self.add(path, Node::Directory, Rights::LIST);
    }

    pub(crate) fn add_text(&mut self, path: &Path, text: impl Into<Vec<u8>>) {
        self.add(path, Node::Text(text.into()), Rights::READABLE);
    }

    pub(crate) fn add_users(&mut self, path: &Path) {
        self.add(path, Node::Users, Rights::READABLE);
    }

    /// Adds something of Touba's making. What is already at its path takes precedence.
    fn add(&mut self, path: &Path, node: Node, rights: Rights) {
        let entry = self.entries.get_or_default(path.to_owned());
        if matches!(entry.node, Node::Absent) {
            entry.node = node;
            entry.rights = rights;
        }
    }

    /// Restricts a path, and pins its ancestors in a write grant: renaming one would carry the restriction away.
    pub(crate) fn restrict(&mut self, path: &Path, restriction: Restriction) {
        if restriction == Restriction::Denied {
            let hidden: Vec<_> = self.hosts_paths_beneath(path).map(Path::to_owned).collect();
            for inner in hidden {
                self.remove(&inner);
            }
            self.remove(path);
        }
        self.raise_restriction(path, restriction);
        for ancestor in path.ancestors().skip(1) {
            if !self.is_writable(ancestor) {
                break;
            }
            self.raise_restriction(ancestor, Restriction::Pinned);
        }
    }

    fn raise_restriction(&mut self, path: &Path, restriction: Restriction) {
        let entry = self.entries.get_or_default(path.to_owned());
        entry.restriction = entry.restriction.max(restriction);
    }

    pub(crate) fn get_mut(&mut self, path: &Path) -> Option<&mut Entry> {
        self.entries.get_mut(path)
    }

    pub(crate) fn remove(&mut self, path: &Path) {
        self.entries.remove(path);
    }
}

impl Entry {
    pub(crate) fn is_readable_tree(&self) -> bool {
        matches!(self.node, Node::Tree) && self.rights.contains(Rights::READABLE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree_of(grants: &[(&str, Rights)]) -> FileTree {
        let mut tree = FileTree::default();
        for (path, rights) in grants {
            tree.show_node(path.into(), Node::Tree, *rights, Origin::Data);
        }
        tree
    }

    #[test]
    fn a_restriction_pins_its_ancestors_as_far_as_they_can_be_renamed() {
        let mut tree = tree_of(&[("/p", Rights::READABLE), ("/p/out", Rights::WRITE)]);
        tree.restrict("/p/out/a/key".as_ref(), Restriction::ReadOnly);
        assert_eq!(tree.restricted(Restriction::Pinned).collect::<Vec<_>>(), ["/p/out", "/p/out/a"].map(Path::new));
    }

    #[test]
    fn a_denial_removes_the_grants_beneath_it() {
        let mut tree = tree_of(&[("/p", Rights::READABLE), ("/p/keys/out", Rights::WRITE)]);
        tree.restrict("/p/keys".as_ref(), Restriction::Denied);
        assert_eq!(tree.iter().map(|(path, _)| path).collect::<Vec<_>>(), ["/p", "/p/keys"].map(Path::new));
    }

    #[test]
    fn a_write_grant_inside_a_read_grant_is_not_write_only() {
        let tree = tree_of(&[("/p", Rights::READABLE), ("/p/out", Rights::WRITE), ("/q", Rights::WRITE)]);
        assert_eq!(tree.write_only().map(|(path, _)| path).collect::<Vec<_>>(), [Path::new("/q")]);
    }
}
