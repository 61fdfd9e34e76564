//! This process's own state: its working directory, its limit on open files, its log and its runtime.

use std::path::PathBuf;

use touba_base::{Problem, RefusalCode, text};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::print;

/// The kernel's default soft limit on open files.
pub const USUAL_OPEN_FILES: u64 = 1024;
/// The limit for a command that runs many sandboxes at once. Each takes about ten descriptors.
pub const SERVERS_OPEN_FILES: u64 = 8192;

/// The caller's working directory, where relative paths on the command line start.
pub fn working_directory() -> Result<PathBuf, Problem> {
    std::env::current_dir().map_err(|error| {
        let message = format!("the working directory cannot be used: {}", text::cause(&error));
        RefusalCode::PathInvalid.because(message, "Change to a directory that exists.")
    })
}

/// Starts the log if `TOUBA_LOG` asks for it. It speaks of the launch alone: no input, argument, variable or output
/// ever enters it.
pub fn start_log() {
    let filter = std::env::var("TOUBA_LOG").unwrap_or_default();
    if filter.is_empty() {
        return;
    }
    match filter.parse::<Targets>() {
        Ok(targets) => {
            // The MCP library would log whole messages.
            let is_own = filter_fn(|event| event.target().starts_with("touba"));
            let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
            tracing_subscriber::registry().with(lines.with_filter(targets).with_filter(is_own)).init();
        }
        Err(error) => print::note(&format!("TOUBA_LOG is ignored: {error}")),
    }
}

/// Does asynchronous work on this thread. A command that has none never pays for a runtime.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T, Problem> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(touba_base::Problem::exhausted)?;
    let done = runtime.block_on(work);
    // A thread that is still staging files for a cancelled call must not hold up the exit.
    runtime.shutdown_background();
    Ok(done)
}
