//! HTTP: the proxy's own requests, and those inside an intercepted connection.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{self as client, SendRequest};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::uri::{Authority, Scheme};
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Version, upgrade};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use touba_base::Redactor;
use touba_policies::{Destination, Host};

use crate::connection::{Connection, Stream};
use crate::denial::Denial;
use crate::dial::{Peer, Purpose};
use crate::masked::{MASK, Masked};
use crate::{secrets, tls, websocket};

const MAX_BUFFER_BYTES: usize = 256 << 10;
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

type Reply = Response<BoxBody<Bytes, hyper::Error>>;

/// The verified connection to a host that has secrets.
struct Intercepted {
    destination: Destination,
    /// What was opened for the tunnel, until the first request.
    unused: Option<TcpStream>,
    sender: Option<SendRequest<Incoming>>,
}

impl Connection {
    /// Serves a client that speaks to the proxy itself.
    pub(crate) async fn serve_http(self, client: TcpStream) -> io::Result<()> {
        serve(client, |request| self.clone().answer(request)).await
    }

    /// Serves a client whose TLS the proxy has answered in the destination's name.
    pub(crate) async fn serve_intercepted(
        self,
        client: impl Stream,
        server: TcpStream,
        destination: Destination,
    ) -> io::Result<()> {
        let link = Arc::new(Mutex::new(Intercepted { destination, unused: Some(server), sender: None }));
        serve(client, |request| self.clone().answer_intercepted(request, link.clone())).await
    }

    /// Answers a CONNECT, or forwards a plain request.
    async fn answer(self, mut request: Request<Incoming>) -> Result<Reply, Denial> {
        let is_tunnel = request.method() == Method::CONNECT;
        let destination = match request.uri().authority() {
            Some(authority) if is_tunnel => destination_of(authority, None),
            Some(authority) if request.uri().scheme() == Some(&Scheme::HTTP) => destination_of(authority, Some(80)),
            _ => None,
        };
        let destination = destination.ok_or_else(|| self.deny(None, Denial::Malformed))?;
        let dialled = self.dial(&destination, if is_tunnel { Purpose::Tunnel } else { Purpose::PlainRequest }).await?;
        if is_tunnel {
            let connection = self.clone();
            let client = upgrade::on(request);
            self.spawn(async move {
                let client = TokioIo::new(client.await.map_err(io::Error::other)?);
                connection.tunnel(client, dialled.stream, destination).await
            });
            return Ok(text(StatusCode::OK, String::new()));
        }
        address_to(&mut request, &destination, 80, &dialled.peer)?;
        if let Peer::Proxy { credentials: Some(credentials) } = dialled.peer {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials);
        }
        self.forward(request, &mut self.speak(dialled.stream).await?, Redactor::default()).await
    }

    /// Forwards a request to the verified host, with its secrets filled in.
    async fn answer_intercepted(
        self,
        mut request: Request<Incoming>,
        link: Arc<Mutex<Intercepted>>,
    ) -> Result<Reply, Denial> {
        let Intercepted { destination, unused, sender } = &mut *link.lock().await;
        let named =
            request.headers().get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()).ok());
        let is_own =
            |it: Option<Authority>| it.and_then(|it| Host::parse(it.host())).as_ref() == Some(&destination.host);
        // A front end would take the secret to whichever host is named. The other two methods would hand it on or back.
        if !named.chain(request.uri().authority().cloned().map(Some)).all(is_own)
            || [Method::CONNECT, Method::TRACE].contains(request.method())
        {
            return Err(self.deny(Some(destination), Denial::OtherName));
        }
        let is_open = match sender {
            Some(sender) => sender.ready().await.is_ok(),
            None => false,
        };
        let sender = match sender {
            Some(sender) if is_open => sender,
            _ => sender.insert(self.speak_verified(unused.take(), destination).await?),
        };
        address_to(&mut request, destination, 443, &Peer::Destination)?;
        let headers = request.headers_mut();
        let own = self.rules.secrets.iter().filter(|secret| secret.is_for(destination));
        secrets::fill(headers, own.clone());
        // What is compressed cannot be masked.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        let redactor = secrets::redactor(own);
        self.forward(request, sender, redactor).await.map_err(|denial| self.deny(Some(destination), denial))
    }

    /// Begins HTTP over TLS with a destination, on the `open` connection if there is one.
    async fn speak_verified(
        &self,
        open: Option<TcpStream>,
        destination: &Destination,
    ) -> Result<SendRequest<Incoming>, Denial> {
        let server = match open {
            Some(server) => server,
            None => self.dial(destination, Purpose::Tunnel).await?.stream,
        };
        let failed =
            |error| self.deny(Some(destination), Denial::Failed(format!("TLS could not be verified: {error}")));
        self.speak(tls::verify(server, &destination.host).await.map_err(failed)?).await
    }

    /// Begins HTTP on a connection to a server.
    async fn speak(&self, server: impl Stream) -> Result<SendRequest<Incoming>, Denial> {
        let mut settings = client::Builder::new();
        let settings = settings.preserve_header_case(true).title_case_headers(true).max_buf_size(MAX_BUFFER_BYTES);
        let (sender, connection) = settings.handshake(TokioIo::new(server)).await.map_err(io::Error::other)?;
        self.spawn(connection.with_upgrades());
        Ok(sender)
    }

    /// Sends a request, and gives the reply with all that `redactor` knows masked.
    async fn forward(
        &self,
        mut request: Request<Incoming>,
        server: &mut SendRequest<Incoming>,
        redactor: Redactor,
    ) -> Result<Reply, Denial> {
        let near = request.headers().contains_key(header::UPGRADE).then(|| upgrade::on(&mut request));
        let mut reply = server.send_request(request).await.map_err(io::Error::other)?;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(near) = near else { return Err(Denial::Failed("the server changed protocols unasked".into())) };
            self.spawn(websocket::join(near, upgrade::on(&mut reply), redactor.clone()));
        }
        let (mut head, body) = reply.into_parts();
        let encodings = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING].map(|name| head.headers.get_all(name));
        let is_plain = encodings
            .iter()
            .flatten()
            .all(|it| [&b"identity"[..], b"chunked"].contains(&&it.as_bytes().to_ascii_lowercase()[..]));
        drop_own_headers(&mut head.headers);
        head.version = Version::HTTP_11;
        if redactor.is_empty() {
            return Ok(Response::from_parts(head, body.boxed()));
        }
        if !is_plain {
            return Err(Denial::Failed(
                "the reply is compressed, although that was declined, so it cannot be masked".into(),
            ));
        }
        // Built anew, since the head also carries the reason phrase and the names as they were spelt.
        let mut reply = Response::new(Masked::new(body, &redactor).boxed());
        *reply.status_mut() = head.status;
        for (name, value) in &head.headers {
            if redactor.finds_in_lower_case(name.as_str()) {
                continue;
            }
            if let Ok(masked) = HeaderValue::from_bytes(&redactor.whole(value.as_bytes(), MASK)) {
                reply.headers_mut().append(name.clone(), masked);
            }
        }
        Ok(reply)
    }
}

/// Answers each request of a client. There is no timer: a connection may stay idle for as long as its call lasts.
async fn serve<A: Future<Output = Result<Reply, Denial>>>(
    client: impl Stream,
    answer: impl Fn(Request<Incoming>) -> A,
) -> io::Result<()> {
    let service = service_fn(|request| {
        let answer = answer(request);
        async { Ok::<_, Infallible>(answer.await.unwrap_or_else(refusal)) }
    });
    let mut settings = server::Builder::new();
    settings.auto_date_header(false).preserve_header_case(true).title_case_headers(true).max_buf_size(MAX_BUFFER_BYTES);
    settings.serve_connection(TokioIo::new(client), service).with_upgrades().await.map_err(io::Error::other)
}

fn refusal(denial: Denial) -> Reply {
    let status = match denial {
        Denial::Malformed => StatusCode::BAD_REQUEST,
        Denial::Unlisted | Denial::Private(_) | Denial::OtherName => StatusCode::FORBIDDEN,
        Denial::Failed(_) => StatusCode::BAD_GATEWAY,
    };
    text(status, format!("touba: {denial}\n"))
}

fn text(status: StatusCode, text: String) -> Reply {
    let mut reply = Response::new(Full::from(text).map_err(|never| match never {}).boxed());
    *reply.status_mut() = status;
    reply
}

fn destination_of(authority: &Authority, usual_port: Option<u16>) -> Option<Destination> {
    let has_port = !authority.as_str().ends_with(authority.host());
    Some(Destination {
        host: Host::parse(authority.host())?,
        port: if has_port { authority.port_u16() } else { usual_port }?,
    })
}

/// Makes a request name the destination that was checked, whatever host it named before.
fn address_to(
    request: &mut Request<Incoming>,
    destination: &Destination,
    usual_port: u16,
    peer: &Peer,
) -> Result<(), Denial> {
    let host = if destination.port == usual_port { destination.host.to_string() } else { destination.to_string() };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let path = if path.starts_with('/') { path.into() } else { format!("/{path}") };
    let address = match peer {
        Peer::Proxy { .. } => format!("http://{host}{path}"),
        Peer::Destination => path,
    };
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
