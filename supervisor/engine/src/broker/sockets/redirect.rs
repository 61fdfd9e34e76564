//! Leads a TCP connection to the proxy, for a client that knows nothing of it.
//!
//! This enforces nothing. A `connect` that it leaves alone stays in a network without a route.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use std::os::fd::AsRawFd;

use nix::sys::socket::{SockType, SockaddrStorage, getpeername, getsockname, getsockopt, setsockopt, sockopt};
use touba_egress::{Denial, Redirector};

use super::blocking;
use super::caller::Caller;

/// Gives `None` if the connection is not for the proxy. An error is the errno to answer with.
pub(super) fn connect(caller: &Caller, address: &[u8], redirector: &Redirector) -> Option<Result<(), i32>> {
    let wanted = parse_for(caller, address)?;
    // Some programs call `connect` again, to learn how the first has ended.
    if getpeername::<SockaddrStorage>(caller.socket.as_raw_fd()).is_ok() {
        return None;
    }
    let entrance = match redirector.redirect(wanted)? {
        Ok(entrance) => entrance,
        Err(Denial::Failed(_)) => return Some(Err(libc::ECONNREFUSED)),
        Err(_) => return Some(Err(libc::EACCES)),
    };
    let connected = connect_over_ipv4(caller, entrance.0);
    // After an interruption, the kernel goes on connecting.
    if !matches!(connected, Ok(()) | Err(libc::EINPROGRESS | libc::EINTR | blocking::ERESTARTSYS)) {
        redirector.give_up(entrance);
    }
    Some(connected)
}

/// Gives the address of a TCP socket, and `None` for any other.
pub(super) fn own_address(caller: &Caller) -> Option<SocketAddr> {
    let address = getsockname::<SockaddrStorage>(caller.socket.as_raw_fd()).ok()?;
    let ipv4 = address.as_sockaddr_in().map(|address| SocketAddr::from(*address));
    let address = ipv4.or(address.as_sockaddr_in6().map(|address| SocketAddr::from(*address)))?;
    (getsockopt(&caller.socket, sockopt::SockType) == Ok(SockType::Stream)).then_some(address)
}

/// Connects a TCP socket of either family to an IPv4 address.
pub(super) fn connect_over_ipv4(caller: &Caller, address: SocketAddrV4) -> Result<(), i32> {
    if own_address(caller).is_some_and(|own| own.is_ipv4()) {
        return blocking::connect(caller, &bytes_of(address.into()));
    }
    let _ = setsockopt(&caller.socket, sockopt::Ipv6V6Only, &false);
    blocking::connect(caller, &bytes_of((address.ip().to_ipv6_mapped(), address.port()).into()))
}

/// Writes a `sockaddr_in` or a `sockaddr_in6`.
pub(super) fn bytes_of(address: SocketAddr) -> Vec<u8> {
    let (family, port) = (|family: i32| (family as u16).to_ne_bytes(), address.port().to_be_bytes());
    match address.ip() {
        IpAddr::V4(ip) => [&family(libc::AF_INET)[..], &port, &ip.octets(), &[0; 8]].concat(),
        IpAddr::V6(ip) => [&family(libc::AF_INET6)[..], &port, &[0; 4], &ip.octets(), &[0; 4]].concat(),
    }
}

/// Reads an address, if the socket is a TCP socket of its family.
pub(super) fn parse_for(caller: &Caller, address: &[u8]) -> Option<SocketAddr> {
    let own = own_address(caller)?;
    parse(address).filter(|wanted| wanted.is_ipv4() == own.is_ipv4())
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
fn parse(address: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = address.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let port = u16::from_be_bytes(*port);
    match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => Some((Ipv4Addr::from(*rest.first_chunk::<4>()?), port).into()),
        libc::AF_INET6 => Some((Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?), port).into()),
        _ => None,
    }
}
