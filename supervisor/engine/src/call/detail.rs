//! What a failed handler has said, for a policy that asks for it with `error_detail`.
//!
//! It comes on the pipe of the result, and never by way of the launcher, whose report has no room for text.

use serde::Deserialize;
use touba_base::Redactor;
use touba_policies::DetailLevel;
use touba_resolve::View;

use crate::Detail;
use crate::capture::Transcript;

/// The limit on the message and on the traceback.
const MAX_TEXT_BYTES: u64 = 16 << 10;
const MAX_NAME_BYTES: u64 = 256;
/// What a runner's description can take, even under a lower limit on the payload.
const MAX_BYTES: usize = 512 << 10;

#[derive(Deserialize)]
struct Envelope {
    error: ReportedError,
}

#[derive(Deserialize)]
struct ReportedError {
    code: Option<String>,
    message: Option<String>,
}

/// How much a handler may answer for the sake of its detail.
pub(super) fn room(view: &View) -> usize {
    if view.policy.error_detail == DetailLevel::None { 0 } else { MAX_BYTES }
}

/// Finds the detail in what a handler has answered. A runner puts a zero byte before it, which no result has.
pub(super) fn find(view: &View, output: &[u8], redactor: &Redactor) -> Option<Box<Detail>> {
    let level = view.policy.error_detail;
    if level == DetailLevel::None {
        return None;
    }
    let said = if view.is_function {
        serde_json::from_slice(output.strip_prefix(b"\0")?).ok()?
    } else {
        let Envelope { error } = serde_json::from_slice(output).ok()?;
        Detail { name: error.code.unwrap_or_default(), message: error.message.unwrap_or_default(), traceback: None }
    };
    let clean = |text: &str, limit| Transcript::of(text, limit, redactor).text;
    let traceback = if level == DetailLevel::Traceback { said.traceback } else { None };
    Some(Box::new(Detail {
        name: clean(&said.name, MAX_NAME_BYTES),
        message: clean(&said.message, MAX_TEXT_BYTES),
        traceback: traceback.map(|text| clean(&text, MAX_TEXT_BYTES)),
    }))
}
