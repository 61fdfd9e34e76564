//! What is kept of a workspace, and of a run. A run has a journal that holds no payload, and the values beside it.
//!
//! ```text
//! .touba/runs/RUN_ID/journal.jsonl   a record a line, each with the SHA-256 of the line before
//! .touba/runs/RUN_ID/values/         inputs and results, and the salt of their digests
//! .touba/heads/RUN_ID.json           the number of records, and the SHA-256 of the last
//! ```
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod event;
mod history;
pub mod journal;
mod keys;
mod store;
mod values;

pub use event::{CallError, Event, JournalEvent, Outcome, Person, Record, Start, Status};
pub use history::{History, Stage, Step};
pub use journal::Verified;
pub use keys::{PublicKey, SigningKey};
pub use store::{OpenRun, Store};
pub use touba_base::Problem;
pub use values::Values;

/// Bytes that nobody can guess, in hexadecimal.
pub fn random_hex<const N: usize>() -> String {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("every kernel that has Landlock has getrandom");
    hex::encode(bytes)
}

/// As every record spells a time: RFC 3339 in UTC, to the millisecond.
pub fn now() -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}

pub fn sha256(bytes: &[u8]) -> String {
    use sha2::Digest;
    hex::encode(sha2::Sha256::digest(bytes))
}
