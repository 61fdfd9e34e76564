//! The proxy that the supervisor itself is told to use, by its own variables.

use std::io;
use std::sync::LazyLock;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use touba_policies::{Destination, Host};

use crate::call::Stream;
use crate::denial::Denial;
use crate::dial::{Dialled, Peer, Purpose, connect, resolve};
use crate::tls::Protocol;
use crate::verify;

const MAX_HEAD_BYTES: usize = 16 << 10;

static SETTINGS: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub(crate) struct Upstream(Intercept);

impl Upstream {
    pub fn for_destination(destination: &Destination, purpose: Purpose) -> Result<Option<Self>, Denial> {
        // A listed loopback address means this machine's, and not the upstream proxy's.
        if destination.host.is_loopback() {
            return Ok(None);
        }
        let scheme = if purpose == Purpose::Tunnel { "https" } else { "http" };
        let address = format!("{scheme}://{destination}").parse().map_err(|_| Denial::Malformed)?;
        Ok(SETTINGS.intercept(&address).map(Self))
    }

    pub async fn dial(&self, destination: &Destination, purpose: Purpose) -> io::Result<Dialled> {
        let mut stream = self.connect().await?;
        let credentials = self.0.basic_auth().cloned();
        if purpose == Purpose::PlainRequest {
            return Ok(Dialled { stream, peer: Peer::Proxy { credentials } });
        }
        let credentials = credentials.as_ref().and_then(|value| value.to_str().ok());
        let credentials = credentials.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
        let request = format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{credentials}\r\n");
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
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

    async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let address = self.0.uri();
        let (has_tls, usual_port) = match address.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(io::Error::other("Touba can use only one whose address begins with http:// or https://")),
        };
        let name = address.host().unwrap_or_default().trim_matches(['[', ']']);
        let stream = connect(&resolve(name.into()).await?, address.port_u16().unwrap_or(usual_port)).await?;
        if !has_tls {
            return Ok(Box::new(stream));
        }
        let host = Host::parse(name).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Box::new(verify::connect(stream, &host, Protocol::Http1).await?))
    }
}
