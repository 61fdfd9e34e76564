//! What the supervisor keeps in a sandbox's network: its name server, its proxy and its published ports.
//!
//! A command without hosts has only the name server, which refuses every name and so learns of it. A function without
//! hosts has nothing at all, unless its failures may carry text.

mod loopback;
mod problems;
mod rules;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::fcntl::OFlag;
use touba_base::stderr::note;
use touba_base::{Problem, RefusalCode, Result, text};
use touba_egress::{Inside, Proxy, ProxyRules, Redirector, Sockets, StandIns};
use touba_mechanisms::StartMode;
use touba_policies::{DetailLevel, PROXY_PORT, PublishedPort};

pub(crate) use self::loopback::Loopback;
use self::problems::ProblemLog;
pub use self::problems::{NetworkProblem, NetworkProblemCode};
use crate::explain::Reporter;
use crate::process::open_file_of;
use crate::sys::NetworkNamespace;
use crate::{Engine, SandboxSpec};

pub(crate) const NAME_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, touba_egress::dns::PORT);
const MAX_PUBLISHED_PORTS: usize = 64;

/// The network of one sandbox that is not in the host's.
pub(crate) struct Network {
    rules: Arc<ProxyRules>,
    kind: Kind,
    /// What stands in for a network namespace, if the sandbox has none.
    loopback: Option<Arc<Loopback>>,
    log: Arc<ProblemLog>,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    NoHosts,
    /// No broker can be had, so only clients that obey the proxy variables reach anything.
    ProxyAlone,
    Redirected,
    /// The same, with sockets from a network that is new for a template's loading, and for each of its forks.
    NewForEachFork,
    /// There is no namespace. The broker makes each connection, and hands the proxy its end.
    Brokered,
}

#[derive(Default)]
struct State {
    /// The one in which the handler's internet sockets lie.
    namespace: Option<Arc<NetworkNamespace>>,
    proxy: Option<Proxy>,
    has_started: bool,
    /// The names that a template looked up while it loaded. Its forks may have kept their addresses.
    templates_names: Option<StandIns>,
    /// Each with the port of the host's that it has. Until the sandbox has started, its listener waits here.
    published: Vec<(PublishedPort, Option<TcpListener>)>,
}

impl Network {
    /// Gives `None` if the sandbox needs none. Its published ports are taken now, before anything runs.
    pub fn for_launch(
        engine: &Engine,
        SandboxSpec { view, enforcement, .. }: &SandboxSpec,
        mode: StartMode,
        is_a_command: bool,
        reporter: Option<&Reporter>,
        loopback: Option<Arc<Loopback>>,
    ) -> Result<Option<Arc<Self>>> {
        let ports = &view.policy.sandbox.published_ports;
        let may_name_hosts = is_a_command || view.policy.error_detail != DetailLevel::None;
        let kind = match view.has_proxy {
            _ if view.policy.has_whole_network() => return Ok(None),
            true if enforcement.is_given_sockets() => Kind::NewForEachFork,
            true if enforcement.is_redirected() => Kind::Redirected,
            true => Kind::ProxyAlone,
            false if !ports.is_empty() || may_name_hosts && mode != StartMode::Forking => Kind::NoHosts,
            false => return Ok(None),
        };
        let kind = if loopback.is_some() { Kind::Brokered } else { kind };
        let log = Arc::new(ProblemLog::new(view, may_name_hosts));
        let rules = rules::of(view, engine.questions.clone(), log.clone(), reporter)?;
        let network = Self { rules: rules.into(), kind, loopback, log, state: Mutex::default() };
        for port in ports {
            let host_port = network.publish(*port)?;
            if port.host_port == 0 {
                note(&format!("Port {} is published at 127.0.0.1:{host_port}.", port.port));
            }
        }
        Ok(Some(network.into()))
    }

    /// Whether the launcher sends a listener for the proxy.
    pub fn takes_a_listener(&self) -> bool {
        matches!(self.kind, Kind::ProxyAlone | Kind::Redirected)
    }

    /// Begins to serve the sandbox of the launcher with this pidfd.
    pub fn start(&self, launcher: &OwnedFd, listener: Option<OwnedFd>) -> Result<()> {
        let mut state = self.state();
        if self.kind == Kind::Brokered {
            return self.start_without_a_namespace(&mut state).map_err(Problem::exhausted);
        }
        let own = open_file_of(launcher, "ns/net", OFlag::O_RDONLY).and_then(|file| Ok(NetworkNamespace::new(file)?));
        if self.kind == Kind::NewForEachFork {
            state.namespace = Some(own.map_err(cannot_enter)?.into());
            return self.move_to_a_new_network(&mut state).map_err(cannot_enter);
        }
        let mut sockets = Sockets { listener: listener.map(Into::into), ..Sockets::default() };
        match own.and_then(|own| self.furnish(own, &mut sockets)) {
            Ok(namespace) => state.namespace = Some(namespace),
            Err(error) if !state.published.is_empty() => return Err(cannot_enter(error)),
            Err(error) if self.kind == Kind::Redirected => {
                note(&format!(
                    "Only a client that obeys `https_proxy` can reach a name: {}",
                    cannot_enter(error).message
                ));
            }
            // Nothing is lost but the names of what is refused.
            Err(_) => {}
        }
        self.start_proxy(&mut state, sockets).map_err(Problem::exhausted)
    }

    fn start_without_a_namespace(&self, state: &mut State) -> io::Result<()> {
        let inside = self.loopback.clone().map(|loopback| loopback as Arc<dyn Inside>);
        self.start_proxy(state, Sockets { inside, admits_clients: true, ..Sockets::default() })
    }

    fn start_proxy(&self, state: &mut State, sockets: Sockets) -> io::Result<()> {
        let proxy = Proxy::start(sockets, self.rules.clone(), state.templates_names.clone().unwrap_or_default())?;
        for (port, listener) in &mut state.published {
            listener.take().map_or(Ok(()), |it| proxy.publish(it, port.port))?;
        }
        state.proxy = Some(proxy);
        state.has_started = true;
        Ok(())
    }

    /// Hands the proxy a client that the broker has connected, as if that had come to this address.
    pub fn admit(&self, client: TcpStream, address: SocketAddr) -> io::Result<()> {
        self.state().proxy.as_ref().ok_or(io::ErrorKind::NotFound)?.admit(client, address)
    }

    /// Gives a template's next fork a network that no other has had. Says whether that worked.
    pub async fn renew(&self) -> bool {
        self.stop().await;
        let state = &mut self.state();
        if self.kind == Kind::Brokered {
            self.start_without_a_namespace(state)
        } else {
            self.move_to_a_new_network(state)
        }
        .is_ok()
    }

    /// No connection is open when this returns.
    pub async fn stop(&self) {
        let proxy = self.state().proxy.take();
        let Some(proxy) = proxy else { return };
        let redirector = proxy.redirector();
        self.log.forget_ports(|port| redirector.as_ref().is_some_and(|it| it.has_listened_on(port)));
        if matches!(self.kind, Kind::NewForEachFork | Kind::Brokered) {
            self.state().templates_names.get_or_insert_with(|| proxy.stand_ins());
        }
        proxy.stop().await;
    }

    /// Gives the port of the host's that leads to a port inside. If one does already, that is the answer to port 0.
    pub fn publish(&self, wanted: PublishedPort) -> Result<u16> {
        let mut state = self.state();
        let is_it = |it: &PublishedPort| it.port == wanted.port && [0, it.host_port].contains(&wanted.host_port);
        if let Some((published, _)) = state.published.iter().find(|(published, _)| is_it(published)) {
            return Ok(published.host_port);
        }
        if state.published.len() == MAX_PUBLISHED_PORTS {
            let message = format!("a sandbox can publish no more than {MAX_PUBLISHED_PORTS} ports");
            return Err(RefusalCode::UnsupportedPolicy.because(message, "Publish fewer."));
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, wanted.host_port)).map_err(|error| {
            let message = format!("cannot listen on 127.0.0.1:{}: {}", wanted.host_port, text::cause(&error));
            let hint = format!("Choose another port of the host's. With 0:{}, the system chooses.", wanted.port);
            RefusalCode::Unavailable.because(message, hint)
        })?;
        let host_port = listener.local_addr().map_err(Problem::exhausted)?.port();
        let mut waiting = None;
        match &state.proxy {
            Some(_) if state.namespace.is_none() && self.kind != Kind::Brokered => {
                return Err(cannot_enter(io::ErrorKind::PermissionDenied.into()));
            }
            Some(proxy) => proxy.publish(listener, wanted.port).map_err(Problem::exhausted)?,
            None if !state.has_started => waiting = Some(listener),
            // The sandbox has just ended.
            None => {}
        }
        state.published.push((PublishedPort { host_port, ..wanted }, waiting));
        Ok(host_port)
    }

    /// Gives what has gone wrong since this was last asked.
    pub fn take_problems(&self) -> Vec<NetworkProblem> {
        if let Some(redirector) = self.redirector() {
            self.log.forget_ports(|port| redirector.has_listened_on(port));
        }
        self.log.take()
    }

    pub fn redirector(&self) -> Option<Arc<Redirector>> {
        self.state().proxy.as_ref()?.redirector()
    }

    /// Gives the network from which the handler is to get its sockets.
    pub fn namespace(&self) -> Option<Arc<NetworkNamespace>> {
        self.state().namespace.clone()
    }

    fn move_to_a_new_network(&self, state: &mut State) -> io::Result<()> {
        let last = state.namespace.as_ref().ok_or(io::ErrorKind::NotFound)?;
        if state.templates_names.is_none() {
            // The C library asks the sandbox's own network which addresses there are.
            last.add_addresses()?;
        }
        let namespace = last.sibling()?;
        let listener = namespace.serve(libc::SOCK_STREAM, SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, PROXY_PORT))?;
        let mut sockets = Sockets { listener: Some(listener.into()), ..Sockets::default() };
        state.namespace = Some(self.furnish(namespace, &mut sockets)?);
        self.start_proxy(state, sockets)
    }

    fn furnish(&self, namespace: NetworkNamespace, sockets: &mut Sockets) -> io::Result<Arc<NetworkNamespace>> {
        if self.kind != Kind::ProxyAlone {
            sockets.name_server = Some(namespace.serve(libc::SOCK_DGRAM, NAME_SERVER)?.into());
        }
        if self.kind == Kind::Redirected {
            namespace.add_addresses()?;
        }
        let namespace = Arc::new(namespace);
        sockets.inside = Some(namespace.clone());
        Ok(namespace)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Inside for NetworkNamespace {
    fn socket(&self, address: SocketAddr) -> io::Result<(TcpStream, SocketAddr)> {
        let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        Ok((self.socket(family, libc::SOCK_STREAM | libc::SOCK_NONBLOCK, 0)?.into(), address))
    }
}

fn cannot_enter(error: io::Error) -> Problem {
    let message = format!("Touba cannot make a socket in the sandbox's network: {}", text::cause(&error));
    RefusalCode::Unavailable.because(message, "If a seccomp filter or a security module confines it, allow it `setns`.")
}
