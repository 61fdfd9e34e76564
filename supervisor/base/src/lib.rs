//! What every part of the supervisor shares. It knows nothing of policies or sandboxes.
//!
//! Input from outside passes through here in this order. [`lines`] or [`text::read`] bounds its size, [`text`] decodes
//! it, and [`json`] reads it. What cannot be used becomes a [`Problem`], the one error type. Its [`Code`] says of what
//! kind it is, and [`spelling`] supplies the hint if a name is misspelt. On the way out, a [`Redactor`] takes secrets
//! out of text, and [`text::printable`] makes it safe to show.
//!
//! [`files`] and [`paths`] are for places that a handler may have changed, and a [`Stamp`] tells whether it has.
//! [`durable`] writes Touba's own files so that a crash leaves none half written.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

pub mod byte_lock;
mod code;
pub mod durable;
pub mod files;
pub mod json;
pub mod lines;
pub mod path_map;
pub mod paths;
mod problem;
pub mod redact;
pub mod spelling;
mod stamp;
pub mod stderr;
pub mod text;
pub mod units;
mod warnings;

pub use code::{
    BudgetCode, Code, FailureCode, HardenedCode, RefusalCode, RunCode, StudioCode, ToolCode, WorkspaceCode,
};
pub use problem::{Problem, RefusalSchema, Result};
pub use redact::Redactor;
pub use stamp::Stamp;
pub use warnings::GivenWarnings;
