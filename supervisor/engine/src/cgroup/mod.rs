//! A cgroup for each call, where a part of cgroup v2 has been delegated to the supervisor.
//!
//! A cgroup that holds processes cannot pass controllers to children, so the call's goes beside the supervisor's own,
//! in their common parent. Two things have to be true for that, and without them the call is sampled:
//!
//! - The parent is delegated, which [`delegated`] decides. systemd is the single writer of every other cgroup, and to
//!   be beside a unit is to be outside it. Ownership proves nothing: a user owns all that their user manager makes.
//! - The supervisor's own cgroup binds nothing that the call would escape. [`Cgroup::create`] checks this for each call.

mod delegation;
mod escape;

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use touba_mechanisms::StartMode;
use touba_policies::Bounds;

pub(crate) use self::delegation::delegated;
use self::delegation::{lists_controllers, own_cgroup};
use self::escape::check_nothing_is_escaped;
use crate::outcome::Usage;

const PREFIX: &str = "touba-call-";

/// The cgroup of one call. It is removed when this is dropped, which works once its processes are gone.
pub(crate) struct Cgroup {
    directory: PathBuf,
    /// Tells other supervisors that this one is in use, although it may be empty.
    _lock: File,
    /// How many of its processes the kernel had killed for memory when that was last asked.
    known_kills: AtomicU64,
}

impl Cgroup {
    /// Makes a call's cgroup in `parent`, which [`delegated`] gave. Fails if the call would escape a limit there.
    pub fn create(parent: &Path, bounds: &Bounds, mode: StartMode, has_bubblewrap: bool) -> io::Result<Self> {
        let cgroup = Self::without_limits(parent)?;
        cgroup.set("memory.max", bounds.memory_bytes)?;
        // A template is to outlive its fork. That has all of its memory and more, so the kernel chooses the fork.
        cgroup.set("memory.oom.group", u64::from(mode != StartMode::Forking))?;
        // The launcher and bubblewrap are in the cgroup too.
        cgroup.set("pids.max", bounds.tasks + 1 + u64::from(has_bubblewrap))?;
        // Absent where the kernel does not account for swap.
        if cgroup.directory.join("memory.swap.max").exists() {
            cgroup.set("memory.swap.max", 0)?;
        }
        Ok(cgroup)
    }

    /// Makes the cgroup and checks it, but sets nothing in it.
    pub fn without_limits(parent: &Path) -> io::Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        // A supervisor that runs for long may be moved, or given a limit, between two calls.
        let own = own_cgroup().ok_or_else(|| io::Error::other("Touba's own cgroup cannot be found"))?;
        let is_beside_own = own.parent() == Some(parent);
        if !is_beside_own && own != parent {
            return Err(io::Error::other(format!("Touba has been moved to {}", own.display())));
        }
        // systemd offers a delegated unit its controllers, and leaves turning them on to the unit.
        if !lists_controllers(parent, "cgroup.subtree_control") {
            fs::write(parent.join("cgroup.subtree_control"), "+memory +pids")?;
        }

        // Holding the parent's lock, nobody can see a new cgroup before it has its own.
        let turn = File::open(parent)?;
        turn.lock()?;
        sweep(parent);
        let directory =
            parent.join(format!("{PREFIX}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&directory)?;
        let cgroup = Self { _lock: File::open(&directory)?, directory, known_kills: 0.into() };
        cgroup._lock.lock()?;
        drop(turn);

        if is_beside_own {
            check_nothing_is_escaped(&own, &cgroup.directory)?;
        }
        Ok(cgroup)
    }

    fn set(&self, file: &str, value: u64) -> io::Result<()> {
        fs::write(self.directory.join(file), value.to_string())
    }

    /// Opens the file to which a process writes `0` to join the cgroup.
    pub fn entrance(&self) -> io::Result<OwnedFd> {
        Ok(File::options().write(true).open(self.directory.join("cgroup.procs"))?.into())
    }

    /// Gives what the call used, if the kernel has killed at its memory limit since this was last asked.
    pub fn usage_if_killed(&self) -> Option<Usage> {
        let kills = self.number("memory.events", "oom_kill ")?;
        if self.known_kills.swap(kills, Ordering::Relaxed) == kills {
            return None;
        }
        Some(Usage {
            cpu_ms: self.number("cpu.stat", "usage_usec ").unwrap_or(0) / 1000,
            peak_memory_bytes: self.number("memory.peak", "").unwrap_or(0),
        })
    }

    /// Reads the number that follows `key` on a line of one of the cgroup's files.
    fn number(&self, file: &str, key: &str) -> Option<u64> {
        let text = fs::read_to_string(self.directory.join(file)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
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
