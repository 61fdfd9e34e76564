//! The hosts on which a test runs. A host is an account, a Landlock ABI and a way to get a sandbox.

use nix::unistd::geteuid;

use crate::Project;
use crate::timing::{is_emulated, side_by_side};

const NOBODY: u32 = 65_534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Host {
    pub uid: u32,
    /// The highest Landlock ABI that Touba may use, given as `TOUBA_MAX_LANDLOCK_ABI`. `None` is this kernel's own.
    pub abi: Option<u32>,
    pub mode: Mode,
    /// Without them, the mechanism is `seccomp-landlock`. `TOUBA_TEST_WITHOUT_NAMESPACES` makes every host so.
    pub has_namespaces: bool,
}

/// How `Project::call` and `Project::expect` get their sandbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Started for the call, by `touba call`.
    Cold,
    /// From a pool of `touba serve`.
    Warm,
    /// From a template, for Python. Any other handler is warm.
    Fork,
    /// As a cell in a lasting sandbox, for Python. Any other handler is cold.
    Lasting,
}

impl Host {
    /// The account that runs the tests.
    pub fn caller() -> Self {
        let has_namespaces = std::env::var_os("TOUBA_TEST_WITHOUT_NAMESPACES").is_none();
        Self { uid: geteuid().as_raw(), abi: None, mode: Mode::Cold, has_namespaces }
    }

    /// `nobody` if the caller is root, and otherwise the caller.
    pub fn ordinary_user() -> Self {
        if geteuid().is_root() { Self { uid: NOBODY, ..Self::caller() } } else { Self::caller() }
    }

    /// The caller and then the ordinary user, if that is another account.
    pub fn accounts() -> Vec<Self> {
        let mut accounts = vec![Self::caller(), Self::ordinary_user()];
        accounts.dedup();
        accounts
    }

    /// An ordinary user, with the ABI of Ubuntu 24.04.
    pub fn ubuntu_user() -> Self {
        Self::ordinary_user().with_abi(4)
    }

    pub fn without_namespaces(self) -> Self {
        Self { has_namespaces: false, ..self }
    }

    pub fn with_abi(self, abi: u32) -> Self {
        Self { abi: Some(abi), ..self }
    }
}

/// For a test that depends on neither the account nor the kernel.
pub fn project() -> Project {
    Project::new(Host::ordinary_user())
}

/// Runs a test as the caller with this kernel's ABI, and as an ordinary user with the ABI of Ubuntu 24.04.
pub fn on_main_hosts(test: impl Fn(&Project) + Sync) {
    on_hosts(main_hosts(), test);
}

/// Runs a test on the main hosts, and with warm and forked calls. An emulated machine leaves out the caller.
pub fn in_every_mode(test: impl Fn(&Project) + Sync) {
    let mut hosts = if is_emulated() { vec![Host::ubuntu_user()] } else { main_hosts() };
    hosts.extend(pooled_hosts());
    on_hosts(hosts, test);
}

/// Runs a test as each account, with this kernel's ABI and with 3, 4 and 6, and also with warm and forked calls.
pub fn on_every_host(test: impl Fn(&Project) + Sync) {
    on_hosts(every_host(), test);
}

/// Runs a test on every host, and in a lasting sandbox as each of the main hosts.
pub fn in_every_sandbox(test: impl Fn(&Project) + Sync) {
    on_hosts([every_host(), lasting_hosts()].concat(), test);
}

/// Runs a test in a lasting sandbox, as each of the main hosts.
pub fn in_lasting_sandboxes(test: impl Fn(&Project) + Sync) {
    side_by_side(narrowed(main_hosts()), |host| test(&Project::new(Host { mode: Mode::Lasting, ..host })));
}

fn lasting_hosts() -> Vec<Host> {
    main_hosts().into_iter().map(|host| Host { mode: Mode::Lasting, ..host }).collect()
}

fn every_host() -> Vec<Host> {
    let mut hosts = Vec::new();
    for account in Host::accounts() {
        hosts.extend([account, account.with_abi(3), account.with_abi(4), account.with_abi(6)]);
    }
    hosts.extend(pooled_hosts());
    hosts
}

pub(crate) fn main_hosts() -> Vec<Host> {
    vec![Host::caller(), Host::ubuntu_user()]
}

fn pooled_hosts() -> [Host; 2] {
    [Host { mode: Mode::Warm, ..Host::ubuntu_user() }, Host { mode: Mode::Fork, ..Host::ubuntu_user() }]
}

fn on_hosts(hosts: Vec<Host>, test: impl Fn(&Project) + Sync) {
    side_by_side(narrowed(hosts), |host| test(&Project::new(host)));
}

/// A run that is there for the sake of another kernel or bubblewrap needs fewer hosts.
///
/// `TOUBA_TEST_ABI`, a number or `kernel`, keeps the cold hosts and gives them all that ABI. With it,
/// `TOUBA_TEST_ONE_ACCOUNT` keeps only the last of them, which is the ordinary user.
fn narrowed(mut hosts: Vec<Host>) -> Vec<Host> {
    let Ok(only_abi) = std::env::var("TOUBA_TEST_ABI") else { return hosts };
    hosts.retain(|host| host.mode == Mode::Cold);
    for host in &mut hosts {
        host.abi = only_abi.parse().ok();
    }
    hosts.dedup();
    if std::env::var_os("TOUBA_TEST_ONE_ACCOUNT").is_some() {
        hosts.drain(..hosts.len() - 1);
    }
    hosts
}
