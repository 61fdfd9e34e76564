//! Removes a tree that a handler has made, however deep it is and whatever its modes are. It follows no link.

use std::ffi::CString;
use std::os::fd::AsFd;
use std::path::Path;

use nix::NixPath;
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::random_name;

/// Says whether the tree is gone.
pub(super) fn remove_tree(path: &Path) -> bool {
    let _ = empty(path);
    std::fs::remove_dir(path).is_ok() || !path.exists()
}

/// Moves each directory up to the top before it empties that, so it never has more than two open.
fn empty(path: &Path) -> nix::Result<()> {
    let mut top = open(AT_FDCWD, path)?;
    let mut directories = remove_files(&mut top);
    while let Some(name) = directories.pop() {
        let mut directory = open(&top, name.as_c_str())?;
        for inner in remove_files(&mut directory) {
            let new_name = random_name::<12>().ok().and_then(|name| CString::new(name).ok()).ok_or(Errno::EIO)?;
            // To move a directory, one must be able to write it.
            open(&directory, inner.as_c_str())?;
            renameat(&directory, inner.as_c_str(), &top, new_name.as_c_str())?;
            directories.push(new_name);
        }
        unlinkat(&top, name.as_c_str(), UnlinkatFlags::RemoveDir)?;
    }
    Ok(())
}

/// Opens a directory, once its owner has every right to it.
fn open(above: impl AsFd, name: &(impl NixPath + ?Sized)) -> nix::Result<Dir> {
    let _ = fchmodat(&above, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink);
    Dir::openat(above, name, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
}

/// Gives the names of the directories that are left.
fn remove_files(directory: &mut Dir) -> Vec<CString> {
    let mut names: Vec<_> = directory.iter().map_while(Result::ok).map(|entry| entry.file_name().to_owned()).collect();
    names.retain(|name| ![c".", c".."].contains(&name.as_c_str()));
    names.retain(|name| unlinkat(&*directory, name.as_c_str(), UnlinkatFlags::NoRemoveDir) == Err(Errno::EISDIR));
    names
}
