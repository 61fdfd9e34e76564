//! Reads files and links into the store.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, readlinkat};
use sha2::{Digest as _, Sha256};
use touba_base::Result;

use super::node::{Content, Digest, Node, Omission, file_clock};
use super::parallel::gather;
use super::store::{LargeFiles, MAX_INLINE_BYTES, Store, digest_of};
use super::tree::{Tree, has_gone};
use super::walk::unreadable;

const MAX_BATCH_FILES: usize = 1024;
const MAX_BATCH_BYTES: u64 = 32 << 20;
/// How much a file may have grown since the walk saw it.
const MAX_GROWTH_BYTES: u64 = 1 << 20;

/// A file or link that is to be read.
pub(super) struct Wanted {
    pub path: PathBuf,
    pub node: Node,
    /// Whether it is copied whatever the allowance. Any other is left out if it does not fit.
    pub is_required: bool,
}

pub(super) struct Copier<'a> {
    tree: &'a Tree,
    store: &'a Store,
    /// How many more bytes may be added for files that are not required.
    pub allowance: u64,
    began: i64,
}

/// What a thread has made of one file.
struct Reading {
    node: Node,
    digest: Option<Digest>,
    copy: Copy,
}

enum Copy {
    None,
    InMemory(Vec<u8>),
    /// It is among the store's large files.
    OnDisk,
}

/// Splits files into batches that fit in memory.
pub(super) fn batches(mut files: &[Wanted]) -> impl Iterator<Item = &[Wanted]> {
    std::iter::from_fn(move || {
        let (mut count, mut bytes) = (0, 0);
        while count < files.len().min(MAX_BATCH_FILES) && bytes < MAX_BATCH_BYTES {
            bytes += files[count].node.size.min(8 * MAX_INLINE_BYTES);
            count += 1;
        }
        files.split_off(..count).filter(|batch| !batch.is_empty())
    })
}

impl<'a> Copier<'a> {
    pub fn new(tree: &'a Tree, store: &'a Store, allowance: u64) -> Self {
        Self { tree, store, allowance, began: file_clock() }
    }

    /// Gives each file's node with its content. It is `None` for a file that has gone, or become something else.
    pub fn copy(&mut self, batch: &[Wanted]) -> Result<Vec<Option<Node>>> {
        let mut spare = self.allowance;
        let mut jobs = Vec::new();
        for (index, wanted) in batch.iter().enumerate() {
            let is_large = wanted.node.size > MAX_INLINE_BYTES;
            let fits = wanted.node.size <= spare;
            if is_large && fits && !wanted.is_required {
                spare -= wanted.node.size;
            }
            jobs.push((index, wanted, wanted.is_required || fits));
        }
        let reader = Reader { tree: self.tree, large: self.store.large_files(), sizes: self.store.large_sizes()? };
        let read = |&(index, wanted, may_copy): &(usize, &Wanted, bool), readings: &mut Vec<_>| {
            readings.push((index, reader.read(wanted, may_copy)));
        };
        let mut readings: Vec<_> = gather(&jobs, read).into_iter().flatten().collect();
        readings.sort_unstable_by_key(|(index, _)| *index);

        let mut nodes = Vec::new();
        for (wanted, (_, reading)) in batch.iter().zip(readings) {
            nodes.push(match reading {
                Ok(reading) => Some(self.keep(reading, wanted.is_required)?),
                Err(error) => self.without_a_reading(wanted, &error)?,
            });
        }
        Ok(nodes)
    }

    fn keep(&mut self, Reading { node, digest, copy }: Reading, is_required: bool) -> Result<Node> {
        let Some(digest) = digest else { return Ok(node) };
        let is_added = match copy {
            // Without an allowance, nothing is written: the store may be open for reading only.
            _ if !is_required && self.store.has(&digest)? => false,
            Copy::InMemory(bytes) if is_required || node.size < self.allowance => {
                self.store.add_bytes(&digest, &bytes)?
            }
            Copy::OnDisk if is_required || self.allowance > 0 => self.store.add_large(&digest, node.size)?,
            _ => return Ok(node),
        };
        if is_added && !is_required {
            self.allowance = self.allowance.saturating_sub(node.size);
        }
        Ok(Node { content: Content::Kept(digest), ..node }.read_after(self.began))
    }

    fn without_a_reading(&self, wanted: &Wanted, error: &io::Error) -> Result<Option<Node>> {
        match error.kind() {
            _ if has_gone(error) => Ok(None),
            // Another process has a lease on it.
            ErrorKind::WouldBlock | ErrorKind::PermissionDenied => Ok(Some(wanted.node.left_out(Omission::Unreadable))),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded if !wanted.is_required => Ok(Some(wanted.node)),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Err(self.store.failed("write to", error)),
            _ => Err(unreadable(&wanted.path, error)),
        }
    }
}

/// The part of the work that needs no database, and so can be done on any thread.
struct Reader<'a> {
    tree: &'a Tree,
    large: LargeFiles,
    /// The sizes of the large files that the store has.
    sizes: HashSet<u64>,
}

impl Reader<'_> {
    fn read(&self, Wanted { path, node: seen, .. }: &Wanted, may_copy: bool) -> io::Result<Reading> {
        if seen.kind() == libc::S_IFLNK {
            return self.read_link(path);
        }
        let file = self.tree.read(path)?;
        let node = Node::of(&file.metadata()?);
        if node.size > seen.size + MAX_GROWTH_BYTES {
            return Ok(Reading { node, digest: None, copy: Copy::None });
        }
        if node.size > MAX_INLINE_BYTES {
            return self.read_large(file, node, may_copy);
        }
        let mut bytes = Vec::with_capacity(node.size as usize);
        file.take(node.size).read_to_end(&mut bytes)?;
        Ok(Reading::of(node, bytes))
    }

    fn read_link(&self, path: &Path) -> io::Result<Reading> {
        let link = self.tree.open(path, OFlag::O_PATH)?;
        let target = readlinkat(&link, "")?;
        Ok(Reading::of(Node::of(&link.metadata()?), target.into_vec()))
    }

    fn read_large(&self, mut file: File, node: Node, may_copy: bool) -> io::Result<Reading> {
        if self.sizes.contains(&node.size) {
            let digest = digest_of((&file).take(node.size))?;
            if self.large.has(&digest) {
                return Ok(Reading { node, digest: Some(digest), copy: Copy::OnDisk });
            }
            file.rewind()?;
        }
        if !may_copy {
            return Ok(Reading { node, digest: None, copy: Copy::None });
        }
        let (digest, size) = self.large.add(file.take(node.size))?;
        Ok(Reading { node: Node { size, ..node }, digest: Some(digest), copy: Copy::OnDisk })
    }
}

impl Reading {
    fn of(node: Node, bytes: Vec<u8>) -> Self {
        let node = Node { size: bytes.len() as u64, ..node };
        Self { node, digest: Some(Sha256::digest(&bytes).into()), copy: Copy::InMemory(bytes) }
    }
}
