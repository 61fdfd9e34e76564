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
    if !has_an_interpreter(reader, environment) {
        return None;
    }
    programs.show(&mut found.tree, &environment.join("bin/python")).ok()
}

/// Whether a directory is a virtual environment whose Python still exists. A script in the place of that could name any
/// private program on its `#!` line.
pub fn has_an_interpreter(reader: &HostReader, environment: &Path) -> bool {
    let Ok(route) = reader.follow(&environment.join("bin/python")) else { return false };
    is_an_interpreter(&route.real) && route.needless_detours().next().is_none()
}
