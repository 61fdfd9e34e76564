//! Launches and watches sandboxes. Nothing else in Touba starts a handler.
//!
//! This crate is internal to Touba.

pub mod apparmor;
mod bubblewrap;
mod cache;
mod call;
mod capture;
mod cgroup;
mod egress;
mod exec;
mod explain;
mod host;
mod open_files;
mod outcome;
mod plan;
mod pool;
mod position;
pub mod probe;
mod process;
mod relay;
mod remedy;
mod sandbox;
mod stage;
mod swap;
mod sys;
mod terminal;
mod timer;
mod trusted;

pub use bubblewrap::Kept;
pub use call::{CallOptions, Part, one_line};
pub use exec::{Input, Output};
pub use explain::{Denied, Need, Observer};
pub use host::{Engine, own_path, own_places, own_program};
pub use open_files::allow_open_files;
pub use outcome::{CallOutcome, Error, ExecOutcome, Failure, FailureCode, Position, Usage};
pub use pool::Pool;
pub use sandbox::{Interrupt, Interrupts};
pub use sys::is_ignored;
pub use timer::within;
pub use trusted::call_trusted;

type Result<T> = std::result::Result<T, touba_base::Refusal>;

/// Refuses a launch because the supervisor lacks something as plain as a descriptor.
pub fn exhausted(error: impl Into<std::io::Error>) -> touba_base::Refusal {
    let message = format!("cannot prepare the sandbox: {}", touba_base::text::cause(&error.into()));
    let hint = "Check this account's limits on open files, processes and memory (ulimit -a).";
    touba_base::RefusalCode::Unavailable.because(message, hint)
}
