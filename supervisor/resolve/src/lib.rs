//! Turns a policy and this host into a [`View`]: each path and right that a handler gets, with no word of how they
//! are enforced.
//!
//! A policy names little: a few paths, a program, perhaps a preset. Resolution finds all the rest that the program
//! needs, such as its libraries, its interpreter and its packages. It does so by reading files and never by running
//! anything, because a handler may have written whatever it finds.
//!
//! # How a request flows through it
//!
//! ```text
//! Request ──Draft::new──▶ Draft ──Draft::restrict──▶ View
//!           show/*                 restrict/*
//! ```
//!
//! 1. [`Draft::new`] runs the stages in `show`, which only add: the grants, the code, the programs with their
//!    libraries, the presets and the packages.
//! 2. The caller decides which files in the draft's write grants must be guarded, and lists them in [`GuardedPaths`].
//! 3. [`Draft::restrict`] runs the stages in `restrict`, which only take away: those guards, Touba's own files, and
//!    the policy's protected and denied paths. So a denial beats whatever showed its path.
//!
//! What a stage depends on, it must look at through the [`HostReader`], which can keep a [`ReadLog`]. A pool compares that log
//! with the host to learn whether a waiting sandbox is still current.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod accounts;
mod coding_agent;
mod denials;
mod dev;
mod draft;
mod environment;
pub mod git_config;
pub mod git_index;
mod git_settings;
mod host;
mod python;
mod python_startup;
mod refusals;
mod request;
mod restrict;
pub mod runners;
mod secrets;
mod show;
#[cfg(test)]
mod testing;
mod view;

pub use accounts::users_file;
pub use coding_agent::CodingAgent;
pub use denials::{CurrentDenials, Denials};
pub use draft::Draft;
pub use git_settings::is_placeholder;
pub use host::cache;
pub use host::definitions::means_a_built_in_preset;
pub use host::places::{OwnPlaces, hash_of_records, name_of_records, records_place, undo_settings_files};
pub use host::read_log::ReadLog;
pub use host::reader::{HostReader, real_directory, without_planted_links};
pub use host::route::MAX_LINKS;
pub use host::system::{OWN_DIRECTORY, is_installed, is_system};
pub use host::watched_log::WatchedLog;
pub use refusals::{invalid_path, outside_every_grant};
pub use request::{Agent, HostFacts, Request, Role, Target};
pub use restrict::GuardedPaths;
pub use secrets::SecretSource;
pub use show::lasting::PRIVATE_DIRECTORY;
pub use show::observation::MISSING_MODULES;
pub use show::project::has_an_interpreter;
pub use show::search_path::is_installed_outside;
pub use view::tree::{Entry, FileTree, Node, Origin, Restriction, Shown};
pub use view::{Compilation, Lasting, Pins, View};
