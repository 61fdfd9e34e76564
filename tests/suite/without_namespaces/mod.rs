//! What is particular to the mechanism `seccomp-landlock`. `make test-containers` also runs the promise tests under it.

mod choosing;
mod files;
mod processes;
mod sockets;

use touba_tests::{Host, Project, side_by_side};

/// Runs a test as the caller with this kernel's ABI, and as an ordinary user with the oldest.
fn on_both_hosts(test: impl Fn(&Project) + Sync) {
    side_by_side([Host::caller(), Host::ordinary_user().with_abi(3)], |host| {
        test(&Project::new(host.without_namespaces()))
    });
}

fn project() -> Project {
    Project::new(Host::ubuntu_user().without_namespaces())
}
