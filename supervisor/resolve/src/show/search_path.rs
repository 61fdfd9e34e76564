//! Finds a program by its name, as a shell would.

use std::path::{Path, PathBuf};

use touba_base::paths::{is_bare_name, parent};
use touba_base::{Problem, Result};
use touba_policies::Rights;

use super::shims::{self, Shim};
use crate::host::reader::HostReader;
use crate::host::system::SYSTEM_PATH;
use crate::refusals::missing_program;
use crate::view::tree::FileTree;

/// The directories in which programs are looked for.
#[derive(Clone)]
pub(crate) struct SearchPath<'a> {
    reader: &'a HostReader,
    /// The caller's working directory.
    base: &'a Path,
    directories: Vec<PathBuf>,
    /// The trees that a handler writes, in which no program is found by its name.
    untrusted_trees: Vec<PathBuf>,
}

impl<'a> SearchPath<'a> {
    /// The directories of the caller's `PATH`.
    pub fn callers_directories() -> Vec<PathBuf> {
        let path = std::env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.join(":").into());
        // A relative entry would find programs in whatever project is the working directory.
        std::env::split_paths(&path).filter(|directory| directory.is_absolute()).collect()
    }

    pub fn new(reader: &'a HostReader, base: &'a Path, directories: Vec<PathBuf>, untrusted_trees: &[PathBuf]) -> Self {
        Self { reader, base, directories, untrusted_trees: untrusted_trees.into() }
    }

    /// Refuses a program that is not on `PATH`, and says so if the project has it.
    pub fn not_found(&self, name: &Path) -> Problem {
        let mut problem = missing_program(name, "is not on PATH");
        let mut candidates = [".venv/bin", "venv/bin", "node_modules/.bin"].iter().map(|own| Path::new(own).join(name));
        if let Some(path) = candidates.find(|path| self.base.join(path).symlink_metadata().is_ok()) {
            problem.hint = format!("The project has it: write {}.", path.display());
        }
        problem
    }

    /// Gives the path of a program that has a path or a bare name. It sees through the shims of version managers.
    pub fn locate(&self, program: &Path) -> Result<Option<PathBuf>> {
        if !is_bare_name(program) {
            let path = self.base.join(program);
            return match shims::see_through(self.reader, &path, self.base)? {
                Shim::None => Ok(Some(path)),
                Shim::To(real) => Ok(Some(real)),
                Shim::Passes => self.locate(Path::new(path.file_name().unwrap_or_default())),
            };
        }
        for directory in &self.directories {
            let candidate = directory.join(program);
            if !self.reader.is_program(&candidate) || self.is_planted(&candidate) {
                continue;
            }
            match shims::see_through(self.reader, &candidate, self.base)? {
                Shim::None => return Ok(Some(candidate)),
                Shim::To(real) if !real.exists() || !self.is_planted(&real) => return Ok(Some(real)),
                Shim::To(_) | Shim::Passes => {}
            }
        }
        Ok(None)
    }

    /// Gives a search in the caller's own order, whichever directories have been preferred since.
    pub fn in_the_callers_order(&self) -> Self {
        Self::new(self.reader, self.base, Self::callers_directories(), &self.untrusted_trees)
    }

    /// Gives a search for programs that nobody named, which passes over any that a handler could have put there.
    pub fn without_plants(&self, tree: &FileTree) -> Self {
        let writable = tree.iter().filter(|(_, entry)| entry.rights.contains(Rights::WRITE));
        let trees: Vec<_> = writable.map(|(path, _)| path.to_owned()).chain(self.untrusted_trees.clone()).collect();
        Self::new(self.reader, self.base, self.directories.clone(), &trees)
    }

    /// Whether a program lies directly in one of the directories.
    pub fn has(&self, program: &Path) -> bool {
        self.directories.iter().any(|directory| directory == parent(program))
    }

    /// Looks in this directory first from now on.
    pub fn prefer(&mut self, directory: &Path) {
        self.directories.insert(0, directory.to_owned());
    }

    /// Whether a handler could have chosen what a path leads to.
    pub fn is_planted(&self, path: &Path) -> bool {
        let is_inside = |path: &Path| self.untrusted_trees.iter().any(|tree| path.starts_with(tree));
        // A path that leads nowhere may have passed a planted link on its way.
        let Ok(route) = self.reader.follow(path) else { return true };
        is_inside(&route.real) || route.links.iter().any(|link| is_inside(&link.path))
    }
}

/// Whether a command of the agent tools would find a program outside their workspace, which is a real path.
pub fn is_installed_outside(program: &Path, workspace: &Path) -> bool {
    let reader = HostReader::default();
    let search = SearchPath::new(&reader, workspace, SearchPath::callers_directories(), &[workspace.into()]);
    search.locate(program).is_ok_and(|path| path.is_some_and(|path| reader.is_program(&path)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_name_is_found_in_order_and_never_where_a_model_writes() {
        let (folder, reader) = (Folder::new(), HostReader::default());
        folder.write("plain/tool", "");
        let (planted, installed) = (folder.program("workspace/tool", ""), folder.program("bin/tool", ""));
        let linked = folder.link("links/tool", &planted);
        let locate = |untrusted_trees: &[PathBuf]| {
            let directories = folder.paths(&["plain", "links", "workspace", "bin"]);
            SearchPath::new(&reader, &folder.root, directories, untrusted_trees).locate("tool".as_ref()).unwrap()
        };
        assert_eq!(locate(&[]), Some(linked));
        assert_eq!(locate(&[folder.path("workspace")]), Some(installed));
    }
}
