//! The launcher's only unsafe code: system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::sys::wait::WaitPidFlag;
use nix::unistd::{ForkResult, Pid};
use touba_protocol::{Instruction, ProcessStatus};

fn close_range(first: u32, last: u32, flags: u32) -> nix::Result<()> {
    // SAFETY: no memory is passed. Callers close only descriptors that no value owns.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) }).map(drop)
}

/// Takes over one inherited descriptor and closes all others but stdio. Call this once, before opening any.
pub fn adopt_only(number: RawFd) -> Option<OwnedFd> {
    // SAFETY: this only sets a flag, and fails if the number is not open.
    if number < 3 || unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) } != 0 {
        return None;
    }
    if number > 3 {
        close_range(3, number as u32 - 1, 0).ok()?;
    }
    close_range(number as u32 + 1, u32::MAX, 0).ok()?;
    // SAFETY: it is open and inherited, so nothing else owns it.
    Some(unsafe { OwnedFd::from_raw_fd(number) })
}

/// Has every open descriptor close on exec, stdio included.
pub fn close_all_on_exec() -> nix::Result<()> {
    close_range(0, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
}

/// Makes a copy at the first free number from `lowest`.
pub fn duplicate_from(source: BorrowedFd, lowest: RawFd) -> nix::Result<OwnedFd> {
    let number = nix::fcntl::fcntl(source, nix::fcntl::F_DUPFD_CLOEXEC(lowest))?;
    // SAFETY: the descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

/// Makes a copy that survives exec. For the forked child only.
pub fn duplicate_to(source: BorrowedFd, number: RawFd) -> nix::Result<()> {
    // SAFETY: the child execs or exits next, and never again uses what had this number.
    Errno::result(unsafe { libc::dup2(source.as_raw_fd(), number) }).map(drop)
}

/// Opens a pidfd of this process.
pub fn own_pidfd() -> nix::Result<OwnedFd> {
    // SAFETY: no memory is passed.
    let number = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, Pid::this().as_raw(), 0) })?;
    // SAFETY: the descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(number as RawFd) })
}

/// Forks, and gives the child's id, or `None` in the child.
pub fn fork() -> nix::Result<Option<Pid>> {
    // SAFETY: the launcher has one thread, so the child may do anything.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Ends the process without running anything that it inherited from its parent.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: ending the process is always sound.
    unsafe { libc::_exit(status) }
}

/// Reaps one child. Gives `None` if none has ended under `WNOHANG`, and fails if there is no child at all.
/// nix's wrapper loses the status of a child that a real-time signal killed.
pub fn wait_for_any(flags: WaitPidFlag) -> nix::Result<Option<(Pid, ProcessStatus, libc::rusage)>> {
    let mut raw_status = 0;
    // SAFETY: the record holds only integers.
    let mut usage = unsafe { zeroed() };
    // SAFETY: both outlive the call.
    let id = Errno::result(unsafe { libc::wait4(-1, &mut raw_status, libc::__WALL | flags.bits(), &mut usage) })?;
    if libc::WIFSTOPPED(raw_status) {
        // Only a child that has made the launcher its tracer is reported so. It is let go, with the signal that it got.
        let signal = libc::c_long::from(libc::WSTOPSIG(raw_status));
        // SAFETY: this request takes no pointer.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, id, 0, signal) };
        return Err(Errno::EINTR);
    }
    let status = if libc::WIFEXITED(raw_status) {
        ProcessStatus::Exited(libc::WEXITSTATUS(raw_status))
    } else {
        ProcessStatus::Signalled(libc::WTERMSIG(raw_status))
    };
    Ok(if id == 0 { None } else { Some((Pid::from_raw(id), status, usage)) })
}

/// Unblocks every signal and gives it its default action. Both are inherited, and Rust installs handlers of its own.
pub fn reset_signals() -> nix::Result<()> {
    for number in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code. It fails, harmlessly, where it cannot be changed.
        unsafe { libc::signal(number, libc::SIG_DFL) };
    }
    SigSet::empty().thread_set_mask()
}

/// Makes a terminal the controlling one of this process's session.
pub fn take_terminal(terminal: BorrowedFd) -> nix::Result<()> {
    // SAFETY: this request takes an integer.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY, 0) }).map(drop)
}

/// Whether two tasks have one address space.
pub fn share_memory(first: u32, second: u32) -> bool {
    const KCMP_VM: i32 = 1;
    // SAFETY: no memory is passed.
    unsafe { libc::syscall(libc::SYS_kcmp, first, second, KCMP_VM, 0, 0) == 0 }
}

/// Whether this process has any effective, permitted or inheritable capability.
pub fn has_capabilities() -> nix::Result<bool> {
    Ok(exchange_capabilities(libc::SYS_capget)? != [0; 6])
}

/// Gives them all up. Under `no_new_privs`, not even root gets them back by running a program.
pub fn drop_capabilities() -> nix::Result<()> {
    exchange_capabilities(libc::SYS_capset).map(drop)
}

fn exchange_capabilities(call: libc::c_long) -> nix::Result<[u32; 6]> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, mut sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: version 3 of both calls takes a header of two words and two records of three.
    Errno::result(unsafe { libc::syscall(call, header.as_mut_ptr(), sets.as_mut_ptr()) })?;
    Ok(sets)
}

/// Gives the length of the names of a file's extended attributes.
pub fn attribute_bytes(path: &CStr) -> isize {
    // SAFETY: the string outlives the call, and with a size of zero nothing is written.
    unsafe { libc::llistxattr(path.as_ptr(), std::ptr::null_mut(), 0) }
}

/// Installs a seccomp filter on this process. Gives the listener to which it refers system calls, if it is to have one.
pub fn install_filter(filter: &[Instruction], has_listener: bool) -> nix::Result<Option<OwnedFd>> {
    // With the second flag, a signal does not interrupt a call that is being looked at.
    let listening = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, if has_listener { listening } else { 0 });
    let len = filter.len().try_into().map_err(|_| Errno::E2BIG)?;
    let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: `Instruction` is laid out as `sock_filter`, and the kernel only reads and copies the program.
    let number = Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) })?;
    // SAFETY: with a listener, the result is a new descriptor.
    Ok(has_listener.then(|| unsafe { OwnedFd::from_raw_fd(number as RawFd) }))
}
