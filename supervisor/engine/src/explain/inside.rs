//! Looks at a path as a task in the sandbox sees it.

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;
use nix::sys::statvfs::{FsFlags, fstatvfs};
use touba_mechanisms::Enforcement;
use touba_policies::Rights;
use touba_resolve::View;

use super::attempt::Task;

/// How often a path is opened again. A rename anywhere on the host makes the kernel unsure of a `..`.
const MAX_TRIES: usize = 16;

/// What a path leads to in the sandbox.
pub(super) struct Inside {
    /// The path without its links.
    pub real: PathBuf,
    pub stat: Metadata,
    /// What the rules and the mounts together allow there.
    pub rights: Rights,
}

impl Inside {
    /// Gives `None` if the task would find nothing at the path.
    pub fn find(view: &View, enforcement: &Enforcement, task: Task, path: &Path) -> Option<Self> {
        let file = open_in_root(task, path)?;
        let real = Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())).read_link().ok()?;
        let stat = file.metadata().ok()?;
        let is_mounted_read_only = fstatvfs(&file).ok()?.flags().contains(FsFlags::ST_RDONLY);
        let mut rights = enforcement.rights_at(&real);
        if view.hidden().any(|hidden| hidden == real) {
            rights = Rights::empty();
        } else if is_mounted_read_only && !stat.file_type().is_char_device() {
            rights.remove(Rights::WRITE);
        }
        Some(Self { real, stat, rights })
    }
}

/// Opens a path beneath a task's own root, which no link can lead out of.
fn open_in_root(task: Task, path: &Path) -> Option<File> {
    let root = open(&task.file("root"), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
    for _ in 0..MAX_TRIES {
        match openat2(&root, path, how) {
            Ok(file) => return Some(file.into()),
            Err(Errno::EAGAIN) => {}
            Err(_) => return None,
        }
    }
    None
}
