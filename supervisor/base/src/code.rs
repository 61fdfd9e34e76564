//! Every error code that Touba prints or stores, in groups by area.
//!
//! To add a code, add a line to its group in the table below. A code's text is part of Touba's interface, and journals
//! store it, so it never changes once it is released.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Declares an enum for each group, and [`Code`] with a variant for each of those.
macro_rules! codes {
    ($(
        $(#[$group_doc:meta])*
        $variant:ident($group:ident) { $($(#[$doc:meta])* $name:ident = $text:literal,)* }
    )*) => {
        /// What kind of thing went wrong. In JSON it is a string, such as `"RunBusy"`.
        ///
        /// Compare it with a member of a group, as in `code == RunCode::Busy`, or match a whole group, as in
        /// `matches!(code, Code::Budget(_))`.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Code {
            $($(#[$group_doc])* $variant($group),)*
            /// A stored code that this version does not know. It is shown and written back unchanged.
            Unknown(Arc<String>),
        }

        impl Code {
            /// Gives the code as it is printed and stored.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant(code) => code.as_str(),)*
                    Self::Unknown(text) => text,
                }
            }

            fn from_text(text: &str) -> Self {
                match text {
                    $($($text => Self::$variant($group::$name),)*)*
                    _ => Self::Unknown(Arc::new(text.into())),
                }
            }
        }

        $(
            $(#[$group_doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
            pub enum $group {
                $($(#[$doc])* #[serde(rename = $text)] $name,)*
            }

            impl $group {
                /// Gives the code as it is printed and stored.
                pub fn as_str(self) -> &'static str {
                    match self {
                        $(Self::$name => $text,)*
                    }
                }
            }

            impl From<$group> for Code {
                fn from(code: $group) -> Self {
                    Self::$variant(code)
                }
            }

            impl PartialEq<$group> for Code {
                fn eq(&self, other: &$group) -> bool {
                    matches!(self, Self::$variant(code) if code == other)
                }
            }

            impl fmt::Display for $group {
                fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                    out.pad(self.as_str())
                }
            }
        )*
    };
}

codes! {
    /// A sandbox was refused before launch, so nothing ran.
    Refusal(RefusalCode) {
        /// This host lacks a mechanism or a helper program.
        Unavailable = "HandlerSandboxUnavailable",
        /// Touba has no system call list for this processor.
        UnsupportedPlatform = "HandlerSandboxUnsupportedPlatform",
        /// The policy is well formed, but cannot be enforced here.
        UnsupportedPolicy = "HandlerSandboxUnsupportedPolicy",
        /// The policy is malformed.
        PolicyInvalid = "HandlerSandboxPolicyInvalid",
        /// A path is missing, of the wrong kind or not safe to use.
        PathInvalid = "HandlerSandboxPathInvalid",
        /// A key is used without the grant that it needs.
        GrantMissing = "HandlerSandboxGrantMissing",
        /// An environment variable is malformed.
        EnvironmentInvalid = "HandlerSandboxEnvironmentInvalid",
        /// The program could not be started.
        ExecutionFailed = "HandlerSandboxExecutionFailed",
    }

    /// A handler ran and failed, or its call was ended.
    Failure(FailureCode) {
        /// An uncaught exception, or a signal.
        ProcessError = "ToolHandlerProcessError",
        NonZeroExit = "ToolHandlerNonZeroExit",
        /// A process handler answered with `"ok": false`.
        ReportedError = "ToolHandlerReportedError",
        /// A process handler's output is not one JSON value.
        InvalidJson = "ToolHandlerInvalidJson",
        /// A process handler's answer has the wrong shape, or a function's result is not JSON.
        InvalidResponse = "ToolHandlerInvalidResponse",
        Timeout = "ToolHandlerTimeout",
        Cancelled = "ToolHandlerCancelled",
        /// The input is larger than `max_payload_bytes`.
        PayloadTooLarge = "ToolHandlerPayloadTooLarge",
        /// The result is larger than `max_payload_bytes`.
        OutputTooLarge = "ToolHandlerOutputTooLarge",
        MemoryExceeded = "ToolHandlerMemoryExceeded",
        CpuExceeded = "ToolHandlerCpuExceeded",
        /// This occurs only where tasks are sampled. Elsewhere the kernel refuses the new task with EAGAIN.
        TasksExceeded = "ToolHandlerTasksExceeded",
        /// This occurs only under `seccomp-landlock`. Elsewhere a write to a full scratch space fails with ENOSPC.
        TempExceeded = "ToolHandlerTempExceeded",
        /// The sandbox died after the handler started.
        Lost = "ToolHandlerLost",
    }

    /// A run under a hardened profile could not prove one of its controls, and was not admitted.
    Hardened(HardenedCode) {
        ProfileInvalid = "HardenedProfileInvalid",
        ProfileExtensionUnknown = "HardenedProfileExtensionUnknown",
        ProfileVersionUnsupported = "HardenedProfileVersionUnsupported",
        ControlRequired = "HardenedControlRequired",
        SupplyChainEvidenceRequired = "HardenedSupplyChainEvidenceRequired",
        RedactionEvidenceRequired = "HardenedRedactionEvidenceRequired",
        DurableCheckpointRequired = "HardenedDurableCheckpointRequired",
        SecretsPolicyInvalid = "HardenedSecretsPolicyInvalid",
        ProviderModeInvalid = "HardenedProviderModeInvalid",
        BudgetRequired = "HardenedBudgetRequired",
        SandboxBindingRequired = "HardenedSandboxBindingRequired",
        SandboxUnavailable = "HardenedSandboxUnavailable",
        SandboxVersionUnsupported = "HardenedSandboxVersionUnsupported",
    }

    /// A run has used all of one budget. It has ended for good, and cannot be resumed.
    Budget(BudgetCode) {
        Time = "RunTimeBudgetExceeded",
        Steps = "StepBudgetExceeded",
        ToolCalls = "ToolCallBudgetExceeded",
        AgentInvocations = "AgentInvocationBudgetExceeded",
        ProviderCalls = "AgentDecisionProviderBudgetExceeded",
    }

    /// A project cannot be used, or its run did not begin or go on.
    Run(RunCode) {
        ApprovalRequired = "ApprovalRequired",
        ApprovalRejected = "ApprovalRejected",
        OpaqueRefInvalid = "OpaqueRefInvalid",
        ProjectInvalid = "ProjectInvalid",
        BindingUnknown = "RunBindingUnknown",
        Busy = "RunBusy",
        CheckpointInvalid = "RunCheckpointInvalid",
        Closed = "RunClosed",
        EffectUncertain = "RunEffectUncertain",
        InputConstraint = "RunInputConstraintViolated",
        Interrupted = "RunInterrupted",
        JournalInvalid = "RunJournalInvalid",
        KeyInvalid = "RunKeyInvalid",
        NotFound = "RunNotFound",
        OutputConstraint = "RunOutputConstraintViolated",
        Paused = "RunPaused",
        PlanInvalid = "RunPlanInvalid",
        ReplayDiverged = "RunReplayDiverged",
        StorageFailed = "RunStorageFailed",
        ValuesPurged = "RunValuesPurged",
    }

    /// An agent tool did not do its work, because of its input or of the file that it names.
    Tool(ToolCode) {
        CommandNotAllowed = "CommandNotAllowed",
        FileBinary = "FileBinary",
        FileBusy = "FileBusy",
        FileChanged = "FileChanged",
        FileExists = "FileExists",
        FileNotFound = "FileNotFound",
        FileTooLarge = "FileTooLarge",
        FileUnusable = "FileUnusable",
        GateUnknown = "GateUnknown",
        ProposalLimitReached = "ProposalLimitReached",
        ProposalStale = "ProposalStale",
        TextAmbiguous = "TextAmbiguous",
        TextNotFound = "TextNotFound",
        TextUnencodable = "TextUnencodable",
        Busy = "ToolBusy",
        InputInvalid = "ToolInputInvalid",
        Unknown = "ToolUnknown",
        VariableNotAllowed = "VariableNotAllowed",
    }

    /// A workspace, its settings or its records stand in the way.
    Workspace(WorkspaceCode) {
        Invalid = "WorkspaceInvalid",
        JournalInvalid = "WorkspaceJournalInvalid",
        PathDenied = "WorkspacePathDenied",
        PathOutside = "WorkspacePathOutside",
        PathProtected = "WorkspacePathProtected",
        ReadOnly = "WorkspaceReadOnly",
        RecordInvalid = "WorkspaceRecordInvalid",
        RecordNotFound = "WorkspaceRecordNotFound",
        SettingsInvalid = "WorkspaceSettingsInvalid",
        StorageFailed = "WorkspaceStorageFailed",
        UndoConflict = "WorkspaceUndoConflict",
    }

    /// Studio refused a request, or could not carry out a command.
    Studio(StudioCode) {
        AuthorFailed = "StudioAuthorFailed",
        AuthorMissing = "StudioAuthorMissing",
        Busy = "StudioBusy",
        HostInvalid = "StudioHostInvalid",
        NotFound = "StudioNotFound",
        OriginInvalid = "StudioOriginInvalid",
        ProjectInvalid = "StudioProjectInvalid",
        RequestInvalid = "StudioRequestInvalid",
        RequestTooLarge = "StudioRequestTooLarge",
        RightNotAllowed = "StudioRightNotAllowed",
        SettingsInvalid = "StudioSettingsInvalid",
        StorageFailed = "StudioStorageFailed",
        TokenInvalid = "StudioTokenInvalid",
        WorkerLost = "StudioWorkerLost",
    }
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.as_str())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(Self::from_text(&text))
    }
}

/// A schema says only that a code is a string, so that a client goes on working when a later version adds one.
impl JsonSchema for Code {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_stored_code_is_read_into_its_group_and_written_back_unchanged() {
        let cases = [
            ("HandlerSandboxPathInvalid", RefusalCode::PathInvalid.into()),
            ("ToolHandlerLost", FailureCode::Lost.into()),
            ("ToolCallBudgetExceeded", BudgetCode::ToolCalls.into()),
            ("ApprovalRejected", RunCode::ApprovalRejected.into()),
            ("FromALaterTouba", Code::Unknown(Arc::new("FromALaterTouba".into()))),
        ];
        for (text, code) in cases {
            assert_eq!(from_value::<Code>(json!(text)).unwrap(), code);
            assert_eq!(json!(code), json!(text));
            assert_eq!(code.to_string(), text);
        }
    }

    #[test]
    fn codes_of_the_same_name_in_different_groups_differ() {
        let code = Code::from(RunCode::Busy);
        assert_eq!(code, RunCode::Busy);
        assert_ne!(code, StudioCode::Busy);
    }
}
