//! Tells whether a file has changed, without reading it.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// What tells one version of a file from another without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub mode: u32,
    /// The mtime, in seconds and nanoseconds.
    pub modified: (i64, i64),
    /// The ctime, which unlike the mtime a handler cannot set.
    pub changed: (i64, i64),
}

impl Stamp {
    /// Whether any later change will show. A file that changed within one tick of its file system's clock can change
    /// again and keep its stamp.
    pub fn is_settled(&self, now: SystemTime) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let tick = Duration::from_millis(if nanoseconds == 0 { 2000 } else { 20 });
        UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds as u32) + tick < now
    }
}

impl<M: MetadataExt> From<&M> for Stamp {
    fn from(stat: &M) -> Self {
        let modified = (stat.mtime(), stat.mtime_nsec());
        let changed = (stat.ctime(), stat.ctime_nsec());
        Self { device: stat.dev(), inode: stat.ino(), size: stat.size(), mode: stat.mode(), modified, changed }
    }
}
