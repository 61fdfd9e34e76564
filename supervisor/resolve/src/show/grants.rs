//! The first stage: the paths that a policy names for data and sockets.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use touba_base::files::make_directory;
use touba_base::paths::parent;
use touba_base::{Result, text};
use touba_policies::{Rights, Sandbox};

use super::Findings;
use crate::host::reader::HostReader;
use crate::host::system::is_reserved;
use crate::refusals::invalid_path;
use crate::view::tree::{FileTree, Origin};

/// Where the paths that a handler may write have led.
pub(crate) struct Grants {
    pub write: Vec<WriteGrant>,
    pub state_directory: Option<PathBuf>,
}

/// One of the policy's `write_paths`.
pub(crate) struct WriteGrant {
    pub named: PathBuf,
    pub real: PathBuf,
}

/// `sandbox` has absolute paths.
pub(crate) fn show(reader: &HostReader, sandbox: &Sandbox) -> Result<(Findings, Grants)> {
    let mut tree = FileTree::default();
    let mut grants = Grants { write: Vec::new(), state_directory: None };
    for path in &sandbox.write_paths {
        let real = show_data(reader, &mut tree, "write path", path, Rights::WRITE)?;
        grants.write.push(WriteGrant { named: path.clone(), real });
    }
    for path in &sandbox.read_paths {
        show_data(reader, &mut tree, "read path", path, Rights::READABLE)?;
    }
    if let Some(path) = &sandbox.state_dir {
        grants.state_directory = Some(show_state_directory(reader, &mut tree, path)?);
    }
    for path in &sandbox.local_sockets {
        show_socket(reader, &mut tree, path)?;
    }
    let readable = tree.iter().filter(|(_, entry)| entry.is_readable_tree());
    let whole_trees = readable.map(|(path, _)| path.to_owned()).collect();
    Ok((Findings { tree, whole_trees, variables: Default::default(), notes: Vec::new() }, grants))
}

/// Gives the real path of what it has shown.
fn show_data(reader: &HostReader, tree: &mut FileTree, label: &str, path: &Path, rights: Rights) -> Result<PathBuf> {
    let route = reader.find_granted(label, path)?;
    reader.ignore_content(&route);
    let kind = route.metadata.file_type();
    if kind.is_socket() {
        return Err(invalid_path(label, path, "is a socket", "Grant it with --socket or `sandbox.local_sockets`."));
    }
    if kind.is_block_device() || kind.is_char_device() {
        return Err(invalid_path(label, path, "is a device", "Touba grants no devices."));
    }
    if route.real == Path::new("/") {
        show_all_in_the_root(reader, tree, rights);
    } else {
        tree.show(&route, rights, Origin::Data);
    }
    Ok(route.real)
}

/// A sandbox's root stays its own, so that it has room for `/proc`, `/dev` and scratch space.
fn show_all_in_the_root(reader: &HostReader, tree: &mut FileTree, rights: Rights) {
    for child in fs::read_dir("/").into_iter().flatten().flatten() {
        let Ok(route) = reader.follow(&child.path()) else { continue };
        if is_reserved(&route.real) {
            continue;
        }
        if route.links.is_empty() {
            tree.show(&route, rights, Origin::Data);
        } else {
            tree.show_way(&route);
        }
    }
}

/// Makes the directory if only its last name is missing, and gives its real path.
fn show_state_directory(reader: &HostReader, tree: &mut FileTree, path: &Path) -> Result<PathBuf> {
    const LABEL: &str = "state directory";
    if path.symlink_metadata().is_err()
        && let Some(name) = path.file_name()
    {
        let above = reader.find_granted("directory above the state directory", parent(path))?.real;
        if let Err(error) = make_directory(&above, name) {
            let flaw = format!("cannot be made: {}", text::cause(&error));
            return Err(invalid_path(LABEL, path, flaw, "Choose another."));
        }
    }
    let route = reader.find_granted(LABEL, path)?;
    if !route.metadata.is_dir() || route.real.parent().is_none() {
        return Err(invalid_path(LABEL, path, "is not a directory of its own", "Name a new or empty directory."));
    }
    tree.show(&route, Rights::READABLE | Rights::WRITE, Origin::Data);
    Ok(route.real)
}

fn show_socket(reader: &HostReader, tree: &mut FileTree, path: &Path) -> Result<()> {
    let route = reader.find_granted("socket", path)?;
    if !route.metadata.file_type().is_socket() {
        return Err(invalid_path("socket", path, "is not a socket", "Name the socket itself, while it is served."));
    }
    tree.show(&route, Rights::CONNECT, Origin::Data);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn writing_grants_no_reading_and_only_readable_trees_are_whole() {
        let folder = Folder::new();
        let (input, output) = (folder.write("in/a", ""), folder.write("out/a", ""));
        let found = folder.granted(&["in"], &["out"]);
        assert_eq!((found.tree.rights_at(&input), found.tree.rights_at(&output)), (Rights::READABLE, Rights::WRITE));
        assert_eq!(found.whole_trees, [folder.path("in")]);
    }

    #[test]
    fn a_link_that_a_handler_could_have_planted_is_refused() {
        let folder = Folder::new();
        let mut sandbox = Sandbox::default();
        sandbox.read_paths = vec![folder.write("real", "")];
        assert!(show(&HostReader::default(), &sandbox).is_ok());
        sandbox.read_paths = vec![folder.link("link", "real")];
        assert!(show(&HostReader::default(), &sandbox).err().unwrap().message.contains("could have planted"));
    }

    #[test]
    fn a_state_directory_is_made_but_not_its_parent() {
        let (folder, mut tree, reader) = (Folder::new(), FileTree::default(), HostReader::default());
        assert!(show_state_directory(&reader, &mut tree, &folder.path("absent/state")).is_err());
        assert!(show_state_directory(&reader, &mut tree, &folder.path("state")).unwrap().is_dir());
    }
}
