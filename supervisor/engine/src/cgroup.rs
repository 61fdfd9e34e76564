//! A cgroup for each call, where this account has been delegated a part of cgroup v2.
//!
//! A cgroup that holds processes cannot pass controllers to children, so the call's goes beside the supervisor's.
//! That would free it from whatever binds the supervisor's own, so it is done only within a delegation.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use nix::unistd::{AccessFlags, access, geteuid};
use touba_policies::Bounds;

use crate::sys;

const MOUNT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "touba-call-";
/// bubblewrap and the launcher.
const HELPER_TASKS: u64 = 2;

/// Where calls' cgroups can be made, if anywhere.
pub(crate) fn delegated() -> Option<PathBuf> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(MOUNT).join(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
    // Only the root of the hierarchy may hold both processes and controllers for its children.
    if is_usable(&own) {
        return Some(own);
    }
    let parent = own.parent().filter(|parent| parent.starts_with(MOUNT) && is_usable(parent))?;
    // Root can write every cgroup, so there it takes the mark that systemd puts on a delegated one.
    let is_delegated = match geteuid().is_root() {
        true => [c"trusted.delegate", c"user.delegate"].iter().any(|name| sys::has_attribute(parent, name)),
        false => parent.metadata().ok()?.uid() == geteuid().as_raw(),
    };
    let is_bounded = |file| fs::read(own.join(file)).is_ok_and(|limit| !limit.starts_with(b"max"));
    (is_delegated && !["memory.max", "memory.high", "cpu.max"].into_iter().any(is_bounded)).then(|| parent.to_owned())
}

fn is_usable(directory: &Path) -> bool {
    let controllers = fs::read_to_string(directory.join("cgroup.subtree_control")).unwrap_or_default();
    ["memory", "pids"].iter().all(|wanted| controllers.split_whitespace().any(|name| name == *wanted))
        && [directory, &directory.join("cgroup.procs")].iter().all(|path| access(*path, AccessFlags::W_OK).is_ok())
}

/// Removed when dropped, which works once its processes are gone.
pub(crate) struct Cgroup {
    directory: PathBuf,
    /// Tells other supervisors that this one is in use, although it may be empty.
    _lock: File,
}

impl Cgroup {
    pub fn create(parent: &Path, bounds: &Bounds) -> io::Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        // Holding the parent's lock, nobody can see a new cgroup before it has its own.
        let turn = File::open(parent)?;
        turn.lock()?;
        sweep(parent);
        let directory =
            parent.join(format!("{PREFIX}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&directory)?;
        let cgroup = Self { _lock: File::open(&directory)?, directory };
        cgroup._lock.lock()?;
        drop(turn);

        cgroup.set("memory.max", bounds.memory_bytes)?;
        cgroup.set("memory.oom.group", 1)?;
        cgroup.set("pids.max", bounds.tasks + HELPER_TASKS)?;
        // Absent where the kernel does not account for swap.
        if cgroup.directory.join("memory.swap.max").exists() {
            cgroup.set("memory.swap.max", 0)?;
        }
        Ok(cgroup)
    }

    fn set(&self, file: &str, value: u64) -> io::Result<()> {
        fs::write(self.directory.join(file), value.to_string())
    }

    /// A process joins by writing `0` to this.
    pub fn entrance(&self) -> io::Result<OwnedFd> {
        Ok(File::options().write(true).open(self.directory.join("cgroup.procs"))?.into())
    }

    /// The CPU time and peak memory of a call that the kernel ended at its memory limit.
    pub fn usage_if_killed(&self) -> Option<(u64, u64)> {
        let number = |file: &str, key: &str| -> Option<u64> {
            fs::read_to_string(self.directory.join(file))
                .ok()?
                .lines()
                .find_map(|line| line.strip_prefix(key)?.parse().ok())
        };
        number("memory.events", "oom_kill ").filter(|kills| *kills > 0)?;
        Some((number("cpu.stat", "usage_usec ").unwrap_or(0) / 1000, number("memory.peak", "").unwrap_or(0)))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.directory);
    }
}

/// Removes the empty cgroups of supervisors that were killed.
fn sweep(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
        if File::open(entry.path()).is_ok_and(|lock| lock.try_lock().is_ok()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
