//! What the broker needs in order to act on a handler's socket.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Once;

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

/// Takes over the descriptor that a system call has just returned.
pub(super) fn new_descriptor(result: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: each caller passes the result of a call that makes a new descriptor.
    Errno::result(result).map(|number| unsafe { OwnedFd::from_raw_fd(number as RawFd) })
}

/// Opens the pidfd of a process or, with `PIDFD_THREAD` among the flags, of a thread.
pub(crate) fn open_pidfd(id: i32, flags: u32) -> nix::Result<OwnedFd> {
    // SAFETY: no argument is a pointer.
    new_descriptor(unsafe { libc::syscall(libc::SYS_pidfd_open, id, flags) })
}

/// Gives a descriptor for the very file that another process has under a number.
pub(crate) fn copy_descriptor(pidfd: BorrowedFd, number: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: no argument is a pointer.
    new_descriptor(unsafe { libc::syscall(libc::SYS_pidfd_getfd, pidfd.as_raw_fd(), number, 0) })
}

/// Connects a socket to an address of any family, as the kernel lays it out.
pub(crate) fn connect(socket: BorrowedFd, address: &[u8]) -> nix::Result<()> {
    // SAFETY: the kernel copies that many bytes, and asks for no alignment.
    let result = unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) };
    Errno::result(result).map(drop)
}

/// Binds a socket to an address of any family, as the kernel lays it out.
pub(crate) fn bind(socket: BorrowedFd, address: &[u8]) -> nix::Result<()> {
    // SAFETY: the kernel copies that many bytes, and asks for no alignment.
    Errno::result(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) }).map(drop)
}

/// Opens, with `O_PATH`, the file that a Unix socket is bound to. This needs `CAP_NET_ADMIN` over the socket's network.
pub(crate) fn open_socket_file(socket: BorrowedFd) -> nix::Result<File> {
    const SIOCUNIXFILE: libc::Ioctl = 0x89e0;
    // SAFETY: this request takes no argument.
    new_descriptor(unsafe { libc::ioctl(socket.as_raw_fd(), SIOCUNIXFILE) }.into()).map(File::from)
}

/// Takes every capability out of this thread's effective set. Other threads keep theirs.
pub(crate) fn drop_effective_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    // The header is a version and a thread, and each half of the data is the effective, permitted and inheritable set.
    let (mut header, mut sets) = ([VERSION_3, 0], [[0u32; 3]; 2]);
    // SAFETY: both records have the size that this version of the call reads and writes.
    Errno::result(unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets) })?;
    if sets.iter().all(|[effective, ..]| *effective == 0) {
        return Ok(());
    }
    (sets[0][0], sets[1][0]) = (0, 0);
    // SAFETY: as above.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, &raw mut header, &raw const sets) }).map(drop)
}

/// Gives a signal that does nothing but interrupt the system call of the thread that gets it.
pub(crate) fn interrupting_signal() -> Signal {
    extern "C" fn do_nothing(_: libc::c_int) {}
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler touches nothing, and nothing else in Touba uses this signal.
        let _ = unsafe { sigaction(Signal::SIGVTALRM, &action) };
    });
    Signal::SIGVTALRM
}

/// Which system calls a broker needs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BrokersCalls {
    /// It takes copies of a handler's descriptors, which Docker's default profile denies.
    WithNamespaces,
    WithoutNamespaces,
}

/// Whether the seccomp filters that this process already has leave it all that a broker needs.
///
/// They may have a listener, of which there can be only one. They may also deny a call by killing, so a child tries.
pub(crate) fn filters_allow_a_broker(calls: BrokersCalls) -> bool {
    // SAFETY: this option takes no argument.
    if unsafe { libc::prctl(libc::PR_GET_SECCOMP) } == 0 {
        return true;
    }
    // SAFETY: the child only makes system calls, and then exits.
    match unsafe { fork() } {
        // SAFETY: as above.
        Ok(ForkResult::Child) => unsafe { libc::_exit(i32::from(!try_the_brokers_calls(calls))) },
        Ok(ForkResult::Parent { child }) => loop {
            match waitpid(child, None) {
                Err(Errno::EINTR) => {}
                status => return status == Ok(WaitStatus::Exited(child, 0)),
            }
        },
        Err(_) => false,
    }
}

fn try_the_brokers_calls(calls: BrokersCalls) -> bool {
    let mut allow_all = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    let program = libc::sock_fprog { len: 1, filter: &raw mut allow_all };
    let mut byte = 0u8;
    let memory = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: each pointer is to a value above, and only `byte` is written.
    unsafe {
        // A kill must leave no core dump.
        libc::prctl(libc::PR_SET_DUMPABLE, 0, 0, 0, 0);
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        let listener = libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program);
        let pidfd = libc::syscall(libc::SYS_pidfd_open, libc::getpid(), 0);
        listener >= 0
            && pidfd >= 0
            && (calls == BrokersCalls::WithoutNamespaces
                || libc::syscall(libc::SYS_pidfd_getfd, pidfd, listener, 0) >= 0
                    && libc::process_vm_readv(libc::getpid(), &memory, 1, &memory, 1, 0) == 1)
    }
}
