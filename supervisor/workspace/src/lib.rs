//! A workspace's guards, history, changes and proposals.
//!
//! A *workspace* is the directory that an agent works on. What Touba keeps about it lies outside it, where no command
//! can reach. [`WorkspaceRecords`] finds that place, and holds:
//!
//! - the [`ToolJournal`], with a line for each call of an agent tool and each decision of a person;
//! - the [`changes`] that commands and tools have made, with a copy of the files, so that each can be undone;
//! - the *history*, with the version that a file had before each write of a file tool;
//! - the *proposals*, a [`FileStore`] with the writes that wait for a person.
//!
//! The [`guards`] keep a command from planting a hook or a setting that the host would obey.
//!
//! To change a file, a caller records a [`ToolEvent::CallStarted`], takes [`WorkspaceRecords::lock`], archives the old
//! version with a [`changes::RecordedWrite`], writes the file, and records a [`ToolEvent::CallFinished`].
//!
//! This crate lies below the engine, and starts no sandbox. It is internal to Touba.
#![forbid(unsafe_code)]

pub mod changes;
pub mod guards;
mod journal;
mod records;
mod store;

pub use journal::{ToolCall, ToolEnd, ToolEvent, ToolJournal};
pub use records::WorkspaceRecords;
pub use store::{FileRecord, FileStore, NewRecord, StoredFile};
