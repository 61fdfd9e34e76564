//! Turns a [`View`](touba_resolve::View) into what the kernel is told, or refuses it.
//!
//! A view says what a handler gets. A *mechanism* is one way to make that true, and it is either exact or it refuses:
//! there is no best effort. [`bubblewrap`] uses namespaces, Landlock and seccomp together. [`landlock`] does without
//! namespaces, for a container that forbids them.
//!
//! # How a view flows through it
//!
//! ```text
//! View ──bubblewrap::compile──▶ Enforcement ──bubblewrap::Setup::new──▶ bubblewrap's options
//!                                    └────────plan──────────────────────▶ Plan, for the launcher
//! ```
//!
//! 1. Once for a view, the mechanism decides on the Landlock rules, the system calls and the scratch space. That is an
//!    [`Enforcement`].
//! 2. For each launch, [`bubblewrap::Setup`] opens and stages the files that are to be mounted.
//! 3. [`plan()`] then writes down all that the launcher is to check and apply.
//!
//! Each mechanism has rules of its own, because bubblewrap's are safe only among its mounts and namespaces.
//!
//! This crate starts no process. It is internal to Touba.
#![forbid(unsafe_code)]

pub mod bubblewrap;
mod enforcement;
mod kernel;
pub mod landlock;
mod plan;
pub mod seccomp;
mod system;

pub use enforcement::Enforcement;
pub use kernel::{SOCKETS_ABI, check};
pub use plan::{CALL_ID_VARIABLE, LaunchFacts, StartMode, c_string, call_id_record, plan};
