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
pub struct Record<E = Event> {
    /// From 0.
    pub seq: u64,
    /// The SHA-256 of the line before, without its line break. Empty in the first.
    pub prev: String,
    pub at: String,
    /// How long the run has been active, in all its sittings. In a workspace's journal, how long the call took.
    pub active_ms: u64,
    #[serde(flatten)]
    pub event: E,
    /// Ed25519, over this line as it is without this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    RunStarted(Start),
    /// The run passed admission again.
    RunResumed,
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
        outcome: Outcome,
    },
    /// A person settled a call that has no recorded end. Without an outcome, it is to be made again.
    CallResolved {
        step: usize,
        outcome: Option<Outcome>,
        by: Person,
    },
    /// It can be resumed.
    RunStopped {
        reason: Code,
    },
    RunFinished {
        status: Status,
        outcome: Option<Outcome>,
    },
    ValuesPurged {
        by: Person,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Start {
    pub journal_version: String,
    pub run_id: String,
    pub profile: String,
    /// The SHA-256 of the run plan, which holds that of the lock.
    pub plan: String,
    /// The checks that it passed.
    pub admission: Vec<String>,
    /// Bindings that run as trusted host code.
    pub unconfined: Vec<String>,
    /// From the project's directory.
    pub checkpoint: String,
    /// The digest of the run's input.
    pub input: String,
    pub public_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Its digest.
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
    pub position: Option<Position>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    pub file: String,
    pub line: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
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

impl Event {
    /// For people.
    pub fn describe(&self) -> String {
        let how = |outcome: &Outcome| match outcome {
            Outcome::Value(_) => "ok".to_owned(),
            Outcome::Error(CallError { code, class: Some(class), .. }) => format!("{code} {class}"),
            Outcome::Error(CallError { code, .. }) => code.to_string(),
        };
        match self {
            Self::RunStarted(start) => {
                format!("run started under the profile {}, after {}", start.profile, start.admission.join(", "))
            }
            Self::RunResumed => "run admitted again, and resumed".into(),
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

    pub(crate) fn may_follow_the_end(&self) -> bool {
        matches!(self, Self::CallResolved { .. } | Self::ValuesPurged { .. })
    }
}

impl JournalEvent for Event {
    fn is_too_new(&self) -> bool {
        matches!(self, Self::RunStarted(start) if start.journal_version != VERSION)
    }

    fn is_foreign_to(&self, run_id: &str) -> bool {
        matches!(self, Self::RunStarted(start) if start.run_id != run_id)
    }

    fn is_by_a_person(&self) -> bool {
        matches!(self, Self::ApprovalDecided { .. } | Self::CallResolved { .. } | Self::ValuesPurged { .. })
    }
}

impl CallError {
    /// Makes an error that has nothing but a code.
    pub fn coded(code: impl Into<Code>) -> Self {
        Self { code: code.into(), class: None, position: None, reported: None }
    }
}

/// What a journal's records tell of.
pub trait JournalEvent: Clone + Serialize + DeserializeOwned {
    fn is_too_new(&self) -> bool;

    fn is_foreign_to(&self, _run_id: &str) -> bool {
        false
    }

    /// A person may record it without the run's signing key. The next signature covers it.
    fn is_by_a_person(&self) -> bool {
        false
    }
}
