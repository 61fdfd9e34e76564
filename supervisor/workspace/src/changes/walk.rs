//! Walks a scope, and finds the paths that are not as the store knows them. It reads no file.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use touba_base::{Problem, Result, WorkspaceCode};

use super::left_out::LeftOut;
use super::node::{Content, Node, Omission};
use super::parallel::gather;
use super::progress::Progress;
use super::tree::{LiftedModes, MAX_PATH_BYTES, has_gone};
use crate::guards::may_be_a_placeholder;

/// About what a path takes in memory and in the store, beside its own length.
const ENTRY_BYTES: i64 = 200;

/// What the last scan saw, by path.
pub(super) type KnownPaths = HashMap<OsString, Known>;

pub(super) struct Known {
    pub node: Node,
    /// Whether this walk has come across the path.
    pub is_seen: AtomicBool,
}

impl Known {
    /// Notes that its path exists, and gives what was known of it.
    fn see(&self) -> &Node {
        self.is_seen.store(true, Relaxed);
        &self.node
    }

    pub fn is_a_listed_directory(&self) -> bool {
        self.node.is_directory() && self.node.omission() == Some(Omission::Listed)
    }
}

/// Which files are read again, although their times say that nothing has happened to them.
#[derive(Clone, Copy)]
pub(super) enum Doubt {
    None,
    /// Those for which there was no room so far.
    Unkept,
    /// Those that a command which began at this time may have written through a shared mapping, which can leave the
    /// times alone. On a disk its first write shows. In memory not even that need show.
    MappedSince(i64),
}

pub(super) struct Walk<'a> {
    pub rules: &'a LeftOut<'a>,
    pub known: &'a KnownPaths,
    pub doubt: Doubt,
    pub modes: &'a LiftedModes<'a>,
    /// How much more the paths that are new may take. A command can make millions.
    pub room_for_paths: AtomicI64,
    pub progress: &'a Progress,
}

/// What a walk has found.
#[derive(Default)]
pub(super) struct Survey {
    /// A file that is to be read is marked as having had no room.
    pub differing: Vec<(PathBuf, Node)>,
    /// The directories that were not looked into.
    pub unlisted: Vec<(PathBuf, Node)>,
    /// Those of which some new names were passed over, for lack of room.
    pub crowded: Vec<(PathBuf, Node)>,
    /// The size of the files that are as they were, and that the store has.
    pub kept_bytes: u64,
    /// The directories that are still to be listed.
    pending: Vec<(PathBuf, Node)>,
    failure: Option<Problem>,
}

impl Walk<'_> {
    pub fn run(&self) -> Result<Survey> {
        let mut all = Survey::default();
        for root in self.rules.scope.roots() {
            match self.rules.tree.stat(root) {
                Ok(Some(stat)) => {
                    let known = self.known.get(root.as_os_str());
                    self.visit(root.into(), &stat, known, self.is_in_memory(root), &mut all);
                }
                Ok(None) => {}
                Err(error) => return Err(unreadable(root, &error)),
            }
        }
        while !all.pending.is_empty() {
            let level = std::mem::take(&mut all.pending);
            for part in gather(&level, |(path, node), part| self.enter(path, *node, part)) {
                self.progress.add_found(part.differing.len());
                all.differing.extend(part.differing);
                all.unlisted.extend(part.unlisted);
                all.crowded.extend(part.crowded);
                all.kept_bytes += part.kept_bytes;
                all.pending.extend(part.pending);
                part.failure.map_or(Ok(()), Err)?;
            }
            self.progress.check()?;
        }
        Ok(all)
    }

    fn visit(&self, path: PathBuf, stat: &Metadata, known: Option<&Known>, is_in_memory: bool, survey: &mut Survey) {
        let mut node = Node::of(stat);
        if !stat.is_dir() {
            return self.visit_file(path, stat, known, is_in_memory, survey);
        }
        if stat.mode() & libc::S_ISVTX != 0 && may_be_a_placeholder(&path) {
            if self.holds_only_placeholders(&path, 0) {
                return;
            }
            node.mode &= !libc::S_ISVTX;
        }
        if self.rules.scope.is_exact {
            self.modes.lift(&path, &Node::of(stat), 0o100);
            let content = self.known_directory(&path).map_or(Content::None, |known| known.content);
            self.compare_directory(&path, Node { content, ..node }, survey);
        } else {
            survey.pending.push((path, node));
        }
    }

    fn visit_file(
        &self,
        path: PathBuf,
        stat: &Metadata,
        known: Option<&Known>,
        is_in_memory: bool,
        survey: &mut Survey,
    ) {
        let node = Node::of(stat);
        let known = known.map(Known::see).filter(|known| known.has_the_stamp_of(&node));
        if !node.has_bytes() {
            if known.is_none() {
                survey.differing.push((path, node));
            }
            return;
        }
        let may_be_mapped = match self.doubt {
            Doubt::MappedSince(time) => is_in_memory || node.has_changed_since(time),
            Doubt::None | Doubt::Unkept => false,
        };
        if known.is_some_and(|known| known.digest().is_some() && known.is_settled) && !may_be_mapped {
            survey.kept_bytes += node.size;
            return;
        }
        let had = known.and_then(Node::omission);
        match self.rules.file(&path, stat) {
            Some(omission) if had == Some(omission) => {}
            Some(omission) => survey.differing.push((path, node.left_out(omission))),
            None if had == Some(Omission::NoRoom) && !may_be_mapped && !matches!(self.doubt, Doubt::Unkept) => {}
            None => survey.differing.push((path, node)),
        }
    }

    fn enter(&self, path: &Path, node: Node, survey: &mut Survey) {
        if survey.failure.is_some() || self.progress.check().is_err() {
            return;
        }
        let mut omission = self.rules.directory(path, &node, self.known_directory(path));
        if omission.is_none() && path.as_os_str().len() > MAX_PATH_BYTES {
            omission = Some(Omission::TooLarge);
        }
        if omission.is_none() {
            match self.list(path, node, survey) {
                Ok(()) => {}
                Err(error) if has_gone(&error) => return,
                Err(error) if error.kind() == ErrorKind::PermissionDenied => omission = Some(Omission::Unreadable),
                Err(error) => survey.failure = Some(unreadable(path, &error)),
            }
        }
        let node = omission.map_or(node, |omission| node.left_out(omission));
        if omission.is_some() {
            survey.unlisted.push((path.into(), node));
        }
        self.compare_directory(path, node, survey);
    }

    fn list(&self, directory: &Path, node: Node, survey: &mut Survey) -> io::Result<()> {
        self.modes.lift(directory, &node, 0o500);
        let is_in_memory = LazyCell::new(|| self.is_in_memory(directory));
        let has_places = self.rules.scope.has_places_in(directory);
        let mut is_crowded = false;
        for entry in self.rules.tree.list(directory)? {
            let entry = entry?;
            let path = directory.join(entry.file_name());
            // Such a path is either skipped, or a root that is walked by itself.
            if has_places && self.rules.scope.place_at(&path).is_some() {
                continue;
            }
            let known = self.known.get(path.as_os_str());
            if known.is_none() && !self.has_room_for(&path) {
                is_crowded = true;
                continue;
            }
            match entry.metadata() {
                Ok(stat) if self.rules.tree.includes(&stat) => {
                    // A file system that has a device of its own is on a disk.
                    self.visit(path, &stat, known, libc::major(stat.dev()) == 0 && *is_in_memory, survey);
                }
                Err(error) if !has_gone(&error) => return Err(error),
                Ok(_) | Err(_) => {}
            }
        }
        if is_crowded {
            survey.crowded.push((directory.into(), node.left_out(Omission::NoRoom)));
        }
        Ok(())
    }

    fn compare_directory(&self, path: &Path, node: Node, survey: &mut Survey) {
        // One that is left out is known by its inode and time, should its parent be moved.
        let is_as_known = self.known.get(path.as_os_str()).map(Known::see).is_some_and(|known| {
            (known.mode, known.content) == (node.mode, node.content)
                && (node.omission().is_none() || known.is_the_file(&node))
        });
        if !is_as_known {
            survey.differing.push((path.into(), node));
        }
    }

    fn known_directory(&self, path: &Path) -> Option<&Node> {
        self.known.get(path.as_os_str()).map(|known| &known.node).filter(|node| node.is_directory())
    }

    fn has_room_for(&self, path: &Path) -> bool {
        let bytes = ENTRY_BYTES + path.as_os_str().len() as i64;
        self.room_for_paths.fetch_sub(bytes, Relaxed) > bytes
    }

    fn is_in_memory(&self, path: &Path) -> bool {
        let is_on_tmpfs = || {
            let held = self.rules.tree.open(path, nix::fcntl::OFlag::O_PATH);
            held.is_ok_and(|held| fstatfs(&held).is_ok_and(|system| system.filesystem_type() == TMPFS_MAGIC))
        };
        matches!(self.doubt, Doubt::MappedSince(_)) && is_on_tmpfs()
    }

    /// Placeholders come and go with calls, and are nobody's change. One may hold others, as `.github` does.
    fn holds_only_placeholders(&self, path: &Path, depth: usize) -> bool {
        let Ok(mut entries) = self.rules.tree.list(path) else { return false };
        entries.all(|entry| {
            let Ok(entry) = entry else { return false };
            let inner = path.join(entry.file_name());
            let is_sticky = entry.metadata().is_ok_and(|stat| stat.is_dir() && stat.mode() & libc::S_ISVTX != 0);
            depth == 0 && is_sticky && may_be_a_placeholder(&inner) && self.holds_only_placeholders(&inner, 1)
        })
    }
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> Problem {
    Problem::storage("read", path, error).recoded(WorkspaceCode::StorageFailed)
}
