//! What all connections of one call share: the rules that they are held to, and the tasks that serve them.

use std::any::Any;
use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use touba_base::Redactor;
use touba_policies::{Destination, HostPattern};

use crate::denial::Denial;
use crate::inside::Inside;
use crate::questions::Questions;
use crate::secrets::Secret;
use crate::stand_ins::StandIns;

/// A function that is told why a destination was not reached.
pub type Listener = Arc<dyn Fn(Option<&Destination>, &Denial) + Send + Sync>;

/// A connection of any kind that carries bytes both ways.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Any {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// What one call may reach, and with which secrets.
#[derive(Default)]
pub struct ProxyRules {
    pub hosts: Vec<HostPattern>,
    pub secrets: Vec<Secret>,
    pub listener: Option<Listener>,
    /// The way to the operator, who may allow a host that is not listed.
    pub questions: Option<Arc<Questions>>,
    /// This finds the secrets that the handler holds. Nobody is asked about a name that has one in it.
    pub redactor: Redactor,
    /// Whether a name that is not listed gets an address too, so that the port becomes known.
    pub names_every_host: bool,
}

pub(crate) struct Call {
    pub rules: Arc<ProxyRules>,
    /// This finds the placeholders of the rules' secrets.
    pub placeholders: Redactor,
    pub stand_ins: Mutex<StandIns>,
    pub inside: Option<Arc<dyn Inside>>,
    /// The ports on which the call has listened, as far as the broker has seen that.
    pub own_ports: Mutex<HashSet<u16>>,
    /// These bound the memory of the requests whose replies are masked, and of their decoders.
    pub requests: Arc<Semaphore>,
    pub large_decoders: Arc<Semaphore>,
    pub tasks: TaskTracker,
    /// Is cancelled when the call ends.
    pub is_over: CancellationToken,
}

/// One connection from the handler, with all the tasks that are started for it.
#[derive(Clone)]
pub(crate) struct Connection {
    pub call: Arc<Call>,
    /// Counts the connection against the call's limit while any clone of this value exists.
    pub place: Arc<OwnedSemaphorePermit>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Call {
    /// Starts a task that ends with the call.
    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        self.tasks.spawn(self.is_over.clone().run_until_cancelled_owned(work));
    }

    /// Tells the listener of a denial, and passes the denial on.
    pub fn deny(&self, destination: Option<&Destination>, denial: Denial) -> Denial {
        if let Some(listener) = &self.rules.listener {
            listener(destination, &denial);
        }
        denial
    }
}

impl Connection {
    /// Starts a task that ends with the call. The connection counts against the limit for as long as that runs.
    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        let place = self.place.clone();
        self.call.spawn(async move {
            work.await;
            drop(place);
        });
    }
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Connection {
    fn execute(&self, work: F) {
        self.spawn(work);
    }
}
