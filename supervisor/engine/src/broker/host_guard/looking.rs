//! Says of a path that the view lacks that it is absent, as `open` does.
//!
//! This only keeps programs from being misled. One that looks in another way finds the path.

use std::path::Path;

use nix::errno::Errno;
use nix::sys::stat::fstat;

use super::{Call, HostGuard};
use crate::broker::listener::Answer;
use crate::task::path_of_own;

/// Gives the index of the path of a `stat` or an `access`, and whether it follows a link.
pub(super) fn read_call(call: &Call) -> Option<(usize, bool)> {
    let follows = |flags| call.int(flags) & libc::AT_SYMLINK_NOFOLLOW == 0;
    match call.number() {
        libc::SYS_newfstatat | libc::SYS_faccessat2 => Some((1, follows(3))),
        libc::SYS_statx => Some((1, follows(2))),
        libc::SYS_faccessat => Some((1, true)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_stat | libc::SYS_access => Some((0, true)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lstat => Some((0, false)),
        _ => None,
    }
}

impl HostGuard {
    pub(super) fn look(&self, call: &Call, path_index: usize, follows: bool) -> nix::Result<Answer> {
        let Ok(path) = call.path(path_index) else { return Ok(Answer::Continue) };
        let is_plain = path.is_absolute() && !path.iter().any(|name| name == "..");
        // In a tree that is shown, a link may still lead out of it.
        let may_be_a_link = !self.enforcement.rights_at(&path).is_empty() && self.view.tree.get(&path).is_none();
        if is_plain && !may_be_a_link && self.is_shown(&path) {
            return Ok(Answer::Continue);
        }
        let Ok(file) = call.resolve(libc::AT_FDCWD, &path, follows) else { return Ok(Answer::Continue) };
        let is_a_link = fstat(&file)?.st_mode & libc::S_IFMT == libc::S_IFLNK;
        if is_a_link || self.is_shown(&path_of_own(&file)?) { Ok(Answer::Continue) } else { Err(Errno::ENOENT) }
    }

    /// Whether a path is the handler's to see, or lies on the way to one.
    fn is_shown(&self, path: &Path) -> bool {
        !self.enforcement.rights_at(path).is_empty()
            || self.view.tree.get(path).is_some()
            || self.view.tree.beneath(path).next().is_some()
            || self.enforcement.scratch().starts_with(path)
            || self.enforcement.is_split(path)
            || path == Path::new("/etc/resolv.conf")
            || !path.is_absolute()
            || path.starts_with("/dev")
            || path.starts_with("/proc")
    }
}
