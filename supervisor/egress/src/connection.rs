//! One connection from the handler, and the rules that it is held to.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use touba_policies::{Destination, HostPattern};

use crate::denial::Denial;
use crate::secrets::Secret;

/// A function that is told why a destination was not reached.
pub type Listener = Arc<dyn Fn(Option<&Destination>, &Denial) + Send + Sync>;

/// A connection of any kind that carries bytes both ways.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// What one call may reach, and with which secrets.
pub struct ProxyRules {
    pub hosts: Vec<HostPattern>,
    pub secrets: Vec<Secret>,
    pub listener: Option<Listener>,
}

/// One connection from the handler, with all the tasks that are started for it.
#[derive(Clone)]
pub(crate) struct Connection {
    pub rules: Arc<ProxyRules>,
    pub tasks: TaskTracker,
    /// Is cancelled when the call ends.
    pub is_over: CancellationToken,
    /// Counts the connection against the call's limit while any clone of this value exists.
    pub place: Arc<OwnedSemaphorePermit>,
}

impl Connection {
    /// Starts a task that ends with the call. The connection counts against the limit for as long as that runs.
    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        let (is_over, place) = (self.is_over.clone(), self.place.clone());
        self.tasks.spawn(async move {
            is_over.run_until_cancelled(work).await;
            drop(place);
        });
    }

    /// Tells the listener of a denial, and passes the denial on.
    pub fn deny(&self, destination: Option<&Destination>, denial: Denial) -> Denial {
        if let Some(listener) = &self.rules.listener {
            listener(destination, &denial);
        }
        denial
    }
}
