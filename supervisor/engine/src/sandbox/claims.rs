//! Keeps running calls from swapping a mount point while bubblewrap uses it.
//!
//! Before 0.12, bubblewrap follows links when it makes a mount point, and can so be led to create files anywhere on
//! the host (CVE-2026-87766). The points at risk are those inside a host directory. Any running call that may write
//! above one could replace it with a link, whichever supervisor started that call.
//!
//! Calls find each other through read locks on bytes of the directories themselves, which need no shared state and
//! vanish with their owner. A call marks each directory that it may write for as long as it runs, and each directory
//! above a mount point until it has mounted. Both mark first and look second, so at least one sees the other.
//!
//! The byte stands for the mount points beneath that directory. Calls that agree on them do not conflict: each has
//! them mounted, and so cannot rename them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::unistd::{AccessFlags, access};
use tokio::time::{Instant, sleep};
use touba_base::byte_lock::{self, MOUNTING, RANGE_LENGTH, WRITING};
use touba_base::files::open_exactly;
use touba_base::paths::is_own;
use touba_base::{Problem, RefusalCode, Result};
use touba_mechanisms::bubblewrap::Mount;
use touba_policies::Rights;
use touba_resolve::View;

use crate::Engine;

const FIRST_SAFE_BWRAP: [u32; 3] = [0, 12, 0];
const PATIENCE: Duration = Duration::from_secs(5);

/// Directories, each with the byte that stands for the mount points beneath it.
type Directories = BTreeMap<PathBuf, i64>;

/// One call's marks.
pub(crate) struct Claims {
    written: Directories,
    above_mounts: Directories,
    writing: Vec<OwnedFd>,
    mounting: Vec<OwnedFd>,
}

impl Claims {
    pub fn new(mounts: &[Mount]) -> Self {
        let points: Vec<_> = mounts.iter().filter_map(nested_point).collect();
        let writable: Vec<_> = mounts.iter().filter_map(writable_directory).collect();
        Self::of(&points, &writable)
    }

    /// Makes the marks of a call that mounts nothing. It could still swap another call's mount point.
    pub fn without_mounts(view: &View) -> Self {
        let written = view.shown().filter(|shown| shown.rights.contains(Rights::WRITE) && shown.path.is_dir());
        Self::of(&[], &written.map(|shown| shown.path).collect::<Vec<_>>())
    }

    fn of(points: &[&Path], writable: &[&Path]) -> Self {
        let with_byte = |directory: &Path| {
            let mut hasher = DefaultHasher::new();
            writable.iter().any(|root| directory.starts_with(root)).hash(&mut hasher);
            for point in points.iter().filter_map(|point| point.strip_prefix(directory).ok()) {
                point.hash(&mut hasher);
            }
            (directory.to_owned(), (hasher.finish() % RANGE_LENGTH as u64) as i64)
        };
        let above: BTreeSet<_> = points.iter().flat_map(|point| point.ancestors().skip(1)).collect();
        Self {
            written: writable.iter().copied().map(with_byte).collect(),
            above_mounts: above.into_iter().filter(|directory| caller_may_write(directory)).map(with_byte).collect(),
            writing: Vec::new(),
            mounting: Vec::new(),
        }
    }

    /// Takes the marks, and waits for any call that is in the way. Only a call under an older bubblewrap is refused
    /// in the end. Any other goes on after [`PATIENCE`], or a handler could hold up every call with a lock.
    pub async fn take(&mut self, engine: &Engine) -> Result<()> {
        let is_exposed =
            || engine.bwrap.is_some() && engine.bwrap_version().is_none_or(|version| version < FIRST_SAFE_BWRAP);
        let limit = Instant::now() + PATIENCE;
        loop {
            let mut conflict = mark(&self.written, WRITING, MOUNTING, &mut self.writing);
            // Mounting takes milliseconds, and later calls will see these marks and keep away.
            while conflict.is_some() && Instant::now() < limit {
                sleep(Duration::from_millis(1)).await;
                conflict = mark(&self.written, WRITING, MOUNTING, &mut Vec::new());
            }
            if conflict.is_none() {
                conflict = mark(&self.above_mounts, MOUNTING, WRITING, &mut self.mounting);
                if conflict.is_some() {
                    self.mounting.clear();
                }
            }
            match conflict {
                Some(directory) if is_exposed() && Instant::now() >= limit => return Err(busy(directory)),
                Some(_) if is_exposed() => self.writing.clear(),
                _ => return Ok(()),
            }
            // Two calls that each saw the other must not retry in step.
            sleep(Duration::from_millis(5 + u64::from(limit.duration_since(Instant::now()).subsec_nanos() % 20))).await;
        }
    }

    pub fn mounting_is_done(&mut self) {
        self.above_mounts.clear();
        self.mounting.clear();
    }

    /// A handler that is stopped swaps nothing. It takes its marks again before it goes on.
    pub fn release(&mut self) {
        self.writing.clear();
    }
}

/// Marks each directory in one range. Gives the first that another call has marked differently in the other.
fn mark<'a>(directories: &'a Directories, own: i64, other: i64, held: &mut Vec<OwnedFd>) -> Option<&'a Path> {
    let mut conflict = None;
    for (directory, byte) in directories {
        // What the caller cannot open, no other call of the caller's has marked.
        let Ok(file) = open_exactly(directory, OFlag::O_RDONLY | OFlag::O_DIRECTORY) else { continue };
        let is_marked = byte_lock::lock(&file, own + byte).is_ok();
        let is_taken_below = byte_lock::is_locked(&file, other, *byte);
        let is_taken_above = byte_lock::is_locked(&file, other + byte + 1, RANGE_LENGTH - byte - 1);
        if !is_marked || is_taken_below || is_taken_above {
            conflict = conflict.or(Some(directory.as_path()));
        }
        held.push(file);
    }
    conflict
}

/// The system's directories are left out, where any handler could take a lock and hold up every other call.
fn caller_may_write(directory: &Path) -> bool {
    is_own(directory) || access(directory, AccessFlags::W_OK).is_ok()
}

fn nested_point(mount: &Mount) -> Option<&Path> {
    match mount {
        Mount::Bind { path, nested: true, .. } | Mount::Stage { path, nested: true, .. } => Some(path),
        Mount::Empty { path, nested: true } => Some(path),
        Mount::Blank { path } if !path.starts_with("/proc") => Some(path),
        _ => None,
    }
}

fn writable_directory(mount: &Mount) -> Option<&Path> {
    match mount {
        Mount::Bind { path, writable: true, .. } if path.is_dir() => Some(path),
        _ => None,
    }
}

fn busy(directory: &Path) -> Problem {
    let message = format!(
        "another call is using {} under a different policy, and bubblewrap before 0.12 cannot safely mount inside a \
         directory that a running call may write",
        directory.display()
    );
    RefusalCode::UnsupportedPolicy.because(message, "Wait for that call to end, or install bubblewrap 0.12 or later.")
}
