//! What may be asked of Touba: the policy format, its flags, the presets, and whether a policy covers a need.
//!
//! Nothing here reads a file of the host's, or knows how a policy is enforced.
//!
//! # Main types
//!
//! - [`Policy`] is what a user writes. A [`Binding`] is one with its handler, as a run's manifest has it.
//! - [`options::OPTIONS`] is the one table of policy keys, flags and SDK options. A new grant starts there.
//! - [`preset::Preset`] is a named list of what a toolchain needs, and an [`AgentProfile`] starts a coding agent.
//! - [`Bounds`] are a policy's limits with the defaults filled in, and [`Rights`] say what may be done with a path.
//! - [`Coverage`] answers whether a policy covers a [`Need`].
//!
//! # How a policy comes about
//!
//! [`Policy::parse`] reads one from JSON, and each [`GivenFlag`] adds to it. [`Policy::check`] refuses what is wrong on
//! any host, and [`Policy::anchor`] makes its paths absolute. The crate `touba-resolve` takes it from there.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod adjust;
mod agent_profile;
mod binding;
mod bounds;
mod check;
mod constraints;
mod coverage;
mod definition;
pub mod document;
mod file;
mod flags;
mod handler;
mod hosts;
pub mod options;
mod policy;
mod ports;
pub mod preset;
mod rights;

pub use agent_profile::AgentProfile;
pub use binding::Binding;
pub use bounds::Bounds;
pub use check::KeyRefusal;
pub use constraints::PayloadConstraints;
pub use coverage::{Coverage, Need};
pub use definition::Definition;
pub use flags::{FlagValue, GivenFlag};
pub use handler::{Handler, HandlerKind};
pub use hosts::{Destination, Host, HostPattern};
pub use policy::{DetailLevel, Grant, Limits, MAX_PATHS, MAX_TIMEOUT_MS, Policy, Sandbox, placeholder, too_many_paths};
pub use ports::{PROXY_PORT, PublishedPort};
pub use rights::Rights;
