//! Gives a call a `/dev/shm` of its own, as far as `shm_open` and `sem_open` need one.
//!
//! Its files lie in a directory that no rule covers. So only this module puts anything there, and only plain files.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::sys::stat::Mode;
use nix::unistd::{linkat, unlink};
use touba_mechanisms::{Enforcement, landlock};

use super::Call;
use crate::broker::listener::Answer;

/// The calls that change names, each with the indexes of its paths.
const CALLS: &[(i64, &[usize])] = &[
    (libc::SYS_unlinkat, &[1]),
    (libc::SYS_linkat, &[1, 3]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, &[0]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, &[0, 1]),
];

pub(super) fn takes(number: i64) -> bool {
    CALLS.iter().any(|(call, _)| *call == number)
}

/// Gives the name of a file that lies right in `/dev/shm`, unless the policy grants the host's.
pub(super) fn name_in<'a>(enforcement: &Enforcement, path: &'a Path) -> Option<&'a OsStr> {
    let is_private = path.parent()? == Path::new("/dev/shm") && enforcement.rights_at(path).is_empty();
    if is_private { path.file_name() } else { None }
}

pub(super) fn open(enforcement: &Enforcement, name: &OsStr, flags: OFlag, mode: i32) -> nix::Result<OwnedFd> {
    let passed_on = OFlag::O_ACCMODE | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_TRUNC | OFlag::O_APPEND;
    let flags = flags & passed_on | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    nix::fcntl::open(
        &landlock::shared_memory(enforcement).join(name),
        flags,
        Mode::from_bits_truncate(mode as u32 & 0o600),
    )
}

/// Answers a `link` or an `unlink`. One that is not about such files goes on, to meet Landlock.
pub(super) fn change_names(call: &Call, enforcement: &Enforcement) -> nix::Result<Answer> {
    let (_, indexes) = CALLS.iter().find(|(number, _)| *number == call.number()).ok_or(Errno::EPERM)?;
    let private = |index: &usize| {
        Some(landlock::shared_memory(enforcement).join(name_in(enforcement, &call.path(*index).ok()?)?))
    };
    match indexes.iter().map(private).collect::<Option<Vec<_>>>().as_deref() {
        Some([path]) => unlink(path)?,
        Some([old, new]) => linkat(AT_FDCWD, old, AT_FDCWD, new, AtFlags::empty())?,
        _ => return Ok(Answer::Continue),
    }
    Ok(Answer::Done)
}
