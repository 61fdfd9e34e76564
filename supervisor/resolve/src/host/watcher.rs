//! Hears from the kernel which files have changed. One inotify instance serves the whole process, since an account may
//! have only 128.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::statfs::statfs;

/// The file systems on which every change goes through this kernel: ext4, XFS, btrfs, F2FS, ZFS, tmpfs and overlayfs.
const LOCAL: [u32; 7] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];
/// Touba takes at most one in this many of the watches that the account may have. Editors need them too.
const SHARE: usize = 8;
const CHANGES: AddWatchFlags = AddWatchFlags::IN_ALL_EVENTS
    .difference(AddWatchFlags::IN_ACCESS.union(AddWatchFlags::IN_OPEN).union(AddWatchFlags::IN_CLOSE_NOWRITE));

/// Times are counts of the events that have been heard.
pub(super) struct Watcher {
    inotify: Inotify,
    /// This becomes urgent when anything is mounted or unmounted, of which inotify says nothing.
    mounts: File,
    most_watches: usize,
    watches: HashMap<WatchDescriptor, Watch>,
    now: u64,
    /// When anything at all may last have changed unheard.
    in_doubt_at: u64,
}

#[derive(Default)]
struct Watch {
    users: usize,
    changed_at: u64,
}

impl Watcher {
    /// Gives `None` if this process cannot have one.
    pub fn lock() -> Option<MutexGuard<'static, Self>> {
        static SHARED: LazyLock<Option<Mutex<Watcher>>> = LazyLock::new(|| Watcher::new().map(Mutex::new));
        SHARED.as_ref()?.lock().ok()
    }

    fn new() -> Option<Self> {
        let limit: usize = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?.trim().parse().ok()?;
        Some(Self {
            inotify: Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok()?,
            mounts: File::open("/proc/self/mountinfo").ok()?,
            most_watches: limit / SHARE,
            watches: HashMap::new(),
            now: 0,
            in_doubt_at: 0,
        })
    }

    /// Watches a file, or a directory with its entries. Gives `None` if a change could go unheard.
    pub fn add(&mut self, path: &Path) -> Option<WatchDescriptor> {
        if self.watches.len() >= self.most_watches || !LOCAL.contains(&(statfs(path).ok()?.filesystem_type().0 as u32))
        {
            return None;
        }
        let watch = self.inotify.add_watch(path, CHANGES | AddWatchFlags::IN_DONT_FOLLOW).ok()?;
        self.watches.entry(watch).or_default().users += 1;
        Some(watch)
    }

    pub fn remove(&mut self, watch: WatchDescriptor) {
        let Some(known) = self.watches.get_mut(&watch) else { return };
        known.users -= 1;
        if known.users == 0 {
            self.watches.remove(&watch);
            let _ = self.inotify.rm_watch(watch);
        }
    }

    /// Takes in all that has happened, and gives the time. The kernel queues an event before the change returns.
    pub fn catch_up(&mut self) -> u64 {
        let mut is_in_doubt =
            poll(&mut [PollFd::new(self.mounts.as_fd(), PollFlags::POLLPRI)], PollTimeout::ZERO) != Ok(0);
        // A writer that never rests must not keep this from returning.
        let mut reads_left = 1000;
        loop {
            let events = match self.inotify.read_events() {
                Ok(events) if reads_left > 0 => events,
                other => {
                    is_in_doubt |= other.err() != Some(nix::Error::EAGAIN);
                    break;
                }
            };
            reads_left -= 1;
            for event in events {
                self.now += 1;
                is_in_doubt |= event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW);
                if let Some(watch) = self.watches.get_mut(&event.wd) {
                    watch.changed_at = self.now;
                }
            }
        }
        if is_in_doubt {
            self.now += 1;
            self.in_doubt_at = self.now;
        }
        self.now
    }

    pub fn may_have_changed_since(&self, watch: WatchDescriptor, then: u64) -> bool {
        self.in_doubt_at > then || self.watches.get(&watch).is_none_or(|watch| watch.changed_at > then)
    }
}
