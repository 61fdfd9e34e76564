//! A process's stdio, and the agent's ends of it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::openpty;
use tokio::io::unix::AsyncFd;
use touba_frames::{MAX_CHUNK_BYTES, Wiring};

use crate::sys;

/// The agent's end of a pipe, a socket or a terminal. It never blocks.
pub struct End(AsyncFd<OwnedFd>);

/// Both ends of all that a process is wired with.
pub struct Stdio {
    /// What becomes its descriptors 0, 1 and 2.
    pub childs: [OwnedFd; 3],
    pub input: End,
    /// Its channel, its stdout and its stderr, as far as it has them.
    pub outputs: [Option<End>; 3],
}

impl Stdio {
    pub fn new(wiring: Wiring) -> io::Result<Self> {
        if let Wiring::Terminal(size) = wiring {
            let terminal = openpty(None, None)?;
            for end in [&terminal.master, &terminal.slave] {
                fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
            }
            sys::resize(terminal.master.as_fd(), size)?;
            return Ok(Self {
                childs: [terminal.slave.try_clone()?, terminal.slave.try_clone()?, terminal.slave],
                input: End::new(terminal.master.try_clone()?)?,
                outputs: [None, Some(End::new(terminal.master)?), None],
            });
        }
        let (childs_input, input, channel): (OwnedFd, OwnedFd, _) = if wiring == Wiring::Channel {
            let (childs, own) = UnixStream::pair()?;
            (childs.into(), own.try_clone()?.into(), Some(End::new(own.into())?))
        } else {
            let (childs, own) = io::pipe()?;
            (childs.into(), own.into(), None)
        };
        let ((stdout, childs_stdout), (stderr, childs_stderr)) = (io::pipe()?, io::pipe()?);
        Ok(Self {
            childs: [childs_input, childs_stdout.into(), childs_stderr.into()],
            input: End::new(input)?,
            outputs: [channel, Some(End::new(stdout.into())?), Some(End::new(stderr.into())?)],
        })
    }
}

impl End {
    fn new(file: OwnedFd) -> io::Result<Self> {
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self(sys::watch(file)?))
    }

    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Adds what can be read at once, up to a chunk. Says whether more can ever come.
    pub fn read_into(&self, output: &mut Vec<u8>) -> bool {
        let mut buffer = [0; 16 << 10];
        let mut room = MAX_CHUNK_BYTES;
        while room > 0 {
            let most = room.min(buffer.len());
            match nix::unistd::read(&self.0, &mut buffer[..most]) {
                Ok(length @ 1..) => {
                    output.extend(&buffer[..length]);
                    room -= length;
                }
                Err(Errno::EAGAIN | Errno::EINTR) => break,
                // A terminal says EIO at its end.
                Ok(0) | Err(_) => return false,
            }
        }
        true
    }

    /// Waits until there may be more to read than [`Self::read_into`] last found.
    pub async fn until_readable(&self) {
        if let Ok(mut readiness) = self.0.readable().await {
            readiness.clear_ready();
        }
    }

    /// Reads and drops all that still comes, so that a process in the background neither blocks nor gets SIGPIPE.
    pub async fn discard(self) {
        let mut dropped = Vec::new();
        while self.read_into(&mut dropped) {
            if dropped.len() < MAX_CHUNK_BYTES {
                self.until_readable().await;
            } else {
                tokio::task::yield_now().await;
            }
            dropped.clear();
        }
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut readiness = self.0.writable().await?;
            let is_closed = readiness.ready().is_write_closed();
            match nix::unistd::write(&self.0, bytes) {
                Ok(length) => bytes = &bytes[length..],
                // A full terminal that nobody has open says so for ever.
                Err(Errno::EAGAIN) if is_closed => return Err(Errno::EPIPE.into()),
                Err(Errno::EAGAIN) => readiness.clear_ready(),
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }
}
