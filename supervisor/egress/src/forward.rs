//! Passes one HTTP request on to a server, and its reply back.

use std::io;

use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Request, Response, StatusCode, Version, upgrade};
use hyper_util::rt::TokioIo;
use touba_base::Redactor;
use touba_policies::Destination;

use crate::call::{Connection, Stream};
use crate::denial::Denial;
use crate::tls::Protocol;
use crate::{masked, websocket};

pub(crate) const MAX_BUFFER_BYTES: usize = 256 << 10;
pub(crate) const MAX_STREAMS: u32 = 100;
/// These speak of one connection, and are not passed on. hyper frames each body anew.
const OWN_HEADERS: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "upgrade",
    "alt-svc",
];

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Reply = Response<Body>;

pub(crate) fn boxed(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

/// The means to send requests on a connection.
pub(crate) enum Server {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Server {
    /// Waits until it can take a request, and says whether it ever will.
    pub async fn is_open(&mut self) -> bool {
        match self {
            Self::Http1(sender) => sender.ready().await.is_ok(),
            Self::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    async fn send(&mut self, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1(sender) => sender.send_request(request).await,
            Self::Http2(sender) => sender.send_request(request).await,
        }
    }
}

impl Connection {
    /// Begins HTTP on a connection to a server.
    pub(crate) async fn speak(&self, server: impl Stream, protocol: Protocol) -> Result<Server, Denial> {
        let server = TokioIo::new(server);
        if protocol == Protocol::Http2 {
            let mut settings = http2::Builder::new(self.clone());
            // Replies that are not read must not use up the window of the whole connection.
            let window = MAX_BUFFER_BYTES as u32;
            settings.initial_stream_window_size(window).initial_connection_window_size(window * MAX_STREAMS);
            let (sender, connection) = settings.handshake(server).await.map_err(io::Error::other)?;
            self.spawn(connection);
            return Ok(Server::Http2(sender));
        }
        let mut settings = http1::Builder::new();
        let settings = settings.preserve_header_case(true).title_case_headers(true).max_buf_size(MAX_BUFFER_BYTES);
        let (sender, connection) = settings.handshake(server).await.map_err(io::Error::other)?;
        self.spawn(connection.with_upgrades());
        Ok(Server::Http1(sender))
    }

    /// Sends a request, and gives the reply with all that `redactor` knows masked.
    pub(crate) async fn forward(
        &self,
        mut request: Request<Body>,
        server: &mut Server,
        destination: &Destination,
        redactor: Redactor,
    ) -> Result<Reply, Denial> {
        let (call, destination) = (self.call.clone(), destination.clone());
        let failed = move |cause: &str| call.deny(Some(&destination), Denial::Failed(cause.into()));
        let near = request.headers().contains_key(header::UPGRADE).then(|| upgrade::on(&mut request));
        let place = self.call.requests.clone().acquire_owned().await;
        let mut reply = server.send(request).await.map_err(|error| failed(&error.to_string()))?;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(near) = near else { return Err(failed("the server changed protocols unasked")) };
            self.spawn(websocket::join(near, upgrade::on(&mut reply), redactor.clone()));
        }
        let mut reply = reply.map(boxed);
        *reply.version_mut() = Version::HTTP_11;
        if !redactor.is_empty() {
            let mut decoder = None;
            if masked::has_a_large_decoder(reply.headers()) {
                decoder = self.call.large_decoders.clone().acquire_owned().await.ok();
            }
            reply = masked::reply(reply, &redactor).map_err(&failed)?;
            reply = reply.map(|body| {
                let tell = move |error: io::Error| {
                    let _held_with_the_body = (&place, &decoder);
                    failed(&format!("its reply broke off: {error}"));
                    error
                };
                body.map_err(tell).boxed_unsync()
            });
        }
        drop_own_headers(reply.headers_mut());
        Ok(reply)
    }
}

/// Makes a request name the destination that was checked, whatever host it named before. With a `scheme`, it gets a
/// full address.
pub(crate) fn address_to(
    request: &mut Request<Incoming>,
    destination: &Destination,
    usual_port: u16,
    scheme: Option<&str>,
) -> Result<(), Denial> {
    let host = if destination.port == usual_port { destination.host.to_string() } else { destination.to_string() };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let path = if path.starts_with('/') { path.into() } else { format!("/{path}") };
    let address = scheme.map(|scheme| format!("{scheme}://{host}")).unwrap_or_default() + &path;
    *request.uri_mut() = address.parse().map_err(|_| Denial::Malformed)?;
    *request.version_mut() = Version::HTTP_11;
    drop_own_headers(request.headers_mut());
    request.headers_mut().insert(header::HOST, host.parse().map_err(|_| Denial::Malformed)?);
    Ok(())
}

/// Removes the headers that speak of one connection alone. A WebSocket's upgrade stays.
fn drop_own_headers(headers: &mut HeaderMap) {
    let is_websocket = headers.get(header::UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<HeaderName> =
        listed.flat_map(|value| value.split(',')).filter_map(|name| name.trim().parse().ok()).collect();
    for name in listed.into_iter().chain(OWN_HEADERS.map(HeaderName::from_static)) {
        headers.remove(name);
    }
    // With both, two parties could disagree on where the message ends.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    if is_websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}
