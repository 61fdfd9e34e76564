//! SOCKS5, for TCP connections only (RFC 1928).

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use touba_policies::{Destination, Host};

use crate::call::Connection;
use crate::denial::Denial;
use crate::dial::Purpose;

pub(crate) const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;

const DONE: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const UNREACHABLE: u8 = 4;
const UNSUPPORTED: u8 = 7;

impl Connection {
    /// Serves a client whose first byte was SOCKS5's version.
    pub(crate) async fn serve_socks(self, mut client: TcpStream) -> io::Result<()> {
        client.read_u8().await?;
        if !counted(&mut client).await?.contains(&NO_AUTHENTICATION) {
            return client.write_all(&[VERSION, NO_METHOD]).await;
        }
        client.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
        let reply = |code| [VERSION, code, 0, 1, 0, 0, 0, 0, 0, 0];
        let destination = match request(&mut client).await? {
            (CONNECT, Some(destination)) => destination,
            (CONNECT, None) => {
                self.call.deny(None, Denial::Malformed);
                return client.write_all(&reply(NOT_ALLOWED)).await;
            }
            _ => return client.write_all(&reply(UNSUPPORTED)).await,
        };
        match self.call.reach(&destination, Purpose::Tunnel).await {
            Ok(server) => {
                client.write_all(&reply(DONE)).await?;
                self.tunnel(Box::new(client), server, destination).await
            }
            Err(Denial::Failed(_)) => client.write_all(&reply(UNREACHABLE)).await,
            Err(_) => client.write_all(&reply(NOT_ALLOWED)).await,
        }
    }
}

/// Reads a request. Gives its command, and its destination if that is well formed.
async fn request(client: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Option<Destination>)> {
    let [version, command, _, kind] = client.read_u32().await?.to_be_bytes();
    let address = |address: IpAddr| Some(Host::Address(address.to_canonical()));
    let host = match (version, kind) {
        (VERSION, 1) => address(client.read_u32().await?.to_be_bytes().into()),
        (VERSION, 3) => String::from_utf8(counted(client).await?).ok().and_then(|name| Host::parse(&name)),
        (VERSION, 4) => address(client.read_u128().await?.to_be_bytes().into()),
        _ => return Ok((command, None)),
    };
    let port = client.read_u16().await?;
    Ok((command, host.map(|host| Destination { host, port })))
}

/// Reads a length of one byte, and then so many bytes.
async fn counted(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
