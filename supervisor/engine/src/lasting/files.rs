//! A lasting sandbox's files. The agent opens each of them, so a path can reach no more than a command could.

use touba_base::redact::Style;
use touba_frames::{Entry, FileRange, Request};

use super::{LastingResult, LastingSandbox};

/// How much of a file one request reads.
const CHUNK_BYTES: usize = 4 << 20;

/// A part of a file.
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// The size of the whole file, as the agent says.
    pub size: u64,
    pub is_last: bool,
    /// Whether a secret in it has been replaced.
    pub is_masked: bool,
}

impl LastingSandbox {
    /// Reads from an offset. Each byte of a secret becomes `*`, so that the offsets of the rest stay true.
    pub async fn read(&self, path: String, offset: u64) -> LastingResult<Chunk> {
        // A secret may lie across either end of the chunk.
        let margin = self.shared.redactor.longest_spelling();
        let before = offset.min(margin as u64) as usize;
        let range = FileRange { path, offset: offset - before as u64, length: before + CHUNK_BYTES + margin };
        let (size, raw) = self.shared.link.ask(Request::Read(range), Vec::new()).await?;

        let masked = self.shared.redactor.whole(&raw, Style::Mask(b'*'));
        let wanted = before.min(raw.len())..(before + CHUNK_BYTES).min(raw.len());
        let is_masked = masked[wanted.clone()] != raw[wanted.clone()];
        Ok(Chunk { size, is_last: wanted.len() < CHUNK_BYTES, is_masked, bytes: masked[wanted].into() })
    }

    /// Writes a file, and makes the directories above it.
    pub async fn write(&self, path: String, bytes: Vec<u8>, appends: bool) -> LastingResult<()> {
        self.shared.link.tell(Request::Write { path, appends }, bytes).await
    }

    pub async fn stat(&self, path: String) -> LastingResult<Entry> {
        let (entry, _) = self.shared.link.ask(Request::Stat(path), Vec::new()).await?;
        Ok(self.redacted(entry))
    }

    pub async fn list(&self, path: String) -> LastingResult<Vec<Entry>> {
        let (entries, _): (Vec<_>, _) = self.shared.link.ask(Request::List(path), Vec::new()).await?;
        Ok(entries.into_iter().map(|entry| self.redacted(entry)).collect())
    }

    /// Removes a file, or a directory with all that it holds.
    pub async fn remove(&self, path: String) -> LastingResult<()> {
        self.shared.link.tell(Request::Remove(path), Vec::new()).await
    }

    /// Makes a directory and those above it, unless it is there.
    pub async fn make_directory(&self, path: String) -> LastingResult<()> {
        self.shared.link.tell(Request::MakeDirectory(path), Vec::new()).await
    }

    fn redacted(&self, entry: Entry) -> Entry {
        Entry { name: self.shared.redactor.text(&entry.name), ..entry }
    }
}
