//! The engine's only unsafe code.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::Mode;
use nix::unistd::{getegid, geteuid, setsid, write};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::process::Command;

/// Makes bubblewrap start in a session of its own, with no terminal and no descriptor but stdio and `inherited`.
/// Ctrl-C then reaches only the supervisor, which decides what to pass on.
pub(crate) fn detach_before_exec(
    command: &mut Command,
    inherited: Vec<RawFd>,
    cgroup: Option<OwnedFd>,
    guard_devices: bool,
) {
    let maps = [format!("{0} {0} 1", geteuid()), format!("{0} {0} 1", getegid())];
    let prepare = move || {
        setsid()?;
        cgroup.iter().try_for_each(|entrance| write(entrance, b"0").map(drop))?;
        // If the host runs out of memory between two samples, the kernel should choose the call.
        let _ = write_file(c"/proc/self/oom_score_adj", "1000");
        // SAFETY: these two only change the flags of descriptors.
        unsafe {
            Errno::result(libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            inherited.iter().try_for_each(|number| Errno::result(libc::fcntl(*number, libc::F_SETFD, 0)).map(drop))?;
        }
        if guard_devices { make_devices_read_only(&maps).map_err(io::Error::from) } else { Ok(()) }
    };
    // SAFETY: between fork and exec, `prepare` only makes system calls. It allocates nothing and takes no lock.
    unsafe { command.pre_exec(prepare) };
}

/// Root owns the device nodes, and could chmod the host's through their binds. bubblewrap cannot make a bind that is
/// read-only and still a working device, but it keeps the flags of the source. So the source is made read-only, in
/// a mount namespace that only bubblewrap is in. The launcher checks the result.
fn make_devices_read_only([users, groups]: &[String; 2]) -> nix::Result<()> {
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        // Root in a container often lacks CAP_SYS_ADMIN.
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        for (file, text) in
            [(c"/proc/self/setgroups", "deny"), (c"/proc/self/uid_map", users), (c"/proc/self/gid_map", groups)]
        {
            write_file(file, text)?;
        }
    }
    // In a container each node may be a mount of its own. For any other, the call fails and `/dev` covers it.
    const MOUNTS: [&CStr; 6] = [c"/dev", c"/dev/null", c"/dev/zero", c"/dev/full", c"/dev/random", c"/dev/urandom"];
    let attributes: [u64; 4] = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    for path in MOUNTS {
        // SAFETY: `attributes` is laid out as `struct mount_attr`, and both pointers outlive the call.
        unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                libc::AT_FDCWD,
                path.as_ptr(),
                0,
                &attributes,
                size_of_val(&attributes),
            )
        };
    }
    Ok(())
}

fn write_file(file: &CStr, text: &str) -> nix::Result<usize> {
    write(open(file, OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())?, text.as_bytes())
}

pub(crate) fn has_attribute(path: &Path, name: &CStr) -> bool {
    let path = crate::bubblewrap::c_string(path);
    // SAFETY: both strings outlive the call, and with a size of zero nothing is written.
    unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), std::ptr::null_mut(), 0) > 0 }
}

pub(crate) fn watch_readable(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, under one number, for as long as the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

pub(crate) fn kill(pidfd: BorrowedFd) {
    // SAFETY: the only pointer may be null. The call fails, harmlessly, if the process has gone.
    unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), libc::SIGKILL, std::ptr::null::<u8>(), 0) };
}

pub(crate) fn copy_window_size(from: BorrowedFd, to: BorrowedFd) {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: both requests take a `winsize`.
    unsafe {
        if libc::ioctl(from.as_raw_fd(), libc::TIOCGWINSZ, &mut size) == 0 {
            libc::ioctl(to.as_raw_fd(), libc::TIOCSWINSZ, &size);
        }
    }
}

/// Whether this process was started with a signal ignored, as by `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills `action`, for which all zeros is valid too.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Makes a call that takes no pointer, for the probe to see whether it is denied.
pub(crate) fn attempt(call: Attempt) -> nix::Result<()> {
    const KEYCTL_GET_KEYRING_ID: i64 = 0;
    const KEY_SPEC_THREAD_KEYRING: i64 = -1;
    let (number, arguments) = match call {
        Attempt::Keyring => (libc::SYS_keyctl, [KEYCTL_GET_KEYRING_ID, KEY_SPEC_THREAD_KEYRING, 1]),
        Attempt::Trace => (libc::SYS_ptrace, [libc::PTRACE_CONT as i64, i32::MAX.into(), 0]),
    };
    // SAFETY: no argument is a pointer, and neither call changes this process's memory or descriptors.
    Errno::result(unsafe { libc::syscall(number, arguments[0], arguments[1], arguments[2], 0) }).map(drop)
}

pub(crate) enum Attempt {
    Keyring,
    /// Of a process that does not exist.
    Trace,
}
