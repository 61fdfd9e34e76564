//! What a handler is given to read.

use std::io;
use std::os::fd::OwnedFd;

use serde_json::json;
use serde_json::value::RawValue;
use touba_resolve::View;

/// What a call is to a run.
pub enum PartInRun<'a> {
    /// It is no part of a run.
    Alone,
    /// It is a call that a run's entry asked for.
    Step { reference: &'a str, id: &'a str },
    /// It is a run's entry, which asks for its calls on this socket.
    Entry(OwnedFd),
}

/// Whether an input is larger than the policy allows.
pub(crate) fn is_too_large(input: &RawValue, view: &View) -> bool {
    input.get().len() as u64 > view.bounds.payload_bytes
}

/// Gives a function's input as it is, and a process handler's as one line of `touba-tool-handler-v1`.
pub(super) fn write(view: &View, input: &RawValue, part: &PartInRun) -> io::Result<String> {
    if view.is_function {
        return Ok(input.get().into());
    }
    let (reference, id) = match part {
        PartInRun::Step { reference, id } => (reference.to_string(), id.to_string()),
        PartInRun::Alone | PartInRun::Entry(_) => (format!("tool:touba.call/{}", view.name), random_id()?),
    };
    let rest = json!({
        "protocol": "touba-tool-handler-v1",
        "tool_ref": reference,
        "call_id": id,
        "grants": view.policy.grants,
        "secret_handles": view.policy.secrets,
        "limits": {
            "timeout_ms": view.bounds.timeout.as_millis() as u64,
            "max_payload_bytes": view.bounds.payload_bytes,
        },
    });
    // These two stay text, so they go in front of the other members, in place of their opening brace.
    let configuration = view.configuration().map(|json| format!("\"configuration\":{json},")).unwrap_or_default();
    Ok(format!("{{\"arguments\":{},{configuration}{}\n", one_line(input), &rest.to_string()[1..]))
}

fn random_id() -> io::Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(io::Error::other)?;
    Ok(hex::encode(random))
}

/// Puts JSON on one line without parsing it, so that numbers keep their digits. Inside a JSON string a line break is
/// always escaped, so those that are replaced are only spacing.
pub fn one_line(value: &RawValue) -> String {
    value.get().replace(['\n', '\r'], " ")
}
