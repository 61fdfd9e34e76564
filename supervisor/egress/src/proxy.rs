//! Takes the connections of one call, and ends them with it.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::call::{Call, Connection, ProxyRules, lock};
use crate::copy::{self, Resetter};
use crate::inside::Inside;
use crate::redirect::Redirector;
use crate::stand_ins::StandIns;
use crate::{secrets, socks};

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
}

/// The running proxy of one call. Dropping it ends every connection.
pub struct Proxy {
    call: Arc<Call>,
    redirector: Option<Arc<Redirector>>,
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
        let mut proxy = Self { call: call.clone(), redirector: None, _running: is_over.drop_guard() };
        if let Some(socket) = sockets.name_server {
            socket.set_nonblocking(true)?;
            call.spawn(call.clone().serve_names(UdpSocket::from_std(socket)?));
        }
        if let Some(listener) = sockets.listener {
            let redirector = Arc::new(Redirector::new(call, listener.local_addr()?.port()));
            proxy.redirector = Some(redirector.clone());
            proxy.accept(listener, move |connection, client| serve(connection, client, redirector.clone()))?;
        }
        Ok(proxy)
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
                copy::send_at_once(&client);
                let connection = Connection { call: call.clone(), place: place.into() };
                let Ok(resetter) = Resetter::of(&client) else { continue };
                let served = serve(connection.clone(), client);
                connection.spawn(async move { resetter.reset_if_failed(served.await) });
            }
        });
        Ok(())
    }
}

/// Serves one connection. If it is to the proxy's own address, its first byte tells SOCKS5 from HTTP.
async fn serve(connection: Connection, client: TcpStream, redirector: Arc<Redirector>) -> io::Result<()> {
    let address = client.local_addr()?.ip();
    if address != Ipv4Addr::LOCALHOST {
        return redirector.serve(connection, client, address).await;
    }
    let mut first = [0];
    if client.peek(&mut first).await? == 0 {
        return Ok(());
    }
    if first == [socks::VERSION] { connection.serve_socks(client).await } else { connection.serve_http(client).await }
}
