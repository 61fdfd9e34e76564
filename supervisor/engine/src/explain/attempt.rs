//! From a system call's arguments to what it attempts.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::*;

use crate::task::Task;

/// What a system call does with a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    /// It opens the path with these flags.
    Open(i32),
    /// It only asks whether the path exists, or enters it.
    Look,
    Run,
    Make,
    Remove,
    /// The path is the new name of a rename, and may exist or not.
    Replace,
    Change,
    Connect,
}

impl Access {
    /// Whether it can change a file or a directory.
    pub fn writes(self) -> bool {
        match self {
            Self::Open(flags) => opens_to_write(flags),
            Self::Look | Self::Run | Self::Connect => false,
            Self::Make | Self::Remove | Self::Replace | Self::Change => true,
        }
    }
}

/// Whether these flags of `open` ask for reading.
pub(super) fn opens_to_read(flags: i32) -> bool {
    flags & O_ACCMODE != O_WRONLY
}

/// Whether these flags of `open` ask for writing, as truncating does.
pub(super) fn opens_to_write(flags: i32) -> bool {
    flags & O_ACCMODE != O_RDONLY || flags & O_TRUNC != 0
}

/// One thing that a system call attempts. A rename attempts two.
pub(super) enum Attempt {
    Path(PathAttempt),
    /// It connects to this internet address.
    Address(SocketAddr),
}

/// An attempt on a path.
pub(super) struct PathAttempt {
    /// This is absolute, which it need not have been in the call.
    pub path: PathBuf,
    pub was_absolute: bool,
    pub access: Access,
}

/// A call, the index of a path among its arguments, and the access.
///
/// Here an `Open` holds the index of the argument that has its flags or, if it is no index, the flags themselves.
type Shape = (i64, usize, Access);

/// The calls of every architecture. Where the path is not first, the argument before it is a directory's descriptor.
#[rustfmt::skip]
const CALLS: &[Shape] = &[
    (SYS_openat, 1, Access::Open(2)), (SYS_newfstatat, 1, Access::Look), (SYS_statx, 1, Access::Look),
    (SYS_faccessat, 1, Access::Look), (SYS_faccessat2, 1, Access::Look), (SYS_chdir, 0, Access::Look),
    (SYS_execve, 0, Access::Run), (SYS_execveat, 1, Access::Run), (SYS_mkdirat, 1, Access::Make),
    (SYS_mknodat, 1, Access::Make), (SYS_symlinkat, 2, Access::Make), (SYS_linkat, 3, Access::Make),
    (SYS_unlinkat, 1, Access::Remove), (SYS_renameat2, 1, Access::Remove), (SYS_renameat2, 3, Access::Replace),
    (RENAMEAT, 1, Access::Remove), (RENAMEAT, 3, Access::Replace), (SYS_truncate, 0, Access::Change),
    (SYS_fchmodat, 1, Access::Change), (SYS_utimensat, 1, Access::Change),
];
const RENAMEAT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// The calls that only x86-64 still has. Their paths are relative to the working directory.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const LEGACY: &[Shape] = &[
    (SYS_open, 0, Access::Open(1)), (SYS_creat, 0, Access::Open(O_WRONLY | O_CREAT)), (SYS_stat, 0, Access::Look),
    (SYS_lstat, 0, Access::Look), (SYS_access, 0, Access::Look), (SYS_mkdir, 0, Access::Make),
    (SYS_mknod, 0, Access::Make), (SYS_symlink, 1, Access::Make), (SYS_link, 1, Access::Make),
    (SYS_unlink, 0, Access::Remove), (SYS_rmdir, 0, Access::Remove), (SYS_rename, 0, Access::Remove),
    (SYS_rename, 1, Access::Replace), (SYS_chmod, 0, Access::Change),
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY: &[Shape] = &[];

/// Lists the system calls that seccomp allows, and that may still be denied.
pub(crate) fn observed_calls() -> Vec<i64> {
    let mut calls: BTreeSet<_> = CALLS.iter().chain(LEGACY).map(|(call, _, _)| *call).collect();
    calls.insert(SYS_connect);
    calls.into_iter().collect()
}

/// Reads what a task attempts with a system call. What cannot be read from its memory is left out.
pub(super) fn of_call(task: Task, call: i64, arguments: [u64; 6]) -> Vec<Attempt> {
    let mut attempts = Vec::new();
    for shape in CALLS.iter().chain(LEGACY) {
        let &(number, path_index, mut access) = shape;
        if number != call {
            continue;
        }
        if let Access::Open(flags_index) = access
            && let Some(flags) = arguments.get(flags_index as usize)
        {
            access = Access::Open(*flags as i32);
        }
        let has_directory = path_index > 0 && !LEGACY.contains(shape);
        let directory = if has_directory { arguments[path_index - 1] as i32 } else { AT_FDCWD };
        if let Some(name) = task.memory(arguments[path_index], PATH_MAX as usize) {
            attempts.extend(task.attempt_on(directory, &name, access));
        }
    }
    if call == SYS_connect {
        attempts.extend(task.connection(arguments[1], arguments[2]));
    }
    attempts
}

impl Task {
    /// Makes the attempt on a name that ends at its first zero byte, and may be relative to a directory's descriptor.
    fn attempt_on(self, directory: i32, name: &[u8], access: Access) -> Option<Attempt> {
        let name = name.split(|byte| *byte == 0).next()?;
        if name.is_empty() {
            return None;
        }
        let name = Path::new(OsStr::from_bytes(name));
        let was_absolute = name.is_absolute();
        let path = if was_absolute { name.to_owned() } else { self.path_of(directory)?.join(name) };
        Some(Attempt::Path(PathAttempt { path: path.components().collect(), was_absolute, access }))
    }

    /// Reads the `sockaddr` of a `connect`.
    fn connection(self, address: u64, length: u64) -> Option<Attempt> {
        let bytes = self.memory(address, (length as usize).min(size_of::<sockaddr_un>()))?;
        let (family, rest) = bytes.split_first_chunk()?;
        // An internet address follows its port, and in IPv6 four bytes of flow information too.
        let address = match c_int::from(u16::from_ne_bytes(*family)) {
            AF_UNIX => return self.attempt_on(AT_FDCWD, rest, Access::Connect),
            AF_INET => IpAddr::from(*rest.get(2..)?.first_chunk::<4>()?),
            AF_INET6 => IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?),
            _ => return None,
        };
        let port = u16::from_be_bytes(*rest.first_chunk()?);
        Some(Attempt::Address(SocketAddr::new(address.to_canonical(), port)))
    }
}
