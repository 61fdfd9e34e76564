//! Which paths of a project are closed, so that no command can add a client's file to them.

use std::fs;
use std::path::{Path, PathBuf};

use touba_resolve::HostReader;

use super::catalog::CATALOG;

/// Each entry that is left open takes a mount. Any further ones stay read-only.
const MAX_LEFT_OPEN: usize = 16;

/// What it takes to close one project.
#[derive(Default)]
pub(super) struct Closing {
    /// These are mounted read-only. One that is absent is to get a placeholder.
    pub closed: Vec<PathBuf>,
    /// What those hold beside the clients' files, such as `.cursor/rules`. It stays writable.
    pub left_open: Vec<PathBuf>,
    /// Nothing can be mounted on these links, or on the absent files that they lead to.
    pub links: Vec<PathBuf>,
}

/// Whether a directory has a repository or a client's files, and so may be one in which a client is open.
pub(super) fn looks_like_a_project(reader: &HostReader, directory: &Path) -> bool {
    let mut names = CATALOG.closed_paths().chain([Path::new(".git")]);
    names.any(|name| reader.stat(&directory.join(name)).is_ok())
}

/// Whether a handler that may write these paths could write any of a project's that are to be closed.
pub(super) fn needs_closing(project: &Path, roots: &[PathBuf]) -> bool {
    CATALOG.closed_paths().any(|name| is_inside_a_grant(&project.join(name), roots))
}

/// Whether a path lies in one of the write grants `roots`, and is not granted by its own name.
pub(super) fn is_inside_a_grant(path: &Path, roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| path.starts_with(root)) && !roots.iter().any(|root| root == path)
}

impl Closing {
    /// `roots` are the write grants. A path that is granted by its own name is not closed.
    pub fn of(project: &Path, roots: &[PathBuf]) -> Self {
        let mut closing = Self::default();
        for name in CATALOG.closed_paths() {
            let path = project.join(name);
            if !is_inside_a_grant(&path, roots) {
                continue;
            }
            match first_obstacle(project, &path) {
                Some(link) if link.is_symlink() => closing.links.push(link.into()),
                Some(file) => closing.closed.push(file.into()),
                None if CATALOG.has_placeholder(name) || path.exists() => {
                    closing.left_open.extend(harmless_entries(project, name));
                    closing.closed.push(path);
                }
                None => {}
            }
        }
        let is_dangling = |path: &PathBuf| is_inside_a_grant(path, roots) && path.is_symlink() && !path.exists();
        closing.links.extend(CATALOG.client_paths().map(|path| project.join(path)).filter(is_dangling));
        closing.links.sort();
        closing.links.dedup();
        closing
    }
}

/// The first step on the way from a project to a path that exists and is no directory.
fn first_obstacle<'a>(project: &Path, path: &'a Path) -> Option<&'a Path> {
    let way: Vec<_> = path.ancestors().take_while(|above| *above != project).collect();
    way.into_iter().rev().find(|step| step.symlink_metadata().is_ok_and(|stat| !stat.is_dir()))
}

/// What a client's directory holds that no client obeys. Directories come first.
fn harmless_entries(project: &Path, directory: &Path) -> Vec<PathBuf> {
    if CATALOG.client_paths().any(|listed| listed == directory) {
        return Vec::new();
    }
    // A mount follows its file. So a draft, such as `settings.json.tmp`, would stay writable once it is renamed.
    let may_become_listed = |name: &Path| {
        let (name, hidden) = (name.as_os_str().to_ascii_lowercase(), directory.join("."));
        let mut beginnings = CATALOG.client_paths().chain([hidden.as_path()]);
        beginnings.any(|it| name.as_encoded_bytes().starts_with(it.as_os_str().to_ascii_lowercase().as_encoded_bytes()))
    };
    let mut entries = Vec::new();
    for entry in fs::read_dir(project.join(directory)).into_iter().flatten().flatten() {
        let is_plain = entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_file());
        if is_plain && !may_become_listed(&directory.join(entry.file_name())) {
            entries.push(entry.path());
        }
    }
    entries.sort_by_key(|path| (!path.is_dir(), path.clone()));
    entries.truncate(MAX_LEFT_OPEN);
    entries
}
