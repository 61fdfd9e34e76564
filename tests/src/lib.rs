//! The harness of the black-box tests, which run Touba's real programs against the real kernel.
//!
//! A test works in a [`Project`]: a throwaway directory with a home and Touba's programs in it. The project belongs to
//! a [`Host`], which says as which account and at which Landlock ABI its commands run. A command that has ended is a
//! [`Run`], one that has not is [`Running`], and `touba serve` or `touba mcp` is a [`Server`].
//!
//! ```text
//! on_main_hosts(|p| {
//!     p.write("private", "x");
//!     p.expect_denied(&[], &[("open('private')", "ENOENT")]);
//! });
//! ```
//!
//! Choose the fewest hosts that can tell a difference: [`project`] for one, [`on_main_hosts`] for two,
//! [`in_every_mode`] for four, or [`on_every_host`] for ten, and [`in_every_sandbox`] for the twelve that a promise needs. Each host gets a project of
//! its own, and they run [`side_by_side`], beside other tests. So wait for a state with [`eventually`], and sleep only
//! where the passing of time is what is being tested.

mod attempts;
mod call;
mod dice;
mod hosts;
mod lasting;
mod project;
mod run;
mod runs;
mod server;
mod timing;
mod tools;

pub use dice::Dice;
pub use hosts::{
    Host, Mode, in_every_mode, in_every_sandbox, in_lasting_sandboxes, on_every_host, on_main_hosts, project,
};
pub use lasting::Lasting;
pub use project::Project;
pub use run::{Run, Running};
pub use runs::{CHECKPOINT, on_run_hosts, run_project};
pub use server::Server;
pub use timing::{eventually, patience, side_by_side};

/// A path among the real packages that `tests/install-packages.sh` installs.
pub fn installed(name: &str) -> String {
    let path = format!("/var/tmp/touba-test-packages-{}/{name}", nix::unistd::geteuid());
    assert!(std::path::Path::new(&path).exists(), "{path} is missing: run `make test`");
    path
}
