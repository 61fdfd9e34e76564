//! Launches and watches sandboxes. Nothing else in Touba starts a handler, the program or function that is confined.
//!
//! # Main types
//!
//! - [`Engine`] knows this host. It resolves a request to a [`SandboxSpec`], and then runs that:
//!   [`Engine::exec`] for a command whose output is
//!   the point, and [`Engine::call`] for a handler that takes one input and gives one result.
//! - [`Pool`] makes such calls in sandboxes that were started ahead of time.
//! - A [`lasting::LastingSandbox`] is one sandbox that serves many commands, files and cells of Python.
//! - [`ExecOutcome`] and [`CallOutcome`] say how it ended.
//! - An [`Observer`] hears of each [`DeniedAttempt`], and [`probe`] tests whether this host can confine at all.
//!
//! # One call
//!
//! 1. `call` or `exec` makes the handler's pipes. It never gets a descriptor of the caller's. If its changes are to be
//!    undoable, a [`Recorder`] takes a snapshot first.
//! 2. `sandbox::launch` starts the launcher, has the mechanism write down what the launcher is to apply, and sends that.
//! 3. If the seccomp filter refers system calls to a listener, the `broker` answers them. `network` serves the
//!    names, the proxy and the published ports.
//! 4. `sandbox::LiveSandbox` takes the sandbox through its states until the launcher reports, and waits until its last
//!    process is gone. Meanwhile `capture` or `relay` reads what the handler writes.
//! 5. The launcher's summary and that output become the outcome. For a launch that failed, `remedy` finds the words.
//!
//! All unsafe code is in `sys`. This crate is internal to Touba.

pub mod apparmor;
mod async_channel;
mod broker;
mod bytecode;
mod call;
mod capture;
mod cgroup;
mod choice;
pub mod console;
mod exec;
mod explain;
mod head_and_tail;
mod host;
pub mod lasting;
mod network;
mod open_files;
mod outcome;
mod own_directory;
mod pool;
pub mod probe;
mod process;
mod recorder;
mod relay;
mod remedy;
mod sandbox;
mod spec;
mod sys;
mod task;
mod terminal;
mod timer;

pub use bytecode::Bytecode;
pub use call::{CallOptions, PartInRun, call_trusted, one_line};
pub use choice::{Choice, Mechanism};
pub use exec::{Input, Output};
pub use explain::{DenialLog, DeniedAttempt, Digest, Observer, PolicyEntry};
pub use host::{Engine, own_path, own_places, own_program};
pub use network::{NetworkProblem, NetworkProblemCode};
pub use open_files::allow_open_files;
pub use outcome::{CallOutcome, Confinement, Detail, ExecOutcome, Failure, FailureCode, OutcomeError, Position, Usage};
pub use pool::{Pool, Room};
pub use recorder::Recorder;
pub use sandbox::{Interrupt, Interrupts};
pub use spec::{Kept, SandboxSpec};
pub use sys::is_ignored;
pub use timer::within;
pub use touba_egress::{Answer as HostAnswer, Question, Questions};
