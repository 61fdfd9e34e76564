//! How a call ended. The comments here become the descriptions in the outcome schemas in `contracts`.

use nix::sys::signal::Signal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
pub use touba_base::FailureCode;
use touba_base::Problem;
use touba_protocol::{Class, Ending, ProcessStatus, Summary};
use touba_workspace::changes::ChangeSummary;
use touba_workspace::guards::SetAside;

use crate::{NetworkProblem, SandboxSpec};

/// The outcome of `touba call`.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct CallOutcome {
    pub ok: bool,
    /// What the handler returned. Present when `ok` is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Box<RawValue>>,
    /// Present when `ok` is false.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "OutcomeError")]
    pub error: Option<OutcomeError>,
    /// The time from the start of the launch until the last process was gone. A refusal has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "u64")]
    pub duration_ms: Option<u64>,
    /// What the call consumed. A refusal has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Usage")]
    pub usage: Option<Usage>,
    /// What confined it. A refusal has none.
    #[serde(flatten)]
    pub confinement: Option<Confinement>,
    /// The guarded files that appeared, and were renamed. The key is absent if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<SetAside>,
    /// What changed, if that is recorded. The key is absent if nothing did.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "ChangeSummary", default)]
    pub changes: Option<ChangeSummary>,
    /// The last 20 hosts that were refused or failed. The key is absent if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub network_problems: Vec<NetworkProblem>,
}

/// The outcome of `touba exec --output json`.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct ExecOutcome {
    /// The command exited with status 0.
    pub ok: bool,
    /// The command's exit status. It is null unless the command exited by itself.
    pub exit_code: Option<i32>,
    /// The number of the signal that ended the command, or null.
    pub signal: Option<i32>,
    /// Bytes that are not UTF-8 become U+FFFD.
    pub stdout: String,
    pub stderr: String,
    /// The middle of the stream was cut out.
    pub stdout_truncated: bool,
    pub stderr_truncated: bool,
    /// Why the command failed. It is null when `ok` is true.
    pub error: Option<OutcomeError>,
    /// The time from the start of the launch until the last process was gone. A refusal has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "u64")]
    pub duration_ms: Option<u64>,
    /// What the call consumed. A refusal has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Usage")]
    pub usage: Option<Usage>,
    /// What confined it. A refusal has none.
    #[serde(flatten)]
    pub confinement: Option<Confinement>,
    /// The guarded files that appeared, and were renamed. The key is absent if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<SetAside>,
    /// What changed, if that is recorded. The key is absent if nothing did.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "ChangeSummary", default)]
    pub changes: Option<ChangeSummary>,
    /// The last 20 hosts that were refused or failed. The key is absent if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub network_problems: Vec<NetworkProblem>,
    /// Why streamed output could not be written where the caller sent it.
    #[serde(skip)]
    pub undelivered: Option<nix::errno::Errno>,
}

/// What confined a handler.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Confinement {
    /// `bubblewrap-seccomp-landlock` or `seccomp-landlock`.
    pub mechanism: &'static str,
    /// The handler could change guarded files, as `--unguarded` allows. The key is absent otherwise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unguarded: bool,
}

impl Confinement {
    pub(crate) fn of(spec: &SandboxSpec) -> Self {
        Self { mechanism: spec.mechanism().name(), unguarded: !spec.unguarded.is_empty() }
    }
}

// Why a call has no result: its handler never ran, or ran and failed. A doc comment would change the schemas.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Error")]
pub enum OutcomeError {
    Refused(#[schemars(with = "touba_base::RefusalSchema")] Problem),
    Failed(Failure),
}

/// A handler that ran and failed. Nothing in it is text that the handler chose, but for `detail`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Failure {
    pub code: FailureCode,
    /// The nearest built-in class of the exception, or the signal that killed the handler.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "class_schema")]
    pub class: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Position")]
    pub position: Option<Position>,
    /// The code that a process handler reported, if the policy lists it in `error_codes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub reported: Option<String>,
    /// What the handler said of its failure, if the policy's `error_detail` asks for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Detail")]
    pub detail: Option<Box<Detail>>,
}

/// A handler's own words, with its secrets redacted. They can hold its data, and need not be true.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Detail {
    /// The exception's own class, or the code that a process handler reported.
    pub name: String,
    pub message: String,
    /// Present if `error_detail` is `traceback`, and the handler has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", default)]
    pub traceback: Option<String>,
}

fn class_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "enum": Class::ALL.iter().map(|class| class.name()).collect::<Vec<_>>() })
}

/// The innermost frame in the user's own code.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Position {
    /// Relative to the caller's working directory if it lies beneath it.
    pub file: String,
    /// The line, counted from 1.
    pub line: u32,
    /// The column, counted from 1. It is absent where the runtime does not say, as Python before 3.11.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "u32")]
    pub column: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Usage {
    /// User and system time of all the call's processes.
    pub cpu_ms: u64,
    pub peak_memory_bytes: u64,
}

impl OutcomeError {
    /// Gives the code as the outcome's JSON spells it.
    pub fn code(&self) -> String {
        match self {
            Self::Refused(refusal) => refusal.code.to_string(),
            Self::Failed(failure) => failure.code.to_string(),
        }
    }
}

impl Usage {
    /// Gives what a call used, which is nothing if its sandbox died without a report.
    pub(crate) fn of(summary: Option<&Summary>) -> Self {
        summary.map_or_else(Self::default, |summary| Self {
            cpu_ms: summary.cpu_ms,
            peak_memory_bytes: summary.peak_memory_bytes,
        })
    }
}

impl Failure {
    /// Gives what went wrong with the process, if anything did.
    pub(crate) fn of(summary: Option<&Summary>) -> Option<Self> {
        let code = match summary.map(|summary| (summary.ending, summary.status)) {
            None | Some((Ending::Discarded, _)) => FailureCode::Lost,
            Some((Ending::Deadline, _)) => FailureCode::Timeout,
            Some((Ending::Cancelled, _)) => FailureCode::Cancelled,
            Some((Ending::Memory, _)) => FailureCode::MemoryExceeded,
            Some((Ending::Cpu, _)) => FailureCode::CpuExceeded,
            Some((Ending::Tasks, _)) => FailureCode::TasksExceeded,
            Some((Ending::Scratch, _)) => FailureCode::TempExceeded,
            Some((Ending::Handler, ProcessStatus::Exited(0))) => return None,
            Some((Ending::Handler, ProcessStatus::Exited(_))) => FailureCode::NonZeroExit,
            Some((Ending::Handler, ProcessStatus::Signalled(number))) => {
                let class =
                    Signal::try_from(number).ok().and_then(|signal| Class::from_name(signal.as_str().as_bytes()));
                return Some(Self { class: class.map(Class::name), ..FailureCode::ProcessError.into() });
            }
        };
        Some(code.into())
    }
}

impl From<FailureCode> for Failure {
    fn from(code: FailureCode) -> Self {
        Self { code, class: None, position: None, reported: None, detail: None }
    }
}

impl CallOutcome {
    /// Makes the outcome of a call that was refused or cancelled while its snapshot was taken.
    pub(crate) fn unrecorded(error: OutcomeError) -> Self {
        match error {
            OutcomeError::Failed(failure) => Self::unstarted(failure.code),
            refusal => refusal.into(),
        }
    }

    /// Makes the outcome of a call that failed before its handler was started.
    pub fn unstarted(code: FailureCode) -> Self {
        Self { duration_ms: Some(0), usage: Some(Usage::default()), ..OutcomeError::Failed(code.into()).into() }
    }
}

impl ExecOutcome {
    /// Makes the outcome of a command that failed before it was started.
    pub fn unstarted(code: FailureCode) -> Self {
        let CallOutcome { error, duration_ms, usage, .. } = CallOutcome::unstarted(code);
        Self { error, duration_ms, usage, ..Self::default() }
    }
}

/// The outcome of a command that was refused or cancelled before it was started.
impl From<OutcomeError> for ExecOutcome {
    fn from(error: OutcomeError) -> Self {
        match error {
            OutcomeError::Failed(failure) => Self::unstarted(failure.code),
            OutcomeError::Refused(refusal) => refusal.into(),
        }
    }
}

impl From<OutcomeError> for CallOutcome {
    fn from(error: OutcomeError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

impl From<Problem> for ExecOutcome {
    fn from(refusal: Problem) -> Self {
        Self { error: Some(OutcomeError::Refused(refusal)), ..Self::default() }
    }
}
