//! Renames a planted file, so that nothing obeys it and nothing is lost.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::UNIX_EPOCH;
use std::{fmt, io};

use nix::fcntl::{OFlag, RenameFlags, renameat, renameat2};
use schemars::JsonSchema;
use serde::Serialize;
use touba_base::files::open_exactly;
use touba_base::paths::parent;

/// This leaves room for the suffix in a name of 255 bytes.
const MAX_STEM_BYTES: usize = 200;

/// A file that would have steered git or Touba on the host, and that appeared while a handler ran.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct SetAside {
    pub path: String,
    /// Its new name, in the same directory. Null if it could not be renamed: remove it before you run git or Touba.
    pub renamed_to: Option<String>,
}

impl fmt::Display for SetAside {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} appeared while a call could write there, and would steer git, a client or Touba. ", self.path)?;
        match &self.renamed_to {
            Some(name) => write!(out, "It was set aside as {name}. If it is yours, rename it back."),
            None => write!(out, "It could not be set aside: remove it."),
        }
    }
}

/// Gives `None` if the path has gone. Another call's sweep may have been quicker.
pub(super) fn set_aside(path: &Path) -> Option<SetAside> {
    let mut renamed = rename(path);
    if renamed.is_err() {
        renamed = reopen(parent(path)).and_then(|()| rename(path));
    }
    match renamed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        renamed => Some(SetAside { path: path.to_string_lossy().into(), renamed_to: renamed.ok() }),
    }
}

/// Renames a file within its own directory, where that takes no space and cannot cross a file system.
fn rename(path: &Path) -> io::Result<String> {
    let directory = open_exactly(parent(path), OFlag::O_PATH | OFlag::O_DIRECTORY)?;
    let name = path.file_name().unwrap_or_default();
    let stem = name.to_string_lossy();
    let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let new = format!("{}.set-aside-{time:x}", &stem[..stem.floor_char_boundary(MAX_STEM_BYTES)]);
    match renameat2(&directory, name, &directory, new.as_str(), RenameFlags::RENAME_NOREPLACE) {
        // Network file systems take no flags.
        Err(nix::Error::EINVAL) => renameat(&directory, name, &directory, new.as_str())?,
        renamed => renamed?,
    }
    Ok(new)
}

/// Gives a directory's owner back the rights that a handler may have taken away to hide what it planted.
pub(super) fn reopen(directory: &Path) -> io::Result<()> {
    let directory = File::from(open_exactly(directory, OFlag::O_PATH | OFlag::O_DIRECTORY)?);
    set_mode(&directory, directory.metadata()?.permissions().mode() | 0o700)
}

/// Changes the mode of a file or directory that was opened with `O_PATH`, which `fchmod` refuses.
pub(crate) fn set_mode(held: &File, mode: u32) -> io::Result<()> {
    fs::set_permissions(format!("/proc/self/fd/{}", held.as_raw_fd()), Permissions::from_mode(mode))
}
