//! What Python needs in order to start quickly and find its modules, given all that is finally shown.

use std::path::PathBuf;

use touba_base::paths::{has_extension, parent};

use crate::python::Python;
use crate::show::Findings;
use crate::show::command::Command;
use crate::show::programs::Runtime;
use crate::view::tree::{FileTree, Node, Origin};

/// Python's `site` module costs milliseconds, and has nothing to do unless packages are visible.
pub(crate) fn skip_site_if_idle(found: &Findings, function: &mut Command) {
    let Runtime::Python(python) = &function.program.runtime else { return };
    let is_visible = |site: &PathBuf| {
        found.is_in_a_whole_tree(site) || found.tree.beneath(site).any(|(_, entry)| !matches!(entry.node, Node::Absent))
    };
    if !python.site_directories.iter().any(is_visible) {
        function.arguments.insert(1, "-S".into());
    }
}

/// The directories that a Python program lists to find the user's modules. Only a function's runner knows another way.
pub(crate) fn listed_directories(tree: &FileTree, command: &Command) -> Vec<PathBuf> {
    if !matches!(command.program.runtime, Runtime::Python(_)) {
        return Vec::new();
    }
    let entry = command.entry.as_deref();
    let modules = tree.code().filter(|path| has_extension(path, &["py"]) && Some(*path) != entry);
    let mut directories: Vec<_> = modules.map(|module| parent(module).to_owned()).collect();
    if !directories.is_empty() {
        directories.extend(entry.map(|entry| parent(entry).to_owned()));
    }
    directories.sort();
    directories.dedup();
    directories
}

/// The directories in which Python finds the packages that the policy names. It lists them, and all that they hold.
pub(crate) fn directories_of_packages(tree: &FileTree, python: Option<&Python>) -> Vec<PathBuf> {
    let has_a_package = |site: &&PathBuf| tree.beneath(site).any(|(_, entry)| entry.origin == Some(Origin::Package));
    python.iter().flat_map(|python| &python.site_directories).filter(has_a_package).cloned().collect()
}
