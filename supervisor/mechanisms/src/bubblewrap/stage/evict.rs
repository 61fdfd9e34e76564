//! Keeps the cache of staged trees within its bounds.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use touba_base::files::{open_directory, open_file};

/// Past either bound, the trees that were used longest ago are removed.
const MAX_TREES: usize = 64;
pub(super) const MAX_BYTES: u64 = 2 << 30;

/// Begins the name of a tree that is being made or removed.
pub(super) const DRAFT_PREFIX: &str = "draft-";
/// A draft is unlocked for an instant after it is made, so a younger one is left alone.
const MIN_DRAFT_AGE: Duration = Duration::from_secs(10);

/// Removes the trees that are past a bound, and the drafts of supervisors that were killed.
pub(super) fn evict(trees: &Path, index: &Path) {
    let mut homes: Vec<_> =
        paths_in(trees).filter_map(|home| Some((home.metadata().ok()?.modified().ok()?, home))).collect();
    homes.sort();
    let (mut total_bytes, mut count) = (0, 0);
    for (last_used, home) in homes.iter().rev() {
        let size = size_of(home);
        total_bytes += size.unwrap_or(0);
        let is_draft = home.file_name().is_some_and(|name| name.as_bytes().starts_with(DRAFT_PREFIX.as_bytes()));
        if !is_draft {
            count += 1;
        }
        let must_go = if is_draft || size.is_none() {
            !last_used.elapsed().is_ok_and(|age| age < MIN_DRAFT_AGE)
        } else {
            count > MAX_TREES || total_bytes > MAX_BYTES
        };
        if must_go {
            remove_unused(home);
        }
    }
    for link in paths_in(index) {
        if fs::read_link(&link).is_ok_and(|digest| !trees.join(digest).exists()) {
            let _ = fs::remove_file(link);
        }
    }
}

/// Removes a tree, unless a call holds its lock.
pub(super) fn remove_unused(home: &Path) {
    let Ok(lock) = open_directory(home) else { return };
    if lock.try_lock().is_err() {
        return;
    }
    let Ok(inode) = lock.metadata().map(|stat| stat.ino()) else { return };
    // It is moved aside first, so that a new tree can take the name while this one is being emptied.
    let aside = home.with_file_name(format!("{DRAFT_PREFIX}removed-{inode}"));
    if home.metadata().is_ok_and(|stat| stat.ino() == inode) && fs::rename(home, &aside).is_ok() {
        let _ = fs::remove_dir_all(aside);
    }
}

fn paths_in(directory: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Gives `None` for a tree that is not complete.
fn size_of(home: &Path) -> Option<u64> {
    open_file(home.join("size")).and_then(io::read_to_string).ok()?.parse().ok()
}
