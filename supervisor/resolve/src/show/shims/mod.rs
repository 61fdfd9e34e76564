//! Sees through the *shims* of version managers: the programs on `PATH` that choose a version, and start that.
//!
//! A shim would need half the host, and its manager's settings can hold secrets. So Touba makes the choice itself.

mod pyenv;
pub(crate) mod tool_versions;

use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::parent;

use crate::host::reader::HostReader;

/// What a program on `PATH` turns out to be.
pub(super) enum Shim {
    /// It is no shim.
    None,
    /// It is a shim that would run this program.
    To(PathBuf),
    /// It is a shim that would run the next program of its name on `PATH`.
    Passes,
}

pub(super) fn see_through(reader: &HostReader, program: &Path, working_directory: &Path) -> Result<Shim> {
    let (Some(name), Some(directories)) =
        (program.file_name(), tool_versions::behind(reader, parent(program), working_directory))
    else {
        return pyenv::see_through(reader, program, working_directory);
    };
    let found = directories.iter().map(|directory| directory.join(name)).find(|path| reader.is_program(path));
    Ok(found.map_or(Shim::Passes, Shim::To))
}
