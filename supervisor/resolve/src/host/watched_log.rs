//! Spares a pool from looking at thousands of files of code before each call.
//!
//! An event decides nothing. It only says which part of the log to compare with the host again. Whatever is not code,
//! or cannot be watched, is compared every time.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use nix::sys::inotify::WatchDescriptor;

use super::read_log::{ReadLog, Seen};
use super::system::is_installed;
use super::watcher::Watcher;
use crate::view::View;

/// A log of fewer paths is quickly compared as a whole.
const MANY: usize = 300;

/// A [`ReadLog`] that is quick to compare with the host, however long it is.
pub struct WatchedLog {
    unwatched: ReadLog,
    /// Each part has the paths that its watch hears of.
    parts: Vec<(WatchDescriptor, ReadLog)>,
    /// The watcher's time when all parts were last found to be current. It is `None` once one is not.
    current_at: Mutex<Option<u64>>,
}

impl WatchedLog {
    pub fn new(log: ReadLog, view: &View) -> Self {
        let is_code = |path: &Path| is_installed(path) || view.tree.get(path).is_some_and(|entry| entry.is_code);
        Self::watching(log, is_code)
    }

    fn watching(log: ReadLog, is_code: impl Fn(&Path) -> bool) -> Self {
        let now = if log.0.len() < MANY { None } else { Watcher::lock().map(|mut watcher| watcher.catch_up()) };
        let Some(now) = now else { return Self { unwatched: log, parts: Vec::new(), current_at: Some(0).into() } };
        let mounts = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
        let mount_points: HashSet<_> = mounts.split(u8::is_ascii_whitespace).collect();
        // A file that is mounted here is written by another name.
        let is_mounted = |name: &[u8]| mount_points.contains(&*as_in_the_table(name));
        let mut unwatched = ReadLog::default();
        let mut parts: HashMap<&Path, Option<(WatchDescriptor, ReadLog)>> = HashMap::new();
        for (name, seen) in &log.0 {
            let path = Path::new(name);
            let places = if is_code(path) && !is_mounted(name.as_encoded_bytes()) {
                places_to_watch(&log, path, *seen)
            } else {
                Vec::new()
            };
            let mut is_watched = !places.is_empty();
            for place in places {
                match parts.entry(place).or_insert_with(|| Some((Watcher::lock()?.add(place)?, ReadLog::default()))) {
                    Some((_, part)) => drop(part.0.insert(name.clone(), *seen)),
                    None => is_watched = false,
                }
            }
            if !is_watched {
                unwatched.0.insert(name.clone(), *seen);
            }
        }
        // No watch has heard of what changed before it was added.
        let current_at = log.is_current().then_some(now).into();
        Self { unwatched, parts: parts.into_values().flatten().collect(), current_at }
    }

    /// Whether the host still has all that the resolution saw.
    pub fn is_current(&self) -> bool {
        let Ok(mut current_at) = self.current_at.lock() else { return false };
        if !self.parts.is_empty() {
            *current_at = current_at.and_then(|then| self.check_parts(then));
        }
        current_at.is_some() && self.unwatched.is_current()
    }

    /// Gives the time now, if each part that may have changed since `then` is still current.
    fn check_parts(&self, then: u64) -> Option<u64> {
        let mut watcher = Watcher::lock()?;
        let now = watcher.catch_up();
        let is_current =
            |(watch, part): &(_, ReadLog)| !watcher.may_have_changed_since(*watch, then) || part.is_current();
        (now == then || self.parts.iter().all(is_current)).then_some(now)
    }
}

impl Drop for WatchedLog {
    fn drop(&mut self) {
        for (watch, _) in &self.parts {
            if let Some(mut watcher) = Watcher::lock() {
                watcher.remove(*watch);
            }
        }
    }
}

/// Spells a path as the table of mounts does.
fn as_in_the_table(path: &[u8]) -> Vec<u8> {
    let spell = |byte: &u8| if b" \t\n\\".contains(byte) { format!("\\{byte:03o}").into_bytes() } else { vec![*byte] };
    path.iter().flat_map(spell).collect()
}

/// Gives the files whose watches together hear of each change of a path. There are none unless the log also tells
/// whether its directory is still the same.
fn places_to_watch<'a>(log: &ReadLog, path: &'a Path, seen: Seen) -> Vec<&'a Path> {
    let is_a_directory = |path: &Path| path.symlink_metadata().is_ok_and(|stat| stat.is_dir());
    let Some(directory) = path.parent().filter(|it| log.0.contains_key(it.as_os_str()) && is_a_directory(it)) else {
        return Vec::new();
    };
    // A directory's watch hears neither of a file that is written by another of its names, nor of its subdirectories' entries.
    let has_content = matches!(seen, Seen::Read(_) | Seen::LookedUp(_));
    let needs_its_own = has_content && path.symlink_metadata().is_ok_and(|stat| stat.is_dir() || stat.nlink() > 1);
    if needs_its_own { vec![directory, path] } else { vec![directory] }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::HostReader;
    use crate::testing::Folder;

    /// Gives the log of many files and one listed directory, nearly all of which are watched.
    fn watched(folder: &Folder) -> WatchedLog {
        let reader = HostReader::with_log();
        for number in 0..MANY {
            folder.write(&format!("code/{}/{number}.py", number % 3), "old");
        }
        fs::hard_link(folder.path("code/1/1.py"), folder.path("elsewhere")).unwrap();
        fs::File::open(folder.path("code/2")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        for number in 0..MANY {
            reader.follow(&folder.path(&format!("code/{}/{number}.py", number % 3))).unwrap();
        }
        assert!(reader.follow(&folder.path("code/0/absent.py")).is_err());
        reader.list(&folder.path("code/2")).unwrap();
        let log = WatchedLog::watching(reader.into_log().unwrap(), |path| path.starts_with(folder.path("code")));
        assert!(log.unwatched.0.len() < 20 && log.is_current());
        log
    }

    #[test]
    fn each_kind_of_change_is_noticed_and_stays_noticed() {
        let changes: [fn(&Folder); 7] = [
            |folder| drop(folder.write("code/0/0.py", "newer")),
            |folder| drop(folder.write("elsewhere", "newer")),
            |folder| drop(folder.write("code/0/absent.py", "")),
            |folder| drop(folder.write("code/2/listed.py", "")),
            |folder| fs::remove_file(folder.path("code/0/3.py")).unwrap(),
            |folder| fs::rename(folder.path("code/1"), folder.path("moved")).unwrap(),
            |folder| fs::rename(folder.write("draft", "old"), folder.path("code/1/4.py")).unwrap(),
        ];
        for (number, change) in changes.iter().enumerate() {
            let folder = Folder::new();
            let log = watched(&folder);
            change(&folder);
            assert!(!log.is_current() && !log.is_current(), "{number}");
        }
    }

    #[test]
    fn a_file_that_the_log_does_not_have_changes_nothing() {
        let folder = Folder::new();
        let log = watched(&folder);
        folder.write("code/0/output.txt", "");
        assert!(log.is_current());
    }
}
