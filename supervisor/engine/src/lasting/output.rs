//! What a process has printed: a transcript for its result, and what a reader has not taken yet.
//!
//! A process whose output is being read waits for its reader, and loses nothing. One that nobody reads, such as a
//! server, must not block. So unless its reader has promised to come back, the oldest of what is unread is dropped once
//! that reader has been away for a while.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use touba_base::Redactor;
use touba_base::redact::{Stream, Style};

use crate::capture::{CapturedText, Transcript};

/// With this much unread, a process waits for its reader.
const FULL_BYTES: usize = 256 << 10;
/// Past this much of one stream, the oldest is dropped. That leaves room for all that a pipe still holds at an exit.
const MAX_UNREAD_BYTES: usize = 2 << 20;
/// How long a reader may stay away, unless it has promised to come back.
pub(super) const READERS_PATIENCE: Duration = Duration::from_secs(5);

/// What a process has printed since it was last read, with its secrets redacted.
#[derive(Default)]
pub struct Unread {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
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
    queues: [Queue; 2],
    /// Without one, nothing is kept for reading.
    reader: Option<Reader>,
}

struct Reader {
    /// How long it may stay away.
    patience: Duration,
    waited_for_until: Instant,
    has_read: bool,
}

/// One stream on its way to the reader.
///
/// The process may learn what its reader has got, so what is held back must not depend on an unseen secret.
struct Queue {
    redacted: Stream,
    /// Whether the last word is held back, and has not been asked for since it came.
    has_a_last_word: bool,
    bytes: VecDeque<u8>,
    /// How much has been dropped before those.
    dropped: usize,
}

impl Output {
    pub fn new(limit: u64, redactor: &Redactor) -> Self {
        let transcripts = [(); 2].map(|()| Transcript::new(limit, redactor));
        let queues = [(); 2].map(|()| Queue::new(redactor));
        Self { limit, redactor: redactor.clone(), transcripts, queues, reader: None }
    }

    /// Keeps what is printed from now on for a reader, who may stay away for so long.
    pub fn expect_a_reader(&mut self, patience: Duration) {
        self.reader = Some(Reader { patience, waited_for_until: Instant::now() + patience, has_read: false });
    }

    pub fn expect_no_reader(&mut self) {
        self.reader = None;
    }

    /// Lets the process go on without waiting for its reader, who may then miss something.
    pub fn stop_holding_back(&mut self) {
        if self.reader.is_some() {
            self.expect_a_reader(Duration::ZERO);
        }
    }

    /// Lets it go on until the first read, since one who only waits for its end will never make that.
    pub fn note_a_waiter(&mut self) {
        if let Some(reader) = &mut self.reader
            && !reader.has_read
            && reader.patience == READERS_PATIENCE
        {
            reader.waited_for_until = Instant::now();
        }
    }

    pub fn push(&mut self, stdout: &[u8], stderr: &[u8]) {
        for (stream, bytes) in [stdout, stderr].into_iter().enumerate() {
            self.transcripts[stream].push(bytes);
            if self.reader.is_some() {
                self.queues[stream].push(bytes);
            }
        }
    }

    /// Gives the transcripts of stdout and stderr so far, and begins new ones.
    pub fn take_transcripts(&mut self) -> [CapturedText; 2] {
        for queue in &mut self.queues {
            queue.release(Stream::finish_cut_off);
        }
        let new = [(); 2].map(|()| Transcript::new(self.limit, &self.redactor));
        std::mem::replace(&mut self.transcripts, new).map(Transcript::finish)
    }

    pub fn has_unread(&self) -> bool {
        self.queues.iter().any(|queue| !queue.bytes.is_empty())
    }

    pub fn has_a_last_word(&self) -> bool {
        self.queues.iter().any(|queue| queue.has_a_last_word)
    }

    pub fn release_last_words(&mut self) {
        for queue in &mut self.queues {
            queue.release(Stream::release_last_word);
        }
    }

    pub fn take_unread(&mut self) -> Unread {
        if let Some(reader) = &mut self.reader {
            reader.waited_for_until = Instant::now() + reader.patience;
            reader.has_read = true;
        }
        let [stdout, stderr] = self.queues.each_mut().map(Queue::take);
        Unread { stdout, stderr }
    }

    /// Gives the time until which the process should wait for its reader, if it should.
    pub fn held_back_until(&self) -> Option<Instant> {
        let is_full = self.queues.iter().map(|queue| queue.bytes.len()).sum::<usize>() >= FULL_BYTES;
        let until = self.reader.as_ref()?.waited_for_until;
        (is_full && until > Instant::now()).then_some(until)
    }
}

impl Queue {
    fn new(redactor: &Redactor) -> Self {
        Self { redacted: redactor.stream(Style::Mark), has_a_last_word: false, bytes: VecDeque::new(), dropped: 0 }
    }

    fn push(&mut self, bytes: &[u8]) {
        let clean = self.redacted.push_blindly(bytes);
        self.has_a_last_word = self.redacted.holds_a_last_word();
        self.keep(&clean);
    }

    fn release(&mut self, way: fn(&mut Stream) -> Vec<u8>) {
        let clean = way(&mut self.redacted);
        self.has_a_last_word = false;
        self.keep(&clean);
    }

    fn keep(&mut self, clean: &[u8]) {
        self.bytes.extend(clean);
        let excess = self.bytes.len().saturating_sub(MAX_UNREAD_BYTES);
        self.bytes.drain(..excess);
        self.dropped += excess;
    }

    fn take(&mut self) -> Vec<u8> {
        let bytes = Vec::from(std::mem::take(&mut self.bytes));
        match std::mem::take(&mut self.dropped) {
            0 => bytes,
            dropped => [format!("\n[touba: {dropped} bytes cut]\n").into_bytes(), bytes].concat(),
        }
    }
}
