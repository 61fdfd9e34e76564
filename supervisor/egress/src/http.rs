//! HTTP that is meant for the proxy itself: a CONNECT, or a request with a full address.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::http::uri::{Authority, Scheme};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::Parts;
use hyper::{Method, Request, Response, StatusCode, header, upgrade};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use touba_base::Redactor;
use touba_policies::{Destination, Host};

use crate::call::{Connection, Stream};
use crate::copy::Resetter;
use crate::denial::{Denial, Unfilled};
use crate::dial::{Peer, Purpose};
use crate::forward::{MAX_BUFFER_BYTES, MAX_STREAMS, Reply, address_to, boxed};
use crate::intercepted::Link;
use crate::secrets;
use crate::tls::Protocol;

impl Connection {
    /// Serves a client that speaks to the proxy itself.
    pub(crate) async fn serve_http(self, client: TcpStream) -> io::Result<()> {
        let resetter = Arc::new(Resetter::of(&client)?);
        self.serve(client, Protocol::Http1, |request| self.clone().answer(request, resetter.clone())).await
    }

    /// Answers each request of a client. There is no timer: a connection may stay idle for as long as its call lasts.
    pub(crate) async fn serve<A: Future<Output = Result<Reply, Denial>> + Send + 'static>(
        &self,
        client: impl Stream,
        protocol: Protocol,
        answer: impl Fn(Request<Incoming>) -> A,
    ) -> io::Result<()> {
        let service = service_fn(|request| {
            let answer = answer(request);
            async { Ok::<_, Infallible>(answer.await.unwrap_or_else(refusal)) }
        });
        let client = TokioIo::new(client);
        let served = match protocol {
            Protocol::Http1 => {
                let mut settings = http1::Builder::new();
                settings.auto_date_header(false).preserve_header_case(true).title_case_headers(true);
                settings.max_buf_size(MAX_BUFFER_BYTES).serve_connection(client, service).with_upgrades().await
            }
            Protocol::Http2 => {
                let mut settings = http2::Builder::new(self.clone());
                settings.auto_date_header(false).max_concurrent_streams(MAX_STREAMS).max_send_buf_size(64 << 10);
                settings.serve_connection(client, service).await
            }
        };
        // An error has been answered with a status, or shows in the body. A reset could take that away.
        drop(served);
        Ok(())
    }

    async fn answer(self, request: Request<Incoming>, resetter: Arc<Resetter>) -> Result<Reply, Denial> {
        let destination = |usual_port| {
            let destination = request.uri().authority().and_then(|authority| destination_of(authority, usual_port));
            destination.ok_or_else(|| self.call.deny(None, Denial::Malformed))
        };
        if request.method() == Method::CONNECT {
            let destination = destination(None)?;
            self.answer_connect(request, destination, resetter).await
        } else if request.uri().scheme() == Some(&Scheme::HTTPS) {
            // Such a client, as older axios is, leaves TLS to the proxy.
            let link = Link::new(destination(Some(443))?, None, Protocol::Http1);
            self.answer_verified(request, link).await
        } else if request.uri().scheme() == Some(&Scheme::HTTP) {
            let destination = destination(Some(80))?;
            self.answer_plain(request, destination).await
        } else {
            Err(self.call.deny(None, Denial::Malformed))
        }
    }

    async fn answer_connect(
        self,
        request: Request<Incoming>,
        destination: Destination,
        resetter: Arc<Resetter>,
    ) -> Result<Reply, Denial> {
        let dialled = self.call.reach(&destination, Purpose::Tunnel).await?;
        let (connection, client) = (self.clone(), upgrade::on(request));
        self.spawn(async move {
            let Ok(client) = client.await else { return };
            let Ok(Parts { io, read_buf, .. }) = client.downcast::<TokioIo<TcpStream>>() else { return };
            let client: Box<dyn Stream> = if read_buf.is_empty() {
                Box::new(io.into_inner())
            } else {
                // It has sent more without waiting for the answer.
                let (reader, writer) = io.into_inner().into_split();
                Box::new(tokio::io::join(io::Cursor::new(read_buf).chain(reader), writer))
            };
            resetter.reset_if_failed(connection.tunnel(client, dialled, destination).await);
        });
        Ok(text(StatusCode::OK, String::new()))
    }

    async fn answer_plain(self, mut request: Request<Incoming>, destination: Destination) -> Result<Reply, Denial> {
        let dialled = self.call.reach(&destination, Purpose::PlainRequest).await?;
        let placeholders = &self.call.placeholders;
        let is_unfilled =
            secrets::is_in_url(request.uri(), placeholders) || secrets::is_in(request.headers(), placeholders);
        if is_unfilled && dialled.peer != Peer::Inside {
            self.call.deny(Some(&destination), Denial::Unfilled(Unfilled::WithoutTls));
        }
        address_to(&mut request, &destination, 80, matches!(dialled.peer, Peer::Proxy { .. }).then_some("http"))?;
        if let Peer::Proxy { credentials: Some(credentials) } = dialled.peer {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials);
        }
        let mut server = self.speak(dialled.stream, Protocol::Http1).await?;
        self.forward(request.map(boxed), &mut server, &destination, Redactor::default()).await
    }
}

fn refusal(denial: Denial) -> Reply {
    let status = match denial {
        Denial::Malformed => StatusCode::BAD_REQUEST,
        Denial::Failed(_) => StatusCode::BAD_GATEWAY,
        _ => StatusCode::FORBIDDEN,
    };
    text(status, format!("touba: {denial}\n"))
}

fn text(status: StatusCode, text: String) -> Reply {
    let mut reply = Response::new(Full::from(text).map_err(|never| match never {}).boxed_unsync());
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
