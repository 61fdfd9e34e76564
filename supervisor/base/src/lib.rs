//! What every part of the supervisor shares. It knows nothing of policies or sandboxes.
//!
//! [`Problem`] is the one error type, and [`Code`] says of what kind it is. [`Redactor`] takes secrets out of text.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod code;
pub mod durable;
pub mod files;
pub mod json;
pub mod paths;
mod problem;
pub mod redact;
pub mod spelling;
mod stamp;
pub mod text;

pub use code::{
    BudgetCode, Code, FailureCode, HardenedCode, RefusalCode, RunCode, StudioCode, ToolCode, WorkspaceCode,
};
pub use problem::{Problem, Refusal, RefusalSchema, Result};
pub use redact::Redactor;
pub use stamp::Stamp;
