//! `touba approve`, `touba reject` and `touba resolve`.

use std::io;
use std::io::Write;

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use touba_base::Problem;
use touba_base::lines::{self, Line};
use touba_base::text::printable;
use touba_records::{Person, RunStore};
use touba_runs::{PendingCall, Settled};

use super::args::{DecideArgs, ResolveArgs};
use crate::input::json_flag;
use crate::print::{self, Format, Printout};
use crate::process::working_directory;
use crate::status;

const MAX_ANSWER_BYTES: usize = 63;

/// What a person says to a call that waits.
#[derive(Clone, Copy, PartialEq)]
pub enum Decision {
    Approve,
    Reject,
}

/// What `approve` and `reject` print as JSON.
#[derive(Serialize)]
struct Decided<'a> {
    ok: bool,
    run_id: &'a str,
    call_id: &'a str,
    #[serde(rename = "ref")]
    reference: &'a str,
    input: &'a RawValue,
    approved: bool,
    by: Person,
}

/// Shows the call that a run waits at, and records the decision once it is confirmed.
pub fn decide(args: DecideArgs, decision: Decision) -> u8 {
    ask_and_record(&args, decision).unwrap_or_else(|problem| print::failure(args.output.format, &problem))
}

fn ask_and_record(args: &DecideArgs, decision: Decision) -> Result<u8, Problem> {
    let (verb, participle) = match decision {
        Decision::Approve => ("Approve", "Approved"),
        Decision::Reject => ("Reject", "Rejected"),
    };
    let mut pending = PendingCall::open(&working_directory()?.join(&args.checkpoint))?;
    let call = format!(
        "Call:  {}\nOf:    {}\nInput: {}\n",
        printable(&pending.call_id),
        printable(&pending.reference),
        print::visible_json(pending.input.get())
    );
    if !args.yes && !is_confirmed(&format!("{call}{verb} this call? [y/N] ")) {
        print::note("nothing was decided. To decide without being asked, add --yes.");
        return Ok(status::FAILED);
    }
    let approved = decision == Decision::Approve;
    let by = pending.decide(approved)?;

    if args.output.format == Format::Json {
        let PendingCall { run_id, call_id, reference, input, .. } = &pending;
        return Ok(print::json(&Decided { ok: true, run_id, call_id, reference, input, approved, by }, status::DONE));
    }
    // Somebody who was asked has seen the call already.
    let shown = if args.yes { call.as_str() } else { "" };
    let text = format!("{shown}{participle} by {}. {}", printable(&by.to_string()), how_to_go_on(pending.driver()));
    Ok(print::result(&text, status::DONE))
}

/// `driver` is what the run's journal says has begun it, unless that was the project's entry.
fn how_to_go_on(driver: Option<&str>) -> String {
    let command = driver.filter(|driver| ["serve", "mcp"].contains(driver)).unwrap_or("run");
    format!("Go on with `touba {command} … --resume`.")
}

/// Asks on stderr, and reads the answer from stdin. A question that could not be shown has no answer.
fn is_confirmed(question: &str) -> bool {
    if io::stderr().write_all(question.as_bytes()).is_err() {
        return false;
    }
    let answer = lines::read(&mut io::stdin().lock(), MAX_ANSWER_BYTES);
    if !matches!(answer, Ok(Line::Whole(_))) {
        // The question's line has not been ended.
        let _ = writeln!(io::stderr());
    }
    let Ok(Line::Whole(answer) | Line::Unfinished(answer)) = answer else { return false };
    matches!(String::from_utf8_lossy(&answer).trim().to_lowercase().as_str(), "y" | "yes")
}

/// Settles a call that began and has no recorded end.
pub fn resolve(args: ResolveArgs) -> u8 {
    match json_flag("--done", args.done.as_deref()) {
        Ok(result) => print::conclude(args.run.output.format, settle(&args, result.as_deref())),
        Err(error) => error.report(),
    }
}

fn settle(args: &ResolveArgs, result: Option<&RawValue>) -> Result<Printout, Problem> {
    let run_id = &args.run.run_id;
    let store = RunStore::find(&working_directory()?, run_id)?;
    let Settled { call_id, unsettled, .. } = touba_runs::settle(&store, run_id, args.call.as_deref(), result, None)?;
    let how = if args.retry { "will be made again" } else { "is done" };
    let next = if unsettled.is_empty() {
        how_to_go_on(store.start(run_id)?.driver.as_deref())
    } else {
        format!("Still unsettled: {}", unsettled.join(", "))
    };
    Ok(Printout {
        json: json!({"ok": true, "call_id": call_id, "unsettled": unsettled}),
        text: format!("The call {call_id} {how}. {next}"),
    })
}
