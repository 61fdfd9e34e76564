//! The pages, which are built in. They hold no data, and so need no token.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Uri};
use axum::response::{IntoResponse, Response};
use touba_base::StudioCode;

use crate::api::failure;
use crate::studio::Studio;

macro_rules! files {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../pages/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files!(
    "index.html" "icon.svg" "style.css" "actions.js" "api.js" "approvals.js" "commands.js" "dom.js"
    "editor.js" "files.js" "history.js" "host.js" "live.js" "main.js" "presses.js" "projects.js" "proposals.js" "rights.js"
    "run-state.js" "runs.js" "safety.js" "widgets.js"
);

pub(crate) async fn serve(State(studio): State<Arc<Studio>>, method: Method, uri: Uri) -> Response {
    let wanted = uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
    let found = FILES.iter().find(|(name, _)| *name == wanted && [Method::GET, Method::HEAD].contains(&method));
    let Some((name, text)) = found else {
        let hint = "`touba contract studio.openapi` prints the routes.";
        return failure(&studio, StudioCode::NotFound.because("there is no such page or route", hint));
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(CONTENT_TYPE, kind)], *text).into_response()
}
