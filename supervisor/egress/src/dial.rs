//! Opens the connection to a destination, if that is allowed.

use std::borrow::Cow;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hyper::header::HeaderValue;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use touba_policies::{Destination, Host, HostPattern};

use crate::addresses::{self, is_listed};
use crate::call::{Call, Stream};
use crate::denial::Denial;
use crate::questions::Questions;
use crate::upstream::Upstream;

const PATIENCE: Duration = Duration::from_secs(30);
/// The wait for one address while another remains to be tried.
const SHORT_PATIENCE: Duration = Duration::from_secs(3);

/// What a connection is opened for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Tunnel,
    /// Many proxies refuse a tunnel to port 80, so such a request is handed to them as it came.
    PlainRequest,
}

/// An open connection towards a destination.
pub(crate) struct Dialled {
    pub stream: Box<dyn Stream>,
    pub peer: Peer,
}

/// Who reads what is sent on a connection.
#[derive(PartialEq)]
pub(crate) enum Peer {
    /// The destination itself, directly or through a tunnel.
    Destination,
    /// An upstream proxy, which wants a full address in each request, and these credentials.
    Proxy { credentials: Option<HeaderValue> },
    /// A server of the call's own.
    Inside,
}

impl Call {
    /// Connects to the call's own server at a destination, or else as [`Self::dial`] does.
    pub(crate) async fn reach(&self, destination: &Destination, purpose: Purpose) -> Result<Dialled, Denial> {
        match self.reach_its_own(destination).await {
            Some(stream) => Ok(Dialled { stream: Box::new(stream), peer: Peer::Inside }),
            None => self.dial(destination, purpose).await,
        }
    }

    /// Connects to a destination outside, if the rules or the operator allow it.
    pub(crate) async fn dial(&self, destination: &Destination, purpose: Purpose) -> Result<Dialled, Denial> {
        let mut hosts = Cow::Borrowed(&self.rules.hosts[..]);
        if !is_listed(&hosts, destination)
            && let Some(questions) = self.questions_about(destination)
        {
            questions.ask(destination).await.map_err(|denial| self.deny(Some(destination), denial))?;
            hosts.to_mut().push(destination.clone().into());
        }
        let attempt = timeout(PATIENCE, attempt(&hosts, destination, purpose)).await;
        let dialled = attempt.unwrap_or_else(|_| Err(Denial::Failed("it did not answer within 30 s".into())));
        if let (Err(Denial::Private(_)), Some(questions)) = (&dialled, &self.rules.questions) {
            questions.forget(destination);
        }
        dialled.map_err(|denial| self.deny(Some(destination), denial))
    }

    /// Gives the way to the operator, if a destination is one that may be asked about. No private one is.
    pub(crate) fn questions_about(&self, destination: &Destination) -> Option<&Questions> {
        let may_be_asked = match &destination.host {
            Host::Address(address) => addresses::is_public(*address),
            host @ Host::Name(name) => !host.is_loopback() && !self.rules.redactor.finds_in_lower_case(name),
        };
        if may_be_asked && destination.port != 0 { self.rules.questions.as_deref() } else { None }
    }
}

async fn attempt(hosts: &[HostPattern], destination: &Destination, purpose: Purpose) -> Result<Dialled, Denial> {
    let Some(upstream) = Upstream::for_destination(destination, purpose)? else {
        let allowed = addresses::allowed(hosts, destination, resolve).await?;
        return Ok(Dialled { stream: Box::new(connect(&allowed, destination.port).await?), peer: Peer::Destination });
    };
    if !is_listed(hosts, destination) {
        return Err(Denial::Unlisted);
    }
    let dialled = upstream.dial(destination, purpose).await;
    dialled.map_err(|error| Denial::Failed(format!("the upstream proxy failed: {}", touba_base::text::cause(&error))))
}

pub(crate) async fn resolve(name: String) -> io::Result<Vec<IpAddr>> {
    Ok(lookup_host((name, 0)).await?.map(|address| address.ip()).collect())
}

/// Tries each address in turn. If all fail, it gives the first failure.
pub(crate) async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut failure = None;
    for (index, address) in addresses.iter().enumerate() {
        let patience = if index + 1 < addresses.len() { SHORT_PATIENCE } else { PATIENCE };
        let attempt = timeout(patience, TcpStream::connect(SocketAddr::new(*address, port))).await;
        match attempt.map_err(io::Error::from).flatten() {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                return Ok(stream);
            }
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
}
