//! From a policy to what the kernel is told.
//!
//! [`Policy`] is what a user writes. [`resolve`] checks it against this host and finds out, by reading files
//! alone, what the program needs. The result lists mounts, Landlock rules and a seccomp program.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod adjust;
mod binding;
mod check;
mod code;
mod deny;
mod discover;
pub mod document;
mod file;
mod flags;
mod git_config;
mod grants;
mod guards;
mod handler;
mod hosts;
mod layout;
mod locked;
mod observed;
pub mod options;
mod packages;
mod path_map;
pub mod paths;
mod pattern;
mod places;
mod policy;
mod preset;
mod protect;
mod proxied;
mod resolve;
mod rules;
mod scratch;
mod seccomp;
mod secrets;
pub mod steering;
mod syscalls;
mod target;
mod view;
mod witness;

pub use binding::Binding;
pub use check::KeyRefusal;
pub use deny::{Denials, Denied, outside_every_grant};
pub use flags::{FlagValue, GivenFlag};
pub use grants::real_directory;
pub use handler::{Handler, HandlerKind};
pub use hosts::{Destination, Host, HostPattern};
pub use layout::{MAX_STAGED_FILE_BYTES, Mount, Staged};
pub use locked::Pins;
pub use observed::{MISSING_MODULES, preset_of};
pub use places::{OwnPlaces, records_place};
pub use policy::{Grant, Limits, MAX_TIMEOUT_MS, Policy, Sandbox};
pub use preset::is_built_in as is_built_in_preset;
pub use proxied::{PROXY_PORT, placeholder};
pub use resolve::{Agent, Bounds, HostFacts, Request, Resolved, Role, resolve, resolve_witnessed};
pub use seccomp::{errno_of, observing};
pub use secrets::SecretSource;
pub use target::{CALLS_DESCRIPTOR, FAULT_DESCRIPTOR, INPUT_DESCRIPTOR, RESULT_DESCRIPTOR, Target};
pub use view::{Origin, Shown};
pub use witness::Witness;

type Result<T> = std::result::Result<T, touba_base::Refusal>;
