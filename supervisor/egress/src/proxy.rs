//! Takes the connections of one call, and ends them with it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use touba_policies::PROXY_PORT;

use crate::call::{Call, Connection, ProxyRules, lock};
use crate::copy::{self, Resetter};
use crate::inside::Inside;
use crate::redirect::Redirector;
use crate::stand_ins::StandIns;
use crate::{dns, secrets, socks};

/// How many connections one call may have, and each of its published ports. A further one waits until another has
/// closed.
const MAX_CONNECTIONS: usize = 128;
/// With HTTP/2, one connection has many requests.
const MAX_REQUESTS: usize = 384;
const MAX_LARGE_DECODERS: usize = 6;

/// What lies in the sandbox's network.
#[derive(Default)]
pub struct Sockets {
    /// At 127.0.0.1 this speaks HTTP and SOCKS. Each other address of it is an [`Entrance`](crate::Entrance).
    pub listener: Option<std::net::TcpListener>,
    pub name_server: Option<std::net::UdpSocket>,
    pub inside: Option<Arc<dyn Inside>>,
    /// Whether each client comes through [`Proxy::admit`]. In the host's network, anybody could reach a listener.
    pub admits_clients: bool,
}

/// The running proxy of one call. Dropping it ends every connection.
pub struct Proxy {
    call: Arc<Call>,
    redirector: Option<Arc<Redirector>>,
    /// These count the admitted clients that are being served, and those that wait.
    places: Arc<Semaphore>,
    backlog: Arc<Semaphore>,
    runtime: Handle,
    _running: DropGuard,
}

impl Proxy {
    /// Starts to serve. `stand_ins` are the addresses that the handler knows already. Call this inside the runtime.
    pub fn start(sockets: Sockets, rules: Arc<ProxyRules>, stand_ins: StandIns) -> io::Result<Self> {
        let is_over = CancellationToken::new();
        let call = Arc::new(Call {
            placeholders: secrets::placeholders(&rules.secrets),
            rules,
            stand_ins: stand_ins.into(),
            inside: sockets.inside,
            own_ports: Default::default(),
            requests: Semaphore::new(MAX_REQUESTS).into(),
            large_decoders: Semaphore::new(MAX_LARGE_DECODERS).into(),
            tasks: Default::default(),
            is_over: is_over.clone(),
        });
        let mut proxy = Self {
            call: call.clone(),
            redirector: sockets.admits_clients.then(|| Redirector::new(call.clone(), PROXY_PORT).into()),
            places: Semaphore::new(MAX_CONNECTIONS).into(),
            backlog: Semaphore::new(4 * MAX_CONNECTIONS).into(),
            runtime: Handle::current(),
            _running: is_over.drop_guard(),
        };
        if let Some(socket) = sockets.name_server {
            socket.set_nonblocking(true)?;
            call.spawn(call.clone().serve_names(UdpSocket::from_std(socket)?));
        }
        if let Some(listener) = sockets.listener {
            let redirector = Arc::new(Redirector::new(call, listener.local_addr()?.port()));
            proxy.redirector = Some(redirector.clone());
            proxy.accept(listener, move |connection, client| {
                let (address, redirector) = (client.local_addr(), redirector.clone());
                async move { serve(connection, client, address?, redirector).await }
            })?;
        }
        Ok(proxy)
    }

    /// Serves a client that the broker has connected, as if it had come to this address. Any thread may call this.
    pub fn admit(&self, client: std::net::TcpStream, address: SocketAddr) -> io::Result<()> {
        let redirector = self.redirector().ok_or(io::ErrorKind::NotFound)?;
        let in_the_backlog = self.backlog.clone().try_acquire_owned().map_err(io::Error::other)?;
        let _runtime = self.runtime.enter();
        client.set_nonblocking(true)?;
        let (client, call, places) = (TcpStream::from_std(client)?, self.call.clone(), self.places.clone());
        self.call.spawn(async move {
            let Ok(place) = places.acquire_owned().await else { return };
            drop(in_the_backlog);
            let connection = Connection { call, place: place.into() };
            start_serving(connection, client, |connection, client| serve(connection, client, address, redirector));
        });
        Ok(())
    }

    pub fn redirector(&self) -> Option<Arc<Redirector>> {
        self.redirector.clone()
    }

    pub fn stand_ins(&self) -> StandIns {
        lock(&self.call.stand_ins).clone()
    }

    /// Leads each connection to a listener of the host's to a port inside.
    pub fn publish(&self, listener: std::net::TcpListener, port: u16) -> io::Result<()> {
        self.accept(listener, move |connection, client| connection.serve_published(client, port))
    }

    /// Ends the proxy. No connection is open when this returns.
    pub async fn stop(self) {
        let tasks = self.call.tasks.clone();
        drop(self);
        tasks.close();
        tasks.wait().await;
    }

    fn accept<F: Future<Output = io::Result<()>> + Send + 'static>(
        &self,
        listener: std::net::TcpListener,
        serve: impl Fn(Connection, TcpStream) -> F + Send + 'static,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let (call, places) = (self.call.clone(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        self.call.spawn(async move {
            while let Ok(place) = places.clone().acquire_owned().await {
                let Ok((client, _)) = listener.accept().await else {
                    // Out of descriptors, perhaps for a moment.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                start_serving(Connection { call: call.clone(), place: place.into() }, client, &serve);
            }
        });
        Ok(())
    }
}

fn start_serving<F: Future<Output = io::Result<()>> + Send + 'static>(
    connection: Connection,
    client: TcpStream,
    serve: impl FnOnce(Connection, TcpStream) -> F,
) {
    copy::send_at_once(&client);
    let Ok(resetter) = Resetter::of(&client) else { return };
    let served = serve(connection.clone(), client);
    connection.spawn(async move { resetter.reset_if_failed(served.await) });
}

/// Serves one connection. If it is to the proxy's own address, its first byte tells SOCKS5 from HTTP.
async fn serve(
    connection: Connection,
    client: TcpStream,
    address: SocketAddr,
    redirector: Arc<Redirector>,
) -> io::Result<()> {
    if address.ip() != Ipv4Addr::LOCALHOST {
        return redirector.serve(connection, client, address.ip()).await;
    }
    if address.port() == dns::PORT {
        return connection.call.serve_names_to(client).await;
    }
    let mut first = [0];
    if client.peek(&mut first).await? == 0 {
        return Ok(());
    }
    if first == [socks::VERSION] { connection.serve_socks(client).await } else { connection.serve_http(client).await }
}
