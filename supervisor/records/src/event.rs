//! The journal's records. The comments here become the descriptions in `contracts/journal.schema.json`.
//!
//! No field holds an input, a result or any text that a handler chose. Values appear only as digests, which are salted
//! so that a short one cannot be guessed from its digest.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use touba_base::Code;

pub(crate) const VERSION: &str = "touba-journal-v1";

/// One line of a journal.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record<E = RunEvent> {
    /// The record's number, counted from 0.
    pub seq: u64,
    /// The SHA-256 of the line before, without its line break. Empty in the first.
    pub prev: String,
    /// When it was written, in RFC 3339.
    pub at: String,
    /// How long the run has been active, across all its resumes. In a workspace's journal, how long the call took.
    pub active_ms: u64,
    #[serde(flatten)]
    pub event: E,
    /// Ed25519, over this line as it is without this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

/// One event in a run's journal.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum RunEvent {
    RunStarted(RunStart),
    /// The run passed admission again.
    RunResumed {
        /// The mechanism that confines its calls from here on.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mechanism: Option<String>,
        /// The files of code that no lock pins, and that had been edited since the run began.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        edited: Vec<String>,
    },
    /// A call was charged to the budgets. `request` is the digest of what the entry asked.
    CallCharged {
        step: usize,
        #[serde(rename = "ref")]
        reference: String,
        request: String,
    },
    /// `call` is the digest of the input, with its references resolved.
    ApprovalRequested {
        step: usize,
        call: String,
    },
    ApprovalDecided {
        step: usize,
        call: String,
        approved: bool,
        by: Person,
    },
    /// Written before the handler is loaded.
    CallStarted {
        step: usize,
    },
    CallFinished {
        step: usize,
        outcome: StoredOutcome,
    },
    /// A person settled a call that has no recorded end. Without an outcome, it is to be made again.
    CallResolved {
        step: usize,
        outcome: Option<StoredOutcome>,
        by: Person,
    },
    /// The run has stopped, and can be resumed.
    RunStopped {
        reason: Code,
    },
    /// The run has ended for good.
    RunFinished {
        status: RunStatus,
        outcome: Option<StoredOutcome>,
    },
    /// A person removed the run's stored values.
    ValuesPurged {
        by: Person,
    },
}

/// What a run was begun with.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Start")]
pub struct RunStart {
    pub journal_version: String,
    pub run_id: String,
    pub profile: String,
    /// The SHA-256 of the run plan, which holds that of the lock.
    pub plan: String,
    /// The checks that the run passed.
    pub admission: Vec<String>,
    /// The mechanism that confines its calls. A journal without this had `bubblewrap-seccomp-landlock`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mechanism: Option<String>,
    /// `serve` or `mcp`, if the calls come from outside and not from the project's entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// Bindings that run as trusted host code.
    pub unconfined: Vec<String>,
    /// The path of the run's checkpoint, from the project's directory.
    pub checkpoint: String,
    /// The digest of the run's input.
    pub input: String,
    pub public_key: Option<String>,
}

/// How a call or a run ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Outcome")]
pub enum StoredOutcome {
    /// It gave the value that has this digest.
    Value(String),
    Error(CallError),
}

/// The `error` of a call's outcome, without the words of a refusal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallError {
    pub code: Code,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<StoredPosition>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported: Option<String>,
}

/// The innermost frame in the user's own code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Position")]
pub struct StoredPosition {
    pub file: String,
    pub line: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
}

/// How a run stands when `touba run` returns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Status")]
pub enum RunStatus {
    Completed,
    /// The project has no entry, so nothing ran.
    Admitted,
    PendingApproval,
    /// Nothing ran.
    Refused,
    Failed,
}

/// The account that ran the command.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Person {
    pub uid: u32,
    pub name: Option<String>,
}

impl Person {
    /// Looks up the account that runs this process.
    pub fn current() -> Self {
        let uid = nix::unistd::getuid();
        Self { uid: uid.as_raw(), name: nix::unistd::User::from_uid(uid).ok().flatten().map(|user| user.name) }
    }
}

impl std::fmt::Display for Person {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.name {
            Some(name) => out.write_str(name),
            None => write!(out, "uid {}", self.uid),
        }
    }
}

impl RunEvent {
    /// Words the event for a person to read.
    pub fn describe(&self) -> String {
        let how = |outcome: &StoredOutcome| match outcome {
            StoredOutcome::Value(_) => "ok".to_owned(),
            StoredOutcome::Error(CallError { code, class: Some(class), .. }) => format!("{code} {class}"),
            StoredOutcome::Error(CallError { code, reported: Some(reported), .. }) => format!("{code} {reported}"),
            StoredOutcome::Error(CallError { code, .. }) => code.to_string(),
        };
        match self {
            Self::RunStarted(start) => {
                format!("run started under the profile {}, after {}", start.profile, start.admission.join(", "))
            }
            Self::RunResumed { edited, .. } if edited.is_empty() => "run admitted again, and resumed".into(),
            Self::RunResumed { edited, .. } => format!("run resumed with edited code: {}", edited.join(", ")),
            Self::CallCharged { step, reference, .. } => format!("call {step} charged: {reference}"),
            Self::ApprovalRequested { step, .. } => format!("call {step} waits for approval"),
            Self::ApprovalDecided { step, approved, by, .. } => {
                format!("call {step} {} by {}", if *approved { "approved" } else { "rejected" }, by)
            }
            Self::CallStarted { step } => format!("call {step} started"),
            Self::CallFinished { step, outcome } => format!("call {step} finished: {}", how(outcome)),
            Self::CallResolved { step, outcome, by } => {
                format!("call {step} settled by {}: {}", by, if outcome.is_some() { "done" } else { "retry" })
            }
            Self::RunStopped { reason } => format!("run stopped: {reason}"),
            Self::RunFinished { outcome, .. } => {
                format!("run finished: {}", outcome.as_ref().map_or("no entry".into(), how))
            }
            Self::ValuesPurged { by } => format!("values purged by {}", by),
        }
    }

    /// Gives the digest of the stored value that the event names, if it names one.
    pub(crate) fn stored_value(&self) -> Option<&str> {
        match self {
            Self::RunStarted(RunStart { input: digest, .. })
            | Self::ApprovalRequested { call: digest, .. }
            | Self::CallFinished { outcome: StoredOutcome::Value(digest), .. }
            | Self::CallResolved { outcome: Some(StoredOutcome::Value(digest)), .. }
            | Self::RunFinished { outcome: Some(StoredOutcome::Value(digest)), .. } => Some(digest),
            _ => None,
        }
    }

    pub(crate) fn may_follow_the_end(&self) -> bool {
        matches!(self, Self::CallResolved { .. } | Self::ValuesPurged { .. })
    }
}

impl JournalEvent for RunEvent {
    fn is_too_new(&self) -> bool {
        matches!(self, Self::RunStarted(start) if start.journal_version != VERSION)
    }

    fn is_foreign_to(&self, run_id: &str) -> bool {
        matches!(self, Self::RunStarted(start) if start.run_id != run_id)
    }

    fn is_by_a_person(&self) -> bool {
        match self {
            Self::ApprovalDecided { .. } | Self::CallResolved { .. } | Self::ValuesPurged { .. } => true,
            Self::RunFinished { status: RunStatus::Failed, outcome: Some(StoredOutcome::Error(error)) } => {
                *error == CallError::coded(touba_base::RunCode::Closed)
            }
            _ => false,
        }
    }
}

impl CallError {
    /// Makes an error that has nothing but a code.
    pub fn coded(code: impl Into<Code>) -> Self {
        Self { code: code.into(), class: None, position: None, reported: None }
    }
}

/// What the hash chain must know of the events that a journal holds.
pub trait JournalEvent: Clone + Serialize + DeserializeOwned {
    /// Says whether this event begins a journal of a version that this Touba does not know.
    fn is_too_new(&self) -> bool;

    /// Says whether this event begins the journal of another run.
    fn is_foreign_to(&self, _run_id: &str) -> bool {
        false
    }

    /// Says whether a person records this event. They may do so without the run's signing key, and the next signature
    /// covers it.
    fn is_by_a_person(&self) -> bool {
        false
    }
}
