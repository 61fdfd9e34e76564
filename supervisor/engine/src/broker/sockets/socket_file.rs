//! Finds the file that a handler's socket is bound to. Its path proves nothing: the handler may have put a host's
//! socket there since.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, getsockopt, recv, send, socket, socketpair, sockopt,
};
use nix::sys::stat::{fstat, makedev};

use super::caller::Caller;
use crate::sys;

/// Opens the file of a socket that was bound to `path`, and is about to listen.
pub(super) fn of(caller: &Caller, path: &Path) -> nix::Result<File> {
    // The supervisor owns a sandbox's own network, so there the kernel simply gives it the file.
    match sys::open_socket_file(caller.socket.as_fd()) {
        Err(Errno::EPERM) => {}
        opened => return opened,
    }
    // In the host's network, it only tells an ordinary user the file's numbers.
    let file = caller.open(path)?;
    let stat = file.metadata().map_err(|_| Errno::EIO)?;
    let has_its_numbers = numbers_of_the_file(&caller.socket)? == (stat.dev(), stat.ino());
    // That inode number is cut to 32 bits, so a host's socket could share it. But the handler's does not listen yet.
    if has_its_numbers && !is_listened_on(getsockopt(&caller.socket, sockopt::SockType)?, &address_of(&file)) {
        return Ok(file);
    }
    Err(Errno::EACCES)
}

/// The address of the socket whose file is open here.
pub(super) fn address_of(file: &File) -> Vec<u8> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    [&(libc::AF_UNIX as u16).to_ne_bytes(), path.as_bytes()].concat()
}

/// Whether somebody may be listening at an address. The listener hears nothing of this: the socket that asks is
/// connected already, which the kernel notices only after it has looked for the other.
pub(super) fn is_listened_on(kind: SockType, address: &[u8]) -> bool {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let Ok((connected, _peer)) = socketpair(AddressFamily::Unix, kind, None, flags) else { return true };
    sys::connect(connected.as_fd(), address) != Err(Errno::ECONNREFUSED)
}

/// Asks the kernel's `sock_diag` for the device and inode of a socket's file.
fn numbers_of_the_file(bound: &OwnedFd) -> nix::Result<(u64, u64)> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const UDIAG_SHOW_VFS: u32 = 2;
    const UNIX_DIAG_VFS: u16 = 1;
    /// All states, and no cookie.
    const ANY: [u8; 4] = [0xff; 4];

    // An `nlmsghdr`, and then a `unix_diag_req`.
    let request = [
        &40u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[libc::AF_UNIX as u8, 0, 0, 0],
        &ANY,
        &(fstat(bound)?.st_ino as u32).to_ne_bytes(),
        &UDIAG_SHOW_VFS.to_ne_bytes(),
        &ANY,
        &ANY,
    ];
    let kernel = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkSockDiag)?;
    send(kernel.as_raw_fd(), &request.concat(), MsgFlags::empty())?;
    let mut reply = [0; 128];
    recv(kernel.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT)?;

    // An `nlmsghdr` and a `unix_diag_msg` of 16 bytes each, and then the attribute that was asked for.
    let half_at = |offset: usize| u16::from_ne_bytes([reply[offset], reply[offset + 1]]);
    let word_at = |offset: usize| u64::from(u32::from_ne_bytes([0, 1, 2, 3].map(|index| reply[offset + index])));
    if half_at(4) != SOCK_DIAG_BY_FAMILY || half_at(34) != UNIX_DIAG_VFS {
        return Err(Errno::ENOENT);
    }
    // Inside the kernel, a device's minor number has 20 bits.
    let (inode, device) = (word_at(36), word_at(40));
    Ok((makedev(device >> 20, device & 0xf_ffff), inode))
}
