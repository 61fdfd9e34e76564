//! Sends and receives messages. Each is one packet: the message, the names of its descriptors, and the descriptors.

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use bincode::{Decode, Encode};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, sendmsg, socketpair};

use crate::codec::{self, DecodeError};
use crate::descriptors::{DescriptorName, Descriptors, WrongDescriptors};
use crate::sys::{self, MAX_DESCRIPTORS};

/// This has room for any message, with the names of as many descriptors as the kernel passes at once.
const MAX_PACKET_BYTES: usize = 2048;

/// Why no message was received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiveError {
    /// The other side has gone.
    Closed,
    /// The system call failed. `EMFILE` means that this process had no room for the message's descriptors.
    System(Errno),
    /// The packet is not a message of this release.
    Decode(DecodeError),
    /// The message does not have the descriptors that it should.
    WrongDescriptors,
}

impl From<WrongDescriptors> for ReceiveError {
    fn from(_: WrongDescriptors) -> Self {
        Self::WrongDescriptors
    }
}

/// Makes the two ends of a channel. Both close on exec.
pub fn pair() -> nix::Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
}

/// Sends a message, with copies of these descriptors.
pub fn send(socket: impl AsFd, message: &impl Encode, descriptors: &[(DescriptorName, BorrowedFd)]) -> nix::Result<()> {
    let names: Vec<DescriptorName> = descriptors.iter().map(|(name, _)| *name).collect();
    let numbers: Vec<RawFd> = descriptors.iter().map(|(_, file)| file.as_raw_fd()).collect();
    let packet = codec::encode(&(message, names));
    let rights = [ControlMessage::ScmRights(&numbers)];
    let control = if numbers.is_empty() { &[][..] } else { &rights };
    sendmsg::<()>(socket.as_fd().as_raw_fd(), &[IoSlice::new(&packet)], control, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

/// Receives a message and its descriptors. After an error, none of those is left open.
pub fn receive<T: Decode<()>>(socket: impl AsFd) -> Result<(T, Descriptors), ReceiveError> {
    let mut packet = [0; MAX_PACKET_BYTES];
    let mut received = sys::receive(socket.as_fd(), &mut packet, MAX_DESCRIPTORS);
    // A peer that exits with a command unread causes one reset. What it sent before is still queued.
    if matches!(received, Err(Errno::ECONNRESET)) {
        received = sys::receive(socket.as_fd(), &mut packet, MAX_DESCRIPTORS);
    }
    let (length, files) = received.map_err(ReceiveError::System)?;
    if length == 0 {
        return Err(ReceiveError::Closed);
    }
    let (message, names) = codec::decode(&packet[..length]).map_err(ReceiveError::Decode)?;
    Ok((message, Descriptors::new(names, files)?))
}

/// Receives a message that must come without descriptors.
pub fn receive_plain<T: Decode<()>>(socket: impl AsFd) -> Result<T, ReceiveError> {
    let (message, descriptors) = receive(socket)?;
    descriptors.finish()?;
    Ok(message)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::{Read, pipe};

    use nix::fcntl::{FcntlArg, OFlag, fcntl};
    use nix::sys::stat::fstat;

    use super::DescriptorName::{Handler, Held, Plan};
    use super::*;
    use crate::LauncherCommand;

    #[test]
    fn a_name_finds_its_descriptor_in_any_order() {
        let (sender, receiver) = pair().unwrap();
        let (null, zero) = (File::open("/dev/null").unwrap(), File::open("/dev/zero").unwrap());
        let mut sent = [(Plan, null.as_fd()), (Handler(2), zero.as_fd())];
        for _ in 0..2 {
            send(&sender, &LauncherCommand::Launch, &sent).unwrap();
            let (_, mut descriptors) = receive::<LauncherCommand>(&receiver).unwrap();
            for (name, original) in [(Plan, &null), (Handler(2), &zero)] {
                assert_eq!(fstat(descriptors.take(name).unwrap()).unwrap().st_rdev, fstat(original).unwrap().st_rdev);
            }
            sent.reverse();
        }
    }

    #[test]
    fn a_plain_message_may_not_bring_a_descriptor() {
        let (sender, receiver) = pair().unwrap();
        send(&sender, &LauncherCommand::Go, &[]).unwrap();
        assert_eq!(receive_plain(&receiver), Ok(LauncherCommand::Go));
        send(&sender, &LauncherCommand::Go, &[(Held, sender.as_fd())]).unwrap();
        assert_eq!(receive_plain::<LauncherCommand>(&receiver), Err(ReceiveError::WrongDescriptors));
    }

    #[test]
    fn the_longest_list_of_names_fits_in_a_packet() {
        let (sender, receiver) = pair().unwrap();
        let name = Handler(RawFd::MIN);
        send(&sender, &LauncherCommand::Begin, &[(name, sender.as_fd()); MAX_DESCRIPTORS]).unwrap();
        let (_, mut descriptors) = receive::<LauncherCommand>(&receiver).unwrap();
        assert_eq!(descriptors.take_all(name).len(), MAX_DESCRIPTORS);
    }

    #[test]
    fn descriptors_that_arrive_only_in_part_are_closed() {
        let (sender, receiver) = pair().unwrap();
        let (mut reader, writer) = pipe().unwrap();
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        send(&sender, &LauncherCommand::Begin, &[(Held, writer.as_fd()); 5]).unwrap();
        drop(writer);
        assert!(reader.read(&mut [0]).is_err(), "the queued copies keep the pipe open");

        let received = sys::receive(receiver.as_fd(), &mut [0; MAX_PACKET_BYTES], 2);
        assert_eq!(received.err(), Some(Errno::EMFILE));
        assert_eq!(reader.read(&mut [0]).ok(), Some(0));
    }
}
