//! The agent tools: six bounded tools on one workspace, and the MCP server that offers them.
//!
//! This crate is internal to Touba.

mod catalog;
mod commands;
mod desk;
mod editor;
mod files;
pub mod mcp;
mod mcp_stdio;
mod review;
mod settings;
mod symbols;
mod toolbox;
mod workspace;

pub use desk::Desk;
pub use editor::{Document, Listing, Saved};
pub use review::{proposal_version, restore_version};
pub use settings::{Restrictions, SettingsFile};
pub use symbols::{PARSER_COMMAND, run_parser};
pub use tokio_util::sync::CancellationToken;
pub use toolbox::{ToolOutcome, Toolbox, interrupts_of};
use touba_base::Result;

/// Quotes a path or a name for a message. One that is too long to be either is left out whole: a part of it could hold
/// a part of a secret, which redaction would not recognise.
fn quoted(text: impl AsRef<std::ffi::OsStr>) -> String {
    const MAX_BYTES: usize = 4096;
    let text = text.as_ref().to_string_lossy();
    if text.len() > MAX_BYTES { format!("(a text of {} bytes)", text.len()) } else { format!("{text:?}") }
}

/// For work that waits on the disk or on a lock.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(touba_engine::exhausted)?
}
