//! The Unix sockets on which a call has listened.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::socket::{SockType, UnixAddr, getsockname, getsockopt, sockopt};

use super::caller::Caller;
use super::socket_file;
use crate::sys;

/// Each takes one of the supervisor's descriptors. Past this many that are still served, the oldest is forgotten.
const MAX_SOCKETS: usize = 128;

/// It keeps no socket open, so each closes when the handler closes it.
#[derive(Default)]
pub(super) struct OwnSockets(Mutex<VecDeque<OwnSocket>>);

enum OwnSocket {
    /// The file that it is bound to. While that is open, no other file can get its inode's number.
    File(File),
    /// A socket with an abstract name has no file. This is the process that listened, and the socket's number there.
    Abstract(OwnedFd, RawFd),
}

impl OwnSockets {
    /// Notes the socket on which a caller is about to listen. Abstract names matter only in the host's network.
    pub fn note(&self, caller: Caller, shares_network: bool) -> nix::Result<()> {
        let address: UnixAddr = getsockname(caller.socket.as_raw_fd())?;
        let socket = if let Some(path) = address.path() {
            OwnSocket::File(socket_file::of(&caller, path)?)
        } else if shares_network && let Some((pidfd, number)) = caller.holder {
            OwnSocket::Abstract(pidfd, number)
        } else {
            return Ok(());
        };
        if matches!(&socket, OwnSocket::File(file) if self.has_file(file)) {
            return Ok(());
        }
        let mut sockets = self.lock();
        if sockets.len() == MAX_SOCKETS {
            sockets.retain(OwnSocket::is_served);
        }
        if sockets.len() == MAX_SOCKETS {
            sockets.pop_front();
        }
        sockets.push_back(socket);
        Ok(())
    }

    /// Whether one of the call's sockets was bound to this file.
    pub fn has_file(&self, file: &File) -> bool {
        let identity = |file: &File| file.metadata().ok().map(|stat| (stat.dev(), stat.ino()));
        let Some(wanted) = identity(file) else { return false };
        self.lock().iter().any(|socket| matches!(socket, OwnSocket::File(own) if identity(own) == Some(wanted)))
    }

    /// Gives the call's socket that listens on an abstract name. Each type of socket has names of its own.
    pub fn listener_named(&self, name: &[u8], kind: SockType) -> Option<OwnedFd> {
        let is_it = |socket: &OwnedFd| {
            getsockname::<UnixAddr>(socket.as_raw_fd()).is_ok_and(|address| address.as_abstract() == Some(name))
                && getsockopt(socket, sockopt::SockType) == Ok(kind)
        };
        self.lock().iter().filter_map(OwnSocket::abstract_listener).find(is_it)
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<OwnSocket>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OwnSocket {
    fn is_served(&self) -> bool {
        match self {
            // A socket of the other type counts as listened on too.
            Self::File(file) => socket_file::is_listened_on(SockType::Stream, &socket_file::address_of(file)),
            Self::Abstract(..) => self.abstract_listener().is_some(),
        }
    }

    /// What the process has under that number now, if that listens. An accepted socket has the name without holding it.
    fn abstract_listener(&self) -> Option<OwnedFd> {
        let Self::Abstract(pidfd, number) = self else { return None };
        let socket = sys::copy_descriptor(pidfd.as_fd(), *number).ok()?;
        getsockopt(&socket, sockopt::AcceptConn).ok()?.then_some(socket)
    }
}
