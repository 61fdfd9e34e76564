//! What git's index says. A handler can write it, so nothing that is enforced may rest on the answer.

use std::path::{Path, PathBuf};

use crate::host::reader::HostReader;

/// An entry has this many bytes of times, numbers and sizes before its object's name. The mode is among them.
const STAT_BYTES: usize = 40;
const MODE: std::ops::Range<usize> = 24..28;
const ASSUME_UNCHANGED: u16 = 1 << 15;
const EXTENDED: u16 = 1 << 14;
/// In version 4 a name of any length can take a few bytes, so their sum needs a bound.
const MAX_NAMES_BYTES: usize = 256 << 20;

/// One staged file, without the times and sizes by which git tells whether it has changed.
#[derive(PartialEq)]
pub struct IndexEntry {
    /// Its path from the top of the work tree.
    pub name: Vec<u8>,
    /// Its mode, its object's name and its further flags.
    staged: Vec<u8>,
    flags: u16,
}

/// An index, without what only saves git from looking at the work tree.
#[derive(PartialEq)]
pub struct Staged {
    /// They are in the order of their names.
    pub entries: Vec<IndexEntry>,
    extensions: Vec<u8>,
}

/// Gives `None` if the index is malformed, or split in two.
pub fn parse(bytes: &[u8]) -> Option<Staged> {
    // Only the repository's settings say whether objects are named by SHA-1 or by SHA-256.
    parse_with(bytes, 20).or_else(|| parse_with(bytes, 32))
}

fn parse_with(bytes: &[u8], hash_bytes: usize) -> Option<Staged> {
    let mut rest = bytes.strip_prefix(b"DIRC\0\0\0")?;
    let version = *rest.split_off_first().filter(|version| (2..=4).contains(*version))?;
    let count = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
    let (mut entries, mut names_bytes) = (Vec::<IndexEntry>::new(), 0);
    for _ in 0..count {
        let length_before = rest.len();
        let mut staged = rest.split_off(..STAT_BYTES)?[MODE].to_vec();
        staged.extend(rest.split_off(..hash_bytes)?);
        let flags = u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?);
        if flags & EXTENDED != 0 {
            staged.extend(rest.split_off(..2)?);
        }
        let mut name = Vec::new();
        if version == 4 {
            // It begins as the last name did, but for so many bytes at the end of that.
            let last = entries.last().map_or(&[][..], |entry| &entry.name);
            name.extend(&last[..last.len().checked_sub(number(&mut rest)?)?]);
        }
        name.extend(rest.split_off(..memchr::memchr(0, rest)?)?);
        let padding = if version == 4 { 1 } else { 8 - (length_before - rest.len()) % 8 };
        rest.split_off(..padding)?;
        names_bytes += name.len();
        if usize::from(flags & 0xfff) != name.len().min(0xfff) || names_bytes > MAX_NAMES_BYTES {
            return None;
        }
        entries.push(IndexEntry { name, staged, flags });
    }
    let mut extensions = Vec::new();
    while rest.len() != hash_bytes {
        let length = u32::from_be_bytes(rest.get(4..8)?.try_into().ok()?);
        let extension = rest.split_off(..8 + length as usize)?;
        match &extension[..4] {
            b"link" => return None,
            b"UNTR" | b"FSMN" | b"EOIE" | b"IEOT" => {}
            _ => extensions.extend(extension),
        }
    }
    Some(Staged { entries, extensions })
}

/// Reads a number of seven bits a byte, in git's form, which has one spelling for each.
fn number(bytes: &mut &[u8]) -> Option<usize> {
    let mut value: usize = 0;
    loop {
        let byte = *bytes.split_off_first()?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}

/// Gives the git directory of the work tree with this real top, by following `.git` if that is a file.
pub fn directory_of(top: &Path) -> Option<PathBuf> {
    let pointer = top.join(".git");
    if pointer.is_dir() {
        return Some(pointer);
    }
    let text = HostReader::default().read_text(&pointer)?;
    top.join(text.strip_prefix("gitdir: ")?.trim_end()).canonicalize().ok()
}

/// A repository's index, or `None` if it cannot be read.
pub(crate) struct Index(Option<Vec<IndexEntry>>);

impl Index {
    /// `directory` is the real path of a git directory.
    pub fn read(reader: &HostReader, directory: &Path) -> Self {
        let file = directory.join("index");
        if !file.exists() {
            return Self(Some(Vec::new()));
        }
        Self(reader.read_bytes(&file).and_then(|bytes| Some(parse(&bytes)?.entries)))
    }

    /// `name` starts at the top of the work tree. Gives `None` if the index cannot be read.
    pub fn tracking(&self, name: &Path) -> Option<Tracking> {
        let name = name.as_os_str().as_encoded_bytes();
        Some(match self.0.as_ref()?.iter().find(|entry| entry.name == name) {
            None => Tracking::Untracked,
            Some(entry) if entry.flags & (ASSUME_UNCHANGED | EXTENDED) == 0 => Tracking::Compared,
            Some(_) => Tracking::Flagged,
        })
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Tracking {
    Untracked,
    /// git tracks the file, and looks at it.
    Compared,
    /// git tracks it under a flag such as `assume-unchanged`.
    Flagged,
}
