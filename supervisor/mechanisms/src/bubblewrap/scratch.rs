//! Chooses the place of the scratch space, and fits it among the entries of a view.

use std::path::{Path, PathBuf};

use touba_base::path_map::is_within;
use touba_policies::Rights;
use touba_resolve::{Entry, FileTree, Node, OWN_DIRECTORY, Origin, Restriction, View, users_file};

use crate::Enforcement;
use crate::enforcement::ScratchPaths;
use crate::system::{DEVICE_LINKS, TERMINAL_LINKS};

const TMP: &str = "/tmp";

/// Many programs assume a writable `/tmp`, so the scratch space goes there if it can.
pub(super) fn place(tree: &FileTree) -> ScratchPaths {
    let tmp = Path::new(TMP);
    let is_free =
        tree.rights_at(tmp).is_empty() && !tree.beneath(tmp).any(|(path, entry)| would_widen(tree, path, entry));
    let mount = if is_free { tmp.to_owned() } else { Path::new(OWN_DIRECTORY).join("scratch") };
    let inner = if is_free { mount.join(".touba") } else { mount.clone() };
    let [home, temp, shared_memory] = ["home", "tmp", "shm"].map(|name| inner.join(name));
    ScratchPaths { mount, home, temp, shared_memory, rights: Rights::empty() }
}

/// Whether the scratch space's rule would add a right to this entry. A Landlock rule flows down through mounts, so it
/// would open a write-only grant to reading, and a FIFO in a read-only grant to writing.
fn would_widen(tree: &FileTree, path: &Path, entry: &Entry) -> bool {
    let is_the_hosts_own = matches!(entry.node, Node::Tree) || entry.origin == Some(Origin::Data);
    if !is_the_hosts_own {
        return false;
    }
    let rights = tree.rights_at(path);
    match entry.node {
        // A read-only mount keeps any other file from being written.
        Node::File(stamp) if stamp.mode & libc::S_IFMT != libc::S_IFIFO => rights == Rights::WRITE,
        _ => !rights.contains(Rights::READABLE | Rights::WRITE),
    }
}

/// The entries that this mechanism adds to a view's, or puts in their place.
pub(super) fn own_entries(view: &View, enforcement: &Enforcement) -> Vec<(PathBuf, Entry)> {
    let (tree, scratch) = (&view.tree, &enforcement.scratch);
    let link = |path: &str, target: &Path| (path.into(), Entry { node: Node::Link(target.into()), ..Entry::default() });
    let mut entries: Vec<_> = DEVICE_LINKS.iter().map(|(path, target)| link(path, target.as_ref())).collect();
    if view.has_terminals {
        entries.extend(TERMINAL_LINKS.iter().map(|(path, target)| link(path, target.as_ref())));
    }
    for (path, entry) in tree.beneath(Path::new("/etc")).filter(|(_, entry)| matches!(entry.node, Node::Users)) {
        let text = users_file(enforcement.environment(view)["HOME"].as_ref());
        entries.push((path.into(), Entry { node: Node::Text(text), ..entry.clone() }));
    }
    for path in &view.lasting.scratch_directories {
        entries.push((path.clone(), Entry { node: Node::Link(scratch.directory_for(path)), ..Entry::default() }));
    }
    let shm = Path::new("/dev/shm");
    if tree.get(shm).is_none() && tree.beneath(shm).next().is_none() {
        entries.push(link("/dev/shm", &scratch.shared_memory));
    }
    if scratch.mount == Path::new(TMP) {
        // The scratch space is mounted here already.
        entries.push((TMP.into(), Entry::default()));
        entries.extend(fences(tree));
    }
    entries
}

/// Gives each project beneath `/tmp` a read-only file system, so that it is no more writable than anywhere else.
fn fences(tree: &FileTree) -> Vec<(PathBuf, Entry)> {
    let mut projects: Vec<PathBuf> = Vec::new();
    for (path, _) in tree.beneath(TMP.as_ref()) {
        if projects.last().is_none_or(|last| !is_within(path, last)) {
            // The root, `tmp` and one more name.
            projects.push(path.iter().take(3).collect());
        }
    }
    let mut fences = Vec::new();
    for project in projects {
        let mut fence = match tree.get(&project) {
            None => Entry::default(),
            Some(entry) if matches!(entry.node, Node::Directory) => entry.clone(),
            Some(_) => continue,
        };
        fence.restriction = fence.restriction.max(Restriction::Emptied);
        fences.push((project, fence));
    }
    fences
}
