//! The proxy that is a sandbox's only way out: HTTP, CONNECT and SOCKS5 on one listener, to the named hosts alone.
//!
//! The listener lies in the sandbox's network namespace, and so only that call can reach it.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod addresses;
mod dial;
mod http;
mod masked;
mod secrets;
mod socks;
mod tls;
mod tunnel;
mod websocket;

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use touba_policies::{Destination, HostPattern};

pub use crate::secrets::Secret;
pub use crate::tls::certificates;

/// Of one call. A further one waits until another has closed.
const MAX_CONNECTIONS: usize = 128;

/// Is told why a destination was not reached.
pub type Listener = Arc<dyn Fn(Option<&Destination>, &Denial) + Send + Sync>;

pub struct Rules {
    pub hosts: Vec<HostPattern>,
    pub secrets: Vec<Secret>,
    pub listener: Option<Listener>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Denial {
    /// It was refused before any look-up.
    Malformed,
    Unlisted,
    /// Its name leads only to addresses such as this, which is not public.
    Private(std::net::IpAddr),
    /// TLS or HTTP named another host than the one that was asked for.
    OtherName,
    /// It is allowed, but something else went wrong.
    Failed(String),
}

/// Dropping it ends every connection.
pub struct Proxy {
    tasks: TaskTracker,
    _running: DropGuard,
}

/// One connection from the handler, with all that is started for it.
#[derive(Clone)]
struct Session {
    rules: Arc<Rules>,
    tasks: TaskTracker,
    is_over: CancellationToken,
    _place: Arc<OwnedSemaphorePermit>,
}

impl Proxy {
    /// Call this inside the runtime.
    pub fn start(listener: std::net::TcpListener, rules: Arc<Rules>) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let (listener, places) = (TcpListener::from_std(listener)?, Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let (tasks, is_over) = (TaskTracker::new(), CancellationToken::new());
        let proxy = Self { tasks: tasks.clone(), _running: is_over.clone().drop_guard() };
        proxy.tasks.spawn(is_over.clone().run_until_cancelled_owned(async move {
            while let Ok(place) = places.clone().acquire_owned().await {
                let Ok((client, _)) = listener.accept().await else {
                    // Out of descriptors, perhaps for a moment.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let session = Session {
                    rules: rules.clone(),
                    tasks: tasks.clone(),
                    is_over: is_over.clone(),
                    _place: place.into(),
                };
                session.spawn(session.clone().serve(client));
            }
        }));
        Ok(proxy)
    }

    /// No connection is open when this returns.
    pub async fn stop(self) {
        let tasks = self.tasks.clone();
        drop(self);
        tasks.close();
        tasks.wait().await;
    }
}

impl Session {
    async fn serve(self, client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut first = [0];
        match (client.peek(&mut first).await?, first) {
            (0, _) => Ok(()),
            (_, [socks::VERSION]) => self.serve_socks(client).await,
            _ => self.serve_http(client).await,
        }
    }

    /// The work keeps the connection's place, and ends with the call.
    fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        let session = self.clone();
        self.tasks.spawn(async move { session.is_over.run_until_cancelled(work).await.is_some() });
    }

    fn deny(&self, destination: Option<&Destination>, denial: Denial) -> Denial {
        self.rules.listener.iter().for_each(|listener| listener(destination, &denial));
        denial
    }
}

impl From<io::Error> for Denial {
    fn from(error: io::Error) -> Self {
        Self::Failed(touba_base::text::cause(&error))
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Malformed => "the request names no well-formed host",
            Self::Unlisted => "the policy does not list this host and port",
            Self::Private(_) => "its address is not a public one, and the policy does not list that address",
            Self::OtherName => "the connection named another host than it was opened for",
            Self::Failed(cause) => cause,
        })
    }
}
