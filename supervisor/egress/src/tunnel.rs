//! A connection to an allowed destination. If it turns out to be TLS, it must name that destination.

use std::io;

use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use touba_policies::{Destination, Host};

use crate::connection::{Connection, Stream};
use crate::denial::Denial;
use crate::tls;

const UPLOAD_BYTES: usize = 64 << 10;
const DOWNLOAD_BYTES: usize = 256 << 10;
const MAX_HELLO_BYTES: usize = 64 << 10;
/// The types of TLS records. A server may pass over others that come before the hello.
const RECORD_TYPES: std::ops::RangeInclusive<u8> = 20..=24;
/// A fatal `access_denied`.
const ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

/// What a client's first bytes turn out to be.
enum Opening {
    Plain,
    Tls { name: Option<String> },
    BrokenTls,
}

impl Connection {
    /// Carries bytes between a client and the server that was dialled for it, until either closes.
    pub(crate) async fn tunnel(
        self,
        mut client: impl Stream,
        mut server: TcpStream,
        destination: Destination,
    ) -> io::Result<()> {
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
        let is_tls = match opening(&mut client, &mut sent).await? {
            Opening::Plain => false,
            Opening::Tls { name }
                if name.as_ref().is_none_or(|it| Host::parse(it).as_ref() == Some(&destination.host)) =>
            {
                true
            }
            Opening::Tls { .. } | Opening::BrokenTls => {
                self.deny(Some(&destination), Denial::OtherName);
                return client.write_all(&ALERT).await;
            }
        };
        if is_tls && self.rules.secrets.iter().any(|secret| secret.is_for(&destination)) {
            let (reader, writer) = tokio::io::split(client);
            let client =
                tls::accept(tokio::io::join(io::Cursor::new(sent).chain(reader), writer), &destination.host).await?;
            return self.serve_intercepted(client, server, destination).await;
        }
        server.write_all(&sent).await?;
        copy_bidirectional_with_sizes(&mut client, &mut server, UPLOAD_BYTES, DOWNLOAD_BYTES).await.map(drop)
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
                    return Ok(Opening::Tls { name: accepted.client_hello().server_name().map(Into::into) });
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
