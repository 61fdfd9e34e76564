//! Why a run did not begin or go on, or why an agent tool did not do its work.

use std::path::Path;
use std::{fmt, io};

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::{Refusal, text};

/// It speaks of the project, the host and the record, and never of a run's data.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Problem {
    pub code: String,
    pub message: String,
    pub hint: String,
}

/// Each is printed as it is spelt here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    HardenedProfileInvalid,
    HardenedProfileExtensionUnknown,
    HardenedProfileVersionUnsupported,
    HardenedControlRequired,
    HardenedSupplyChainEvidenceRequired,
    HardenedRedactionEvidenceRequired,
    HardenedDurableCheckpointRequired,
    HardenedSecretsPolicyInvalid,
    HardenedProviderModeInvalid,
    HardenedBudgetRequired,
    HardenedSandboxBindingRequired,
    HardenedSandboxUnavailable,
    HardenedSandboxVersionUnsupported,
    RunTimeBudgetExceeded,
    StepBudgetExceeded,
    ToolCallBudgetExceeded,
    AgentInvocationBudgetExceeded,
    AgentDecisionProviderBudgetExceeded,
    ApprovalRequired,
    ApprovalRejected,
    OpaqueRefInvalid,
    ProjectInvalid,
    RunBindingUnknown,
    RunBusy,
    RunCheckpointInvalid,
    RunEffectUncertain,
    RunInterrupted,
    RunJournalInvalid,
    RunKeyInvalid,
    RunNotFound,
    RunPaused,
    RunPlanInvalid,
    RunReplayDiverged,
    RunStorageFailed,
    RunValuesPurged,
    CommandNotAllowed,
    FileBinary,
    FileBusy,
    FileChanged,
    FileExists,
    FileNotFound,
    FileTooLarge,
    FileUnusable,
    GateUnknown,
    ProposalLimitReached,
    ProposalStale,
    TextAmbiguous,
    TextNotFound,
    TextUnencodable,
    ToolBusy,
    ToolInputInvalid,
    ToolUnknown,
    VariableNotAllowed,
    WorkspaceInvalid,
    WorkspaceJournalInvalid,
    WorkspacePathDenied,
    WorkspacePathOutside,
    WorkspacePathProtected,
    WorkspaceReadOnly,
    WorkspaceRecordInvalid,
    WorkspaceRecordNotFound,
    WorkspaceSettingsInvalid,
    WorkspaceStorageFailed,
    StudioAuthorFailed,
    StudioAuthorMissing,
    StudioBusy,
    StudioHostInvalid,
    StudioNotFound,
    StudioOriginInvalid,
    StudioProjectInvalid,
    StudioRequestInvalid,
    StudioRequestTooLarge,
    StudioRightNotAllowed,
    StudioSettingsInvalid,
    StudioStorageFailed,
    StudioTokenInvalid,
    StudioWorkerLost,
}

impl Code {
    pub fn because(self, message: impl Into<String>, hint: impl Into<String>) -> Problem {
        Problem { code: self.to_string(), message: message.into(), hint: hint.into() }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}

impl Problem {
    /// `action` is a verb, such as "write".
    pub fn storage(action: &str, path: &Path, error: &io::Error) -> Self {
        let hint = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                "The disk is full. Free some space, then go on."
            }
            _ => "Check that path, and your own access to it.",
        };
        Code::RunStorageFailed.because(format!("cannot {action} {}: {}", path.display(), text::cause(error)), hint)
    }

    /// The same cause, under the code of the check that met it.
    pub fn recoded(self, code: Code) -> Self {
        Self { code: code.to_string(), ..self }
    }

    pub fn is(&self, code: Code) -> bool {
        self.code == code.to_string()
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self { code: refusal.code.to_string(), message: refusal.message, hint: refusal.hint }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.code, self.message)
    }
}
