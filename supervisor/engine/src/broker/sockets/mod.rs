//! Answers `connect` and `listen`, for either or both of two reasons.
//!
//! **Below ABI 9, Landlock cannot tell a call's own Unix sockets from the host's.** Seccomp sees neither a socket's
//! family nor an address, so the filter refers every `connect`. None is then ever continued, because another thread could
//! swap the descriptor or the address after the check. The broker copies both, checks its copies, connects by itself and
//! hands back the result.
//!
//! **A call with hosts has its connections led to the proxy,** by `redirect`.
//!
//! `listen` tells the broker of the call's own sockets. That call reaches nothing, and is continued.
//!
//! A sandbox that has no network namespace is served by [`MadeSockets`] instead.

mod blocking;
mod caller;
pub(super) mod given;
mod made;
mod own;
mod redirect;
mod shown;
mod socket_file;
mod ticker;

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockType, SockaddrLike, SockaddrStorage, getsockname, getsockopt, sockopt};

use self::caller::Caller;
pub(crate) use self::made::MadeSockets;
use self::own::OwnSockets;
use self::socket_file::{address_of, is_listened_on};
use super::listener::Answer;
use crate::network::Network;

/// Makes the connections of one sandbox.
pub(super) struct SocketBroker {
    /// Without this, the filter alone would allow each of these calls.
    guards_unix_sockets: bool,
    /// Whether the sandbox is in the host's network, and so shares the abstract names with the host.
    shares_network: bool,
    own: OwnSockets,
    redirects_in: Option<Arc<Network>>,
}

impl SocketBroker {
    pub fn new(guards_unix_sockets: bool, shares_network: bool, redirects_in: Option<Arc<Network>>) -> Self {
        Self { guards_unix_sockets, shares_network, own: OwnSockets::default(), redirects_in }
    }

    /// Whether a system call is one that [`Self::answer`] must answer.
    pub fn takes(call: &libc::seccomp_data) -> bool {
        [libc::SYS_connect, libc::SYS_listen].contains(&i64::from(call.nr))
    }

    /// This blocks for as long as the handler's own call would have.
    pub fn answer(&self, listener: BorrowedFd, notice: &libc::seccomp_notif) -> Answer {
        let caller = Caller::of(listener, notice);
        if i64::from(notice.data.nr) == libc::SYS_listen {
            // A socket that could not be noted still listens. The call only cannot connect to it.
            if let Err(errno) = caller.and_then(|caller| self.note_listener(caller)) {
                tracing::debug!("cannot note a listening socket: {errno}");
            }
            return Answer::Continue;
        }
        let connected = match caller.as_ref().ok().and_then(|caller| self.redirect(caller)) {
            Some(connected) => connected,
            None if self.guards_unix_sockets => caller.and_then(|caller| self.connect(&caller)),
            None => return Answer::Continue,
        };
        connected.map_or_else(Answer::Fail, |()| Answer::Done)
    }

    fn redirect(&self, caller: &Caller) -> Option<Result<(), i32>> {
        let redirector = self.redirects_in.as_ref()?.redirector()?;
        redirect::connect(caller, &caller.address().ok()?, &redirector)
    }

    fn note_listener(&self, caller: Caller) -> Result<(), i32> {
        if let Some(redirector) = self.redirects_in.as_ref().and_then(|network| network.redirector())
            && let Some(address) = redirect::own_address(&caller)
        {
            redirector.note_listener(address.port());
        }
        if self.guards_unix_sockets && family_of(&caller.socket)? == Some(AddressFamily::Unix) {
            self.own.note(caller, self.shares_network).map_err(number)?;
        }
        Ok(())
    }

    fn connect(&self, caller: &Caller) -> Result<(), i32> {
        let family = family_of(&caller.socket)?;
        let address = caller.address().map_err(number)?;
        match family {
            // The socket's own network decides how far it reaches, whoever connects it.
            Some(AddressFamily::Inet | AddressFamily::Inet6) => blocking::connect(caller, &address),
            // The supervisor may have the capability to name another peer than the kernel, which the handler has not.
            Some(AddressFamily::Netlink) if address.iter().skip(4).all(|byte| *byte == 0) => {
                blocking::connect(caller, &address)
            }
            Some(AddressFamily::Unix) => self.connect_unix(caller, &address),
            _ => Err(libc::EPERM),
        }
    }

    fn connect_unix(&self, caller: &Caller, address: &[u8]) -> Result<(), i32> {
        let kind = getsockopt(&caller.socket, sockopt::SockType).map_err(number)?;
        if ![SockType::Stream, SockType::SeqPacket].contains(&kind) {
            return Err(libc::EPERM);
        }
        match UnixAddress::parse(address).ok_or(libc::EINVAL)? {
            UnixAddress::Path(path) => {
                let file = caller.open(path.as_ref()).map_err(number)?;
                let by_descriptor = address_of(&file);
                if !self.own.has_file(&file) {
                    return Err(denial(kind, &by_descriptor, libc::EACCES));
                }
                // No other socket can ever be bound to this file, so it does not matter what becomes of the path.
                blocking::connect(caller, &by_descriptor)
            }
            // In a network of its own, every name is the call's.
            UnixAddress::Abstract(_) if !self.shares_network => blocking::connect(caller, address),
            UnixAddress::Abstract(name) => match self.own.listener_named(name, kind) {
                // While this is held, nobody else can take the name.
                Some(_held) => blocking::connect(caller, address),
                None => Err(denial(kind, address, libc::EPERM)),
            },
        }
    }
}

/// What a `sockaddr_un` names.
#[derive(Debug, PartialEq)]
enum UnixAddress<'a> {
    Path(&'a OsStr),
    Abstract(&'a [u8]),
}

impl<'a> UnixAddress<'a> {
    /// Reads an address as the kernel does. Gives `None` for one that it would refuse.
    fn parse(address: &'a [u8]) -> Option<Self> {
        let (family, rest) = address.split_first_chunk()?;
        if u16::from_ne_bytes(*family) != libc::AF_UNIX as u16 || address.len() > size_of::<libc::sockaddr_un>() {
            return None;
        }
        match rest {
            [] => None,
            [0, name @ ..] => Some(Self::Abstract(name)),
            path => Some(Self::Path(OsStr::from_bytes(path.split(|byte| *byte == 0).next()?))),
        }
    }
}

/// The errno for a socket that is not the call's. If nobody listens there, a program must hear so, or it would not
/// remove the stale file that an earlier call has left.
fn denial(kind: SockType, address: &[u8], errno: i32) -> i32 {
    if is_listened_on(kind, address) { errno } else { libc::ECONNREFUSED }
}

fn family_of(socket: &OwnedFd) -> Result<Option<AddressFamily>, i32> {
    Ok(getsockname::<SockaddrStorage>(socket.as_raw_fd()).map_err(number)?.family())
}

fn number(errno: Errno) -> i32 {
    errno as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_the_kernel_reads_it() {
        let unix = |rest: &[u8]| [&(libc::AF_UNIX as u16).to_ne_bytes(), rest].concat();
        assert_eq!(UnixAddress::parse(&unix(b"/a\0junk")), Some(UnixAddress::Path("/a".as_ref())));
        assert_eq!(UnixAddress::parse(&unix(b"\0a\0")), Some(UnixAddress::Abstract(b"a\0")));
        assert_eq!(UnixAddress::parse(&unix(b"\0")), Some(UnixAddress::Abstract(b"")));
        for refused in [unix(b""), unix(&[b'a'; 109]), b"\0\0/a".to_vec(), vec![1]] {
            assert_eq!(UnixAddress::parse(&refused), None);
        }
    }
}
