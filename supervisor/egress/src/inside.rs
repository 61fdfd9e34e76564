//! Connections to the call's own servers: from a published port, or from its own clients that use the proxy.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};
use touba_policies::{Destination, Host};

use crate::addresses::LOOPBACK;
use crate::call::{Call, Connection, lock};
use crate::copy;

/// A server inside answers at once, unless its backlog is full.
const PATIENCE: Duration = Duration::from_secs(30);

/// The sandbox's network.
pub trait Inside: Send + Sync {
    /// Makes a TCP socket that does not block, and says where to connect it in order to reach this address inside.
    fn socket(&self, address: SocketAddr) -> io::Result<(std::net::TcpStream, SocketAddr)>;
}

impl Call {
    /// Connects to the call's own server, if it has one at a destination. That goes before one of the host's.
    pub(crate) async fn reach_its_own(&self, destination: &Destination) -> Option<TcpStream> {
        if !destination.host.is_loopback() || !lock(&self.own_ports).contains(&destination.port) {
            return None;
        }
        match destination.host {
            Host::Address(address) => self.connect_inside(&[address], destination.port).await,
            Host::Name(_) => self.connect_inside(&LOOPBACK, destination.port).await,
        }
    }

    async fn connect_inside(&self, addresses: &[IpAddr], port: u16) -> Option<TcpStream> {
        for address in addresses {
            let Ok((socket, address)) = self.inside.as_ref()?.socket((*address, port).into()) else { continue };
            let attempt = TcpSocket::from_std_stream(socket).connect(address);
            if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, attempt).await {
                copy::send_at_once(&stream);
                return Some(stream);
            }
        }
        None
    }
}

impl Connection {
    /// Serves a client of the host's that has connected to a published port.
    pub(crate) async fn serve_published(self, client: TcpStream, port: u16) -> io::Result<()> {
        match self.call.connect_inside(&LOOPBACK, port).await {
            Some(server) => copy::both_ways(Box::new(client), Box::new(server)).await,
            None => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }
}
