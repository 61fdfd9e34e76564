//! The routes. The comments on the fields of inputs and outputs become descriptions in the OpenAPI document.

mod answer;
mod changes;
mod commands;
mod decisions;
mod files;
mod projects;
mod routes;
mod runs;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{Result, StudioCode};
use touba_runs::Allowance;

pub(crate) use self::answer::failure;
use self::answer::{ErrorBody, respond};
pub(crate) use self::routes::{HEALTH, TOKEN_HEADER};
use self::routes::{Nothing, OpenApiDocument, Routes};
use crate::studio::Studio;

macro_rules! table {
    ($($method:ident $path:literal $handler:path: $summary:literal,)*) => {
        fn table(routes: &mut impl Routes) {
            $(routes.add(Method::$method, concat!("/api", $path), $summary, $handler);)*
        }
    };
}

table! {
    GET "/health" health: "Whether Studio answers",
    GET "/settings" settings: "What the operator allowed at the start",
    GET "/openapi.json" document: "This document",
    GET "/projects" projects::list: "List the projects",
    POST "/projects" projects::add: "Make a project from the template, or register a directory",
    GET "/projects/{project}" projects::show: "One project",
    DELETE "/projects/{project}" projects::delete: "Forget a project, with its stored commands",
    GET "/projects/{project}/rights" projects::rights: "What each binding may touch, and what has drifted",
    GET "/projects/{project}/files" files::list: "List a directory",
    GET "/projects/{project}/file" files::open: "Open a text file",
    PUT "/projects/{project}/file" files::save: "Save a file, and archive its previous version",
    DELETE "/projects/{project}/file" files::remove: "Remove a file, and archive it",
    POST "/projects/{project}/file/diff" files::compare: "Compare a file with a text that has not been saved",
    GET "/projects/{project}/changes" changes::list: "List what commands, saves and agents have changed",
    GET "/projects/{project}/changes/{id}" changes::show: "Show one change, from old to new",
    POST "/projects/{project}/changes/{id}/undo" changes::undo: "Undo a change",
    GET "/projects/{project}/history" files::history: "List the archived versions",
    GET "/projects/{project}/history/{id}" files::version: "Compare an archived version with the file",
    POST "/projects/{project}/history/{id}/restore" files::restore: "Put an archived version back",
    GET "/projects/{project}/proposals" files::proposals: "List the proposals",
    GET "/projects/{project}/proposals/{id}" files::proposal: "Show what a proposal would change",
    POST "/projects/{project}/proposals/{id}/apply" files::apply: "Apply a proposal",
    POST "/projects/{project}/proposals/{id}/reject" files::reject: "Reject a proposal",
    GET "/projects/{project}/runs" runs::list: "List the runs that have a journal",
    GET "/projects/{project}/runs/{run_id}" runs::timeline: "Verify a run's journal, and read it",
    GET "/projects/{project}/runs/{run_id}/input" runs::input: "The input that a run began with",
    GET "/projects/{project}/runs/{run_id}/result" runs::result: "The value that a run ended with",
    POST "/projects/{project}/runs/{run_id}/decision" decisions::decide: "Approve or reject the call that a run waits at",
    POST "/projects/{project}/runs/{run_id}/resolve" decisions::resolve: "Settle a call that has no recorded end",
    POST "/projects/{project}/runs/{run_id}/close" decisions::close: "End a run for good, without resuming it",
    GET "/approvals" decisions::approvals: "List the calls that wait for a decision",
    GET "/commands" commands::list: "List the stored commands",
    POST "/commands" commands::start: "Start a command",
    GET "/commands/{id}" commands::show: "One command, with its output so far",
    POST "/commands/{id}/cancel" commands::cancel: "Ask a command to stop",
}

/// Makes the router of all the routes in the table.
pub(crate) fn router() -> Router<Arc<Studio>> {
    let mut router = Router::new();
    table(&mut router);
    router.method_not_allowed_fallback(async |State(studio): State<Arc<Studio>>| {
        let error = StudioCode::RequestInvalid.because("this route has no such method", "See the Allow header.");
        respond(&studio, StatusCode::METHOD_NOT_ALLOWED, &ErrorBody { error })
    })
}

/// Makes the OpenAPI document of all the routes in the table.
pub fn openapi() -> serde_json::Value {
    let mut document = OpenApiDocument::new();
    table(&mut document);
    document.finish()
}

#[derive(Deserialize, JsonSchema)]
struct ProjectPath {
    /// The project's slug.
    project: String,
}

/// A list comes newest first. Its `next`, given as `before`, gets the page that follows.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
struct Page<T> {
    items: Vec<T>,
    /// Where the next page begins. It is null on the last page.
    next: Option<String>,
}

impl<T> Page<T> {
    /// Makes a page from up to one item more than the limit. That extra item shows that another page follows.
    fn of(mut items: Vec<T>, limit: u32, id: impl Fn(&T) -> String) -> Self {
        let has_more = items.len() > limit as usize;
        items.truncate(limit as usize);
        let next = if has_more { items.last().map(id) } else { None };
        Self { items, next }
    }
}

/// How many items a page has. The default is 50.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "u32")]
#[schemars(inline, extend("minimum" = 1, "maximum" = 200))]
struct Limit(u32);

impl Default for Limit {
    fn default() -> Self {
        Self(50)
    }
}

impl TryFrom<u32> for Limit {
    type Error = &'static str;

    fn try_from(limit: u32) -> std::result::Result<Self, Self::Error> {
        (1..=200).contains(&limit).then_some(Self(limit)).ok_or("it must be from 1 to 200")
    }
}

#[derive(Serialize, JsonSchema)]
struct Done {
    ok: bool,
}

const DONE: Done = Done { ok: true };

fn health(_: &Arc<Studio>, _: Nothing, _: Nothing) -> Result<Done> {
    Ok(DONE)
}

fn document(_: &Arc<Studio>, _: Nothing, _: Nothing) -> Result<serde_json::Value> {
    Ok(openapi())
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Settings")]
struct SettingsSummary {
    version: &'static str,
    started_at: String,
    data_dir: String,
    allowed: Allowance,
    /// The author's program, without its arguments.
    author: Option<String>,
    /// The public half of the key that signs journals.
    public_key: Option<String>,
}

fn settings(studio: &Arc<Studio>, _: Nothing, _: Nothing) -> Result<SettingsSummary> {
    let settings = &studio.settings;
    Ok(SettingsSummary {
        version: crate::worker::VERSION,
        started_at: studio.started_at.clone(),
        data_dir: settings.data.to_string_lossy().into(),
        allowed: settings.allowance.clone(),
        author: settings.author.as_ref().and_then(|author| author.command.first().cloned()),
        public_key: settings.signing_key.as_ref().map(|key| key.public_hex.clone()),
    })
}
