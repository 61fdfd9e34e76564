//! What a resolution saw of the host, so that a sandbox that was started ahead of time can be known to be current.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::path::Path;
use std::time::SystemTime;

use crate::view::{Node, Origin, Stamp, View};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    Nothing,
    /// Only which file it is matters, and who may use it.
    Identity(u64, u64, u32),
    Version(Stamp),
}

impl Seen {
    fn identity(stamp: &Stamp) -> Self {
        Self::Identity(stamp.device, stamp.inode, stamp.mode)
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
        true => Seen::identity(&stat.into()),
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

/// A file that is only mounted over, such as a log that grows with every call.
pub(crate) fn content_is_irrelevant(path: &Path, stat: &Metadata) {
    CURRENT.with_borrow_mut(|current| {
        current.as_mut().map(|witness| witness.0.insert(path.into(), Seen::identity(&stat.into())))
    });
}

impl Witness {
    pub(crate) fn of<T>(work: impl FnOnce() -> T) -> (T, Self) {
        CURRENT.set(Some(Self::default()));
        (work(), CURRENT.take().unwrap_or_default())
    }

    /// A file that the handler writes changes with every call, and is the host's own inside.
    pub(crate) fn add(&mut self, view: &View) {
        for (path, entry) in view.entries.iter() {
            match &entry.node {
                Node::File(stamp)
                    if entry.origin == Some(Origin::Data) && !entry.is_code && entry.rights != crate::view::READ =>
                {
                    self.0.insert(path.into(), Seen::identity(stamp));
                }
                Node::File(stamp) => drop(self.0.insert(path.into(), Seen::Version(*stamp))),
                _ => {}
            }
        }
    }

    /// Whether each version had stood long enough, when the resolution began, that any change alters its stamp.
    pub fn was_settled_by(&self, began: SystemTime) -> bool {
        self.0.values().all(|seen| !matches!(seen, Seen::Version(stamp) if !stamp.is_settled(began)))
    }

    pub fn is_current(&self) -> bool {
        self.0.iter().all(|(path, seen)| match (seen, fs::symlink_metadata(path).ok().as_ref().map(Stamp::from)) {
            (Seen::Nothing, now) => now.is_none(),
            (Seen::Identity(..), now) => now.is_some_and(|now| Seen::identity(&now) == *seen),
            (Seen::Version(then), now) => now == Some(*then),
        })
    }
}
