//! Finds a program by its name, as a shell would.

use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::{is_bare_name, parent};

use super::pyenv::{self, Shim};
use crate::host::reader::HostReader;
use crate::host::system::SYSTEM_PATH;

/// The directories in which programs are looked for.
pub(crate) struct SearchPath<'a> {
    reader: &'a HostReader,
    /// The caller's working directory.
    base: &'a Path,
    directories: Vec<PathBuf>,
    /// The trees that a model writes, in which no program is found by its name.
    agents_trees: Vec<PathBuf>,
}

impl<'a> SearchPath<'a> {
    /// The directories of the caller's `PATH`.
    pub fn callers_directories() -> Vec<PathBuf> {
        let path = std::env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.join(":").into());
        // A relative entry would find programs in whatever project is the working directory.
        std::env::split_paths(&path).filter(|directory| directory.is_absolute()).collect()
    }

    pub fn new(reader: &'a HostReader, base: &'a Path, directories: Vec<PathBuf>, agents_trees: &[PathBuf]) -> Self {
        Self { reader, base, directories, agents_trees: agents_trees.into() }
    }

    /// Gives the path of a program that has a path or a bare name. It sees through pyenv's shims.
    pub fn locate(&self, program: &Path) -> Result<Option<PathBuf>> {
        if !is_bare_name(program) {
            let path = self.base.join(program);
            return match pyenv::see_through(self.reader, &path, self.base)? {
                Shim::None => Ok(Some(path)),
                Shim::To(real) => Ok(Some(real)),
                Shim::Passes => self.locate(Path::new(path.file_name().unwrap_or_default())),
            };
        }
        for directory in &self.directories {
            let candidate = directory.join(program);
            if !self.reader.is_program(&candidate) || self.is_agents(&candidate) {
                continue;
            }
            match pyenv::see_through(self.reader, &candidate, self.base)? {
                Shim::None => return Ok(Some(candidate)),
                Shim::To(real) if !self.is_agents(&real) => return Ok(Some(real)),
                Shim::To(_) | Shim::Passes => {}
            }
        }
        Ok(None)
    }

    /// The same search in the caller's own order, whichever directories have been preferred since.
    pub fn in_the_callers_order(&self) -> Self {
        Self::new(self.reader, self.base, Self::callers_directories(), &self.agents_trees)
    }

    /// Whether a program lies directly in one of the directories.
    pub fn has(&self, program: &Path) -> bool {
        self.directories.iter().any(|directory| directory == parent(program))
    }

    /// Looks in this directory first from now on.
    pub fn prefer(&mut self, directory: &Path) {
        self.directories.insert(0, directory.to_owned());
    }

    /// Whether a model could have chosen what a path leads to.
    fn is_agents(&self, path: &Path) -> bool {
        let is_inside = |path: &Path| self.agents_trees.iter().any(|tree| path.starts_with(tree));
        let route = self.reader.follow(path);
        route.is_ok_and(|route| is_inside(&route.real) || route.links.iter().any(|link| is_inside(&link.path)))
    }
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
        let locate = |agents_trees: &[PathBuf]| {
            let directories = folder.paths(&["plain", "links", "workspace", "bin"]);
            SearchPath::new(&reader, &folder.root, directories, agents_trees).locate("tool".as_ref()).unwrap()
        };
        assert_eq!(locate(&[]), Some(linked));
        assert_eq!(locate(&[folder.path("workspace")]), Some(installed));
    }
}
