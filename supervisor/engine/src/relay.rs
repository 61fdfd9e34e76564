//! Copies between the supervisor's own stdio and a handler's pipes.
//!
//! A handler never gets the caller's descriptors: through one it could chmod or truncate a redirected file, or push
//! input into a terminal. They may be files and must stay blocking, so each copy has a thread.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{read, write};
use tokio::sync::oneshot;
use touba_base::Redactor;
use touba_base::redact::{Stream, Style};

use crate::capture::{CHUNK_BYTES, MAX_PIPE_BYTES};
use crate::console;
use crate::head_and_tail::HeadAndTail;
use crate::terminal::Suspender;

/// How long a handler must be silent before the last word of its output is passed on.
const PAUSE_MS: u8 = 20;
const STACK_BYTES: usize = 128 << 10;

/// The copies of one call.
pub(crate) struct Relays {
    /// This is closed to tell the threads that the sandbox is gone.
    running: PipeWriter,
    /// The other end of `running`, which each thread watches.
    is_gone: PipeReader,
    outputs: Vec<oneshot::Receiver<Delivery>>,
    redactor: Redactor,
    copies: Copies,
}

/// Copies that have not been started. Making their threads can wait until bubblewrap is at work.
#[derive(Default)]
pub(crate) struct Copies(Vec<Box<dyn FnOnce() + Send + Sync>>);

impl Copies {
    /// Starts a thread for each.
    pub fn start(self) -> io::Result<()> {
        for copy in self.0 {
            thread::Builder::new().stack_size(STACK_BYTES).spawn(copy)?;
        }
        Ok(())
    }
}

/// What became of one stream.
#[derive(Clone, Copy, Default)]
pub(crate) struct Delivery {
    pub is_cut: bool,
    /// Why the caller's descriptor took no more, unless its reader had merely left.
    pub error: Option<Errno>,
}

impl Relays {
    pub fn new(redactor: Redactor) -> io::Result<Self> {
        let (is_gone, running) = io::pipe()?;
        Ok(Self { running, is_gone, outputs: Vec::new(), redactor, copies: Copies::default() })
    }

    /// Adds a copy from the supervisor's stdin. Its thread is not waited for: the caller's input may never end.
    pub fn input(&mut self, to: OwnedFd, suspender: Option<Suspender>) -> io::Result<()> {
        let is_gone = self.is_gone.try_clone()?;
        self.copies.0.push(Box::new(move || copy_input(to, &is_gone, suspender)));
        Ok(())
    }

    /// Adds a copy of one of the handler's outputs. If `to` takes no more, `from` is closed, and the handler learns of
    /// it as it would unconfined.
    pub fn output(
        &mut self,
        from: OwnedFd,
        to: impl AsFd + Send + Sync + 'static,
        limit: Option<u64>,
    ) -> io::Result<()> {
        let is_gone = self.is_gone.try_clone()?;
        let (delivered, delivery) = oneshot::channel();
        self.outputs.push(delivery);
        let redacted = self.redactor.stream(Style::Mark);
        self.copies.0.push(Box::new(move || {
            let _ = delivered.send(copy_output(from, to.as_fd(), &is_gone, redacted, limit));
        }));
        Ok(())
    }

    /// Gives the copies that have been added, for the launch to start.
    pub fn take_copies(&mut self) -> Copies {
        std::mem::take(&mut self.copies)
    }

    /// Waits until the caller has taken all that was written, and gives what became of each output, in the order in
    /// which they were added. Call this once the sandbox is gone.
    pub async fn finish(self) -> Vec<Delivery> {
        drop(self.running);
        let mut deliveries = Vec::new();
        for delivery in self.outputs {
            deliveries.push(delivery.await.unwrap_or_default());
        }
        deliveries
    }
}

fn copy_input(to: OwnedFd, is_gone: &PipeReader, suspender: Option<Suspender>) {
    let stdin = io::stdin();
    let mut buffer = vec![0; CHUNK_BYTES];
    // A shell's background job would be stopped for reading its terminal.
    let _ = SigSet::from(Signal::SIGTTIN).thread_block();
    while wait(stdin.as_fd(), is_gone) == Woken::Data {
        let typed = {
            // A question may have taken the terminal meanwhile, and its answer is not for the handler.
            let _terminal = console::share();
            let is_still_there = poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1);
            if is_still_there { read(&stdin, &mut buffer) } else { Err(Errno::EAGAIN) }
        };
        let length = match typed {
            Ok(length @ 1..) => length,
            Err(Errno::EINTR | Errno::EAGAIN) => continue,
            _ => return,
        };
        let asked = suspender.as_ref().and_then(|suspender| suspender.asked_by(to.as_fd(), &buffer[..length]));
        if write_all(to.as_fd(), &buffer[..length]).is_err() {
            return;
        }
        if let (Some(suspender), Some(job)) = (&suspender, asked) {
            suspender.follow(to.as_fd(), job);
        }
    }
}

/// Copies one output to its end. Under a limit, its head is passed on as it comes, and its tail at the end.
fn copy_output(from: OwnedFd, to: BorrowedFd, is_gone: &PipeReader, redacted: Stream, limit: Option<u64>) -> Delivery {
    let mut kept = limit.map(HeadAndTail::new);
    let show = |bytes: &[u8]| {
        let _terminal = console::share();
        write_all(to, bytes)
    };
    let pass_on = |bytes: &[u8]| match &mut kept {
        Some(kept) => show(kept.push(bytes)),
        None => show(bytes),
    };
    let mut copied = copy_redacted(from, is_gone, redacted, pass_on);
    let tail = kept.map(HeadAndTail::finish).unwrap_or_default();
    if copied.is_ok() {
        copied = show(&tail.bytes);
    }
    let error = match copied {
        Ok(()) | Err(Errno::EPIPE) => None,
        Err(errno) => Some(errno),
    };
    Delivery { is_cut: tail.is_cut, error }
}

/// Passes a stream to `sink`, with its secrets redacted.
///
/// The handler may be able to watch where its output goes, so what is held back must not depend on an unseen secret.
fn copy_redacted(
    from: OwnedFd,
    is_gone: &PipeReader,
    mut redacted: Stream,
    mut sink: impl FnMut(&[u8]) -> nix::Result<()>,
) -> nix::Result<()> {
    let mut buffer = vec![0; CHUNK_BYTES];
    // Once the sandbox is gone, no more is read than a pipe can hold.
    let mut left = MAX_PIPE_BYTES;
    while left > 0 {
        // The last word may be a prompt, or the echo of a key.
        let mut source = [PollFd::new(from.as_fd(), PollFlags::POLLIN)];
        if redacted.holds_a_last_word() && poll(&mut source, PAUSE_MS) == Ok(0) {
            sink(&redacted.release_last_word())?;
        }
        let woken = wait(from.as_fd(), is_gone);
        if woken == Woken::Gone {
            break;
        }
        match read(&from, &mut buffer) {
            Ok(length @ 1..) => {
                sink(&redacted.push_blindly(&buffer[..length]))?;
                if woken == Woken::LastData {
                    left = left.saturating_sub(length);
                }
            }
            Err(Errno::EINTR | Errno::EAGAIN) => {}
            _ => break,
        }
    }
    drop(from);
    sink(&redacted.finish_cut_off())
}

/// Why a wait for a stream ended.
#[derive(Clone, Copy, PartialEq)]
enum Woken {
    Data,
    /// The sandbox is gone, and there is still something to read.
    LastData,
    Gone,
}

/// Waits until there is something to read, or the sandbox is gone.
fn wait(source: BorrowedFd, is_gone: &PipeReader) -> Woken {
    loop {
        // In this order, data that was written before the end is seen along with it.
        let mut sources = [is_gone.as_fd(), source].map(|file| PollFd::new(file, PollFlags::POLLIN));
        if poll(&mut sources, PollTimeout::NONE) == Err(Errno::EINTR) {
            continue;
        }
        let [is_gone, has_data] = sources.map(|source| source.any().unwrap_or(true));
        if !has_data {
            return Woken::Gone;
        }
        return if is_gone { Woken::LastData } else { Woken::Data };
    }
}

/// Writes every byte, even if the caller has left its descriptor non-blocking.
fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> nix::Result<()> {
    while !bytes.is_empty() {
        match write(to, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::EAGAIN) => {
                let _ = poll(&mut [PollFd::new(to, PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}
