//! Stands in for mounts and a pid namespace, for a handler that shares the host's.
//!
//! | Module | Serves | Enforces |
//! | --- | --- | --- |
//! | `opening` | what a mount would have shown, such as `/etc/passwd`, and the system's libraries. The next four are its parts | no: Landlock does |
//! | `listings` | directories that show only the view's names | no |
//! | `proc_files` | the call's own entries in `/proc` | no |
//! | `shared_memory` | a private `/dev/shm` | no |
//! | `terminals` | private terminals | no |
//! | `looking` | `stat` and `access`, which agree with `open` | no |
//! | `metadata` | `chmod`, `chown` and times | that only what may be written is changed |
//! | `watches` | inotify | that only what may be read is watched |
//! | `processes` | signals, priorities and new groups | that only the call's own processes are reached |
//!
//! The guard is outside the handler's Landlock domain, so whatever it opens for the handler is a right that it gives.

mod listings;
mod looking;
mod metadata;
mod opening;
mod proc_files;
mod processes;
mod shared_memory;
mod terminals;
mod watches;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use touba_mechanisms::Enforcement;
use touba_resolve::View;

use self::listings::Listings;
use self::processes::Family;
use self::terminals::Terminals;
use self::watches::Watches;
use super::listener::Answer;
use crate::own_directory::Scratch;
use crate::sys;
use crate::task::Task;

/// Guards the host from one sandbox.
pub(crate) struct HostGuard {
    /// The guard's thread may outlast the call. So it never holds the whole spec, which keeps the call's files in place.
    view: Arc<View>,
    enforcement: Enforcement,
    family: Family,
    listings: Listings,
    terminals: Terminals,
    watches: Watches,
}

impl HostGuard {
    pub fn new(view: Arc<View>, scratch: &Scratch, launcher: Pid) -> Self {
        Self {
            view,
            enforcement: scratch.enforcement.clone(),
            family: Family { launcher, link: None },
            listings: Listings::beneath(&scratch.directory),
            terminals: Terminals::default(),
            watches: Watches::default(),
        }
    }

    /// Gets the thread ready that is to answer. `link` is the broker's socket, whose other end the launcher has.
    pub(super) fn begin(&mut self, link: OwnedFd) -> nix::Result<()> {
        self.family.link = Some(link);
        // A root supervisor must not lend the handler its right to change any file.
        sys::drop_effective_capabilities()
    }

    /// Answers a call that the filter refers here.
    pub(super) fn answer(&mut self, listener: BorrowedFd, notice: &libc::seccomp_notif) -> Answer {
        let call = Call { listener, notice, task: Task(notice.pid as i32) };
        let answer = match call.number() {
            libc::SYS_openat => self.open(&call, 1),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => self.open(&call, 0),
            _ if let Some((path_index, follows)) = looking::read_call(&call) => self.look(&call, path_index, follows),
            number if shared_memory::takes(number) => shared_memory::change_names(&call, &self.enforcement),
            number if watches::takes(number) => self.watches.answer(&call, &self.enforcement),
            number if processes::takes(number) => self.family.answer(&call),
            _ => metadata::change(&call, &self.enforcement),
        };
        answer.unwrap_or_else(|errno| Answer::Fail(errno as i32))
    }
}

/// A system call that waits for its answer.
struct Call<'a> {
    listener: BorrowedFd<'a>,
    notice: &'a libc::seccomp_notif,
    task: Task,
}

impl Call<'_> {
    fn number(&self) -> i64 {
        self.notice.data.nr.into()
    }

    fn pointer(&self, index: usize) -> u64 {
        self.notice.data.args[index]
    }

    fn int(&self, index: usize) -> i32 {
        self.notice.data.args[index] as i32
    }

    fn path(&self, index: usize) -> nix::Result<PathBuf> {
        self.task.path_at(self.pointer(index)).ok_or(Errno::EFAULT)
    }

    /// Gives the id of the caller's process.
    fn process(&self) -> nix::Result<i32> {
        Ok(self.task.status().ok_or(Errno::ESRCH)?.process)
    }

    /// Had the task been killed, all that was read under its id could be a host process's.
    fn check_it_waits(&self) -> nix::Result<()> {
        if sys::is_notice_pending(self.listener, self.notice.id) { Ok(()) } else { Err(Errno::ESRCH) }
    }

    /// Opens, with `O_PATH`, the very file that a descriptor of the caller's has, or for `AT_FDCWD` its directory.
    fn descriptor(&self, number: RawFd) -> nix::Result<OwnedFd> {
        let link =
            if number == libc::AT_FDCWD { self.task.file("cwd") } else { self.task.file(&format!("fd/{number}")) };
        open(&link, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).map_err(|_| Errno::EBADF)
    }

    /// Opens, with `O_PATH`, what a path means to the caller. A link of `/proc` is not followed, since it would be
    /// followed with the supervisor's rights.
    fn resolve(&self, directory: RawFd, path: &Path, follows: bool) -> nix::Result<OwnedFd> {
        // The C library names a file in this way.
        if let Ok(rest) = path.strip_prefix("/proc/self/fd")
            && let Some(number) = rest.iter().next().and_then(|name| name.to_str()?.parse().ok())
        {
            let beneath: PathBuf = rest.iter().skip(1).collect();
            return if beneath.as_os_str().is_empty() {
                self.descriptor(number)
            } else {
                self.resolve(number, &beneath, follows)
            };
        }
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC | if follows { OFlag::empty() } else { OFlag::O_NOFOLLOW };
        let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
        if path.is_absolute() {
            openat2(nix::fcntl::AT_FDCWD, path, how)
        } else {
            openat2(self.descriptor(directory)?, path, how)
        }
    }

    /// Answers with a copy of a file, and gives the number that this has there.
    fn send(&self, file: impl AsFd, flags: OFlag) -> nix::Result<RawFd> {
        sys::answer_with_descriptor(self.listener, self.notice.id, file.as_fd(), flags.contains(OFlag::O_CLOEXEC))
    }
}
