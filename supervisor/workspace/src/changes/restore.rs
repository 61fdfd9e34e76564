//! Makes paths what they are to be. Each file is replaced in one step, and no link is followed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, RenameFlags, openat, renameat, renameat2};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, fchownat, mkfifoat, symlinkat, syncfs, unlinkat};
use touba_base::paths::parent;

use super::node::{Edit, Node, is_same};
use super::store::Store;
use super::tree::{Tree, has_gone, lacks};
use crate::guards::set_mode;

/// Up to this many paths are synced one by one. For more it is quicker to sync their file system.
const FEW: usize = 32;

/// Why a path is not as it was to be.
pub(super) enum Setback {
    /// A directory that was to go holds something else.
    NotEmpty,
    /// Somebody has changed it just now.
    Changed,
    Failed(io::Error),
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::DirectoryNotEmpty => Self::NotEmpty,
            ErrorKind::AlreadyExists => Self::Changed,
            _ if has_gone(&error) => Self::Changed,
            _ => Self::Failed(error),
        }
    }
}

impl From<Errno> for Setback {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}

/// Carries out edits, each from what its path is now to what it is to be. They come with each directory before what it
/// holds. Call [`Self::clear_the_way`], then [`Self::put`] for each, and then [`Self::finish`].
pub(super) struct Restorer<'a> {
    tree: &'a Tree,
    store: &'a Store,
    /// The name under which a file is written before it gets its own.
    draft: String,
    /// Whether a file gets its old mtime. Without that, build tools see that it has changed.
    pub keeps_times: bool,
    pub setbacks: BTreeMap<PathBuf, Setback>,
}

impl<'a> Restorer<'a> {
    pub fn new(tree: &'a Tree, store: &'a Store, number: i64) -> Self {
        Self { tree, store, draft: format!(".touba-draft-{number:x}"), keeps_times: false, setbacks: BTreeMap::new() }
    }

    /// Opens directories to their owner, removes what is to go, and makes the directories that are missing.
    pub fn clear_the_way(&mut self, edits: &[Edit]) {
        for Edit { path, before, .. } in edits {
            if let Some(directory) = before.filter(|node| node.is_directory() && lacks(node, 0o700)) {
                let _ = self.tree.directory(path).and_then(|held| set_mode(&held, directory.permissions() | 0o700));
            }
        }
        for edit in edits.iter().rev().filter(must_go) {
            self.attempt(&edit.path, |this| this.remove(edit));
        }
        for edit in edits.iter().filter(|edit| edit.after.is_some_and(|after| after.is_directory())) {
            if !edit.before.is_some_and(|before| before.is_directory()) {
                self.attempt(&edit.path, |this| this.make_directory(edit));
            }
        }
    }

    /// Renames paths that are not among the edits, each from the first to the second.
    pub fn rename(&mut self, moves: &[&(PathBuf, PathBuf)], edits: &[Edit]) {
        for (from, to) in moves {
            self.attempt(to, |this| {
                let (source, destination) = (this.tree.directory(parent(from))?, this.tree.directory(parent(to))?);
                Ok(rename_anew(&source, name_of(from), &destination, name_of(to))?)
            });
        }
        // Those may have been the last things in a directory.
        for edit in edits.iter().rev().filter(must_go) {
            if !moves.is_empty() && matches!(self.setbacks.get(&edit.path), Some(Setback::NotEmpty)) {
                self.setbacks.remove(&edit.path);
                self.attempt(&edit.path, |this| this.remove(edit));
            }
        }
    }

    /// Puts a file, a link or a FIFO in its place. It does nothing for any other edit.
    pub fn put(&mut self, edit: &Edit) {
        let Some(after) = edit.after.filter(|after| !after.is_directory()) else { return };
        let before = edit.before.filter(|before| !before.is_directory());
        self.attempt(&edit.path, |this| match before {
            Some(before)
                if is_same(Some(Node { mode: after.mode, ..before }), Some(after)) && before.kind() == after.kind() =>
            {
                this.adjust(&edit.path, &before, &after)
            }
            Some(before) if after.omission().is_some() => this.adjust(&edit.path, &before, &after),
            _ => this.replace(&edit.path, before, &after),
        });
    }

    /// Gives each directory its mode, the deepest first.
    pub fn finish(&mut self, edits: &[Edit]) {
        for Edit { path, before, after } in edits.iter().rev() {
            // One that had to stay gets back the mode that it had.
            let wanted = if self.setbacks.contains_key(path) { before } else { after };
            let Some(wanted) = wanted.filter(Node::is_directory) else { continue };
            let set = self.tree.directory(path).and_then(|held| {
                let has_it = held.metadata()?.mode() & 0o7777 == wanted.permissions();
                if has_it { Ok(()) } else { set_mode(&held, wanted.permissions()) }
            });
            self.attempt(path, |_| Ok(set?));
        }
    }

    /// Puts what has been done on the disk, as far as the modes allow that.
    pub fn sync(&self, edits: &[Edit]) {
        let open = |path: &Path| self.tree.open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY);
        let mut devices = Vec::new();
        for edit in edits {
            let Ok(directory) = open(parent(&edit.path)) else { continue };
            if edits.len() <= FEW {
                if edit.after.is_some_and(|after| after.kind() == libc::S_IFREG) {
                    let _ = open(&edit.path).and_then(|file| file.sync_all());
                }
                let _ = directory.sync_all();
            } else if let Ok(device) = directory.metadata().map(|stat| stat.dev())
                && !devices.contains(&device)
            {
                devices.push(device);
                let _ = syncfs(&directory);
            }
        }
    }

    /// Removes the drafts that an attempt which was killed may have left.
    pub fn remove_drafts(&self, edits: &[Edit]) {
        for directory in edits.iter().flat_map(|edit| self.tree.directory(parent(&edit.path))) {
            let _ = unlinkat(&directory, self.draft.as_str(), UnlinkatFlags::NoRemoveDir);
        }
    }

    /// Nothing more is tried at a path that has had a setback.
    fn attempt(&mut self, path: &Path, work: impl FnOnce(&Self) -> Result<(), Setback>) {
        if !self.setbacks.contains_key(path)
            && let Err(setback) = work(self)
        {
            self.setbacks.insert(path.into(), setback);
        }
    }

    /// Opens a path with `O_PATH`, provided that it is still the file that was seen there.
    fn hold(&self, path: &Path, seen: &Node) -> Result<File, Setback> {
        let held = self.tree.open(path, OFlag::O_PATH)?;
        let now = Node::of(&held.metadata()?);
        let is_it = if seen.is_directory() { now.is_directory() } else { now.is_the_file(seen) };
        if is_it { Ok(held) } else { Err(Setback::Changed) }
    }

    fn remove(&self, Edit { path, before, .. }: &Edit) -> Result<(), Setback> {
        let Some(before) = before else { return Ok(()) };
        let directory = self.tree.directory(parent(path))?;
        self.hold(path, before)?;
        let kind = if before.is_directory() { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
        Ok(unlinkat(&directory, name_of(path), kind)?)
    }

    fn make_directory(&self, Edit { path, after, .. }: &Edit) -> Result<(), Setback> {
        match mkdirat(self.tree.directory(parent(path))?, name_of(path), Mode::S_IRWXU) {
            // It may be a placeholder. Anything but a directory fails in the next step.
            Ok(()) | Err(Errno::EEXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        let made = self.tree.directory(path)?;
        if let Some(after) = after {
            give_to_its_owner(&made, after);
            // The umask may have taken some of these bits.
            set_mode(&made, after.permissions() | 0o700)?;
        }
        Ok(())
    }

    /// Changes the mode of a file that keeps its bytes.
    fn adjust(&self, path: &Path, before: &Node, after: &Node) -> Result<(), Setback> {
        let held = self.hold(path, before)?;
        if before.kind() != libc::S_IFLNK && held.metadata()?.mode() != after.mode {
            set_mode(&held, after.permissions())?;
        }
        Ok(())
    }

    fn replace(&self, path: &Path, before: Option<Node>, after: &Node) -> Result<(), Setback> {
        let (directory, draft) = (self.tree.directory(parent(path))?, OsStr::new(&self.draft));
        let done = self.write_draft(&directory, &parent(path).join(draft), after).and_then(|()| match before {
            Some(before) => {
                self.hold(path, &before)?;
                Ok(renameat(&directory, draft, &directory, name_of(path))?)
            }
            None => Ok(rename_anew(&directory, draft, &directory, name_of(path))?),
        });
        if done.is_err() {
            let _ = unlinkat(&directory, draft, UnlinkatFlags::NoRemoveDir);
        }
        done
    }

    fn write_draft(&self, directory: &File, path: &Path, node: &Node) -> Result<(), Setback> {
        let draft = name_of(path);
        match (node.kind(), node.digest()) {
            (libc::S_IFREG, Some(digest)) => {
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
                let mut file = File::from(openat(directory, draft, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
                self.store.copy_out(digest, &mut file)?;
                // Under another owner, these bits would give other rights.
                let special = if give_to_its_owner(&file, node) { 0 } else { libc::S_ISUID | libc::S_ISGID };
                file.set_permissions(Permissions::from_mode(node.permissions() & !special))?;
                if self.keeps_times {
                    file.set_modified(UNIX_EPOCH + Duration::from_nanos(node.modified.max(0) as u64))?;
                }
            }
            (libc::S_IFLNK, Some(digest)) => {
                let mut target = Vec::new();
                self.store.copy_out(digest, &mut target)?;
                symlinkat(OsStr::from_bytes(&target), directory, draft)?;
                give_to_its_owner(&self.hold_draft(path, node)?, node);
            }
            (libc::S_IFIFO, _) => {
                mkfifoat(directory, draft, Mode::S_IRUSR | Mode::S_IWUSR)?;
                let held = self.hold_draft(path, node)?;
                give_to_its_owner(&held, node);
                set_mode(&held, node.permissions())?;
            }
            _ => return Err(Setback::Failed(ErrorKind::Unsupported.into())),
        }
        Ok(())
    }

    fn hold_draft(&self, path: &Path, node: &Node) -> Result<File, Setback> {
        let held = self.tree.open(path, OFlag::O_PATH)?;
        if Node::of(&held.metadata()?).kind() == node.kind() { Ok(held) } else { Err(Setback::Changed) }
    }
}

fn must_go(edit: &&Edit) -> bool {
    match (edit.before, edit.after) {
        (Some(before), Some(after)) => before.is_directory() != after.is_directory(),
        (before, _) => before.is_some(),
    }
}

/// Whether [`Restorer`] can make such a thing. A socket is of use only to the program that bound it.
pub(super) fn can_be_made(node: &Node) -> bool {
    matches!(node.kind(), libc::S_IFREG | libc::S_IFLNK | libc::S_IFDIR | libc::S_IFIFO) && node.omission().is_none()
}

fn name_of(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

/// Says whether the file has its old owner and group now. Only root can give it any.
fn give_to_its_owner(file: &File, node: &Node) -> bool {
    file.metadata().is_ok_and(|stat| (stat.uid(), stat.gid()) == (node.user, node.group))
        || fchownat(file, "", Some(node.user.into()), Some(node.group.into()), AtFlags::AT_EMPTY_PATH).is_ok()
}

/// Renames to a name that is free.
fn rename_anew(source: &File, from: &OsStr, destination: &File, to: &OsStr) -> nix::Result<()> {
    match renameat2(source, from, destination, to, RenameFlags::RENAME_NOREPLACE) {
        // Network file systems take no flags.
        Err(Errno::EINVAL) if nix::sys::stat::fstatat(destination, to, AtFlags::AT_SYMLINK_NOFOLLOW).is_err() => {
            renameat(source, from, destination, to)
        }
        renamed => renamed,
    }
}
