//! `touba approve`, `touba reject` and `touba resolve`.

use std::io;
use std::io::{BufRead, Read, Write};

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use touba_base::text::printable;
use touba_records::{Person, Problem, Store};
use touba_runs::Pending;

use super::args::{Decide, Resolve};
use super::{conclude, fail, json_flag};
use crate::args::Format;
use crate::policy_args::working_directory;
use crate::{print, status};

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

pub fn decide(args: Decide, approved: bool) -> u8 {
    attempt(&args, approved).unwrap_or_else(|problem| fail(args.output.format, &problem))
}

fn attempt(args: &Decide, approved: bool) -> Result<u8, Problem> {
    let mut pending = Pending::open(&working_directory()?.join(&args.checkpoint))?;
    let (id, reference, input) =
        (printable(&pending.call_id), printable(&pending.reference), print::visible_json(pending.input.get()));
    let call = format!("Call:  {id}\nOf:    {reference}\nInput: {input}");
    if !args.yes && !is_confirmed(&format!("{call}\n{} this call? [y/N] ", if approved { "Approve" } else { "Reject" }))
    {
        print::note("nothing was decided. To decide without being asked, add --yes.");
        return Ok(status::FAILED);
    }
    let by = pending.decide(approved)?;
    let Pending { run_id, call_id, reference, input, .. } = &pending;
    Ok(match args.output.format {
        Format::Json => {
            print::json(&Decided { ok: true, run_id, call_id, reference, input, approved, by }, status::DONE)
        }
        Format::Text => {
            let (verb, name) = (if approved { "Approved" } else { "Rejected" }, by.to_string());
            let shown = if args.yes { call + "\n" } else { String::new() };
            print::result(
                &format!("{shown}{verb} by {}. Go on with `touba run … --resume`.", printable(&name)),
                status::DONE,
            )
        }
    })
}

/// A question that could not be shown has no answer.
fn is_confirmed(question: &str) -> bool {
    let mut answer = String::new();
    let asked =
        io::stderr().write_all(question.as_bytes()).and_then(|()| io::stdin().lock().take(64).read_line(&mut answer));
    if !answer.ends_with('\n') {
        let _ = writeln!(io::stderr());
    }
    asked.is_ok() && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}

pub fn resolve(args: Resolve) -> u8 {
    let value = match json_flag("--done", args.done.as_deref()) {
        Ok(value) => value,
        Err(status) => return status,
    };
    let run_id = &args.run.run_id;
    let settle = || {
        let store = Store::find(&working_directory()?, run_id)?;
        let (id, rest) = touba_runs::settle(&store, run_id, args.call.as_deref(), value.as_deref())?;
        let how = if args.retry { "will be made again" } else { "is done" };
        let next = if rest.is_empty() {
            "Go on with `touba run … --resume`.".into()
        } else {
            format!("Still unsettled: {}", rest.join(", "))
        };
        Ok((json!({"ok": true, "call_id": id, "unsettled": rest}), format!("The call {id} {how}. {next}")))
    };
    conclude(args.run.output.format, settle())
}
