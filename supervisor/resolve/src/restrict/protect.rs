//! `sandbox.protect_paths`: what is read-only inside a write grant.

use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::{parent, real_so_far};
use touba_policies::Rights;

use super::Advice;
use super::listed::PROTECTED;
use crate::host::reader::HostReader;
use crate::host::route::{Link, Route};
use crate::refusals::invalid_path;
use crate::view::tree::{FileTree, Restriction};

/// Makes what the paths and globs match read-only. A protection beats every grant, also one of a path beneath it.
pub(crate) fn restrict(reader: &HostReader, tree: &mut FileTree, paths: &[PathBuf], advice: &mut Advice) -> Result<()> {
    let mut routes = Vec::new();
    for path in paths {
        let path = without_all_beneath(path);
        let found = PROTECTED.follow_all(reader, tree, path)?;
        if found.is_empty() {
            let path = path.display();
            let warning = format!("The protected path {path} matches nothing in a grant, so it is not protected.");
            advice.warnings.push(warning);
        }
        routes.extend(found);
    }
    for route in &routes {
        refuse_a_replaceable_link(tree, route, &routes)?;
    }
    for route in &routes {
        reader.ignore_content(route);
        let grants_beneath = tree.beneath(&route.real).filter(|(_, entry)| entry.rights.contains(Rights::WRITE));
        let mut writable: Vec<_> = grants_beneath.map(|(path, _)| path.to_owned()).collect();
        if tree.is_writable(&route.real) {
            writable.push(route.real.clone());
        }
        for path in writable {
            tree.restrict(&path, Restriction::ReadOnly);
        }
    }
    Ok(())
}

/// `dir/**` and `dir/**/*` would match only what the directory holds now, and leave it open to new files.
fn without_all_beneath(mut path: &Path) -> &Path {
    while path.ends_with("**") || path.ends_with("**/*") {
        path = parent(path);
    }
    path
}

/// A link itself cannot be restricted, so a handler could put another file in its place.
fn refuse_a_replaceable_link(tree: &FileTree, route: &Route, all: &[Route]) -> Result<()> {
    let is_replaceable = |link: &&Link| {
        tree.is_writable(&link.path) && !all.iter().any(|protected| link.path.starts_with(&protected.real))
    };
    let Some(link) = route.links.iter().find(is_replaceable) else { return Ok(()) };
    let hint = format!("Protect {} instead, or the directory that holds the link.", route.real.display());
    Err(invalid_path(PROTECTED.label, &link.path, "is a link that the handler could replace", hint))
}

/// Grants add up, so one for reading does not take away the right to write that a wider one gives.
pub(crate) fn warn_of_reads_that_are_writable(
    tree: &FileTree,
    read_paths: &[PathBuf],
    base: &Path,
    advice: &mut Advice,
) {
    for path in read_paths.iter().map(|path| real_so_far(path)) {
        if is_writable_unawares(tree, &path) {
            let short = path.strip_prefix(base).unwrap_or(&path).display();
            advice.warnings.push(format!(
                "{} is granted for reading, but a grant above it makes it writable too. To keep it read-only, use \
                 --protect {short}, or `sandbox.protect_paths`.",
                path.display()
            ));
        }
    }
}

fn is_writable_unawares(tree: &FileTree, path: &Path) -> bool {
    let entries = || path.ancestors().filter_map(|above| tree.get(above));
    let is_named_for_writing = tree.get(path).is_some_and(|entry| entry.rights.contains(Rights::WRITE));
    // Inside a grant that is only for writing, naming a path for reading is the way to have both.
    let is_in_a_grant_of_both = entries().any(|entry| entry.rights.contains(Rights::READ | Rights::WRITE));
    let is_restricted = entries().any(|entry| entry.restriction >= Restriction::Closed);
    is_in_a_grant_of_both && !is_named_for_writing && !is_restricted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_protection_covers_a_whole_directory_and_the_grants_in_it_and_ends_the_warning() {
        let folder = Folder::new();
        folder.write("docs/out/a", "");
        let mut found = folder.granted(&[".", "docs"], &[".", "docs/out"]);
        let warnings = |tree: &FileTree| {
            let mut advice = Advice::default();
            warn_of_reads_that_are_writable(tree, &folder.paths(&[".", "docs"]), &folder.root, &mut advice);
            advice.warnings
        };
        assert!(warnings(&found.tree).concat().contains("--protect docs,"));
        restrict(&HostReader::default(), &mut found.tree, &folder.paths(&["docs/**"]), &mut Advice::default()).unwrap();
        assert_eq!(folder.restricted(&found, Restriction::ReadOnly), ["docs", "docs/out"]);
        assert!(warnings(&found.tree).is_empty());
    }
}
