//! Drift: how a project differs from the state in which it was prepared.

use schemars::JsonSchema;
use serde::Serialize;

/// The remedy for a lock or a plan that no longer fits its project.
pub(crate) const PREPARE_AGAIN: &str =
    "Review what `touba prepare --mode plan` shows, then run `touba prepare --mode write`.";

/// One file, link or binding that differs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Change {
    pub path: String,
    pub change: ChangeKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Kind")]
pub enum ChangeKind {
    Added,
    Changed,
    Removed,
}

impl std::fmt::Display for Change {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.change.serialize(&mut *out)?;
        write!(out, " {}", self.path)
    }
}
