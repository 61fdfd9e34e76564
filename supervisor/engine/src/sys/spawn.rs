//! Starts bubblewrap, and gives a trusted handler its descriptors.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::Mode;
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, chdir, getegid, geteuid, setsid, write};

use super::borrowed::run_in_a_child;

/// How bubblewrap is started: in a session of its own, with no terminal, no environment and no descriptor but these.
/// Ctrl-C then reaches only the supervisor, which decides what to pass on.
pub(crate) struct Spawn<'a> {
    pub arguments: &'a [CString],
    /// The last is a pipe that only the supervisor reads.
    pub stdio: [BorrowedFd<'a>; 3],
    pub inherited: &'a [OwnedFd],
    /// The `cgroup.procs` file of the cgroup that the child joins.
    pub cgroup: Option<OwnedFd>,
    /// Whether `/dev` is made read-only first, which is needed where this account owns the device nodes.
    pub guards_devices: bool,
}

impl Spawn<'_> {
    /// Gives the child's id and pidfd.
    pub fn start(&self) -> io::Result<(Pid, OwnedFd)> {
        leave_memory_out_of_core_dumps()?;
        let maps = [format!("{0} {0} 1", geteuid()), format!("{0} {0} 1", getegid())];
        let arguments: Vec<_> = self.arguments.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
        let mut failure = None;
        let work = &mut || failure = self.become_child(&maps, &arguments).err();
        // SAFETY: the child only makes system calls.
        let (child, pidfd) = unsafe { run_in_a_child(libc::CLONE_PIDFD | libc::SIGCHLD, work) }?;
        // SAFETY: a `clone` that succeeded has stored a new descriptor.
        let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd) };
        if let Some(errno) = failure {
            let _ = waitpid(child, None);
            return Err(errno.into());
        }
        Ok((child, pidfd))
    }

    /// Runs in the child, and returns only if it fails. `maps` are the lines for `uid_map` and `gid_map`.
    fn become_child(&self, maps: &[String; 2], arguments: &[*const libc::c_char]) -> nix::Result<()> {
        // Until it execs, this process holds the supervisor's end of `stderr` too, so it needs to be woken this way.
        set_pdeathsig(Signal::SIGCONT)?;
        let group = setsid()?;
        continue_when_unread(self.stdio[2], group)?;
        if let Some(entrance) = &self.cgroup {
            write(entrance, b"0")?;
        }
        // If the host runs out of memory between two samples, the kernel should choose the call.
        let _ = write_file(c"/proc/self/oom_score_adj", "1000");
        if self.guards_devices {
            make_devices_read_only(maps)?;
        }
        chdir(c"/")?;
        // SAFETY: the child has its own descriptors and signal actions. Both lists end with a null pointer.
        unsafe {
            for (number, file) in (0..).zip(self.stdio) {
                Errno::result(libc::dup2(file.as_raw_fd(), number))?;
            }
            Errno::result(libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            for file in self.inherited {
                Errno::result(libc::fcntl(file.as_raw_fd(), libc::F_SETFD, 0))?;
            }
            for signal in Signal::iterator() {
                libc::signal(signal as i32, libc::SIG_DFL);
            }
            SigSet::empty().thread_set_mask()?;
            Errno::result(libc::execve(arguments[0], arguments.as_ptr(), [std::ptr::null()].as_ptr())).map(drop)
        }
    }
}

/// Has the kernel send SIGCONT to a process group when a pipe loses its reader, as it does when the supervisor dies.
///
/// bubblewrap and the launcher end by themselves once the supervisor has gone, but not while somebody has them stopped.
/// SIGKILL would not do. Sent in this way it does not reach pid 1 of a namespace, and bubblewrap's child waits for ever
/// if its parent dies before releasing it.
fn continue_when_unread(pipe: BorrowedFd, group: Pid) -> nix::Result<()> {
    const F_SETSIG: i32 = 10;
    for (request, argument) in
        [(libc::F_SETOWN, -group.as_raw()), (F_SETSIG, libc::SIGCONT), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: each of these requests takes an integer.
        Errno::result(unsafe { libc::fcntl(pipe.as_raw_fd(), request, argument) })?;
    }
    Ok(())
}

/// Gives a command these descriptors, under these numbers.
pub(crate) fn pass_as(command: &mut tokio::process::Command, files: Vec<(i32, OwnedFd)>) -> io::Result<()> {
    let numbers: Vec<_> = files.iter().map(|(number, _)| *number).collect();
    let mut moved = Vec::new();
    for (number, mut file) in files {
        // While none has one of the numbers, placing one cannot overwrite another.
        while numbers.contains(&file.as_raw_fd()) {
            let next = nix::fcntl::fcntl(&file, nix::fcntl::F_DUPFD_CLOEXEC(file.as_raw_fd() + 1));
            // At the limit on open files the kernel says EINVAL.
            let next = next.map_err(|_| Errno::EMFILE)?;
            // SAFETY: the descriptor is new.
            file = unsafe { OwnedFd::from_raw_fd(next) };
        }
        moved.push((number, file));
    }
    // SAFETY: between fork and exec this only makes system calls.
    unsafe {
        command.pre_exec(move || {
            for (number, file) in &moved {
                Errno::result(libc::dup2(file.as_raw_fd(), *number))?;
            }
            Ok(())
        })
    };
    Ok(())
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

/// Where core dumps go to a socket, the kernel ignores the launcher's core limit. It still obeys this filter, which is
/// inherited across fork and exec. The filter belongs to the address space, which the child borrows, so it cannot be
/// set for the child alone.
fn leave_memory_out_of_core_dumps() -> io::Result<()> {
    match write_file(c"/proc/self/coredump_filter", "0") {
        // A kernel that makes no core dumps has no filter.
        Ok(_) | Err(Errno::ENOENT) => Ok(()),
        Err(_) if matches!(core_dumps_go_to_a_socket(), Ok(false)) => Ok(()),
        Err(errno) => Err(io::Error::other(format!(
            "core dumps may go to a socket here, and /proc/self/coredump_filter cannot be written ({errno})"
        ))),
    }
}

/// Linux 6.16 and later take a pattern that begins with `@` for the path of a socket.
pub(crate) fn core_dumps_go_to_a_socket() -> io::Result<bool> {
    Ok(std::fs::read("/proc/sys/kernel/core_pattern")?.starts_with(b"@"))
}

fn write_file(file: &CStr, text: &str) -> nix::Result<usize> {
    write(open(file, OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())?, text.as_bytes())
}
