//! The requests, and what the agent replies to each. Every path is one inside the sandbox.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Broken;

/// The most that one reply has of one stream of a process.
pub const MAX_CHUNK_BYTES: usize = 256 << 10;
/// The room for a reply that has no data and no list.
const SMALL_BYTES: usize = 32 << 10;
/// The room for the list of a directory, which is enough for about 200,000 entries.
const LIST_BYTES: usize = 24 << 20;

/// What the supervisor asks for. A process is named by a number that the supervisor chose when it asked for its start.
#[derive(Debug, Deserialize, Serialize)]
pub enum Request {
    /// Makes the files that a sandbox starts with. The reply is the real path of the working directory.
    Start(Vec<StartingFile>),
    /// Starts a process, with the data as its input. The reply is its pid, or 0 if its program could not be run.
    Spawn(u64, Spawn),
    /// Writes the data to a process's input, and replies once that has taken it.
    Input {
        process: u64,
        is_last: bool,
    },
    /// Waits until a process has written something or has exited. The reply is [`Polled`].
    Poll(u64),
    /// Sends a signal to a process's group.
    Signal {
        process: u64,
        number: i32,
    },
    /// Kills a process, with its group and its descendants.
    Kill(u64),
    Resize(u64, TerminalSize),
    /// The reply is the size of the file, and its data is shorter than the range only at the file's end.
    Read(FileRange),
    /// Writes the data to a file, and makes the directories above it.
    Write {
        path: String,
        appends: bool,
    },
    /// The reply is an [`Entry`].
    Stat(String),
    /// The reply is an [`Entry`] for each name in a directory.
    List(String),
    /// Removes a file, or a directory with all that it holds.
    Remove(String),
    MakeDirectory(String),
}

impl Request {
    /// The most bytes that the reply may have.
    pub fn room_for_reply(&self) -> usize {
        match self {
            Self::Poll(_) => SMALL_BYTES + 3 * MAX_CHUNK_BYTES,
            Self::Read(range) => SMALL_BYTES + range.length,
            Self::List(_) => LIST_BYTES,
            _ => SMALL_BYTES,
        }
    }

    /// Whether the reply may rightly take as long as a process does.
    pub fn waits_for_a_process(&self) -> bool {
        matches!(self, Self::Poll(_) | Self::Input { .. })
    }
}

/// Something that is made in the scratch space before the first command.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum StartingFile {
    Text { path: String, text: String, is_executable: bool },
    Link { path: String, target: String },
}

/// A command.
#[derive(Debug, Deserialize, Serialize)]
pub struct Spawn {
    /// The program, and its arguments.
    pub arguments: Vec<String>,
    pub directory: Option<String>,
    /// These are added to the sandbox's own.
    pub variables: BTreeMap<String, String>,
    pub wiring: Wiring,
}

/// What a process has as its stdio.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Wiring {
    /// Three pipes. The input ends after the request's data.
    ClosedInput,
    /// Three pipes. The input stays open.
    OpenInput,
    /// One terminal, which the process controls.
    Terminal(TerminalSize),
    /// Two pipes for its output, and as its input a socket on which it can also answer. That is its *channel*.
    Channel,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct FileRange {
    pub path: String,
    pub offset: u64,
    pub length: usize,
}

/// A file or directory. All but `is_link` describe what a link leads to, if it leads anywhere.
#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    pub is_dir: bool,
    pub is_link: bool,
    pub size: u64,
    /// The bits of permission.
    pub mode: u16,
    pub modified_ms: i64,
}

/// The news of a process. The reply's data is what it wrote to its channel, its stdout and its stderr, in that order.
#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Polled {
    pub channel_bytes: usize,
    pub stdout_bytes: usize,
    /// With this, the agent has forgotten the process.
    pub exit: Option<Exit>,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

/// The parts of a poll's data.
pub struct Output<'a> {
    pub channel: &'a [u8],
    pub stdout: &'a [u8],
    pub stderr: &'a [u8],
}

impl Polled {
    pub fn split<'a>(&self, data: &'a [u8]) -> Result<Output<'a>, Broken> {
        // An empty reply would keep the supervisor polling for ever.
        if data.is_empty() && self.exit.is_none() {
            return Err(Broken::Unexpected);
        }
        let (channel, rest) = data.split_at_checked(self.channel_bytes).ok_or(Broken::Unexpected)?;
        let (stdout, stderr) = rest.split_at_checked(self.stdout_bytes).ok_or(Broken::Unexpected)?;
        Ok(Output { channel, stdout, stderr })
    }
}

impl StartingFile {
    pub fn path(&self) -> &str {
        let (Self::Text { path, .. } | Self::Link { path, .. }) = self;
        path
    }
}
