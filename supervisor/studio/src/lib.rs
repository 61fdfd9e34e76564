//! Studio: a console for one local operator, to review projects, run them, decide their calls and audit them.
//!
//! ```text
//! DATA/studio.db       projects, and every command with its output
//! DATA/projects/SLUG   the projects that Studio has made
//! ```
//!
//! A [`Server`] is opened with the operator's [`StudioOptions`], which no request can change. Each request passes the
//! checks in `access`, and then reaches one of the built-in `pages` or a function in the route table of `api`. Reading
//! and editing happen there and then. A *command*, such as a run, is stored in the `database` and handed to a *worker*:
//! this program started again, at [`work`]. `commands` stores what the worker reports, and the pages poll for it.
//! `run_state` says where a run stands, `journals` what is proved of its record, and `wording` rewords advice for a page.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod access;
mod api;
mod author;
mod commands;
mod database;
mod fence;
mod journals;
mod pages;
mod projects;
mod request;
mod run_state;
mod server;
mod settings;
mod studio;
mod versions;
mod wording;
mod worker;

pub use api::openapi;
pub use server::Server;
pub use settings::StudioOptions;
pub use worker::{WORKER_COMMAND, work};

/// Quotes what a request sent, which can be megabytes long.
fn quoted(text: &str) -> String {
    format!("{:?}", touba_base::text::shorten(text))
}

/// Locks a mutex, even if a thread has panicked while holding it.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
