//! What a process has printed: a transcript for its result, and what a reader has not taken yet.
//!
//! A process whose output is being read waits for its reader, and loses nothing. One that nobody reads, such as a
//! server, must not block. So once its reader has been away for a while, the oldest of what is unread is dropped.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use touba_base::Redactor;

use crate::capture::{CapturedText, Transcript};

/// With this much unread, a process waits for its reader.
const FULL_BYTES: usize = 256 << 10;
/// Past this much of one stream, the oldest is dropped. That leaves room for all that a pipe still holds at an exit.
const MAX_UNREAD_BYTES: usize = 2 << 20;
/// How long a reader may stay away.
const READERS_PATIENCE: Duration = Duration::from_secs(5);

/// What a process has printed since it was last read, with its secrets redacted.
#[derive(Default)]
pub struct Unread {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether something before this was dropped.
    pub has_a_gap: bool,
}

impl Unread {
    pub fn is_empty(&self) -> bool {
        self.stdout.is_empty() && self.stderr.is_empty()
    }
}

/// Its arrays have stdout first, and then stderr.
pub(super) struct Output {
    limit: u64,
    redactor: Redactor,
    transcripts: [Transcript; 2],
    unread: [VecDeque<u8>; 2],
    has_a_gap: bool,
    /// When a reader was last heard of. Without one, nothing is kept for reading.
    reader: Option<Instant>,
    holds_back: bool,
}

impl Output {
    pub fn new(limit: u64, redactor: &Redactor) -> Self {
        let transcripts = [(); 2].map(|()| Transcript::new(limit, redactor));
        let unread = Default::default();
        Self {
            limit,
            redactor: redactor.clone(),
            transcripts,
            unread,
            has_a_gap: false,
            reader: None,
            holds_back: false,
        }
    }

    /// Says whether what is printed from now on is to be kept for reading.
    pub fn set_has_a_reader(&mut self, has_a_reader: bool) {
        self.reader = has_a_reader.then(Instant::now);
        self.holds_back = has_a_reader;
    }

    /// Lets the process go on without waiting for its reader, who may then miss something.
    pub fn stop_holding_back(&mut self) {
        self.holds_back = false;
    }

    pub fn push(&mut self, stdout: &[u8], stderr: &[u8]) {
        for (stream, bytes) in [stdout, stderr].into_iter().enumerate() {
            let clean = self.transcripts[stream].push(bytes);
            self.keep_for_reading(stream, &clean);
        }
    }

    /// Gives the transcripts of stdout and stderr so far, and begins new ones.
    pub fn take_transcripts(&mut self) -> [CapturedText; 2] {
        [0, 1].map(|stream| {
            let last = self.transcripts[stream].flush();
            self.keep_for_reading(stream, &last);
            std::mem::replace(&mut self.transcripts[stream], Transcript::new(self.limit, &self.redactor)).finish()
        })
    }

    pub fn has_unread(&self) -> bool {
        self.unread.iter().any(|stream| !stream.is_empty())
    }

    pub fn take_unread(&mut self) -> Unread {
        self.reader = self.reader.map(|_| Instant::now());
        let [stdout, stderr] = std::mem::take(&mut self.unread).map(Vec::from);
        Unread { stdout, stderr, has_a_gap: std::mem::take(&mut self.has_a_gap) }
    }

    /// Gives the time until which the process should wait for its reader, if it should.
    pub fn held_back_until(&self) -> Option<Instant> {
        let is_full = self.unread.iter().map(VecDeque::len).sum::<usize>() >= FULL_BYTES;
        let until = self.reader? + READERS_PATIENCE;
        (self.holds_back && is_full && until > Instant::now()).then_some(until)
    }

    fn keep_for_reading(&mut self, stream: usize, bytes: &[u8]) {
        if self.reader.is_none() {
            return;
        }
        let unread = &mut self.unread[stream];
        unread.extend(bytes);
        let excess = unread.len().saturating_sub(MAX_UNREAD_BYTES);
        unread.drain(..excess);
        self.has_a_gap |= excess > 0;
    }
}
