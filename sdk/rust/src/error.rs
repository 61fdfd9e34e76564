//! What a call or a sandbox fails with.

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

use crate::NetworkProblem;

/// The JSON-RPC error of a request that was cancelled.
const CANCELLED: i64 = -32800;

/// A call that was refused, or that ran and failed. Unless the policy asks, it holds nothing that the function said.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Error {
    /// The kind of error, such as `ToolHandlerProcessError` or, for a file in a sandbox, `ENOENT`.
    pub code: String,
    /// The nearest built-in class of the exception.
    pub class: Option<String>,
    /// The innermost frame in the function's own code.
    pub position: Option<Box<Position>>,
    /// What was refused, and why.
    pub message: Option<String>,
    /// What to do about a refusal.
    pub hint: Option<String>,
    /// What the function said, which the policy's `error_detail` asks for.
    pub detail: Option<Box<Detail>>,
    #[expect(clippy::box_collection, reason = "every result has room for an error, so that is kept small")]
    pub(crate) network_problems: Option<Box<Vec<NetworkProblem>>>,
}

/// An exception in a sandbox's own words. They can hold data, and need not be true.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Detail {
    /// The exception's class.
    pub name: String,
    /// Its message.
    pub message: String,
    /// Its traceback. A cell's error always has one.
    pub traceback: Option<String>,
}

/// A place in a source file.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Position {
    /// The file, relative to the working directory if it lies beneath it.
    pub file: String,
    /// The line, counted from 1.
    pub line: u32,
    /// The column, counted from 1, if the runtime reports one.
    pub column: Option<u32>,
}

impl Error {
    /// The hosts that were refused or failed.
    pub fn network_problems(&self) -> &[NetworkProblem] {
        self.network_problems.as_deref().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn coded(code: &str) -> Self {
        Self { code: code.into(), ..Self::default() }
    }

    /// Reads the `error` of a response. One without data is about the request itself.
    pub(crate) fn from_response(error: &Value) -> Self {
        let message = error["message"].as_str().map(String::from);
        match error.get("data") {
            Some(data) if data.get("errno").is_some() => Self { message, ..Self::from_json(data) },
            Some(data) => Self::from_json(data),
            None if error["code"] == CANCELLED => Self::coded("ToolHandlerCancelled"),
            None => Self { message, ..Self::coded("InvalidParams") },
        }
    }

    pub(crate) fn from_json(error: &Value) -> Self {
        Self::deserialize(error).unwrap_or_else(|_| Self::coded("ToolHandlerLost"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let place = self.position.as_ref().map(|position| format!("at {}:{}", position.file, position.line));
        out.write_str(&self.code)?;
        for part in [&self.class, &place, &self.message].into_iter().flatten() {
            write!(out, " {part}")?;
        }
        self.detail.as_ref().map_or(Ok(()), |detail| write!(out, ": {}: {}", detail.name, detail.message))
    }
}

impl std::error::Error for Error {}
