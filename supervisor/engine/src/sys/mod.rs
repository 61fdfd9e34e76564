//! The engine's only unsafe code: system calls that have no safe wrapper.
#![allow(unsafe_code)]

mod borrowed;
mod network;
mod seccomp;
mod sockets;
mod spawn;

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use nix::NixPath;
use nix::errno::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(crate) use self::network::NetworkNamespace;
pub(crate) use self::seccomp::{
    answer_notice, answer_with_descriptor, is_notice_pending, receive_notice, wake_promptly,
};
pub(crate) use self::sockets::{
    BrokersCalls, bind, connect, copy_descriptor, drop_effective_capabilities, filters_allow_a_broker,
    interrupting_signal, open_pidfd, open_socket_file,
};
pub(crate) use self::spawn::{Spawn, core_dumps_go_to_a_socket, pass_as};

/// The flags with which `clone` makes a namespace.
pub(crate) const NAMESPACE_FLAGS: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Whether a file has this extended attribute, with the value `1`.
pub(crate) fn is_attribute_one(path: &Path, name: &CStr) -> bool {
    let mut value = 0u8;
    let size = path.with_nix_path(|path| {
        // SAFETY: both strings outlive the call, and at most one byte is written.
        unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), (&raw mut value).cast(), 1) }
    });
    size == Ok(1) && value == b'1'
}

/// Takes a write lease, which fails with EAGAIN if the file is open elsewhere. Until this descriptor is closed, whoever
/// opens the file waits.
pub(crate) fn take_write_lease(file: BorrowedFd) -> nix::Result<()> {
    const F_SETSIG: i32 = 10;
    // The holder hears of such a wait by a signal, which by default is one that kills.
    for (command, argument) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_WRLCK)] {
        // SAFETY: the descriptor is open, and both commands take an integer.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })?;
    }
    Ok(())
}

/// How many BPF programs are attached to one hook of a cgroup, without those that it inherits.
pub(crate) fn count_bpf_programs(cgroup: BorrowedFd, hook: u32) -> nix::Result<u32> {
    const BPF_PROG_QUERY: i32 = 16;
    // The `query` member of `union bpf_attr`, in words: the cgroup, the hook and, seventh, the count.
    let mut query = [0u32; 16];
    query[0] = cgroup.as_raw_fd() as u32;
    query[1] = hook;
    // SAFETY: the record has room for every field that the kernel fills, and its pointers are null.
    Errno::result(unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, &raw mut query, size_of_val(&query)) })?;
    Ok(query[6])
}

/// Registers a descriptor with the runtime.
pub(crate) fn watch_readable(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, under one number, for as long as the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

/// Registers a descriptor that other threads use too.
pub(crate) fn watch_shared(descriptor: Arc<OwnedFd>) -> io::Result<AsyncFd<Arc<OwnedFd>>> {
    // SAFETY: the descriptor stays open, under one number, for as long as the `AsyncFd` has its share.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

/// Sends SIGKILL to the process of a pidfd.
pub(crate) fn kill(pidfd: BorrowedFd) {
    // This fails, harmlessly, if the process has gone.
    let _ = send_signal(pidfd, libc::SIGKILL);
}

/// Sends any signal to the process of a pidfd.
pub(crate) fn send_signal(pidfd: BorrowedFd, signal: i32) -> nix::Result<()> {
    // SAFETY: the only pointer may be null.
    let sent =
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal, std::ptr::null::<u8>(), 0) };
    Errno::result(sent).map(drop)
}

/// Adds a watch to an inotify instance, and gives its number. nix's wrapper hides that.
pub(crate) fn add_watch(instance: BorrowedFd, path: &Path, mask: u32) -> nix::Result<i32> {
    // SAFETY: the string outlives the call.
    Errno::result(
        path.with_nix_path(|path| unsafe { libc::inotify_add_watch(instance.as_raw_fd(), path.as_ptr(), mask) })?,
    )
}

/// Makes an inotify instance.
pub(crate) fn new_inotify(flags: i32) -> nix::Result<OwnedFd> {
    // SAFETY: no argument is a pointer.
    sockets::new_descriptor(unsafe { libc::inotify_init1(flags | libc::IN_CLOEXEC) }.into())
}

/// Gives the number of the terminal whose outer end this is, and opens its inner end with `O_PATH`.
pub(crate) fn inner_terminal(outer: BorrowedFd) -> nix::Result<(u32, OwnedFd)> {
    let mut number = 0u32;
    // SAFETY: the first request fills one such number, and the second takes its flags by value.
    unsafe {
        Errno::result(libc::ioctl(outer.as_raw_fd(), libc::TIOCGPTN, &mut number))?;
        let flags = libc::O_PATH | libc::O_CLOEXEC;
        Ok((number, sockets::new_descriptor(libc::ioctl(outer.as_raw_fd(), libc::TIOCGPTPEER, flags).into())?))
    }
}

/// Gives one terminal the size of another.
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
pub(crate) fn attempt(call: ProbeCall) -> nix::Result<()> {
    const KEYCTL_GET_KEYRING_ID: i64 = 0;
    const KEY_SPEC_THREAD_KEYRING: i64 = -1;
    let (number, arguments) = match call {
        ProbeCall::Keyring => (libc::SYS_keyctl, [KEYCTL_GET_KEYRING_ID, KEY_SPEC_THREAD_KEYRING, 1]),
        ProbeCall::Trace => (libc::SYS_ptrace, [libc::PTRACE_CONT as i64, i32::MAX.into(), 0]),
    };
    // SAFETY: no argument is a pointer, and neither call changes this process's memory or descriptors.
    Errno::result(unsafe { libc::syscall(number, arguments[0], arguments[1], arguments[2], 0) }).map(drop)
}

/// A system call that the probe attempts.
pub(crate) enum ProbeCall {
    /// It asks for the thread's own keyring.
    Keyring,
    /// It traces a process that does not exist.
    Trace,
}
