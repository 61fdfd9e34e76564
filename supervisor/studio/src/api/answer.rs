//! Turns a result or a problem into an HTTP response.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use touba_base::{Code, Problem, RunCode, StudioCode, ToolCode, WorkspaceCode};

use crate::studio::Studio;
use crate::wording::for_the_operator;

/// The answer to a request that was not carried out.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Failure")]
pub(super) struct ErrorBody {
    pub error: Problem,
}

/// Answers a request with a problem.
pub(crate) fn failure(studio: &Studio, error: Problem) -> Response {
    respond(studio, http_status(&error.code), &ErrorBody { error })
}

/// Chooses the HTTP status for a problem's code.
fn http_status(code: &Code) -> StatusCode {
    match code {
        Code::Studio(StudioCode::HostInvalid | StudioCode::RequestInvalid) | Code::Tool(ToolCode::InputInvalid) => {
            StatusCode::BAD_REQUEST
        }
        Code::Studio(StudioCode::TokenInvalid) => StatusCode::UNAUTHORIZED,
        Code::Studio(StudioCode::OriginInvalid | StudioCode::RightNotAllowed)
        | Code::Workspace(WorkspaceCode::PathDenied | WorkspaceCode::PathOutside | WorkspaceCode::PathProtected) => {
            StatusCode::FORBIDDEN
        }
        Code::Studio(StudioCode::NotFound)
        | Code::Tool(ToolCode::FileNotFound)
        | Code::Run(RunCode::NotFound)
        | Code::Workspace(WorkspaceCode::RecordNotFound) => StatusCode::NOT_FOUND,
        Code::Studio(StudioCode::Busy)
        | Code::Tool(ToolCode::FileBusy | ToolCode::FileChanged | ToolCode::FileExists | ToolCode::ProposalStale)
        | Code::Run(RunCode::Busy | RunCode::CheckpointInvalid)
        | Code::Workspace(WorkspaceCode::UndoConflict) => StatusCode::CONFLICT,
        Code::Studio(StudioCode::RequestTooLarge) | Code::Tool(ToolCode::FileTooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
        Code::Studio(StudioCode::StorageFailed)
        | Code::Run(RunCode::StorageFailed)
        | Code::Workspace(WorkspaceCode::StorageFailed) => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    }
}

/// Rewords the hint of each problem in an answer, but for Studio's own, and each note.
fn reworded(mut value: Value) -> Value {
    let is_own = value["code"].as_str().is_some_and(|code| code.starts_with("Studio"));
    match &mut value {
        Value::Object(entries) => {
            for (key, part) in entries {
                let reword = |text: &Value| for_the_operator(text.as_str().unwrap_or_default());
                *part = match (key.as_str(), part.take()) {
                    ("hint", hint @ Value::String(_)) if !is_own => reword(&hint).into(),
                    ("notes", Value::Array(notes)) => {
                        notes.iter().map(reword).filter(|note| !note.is_empty()).collect()
                    }
                    (_, other) => reworded(other),
                };
            }
        }
        Value::Array(items) => *items = std::mem::take(items).into_iter().map(reworded).collect(),
        _ => {}
    }
    value
}

/// Answers with JSON from which every secret has been taken.
pub(super) fn respond(studio: &Studio, status: StatusCode, value: &impl Serialize) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], reworded(studio.masked(json!(value))).to_string()).into_response()
}
