//! Lets a call use its own Unix sockets where Landlock cannot tell them from the host's, which is below ABI 9.
//!
//! Seccomp sees neither a socket's family nor an address, so the filter refers every `connect`. None is ever continued,
//! because another thread could swap the descriptor or the address after the check. The broker copies both, checks its
//! copies, connects by itself and hands back the result.
//!
//! The filter also refers `listen`, which tells the broker of the call's own sockets. That call reaches nothing, and is
//! continued.

mod blocking;
mod caller;
mod own;
mod socket_file;
mod ticker;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex, PoisonError};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockType, SockaddrLike, SockaddrStorage, getsockname, getsockopt, sockopt};

use self::caller::Caller;
use self::own::OwnSockets;
use self::socket_file::{address_of, is_listened_on};
use super::listener::{self, Answer};
use crate::sys;

/// A `connect` may block, so each gets a thread. Each of those holds up to three descriptors, and further calls wait.
const MAX_THREADS: usize = 64;
/// A killed task leaves its notice in the queue, so the limit on tasks does not bound that.
const MAX_WAITING: usize = 1 << 14;
/// A thread only follows a path and makes a few system calls.
const STACK_BYTES: usize = 128 << 10;

/// Whether a broker can work on this host. If not, the filter denies Unix sockets and refers nothing for them.
pub(crate) fn is_possible() -> bool {
    // At this level, Yama lets no process take a descriptor from another.
    let is_forbidden = std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope == b"3\n");
    !is_forbidden && sys::filters_allow_a_broker()
}

/// Whether a system call is one that [`SocketBroker::serve`] must answer.
pub(super) fn is_brokered(call: &libc::seccomp_data) -> bool {
    [libc::SYS_connect, libc::SYS_listen].contains(&i64::from(call.nr))
}

/// Makes the connections of one sandbox.
pub(crate) struct SocketBroker {
    /// Whether the sandbox is in the host's network, and so shares the abstract names with the host.
    shares_network: bool,
    own: OwnSockets,
    queue: Mutex<Queue>,
}

/// The notices that no thread has taken yet, and the number of threads that will look for one before they end.
#[derive(Default)]
struct Queue {
    waiting: VecDeque<libc::seccomp_notif>,
    threads: usize,
}

impl SocketBroker {
    pub fn new(shares_network: bool) -> Arc<Self> {
        Arc::new(Self { shares_network, own: OwnSockets::default(), queue: Mutex::default() })
    }

    /// Has another thread answer a notice.
    pub(super) fn serve(self: &Arc<Self>, listener: &Arc<OwnedFd>, notice: libc::seccomp_notif) {
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        if queue.threads < MAX_THREADS {
            let (broker, listener) = (self.clone(), listener.clone());
            let work = move || broker.answer_all(listener.as_fd());
            queue.threads += usize::from(std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work).is_ok());
        }
        if queue.threads > 0 && queue.waiting.len() < MAX_WAITING {
            queue.waiting.push_back(notice);
        } else {
            listener::answer(listener.as_fd(), &notice, Answer::Fail(libc::EAGAIN));
        }
    }

    /// Answers notices until none waits.
    fn answer_all(&self, listener: BorrowedFd) {
        // A root supervisor must not lend the handler its right to pass through any directory. It keeps its rights over
        // the sandbox, which come from owning that.
        let is_unprivileged = sys::drop_effective_capabilities().is_ok();
        loop {
            let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
            let Some(notice) = queue.waiting.pop_front() else {
                queue.threads -= 1;
                return;
            };
            drop(queue);
            let answer = if is_unprivileged { self.decide(listener, &notice) } else { Answer::Fail(libc::EPERM) };
            listener::answer(listener, &notice, answer);
        }
    }

    fn decide(&self, listener: BorrowedFd, notice: &libc::seccomp_notif) -> Answer {
        let caller = Caller::of(listener, notice);
        if i64::from(notice.data.nr) == libc::SYS_listen {
            // A socket that could not be noted still listens. The call only cannot connect to it.
            if let Err(errno) = caller.and_then(|caller| self.note_listener(caller)) {
                tracing::debug!("cannot note a listening socket: {errno}");
            }
            return Answer::Continue;
        }
        match caller.and_then(|caller| self.connect(&caller)) {
            Ok(()) => Answer::Done,
            Err(errno) => Answer::Fail(errno),
        }
    }

    fn note_listener(&self, caller: Caller) -> Result<(), i32> {
        if family_of(&caller.socket)? == Some(AddressFamily::Unix) {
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
