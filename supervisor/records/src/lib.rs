//! What Touba keeps of a run: a journal that holds no payload, and the stored values beside it.
//!
//! ```text
//! .touba/runs/RUN_ID/journal.jsonl   a record a line, each with the SHA-256 of the line before
//! .touba/runs/RUN_ID/values/         inputs and results, and the salt of their digests
//! .touba/heads/RUN_ID.json           the number of records, and the SHA-256 of the last
//! ```
//!
//! A [`RunStore`] is a project's `.touba` directory. Creating or opening a run there gives an [`OpenRun`], which holds
//! the journal's lock. For each call, the run puts the input or result into [`Values`], and records a [`RunEvent`] that
//! names it by its digest. Reading the journal back checks its hash chain, and adds its events up to a [`RunHistory`],
//! which says where the run stands.
//!
//! The hash chain itself is in [`journal`]. A workspace's journal uses it too.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod event;
mod history;
pub mod journal;
mod keys;
mod store;
mod values;

pub use event::{
    CallError, JournalEvent, Person, Record, RunEvent, RunStart, RunStatus, StoredOutcome, StoredPosition,
};
pub use history::{CallStage, HistoryBuilder, RecordedCall, RunEnd, RunHistory};
pub use journal::Verified;
pub use keys::{PublicKey, SigningKey};
pub use store::{OpenRun, RunStore, VerifiedValues};
pub use values::Values;

/// Gives `N` bytes that nobody can guess, in hexadecimal.
pub fn random_hex<const N: usize>() -> String {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("every kernel that has Landlock has getrandom");
    hex::encode(bytes)
}

/// Gives the time as every record spells it: RFC 3339 in UTC, to the millisecond.
pub fn now() -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}

/// Gives the SHA-256 of some bytes, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    use sha2::Digest;
    hex::encode(sha2::Sha256::digest(bytes))
}
