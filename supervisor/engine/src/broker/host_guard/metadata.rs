//! Changes the mode, the owner or the times of a file that the handler may write. Landlock governs none of those.
//!
//! The broker opens the file, checks where that very file lies, and changes it through its own descriptor.

use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, fstat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, fchownat};
use touba_mechanisms::Enforcement;
use touba_mechanisms::seccomp::SYS_FCHMODAT2;
use touba_policies::Rights;

use super::Call;
use crate::broker::listener::Answer;
use crate::task::{link_to, path_of_own};

/// How a call names its file.
#[derive(Clone, Copy)]
enum Target {
    /// By its first argument.
    Descriptor,
    /// By its first argument, with these flags.
    #[cfg(target_arch = "x86_64")]
    Path(i32),
    /// By a directory and a path, with these flags.
    At(i32),
}

/// What a call changes, with the index of the first argument that says how.
#[derive(Clone, Copy)]
enum Change {
    Mode(usize),
    Owner(usize),
    /// Each time has seconds and then, if this is not 0, a fraction in units of so many nanoseconds.
    Times(usize, i64),
}

fn read_call(call: &Call) -> Option<(Target, Change)> {
    Some(match call.number() {
        libc::SYS_fchmod => (Target::Descriptor, Change::Mode(1)),
        libc::SYS_fchmodat => (Target::At(0), Change::Mode(2)),
        SYS_FCHMODAT2 => (Target::At(call.int(3)), Change::Mode(2)),
        libc::SYS_fchown => (Target::Descriptor, Change::Owner(1)),
        libc::SYS_fchownat => (Target::At(call.int(4)), Change::Owner(2)),
        libc::SYS_utimensat if call.pointer(1) == 0 => (Target::Descriptor, Change::Times(2, 1)),
        libc::SYS_utimensat => (Target::At(call.int(3)), Change::Times(2, 1)),
        #[cfg(target_arch = "x86_64")]
        older => match older {
            libc::SYS_chmod => (Target::Path(0), Change::Mode(1)),
            libc::SYS_chown => (Target::Path(0), Change::Owner(1)),
            libc::SYS_lchown => (Target::Path(libc::AT_SYMLINK_NOFOLLOW), Change::Owner(1)),
            libc::SYS_utime => (Target::Path(0), Change::Times(1, 0)),
            libc::SYS_utimes => (Target::Path(0), Change::Times(1, 1000)),
            libc::SYS_futimesat => (Target::At(0), Change::Times(2, 1000)),
            _ => return None,
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => return None,
    })
}

pub(super) fn change(call: &Call, enforcement: &Enforcement) -> nix::Result<Answer> {
    let (target, change) = read_call(call).ok_or(Errno::EPERM)?;
    let file = open_target(call, target)?;
    let kind = fstat(&file)?.st_mode & libc::S_IFMT;
    // `/dev/null` may be written, but is the whole host's.
    let is_a_device = [libc::S_IFCHR, libc::S_IFBLK].contains(&kind);
    let real = path_of_own(&file)?;
    let is_shared_memory = real.parent() == Some(touba_mechanisms::landlock::shared_memory(enforcement));
    let is_a_pipe = kind == libc::S_IFIFO && !real.is_absolute();
    if is_a_device || !(enforcement.rights_at(&real).contains(Rights::WRITE) || is_shared_memory || is_a_pipe) {
        return Err(Errno::EPERM);
    }
    call.check_it_waits()?;
    match change {
        Change::Mode(index) => {
            let mode = Mode::from_bits_truncate(call.int(index) as u32 & 0o7777);
            // On a directory, the setgid bit only decides the group of new files.
            if mode.contains(Mode::S_ISUID) || mode.contains(Mode::S_ISGID) && kind != libc::S_IFDIR {
                return Err(Errno::EPERM);
            }
            if kind == libc::S_IFLNK {
                return Err(Errno::EOPNOTSUPP);
            }
            fchmodat(AT_FDCWD, &link_to(&file), mode, FchmodatFlags::FollowSymlink)?;
        }
        Change::Owner(index) => {
            // The kernel takes -1 for no change.
            let (user, group) = (Uid::from_raw(call.int(index) as u32), Gid::from_raw(call.int(index + 1) as u32));
            fchownat(&file, "", Some(user), Some(group), AtFlags::AT_EMPTY_PATH)?;
        }
        Change::Times(index, unit) => {
            let [accessed, modified] = read_times(call, index, unit)?;
            // This follows the link in `/proc`, and no further.
            utimensat(AT_FDCWD, &link_to(&file), &accessed, &modified, UtimensatFlags::FollowSymlink)?;
        }
    }
    Ok(Answer::Done)
}

fn open_target(call: &Call, target: Target) -> nix::Result<OwnedFd> {
    let (directory, path, flags) = match target {
        Target::Descriptor if call.int(0) < 0 => return Err(Errno::EBADF),
        Target::Descriptor => return call.descriptor(call.int(0)),
        #[cfg(target_arch = "x86_64")]
        Target::Path(flags) => (libc::AT_FDCWD, call.path(0)?, flags),
        Target::At(flags) => (call.int(0), call.path(1)?, flags),
    };
    if path.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
        return call.descriptor(directory);
    }
    call.resolve(directory, &path, flags & libc::AT_SYMLINK_NOFOLLOW == 0)
}

fn read_times(call: &Call, index: usize, unit: i64) -> nix::Result<[TimeSpec; 2]> {
    if call.pointer(index) == 0 {
        return Ok([TimeSpec::UTIME_NOW; 2]);
    }
    let length = if unit == 0 { 16 } else { 32 };
    let bytes =
        call.task.memory(call.pointer(index), length).filter(|bytes| bytes.len() == length).ok_or(Errno::EFAULT)?;
    let numbers: Vec<_> = bytes.as_chunks().0.iter().map(|number| i64::from_ne_bytes(*number)).collect();
    let time = |seconds, fraction: i64| TimeSpec::new(seconds, fraction.saturating_mul(unit));
    match numbers[..] {
        [accessed, modified] => Ok([time(accessed, 0), time(modified, 0)]),
        [a, b, c, d] => Ok([time(a, b), time(c, d)]),
        _ => Err(Errno::EFAULT),
    }
}
