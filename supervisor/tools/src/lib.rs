//! The agent tools: bounded tools on one workspace, and the MCP server that offers them.
//!
//! A [`Workspace`] is a directory with its rules and its records, and does all the reading and writing of its files.
//! A [`Toolbox`] adds the settings and the engine, and takes calls from `touba tool` and from the [`mcp`] server.
//! [`Toolbox::call`] finds the tool in the catalog, records the call in the workspace's journal, runs it, and redacts
//! its result. Commands and parsers run in sandboxes. The file tools run here, in the supervisor.
//!
//! # Adding a tool
//!
//! Each tool is one file in `src/catalog`.
//!
//! 1. Add `catalog/NAME.rs`, with the tool's input and output types, a function that does the work, and a `const TOOL`
//!    that describes it. `catalog/view_file.rs` is a short example.
//! 2. Declare the module in `catalog/mod.rs`, and add its `TOOL` to the table there.
//!
//! The schemas, the MCP listing, the journal's records and redaction all follow from that.
//! The help of `touba tool` and `docs/agent-tools.md` list the tools by hand.
//!
//! This crate is internal to Touba.

mod catalog;
pub mod changes;
mod commands;
mod diff;
mod dispatch;
mod editor;
mod files;
mod interpreter;
pub mod mcp;
mod mcp_questions;
mod mcp_stdio;
mod near_name;
mod paths;
mod review;
mod settings;
mod symbols;
mod tasks;
mod tool;
mod toolbox;
mod wildcard;
mod workspace;

pub use dispatch::ToolOutcome;
pub use editor::{DirectoryListing, Document, Saved};
pub use review::{proposal_version, restore_version};
pub use settings::{Restrictions, SettingsFile};
pub use symbols::{PARSER_COMMAND, run_parser};
pub use tasks::interrupts_of;
pub use tokio_util::sync::CancellationToken;
pub use tool::ToolListing;
pub use toolbox::Toolbox;
pub use workspace::Workspace;

/// Quotes a path or a name for a message. One that is too long to be either is left out whole: a part of it could hold
/// a part of a secret, which redaction would not recognise.
fn quoted(text: impl AsRef<std::ffi::OsStr>) -> String {
    const MAX_BYTES: usize = 4096;
    let text = text.as_ref().to_string_lossy();
    if text.len() > MAX_BYTES { format!("(a text of {} bytes)", text.len()) } else { format!("{text:?}") }
}
