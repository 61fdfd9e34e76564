//! Lets a handler set the setgid bit on a directory, as git does in a shared repository and `cp -a` in a shared tree.
//!
//! On a directory the bit only decides the group of new files. On a file it would outlive the sandbox's `nosuid`, and
//! seccomp cannot tell the two apart. So the broker opens the path itself, and changes only what it has opened.

use std::fs::{self, File, Permissions};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::errno::Errno;
use touba_mechanisms::seccomp::{CHMODS, SYS_FCHMODAT2};

use super::listener::Answer;
use crate::sys;
use crate::task::Task;

/// Gives the mode of a `chmod` that asks for the setgid bit and not for the setuid bit, and `None` for any other call.
pub(super) fn mode_of(call: &libc::seccomp_data) -> Option<u32> {
    let (_, index) = CHMODS.iter().find(|(number, _)| *number == i64::from(call.nr))?;
    let mode = call.args[usize::from(*index)] as u32 & 0o7777;
    if mode & (libc::S_ISUID | libc::S_ISGID) == libc::S_ISGID { Some(mode) } else { None }
}

pub(super) fn answer(listener: BorrowedFd, notice: &libc::seccomp_notif, mode: u32) -> Answer {
    let file = match open_target(notice) {
        Ok(file) => file,
        Err(errno) => return Answer::Fail(errno as i32),
    };
    // Had the task been killed, its id could be a host process's by now.
    if !file.metadata().is_ok_and(|stat| stat.is_dir()) || !sys::is_notice_pending(listener, notice.id) {
        return Answer::Fail(libc::EPERM);
    }
    // The descriptor belongs to the sandbox's own mount, so what is read-only there is so here.
    match fs::set_permissions(format!("/proc/self/fd/{}", file.as_raw_fd()), Permissions::from_mode(mode)) {
        Ok(()) => Answer::Done,
        Err(error) => Answer::Fail(error.raw_os_error().unwrap_or(libc::EPERM)),
    }
}

fn open_target(notice: &libc::seccomp_notif) -> nix::Result<File> {
    let task = Task(notice.pid as i32);
    let [first, second, _, flags, ..] = notice.data.args;
    let (directory, address) = match i64::from(notice.data.nr) {
        libc::SYS_fchmod => return task.open_at(first as i32, Path::new("")),
        // The C library then goes the older way, in which it deals with links itself.
        SYS_FCHMODAT2 if flags as u32 != 0 => return Err(Errno::ENOSYS),
        libc::SYS_fchmodat | SYS_FCHMODAT2 => (first as i32, second),
        _ => (libc::AT_FDCWD, first),
    };
    match task.path_at(address) {
        Some(path) if path.as_os_str().is_empty() => Err(Errno::ENOENT),
        Some(path) => task.open_at(directory, &path),
        None => Err(Errno::EFAULT),
    }
}
