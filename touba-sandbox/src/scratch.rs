//! The scratch space: how much it holds, and how it is put back as a template left it.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::statvfs::statvfs;
use nix::sys::time::TimeSpec;

use crate::{procfs, sys};

/// The most that loading may leave there. All of it is compared after each call.
const MAX_BYTES: u64 = 4 << 20;
/// What the kernel spends on a file in a tmpfs, and the unit in which it charges extended attributes.
const INODE_BYTES: u64 = 1024;

pub fn path_of(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}

/// Gives the memory that the sandbox's own tmpfs takes. Without namespaces, it has none.
pub fn used_bytes(root: &CStr) -> u64 {
    let (true, Ok(space)) = (procfs::is_pid_1(), statvfs(root)) else { return 0 };
    let data_bytes = (space.blocks() - space.blocks_free()) * space.fragment_size();
    data_bytes + (space.files() - space.files_free()) * INODE_BYTES
}

/// All that was in the scratch space at one time.
pub struct Snapshot<'a> {
    root: &'a CStr,
    used_bytes: u64,
    /// What is mounted on the scratch space is not looked into, and has no content here.
    entries: BTreeMap<PathBuf, (Metadata, Option<Content>)>,
}

/// What a call could hide in an entry, beside its metadata: the length of its attributes' names, and a file's bytes.
type Content = (isize, Vec<u8>);

impl<'a> Snapshot<'a> {
    /// Gives `None` if the space holds too much, or something that cannot be compared.
    pub fn take(root: &'a CStr) -> Option<Self> {
        let used_bytes = used_bytes(root);
        if used_bytes > MAX_BYTES {
            return None;
        }
        let top = path_of(root).to_owned();
        let device = top.metadata().ok()?.dev();
        let mut room = MAX_BYTES;
        let mut entries = BTreeMap::new();
        let mut unvisited = vec![top];
        while let Some(path) = unvisited.pop() {
            let stat = path.symlink_metadata().ok()?;
            let mut content = None;
            if stat.dev() == device {
                // A sparse file is longer than the space that it takes.
                room = room.checked_sub(stat.len())?;
                unvisited.extend(children(&path, &stat)?);
                content = Some(read_content(&path, &stat)?);
            }
            entries.insert(path, (stat, content));
        }
        Some(Self { root, used_bytes, entries })
    }

    /// Removes what is new, and resets the times of the rest. Gives `None` if that does not undo every change.
    pub fn restore(&self) -> Option<()> {
        // With every mount in its place, none lies beneath anything that is removed below.
        if !self.entries.iter().all(|(path, (stat, content))| is_unchanged(path, stat, content)) {
            return None;
        }
        for (path, (stat, _)) in self.entries.iter().filter(|(_, (_, content))| content.is_some()) {
            for new in children(path, stat)?.iter().filter(|child| !self.entries.contains_key(*child)) {
                fs::remove_file(new).or_else(|_| fs::remove_dir_all(new)).ok()?;
            }
            let accessed = TimeSpec::new(stat.atime(), stat.atime_nsec());
            let modified = TimeSpec::new(stat.mtime(), stat.mtime_nsec());
            utimensat(AT_FDCWD, path, &accessed, &modified, UtimensatFlags::NoFollowSymlink).ok()?;
        }
        // A file without a name still takes space.
        if used_bytes(self.root) == self.used_bytes { Some(()) } else { None }
    }
}

/// Whether a path still leads to the very same entry, changed in nothing but its times and its children.
fn is_unchanged(path: &Path, then: &Metadata, content: &Option<Content>) -> bool {
    let Ok(now) = path.symlink_metadata() else { return false };
    let is_same_file = now.dev() == then.dev() && now.ino() == then.ino();
    let looks_alike = now.mode() == then.mode() && (now.is_dir() || now.len() == then.len());
    is_same_file && (content.is_none() || (looks_alike && read_content(path, &now) == *content))
}

/// Gives `None` for a FIFO or a socket, which can hold what cannot be looked at.
fn read_content(path: &Path, stat: &Metadata) -> Option<Content> {
    if !(stat.is_file() || stat.is_dir() || stat.is_symlink()) {
        return None;
    }
    // On a disk, a new link may get the inode number of one that was removed.
    let target = || fs::read_link(path).unwrap_or_default().into_os_string().into_encoded_bytes();
    let bytes = if stat.is_file() { fs::read(path).ok()? } else { target() };
    Some((path.with_nix_path(sys::attribute_bytes).ok()?, bytes))
}

/// Lists a directory. Anything else has no children.
fn children(path: &Path, stat: &Metadata) -> Option<Vec<PathBuf>> {
    if !stat.is_dir() {
        return Some(Vec::new());
    }
    fs::read_dir(path).ok()?.map(|entry| Some(entry.ok()?.path())).collect()
}
