//! The supervisor's end of a channel into a sandbox. It never blocks the runtime.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use touba_protocol::channel::{self, ReceiveError};
use touba_protocol::{DescriptorName, LauncherCommand};

use crate::sys;

/// One end of a channel, registered with the runtime.
pub(crate) struct AsyncChannel(AsyncFd<OwnedFd>);

impl AsyncChannel {
    /// Gives the supervisor's end, and the end for the sandbox.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (own, inner) = channel::pair()?;
        fcntl(&own, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((Self(sys::watch_readable(own)?), inner))
    }

    /// Sends a command, or fails at once.
    pub fn send(&self, command: LauncherCommand, descriptors: &[(DescriptorName, BorrowedFd)]) -> nix::Result<()> {
        channel::send(self.0.get_ref(), &command, descriptors)
    }

    /// Waits for a message, which `read` takes from the socket. That is one of the functions of [`channel`].
    pub async fn receive<T>(&self, read: impl Fn(&OwnedFd) -> Result<T, ReceiveError>) -> Result<T, ReceiveError> {
        let attempt = |socket: &OwnedFd| match read(socket) {
            Err(ReceiveError::System(Errno::EAGAIN)) => Err(io::ErrorKind::WouldBlock.into()),
            received => Ok(received),
        };
        self.0.async_io(Interest::READABLE, attempt).await.unwrap_or(Err(ReceiveError::Closed))
    }

    /// Gives the socket, for reading without a wait. It gives `EAGAIN` if there is no message.
    pub fn socket(&self) -> &OwnedFd {
        self.0.get_ref()
    }
}
