//! Finds the guarded files that have appeared since a note was taken, and sets them aside.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use touba_resolve::HostReader;

use super::guarded_files::GuardedFiles;
use super::scan::{Found, Scope, Visitor, scan, scan_repository};
use super::set_aside::{SetAside, reopen, set_aside};

impl GuardedFiles {
    /// Sweeps the top of each root, and the `nested` directories, which may hold a repository by now. What was changed
    /// after `until`, in seconds since 1970, cannot be a handler's.
    pub(super) fn sweep(&self, nested: &[PathBuf], until: Option<i64>) -> Vec<SetAside> {
        let (roots, projects) = (outside(&self.roots, &[]), outside(&self.projects, &[]));
        Sweep::new(self, until).run(&Scope { roots: &roots, projects: &projects, nested })
    }

    /// Sweeps the top of each root, but leaves alone all that lies in the `replaced` projects.
    pub(super) fn sweep_top_except(&self, replaced: &[&Path]) -> Vec<SetAside> {
        if replaced.is_empty() {
            return self.sweep(&[], None);
        }
        let mut rest = self.clone();
        rest.roots = outside(&self.roots, replaced).into_iter().map(Into::into).collect();
        rest.projects = outside(&self.projects, replaced).into_iter().map(Into::into).collect();
        rest.sweep(&[], None)
    }
}

/// The paths that lie in none of the directories.
fn outside(paths: &BTreeSet<OsString>, directories: &[&Path]) -> Vec<PathBuf> {
    let paths = paths.iter().map(PathBuf::from);
    paths.filter(|path| !directories.iter().any(|directory| path.starts_with(directory))).collect()
}

struct Sweep<'a> {
    before: &'a GuardedFiles,
    until: Option<i64>,
    mode: Mode,
}

enum Mode {
    /// It renames each plant, and lists them here.
    SetsAside(Vec<SetAside>),
    /// It only learns whether there is one.
    Looks { has_found_a_plant: bool },
}

impl<'a> Sweep<'a> {
    fn new(before: &'a GuardedFiles, until: Option<i64>) -> Self {
        Self { before, until, mode: Mode::SetsAside(Vec::new()) }
    }

    fn run(mut self, scope: &Scope) -> Vec<SetAside> {
        scan(&HostReader::default(), scope, &mut self);
        match self.mode {
            Mode::SetsAside(list) => list,
            Mode::Looks { .. } => Vec::new(),
        }
    }

    fn deal_with(&mut self, plant: &Path) {
        match &mut self.mode {
            Mode::SetsAside(list) => list.extend(set_aside(plant)),
            Mode::Looks { has_found_a_plant } => *has_found_a_plant = true,
        }
    }

    fn would_find_a_plant_in(&self, repository: &Path) -> bool {
        let mut trial = Sweep { mode: Mode::Looks { has_found_a_plant: false }, ..*self };
        scan_repository(&HostReader::default(), repository, &mut trial);
        matches!(trial.mode, Mode::Looks { has_found_a_plant: true })
    }
}

impl Visitor for Sweep<'_> {
    fn accepts(&mut self, found: &Found) -> bool {
        let is_in_time = found.stat.is_some_and(|stat| self.until.is_none_or(|until| stat.ctime() <= until));
        if is_in_time && self.before.is_a_plant(found) {
            self.deal_with(found.path);
            return false;
        }
        true
    }

    /// Of a directory that has become a repository, `config` and `hooks` may be the user's old ones. So `HEAD` goes.
    fn admits(&mut self, directory: &Path) -> bool {
        let head = directory.join("HEAD");
        if matches!(self.mode, Mode::Looks { .. }) || !self.before.guards(&head) {
            return true;
        }
        let was_one = ["config", "hooks", "commondir"].iter().any(|name| self.before.had(&directory.join(name)));
        if !was_one && self.would_find_a_plant_in(directory) {
            self.deal_with(&head);
            return false;
        }
        true
    }

    fn follows(&mut self, lead: &Path) -> bool {
        self.before.leads.contains(lead.as_os_str())
    }

    fn reopens(&mut self, directory: &Path) -> bool {
        self.before.is_writable(directory) && reopen(directory).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn what_appears_is_set_aside_and_what_was_there_stays() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let write = |name: &str, text: &str| {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text).unwrap();
        };
        write(".git/config", "[core]\n\tfsmonitor = watcher\n");
        let scope = Scope { roots: std::slice::from_ref(&root), projects: &[], nested: &[] };
        let before = GuardedFiles::note(&HostReader::default(), &scope, &[], &BTreeSet::new());
        assert_eq!(before.to_protect().collect::<Vec<_>>(), [root.join(".git/config")]);

        write(".git/hooks/pre-commit", "");
        write("notes.txt", "");
        assert_eq!(before.sweep_top_except(&[&root]), []);
        assert_eq!(before.sweep(&[], Some(0)), []);
        let [hooks] = &before.sweep(&[], None)[..] else { panic!("only the hooks are a plant") };
        assert!(root.join(".git").join(hooks.renamed_to.as_ref().unwrap()).join("pre-commit").exists());
        assert!(!root.join(".git/hooks").exists() && root.join("notes.txt").exists());
    }
}
