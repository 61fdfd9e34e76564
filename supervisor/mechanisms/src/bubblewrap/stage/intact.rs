//! Checks that a staged tree is still as it was made, without reading its files.
//!
//! Nobody can set a file's change time, so whatever was touched after `size` was written gives itself away.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{FileStat, Mode, fstatat};
use touba_base::Stamp;
use touba_base::files::open_directory;

use super::Wanted;
use crate::bubblewrap::mounts::Staged;

/// From this many entries on, a second thread saves more than it costs.
const MANY: usize = 1000;

pub(super) fn is_intact(home: &Path, wanted: &[Wanted]) -> bool {
    let is_untouched = |part: &[Wanted]| check(home, part).is_some();
    if wanted.len() < MANY {
        return is_untouched(wanted);
    }
    let (first, second) = wanted.split_at(wanted.len() / 2);
    std::thread::scope(|scope| {
        let helper = std::thread::Builder::new().spawn_scoped(scope, || is_untouched(first));
        let second_is_untouched = is_untouched(second);
        let first_is_untouched = match helper {
            Ok(helper) => helper.join().unwrap_or(false),
            Err(_) => is_untouched(first),
        };
        first_is_untouched && second_is_untouched
    })
}

/// Gives `None` if an entry, or a directory above one, is missing or has been touched.
fn check(home: &Path, wanted: &[Wanted]) -> Option<()> {
    let sealed = Stamp::from(&home.join("size").metadata().ok()?).changed;
    let tree = open_directory(home.join("tree")).ok()?;
    let stat_if_untouched = |directory: BorrowedFd, name: &Path| -> Option<FileStat> {
        let stat = fstatat(directory, name, AtFlags::AT_SYMLINK_NOFOLLOW | AtFlags::AT_EMPTY_PATH).ok()?;
        ((stat.st_ctime, stat.st_ctime_nsec) <= sealed).then_some(stat)
    };
    let mut checked_directories = HashSet::new();
    // The directory of the entry before this one, which most entries share.
    let mut open: Option<(&OsStr, OwnedFd)> = None;
    for entry in wanted {
        let (directory, file) = split(entry.name);
        if open.as_ref().is_none_or(|(name, _)| *name != directory) {
            for above in Path::new(directory).ancestors().take_while(|above| checked_directories.insert(*above)) {
                stat_if_untouched(tree.as_fd(), above)?;
            }
            let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
            open = Some((directory, openat(&tree, &Path::new(".").join(directory), flags, Mode::empty()).ok()?));
        }
        let (_, descriptor) = open.as_ref()?;
        let stat = stat_if_untouched(descriptor.as_fd(), file.as_ref())?;
        if matches!(entry.staged, Staged::File(stamp) if stamp.size != stat.st_size as u64) {
            return None;
        }
    }
    Some(())
}

/// Splits a relative path at its last slash. This is much quicker than `Path::parent`.
fn split(name: &Path) -> (&OsStr, &OsStr) {
    let bytes = name.as_os_str().as_bytes();
    match bytes.iter().rposition(|byte| *byte == b'/') {
        Some(slash) => (OsStr::from_bytes(&bytes[..slash]), OsStr::from_bytes(&bytes[slash + 1..])),
        None => (OsStr::new(""), name.as_os_str()),
    }
}
