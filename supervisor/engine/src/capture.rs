//! Reads a handler's pipes in bounded memory.

use std::borrow::Cow;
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

    /// Takes the next part, and gives what of it may be passed on now.
    pub fn push<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let clean = self.redacted.push(bytes);
        self.head.extend(self.kept.push(&clean));
        clean
    }

    /// Gives what has been held back because it could begin a secret. Call this when the stream has ended.
    pub fn flush(&mut self) -> Vec<u8> {
        let clean = self.redacted.finish_cut_off();
        self.head.extend(self.kept.push(&clean));
        clean
    }

    pub fn finish(mut self) -> CapturedText {
        self.flush();
        let tail = self.kept.finish();
        self.head.extend(tail.bytes);
        let text =
            String::from_utf8(self.head).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        CapturedText { text, is_cut: tail.is_cut }
    }

    /// Redacts and cuts a text that is complete.
    pub fn of(text: &str, limit: u64, redactor: &Redactor) -> CapturedText {
        let mut transcript = Self::new(limit, &Redactor::default());
        transcript.push(redactor.text(text).as_bytes());
        transcript.finish()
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
    drain(&pipe, is_gone, |chunk| drop(transcript.push(chunk))).await;
    transcript.finish()
}
