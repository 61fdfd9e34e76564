//! Requests that the proxy reads, and sends on over TLS of its own, with their secrets filled in.

use std::io;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Method, Request};
use tokio::sync::Mutex;
use touba_base::Redactor;
use touba_policies::{Destination, Host};

use crate::call::{Connection, Stream};
use crate::denial::{Denial, Unfilled};
use crate::dial::Purpose;
use crate::forward::{Body, Reply, Server, address_to, boxed};
use crate::tls::{self, Protocol};
use crate::{secrets, verify};

/// The way to one host, which is verified before anything is sent on it.
pub(crate) struct Link {
    destination: Destination,
    protocol: Protocol,
    ends: Mutex<Ends>,
}

struct Ends {
    /// What was opened for the tunnel, until the first request.
    unused: Option<Box<dyn Stream>>,
    server: Option<Server>,
}

impl Link {
    pub fn new(destination: Destination, unused: Option<Box<dyn Stream>>, protocol: Protocol) -> Arc<Self> {
        Arc::new(Self { destination, protocol, ends: Mutex::new(Ends { unused, server: None }) })
    }
}

impl Connection {
    /// Answers a client's TLS in the destination's name, and serves its requests.
    pub(crate) async fn intercept(
        self,
        client: impl Stream,
        server: Box<dyn Stream>,
        destination: Destination,
        protocol: Protocol,
    ) -> io::Result<()> {
        let Ok(client) = tls::accept(client, &destination.host, protocol).await else {
            self.call.deny(Some(&destination), Denial::Distrusted);
            return Ok(());
        };
        let link = Link::new(destination, Some(server), protocol);
        self.serve(client, protocol, |request| self.clone().answer_verified(request, link.clone())).await
    }

    /// Forwards a request to the verified host, with its secrets filled in.
    pub(crate) async fn answer_verified(self, request: Request<Incoming>, link: Arc<Link>) -> Result<Reply, Denial> {
        let destination = &link.destination;
        if !is_meant_for(&request, &destination.host) {
            return Err(self.call.deny(Some(destination), Denial::OtherName));
        }
        let mut ends = link.ends.lock().await;
        let Ends { unused, server } = &mut *ends;
        let is_open = match server {
            Some(server) => server.is_open().await,
            None => false,
        };
        let server = match server {
            Some(server) if is_open => server,
            _ => server.insert(self.speak_verified(unused.take(), &link).await?),
        };
        let (request, redactor) = self.prepare(request, &link)?;
        match server {
            Server::Http1(_) => self.forward(request, server, destination, redactor).await,
            Server::Http2(sender) => {
                // Other requests share the connection meanwhile.
                let mut server = Server::Http2(sender.clone());
                drop(ends);
                self.forward(request, &mut server, destination, redactor).await
            }
        }
    }

    /// Begins HTTP over TLS with a destination, on the `open` connection if there is one.
    async fn speak_verified(&self, open: Option<Box<dyn Stream>>, link: &Link) -> Result<Server, Denial> {
        let Link { destination, protocol, .. } = link;
        let server = match open {
            Some(server) => server,
            None => self.call.dial(destination, Purpose::Tunnel).await?.stream,
        };
        let failed =
            |error| self.call.deny(Some(destination), Denial::Failed(format!("TLS could not be verified: {error}")));
        self.speak(verify::connect(server, &destination.host, *protocol).await.map_err(failed)?, *protocol).await
    }

    /// Gives a request as it is to be sent, and what finds its secrets in the reply.
    fn prepare(&self, mut request: Request<Incoming>, link: &Link) -> Result<(Request<Body>, Redactor), Denial> {
        let Link { destination, protocol, .. } = link;
        address_to(&mut request, destination, 443, (*protocol == Protocol::Http2).then_some("https"))?;
        let placeholders = &self.call.placeholders;
        if secrets::is_in_url(request.uri(), placeholders) {
            self.call.deny(Some(destination), Denial::Unfilled(Unfilled::InTheUrl));
        }
        let headers = request.headers_mut();
        let has_a_placeholder = secrets::is_in(headers, placeholders);
        let own = self.call.rules.secrets.iter().filter(|secret| secret.is_for(destination));
        secrets::fill(headers, own.clone());
        if has_a_placeholder && secrets::is_in(headers, placeholders) {
            self.call.deny(Some(destination), Denial::Unfilled(Unfilled::ForAnotherHost));
        }
        let redactor = secrets::redactor(own);
        if !redactor.is_empty() {
            // How well a reply compresses could tell whether an echo of the handler's text resembles the secret.
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
            for name in ["grpc-accept-encoding", "connect-accept-encoding"] {
                if let Some(value) = headers.get_mut(name) {
                    *value = HeaderValue::from_static("identity");
                }
            }
        }
        if *protocol == Protocol::Http2 {
            headers.remove(header::HOST);
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        // Beside a header that has the key, a placeholder in the body is only text, as in a model's conversation.
        let watch = |body| if has_a_placeholder { boxed(body) } else { self.watch(boxed(body), destination) };
        Ok((request.map(watch), redactor))
    }

    fn watch(&self, body: Body, destination: &Destination) -> Body {
        let (call, destination) = (self.call.clone(), destination.clone());
        let mut is_first = true;
        let watched = body.map_frame(move |frame| {
            if std::mem::take(&mut is_first) && frame.data_ref().is_some_and(|data| call.placeholders.finds(data)) {
                call.deny(Some(&destination), Denial::Unfilled(Unfilled::InTheBody));
            }
            frame
        });
        watched.boxed_unsync()
    }
}

/// A front end would take the secret to whichever host is named. CONNECT and TRACE would hand it on or back.
fn is_meant_for(request: &Request<Incoming>, host: &Host) -> bool {
    let named = request.headers().get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()).ok());
    let is_own = |named: Option<Authority>| named.and_then(|it| Host::parse(it.host())).as_ref() == Some(host);
    named.chain(request.uri().authority().cloned().map(Some)).all(is_own)
        && ![Method::CONNECT, Method::TRACE].contains(request.method())
}
