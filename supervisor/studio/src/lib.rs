//! Studio: a console for one local operator, to review projects, run them, decide their calls and audit them.
//!
//! ```text
//! DATA/studio.db       projects, and every command with its output
//! DATA/projects/SLUG   the projects that Studio has made
//! ```
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod api;
mod commands;
mod database;
mod door;
mod fence;
mod journals;
mod order;
mod pages;
mod projects;
mod server;
mod settings;
mod shown;
mod studio;
mod worker;

pub use api::openapi;
pub use server::Server;
pub use settings::Options;
pub use worker::{WORKER_COMMAND, work};

/// Quotes what a request sent, which can be megabytes long.
fn quoted(text: &str) -> String {
    format!("{:?}", touba_policies::document::shorten(text))
}
