//! Why nothing ran.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

/// A launch that did not happen. It speaks of the policy and the host, never of a handler's data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Refusal {
    pub code: RefusalCode,
    /// What was refused, and why.
    pub message: String,
    /// What to do next.
    pub hint: String,
    /// The program to run does not exist, which a shell reports as 127.
    #[serde(skip)]
    pub program_missing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub enum RefusalCode {
    /// This host lacks a mechanism or a helper program.
    #[serde(rename = "HandlerSandboxUnavailable")]
    Unavailable,
    /// Touba has no system call list for this processor.
    #[serde(rename = "HandlerSandboxUnsupportedPlatform")]
    UnsupportedPlatform,
    /// The policy is well formed, but cannot be enforced here.
    #[serde(rename = "HandlerSandboxUnsupportedPolicy")]
    UnsupportedPolicy,
    /// The policy is malformed.
    #[serde(rename = "HandlerSandboxPolicyInvalid")]
    PolicyInvalid,
    /// A path is missing, of the wrong kind or not safe to use.
    #[serde(rename = "HandlerSandboxPathInvalid")]
    PathInvalid,
    /// A key is used without the grant that it needs.
    #[serde(rename = "HandlerSandboxGrantMissing")]
    GrantMissing,
    /// An environment variable is malformed.
    #[serde(rename = "HandlerSandboxEnvironmentInvalid")]
    EnvironmentInvalid,
    /// The program could not be started.
    #[serde(rename = "HandlerSandboxExecutionFailed")]
    ExecutionFailed,
}

impl RefusalCode {
    pub fn because(self, message: impl Into<String>, hint: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into(), hint: hint.into(), program_missing: false }
    }
}

impl fmt::Display for RefusalCode {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Refusal {}
