//! Makes, binds and connects the sockets of a handler that shares the host's network without being granted it.
//!
//! A container denies `pidfd_getfd`, so the broker cannot take a copy of a handler's socket. It therefore makes each one
//! itself, and keeps a copy until that is connected or listens. It finds the copy again by its inode.
//!
//! `connect` and `listen` are never continued, and no socket reaches anything without one of them. A `bind` to a path is,
//! because Landlock must judge that. If another thread swaps its arguments, the call takes a name that it cannot listen on.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    AddressFamily, Backlog, Shutdown, SockFlag, SockType, UnixAddr, getsockname, getsockopt, listen, setsockopt,
    shutdown, socket, sockopt,
};
use nix::sys::stat::fstat;
use nix::unistd::Pid;
use touba_egress::Denial;
use touba_mechanisms::Enforcement;
use touba_policies::{PROXY_PORT, Rights};
use touba_protocol::family;

use super::caller::Caller;
use super::own::OwnSockets;
use super::shown::ShownAddresses;
use super::socket_file::address_of;
use super::{UnixAddress, blocking, denial, family_of, number, redirect};
use crate::broker::listener::Answer;
use crate::network::{Loopback, NAME_SERVER, Network};
use crate::own_directory::random_name;
use crate::sys;
use crate::task::{Task, path_of_own};

/// Each time that this many more copies are held, those that the handler has closed are looked for.
const TIDY_EVERY: usize = 32;
const MAX_HELD: usize = 512;
/// How long a connection over the loopback may take to arrive.
const PATIENCE_MS: u16 = 1000;
const PROXY: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, PROXY_PORT);

/// The sockets of one sandbox. An error here is the errno to answer with.
pub(crate) struct MadeSockets {
    /// Those that are neither connected nor listening, by inode.
    held: Mutex<HashMap<u64, OwnedFd>>,
    own: OwnSockets,
    shown: ShownAddresses,
    loopback: Arc<Loopback>,
    network: Option<Arc<Network>>,
    enforcement: Enforcement,
    launcher: Pid,
}

impl MadeSockets {
    pub fn new(
        loopback: &Arc<Loopback>,
        network: Option<&Arc<Network>>,
        enforcement: &Enforcement,
        launcher: Pid,
    ) -> Self {
        let (loopback, network, enforcement) = (loopback.clone(), network.cloned(), enforcement.clone());
        let (held, own, shown) = Default::default();
        Self { held, own, shown, loopback, network, enforcement, launcher }
    }

    pub(in crate::broker) fn takes(call: &libc::seccomp_data) -> bool {
        [libc::SYS_socket, libc::SYS_bind, libc::SYS_listen, libc::SYS_connect, libc::SYS_getsockname]
            .contains(&call.nr.into())
    }

    /// This blocks for as long as the handler's own call would have.
    pub(in crate::broker) fn answer(&self, listener: BorrowedFd, notice: &libc::seccomp_notif) -> Answer {
        let call = i64::from(notice.data.nr);
        if call == libc::SYS_socket {
            return self.make(listener, notice).map_or_else(|errno| Answer::Fail(number(errno)), |()| Answer::Sent);
        }
        let (inode, caller) = match self.find(notice) {
            Ok((inode, _)) if call == libc::SYS_getsockname => return self.shown.answer(listener, notice, inode),
            Ok((inode, Some(socket))) => (inode, Caller::with(listener, notice, socket)),
            // It is one end of a pair, a routing socket, or one that is connected or listens already.
            Ok((_, None)) if call == libc::SYS_bind => {
                let family = Task(notice.pid as i32).memory(notice.data.args[1], 2);
                let is_routing = family.is_some_and(|family| family == (libc::AF_NETLINK as u16).to_ne_bytes());
                return if is_routing && self.enforcement.reads_interfaces() {
                    Answer::Continue
                } else {
                    Answer::Fail(libc::EINVAL)
                };
            }
            Ok((_, None)) if call == libc::SYS_listen => return Answer::Done,
            Ok((_, None)) => return Answer::Fail(libc::EISCONN),
            Err(errno) => return Answer::Fail(errno),
        };
        let result = match call {
            libc::SYS_bind => return self.bind(&caller).unwrap_or_else(Answer::Fail),
            libc::SYS_listen => self.listen(caller, notice.data.args[1] as i32),
            _ => {
                self.shown.forget(inode);
                self.connect(&caller)
            }
        };
        // With a copy here, the socket would not close when the handler closes it.
        if matches!(result, Ok(()) | Err(libc::EINPROGRESS)) {
            self.held().remove(&inode);
        }
        result.map_or_else(Answer::Fail, |()| Answer::Done)
    }

    fn make(&self, listener: BorrowedFd, notice: &libc::seccomp_notif) -> nix::Result<()> {
        let [family, kind, ..] = notice.data.args.map(|argument| argument as i32);
        let flags = SockFlag::from_bits(kind & !0xf).ok_or(Errno::EINVAL)?;
        let (family, kind) = match (family, kind & 0xf) {
            (libc::AF_INET, libc::SOCK_STREAM) => (AddressFamily::Inet, SockType::Stream),
            (libc::AF_INET6, libc::SOCK_STREAM) => (AddressFamily::Inet6, SockType::Stream),
            (libc::AF_UNIX, libc::SOCK_STREAM) => (AddressFamily::Unix, SockType::Stream),
            (libc::AF_UNIX, libc::SOCK_SEQPACKET) => (AddressFamily::Unix, SockType::SeqPacket),
            _ => return Err(Errno::EPERM),
        };
        let mut held = self.held();
        if held.len() % TIDY_EVERY == TIDY_EVERY - 1 {
            self.forget_the_closed(&mut held);
        }
        if held.len() >= MAX_HELD - 1 {
            return Err(Errno::EMFILE);
        }
        let made = socket(family, kind, flags | SockFlag::SOCK_CLOEXEC, None)?;
        if family == AddressFamily::Inet6 {
            setsockopt(&made, sockopt::Ipv6V6Only, &false)?;
        }
        let inode = fstat(&made)?.st_ino;
        sys::answer_with_descriptor(listener, notice.id, made.as_fd(), flags.contains(SockFlag::SOCK_CLOEXEC))?;
        held.insert(inode, made);
        Ok(())
    }

    /// Gives the inode of the socket that a call names, and a copy of it if one is held.
    fn find(&self, notice: &libc::seccomp_notif) -> Result<(u64, Option<OwnedFd>), i32> {
        let link = Task(notice.pid as i32).file(&format!("fd/{}", notice.data.args[0] as i32));
        let stat = link.metadata().map_err(|_| libc::EBADF)?;
        if !stat.file_type().is_socket() {
            return Err(libc::ENOTSOCK);
        }
        let copy = self.held().get(&stat.ino()).map(OwnedFd::try_clone).transpose().map_err(|_| libc::EMFILE)?;
        Ok((stat.ino(), copy))
    }

    fn forget_the_closed(&self, held: &mut HashMap<u64, OwnedFd>) {
        let mut open = HashSet::new();
        for process in family::descendants(self.launcher) {
            let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
            open.extend(descriptors.filter_map(|descriptor| descriptor.path().read_link().ok()));
        }
        held.retain(|inode, _| open.contains(std::path::Path::new(&format!("socket:[{inode}]"))));
    }

    fn bind(&self, caller: &Caller) -> Result<Answer, i32> {
        let (socket, address) = (caller.socket.as_fd(), caller.address().map_err(number)?);
        let is_unix = family_of(&caller.socket)? == Some(AddressFamily::Unix);
        let real_name = match UnixAddress::parse(&address) {
            _ if !is_unix => None,
            Some(UnixAddress::Path(_)) => return Ok(Answer::Continue),
            Some(UnixAddress::Abstract(name)) => Some(self.abstract_address(name)),
            // With no name at all, the kernel would choose one.
            None if address.len() == 2 => {
                Some(self.abstract_address(random_name::<12>().map_err(|_| libc::EIO)?.as_bytes()))
            }
            None => return Err(libc::EINVAL),
        };
        let bind = || match &real_name {
            Some(name) => sys::bind(socket, name),
            None => self.bind_tcp(socket, redirect::parse_for(caller, &address).ok_or(Errno::EINVAL)?),
        };
        let mut bound = bind();
        // The socket that has the address may live on only in a copy here.
        if bound == Err(Errno::EADDRINUSE) {
            self.forget_the_closed(&mut self.held());
            bound = bind();
        }
        bound.map(|()| Answer::Done).map_err(number)
    }

    fn bind_tcp(&self, socket: BorrowedFd, wanted: SocketAddr) -> nix::Result<()> {
        self.shown.note(fstat(socket)?.st_ino, self.loopback.bind(socket, wanted)?);
        Ok(())
    }

    /// A socket that has an address cannot get another, so what is checked here is what listens.
    fn listen(&self, caller: Caller, backlog: i32) -> Result<(), i32> {
        let socket = caller.socket.try_clone().map_err(|_| libc::EMFILE)?;
        if let Some(mut address) = redirect::own_address(&caller) {
            if address.port() == 0 {
                self.bind_tcp(socket.as_fd(), address).map_err(number)?;
                address = redirect::own_address(&caller).ok_or(libc::EINVAL)?;
            }
            let asked = self.loopback.asked_for(address).ok_or(libc::EACCES)?;
            if let Some(redirector) = self.network.as_ref().and_then(|network| network.redirector()) {
                redirector.note_listener(asked);
                redirector.note_listener(address.port());
            }
        } else {
            let address: UnixAddr = getsockname(socket.as_raw_fd()).map_err(number)?;
            match address.as_abstract() {
                Some(name) if self.loopback.real_name(name) == name => {}
                // A socket that could not be noted still listens. The call only cannot connect to it.
                None if address.path().is_some() => drop(self.own.note(caller, false)),
                _ => return Err(libc::EINVAL),
            }
        }
        listen(&socket, Backlog::new(backlog).unwrap_or(Backlog::MAXALLOWABLE)).map_err(number)
    }

    fn connect(&self, caller: &Caller) -> Result<(), i32> {
        let address = caller.address().map_err(number)?;
        if family_of(&caller.socket)? != Some(AddressFamily::Unix) {
            return self.connect_tcp(caller, redirect::parse_for(caller, &address).ok_or(libc::EAFNOSUPPORT)?);
        }
        match UnixAddress::parse(&address).ok_or(libc::EINVAL)? {
            UnixAddress::Abstract(name) => blocking::connect(caller, &self.abstract_address(name)),
            UnixAddress::Path(path) => {
                let file = caller.open(path.as_ref()).map_err(number)?;
                let rights = self.enforcement.rights_at(&path_of_own(&file).map_err(number)?);
                if rights.is_empty() {
                    return Err(libc::ENOENT);
                }
                if !self.own.has_file(&file) && !rights.contains(Rights::CONNECT) {
                    let kind = getsockopt(&caller.socket, sockopt::SockType).map_err(number)?;
                    return Err(denial(kind, &address_of(&file), libc::EACCES));
                }
                blocking::connect(caller, &address_of(&file))
            }
        }
    }

    fn connect_tcp(&self, caller: &Caller, wanted: SocketAddr) -> Result<(), i32> {
        if let Some(own) = self.loopback.real_address(wanted) {
            return redirect::connect_over_ipv4(caller, own);
        }
        let wanted = canonical(wanted);
        let is_local = wanted.ip().is_loopback() || wanted.ip().is_unspecified();
        let nowhere = if is_local { libc::ECONNREFUSED } else { libc::ENETUNREACH };
        let network = self.network.as_ref().ok_or(nowhere)?;
        if wanted == PROXY.into() || wanted == NAME_SERVER.into() {
            return hand_to_the_proxy(caller, network, wanted);
        }
        let redirector = network.redirector().ok_or(nowhere)?;
        let entrance = match redirector.redirect(wanted).ok_or(nowhere)? {
            Ok(entrance) => entrance,
            Err(Denial::Failed(_)) => return Err(libc::ECONNREFUSED),
            Err(_) => return Err(libc::EACCES),
        };
        let connected = hand_to_the_proxy(caller, network, entrance.0.into());
        if !matches!(connected, Ok(()) | Err(libc::EINPROGRESS)) {
            redirector.give_up(entrance);
        }
        connected
    }

    fn abstract_address(&self, name: &[u8]) -> Vec<u8> {
        [&(libc::AF_UNIX as u16).to_ne_bytes()[..], &[0], &self.loopback.real_name(name)].concat()
    }

    fn held(&self) -> MutexGuard<'_, HashMap<u64, OwnedFd>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Connects the handler's socket to a listener that exists for this one connection, and hands the proxy the other end.
/// So no other process of the host's can use the call's proxy, or its secrets.
fn hand_to_the_proxy(caller: &Caller, network: &Network, as_if_at: SocketAddr) -> Result<(), i32> {
    let exhausted = |_| libc::ENOBUFS;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(exhausted)?;
    listener.set_nonblocking(true).map_err(exhausted)?;
    let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, listener.local_addr().map_err(exhausted)?.port());
    let connected = redirect::connect_over_ipv4(caller, address);
    if let Err(libc::EISCONN | libc::EALREADY) = connected {
        return connected;
    }
    if matches!(connected, Ok(()) | Err(libc::EINPROGRESS))
        && let Some(client) = accept_from(&listener, redirect::own_address(caller).map(canonical))
        && network.admit(client, as_if_at).is_ok()
    {
        return connected;
    }
    // It must not go on trying a port that may become somebody else's.
    let _ = shutdown(caller.socket.as_raw_fd(), Shutdown::Both);
    Err(libc::ECONNREFUSED)
}

fn accept_from(listener: &TcpListener, expected: Option<SocketAddr>) -> Option<TcpStream> {
    const MAX_TRIES: usize = 4;
    for _ in 0..MAX_TRIES {
        if poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], PATIENCE_MS) == Ok(0) {
            return None;
        }
        match listener.accept() {
            Ok((client, peer)) if Some(peer) == expected => return Some(client),
            _ => {}
        }
    }
    None
}

/// Writes an IPv4 address that is mapped into IPv6 as itself.
fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}
