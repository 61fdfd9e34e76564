//! One version of one path: its kind, its mode and its content.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use nix::time::{ClockId, clock_gettime};
use schemars::JsonSchema;
use serde::Serialize;

/// The SHA-256 of a file's bytes, or of a link's target.
pub(super) type Digest = [u8; 32];

const SECOND: i64 = 1_000_000_000;

/// What a path was at one time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Node {
    /// The kind and the permission bits.
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    pub size: u64,
    pub inode: u64,
    /// The mtime, in nanoseconds.
    pub modified: i64,
    /// The ctime, which unlike the mtime a handler cannot set.
    pub changed: i64,
    pub content: Content,
    /// Whether a later change is sure to show in the times. It is not if it comes within the same tick of the clock.
    pub is_settled: bool,
    /// Whether a confined command made this version.
    pub is_a_commands: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Content {
    /// It has none of its own, as a directory or a FIFO.
    None,
    /// The store has it.
    Kept(Digest),
    LeftOut(Omission),
}

/// Why the store has no copy of a file, or of what a directory holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    /// Tools rebuild it, or the user's settings list it.
    Listed,
    TooLarge,
    /// The store or its disk had no room for it.
    NoRoom,
    /// It belongs to another account.
    Unreadable,
    Denied,
}

/// The stored form counts them in this order.
const OMISSIONS: [Omission; 5] =
    [Omission::Listed, Omission::TooLarge, Omission::NoRoom, Omission::Unreadable, Omission::Denied];

impl Omission {
    /// Says why, in words that follow a path.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Listed => "it is on the list of what is left out",
            Self::TooLarge => "it is too large",
            Self::NoRoom => "there was no room for it",
            Self::Unreadable => "it cannot be read",
            Self::Denied => "it is denied",
        }
    }
}

/// Gives the time in nanoseconds, by the clock from which files get theirs. That lags behind the precise one.
pub(super) fn file_clock() -> i64 {
    let now = clock_gettime(ClockId::CLOCK_REALTIME_COARSE).expect("Linux has had this clock since 2.6");
    nanoseconds(now.tv_sec(), now.tv_nsec())
}

fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
    seconds.saturating_mul(SECOND).saturating_add(fraction)
}

impl Node {
    /// Describes a path that has not been read yet.
    pub fn of(stat: &Metadata) -> Self {
        let has_bytes = stat.is_file() || stat.is_symlink();
        Self {
            mode: stat.mode(),
            user: stat.uid(),
            group: stat.gid(),
            size: if has_bytes { stat.size() } else { 0 },
            inode: stat.ino(),
            modified: nanoseconds(stat.mtime(), stat.mtime_nsec()),
            changed: nanoseconds(stat.ctime(), stat.ctime_nsec()),
            content: if has_bytes { Content::LeftOut(Omission::NoRoom) } else { Content::None },
            is_settled: false,
            is_a_commands: false,
        }
    }

    pub fn kind(&self) -> u32 {
        self.mode & libc::S_IFMT
    }

    pub fn permissions(&self) -> u32 {
        self.mode & 0o7777
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == libc::S_IFDIR
    }

    /// Whether it is a file or a link.
    pub fn has_bytes(&self) -> bool {
        matches!(self.kind(), libc::S_IFREG | libc::S_IFLNK)
    }

    pub fn digest(&self) -> Option<&Digest> {
        if let Content::Kept(digest) = &self.content { Some(digest) } else { None }
    }

    pub fn omission(&self) -> Option<Omission> {
        if let Content::LeftOut(omission) = self.content { Some(omission) } else { None }
    }

    pub fn left_out(self, omission: Omission) -> Self {
        Self { content: Content::LeftOut(omission), ..self }
    }

    /// Whether it is the same file with the same bytes, as far as a rename or a new mode leaves that to be seen.
    pub fn is_the_file(&self, other: &Self) -> bool {
        (self.inode, self.kind(), self.size, self.modified) == (other.inode, other.kind(), other.size, other.modified)
    }

    /// Whether nothing at all has happened to it.
    pub fn has_the_stamp_of(&self, other: &Self) -> bool {
        self.is_the_file(other) && (self.changed, self.mode) == (other.changed, other.mode)
    }

    /// Whether it may have changed at or after a time of [`file_clock`]. Some file systems count in steps of 2 s.
    pub fn has_changed_since(&self, time: i64) -> bool {
        let step = if self.changed % SECOND == 0 { 2 * SECOND } else { 0 };
        self.changed.saturating_add(step) >= time
    }

    /// Notes whether its times can be relied on, given that it was read after `time`.
    pub fn read_after(self, time: i64) -> Self {
        const TICK: i64 = SECOND / 50;
        Self { is_settled: !self.has_changed_since(time - TICK), ..self }
    }

    /// Gives the stored form. The digest comes first, where SQL can pick it out.
    pub fn to_bytes(self) -> Vec<u8> {
        let omission = OMISSIONS.iter().position(|known| Some(*known) == self.omission()).map_or(0, |index| index + 1);
        let flags = u64::from(self.is_settled) | u64::from(self.is_a_commands) << 1 | (omission as u64) << 2;
        let owner = u64::from(self.user) << 32 | u64::from(self.group);
        let numbers = [
            flags << 32 | u64::from(self.mode),
            owner,
            self.size,
            self.inode,
            self.modified as u64,
            self.changed as u64,
        ];
        let mut bytes = Vec::with_capacity(80);
        bytes.extend(self.digest().into_iter().flatten());
        bytes.extend(numbers.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (digest, numbers) = bytes.split_last_chunk::<48>()?;
        let numbers: [[u8; 8]; 6] = numbers.as_chunks().0.try_into().ok()?;
        let [first, owner, size, inode, modified, changed] = numbers.map(u64::from_le_bytes);
        let flags = first >> 32;
        let content = match (digest, flags as usize >> 2) {
            ([], 0) => Content::None,
            ([], omission) => Content::LeftOut(*OMISSIONS.get(omission - 1)?),
            (digest, _) => Content::Kept(digest.try_into().ok()?),
        };
        Some(Self {
            mode: first as u32,
            user: (owner >> 32) as u32,
            group: owner as u32,
            size,
            inode,
            modified: modified as i64,
            changed: changed as i64,
            content,
            is_settled: flags & 1 != 0,
            is_a_commands: flags & 2 != 0,
        })
    }
}

/// Whether two versions are the same to a user, in kind, mode and content. `None` is a path that is absent.
pub(super) fn is_same(a: Option<Node>, b: Option<Node>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
    match (a.digest(), b.digest()) {
        _ if a.mode != b.mode => false,
        (Some(one), Some(other)) => one == other,
        _ => !a.has_bytes() || a.has_the_stamp_of(&b),
    }
}

/// What became of one path.
#[derive(Clone, Debug)]
pub(super) struct Edit {
    pub path: std::path::PathBuf,
    pub before: Option<Node>,
    pub after: Option<Node>,
}

impl Edit {
    /// Why one of its two versions has no copy, if one has none.
    pub fn omission(&self) -> Option<Omission> {
        [self.before, self.after].iter().flatten().find_map(Node::omission)
    }

    /// Whether the path ended as it began. The edit of a directory that is left out stands for all that it holds.
    pub fn is_void(&self) -> bool {
        let stands_for_more = self.after.is_some_and(|after| after.is_directory() && after.omission().is_some());
        is_same(self.before, self.after) && !stands_for_more
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_read_as_it_was_stored() {
        let node = Node { modified: -5, is_a_commands: true, ..Node::of(&std::fs::metadata("/").unwrap()) };
        let contents = OMISSIONS.map(Content::LeftOut).into_iter().chain([Content::None, Content::Kept([7; 32])]);
        for content in contents {
            let node = Node { content, ..node };
            assert_eq!(Node::from_bytes(&node.to_bytes()), Some(node));
            assert_eq!(Node::from_bytes(&node.to_bytes()[1..]), None);
        }
    }
}
