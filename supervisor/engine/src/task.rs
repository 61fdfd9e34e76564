//! Looks at a thread of the handler's from outside. All that is read here may have changed by the time it is used.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// How often a path is opened again. A rename anywhere on the host makes the kernel unsure of a `..`.
const MAX_TRIES: usize = 16;

/// Gives the link in `/proc` that leads to a file which the supervisor has open.
pub(crate) fn link_to(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Gives the real path of such a file.
pub(crate) fn path_of_own(file: &impl AsRawFd) -> nix::Result<PathBuf> {
    nix::fcntl::readlink(&link_to(file)).map(Into::into)
}

/// A part of a task's `status` in `/proc`. Each set of signals has a bit for each.
pub(crate) struct TaskStatus {
    /// The id of its process.
    pub process: i32,
    /// How many seccomp filters it has.
    pub filters: u32,
    /// Whether it waits in such a way that a signal would wake it.
    pub is_asleep: bool,
    pub own_signals: u64,
    pub shared_signals: u64,
    pub blocked_signals: u64,
}

/// A thread of the handler's, by the supervisor's number for it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Task(pub i32);

impl Task {
    /// Gives the path of one of its files in `/proc`.
    pub fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// Gives the file name of the program that it runs.
    pub fn program(self) -> Option<String> {
        Some(self.file("exe").read_link().ok()?.file_name()?.to_string_lossy().into())
    }

    /// Whether it runs Python or Node.
    pub fn is_interpreter(self) -> bool {
        self.program().is_some_and(|name| name.starts_with("python") || name.starts_with("node"))
    }

    /// Reads as much of a range as is mapped. A read stops at the first piece that is not, so the pieces end with the
    /// pages.
    pub fn memory(self, address: u64, length: usize) -> Option<Vec<u8>> {
        const PAGE_BYTES: usize = 4096;
        let base = address as usize;
        let in_first_page = length.min(PAGE_BYTES - base % PAGE_BYTES);
        let pieces = [
            RemoteIoVec { base, len: in_first_page },
            RemoteIoVec { base: base.checked_add(in_first_page)?, len: length - in_first_page },
        ];
        let mut bytes = vec![0; length];
        let read = match process_vm_readv(Pid::from_raw(self.0), &mut [IoSliceMut::new(&mut bytes)], &pieces) {
            // Docker 20.10 denies that call, and not this slower way.
            Err(Errno::EPERM) => File::open(self.file("mem")).ok()?.read_at(&mut bytes, address).ok()?,
            read => read.ok()?,
        };
        bytes.truncate(read);
        Some(bytes)
    }

    /// Opens a path with `O_PATH`, beneath the task's own root, which no link can lead out of.
    pub fn open_in_root(self, path: &Path) -> nix::Result<File> {
        let root = open(&self.file("root"), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(resolve);
        for _ in 0..MAX_TRIES {
            match openat2(&root, path, how) {
                Err(Errno::EAGAIN) => {}
                opened => return opened.map(File::from),
            }
        }
        Err(Errno::EAGAIN)
    }

    /// Opens, with `O_PATH`, what a path means to the task. A relative one starts at a descriptor, or at `AT_FDCWD`.
    pub fn open_at(self, directory: RawFd, path: &Path) -> nix::Result<File> {
        // The C library and others name a file by way of a descriptor. Here, `self` would mean the supervisor.
        if let Ok(rest) = path.strip_prefix("/proc/self/fd") {
            let mut names = rest.iter();
            let number = names.next().and_then(|name| name.to_str()?.parse().ok()).ok_or(Errno::ENOENT)?;
            return self.open_at(number, names.as_path());
        }
        if path.is_absolute() {
            return self.open_in_root(path);
        }
        let mut whole = self.path_of(directory).ok_or(Errno::ENOENT)?;
        whole.extend(path);
        self.open_in_root(&whole)
    }

    /// Gives the path that one of its descriptors has in the sandbox, or for `AT_FDCWD` its working directory.
    pub fn path_of(self, descriptor: RawFd) -> Option<PathBuf> {
        let link = if descriptor == libc::AT_FDCWD { self.file("cwd") } else { self.file(&format!("fd/{descriptor}")) };
        link.read_link().ok().filter(|path| path.is_absolute())
    }

    /// Reads the path that a system call's argument points to.
    pub fn path_at(self, address: u64) -> Option<PathBuf> {
        let bytes = self.memory(address, libc::PATH_MAX as usize)?;
        Some(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes()).into())
    }

    /// Gives the other threads of its process.
    pub fn siblings(self) -> impl Iterator<Item = Self> {
        let entries = std::fs::read_dir(self.file("task")).into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Self);
        all.filter(move |task| *task != self)
    }

    /// Gives `None` if the task has gone.
    pub fn status(self) -> Option<TaskStatus> {
        // The first line has a name of the handler's choosing, in which the kernel escapes line breaks.
        let bytes = std::fs::read(self.file("status")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let signals = |name| u64::from_str_radix(field(name)?, 16).ok();
        Some(TaskStatus {
            process: field("Tgid:")?.parse().ok()?,
            filters: field("Seccomp_filters:")?.parse().ok()?,
            is_asleep: field("State:")?.starts_with('S'),
            own_signals: signals("SigPnd:")?,
            shared_signals: signals("ShdPnd:")?,
            blocked_signals: signals("SigBlk:")?,
        })
    }
}
