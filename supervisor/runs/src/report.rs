//! What `touba run` prints. The comments here become the descriptions in `contracts/run.schema.json`.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use touba_base::{Code, Problem};
use touba_records::{CallError, RunStatus};

use crate::budget::RunUsage;

/// The result of `touba run`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Report")]
pub struct RunReport {
    pub status: RunStatus,
    /// The run's id. It is null if the run was refused before it had a record.
    pub run_id: Option<String>,
    /// A code. Null when the run completed or was only admitted.
    pub reason: Option<Code>,
    /// What the entry returned, with its references resolved.
    pub value: Option<Box<RawValue>>,
    pub usage: RunUsage,
    /// The checks of admission in their order, up to the first that failed.
    pub admission: Vec<AdmissionCheck>,
    /// What went wrong, where the cause lies in the project, the host or the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// How the entry failed, or the call whose failure it did not catch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<CallError>,
    /// The calls that wait for a person: to approve, or to settle.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<WaitingCall>,
    /// The bindings that are run as trusted host code.
    pub unconfined: Vec<String>,
    pub notes: Vec<String>,
    /// The SHA-256 of the journal's last line. Kept elsewhere, it shows a journal that was rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal_head: Option<String>,
}

/// One check of admission.
#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Check")]
pub struct AdmissionCheck {
    pub check: &'static str,
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
}

/// A call that waits for a person.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Waiting")]
pub struct WaitingCall {
    pub call_id: String,
    #[serde(rename = "ref")]
    pub reference: String,
}

impl RunReport {
    pub(crate) fn new(status: RunStatus, admission: Vec<AdmissionCheck>) -> Self {
        Self {
            status,
            run_id: None,
            reason: None,
            value: None,
            usage: RunUsage::default(),
            admission,
            message: None,
            hint: None,
            error: None,
            waiting: Vec::new(),
            unconfined: Vec::new(),
            notes: Vec::new(),
            journal_head: None,
        }
    }

    /// Makes the report of a run that was refused before admission began.
    pub fn refused(problem: Problem) -> Self {
        Self::new(RunStatus::Refused, Vec::new()).because(problem)
    }

    /// Adds the problem that the run ended or stopped with.
    pub(crate) fn because(self, problem: Problem) -> Self {
        Self { reason: Some(problem.code), message: Some(problem.message), hint: Some(problem.hint), ..self }
    }
}
