//! `sandbox.packages`: an installed Python distribution or npm package and its dependencies, file by file.
//!
//! A package's own records say which files and which other packages belong to it, and a handler may have written
//! them. So they count only as far as the directory that the package is installed in.

pub mod npm;
pub mod python;

use std::path::{Path, PathBuf};

use super::Findings;
use super::code::Inventory;
use super::libraries::Libraries;
use crate::host::reader::HostReader;
use crate::view::tree::FileTree;

/// What this stage reads, and what it adds to.
pub(crate) struct PackageStage<'a, 'host> {
    pub reader: &'host HostReader,
    /// Whether to pass over a package that is not installed. One list serves all of an agent's commands, whatever
    /// their language.
    pub skips_absent: bool,
    /// Whether an npm package that an earlier sandbox could have written is kept from leading to any other.
    pub distrusts_the_writable: bool,
    pub found: &'a mut Findings,
    pub inventory: &'a mut Inventory<'host>,
    pub libraries: &'a mut Libraries<'host>,
}

/// The files that are shown beneath a directory and whose names end so.
fn native_modules_in(tree: &FileTree, directory: &Path, ending: &str) -> Vec<PathBuf> {
    let paths = tree.beneath(directory).map(|(path, _)| path);
    paths.filter(|path| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes())).map(Path::to_owned).collect()
}

#[cfg(test)]
fn shown_by(
    folder: &crate::testing::Folder,
    show: impl FnOnce(&mut PackageStage) -> touba_base::Result<()>,
) -> touba_base::Result<Vec<String>> {
    let (reader, mut found) = (HostReader::default(), folder.granted(&[], &[]));
    show(&mut PackageStage {
        reader: &reader,
        skips_absent: false,
        distrusts_the_writable: false,
        inventory: &mut Inventory::new(&reader, &found.tree),
        libraries: &mut Libraries::show_system(&reader, &folder.root, &[], &mut found.tree),
        found: &mut found,
    })?;
    Ok(folder.shown(&found).into_iter().map(String::from).collect())
}
