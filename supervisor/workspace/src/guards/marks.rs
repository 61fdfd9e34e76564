//! How supervisors agree on who removes a project's placeholders, and their removal.
//!
//! Removing a placeholder lifts the mounts on it in every sandbox, whichever supervisor started that. So all who rely on
//! a project's placeholders hold a *mark*, a read lock on one byte of its directory, and the last removes them. Both
//! sides mark first and look second, so at least one sees the other. A mark vanishes with its holder.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::fstat;
use nix::unistd::{UnlinkatFlags, unlinkat};
use touba_base::byte_lock;
use touba_base::files::open_exactly;
use touba_base::paths::parent;

use super::catalog::CATALOG;
use super::set_aside::set_mode;

/// How long to sleep between two looks at another's mark.
pub(super) const PAUSE: Duration = Duration::from_millis(2);

/// What a mark says. Each value is the offset of its byte.
#[derive(Clone, Copy)]
#[repr(i64)]
pub(super) enum Mark {
    /// A supervisor relies on the placeholders, and will see to their removal.
    Supervisor = byte_lock::PLACEHOLDERS,
    /// A sandbox relies on them. Its launcher holds this mark, since it outlives a killed supervisor by a moment.
    Sandbox,
    /// Somebody is about to remove them, unless it finds another mark.
    Removing,
}

impl Mark {
    /// Opens a project's directory, and holds this mark for as long as the descriptor is open.
    pub fn take(self, project: &Path) -> io::Result<OwnedFd> {
        let directory = open_exactly(project, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
        byte_lock::lock(&directory, self as i64)?;
        Ok(directory)
    }

    pub fn release(self, directory: &OwnedFd) {
        byte_lock::unlock(directory, self as i64);
    }

    /// Whether anyone holds this mark, other than through this descriptor.
    pub fn is_held(self, directory: &OwnedFd) -> bool {
        byte_lock::is_locked(directory, self as i64, 1)
    }
}

/// Removes a project's placeholders if nobody relies on them. `made` are known to be placeholders, even without the
/// sticky bit.
///
/// Gives false if it has to be tried again, because a sandbox that has no supervisor any more still relies on them.
pub(super) fn remove_if_unused(project: &Path, directory: &OwnedFd, made: &[PathBuf]) -> bool {
    // If the project has been cloned anew, what has its path is another directory, whose marks this cannot see.
    if is_replaced(project, directory) {
        return true;
    }
    if byte_lock::lock(directory, Mark::Removing as i64).is_err() {
        return false;
    }
    let is_done = if Mark::Supervisor.is_held(directory) {
        true
    } else if Mark::Sandbox.is_held(directory) {
        false
    } else {
        for path in CATALOG.placeholder_places(project).iter().rev() {
            if is_sticky_directory(path) || made.contains(path) {
                let _ = remove(path);
            }
        }
        true
    };
    Mark::Removing.release(directory);
    is_done
}

/// Whether a path leads to another directory than the one that is held. A path that cannot be looked at does not
/// count: a handler may have shut a directory above it.
pub(super) fn is_replaced(project: &Path, held: &OwnedFd) -> bool {
    let Ok(now) = project.symlink_metadata() else { return false };
    !fstat(held).is_ok_and(|then| (then.st_dev, then.st_ino) == (now.dev(), now.ino()))
}

fn is_sticky_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|stat| stat.is_dir() && stat.mode() & libc::S_ISVTX != 0)
}

fn remove(path: &Path) -> io::Result<()> {
    let above = File::from(open_exactly(parent(path), OFlag::O_PATH | OFlag::O_DIRECTORY)?);
    let attempt = || unlinkat(&above, path.file_name().unwrap_or_default(), UnlinkatFlags::RemoveDir);
    let mut removed = attempt();
    // A handler may have taken away the right to write there.
    if removed == Err(Errno::EACCES) {
        let mode = above.metadata()?.mode();
        set_mode(&above, mode | 0o300)?;
        removed = attempt();
        set_mode(&above, mode)?;
    }
    // One in which the user, a client or a file tool has put something becomes an ordinary directory.
    if matches!(removed, Err(Errno::ENOTEMPTY | Errno::EEXIST)) {
        let directory = File::from(open_exactly(path, OFlag::O_PATH | OFlag::O_DIRECTORY)?);
        return set_mode(&directory, directory.metadata()?.mode() & !libc::S_ISVTX);
    }
    Ok(removed?)
}
