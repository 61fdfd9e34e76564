//! What stands in for a call's own loopback, in the host's network.
//!
//! The call gets a random address in 127/8, and each port that it binds is really a free one at that address. So calls do
//! not meet each other, and take no port that the host may want.
//!
//! A connection to that address would also reach a host's server that listens on all addresses. So each real port has a
//! *reservation*: a socket of the supervisor's, bound to that port at the next address. While it exists, the kernel lets
//! nobody bind the port on all addresses.
//!
//! IPv6 has only one loopback address, so none could be the call's own. Its sockets use the same address in mapped form.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrIn, SockaddrStorage, bind, getsockname, setsockopt, socket, sockopt,
};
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
    /// Many servers bind one port in both families, which then needs two real ones.
    is_ipv6: bool,
    _reservation: OwnedFd,
}

impl State {
    fn new() -> io::Result<Self> {
        let [b, c, d, _] = getrandom::u32().map_err(io::Error::other)?.to_ne_bytes();
        let address = Ipv4Addr::new(127, 1 + b % 254, c, 2 + d % 126 * 2);
        Ok(Self { address, prefix: format!("touba-{}-", random_name::<12>()?), ports: VecDeque::new() })
    }

    /// Gives the real port that a number stands for in one family.
    fn port(&self, number: u16, is_ipv6: bool) -> Option<u16> {
        let ports = || self.ports.iter().filter(|port| port.is_ipv6 == is_ipv6);
        Some(ports().find(|port| port.asked == number).or(ports().find(|port| port.real == number))?.real)
    }

    fn is_local(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let own: [IpAddr; 3] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into(), self.address.into()];
        address.is_unspecified() || own.contains(&address)
    }

    /// Gives the real port.
    fn reserve(&mut self, asked: u16, is_ipv6: bool) -> nix::Result<u16> {
        if self.ports.len() == MAX_PORTS {
            let unused = self.ports.iter().position(|port| !self.is_listened_on(port.real));
            self.ports.remove(unused.ok_or(Errno::EADDRINUSE)?);
        }
        let reservation = tcp_socket()?;
        bind_to(reservation.as_fd(), Ipv4Addr::from_bits(self.address.to_bits() + 1), 0)?;
        let real = getsockname::<SockaddrIn>(reservation.as_raw_fd())?.port();
        let asked = if asked == 0 { real } else { asked };
        self.ports.push_back(Port { asked, real, is_ipv6, _reservation: reservation });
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

    /// Binds a socket to what stands in for an address. Gives that address, with the port that was chosen for a 0.
    pub fn bind(&self, socket: BorrowedFd, wanted: SocketAddr) -> nix::Result<SocketAddr> {
        let mut state = self.state();
        if !state.is_local(wanted.ip()) {
            return Err(Errno::EADDRNOTAVAIL);
        }
        let real = match state.port(wanted.port(), wanted.is_ipv6()) {
            Some(real) => real,
            None => state.reserve(wanted.port(), wanted.is_ipv6())?,
        };
        let address: IpAddr =
            if wanted.is_ipv6() { state.address.to_ipv6_mapped().into() } else { state.address.into() };
        bind_to(socket, address, real)?;
        Ok((wanted.ip(), if wanted.port() == 0 { real } else { wanted.port() }).into())
    }

    /// Gives the port that was asked for, if this is an address that [`Self::bind`] has given out.
    pub fn asked_for(&self, real: SocketAddr) -> Option<u16> {
        let state = self.state();
        let port = state.ports.iter().find(|port| port.real == real.port())?;
        (real.ip().to_canonical() == state.address).then_some(port.asked)
    }

    /// Gives the real address of one of the call's own ports.
    pub fn real_address(&self, wanted: SocketAddr) -> Option<SocketAddrV4> {
        let state = self.state();
        let port = match [wanted.is_ipv6(), wanted.is_ipv4()].map(|is_ipv6| state.port(wanted.port(), is_ipv6)) {
            [Some(same_family), Some(other)] if !state.is_listened_on(same_family) => other,
            [same_family, other] => same_family.or(other)?,
        };
        state.is_local(wanted.ip()).then(|| SocketAddrV4::new(state.address, port))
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

fn bind_to(socket: BorrowedFd, address: impl Into<IpAddr>, port: u16) -> nix::Result<()> {
    bind(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(address.into(), port)))
}
