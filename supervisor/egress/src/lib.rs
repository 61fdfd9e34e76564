//! The proxy that is a sandbox's only way out: HTTP, CONNECT and SOCKS5 on one listener, to the named hosts alone.
//!
//! The engine starts a [`Proxy`] for each call that has hosts, with that call's [`ProxyRules`]. The listener lies in the
//! sandbox's network namespace, and so only that call can reach it. A connection goes through these steps:
//!
//! 1. `http` or `socks` reads which destination the handler asks for.
//! 2. `dial` connects to it, if `addresses` allows its name and its address. Otherwise the answer is a [`Denial`].
//! 3. `tunnel` copies bytes both ways. If they turn out to be TLS, they must name the same host.
//! 4. For a host that has a [`Secret`], `tls` intercepts the connection. `secrets` then puts the value into each
//!    request, and `masked` and `websocket` take it out of each reply.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod addresses;
mod connection;
mod denial;
mod dial;
mod http;
mod masked;
mod secrets;
mod socks;
mod tls;
mod tunnel;
mod websocket;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::connection::Connection;
pub use crate::connection::{Listener, ProxyRules};
pub use crate::denial::Denial;
pub use crate::secrets::Secret;
pub use crate::tls::certificates;

/// How many connections one call may have. A further one waits until another has closed.
const MAX_CONNECTIONS: usize = 128;

/// The running proxy of one call. Dropping it ends every connection.
pub struct Proxy {
    tasks: TaskTracker,
    _running: DropGuard,
}

impl Proxy {
    /// Starts to serve a listener. Call this inside the runtime.
    pub fn start(listener: std::net::TcpListener, rules: Arc<ProxyRules>) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let tasks = TaskTracker::new();
        let is_over = CancellationToken::new();
        let proxy = Self { tasks: tasks.clone(), _running: is_over.clone().drop_guard() };
        proxy.tasks.spawn(is_over.clone().run_until_cancelled_owned(async move {
            while let Ok(place) = places.clone().acquire_owned().await {
                let Ok((client, _)) = listener.accept().await else {
                    // Out of descriptors, perhaps for a moment.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let connection = Connection {
                    rules: rules.clone(),
                    tasks: tasks.clone(),
                    is_over: is_over.clone(),
                    place: place.into(),
                };
                connection.spawn(serve(connection.clone(), client));
            }
        }));
        Ok(proxy)
    }

    /// Ends the proxy. No connection is open when this returns.
    pub async fn stop(self) {
        let tasks = self.tasks.clone();
        drop(self);
        tasks.close();
        tasks.wait().await;
    }
}

/// Serves one connection. Its first byte tells SOCKS5 from HTTP.
async fn serve(connection: Connection, client: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut first = [0];
    if client.peek(&mut first).await? == 0 {
        return Ok(());
    }
    if first == [socks::VERSION] { connection.serve_socks(client).await } else { connection.serve_http(client).await }
}
