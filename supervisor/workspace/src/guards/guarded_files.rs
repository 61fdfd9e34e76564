//! The note of which guarded files were there before a handler ran.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use touba_base::paths::{is_own, parent};
use touba_resolve::{HostReader, is_placeholder};

use super::catalog::{fixed_paths, is_fixed_name};
use super::harmless;
pub(super) use super::scan::Scope;
use super::scan::{Found, Visitor, scan};
use super::set_aside::SetAside;

/// Each guarded file takes a mount or two. Past this many, one that is harmless is only looked at again afterwards.
const MANY: usize = 64;

/// What git, the clients and Touba obeyed before a handler ran. The guard record stores it, so its fields keep their
/// names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GuardedFiles {
    /// The real paths of the write grants. A file that is granted by its own name is not guarded.
    pub(super) roots: BTreeSet<OsString>,
    /// Each guarded path that existed, with its target if it is a link.
    present: BTreeSet<(OsString, Option<OsString>)>,
    /// The paths that settings name. The host may change its settings meanwhile, which makes nothing else a plant.
    pub(super) leads: BTreeSet<OsString>,
    /// The directories in which a client may be open.
    #[serde(default)]
    pub(super) projects: BTreeSet<OsString>,
    /// What is mounted read-only in those. Whatever appears there is the host's, such as a client's own settings.
    #[serde(default)]
    closed: BTreeSet<OsString>,
    /// Directories that could not be looked into. They are read-only, or a handler could open them again.
    #[serde(default)]
    unsearchable: BTreeSet<OsString>,
}

impl GuardedFiles {
    /// Notes what is there now. `closed` are the closed paths of the scope's projects. The repositories in `disposable`
    /// were made by handlers, which may remove them again for as long as they are harmless.
    pub(super) fn note(
        reader: &HostReader,
        scope: &Scope,
        closed: &[PathBuf],
        disposable: &BTreeSet<OsString>,
    ) -> Self {
        let set_of = |paths: &[PathBuf]| paths.iter().map(OsString::from).collect();
        let files = Self {
            roots: set_of(scope.roots),
            projects: set_of(scope.projects),
            closed: set_of(closed),
            ..Self::default()
        };
        let mut noting = Noting { files, disposable };
        scan(reader, scope, &mut noting);
        noting.files
    }

    /// Whether a file that is written at a real path beneath `root` would be a guarded one.
    pub fn would_include(root: &Path, path: &Path) -> bool {
        let above: Vec<_> = path.ancestors().skip(1).take_while(|above| *above != root).map(Path::to_owned).collect();
        let mut search = Search { root, path, is_found: false };
        scan(&HostReader::default(), &Scope { roots: &[root.into()], projects: &[], nested: &above }, &mut search);
        search.is_found
    }

    /// Whether this guarded path existed when the note was taken.
    pub fn had(&self, path: &Path) -> bool {
        self.present.iter().any(|(known, _)| known == path)
    }

    /// The paths that must be read-only.
    pub(super) fn to_protect(&self) -> impl Iterator<Item = &Path> {
        let files = self.present.iter().filter(|(_, link)| link.is_none()).map(|(path, _)| path);
        files.chain(&self.unsearchable).map(Path::new)
    }

    /// Keeps of a path only the names that the handler cannot have chosen, and puts one `*` for all the others.
    pub(super) fn without_payload(&self, set_aside: &SetAside) -> SetAside {
        let path = Path::new(&set_aside.path);
        let is_known = |above: &&Path| {
            [&self.roots, &self.projects, &self.leads].iter().any(|set| set.contains(above.as_os_str()))
        };
        let known = path.ancestors().find(is_known).unwrap_or(Path::new("/"));
        let rest = path.strip_prefix(known).unwrap_or(path);
        // A name that the handler may have chosen is `None`.
        let names: Vec<_> = rest.iter().map(|name| name.to_str().filter(|name| is_fixed_name(name))).collect();

        let mut masked = known.to_owned();
        if names.contains(&None) {
            // A longer row of fixed names could spell a message too.
            masked.extend(names.iter().map_while(|name| *name).take(2));
            masked.push("*");
            masked.extend(names.last().copied().flatten());
        } else {
            masked.extend(rest);
        }
        let mut renamed_to = set_aside.renamed_to.clone();
        if names.last() == Some(&None) && renamed_to.is_some() {
            renamed_to = Some("*.set-aside-*".into());
        }
        SetAside { path: masked.to_string_lossy().into(), renamed_to }
    }

    /// Whether something that exists is a handler's doing, and could make the host run something.
    pub(super) fn is_a_plant(&self, found: &Found) -> bool {
        self.guards(found.path)
            && !self.present.contains(&key(found))
            && !self.is_closed(found.path)
            && !self.is_harmless(found)
    }

    pub(super) fn is_writable(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.roots.contains(above.as_os_str()))
    }

    pub(super) fn guards(&self, path: &Path) -> bool {
        self.is_writable(path) && !self.roots.contains(path.as_os_str())
    }

    fn is_closed(&self, path: &Path) -> bool {
        self.closed.contains(path.as_os_str())
            || self.closed.contains(parent(path).as_os_str())
            || path.ancestors().any(|above| self.unsearchable.contains(above.as_os_str()))
    }

    fn is_harmless(&self, found: &Found) -> bool {
        let stands_in = is_placeholder(found.path) && fixed_paths().any(|fixed| found.path.ends_with(fixed));
        stands_in || harmless::is_harmless(found, &|path| self.is_writable(path))
    }
}

fn key(found: &Found) -> (OsString, Option<OsString>) {
    (found.path.into(), found.link.map(Into::into))
}

/// The visitor that takes the note.
struct Noting<'a> {
    files: GuardedFiles,
    disposable: &'a BTreeSet<OsString>,
}

impl Visitor for Noting<'_> {
    fn accepts(&mut self, found: &Found) -> bool {
        let (files, above) = (&mut self.files, parent(found.path));
        if found.stat.is_none() || !files.guards(found.path) {
            return true;
        }
        let repository = if above.ends_with(".git") { parent(above) } else { above };
        let may_wait = files.present.len() >= MANY || self.disposable.contains(repository.as_os_str());
        if !(may_wait && files.is_harmless(found)) {
            files.present.insert(key(found));
        }
        true
    }

    fn follows(&mut self, lead: &Path) -> bool {
        self.files.leads.insert(lead.into());
        true
    }

    fn reopens(&mut self, directory: &Path) -> bool {
        // Only its owner can change a directory's mode.
        if self.files.is_writable(directory) && is_own(directory) {
            self.files.unsearchable.insert(directory.into());
        }
        false
    }
}

/// The visitor that looks for one path.
struct Search<'a> {
    root: &'a Path,
    path: &'a Path,
    is_found: bool,
}

impl Visitor for Search<'_> {
    fn accepts(&mut self, found: &Found) -> bool {
        self.is_found |= self.path.starts_with(found.path) && !self.root.starts_with(found.path);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_masked_path_keeps_no_name_that_a_handler_chose() {
        let files = GuardedFiles { roots: BTreeSet::from(["/p".into()]), ..GuardedFiles::default() };
        for (path, masked, new_name) in [
            ("/p/.git/config", "/p/.git/config", "new"),
            ("/p/.git/modules/secret/config", "/p/.git/modules/*/config", "new"),
            ("/p/.git/modules/hooks/info/secret/x", "/p/.git/modules/*", "*.set-aside-*"),
            ("/elsewhere/HEAD", "/*/HEAD", "new"),
        ] {
            let given = files.without_payload(&SetAside { path: path.into(), renamed_to: Some("new".into()) });
            assert_eq!(given, SetAside { path: masked.into(), renamed_to: Some(new_name.into()) });
        }
    }
}
