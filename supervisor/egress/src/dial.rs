//! Opens the connection to a destination: directly, or through the proxy that the supervisor itself is told to use.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use touba_policies::Destination;

use crate::addresses;
use crate::connection::Connection;
use crate::denial::Denial;

const PATIENCE: Duration = Duration::from_secs(30);
/// The wait for one address while another remains to be tried.
const SHORT_PATIENCE: Duration = Duration::from_secs(3);
const MAX_HEAD_BYTES: usize = 16 << 10;

static UPSTREAM: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

/// What a connection is opened for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Tunnel,
    /// Many proxies refuse a tunnel to port 80, so such a request is handed to them as it came.
    PlainRequest,
}

/// An open connection towards a destination.
pub(crate) struct Dialled {
    pub stream: TcpStream,
    pub peer: Peer,
}

/// Who reads what is sent on a connection.
pub(crate) enum Peer {
    /// The destination itself, directly or through a tunnel.
    Destination,
    /// An upstream proxy, which wants a full address in each request, and these credentials.
    Proxy { credentials: Option<HeaderValue> },
}

impl Connection {
    /// Connects to a destination, if the rules allow it.
    pub(crate) async fn dial(&self, destination: &Destination, purpose: Purpose) -> Result<Dialled, Denial> {
        let attempt = timeout(PATIENCE, self.attempt(destination, purpose)).await;
        let dialled = attempt.unwrap_or_else(|_| Err(Denial::Failed("it did not answer within 30 s".into())));
        dialled.map_err(|denial| self.deny(Some(destination), denial))
    }

    async fn attempt(&self, destination: &Destination, purpose: Purpose) -> Result<Dialled, Denial> {
        let hosts = &self.rules.hosts;
        let scheme = if purpose == Purpose::Tunnel { "https" } else { "http" };
        let address = format!("{scheme}://{destination}").parse().map_err(|_| Denial::Malformed)?;
        // A listed loopback address means this machine's, and not the upstream proxy's.
        let upstream = if destination.host.is_loopback() { None } else { UPSTREAM.intercept(&address) };
        let Some(upstream) = upstream else {
            let allowed = addresses::allowed(hosts, destination, resolve).await?;
            return Ok(Dialled { stream: connect(&allowed, destination.port).await?, peer: Peer::Destination });
        };
        if !addresses::is_listed(hosts, destination) {
            return Err(Denial::Unlisted);
        }
        let dialled = through(&upstream, destination, purpose).await;
        dialled
            .map_err(|error| Denial::Failed(format!("the upstream proxy failed: {}", touba_base::text::cause(&error))))
    }
}

async fn resolve(name: String) -> io::Result<Vec<IpAddr>> {
    Ok(lookup_host((name, 0)).await?.map(|address| address.ip()).collect())
}

/// Tries each address in turn. If all fail, it gives the first failure.
async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut failure = None;
    for (index, address) in addresses.iter().enumerate() {
        let patience = if index + 1 < addresses.len() { SHORT_PATIENCE } else { PATIENCE };
        let attempt = timeout(patience, TcpStream::connect(SocketAddr::new(*address, port))).await;
        match attempt.map_err(io::Error::from).flatten() {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                return Ok(stream);
            }
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
}

/// Connects by way of an upstream proxy.
async fn through(upstream: &Intercept, destination: &Destination, purpose: Purpose) -> io::Result<Dialled> {
    let address = upstream.uri();
    if address.scheme_str() != Some("http") {
        return Err(io::Error::other("Touba can use only one whose address begins with http://"));
    }
    let name = address.host().unwrap_or_default().trim_matches(['[', ']']);
    let mut stream = connect(&resolve(name.into()).await?, address.port_u16().unwrap_or(80)).await?;
    let credentials = upstream.basic_auth().cloned();
    if purpose == Purpose::PlainRequest {
        return Ok(Dialled { stream, peer: Peer::Proxy { credentials } });
    }
    let credentials = credentials.as_ref().and_then(|value| value.to_str().ok());
    let credentials = credentials.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    stream
        .write_all(format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{credentials}\r\n").as_bytes())
        .await?;
    // A byte at a time, since what follows is the destination's.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
        head.push(stream.read_u8().await?);
    }
    match head.get(9..12).and_then(|status| str::from_utf8(status).ok()?.parse().ok()) {
        Some(200..300) if head.len() < MAX_HEAD_BYTES => Ok(Dialled { stream, peer: Peer::Destination }),
        status => Err(io::Error::other(format!("it answered {}", status.unwrap_or(0u16)))),
    }
}
