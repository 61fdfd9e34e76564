//! The supervisor's one error type.

use std::path::Path;
use std::{fmt, io};

use schemars::JsonSchema;
use serde::Serialize;

use crate::code::{
    BudgetCode, Code, FailureCode, HardenedCode, RefusalCode, RunCode, StudioCode, ToolCode, WorkspaceCode,
};
use crate::text;

/// The result of anything in the supervisor that can be refused or can fail.
pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// Why something was not done. It speaks of the policy, the project and the host, and never of a handler's data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Problem {
    pub code: Code,
    /// What was not done, and why.
    pub message: String,
    /// What to do next.
    pub hint: String,
    /// The program to run does not exist, which a shell reports as 127.
    #[serde(skip)]
    pub program_missing: bool,
}

// This type is never built. It stands for `Problem` in the outcome schemas, where the code is always a refusal's.
/// A launch that did not happen. It speaks of the policy and the host, never of a handler's data.
#[derive(JsonSchema)]
#[schemars(rename = "Refusal")]
pub struct RefusalSchema {
    pub code: RefusalCode,
    /// What was refused, and why.
    pub message: String,
    /// What to do next.
    pub hint: String,
}

impl Problem {
    /// Makes a problem with any code. Where the code is fixed, `RunCode::Busy.because(…)` and its like read better.
    pub fn new(code: impl Into<Code>, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), hint: hint.into(), program_missing: false }
    }

    /// Describes a failure to use one of Touba's own files. `action` is a verb, such as "write".
    ///
    /// The code is that of a run's storage. A workspace and Studio give it their own with [`Self::recoded`].
    pub fn storage(action: &str, path: &Path, error: &io::Error) -> Self {
        let hint = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                "The disk is full. Free some space, then go on."
            }
            _ => "Check that path, and your own access to it.",
        };
        RunCode::StorageFailed.because(format!("cannot {action} {}: {}", path.display(), text::cause(error)), hint)
    }

    /// Refuses a launch because the supervisor lacks something as plain as a descriptor.
    pub fn exhausted(error: impl Into<io::Error>) -> Self {
        let message = format!("cannot prepare the sandbox: {}", text::cause(&error.into()));
        let hint = "Check this account's limits on open files, processes and memory (ulimit -a).";
        RefusalCode::Unavailable.because(message, hint)
    }

    /// Keeps the cause, and reports it under the code of the check that met it.
    pub fn recoded(self, code: impl Into<Code>) -> Self {
        Self { code: code.into(), ..self }
    }

    /// Replaces the remedy, for a caller that knows a better one.
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    /// Begins the message with what it is about, such as a binding's name or a file's line.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Says whether the problem has this code.
    pub fn is(&self, code: impl Into<Code>) -> bool {
        self.code == code.into()
    }
}

/// Gives each group of codes the usual way to make a problem, as in `RunCode::Busy.because(…)`.
macro_rules! because {
    ($($group:ident),*) => {$(
        impl $group {
            /// Makes a problem with this code. `message` says what went wrong, and `hint` what to do next.
            pub fn because(self, message: impl Into<String>, hint: impl Into<String>) -> Problem {
                Problem::new(self, message, hint)
            }
        }
    )*};
}

because!(BudgetCode, FailureCode, HardenedCode, RefusalCode, RunCode, StudioCode, ToolCode, WorkspaceCode);

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Problem {}
