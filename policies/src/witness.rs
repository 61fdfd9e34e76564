//! What a resolution saw of the host, so that a sandbox that was started ahead of time can be known to be current.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use touba_base::Stamp;
use touba_protocol::Rights;

use crate::view::{Node, View};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    Nothing,
    /// Only which file it is matters, and who may use it. An inode's number is soon reused, so this has its birth too.
    Identity(u64, u64, u32, Option<SystemTime>),
    Version(Stamp),
}

impl Seen {
    fn identity(stat: &Metadata) -> Self {
        Self::Identity(stat.dev(), stat.ino(), stat.mode(), stat.created().ok())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Witness(HashMap<OsString, Seen>);

thread_local! {
    /// Files are read all over discovery, which should not have to carry this along.
    static CURRENT: RefCell<Option<Witness>> = const { RefCell::new(None) };
}

/// A path that was looked up. A directory was only passed through.
pub(crate) fn passed(path: &Path, found: Option<&Metadata>) {
    let seen = found.map_or(Seen::Nothing, |stat| match stat.is_dir() {
        true => Seen::identity(stat),
        false => Seen::Version(stat.into()),
    });
    CURRENT.with_borrow_mut(|current| current.as_mut().map(|witness| *witness.0.entry(path.into()).or_insert(seen)));
}

/// A file or directory whose content is about to be read.
pub(crate) fn reading(path: &Path) {
    CURRENT.with_borrow_mut(|current| {
        let Some(witness) = current else { return };
        let seen = fs::symlink_metadata(path).map_or(Seen::Nothing, |stat| Seen::Version((&stat).into()));
        // Of two versions, the first is the one that proves a change.
        witness
            .0
            .entry(path.into())
            .and_modify(|known| {
                if let Seen::Identity(..) = known {
                    *known = seen
                }
            })
            .or_insert(seen);
    });
}

/// A file that is only written or mounted over, such as a log that grows with every call.
pub(crate) fn content_is_irrelevant(path: &Path, stat: &Metadata) {
    CURRENT
        .with_borrow_mut(|current| current.as_mut().map(|witness| witness.0.insert(path.into(), Seen::identity(stat))));
}

impl Witness {
    pub(crate) fn of<T>(work: impl FnOnce() -> T) -> (T, Self) {
        CURRENT.set(Some(Self::default()));
        (work(), CURRENT.take().unwrap_or_default())
    }

    pub(crate) fn add(&mut self, view: &View) {
        for (path, entry) in view.entries.iter() {
            if let Node::File(stamp) = &entry.node
                && entry.rights.contains(Rights::READ)
            {
                self.0.insert(path.into(), Seen::Version(*stamp));
            }
        }
    }

    /// Whether each version had stood long enough, when the resolution began, that any change alters its stamp.
    pub fn was_settled_by(&self, began: SystemTime) -> bool {
        self.0.values().all(|seen| !matches!(seen, Seen::Version(stamp) if !stamp.is_settled(began)))
    }

    pub fn is_current(&self) -> bool {
        self.0.iter().all(|(path, seen)| match (seen, fs::symlink_metadata(path).ok()) {
            (Seen::Nothing, now) => now.is_none(),
            (Seen::Identity(..), now) => now.is_some_and(|now| Seen::identity(&now) == *seen),
            (Seen::Version(then), now) => now.as_ref().map(Stamp::from) == Some(*then),
        })
    }
}
