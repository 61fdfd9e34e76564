//! Looks at a path as a task in the sandbox sees it.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, fstatvfs};
use touba_mechanisms::Enforcement;
use touba_policies::Rights;
use touba_resolve::View;

use crate::task::Task;

/// What a path leads to in the sandbox.
pub(super) struct Inside {
    /// It is open with `O_PATH`.
    file: File,
    /// The path without its links.
    pub real: PathBuf,
    pub stat: Metadata,
    /// What the rules and the mounts together allow there.
    pub rights: Rights,
    /// Whether it lies in a directory of the host's that is shown whole.
    pub is_the_hosts: bool,
}

impl Inside {
    /// Gives `None` if the task would find nothing at the path.
    pub fn find(view: &View, enforcement: &Enforcement, task: Task, path: &Path) -> Option<Self> {
        let file = task.open_in_root(path).ok()?;
        let real = Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())).read_link().ok()?;
        let stat = file.metadata().ok()?;
        let is_mounted_read_only = fstatvfs(&file).ok()?.flags().contains(FsFlags::ST_RDONLY);
        let mut rights = enforcement.rights_at(&real);
        // Without mounts every path is there, but one that the view lacks counts as absent.
        if enforcement.is_without_namespaces() && rights.is_empty() {
            if view.tree.get(&real).is_none() && view.tree.beneath(&real).next().is_none() {
                return None;
            }
            rights = Rights::READABLE;
        }
        if view.hidden().any(|hidden| hidden == real) {
            rights = Rights::empty();
        } else if is_mounted_read_only && !stat.file_type().is_char_device() {
            rights.remove(Rights::WRITE);
        }
        Some(Self { file, is_the_hosts: view.tree.is_in_a_readable_tree(&real), real, stat, rights })
    }

    /// Gives the program on its `#!` line, if it is a script.
    pub fn interpreter(&self) -> Option<PathBuf> {
        if !self.stat.is_file() {
            return None;
        }
        let mut head = Vec::new();
        File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd())).ok()?.take(256).read_to_end(&mut head).ok()?;
        let word = head.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
        Some(PathBuf::from(OsStr::from_bytes(word))).filter(|path| path.is_absolute())
    }
}
