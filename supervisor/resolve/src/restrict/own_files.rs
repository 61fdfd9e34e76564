//! Restricts the files that the host obeys, whatever the policy grants: the guarded ones, and Touba's own.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use touba_base::files::make_directory;
use touba_base::paths::is_own;
use touba_base::{Result, text};
use touba_policies::Rights;

use crate::host::places::OwnPlaces;
use crate::host::reader::HostReader;
use crate::host::route::Route;
use crate::refusals::invalid_path;
use crate::request::Request;
use crate::view::tree::{FileTree, Restriction};

/// The paths in a draft's write grants that would make git, a client or Touba run something on the host.
#[derive(Debug, Default)]
pub struct GuardedPaths {
    /// Real paths that are read-only, so that nothing can be added to them, but for what is left open.
    pub closed: Vec<PathBuf>,
    /// Real paths in those that stay writable, but cannot be renamed.
    pub left_open: Vec<PathBuf>,
    /// Files and directories that are read-only with all that they hold.
    pub read_only: Vec<PathBuf>,
    /// What could not be guarded so, in words for whoever runs the call.
    pub warnings: Vec<String>,
}

pub(crate) fn restrict_guarded(reader: &HostReader, tree: &mut FileTree, guarded: &GuardedPaths) -> Result<()> {
    for (paths, restriction) in [(&guarded.closed, Restriction::Closed), (&guarded.left_open, Restriction::Pinned)] {
        for path in paths {
            if let Ok(route) = reader.follow(path) {
                reader.ignore_content(&route);
            }
            tree.restrict(path, restriction);
        }
    }
    for path in &guarded.read_only {
        // A pool must notice a change to such a file, since it may then lead to others.
        if path.is_file() {
            reader.note_read(path);
        }
        restrict_file(reader, tree, path, Restriction::ReadOnly)?;
    }
    Ok(())
}

/// Keeps Touba's programs and settings from being changed, and its records from being seen.
pub(crate) fn restrict_toubas(
    reader: &HostReader,
    tree: &mut FileTree,
    request: &Request,
    own: &OwnPlaces,
) -> Result<()> {
    for file in own.files.iter().chain(&request.protected) {
        restrict_file(reader, tree, &request.base.join(file), Restriction::ReadOnly)?;
    }
    for path in &request.hidden {
        restrict_file(reader, tree, path, Restriction::Denied)?;
    }
    for directory in &own.hidden {
        restrict_directory(reader, tree, directory, Restriction::Denied)?;
    }
    for directory in &own.settings {
        restrict_directory(reader, tree, directory, Restriction::ReadOnly)?;
    }
    Ok(())
}

/// Restricts a path if it exists, and if the handler could otherwise write it or, for a denial, see it.
fn restrict_file(reader: &HostReader, tree: &mut FileTree, path: &Path, restriction: Restriction) -> Result<()> {
    let route = match reader.follow(path) {
        Ok(route) => route,
        // Another call may have shut a directory on the way, for this one to open again.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && could_be_reopened(tree, path) => {
            let hint = "Restore your access to the directories above it (chmod u+x).";
            let flaw = "must stay read-only, and cannot be checked: permission denied";
            return Err(invalid_path("file", path, flaw, hint));
        }
        Err(_) => return Ok(()),
    };
    reader.ignore_content(&route);
    refuse_replaceable_links(tree, path, &route)?;
    let rights = tree.rights_at(&route.real);
    let is_shown = !rights.is_empty() || tree.hosts_paths_beneath(&route.real).next().is_some();
    if rights.contains(Rights::WRITE) || restriction == Restriction::Denied && is_shown {
        tree.restrict(&route.real, restriction);
    }
    Ok(())
}

/// What does not exist cannot be restricted, so a directory that the handler could make and fill is made first.
fn restrict_directory(reader: &HostReader, tree: &mut FileTree, path: &Path, restriction: Restriction) -> Result<()> {
    // Most calls show nothing near it, and a pool of those should not be thrown away when it is made.
    let mut real_ancestors = path.ancestors().filter_map(|above| above.canonicalize().ok());
    if !path.exists() && real_ancestors.all(|real| tree.rights_at(&real).is_empty()) {
        return Ok(());
    }
    let existing = path.ancestors().find_map(|above| Some((above, reader.follow(above).ok()?)));
    let Some((existing, nearest)) = existing else { return Ok(()) };
    refuse_replaceable_links(tree, path, &nearest)?;
    if tree.is_writable(&nearest.real)
        && let Err(error) = make_directories(&nearest.real, path.strip_prefix(existing).unwrap_or(path))
    {
        // A handler has no more right to make it than the caller, unless it can change the mode.
        let handler_could = is_own(&nearest.real) && error.kind() != ErrorKind::ReadOnlyFilesystem;
        if handler_could {
            let flaw = format!("lies in a write grant, and cannot be made and protected: {}", text::cause(&error));
            return Err(invalid_path("directory", path, flaw, "Make it, or narrow the grant."));
        }
    }
    restrict_file(reader, tree, path, restriction)
}

fn make_directories(real: &Path, missing: &Path) -> io::Result<()> {
    let mut directory = real.to_owned();
    for name in missing {
        directory = make_directory(&directory, name)?;
    }
    Ok(())
}

/// Whether a handler could change the mode of the directory at which following a path has stopped.
fn could_be_reopened(tree: &FileTree, path: &Path) -> bool {
    let nearest = path.ancestors().find(|above| above.exists());
    nearest.is_some_and(|shut| is_own(shut) && tree.is_writable(shut))
}

/// A link itself cannot be restricted, so nor can a path through one that the handler can replace.
fn refuse_replaceable_links(tree: &FileTree, path: &Path, route: &Route) -> Result<()> {
    let Some(link) = route.links.iter().find(|link| tree.is_writable(&link.path)) else { return Ok(()) };
    let link = link.path.display();
    let flaw = format!("is reached through the link {link}, which this policy lets the handler replace");
    Err(invalid_path("file", path, flaw, format!("Use {} instead, or narrow the grant.", route.real.display())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn an_absent_directory_is_made_only_where_a_handler_could_make_it() {
        let folder = Folder::new();
        folder.write("in/a", "");
        folder.write("out/a", "");
        let mut found = folder.granted(&["in"], &["out"]);
        for name in ["in/.cache/touba", "out/.cache/touba"] {
            restrict_directory(&HostReader::default(), &mut found.tree, &folder.path(name), Restriction::Denied)
                .unwrap();
        }
        assert_eq!(folder.restricted(&found, Restriction::Denied), ["out/.cache/touba"]);
        assert!(!folder.path("in/.cache").exists());
    }

    #[test]
    fn a_file_behind_a_link_that_the_handler_can_replace_is_refused() {
        let folder = Folder::new();
        let link = folder.link("out/policy.json", folder.write("policy.json", ""));
        let restrict = |write: &[&str]| {
            restrict_file(&HostReader::default(), &mut folder.granted(&[], write).tree, &link, Restriction::ReadOnly)
        };
        assert!(restrict(&[]).is_ok());
        assert!(restrict(&["out"]).unwrap_err().message.contains("lets the handler replace"));
    }
}
