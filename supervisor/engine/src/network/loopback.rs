//! What stands in for a call's own loopback, in the host's network.
//!
//! The call gets a random address in 127/8, and each port that it binds is really a free one at that address. So calls do
//! not meet each other, and take no port that the host may want.
//!
//! A connection to that address would also reach a host's server that listens on all addresses. So each real port has a
//! *reservation*: a socket of the supervisor's, bound to that port at the next address. While it exists, the kernel lets
//! nobody bind the port on all addresses.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrIn, bind, getsockname, setsockopt, socket, sockopt};
use touba_egress::Inside;

use crate::own_directory::random_name;

/// Past this many ports, the oldest on which nobody listens is given up.
const MAX_PORTS: usize = 128;

pub(crate) struct Loopback(Mutex<State>);

struct State {
    address: Ipv4Addr,
    /// This begins each of the call's abstract Unix names.
    prefix: String,
    ports: VecDeque<Port>,
}

struct Port {
    /// The port that the call asked for, which is the real one if it asked for any.
    asked: u16,
    real: u16,
    _reservation: OwnedFd,
}

impl State {
    fn new() -> io::Result<Self> {
        let [b, c, d, _] = getrandom::u32().map_err(io::Error::other)?.to_ne_bytes();
        let address = Ipv4Addr::new(127, 1 + b % 254, c, 2 + d % 126 * 2);
        Ok(Self { address, prefix: format!("touba-{}-", random_name::<12>()?), ports: VecDeque::new() })
    }

    fn port(&self, number: u16) -> Option<&Port> {
        self.ports.iter().find(|port| port.asked == number).or(self.ports.iter().find(|port| port.real == number))
    }

    fn is_local(&self, address: IpAddr) -> bool {
        address.is_unspecified() || address == Ipv4Addr::LOCALHOST || address == self.address
    }

    /// Gives the real port.
    fn reserve(&mut self, asked: u16) -> nix::Result<u16> {
        if self.ports.len() == MAX_PORTS {
            let unused = self.ports.iter().position(|port| !self.is_listened_on(port.real));
            self.ports.remove(unused.ok_or(Errno::EADDRINUSE)?);
        }
        let reservation = tcp_socket()?;
        bind_to(reservation.as_fd(), Ipv4Addr::from_bits(self.address.to_bits() + 1), 0)?;
        let real = getsockname::<SockaddrIn>(reservation.as_raw_fd())?.port();
        self.ports.push_back(Port { asked: if asked == 0 { real } else { asked }, real, _reservation: reservation });
        Ok(real)
    }

    fn is_listened_on(&self, real: u16) -> bool {
        let Ok(probe) = tcp_socket() else { return true };
        setsockopt(&probe, sockopt::ReuseAddr, &true).and_then(|()| bind_to(probe.as_fd(), self.address, real)).is_err()
    }
}

impl Loopback {
    pub fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self(State::new()?.into())))
    }

    /// Begins anew, so that a template's next fork finds no trace of the last.
    pub fn renew(&self) -> io::Result<()> {
        *self.state() = State::new()?;
        Ok(())
    }

    /// Binds a socket to what stands in for an address.
    pub fn bind(&self, socket: BorrowedFd, wanted: SocketAddr) -> nix::Result<()> {
        let mut state = self.state();
        if !state.is_local(wanted.ip()) {
            return Err(Errno::EADDRNOTAVAIL);
        }
        let real = match state.port(wanted.port()) {
            Some(port) => port.real,
            None => state.reserve(wanted.port())?,
        };
        bind_to(socket, state.address, real)
    }

    /// Gives the port that was asked for, if this is an address that [`Self::bind`] has given out.
    pub fn asked_for(&self, real: SocketAddr) -> Option<u16> {
        let state = self.state();
        state.ports.iter().find(|port| real == (state.address, port.real).into()).map(|port| port.asked)
    }

    /// Gives the real address of one of the call's own ports.
    pub fn real_address(&self, wanted: SocketAddr) -> Option<SocketAddrV4> {
        let state = self.state();
        let port = state.port(wanted.port())?;
        state.is_local(wanted.ip()).then(|| SocketAddrV4::new(state.address, port.real))
    }

    /// Gives the abstract Unix name that stands in for one of the call's. Such a name stands for itself.
    pub fn real_name(&self, name: &[u8]) -> Vec<u8> {
        let prefix = &self.state().prefix;
        if name.starts_with(prefix.as_bytes()) {
            return name.into();
        }
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        format!("{prefix}{:x}", hasher.finish()).into()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Inside for Loopback {
    fn socket(&self, address: SocketAddr) -> io::Result<(TcpStream, SocketAddr)> {
        let real = self.real_address(address).ok_or(io::ErrorKind::ConnectionRefused)?;
        Ok((tcp_socket()?.into(), real.into()))
    }
}

fn tcp_socket() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)
}

fn bind_to(socket: BorrowedFd, address: Ipv4Addr, port: u16) -> nix::Result<()> {
    bind(socket.as_raw_fd(), &SockaddrIn::from(SocketAddrV4::new(address, port)))
}
