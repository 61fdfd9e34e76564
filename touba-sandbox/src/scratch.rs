//! Puts the scratch space back as a template left it, or says that it cannot.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use crate::{meter, sys};

/// What loading may leave there. All of it is compared after each call.
const MAX_BYTES: u64 = 4 << 20;

pub struct Snapshot<'a> {
    root: &'a CStr,
    used_bytes: u64,
    entries: BTreeMap<PathBuf, (Metadata, Option<Content>)>,
}

/// The length of the names of its attributes, and a file's bytes. What is mounted on the scratch space has none.
type Content = (isize, Vec<u8>);

impl<'a> Snapshot<'a> {
    pub fn take(root: &'a CStr) -> Option<Self> {
        let used_bytes = Some(meter::used_bytes(root)).filter(|bytes| *bytes <= MAX_BYTES)?;
        let (mut entries, mut paths) = (BTreeMap::new(), vec![PathBuf::from(OsStr::from_bytes(root.to_bytes()))]);
        let (device, mut room) = (paths[0].metadata().ok()?.dev(), MAX_BYTES);
        while let Some(path) = paths.pop() {
            let stat = path.symlink_metadata().ok()?;
            let mut kept = None;
            if stat.dev() == device {
                // A sparse file is longer than the space that it takes.
                room = room.checked_sub(stat.len())?;
                paths.extend(inside(&path, &stat)?);
                kept = Some(content(&path, &stat)?);
            }
            entries.insert(path, (stat, kept));
        }
        Some(Self { root, used_bytes, entries })
    }

    pub fn restore(&self) -> Option<()> {
        // With every mount in its place, none lies beneath anything that is removed below.
        for (path, (then, kept)) in &self.entries {
            let now = path.symlink_metadata().ok().filter(|now| (now.dev(), now.ino()) == (then.dev(), then.ino()))?;
            let is_alike = || now.mode() == then.mode() && (now.is_dir() || now.len() == then.len());
            (kept.is_none() || is_alike() && content(path, &now) == *kept).then_some(())?;
        }
        for (path, (then, _)) in self.entries.iter().filter(|(_, (_, kept))| kept.is_some()) {
            for new in inside(path, then)?.iter().filter(|inner| !self.entries.contains_key(*inner)) {
                fs::remove_file(new).or_else(|_| fs::remove_dir_all(new)).ok()?;
            }
            let times = [(then.atime(), then.atime_nsec()), (then.mtime(), then.mtime_nsec())];
            let [accessed, modified] = times.map(|(seconds, rest)| TimeSpec::new(seconds, rest));
            utimensat(AT_FDCWD, path, &accessed, &modified, UtimensatFlags::NoFollowSymlink).ok()?;
        }
        // A file without a name still takes space.
        (meter::used_bytes(self.root) == self.used_bytes).then_some(())
    }
}

fn inside(path: &Path, stat: &Metadata) -> Option<Vec<PathBuf>> {
    match stat.is_dir() {
        true => fs::read_dir(path).ok()?.map(|entry| Some(entry.ok()?.path())).collect(),
        false => Some(Vec::new()),
    }
}

/// A FIFO or a socket can hold what cannot be looked at, and so has no content to compare.
fn content(path: &Path, stat: &Metadata) -> Option<Content> {
    let bytes =
        if stat.is_file() { fs::read(path).ok()? } else { (stat.is_dir() || stat.is_symlink()).then(Vec::new)? };
    Some((path.with_nix_path(sys::attribute_bytes).ok()?, bytes))
}
