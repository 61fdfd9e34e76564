//! What a resolution saw of the host, so that a sandbox that was started ahead of time can be known to be current.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use touba_base::Stamp;

use crate::view::View;
use crate::view::tree::{Node, Origin, Restriction};

/// How much of one path the resolution depends on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Seen {
    /// A path was looked up, and nothing was there.
    Absent,
    /// Content was wanted at a path where nothing was, or had been when it was looked up.
    ReadAsAbsent,
    /// Only which file it is matters, and who may use it.
    Identity(Identity),
    /// A file was looked up. Its content is taken to matter, unless a stage says that it does not.
    LookedUp(Stamp),
    /// The content was used, so it matters whatever any stage says.
    Read(Stamp),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Identity {
    device: u64,
    inode: u64,
    mode: u32,
    /// An inode's number is soon reused, so its birth tells two files apart.
    created: Option<SystemTime>,
}

impl From<&Metadata> for Identity {
    fn from(stat: &Metadata) -> Self {
        Self { device: stat.dev(), inode: stat.ino(), mode: stat.mode(), created: stat.created().ok() }
    }
}

/// Each path that a resolution looked at, with what it found there.
#[derive(Clone, Debug, Default)]
pub struct ReadLog(pub(super) HashMap<OsString, Seen>);

impl ReadLog {
    /// Notes, as they are now, the paths that a launch of this view would mount, copy or cover.
    pub fn of_launch(view: &View) -> Self {
        let mut log = Self::default();
        for (path, entry) in view.tree.iter() {
            if entry.origin.is_none() && entry.restriction == Restriction::None {
                continue;
            }
            for above in path.ancestors().skip(1) {
                if log.0.contains_key(above.as_os_str()) {
                    break;
                }
                log.note_lookup(above, fs::symlink_metadata(above).ok().as_ref());
            }
            let may_be_a_copy =
                entry.is_locked || matches!(entry.node, Node::File(_)) && entry.origin != Some(Origin::Data);
            match fs::symlink_metadata(path) {
                Ok(stat) if !may_be_a_copy => log.ignore_content(path, &stat),
                found => log.note_lookup(path, found.ok().as_ref()),
            }
        }
        log
    }

    /// Notes a path that was looked up. A directory was only passed through, so what it holds does not matter.
    pub(super) fn note_lookup(&mut self, path: &Path, found: Option<&Metadata>) {
        let seen = match found {
            None => Seen::Absent,
            Some(stat) if stat.is_dir() => Seen::Identity(stat.into()),
            Some(stat) => Seen::LookedUp(stat.into()),
        };
        self.0.entry(path.into()).or_insert(seen);
    }

    /// Notes a file or directory whose content is about to be read.
    pub(super) fn note_read(&mut self, path: &Path) {
        let seen = match self.0.get(path.as_os_str()) {
            // Of two versions, the first is the one that proves a change.
            Some(Seen::ReadAsAbsent | Seen::Read(_)) => return,
            Some(Seen::Absent) => Seen::ReadAsAbsent,
            Some(Seen::LookedUp(stamp)) => Seen::Read(*stamp),
            Some(Seen::Identity(_)) | None => match fs::symlink_metadata(path) {
                Ok(stat) => Seen::Read(Stamp::from(&stat)),
                Err(_) => Seen::ReadAsAbsent,
            },
        };
        self.0.insert(path.into(), seen);
    }

    /// Notes that the handler will get this very version of a file.
    pub(super) fn note_version(&mut self, path: &Path, stamp: Stamp) {
        self.0.insert(path.into(), Seen::Read(stamp));
    }

    /// Forgets that a path was absent, because Touba itself has made it since.
    pub(super) fn note_made(&mut self, path: &Path) {
        if matches!(self.0.get(path.as_os_str()), Some(Seen::Absent | Seen::ReadAsAbsent)) {
            self.0.remove(path.as_os_str());
        }
    }

    /// Notes a file that is only written or mounted over, such as a log that grows with every call.
    pub(super) fn ignore_content(&mut self, path: &Path, stat: &Metadata) {
        if !matches!(self.0.get(path.as_os_str()), Some(Seen::Read(_) | Seen::ReadAsAbsent)) {
            self.0.insert(path.into(), Seen::Identity(stat.into()));
        }
    }

    /// Whether each version had stood long enough, when the resolution began, that any change alters its stamp.
    pub fn was_settled_by(&self, began: SystemTime) -> bool {
        self.0.values().all(|seen| match seen {
            Seen::LookedUp(stamp) | Seen::Read(stamp) => stamp.is_settled(began),
            Seen::Absent | Seen::ReadAsAbsent | Seen::Identity(_) => true,
        })
    }

    /// Whether the host still has all that the resolution saw.
    pub fn is_current(&self) -> bool {
        self.0.iter().all(|(path, seen)| match (seen, fs::symlink_metadata(path)) {
            (Seen::Absent | Seen::ReadAsAbsent, now) => now.is_err(),
            (_, Err(_)) => false,
            (Seen::Identity(then), Ok(now)) => Identity::from(&now) == *then,
            (Seen::LookedUp(then) | Seen::Read(then), Ok(now)) => Stamp::from(&now) == *then,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    /// Whether a log is still current after its one file has grown.
    fn survives_an_edit(note: impl Fn(&mut ReadLog, &Path, &Metadata)) -> bool {
        let folder = Folder::new();
        let file = folder.write("file", "a");
        let mut log = ReadLog::default();
        let stat = file.metadata().unwrap();
        log.note_lookup(&file, Some(&stat));
        note(&mut log, &file, &stat);
        assert!(log.is_current());
        folder.write("file", "ab");
        log.is_current()
    }

    #[test]
    fn content_that_was_read_matters_in_whichever_order_it_is_ignored() {
        assert!(!survives_an_edit(|_, _, _| {}));
        assert!(survives_an_edit(|log, file, stat| log.ignore_content(file, stat)));
        assert!(!survives_an_edit(|log, file, stat| {
            log.note_read(file);
            log.ignore_content(file, stat);
        }));
        assert!(!survives_an_edit(|log, file, stat| {
            log.ignore_content(file, stat);
            log.note_read(file);
        }));
    }

    #[test]
    fn a_directory_that_is_made_and_then_listed_is_never_taken_for_unchanged_once_it_is_filled() {
        for is_announced in [true, false] {
            let folder = Folder::new();
            let (directory, mut log) = (folder.path("hooks"), ReadLog::default());
            log.note_lookup(&directory, None);
            fs::create_dir(&directory).unwrap();
            fs::File::open(&directory).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
            if is_announced {
                log.note_made(&directory);
            }
            log.note_read(&directory);
            log.ignore_content(&directory, &directory.metadata().unwrap());
            assert_eq!(log.is_current(), is_announced);
            folder.write("hooks/new", "");
            assert!(!log.is_current());
        }
    }

    #[test]
    fn a_path_that_appears_is_a_change() {
        let folder = Folder::new();
        let mut log = ReadLog::default();
        log.note_lookup(&folder.path("later"), None);
        assert!(log.is_current());
        folder.write("later", "");
        assert!(!log.is_current());
    }
}
