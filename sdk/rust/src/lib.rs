//! Runs functions, commands and code confined by Touba.
//!
//! [`confine`] starts `touba serve` and opens a handler there. Each [`Confined::call`] is then one request to that
//! server, runs in a fresh process, and gives the result or an [`Error`]. Dropping the [`Confined`] ends the server.
//!
//! ```no_run
//! use serde_json::json;
//!
//! let policy = json!({"grants": ["filesystem_read"], "sandbox": {"read_paths": ["data"]}});
//! let totals = touba_client::confine("tools.py:totals", &policy)?;
//! println!("{}", totals.call(&json!({"file": "data/orders.csv"}))?);
//! # Ok::<(), touba_client::Error>(())
//! ```
//!
//! A [`Client`] is one server for many handlers, and for each [`Sandbox`], which keeps its files and variables.
//!
//! ```no_run
//! use touba_client::{Client, Code, Exec};
//!
//! let sandbox = Client::start()?.sandbox(&serde_json::json!({}), None)?;
//! sandbox.write("a.txt", b"one two")?;
//! assert_eq!(sandbox.exec(Exec::shell("wc -w < a.txt"))?.stdout, "2\n");
//! assert_eq!(sandbox.run_code(Code::new("6 * 7"))?.text.as_deref(), Some("42"));
//! # Ok::<(), touba_client::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod cancel;
mod cell;
mod client;
mod command;
mod confined;
mod connection;
mod error;
mod json;
mod network;
mod sandbox;

pub use cancel::Cancel;
pub use cell::{Cell, Code};
pub use client::{Client, Reuse, confine, confine_with};
pub use command::{CommandResult, Exec, Output, Process};
pub use confined::{CallOptions, Confined};
pub use error::{Detail, Error, Position};
pub use network::{HostAnswer, NetworkProblem};
pub use sandbox::{Entry, Sandbox};
