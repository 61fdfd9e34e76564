//! `packages`: an installed Python distribution or npm package and its dependencies, file by file.
//!
//! A package's own records say which files and which other packages belong to it, and a handler may have written
//! them. So they count only as far as the directory that the package is installed in.

mod marker;
mod npm;
mod python;

use std::path::{Path, PathBuf};

use touba_base::paths::parent;

use crate::Result;
use crate::discover::{Finder, Python, Runtime};
use crate::target::Command;

pub(crate) use self::python::top_level_names;

impl Finder {
    /// The handler's own or, for a shell, one that it may run.
    pub fn python_of(&self, command: Option<&Command>) -> Option<Python> {
        match command.map(|command| &command.program.runtime) {
            Some(Runtime::Python(python)) => Some(python.clone()),
            Some(Runtime::Node) => None,
            Some(Runtime::Other) | None => self.any_python(),
        }
    }

    /// The handler's language decides which kind is meant.
    pub fn show_packages(&mut self, names: &[String], command: Option<&Command>) -> Result<()> {
        let start = command.and_then(|command| command.entry.as_deref()).map_or(self.base.as_path(), parent).to_owned();
        match self.python_of(command) {
            _ if names.is_empty() => Ok(()),
            Some(python) => self.show_distributions(names, &python),
            None => {
                let is_there = |name| start.ancestors().any(|above| above.join("node_modules").join(name).exists());
                let wanted = names.iter().filter(|name| !self.skips_absent_packages() || is_there(*name));
                let names: Vec<_> = wanted.cloned().collect();
                if names.is_empty() { Ok(()) } else { self.show_npm_packages(&names, &start) }
            }
        }
    }

    /// One list serves all of an agent's commands, of which `ls` has no use for any.
    fn skips_absent_packages(&self) -> bool {
        !self.agents_trees.is_empty()
    }

    fn native_modules_in(&self, directory: &Path, suffix: &str) -> Vec<PathBuf> {
        let files = self.view.beneath(directory).map(|(path, _)| path);
        files
            .filter(|path| path.as_os_str().as_encoded_bytes().ends_with(suffix.as_bytes()))
            .map(Path::to_owned)
            .collect()
    }
}
