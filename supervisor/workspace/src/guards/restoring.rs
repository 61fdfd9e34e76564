//! The guard of an undo, which must not bring back what a command planted.
//!
//! An undo writes from outside, where no mount stops it. So it asks [`Obeyed`] before it restores a file that a command
//! made, and a [`RestoreGuard`] sweeps afterwards for what no single file shows.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use touba_resolve::HostReader;

use super::branches::changes_only_branches;
use super::guarded_files::GuardedFiles;
use super::harmless::is_harmless_file;
use super::scan::{Found, Kind, Scope, Visitor, scan};
use super::set_aside::SetAside;

/// Each path that git, a client or Touba would obey, whether or not it exists.
pub(crate) struct Obeyed<'a> {
    roots: &'a [PathBuf],
    paths: BTreeMap<PathBuf, Kind>,
}

/// The bytes that a file has, and those that it is to get.
pub(crate) struct Replacement {
    pub old: Option<Vec<u8>>,
    pub new: Option<Vec<u8>>,
}

impl<'a> Obeyed<'a> {
    /// Looks at the top of the `roots`, in the project, and in the `nested` repositories.
    pub fn find(roots: &'a [PathBuf], project: &Path, nested: &[PathBuf]) -> Self {
        let mut obeyed = Self { roots, paths: BTreeMap::new() };
        scan(&HostReader::default(), &Scope { roots, projects: &[project.into()], nested }, &mut obeyed);
        obeyed
    }

    pub fn into_paths(self) -> Vec<PathBuf> {
        self.paths.into_keys().collect()
    }

    /// Whether a real path is obeyed, or lies in or above one that is.
    pub fn is_at_or_around(&self, path: &Path) -> bool {
        self.has_one_at_or_beneath(path) || path.ancestors().any(|above| self.paths.contains_key(above))
    }

    fn has_one_at_or_beneath(&self, path: &Path) -> bool {
        let mut later = self.paths.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        later.next().is_some_and(|(obeyed, _)| obeyed.starts_with(path))
    }

    /// Whether the host could be made to run something by a file or a link at this real path.
    pub fn would_be_a_plant(&self, path: &Path, is_link: bool, replacement: impl FnOnce() -> Replacement) -> bool {
        let is_inside = |path: &Path| self.roots.iter().any(|root| path.starts_with(root));
        if is_link && self.has_one_at_or_beneath(path) {
            return true;
        }
        let mut above = path.ancestors().filter_map(|above| self.paths.get_key_value(above));
        match above.next() {
            None => false,
            Some((hooks, Kind::Hooks)) if hooks != path => is_link || path.extension().is_none_or(|it| it != "sample"),
            Some((obeyed, _)) if obeyed != path => true,
            Some((_, kind)) => {
                let Replacement { old, new: Some(new) } = replacement() else { return true };
                let is_brokered = *kind == Kind::Config && old.is_some_and(|old| changes_only_branches(&old, &new));
                !is_brokered && !is_harmless_file(path, *kind, &new, &is_inside)
            }
        }
    }
}

impl Visitor for Obeyed<'_> {
    fn accepts(&mut self, found: &Found) -> bool {
        // As for a command, what is granted by its own name is not guarded.
        if !self.roots.iter().any(|root| root.starts_with(found.path)) {
            let kind = self.paths.entry(found.path.into()).or_insert(found.kind);
            if *kind != found.kind {
                *kind = Kind::Other;
            }
        }
        true
    }
}

/// The guarded files that were there before an undo restored any that a command made. An unfinished undo stores this.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RestoreGuard {
    files: GuardedFiles,
    nested: Vec<OsString>,
}

impl RestoreGuard {
    pub fn note(roots: &[PathBuf], project: &Path, nested: &[PathBuf]) -> Self {
        let scope = Scope { roots, projects: &[project.into()], nested };
        let files = GuardedFiles::note(&HostReader::default(), &scope, &[], &Default::default());
        Self { files, nested: nested.iter().map(OsString::from).collect() }
    }

    pub fn sweep(&self) -> Vec<SetAside> {
        self.files.sweep(&self.nested.iter().map(PathBuf::from).collect::<Vec<_>>(), None)
    }
}
