//! What every part of the supervisor shares. It knows nothing of policies or sandboxes.
//!
//! [`Redactor`] takes secrets out of text.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

pub mod files;
pub mod json;
pub mod paths;
pub mod redact;
mod refusal;
pub mod spelling;
mod stamp;
pub mod text;

pub use redact::Redactor;
pub use refusal::{Refusal, RefusalCode};
pub use stamp::Stamp;
