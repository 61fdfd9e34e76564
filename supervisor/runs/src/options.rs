//! What a caller asks of a run when it begins or resumes one.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::value::RawValue;
use touba_engine::CallOptions;

use crate::fence::Fence;

/// All that [`start`](crate::start()) needs to know. Every path is absolute.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub plan: PathBuf,
    /// Where a call that waits for approval is to be named.
    pub checkpoint: Option<PathBuf>,
    pub input: Option<Box<RawValue>>,
    pub resume: Option<Resume>,
    /// The hash of the last record of the run to resume, if the caller has checked its journal and trusts no other.
    pub checked_head: Option<String>,
    pub signing_key: Option<PathBuf>,
    pub allows_unconfined: bool,
    pub call: CallOptions,
    /// More files that no handler may change.
    pub protected: Vec<PathBuf>,
    pub caller: Caller,
    /// Is told of whatever a sandbox denies.
    pub explainer: Option<touba_engine::Observer>,
    pub observer: Option<OutcomeObserver>,
    pub fence: Option<Fence>,
}

/// A function that is shown how each handler ended, the entry too.
pub type OutcomeObserver = Arc<dyn Fn(&touba_engine::CallOutcome) + Send + Sync>;

/// Which run to resume.
#[derive(Clone)]
pub enum Resume {
    /// The run of the checkpoint, or else the last that was begun with this profile and that checkpoint's path.
    Latest,
    Id(String),
}

/// Who makes the calls.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Caller {
    /// The project's own entry.
    #[default]
    Entry,
    /// An outside runtime, through `touba serve`.
    Runtime,
    /// A model, through `touba mcp`. It remembers its results, and so does not repeat its calls on a resume.
    Model,
}
