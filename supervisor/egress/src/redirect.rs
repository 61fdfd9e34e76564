//! Serves clients that know nothing of the proxy.
//!
//! The engine's broker sees each `connect`, and asks the [`Redirector`] about its address. For a destination that may
//! be reached, it connects the handler's socket to an [`Entrance`] instead: an address on the sandbox's loopback that
//! stands for this one connection. So no port of the call's is taken, and the sandbox needs no route.
//!
//! None of this enforces anything. Whoever comes to an entrance gets what `dial` and `tunnel` allow.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use touba_policies::{Destination, Host};

use crate::addresses::{LOOPBACK, is_listed};
use crate::call::{Call, Connection, lock};
use crate::denial::Denial;
use crate::dial::{Dialled, Purpose};

const FIRST_ENTRANCE: Ipv4Addr = Ipv4Addr::new(127, 255, 0, 0);
/// Entrances are used in turn. One that nobody has come to by its next turn is given up.
const ENTRANCES: u32 = 4096;
/// How many destinations may be dialled before their clients have come.
const MAX_EARLY_DIALS: usize = 16;
/// How long a `connect` is held up, so that it can fail as the real one does. A later failure resets the connection.
const PATIENCE: Duration = Duration::from_millis(300);

pub struct Redirector {
    call: Arc<Call>,
    port: u16,
    runtime: Handle,
    early_dials: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    turn: u32,
    expected: HashMap<IpAddr, Expected>,
    /// Other machines' ports that have answered. A program may have only one thread, so it does not wait for those.
    answering: HashSet<Destination>,
}

/// A connection whose client is about to come.
struct Expected {
    destination: Destination,
    dialled: Option<(oneshot::Receiver<Result<Dialled, Denial>>, OwnedSemaphorePermit)>,
}

/// Where a socket is to be connected to, in place of its destination.
#[derive(Clone, Copy)]
pub struct Entrance(pub SocketAddrV4);

impl Redirector {
    pub(crate) fn new(call: Arc<Call>, port: u16) -> Self {
        let early_dials = Semaphore::new(MAX_EARLY_DIALS).into();
        Self { call, port, runtime: Handle::current(), early_dials, state: Mutex::default() }
    }

    pub fn note_listener(&self, port: u16) {
        lock(&self.call.own_ports).insert(port);
    }

    pub fn has_listened_on(&self, port: u16) -> bool {
        lock(&self.call.own_ports).contains(&port)
    }

    /// Gives `None` for an address that is left to the sandbox's own network. This blocks for a moment.
    pub fn redirect(&self, address: SocketAddr) -> Option<Result<Entrance, Denial>> {
        let destination = self.destination_at(address)?;
        let mut dialled = None;
        if !lock(&self.state).answering.contains(&destination)
            && let Ok(place) = self.early_dials.clone().try_acquire_owned()
        {
            match self.dial_early(destination.clone()) {
                Ok(receiver) => dialled = Some((receiver, place)),
                Err(denial) => return Some(Err(denial)),
            }
        }
        let mut state = lock(&self.state);
        state.turn = state.turn % ENTRANCES + 1;
        let entrance = Ipv4Addr::from_bits(FIRST_ENTRANCE.to_bits() + state.turn);
        state.expected.insert(entrance.into(), Expected { destination, dialled });
        Some(Ok(Entrance(SocketAddrV4::new(entrance, self.port))))
    }

    /// Closes what was dialled for a socket that could not be connected.
    pub fn give_up(&self, Entrance(address): Entrance) {
        lock(&self.state).expected.remove(&IpAddr::V4(*address.ip()));
    }

    /// Serves a client that has come to an entrance.
    pub(crate) async fn serve(&self, connection: Connection, client: TcpStream, entrance: IpAddr) -> io::Result<()> {
        let expected = lock(&self.state).expected.remove(&entrance);
        let Some(Expected { destination, dialled }) = expected else { return Err(io::ErrorKind::NotFound.into()) };
        let dialled = match dialled {
            Some((receiver, _place)) => receiver.await.map_err(io::Error::other)?,
            None => self.call.reach(&destination, Purpose::Tunnel).await,
        };
        self.note_answer(&destination, dialled.is_ok());
        match dialled {
            Ok(dialled) => connection.tunnel(Box::new(client), dialled, destination).await,
            Err(_) => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }

    fn note_answer(&self, destination: &Destination, has_answered: bool) {
        let answering = &mut lock(&self.state).answering;
        if !has_answered {
            answering.remove(destination);
        } else if !destination.host.is_loopback() && answering.len() < ENTRANCES as usize {
            answering.insert(destination.clone());
        }
    }

    /// Begins to dial, and waits a moment to see whether that fails.
    fn dial_early(&self, destination: Destination) -> Result<oneshot::Receiver<Result<Dialled, Denial>>, Denial> {
        let ((sender, receiver), (verdict, has_verdict)) = (oneshot::channel(), mpsc::channel());
        let (call, _runtime) = (self.call.clone(), self.runtime.enter());
        self.call.spawn(async move {
            let dialled = call.reach(&destination, Purpose::Tunnel).await;
            let _ = verdict.send(dialled.as_ref().err().cloned());
            let _ = sender.send(dialled);
        });
        has_verdict.recv_timeout(PATIENCE).ok().flatten().map_or(Ok(receiver), Err)
    }

    fn destination_at(&self, address: SocketAddr) -> Option<Destination> {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        match ip {
            _ if port == 0 => return None,
            IpAddr::V4(ip) if ip.is_unspecified() => return self.on_the_hosts_loopback(LOOPBACK[0], port),
            IpAddr::V6(ip) if ip.is_unspecified() => return self.on_the_hosts_loopback(LOOPBACK[1], port),
            _ if ip.is_loopback() => return self.on_the_hosts_loopback(ip, port),
            _ => {}
        }
        let destination = Destination { host: lock(&self.call.stand_ins).host_at(ip), port };
        if is_listed(&self.call.rules.hosts, &destination) || self.call.questions_about(&destination).is_some() {
            return Some(destination);
        }
        self.call.deny(Some(&destination), Denial::Unlisted);
        None
    }

    /// Many clients resolve `localhost` and the names beneath it by themselves, so only the address is seen.
    fn on_the_hosts_loopback(&self, ip: IpAddr, port: u16) -> Option<Destination> {
        if port == self.port {
            return None;
        }
        let listed = self.call.rules.hosts.iter().filter(|pattern| pattern.is_loopback());
        let listed: Vec<_> = listed.filter_map(|pattern| pattern.example_at(port)).collect();
        let by_address = listed.iter().find(|listed| listed.host == Host::Address(ip));
        let by_name = listed.iter().find(|listed| matches!(listed.host, Host::Name(_)) && LOOPBACK.contains(&ip));
        if listed.is_empty() && !self.has_listened_on(port) {
            let host = if LOOPBACK.contains(&ip) { Host::Name("localhost".into()) } else { Host::Address(ip) };
            self.call.deny(Some(&Destination { host, port }), Denial::NobodyInside);
        }
        by_address.or(by_name).cloned()
    }
}
