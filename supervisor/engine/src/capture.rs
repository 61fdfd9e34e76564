//! Reads a handler's pipes in bounded memory.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;

use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use touba_base::Redactor;
use touba_base::redact::{Stream, Style};

use crate::head_and_tail::HeadAndTail;

/// What a pipe can hold, unless an administrator raised `fs.pipe-max-size`.
pub(crate) const MAX_PIPE_BYTES: usize = 1 << 20;
/// How much is read from a pipe at once.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;
/// What a runner puts in the place of the middle of a text that is too long to send.
const RUNNERS_CUT: &str = "\n[touba: cut]\n";

/// Makes a pipe for a handler to write to. Gives the supervisor's end, and the handler's.
pub(crate) fn output_pipe() -> io::Result<(pipe::Receiver, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    Ok((pipe::Receiver::from_owned_fd(reader.into())?, writer.into()))
}

/// Writes a handler's input, which it need not read, and closes the pipe. It is to be raced against the call.
pub(crate) async fn feed(pipe: Option<pipe::Sender>, input: &[u8]) -> Infallible {
    if let Some(mut pipe) = pipe {
        let _ = pipe.write_all(input).await;
    }
    std::future::pending().await
}

/// Reads until the pipe closes, or is empty once the sandbox is gone. A handler may have sent its end to a host
/// socket, so waiting for it to close could take for ever.
pub(crate) async fn drain(pipe: &pipe::Receiver, mut is_gone: watch::Receiver<bool>, mut sink: impl FnMut(&[u8])) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        tokio::select! {
            biased;
            _ = is_gone.wait_for(|is_gone| *is_gone) => break,
            _ = pipe.readable() => match pipe.try_read(&mut buffer) {
                Ok(0) => return,
                Ok(length) => sink(&buffer[..length]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                Err(_) => return,
            },
        }
        // A pipe that is never empty must not keep the deadline's timer from running.
        tokio::task::coop::consume_budget().await;
    }
    let mut left = MAX_PIPE_BYTES;
    while let Ok(length @ 1..) = nix::unistd::read(pipe, &mut buffer[..left.min(CHUNK_BYTES)]) {
        sink(&buffer[..length]);
        left -= length;
    }
}

/// What is kept of one of a command's streams.
pub(crate) struct CapturedText {
    pub text: String,
    /// Whether the middle was cut out.
    pub is_cut: bool,
}

/// Keeps the head and the tail of a stream. Its secrets are redacted before it is cut.
pub(crate) struct Transcript {
    redacted: Stream,
    kept: HeadAndTail,
    head: Vec<u8>,
}

impl Transcript {
    pub fn new(limit: u64, redactor: &Redactor) -> Self {
        Self { redacted: redactor.stream(Style::Mark), kept: HeadAndTail::new(limit), head: Vec::new() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.head.extend(self.kept.push(&self.redacted.push(bytes)));
    }

    pub fn finish(mut self) -> CapturedText {
        self.head.extend(self.kept.push(&self.redacted.finish_cut_off()));
        let tail = self.kept.finish();
        self.head.extend(tail.bytes);
        let text =
            String::from_utf8(self.head).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        CapturedText { text, is_cut: tail.is_cut }
    }

    /// Redacts and cuts a text from a runner. Where that has cut it already, a piece of a secret may lie on either
    /// side, which cannot be recognised. So as much as a secret could take is left out there.
    pub fn of(text: &str, limit: u64, redactor: &Redactor) -> CapturedText {
        let clean = redactor.text(text);
        let mut transcript = Self::new(limit, &Redactor::default());
        let (Some(first_cut), Some(last_cut)) = (clean.find(RUNNERS_CUT), clean.rfind(RUNNERS_CUT)) else {
            transcript.push(clean.as_bytes());
            return transcript.finish();
        };
        // The longest spelling escapes every byte several times over. To allow for that could leave nothing.
        let longest = redactor.longest_spelling();
        let margin = longest.min((first_cut / 2).max(longest / 8));
        let head = &clean[..clean.floor_char_boundary(first_cut.saturating_sub(margin))];
        let tail = &clean[clean.ceil_char_boundary(last_cut + RUNNERS_CUT.len() + margin)..];
        for part in [head, RUNNERS_CUT, tail] {
            transcript.push(part.as_bytes());
        }
        CapturedText { is_cut: true, ..transcript.finish() }
    }
}

/// Captures a stream as text of at most `limit` bytes, with its secrets redacted.
pub(crate) async fn text(
    pipe: pipe::Receiver,
    is_gone: watch::Receiver<bool>,
    limit: u64,
    redactor: Redactor,
) -> CapturedText {
    let mut transcript = Transcript::new(limit, &redactor);
    drain(&pipe, is_gone, |chunk| transcript.push(chunk)).await;
    transcript.finish()
}
