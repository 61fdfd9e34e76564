//! Makes sockets in a sandbox's network, from outside.
//!
//! The supervisor's account owns that network, so a child that joins it has every capability there, and none anywhere
//! else. The child shares the supervisor's descriptors, runs a few system calls and ends. No handler can see it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::socket::{Backlog, SockaddrIn, bind, listen};
use nix::sys::wait::{WaitPidFlag, waitpid};

use super::borrowed::run_in_a_child;
use super::sockets::new_descriptor;

const NS_GET_USERNS: libc::Ioctl = 0xb701;
const SIOCGSKNS: libc::Ioctl = 0x894c;
const LOOPBACK_INDEX: i32 = 1;

pub(crate) struct NetworkNamespace {
    /// The user namespace that it belongs to.
    owner: OwnedFd,
    namespace: OwnedFd,
}

impl NetworkNamespace {
    /// Takes a descriptor such as that of `/proc/PID/ns/net`.
    pub fn new(namespace: OwnedFd) -> nix::Result<Self> {
        // SAFETY: this request takes no argument.
        let owner = new_descriptor(unsafe { libc::ioctl(namespace.as_raw_fd(), NS_GET_USERNS) }.into())?;
        Ok(Self { owner, namespace })
    }

    /// Makes another with the same owner, and with nothing but a loopback.
    pub fn sibling(&self) -> nix::Result<Self> {
        Self::new(self.within(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            let socket = socket(libc::AF_INET, libc::SOCK_DGRAM, 0)?;
            let mut request = request_for(b"lo");
            request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
            // SAFETY: the first request takes that record, and the second nothing.
            unsafe {
                Errno::result(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request))?;
                new_descriptor(libc::ioctl(socket.as_raw_fd(), SIOCGSKNS).into())
            }
        })?)
    }

    /// Takes the arguments of `socket`. The descriptor always closes on exec.
    pub fn socket(&self, family: i32, kind: i32, protocol: i32) -> nix::Result<OwnedFd> {
        self.within(|| socket(family, kind, protocol))
    }

    /// Makes a UDP socket, or a TCP socket that listens. The port may be a privileged one.
    pub fn serve(&self, kind: i32, address: SocketAddrV4) -> nix::Result<OwnedFd> {
        self.within(|| {
            let socket = socket(libc::AF_INET, kind, 0)?;
            bind(socket.as_raw_fd(), &SockaddrIn::from(address))?;
            if kind == libc::SOCK_STREAM {
                listen(&socket, Backlog::MAXCONN)?;
            }
            Ok(socket)
        })
    }

    /// Gives the loopback a second address of each family. On a machine that has only the usual ones, the C library
    /// looks no name up for a program that asks for IPv4 addresses alone, if they are usable.
    pub fn add_addresses(&self) -> nix::Result<()> {
        #[repr(C)]
        struct Ipv6Request([u8; 16], u32, i32);
        self.within(|| {
            let mut request = request_for(b"lo:1");
            let address = SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 2), 0));
            let ipv4 = socket(libc::AF_INET, libc::SOCK_DGRAM, 0)?;
            // SAFETY: both kinds of address have the same size, and the request takes that record.
            Errno::result(unsafe {
                request.ifr_ifru.ifru_addr = std::mem::transmute::<libc::sockaddr_in, libc::sockaddr>(address.into());
                libc::ioctl(ipv4.as_raw_fd(), libc::SIOCSIFADDR as _, &request)
            })?;
            // With an IPv4 address alone, `localhost` would no longer mean ::1 to such programs.
            if let Ok(ipv6) = socket(libc::AF_INET6, libc::SOCK_DGRAM, 0) {
                let request = Ipv6Request(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2).octets(), 128, LOOPBACK_INDEX);
                // SAFETY: for this family, the request takes that record.
                unsafe { libc::ioctl(ipv6.as_raw_fd(), libc::SIOCSIFADDR as _, &request) };
            }
            Ok(())
        })
    }

    /// Each caller above passes work that only makes system calls.
    fn within<T>(&self, mut work: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
        let mut result = Err(Errno::EINTR);
        let join_and_work = &mut || {
            let joined = setns(&self.owner, CloneFlags::CLONE_NEWUSER);
            result = joined.and_then(|()| setns(&self.namespace, CloneFlags::CLONE_NEWNET)).and_then(|()| work());
        };
        // SAFETY: the child only makes system calls. It sends no signal when it ends, so nothing else reaps it.
        let (child, _) = unsafe { run_in_a_child(libc::CLONE_FILES, join_and_work) }?;
        while waitpid(child, Some(WaitPidFlag::__WALL)) == Err(Errno::EINTR) {}
        result
    }
}

fn socket(family: i32, kind: i32, protocol: i32) -> nix::Result<OwnedFd> {
    // SAFETY: no argument is a pointer.
    new_descriptor(unsafe { libc::socket(family, kind | libc::SOCK_CLOEXEC, protocol) }.into())
}

fn request_for(interface: &[u8]) -> libc::ifreq {
    // SAFETY: the record holds only integers and a pointer, for all of which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (place, byte) in request.ifr_name.iter_mut().zip(interface) {
        *place = *byte as libc::c_char;
    }
    request
}
