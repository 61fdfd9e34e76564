//! A connection to an allowed destination. If it turns out to be TLS, it must name that destination.

use std::io;

use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use touba_policies::{Destination, Host};

use crate::addresses::is_listed;
use crate::call::{Connection, Stream};
use crate::copy;
use crate::denial::{Denial, Unfilled};
use crate::dial::{Dialled, Peer};
use crate::tls::Protocol;

const MAX_HELLO_BYTES: usize = 64 << 10;
/// The types of TLS records. A server may pass over others that come before the hello.
const RECORD_TYPES: std::ops::RangeInclusive<u8> = 20..=24;
/// A fatal `access_denied`.
const ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

/// What a client's first bytes turn out to be.
enum Opening {
    Plain,
    Tls { name: Option<String>, protocol: Protocol },
    BrokenTls,
}

impl Connection {
    /// Carries bytes between a client and the server that was dialled for it, until either closes.
    pub(crate) async fn tunnel(
        self,
        mut client: Box<dyn Stream>,
        dialled: Dialled,
        asked: Destination,
    ) -> io::Result<()> {
        let Dialled { stream: mut server, peer } = dialled;
        if peer == Peer::Inside {
            return copy::both_ways(client, server).await;
        }
        // In some protocols the server speaks first.
        let mut sent = Vec::with_capacity(4096);
        let mut greeting = [0; 1024];
        loop {
            tokio::select! {
                length = client.read_buf(&mut sent) => break length.map(drop)?,
                length = server.read(&mut greeting) => match length? {
                    0 => return client.shutdown().await,
                    length => client.write_all(&greeting[..length]).await?,
                },
            }
        }
        match opening(&mut client, &mut sent).await? {
            Opening::Plain if self.call.placeholders.finds(&sent) => {
                self.call.deny(Some(&asked), Denial::Unfilled(Unfilled::WithoutTls));
            }
            Opening::Plain => {}
            Opening::Tls { name, protocol } if let Some(destination) = self.named(name.as_deref(), &asked) => {
                if self.call.rules.secrets.iter().any(|secret| secret.is_for(&destination)) {
                    let (reader, writer) = tokio::io::split(client);
                    let client = tokio::io::join(io::Cursor::new(sent).chain(reader), writer);
                    return self.intercept(client, server, destination, protocol).await;
                }
            }
            Opening::Tls { .. } | Opening::BrokenTls => {
                self.call.deny(Some(&asked), Denial::OtherName);
                return client.write_all(&ALERT).await;
            }
        }
        server.write_all(&sent).await?;
        server.flush().await?;
        copy::both_ways(client, server).await
    }

    /// Gives the destination that a TLS hello names, unless that is another than was dialled. All listed names of this
    /// machine lead to the same server, and a client that connects by itself does not say which it means.
    fn named(&self, name: Option<&str>, dialled: &Destination) -> Option<Destination> {
        let Some(name) = name else { return Some(dialled.clone()) };
        let named = Destination { host: Host::parse(name)?, port: dialled.port };
        let is_this_machine = named.host.is_loopback() && dialled.host.is_loopback();
        (named == *dialled || is_this_machine && is_listed(&self.call.rules.hosts, &named)).then_some(named)
    }
}

/// Reads on until it is clear what the client is speaking. Nothing has gone to the server by then.
async fn opening(client: &mut impl Stream, sent: &mut Vec<u8>) -> io::Result<Opening> {
    let mut acceptor = Acceptor::default();
    let mut taken = 0;
    loop {
        match sent[..] {
            [kind] | [kind, 3, ..] if RECORD_TYPES.contains(&kind) => {}
            _ => return Ok(Opening::Plain),
        }
        while taken < sent.len() {
            let Ok(length @ 1..) = acceptor.read_tls(&mut &sent[taken..]) else { return Ok(Opening::BrokenTls) };
            taken += length;
            match acceptor.accept() {
                Ok(Some(accepted)) => {
                    let hello = accepted.client_hello();
                    let protocol = Protocol::among(hello.alpn().into_iter().flatten());
                    return Ok(Opening::Tls { name: hello.server_name().map(Into::into), protocol });
                }
                Ok(None) => {}
                Err(_) => return Ok(Opening::BrokenTls),
            }
        }
        if sent.len() > MAX_HELLO_BYTES || client.read_buf(sent).await? == 0 {
            return Ok(Opening::BrokenTls);
        }
    }
}
