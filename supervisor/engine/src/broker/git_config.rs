//! Lets git rename, delete and track branches, although a repository's `config` is guarded.
//!
//! git writes `config.lock` and renames that over `config`, which fails on the guard's mount. If the broker's own copy
//! of the new text differs from the old only in harmless settings of branches, it writes that text itself.
//!
//! Any other rename goes on to meet the mounts and Landlock, exactly as if nobody had looked.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::statfs::{FUSE_SUPER_MAGIC, fstatfs};
use nix::unistd::{UnlinkatFlags, unlinkat};
use touba_base::files::open_exactly;
use touba_base::paths::parent;
use touba_workspace::guards::changes_only_branches;

use super::listener::Answer;
use crate::sys;
use crate::task::Task;

const LOCK: &str = "config.lock";
/// A longer file is left to the guard.
const MAX_BYTES: u64 = 1 << 20;
const LEASE_ATTEMPTS: usize = 200;

/// Answers a `rename`. `configs` are real paths.
pub(super) fn answer(listener: BorrowedFd, notice: &libc::seccomp_notif, configs: &[PathBuf]) -> Answer {
    let Some(change) = Change::asked_for(notice, configs) else { return Answer::Continue };
    // Had the task been killed, its id could be a host process's by now.
    if !changes_only_branches(&change.old, &change.new) || !sys::is_notice_pending(listener, notice.id) {
        return Answer::Fail(libc::EBUSY);
    }
    if sets_the_hooks_path(Task(notice.pid as i32)) {
        return Answer::Fail(libc::EBUSY);
    }
    match change.make() {
        Ok(()) => Answer::Done,
        Err(error) => Answer::Fail(error.raw_os_error().unwrap_or(libc::EIO)),
    }
}

/// Husky sets this to what it is already, at each `npm install`. If that succeeds, it goes on to rewrite its guarded
/// hooks, and crashes. If that fails, it gives up quietly.
fn sets_the_hooks_path(task: Task) -> bool {
    let arguments = std::fs::read(task.file("cmdline")).unwrap_or_default();
    arguments.split(|byte| *byte == 0).any(|word| word == b"core.hooksPath")
}

/// A new text for a guarded `config`.
struct Change {
    /// The repository's directory, in the sandbox.
    directory: File,
    /// The file on the host, where it is not read-only. It is locked.
    config: File,
    old: Vec<u8>,
    new: Vec<u8>,
}

impl Change {
    /// Gives `None` unless the call renames `config.lock` over one of the `configs`.
    fn asked_for(notice: &libc::seccomp_notif, configs: &[PathBuf]) -> Option<Self> {
        let task = Task(notice.pid as i32);
        let [a, b, c, d, ..] = notice.data.args;
        let here = libc::AT_FDCWD;
        let (from, to) =
            if cfg!(target_arch = "x86_64") { ((here, a), (here, b)) } else { ((a as i32, b), (c as i32, d)) };
        let target = task.path_at(to.1).filter(|path| path.ends_with("config"))?;
        if from.0 != to.0 || task.path_at(from.1)? != target.with_file_name(LOCK) {
            return None;
        }
        let directory = task.open_at(to.0, parent(&target)).ok()?;
        let path = by_descriptor(&directory).read_link().ok()?.join("config");
        if !configs.contains(&path) {
            return None;
        }
        let config = File::from(open_exactly(&path, OFlag::O_RDWR | OFlag::O_NONBLOCK).ok()?);
        let (outside, inside) = (config.metadata().ok()?, task.open_in_root(&path).ok()?.metadata().ok()?);
        if (outside.dev(), outside.ino()) != (inside.dev(), inside.ino()) {
            return None;
        }
        // `config.lock` keeps out the host's git, but not a second request of the handler's. This lock is never waited
        // for, since the handler can take it too.
        config.try_lock().ok()?;
        let lock = task.open_in_root(&path.with_file_name(LOCK)).ok()?;
        Some(Self { old: read(&config)?, new: read(&lock)?, directory, config })
    }

    /// Writes in place, since to replace the file would lift the guard of every sandbox that has it mounted.
    fn make(self) -> io::Result<()> {
        self.shut_out_readers()?;
        // If Touba is killed before it has cut the file short, no piece of the old text is left at its end.
        let mut padded = self.new.clone();
        padded.resize(self.new.len().max(self.old.len()), b'\n');
        if let Err(error) = self.config.write_all_at(&padded, 0) {
            self.config.write_all_at(&self.old, 0)?;
            self.config.set_len(self.old.len() as u64)?;
            return Err(error);
        }
        self.config.set_len(self.new.len() as u64)?;
        Ok(unlinkat(&self.directory, LOCK, UnlinkatFlags::NoRemoveDir)?)
    }

    /// git reads in blocks, and takes no lock. One that got a block of the old text and a block of the new could find
    /// the value of a branch's setting after `hooksPath = `. So the file is written only while nobody else has it open.
    fn shut_out_readers(&self) -> io::Result<()> {
        // FUSE grants a lease, although its server may have other readers.
        if fstatfs(&self.config)?.filesystem_type() == FUSE_SUPER_MAGIC {
            return Err(Errno::EBUSY.into());
        }
        for _ in 0..LEASE_ATTEMPTS {
            match sys::take_write_lease(self.config.as_fd()) {
                Ok(()) => return Ok(()),
                Err(Errno::EAGAIN) => std::thread::sleep(Duration::from_millis(1)),
                Err(_) => break,
            }
        }
        Err(Errno::EBUSY.into())
    }
}

fn by_descriptor(file: &File) -> PathBuf {
    Path::new("/proc/self/fd").join(file.as_raw_fd().to_string())
}

/// Reads a regular file, which may have been opened with `O_PATH`.
fn read(file: &File) -> Option<Vec<u8>> {
    if !file.metadata().ok()?.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    let length = File::open(by_descriptor(file)).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    if length as u64 == MAX_BYTES { None } else { Some(bytes) }
}
