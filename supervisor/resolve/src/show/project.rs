//! Lets a command run the programs that its project has installed for itself.

use std::path::{Path, PathBuf};

use touba_base::paths::parent;

use super::Findings;
use super::links::is_an_interpreter;
use super::programs::{Program, Programs};
use crate::host::reader::HostReader;

/// Puts the directories first on the handler's `PATH`, as activating a virtual environment and `npm run` do.
pub(crate) fn activate(reader: &HostReader, found: &mut Findings, programs: &mut Programs, directories: &[PathBuf]) {
    for directory in directories {
        if show_python_of(reader, found, programs, parent(directory)).is_some() {
            found.set_variable("VIRTUAL_ENV", parent(directory));
        }
    }
    programs.handlers_path.retain(|directory| !directories.contains(directory));
    programs.handlers_path.splice(..0, directories.iter().cloned());
}

/// Shows the interpreter of a virtual environment, if this is one.
pub(crate) fn show_python_of(
    reader: &HostReader,
    found: &mut Findings,
    programs: &mut Programs,
    environment: &Path,
) -> Option<Program> {
    let python = environment.join("bin/python");
    // A script in its place could name any private program on its `#!` line.
    if !is_an_interpreter(&reader.follow(&python).ok()?.real) {
        return None;
    }
    programs.show(&mut found.tree, &python).ok()
}
