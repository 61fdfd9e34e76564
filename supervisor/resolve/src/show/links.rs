//! Decides where a link to a program or script, or a `#!` line, may lead.
//!
//! Whoever may run a file can read it. So a handler that could plant such a pointer could fetch any private script or
//! program for the next call.

use std::ffi::OsStr;
use std::path::Path;

use touba_base::Result;
use touba_policies::Rights;

use super::libraries::elf;
use super::search_path::SearchPath;
use crate::host::route::Route;
use crate::host::system::{installation_of, is_part_of, is_system};
use crate::python::is_interpreter_name;
use crate::refusals::{invalid_path, planted_link};
use crate::view::tree::FileTree;

/// Refuses a route with a link that a handler could have planted, if it leads far from that link.
pub(super) fn check(tree: &FileTree, search: &SearchPath, label: &str, path: &Path, route: &Route) -> Result<()> {
    if is_chosen(tree, search, path, route) {
        return Ok(());
    }
    for link in &route.links {
        if !link.is_trusted() && !is_near(tree, installation_of(&link.path), &route.real) {
            return Err(planted_link(label, path, &link.path, &route.real));
        }
    }
    Ok(())
}

/// What the user has put on `PATH` is their own choice, as long as this handler cannot change it.
pub(super) fn is_chosen(tree: &FileTree, search: &SearchPath, path: &Path, route: &Route) -> bool {
    search.has(path) && !route.links.iter().any(|link| tree.is_writable(&link.path))
}

/// Refuses a route that passes through a directory that the handler cannot see.
pub(super) fn check_detours(tree: &FileTree, path: &Path, route: &Route) -> Result<()> {
    let Some(hidden) = route.needless_detours().find(|directory| !tree.is_in_a_readable_tree(directory)) else {
        return Ok(());
    };
    let flaw = format!("is reached by way of {}, which is not shown", hidden.display());
    Err(invalid_path("program", path, flaw, format!("Name it as {}.", route.real.display())))
}

/// Whether a file of an installation may point to this real path.
pub(super) fn is_near(tree: &FileTree, installation: &Path, real: &Path) -> bool {
    is_system(real)
        || is_part_of(installation, real)
        || tree.rights_at(real).contains(Rights::READABLE)
        // A virtual environment leads to an interpreter anywhere.
        || is_an_interpreter(real)
}

/// Whether a real path is a compiled Python or Node.
pub(crate) fn is_an_interpreter(real: &Path) -> bool {
    let name = real.file_name().and_then(OsStr::to_str).unwrap_or_default();
    (is_interpreter_name(name) || name == "node") && elf::read_path(real).is_some()
}
