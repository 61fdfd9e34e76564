//! Throwaway directories and requests, for the unit tests of the stages.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use touba_policies::Sandbox;

use crate::show::Findings;
use crate::show::libraries::Libraries;
use crate::show::programs::Programs;
use crate::show::search_path::SearchPath;
use crate::{FileTree, HostReader, Restriction};

pub struct Folder {
    pub root: PathBuf,
    _directory: tempfile::TempDir,
}

impl Folder {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self { root: directory.path().canonicalize().unwrap(), _directory: directory }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name).components().collect()
    }

    pub fn paths(&self, names: &[&str]) -> Vec<PathBuf> {
        names.iter().map(|name| self.path(name)).collect()
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.prepare(name);
        fs::write(&path, text).unwrap();
        path
    }

    pub fn program(&self, name: &str, text: &str) -> PathBuf {
        let path = self.write(name, text);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) -> PathBuf {
        let path = self.prepare(name);
        symlink(target, &path).unwrap();
        path
    }

    fn prepare(&self, name: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// What the first stage finds for these grants.
    pub fn granted(&self, read: &[&str], write: &[&str]) -> Findings {
        let mut sandbox = Sandbox::default();
        sandbox.read_paths = self.paths(read);
        sandbox.write_paths = self.paths(write);
        let (findings, _) = crate::show::grants::show(&HostReader::default(), &sandbox).unwrap();
        findings
    }

    /// The stage that shows programs, with this folder's `bin` as its `PATH`.
    pub fn programs<'a>(&'a self, reader: &'a HostReader, tree: &mut FileTree) -> Programs<'a> {
        let search = SearchPath::new(reader, &self.root, self.paths(&["bin"]), &[]);
        Programs::new(reader, search, Libraries::show_system(reader, &self.root, &[], tree))
    }

    /// The paths that lie in this folder, relative to it.
    pub fn names<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> Vec<&'a str> {
        paths.into_iter().filter_map(|path| path.strip_prefix(&self.root).ok()?.to_str()).collect()
    }

    /// The files and trees of this folder that are shown.
    pub fn shown<'a>(&self, found: &'a Findings) -> Vec<&'a str> {
        self.names(found.tree.iter().filter(|(_, entry)| entry.origin.is_some()).map(|(path, _)| path))
    }

    pub fn restricted<'a>(&self, found: &'a Findings, restriction: Restriction) -> Vec<&'a str> {
        self.names(found.tree.restricted(restriction))
    }
}
