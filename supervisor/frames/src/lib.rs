//! What the supervisor and the agent of a lasting sandbox say to each other.
//!
//! The *sandbox agent* is the handler of a lasting sandbox, and as untrusted as the code that it runs. So it never
//! speaks first. The supervisor sends a [`Request`] in a [`Frame`], and the agent sends exactly one frame back, with the
//! same id and no more bytes than that kind of request allows. Anything else is [`Broken`], and ends the sandbox.
//!
//! The Python interpreter is a process of the agent's like any other. What it says travels as one of that process's
//! streams, and [`interpreter`] reads it.
//!
//! All that reads the agent's bytes is here, so that one fuzz target covers it. This crate is internal to Touba.
#![forbid(unsafe_code)]

mod frame;
pub mod interpreter;
mod messages;

pub use frame::{Broken, Frame};
pub use messages::{
    Entry, Exit, FileRange, MAX_CHUNK_BYTES, Output, Polled, Request, Spawn, StartingFile, TerminalSize, Wiring,
};
