//! Reads a range of a text file's lines, redacted and within a limit. The comments on fields are what a model reads.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::redact::Style;
use touba_base::{Problem, Result, ToolCode};

use super::encoding::{SNIFFED_BYTES, Text};
use crate::paths::{regular, unusable};
use crate::quoted;
use crate::tasks::Deadline;
use crate::workspace::Workspace;

const CHUNK: usize = 64 << 10;

#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct Page {
    content: String,
    /// The size limit ended the page before the range that was asked for.
    truncated: bool,
    /// The `start_line` to go on with. Null at the end of the file.
    next_line: Option<u64>,
    /// A line that by itself is over the size limit, and of which `content` is only the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "u64")]
    cut_line: Option<u64>,
}

/// Refuses a file that is not text.
pub(crate) fn binary(path: &Path, bytes: u64) -> Problem {
    let message = format!("{} is a binary file of {bytes} bytes", quoted(path));
    ToolCode::FileBinary.because(message, "The file tools work on text. Use a program, through execute_process.")
}

impl Workspace {
    /// Reads the lines from `first` to `last`, both included and counted from 1, as far as they fit in `limit` bytes.
    pub(crate) fn read_page(
        &self,
        asked: &str,
        first: u64,
        last: u64,
        limit: usize,
        deadline: &Deadline,
    ) -> Result<Page> {
        let (path, stat) = self.paths.locate_existing(asked)?;
        let failed = |error| unusable(&path, &error);
        let (file, stat) = regular(&stat).and_then(|()| self.paths.open_regular(&path)).map_err(failed)?;
        let mut start = Vec::with_capacity(SNIFFED_BYTES);
        (&file).take(SNIFFED_BYTES as u64).read_to_end(&mut start).map_err(failed)?;
        let text = Text::of(&start).ok_or_else(|| binary(&path, stat.len()))?;
        let source = text.encoding.utf8_reader(text.body.chain(file));
        // The whole file is redacted, from its start, since a page may begin or end inside a secret.
        let source = self.redactor.stream(Style::MarkEachLine).reading(BufReader::with_capacity(CHUNK, source));
        let mut lines = Lines { source: BufReader::with_capacity(CHUNK, source), deadline, path: &path };

        let skipped = lines.skip(first - 1)?;
        if first > 1 && lines.is_at_end()? {
            let message = format!("{} has {skipped} lines, so there is no line {first}", quoted(&path));
            return Err(ToolCode::InputInvalid.because(message, "Give a lower `start_line`."));
        }
        lines.page(first, last, limit)
    }
}

/// Goes through a file's lines, however long they are, in bounded memory.
struct Lines<'a, R> {
    source: R,
    deadline: &'a Deadline,
    path: &'a Path,
}

impl<R: BufRead> Lines<'_, R> {
    fn failed(&self, error: io::Error) -> Problem {
        unusable(self.path, &error)
    }

    fn is_at_end(&mut self) -> Result<bool> {
        self.source.fill_buf().map(<[u8]>::is_empty).map_err(|error| self.failed(error))
    }

    /// Passes over up to `count` lines, and gives how many there were.
    fn skip(&mut self, count: u64) -> Result<u64> {
        let mut skipped = 0;
        let mut is_inside_a_line = false;
        while skipped < count {
            self.deadline.check()?;
            let buffer = self.source.fill_buf().map_err(|error| unusable(self.path, &error))?;
            let Some(last) = buffer.last() else { return Ok(skipped + u64::from(is_inside_a_line)) };
            let (breaks, wanted) = (memchr::memchr_iter(b'\n', buffer), count - skipped);
            let found = (breaks.clone().count() as u64).min(wanted);
            let end = if found == wanted { breaks.clone().nth(found as usize - 1) } else { None };
            let length = end.map_or(buffer.len(), |index| index + 1);
            skipped += found;
            is_inside_a_line = *last != b'\n';
            self.source.consume(length);
        }
        Ok(skipped)
    }

    fn page(&mut self, first: u64, last: u64, limit: usize) -> Result<Page> {
        let mut page = Page::default();
        let mut bytes = Vec::new();
        let mut number = first;
        while number <= last && !page.truncated && !self.is_at_end()? {
            // With room to finish a character, so that its first bytes are not taken for Latin-1.
            let room = limit - page.content.len();
            bytes.clear();
            let read = self.source.by_ref().take(room as u64 + 4).read_until(b'\n', &mut bytes);
            read.map_err(|error| self.failed(error))?;
            let line = touba_base::text::Encoding::Utf8.decode_lossy(&bytes);
            page.truncated = line.len() > room;
            if page.truncated && number > first {
                return Ok(Page { next_line: Some(number), ..page });
            }
            page.content += &line[..line.floor_char_boundary(room)];
            page.cut_line = page.truncated.then_some(number);
            if page.truncated && !bytes.ends_with(b"\n") {
                self.skip(1)?;
            }
            number += 1;
        }
        Ok(Page { next_line: (!self.is_at_end()?).then_some(number), ..page })
    }
}
