//! One message a packet, with descriptors.

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use bincode::{Decode, Encode};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, sendmsg, socketpair};

use crate::{codec, sys};

const MAX_MESSAGE_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The other side has gone.
    Closed,
    System(Errno),
    Codec(codec::Error),
}

pub fn pair() -> nix::Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
}

pub fn send(socket: impl AsFd, message: &impl Encode, descriptors: &[BorrowedFd]) -> nix::Result<()> {
    let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&numbers)];
    let control = if numbers.is_empty() { &[][..] } else { &rights };
    let bytes = codec::encode(message);
    sendmsg::<()>(socket.as_fd().as_raw_fd(), &[IoSlice::new(&bytes)], control, MsgFlags::MSG_NOSIGNAL, None).map(drop)
}

pub fn receive<T: Decode<()>>(socket: impl AsFd) -> Result<(T, Vec<OwnedFd>), Error> {
    let mut buffer = [0; MAX_MESSAGE_BYTES];
    let mut received = sys::receive(socket.as_fd(), &mut buffer);
    // A peer that exits with a command unread causes one reset. What it sent before is still queued.
    if matches!(received, Err(Errno::ECONNRESET)) {
        received = sys::receive(socket.as_fd(), &mut buffer);
    }
    match received.map_err(Error::System)? {
        (0, _) => Err(Error::Closed),
        (length, descriptors) => Ok((codec::decode(&buffer[..length]).map_err(Error::Codec)?, descriptors)),
    }
}
