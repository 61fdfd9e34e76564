//! The harness of the black-box tests: a throwaway project, an account to run as, and a Landlock ABI.

mod attempts;
mod call;
mod project;
mod run;
mod runs;
mod server;
mod tools;

pub use project::{Host, Mode, Project};
pub use run::{Run, Running, eventually, patience};
pub use runs::{CHECKPOINT, on_run_hosts, run_project};
pub use server::Server;
pub use tools::Dice;

/// Runs a test as each account, with this kernel's ABI and with 3, 4 and 6. Then with warm and forked calls.
pub fn on_every_host(test: impl Fn(&Project)) {
    let hosts =
        Host::accounts().into_iter().flat_map(|host| [None, Some(3), Some(4), Some(6)].map(|abi| Host { abi, ..host }));
    on(hosts.chain(pooled()).collect(), test);
}

/// The same with fewer hosts, for a slow test. An emulated machine runs it as the ordinary user only.
pub fn in_every_mode(test: impl Fn(&Project)) {
    on(main_hosts().split_off(run::is_emulated().into()), &test);
    on(pooled().into(), test);
}

fn pooled() -> [Host; 2] {
    let user = *Host::accounts().last().unwrap();
    [Host { abi: Some(4), mode: Mode::Warm, ..user }, Host { abi: Some(6), mode: Mode::Fork, ..user }]
}

/// Runs a test as the caller with this kernel's ABI, and as an ordinary user with the ABI of Ubuntu 24.04.
pub fn on_main_hosts(test: impl Fn(&Project)) {
    on(main_hosts(), test);
}

fn main_hosts() -> Vec<Host> {
    let accounts = Host::accounts();
    vec![accounts[0], Host { abi: Some(4), ..accounts[accounts.len() - 1] }]
}

/// For what depends on neither the account nor the kernel.
pub fn project() -> Project {
    Project::new(*Host::accounts().last().unwrap())
}

/// A path among the real packages that `tests/install-packages.sh` installs.
pub fn installed(name: &str) -> String {
    let path = format!("/var/tmp/touba-test-packages-{}/{name}", nix::unistd::geteuid());
    assert!(std::path::Path::new(&path).exists(), "{path} is missing: run `make test`");
    path
}

fn on(mut hosts: Vec<Host>, test: impl Fn(&Project)) {
    // A run that is there for the sake of another kernel or bubblewrap names one ABI: a number, or `kernel`.
    if let Ok(only) = std::env::var("TOUBA_TEST_ABI") {
        hosts.retain(|host| host.mode == Mode::Cold);
        hosts.iter_mut().for_each(|host| host.abi = only.parse().ok());
        hosts.dedup();
        if std::env::var_os("TOUBA_TEST_ONE_ACCOUNT").is_some() {
            hosts.drain(..hosts.len().saturating_sub(1));
        }
    }
    for host in hosts {
        println!("on {host:?}");
        test(&Project::new(host));
    }
}
