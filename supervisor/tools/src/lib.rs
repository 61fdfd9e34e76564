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
pub use review::diff;
pub use settings::SettingsFile;
pub use symbols::{PARSER_COMMAND, run_parser};
pub use tokio_util::sync::CancellationToken;
pub use toolbox::{ToolOutcome, Toolbox, interrupts_of};
use touba_records::Result;

/// Quotes what a model sent, which can be megabytes long.
fn quoted(text: impl AsRef<std::ffi::OsStr>) -> String {
    let text = text.as_ref().to_string_lossy();
    let kept = &text[..text.floor_char_boundary(200)];
    format!("{kept:?}{}", if kept.len() < text.len() { "…" } else { "" })
}

/// For work that waits on the disk or on a lock.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(touba_engine::exhausted)?
}
