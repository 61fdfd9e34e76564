//! From what a handler wrote, and how it ended, to the outcome of its call.

use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::task::spawn_blocking;
use touba_base::{Redactor, text};
use touba_protocol::{Ending, Summary};
use touba_resolve::View;

use super::request::one_line;
use super::{detail, position};
use crate::sandbox::{Conclusion, without_payload};
use crate::{CallOutcome, Confinement, Failure, FailureCode, OutcomeError, SandboxSpec, Usage};

/// What a process handler's answer may take beyond its value.
const ENVELOPE_BYTES: usize = 4096;
/// From this size, checking and redacting an answer would hold up the other calls, and so gets a thread.
const LARGE_BYTES: usize = 64 << 10;

/// All that came back from a handler.
pub(super) struct Exchange {
    /// What it answered, up to one byte more than [`limit`].
    pub output: Vec<u8>,
    pub conclusion: Conclusion,
    /// This finds the handler's secrets in the output.
    pub redactor: Redactor,
}

/// Gives the length of the longest answer that is accepted.
pub(super) fn limit(view: &View) -> usize {
    let envelope_bytes = if view.is_function { 0 } else { ENVELOPE_BYTES };
    (view.bounds.payload_bytes as usize + envelope_bytes).max(detail::room(view))
}

/// Adds to an answer, until it is one byte longer than `limit`. That byte shows that it is too long.
pub(super) fn append(output: &mut Vec<u8>, bytes: &[u8], limit: usize) {
    let room = limit + 1 - output.len();
    output.extend(&bytes[..bytes.len().min(room)]);
}

impl Exchange {
    /// Stands for the exchange with a handler that never started.
    pub fn without_output(conclusion: Conclusion) -> Self {
        Self { output: Vec::new(), conclusion, redactor: Redactor::default() }
    }

    /// Makes the outcome of a call that began at this instant.
    pub async fn into_outcome(self, spec: &Arc<SandboxSpec>, began: Instant) -> CallOutcome {
        let duration_ms = Some(began.elapsed().as_millis() as u64);
        if self.output.len() < LARGE_BYTES {
            return self.judged(spec, duration_ms);
        }
        let spec = spec.clone();
        spawn_blocking(move || self.judged(&spec, duration_ms))
            .await
            .unwrap_or_else(|_| CallOutcome::unstarted(FailureCode::Lost))
    }

    fn judged(self, spec: &SandboxSpec, duration_ms: Option<u64>) -> CallOutcome {
        let set_aside = without_payload(spec, &self.conclusion.set_aside);
        let summary = match self.conclusion.summary {
            Ok(summary) => summary,
            Err(refusal) => return CallOutcome { set_aside, ..OutcomeError::Refused(refusal).into() },
        };
        let outcome = match judge(&spec.view, &self.output, summary.as_ref(), &self.redactor) {
            Ok(value) => CallOutcome { ok: true, value: Some(value), ..CallOutcome::default() },
            Err(failure) => {
                let detail = detail::find(&spec.view, &self.output, &self.redactor);
                OutcomeError::Failed(Failure { detail, ..failure }).into()
            }
        };
        let (usage, network_problems) = (Some(Usage::of(summary.as_ref())), self.conclusion.network_problems);
        CallOutcome {
            duration_ms,
            usage,
            confinement: Some(Confinement::of(spec)),
            set_aside,
            network_problems,
            ..outcome
        }
    }
}

/// Gives the handler's result with its secrets redacted, or the reason why it has none.
fn judge(view: &View, output: &[u8], summary: Option<&Summary>, redactor: &Redactor) -> Result<Box<RawValue>, Failure> {
    if output.len() > limit(view) {
        return Err(FailureCode::OutputTooLarge.into());
    }
    if let Some(failure) = Failure::of(summary) {
        return Err(uncaught_exception(view, summary).unwrap_or(failure));
    }
    let parsed = serde_json::from_slice(output.strip_prefix(text::UTF8_MARK).unwrap_or(output));
    let value = if view.is_function {
        parsed.map_err(|_| FailureCode::InvalidResponse)?
    } else {
        let envelope = parsed.map_err(|_| FailureCode::InvalidJson)?;
        open_envelope(envelope, &view.policy.error_codes)?
    };
    if value.get().len() as u64 > view.bounds.payload_bytes {
        return Err(FailureCode::OutputTooLarge.into());
    }
    RawValue::from_string(redactor.json(&one_line(value))).map_err(|_| FailureCode::InvalidResponse.into())
}

/// Gives the failure that a function's runner described, unless a limit ended the call.
fn uncaught_exception(view: &View, summary: Option<&Summary>) -> Option<Failure> {
    let Summary { ending: Ending::Handler, fault: Some(fault), .. } = summary? else { return None };
    Some(Failure {
        class: Some(fault.class.name()),
        position: fault.position.and_then(|reported| position::check(reported, view)),
        ..FailureCode::ProcessError.into()
    })
}

/// A process handler's answer.
#[derive(Deserialize)]
struct Envelope<'a> {
    ok: bool,
    #[serde(borrow, default, deserialize_with = "touba_base::json::even_null")]
    value: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// The part of an envelope's error that may be passed on.
#[derive(Deserialize)]
struct ReportedError {
    code: String,
}

/// Gives the value in a process handler's answer. Of an error, it keeps only a code that is among `known_codes`.
fn open_envelope<'a>(answer: &'a RawValue, known_codes: &[String]) -> Result<&'a RawValue, Failure> {
    // serde would also read a struct from an array.
    if !answer.get().starts_with('{') {
        return Err(FailureCode::InvalidResponse.into());
    }
    match serde_json::from_str(answer.get()) {
        Ok(Envelope { ok: true, value: Some(value), .. }) => Ok(value),
        Ok(Envelope { ok: false, error, .. }) => {
            let error = error.and_then(|error| serde_json::from_str::<ReportedError>(error.get()).ok());
            let reported = error.map(|error| error.code).filter(|code| known_codes.contains(code));
            Err(Failure { reported, ..FailureCode::ReportedError.into() })
        }
        _ => Err(FailureCode::InvalidResponse.into()),
    }
}
