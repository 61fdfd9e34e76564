//! `touba journal`.

use std::io::{self, BufWriter, Write};

use serde_json::json;
use touba_policies::text::printable;
use touba_records::{Event, Outcome, Person, Problem, PublicKey, Record, Store};

use super::args::{Journal, Named};
use super::{conclude, fail};
use crate::args::Format;
use crate::policy_args::working_directory;
use crate::{block_on, signals, status};

pub fn run(command: Journal) -> u8 {
    let (Journal::Show(run) | Journal::Verify { run, .. } | Journal::Replay(run) | Journal::Purge(run)) = &command;
    let (id, format) = (&run.run_id, run.output.format);
    let store = match working_directory().map_err(Problem::from).and_then(|here| Store::find(&here, id)) {
        Ok(store) => store,
        Err(problem) => return fail(format, &problem),
    };
    match &command {
        Journal::Show(run) => show(&store, run).unwrap_or_else(|problem| fail(format, &problem)),
        Journal::Verify { public_key, .. } => {
            let verified = public_key
                .as_deref()
                .map(PublicKey::load)
                .transpose()
                .and_then(|key| store.verify(id, key.as_ref(), |_| {}));
            let described = verified.map(|found| {
                let signed = match found.unsigned_records {
                    None => "No signature was checked: that takes --public-key.".into(),
                    Some(0) => "All are signed with that key.".into(),
                    Some(count) => format!("That key covers all but the last {count}, which people recorded."),
                };
                let partial =
                    if found.partial_line { " An unfinished line follows them, which is no record." } else { "" };
                (
                    with_ok(&found),
                    format!("ok: {} records, the last with SHA-256 {}. {signed}{partial}", found.records, found.head),
                )
            });
            conclude(format, described)
        }
        Journal::Replay(_) => {
            let replayed = block_on(async { touba_runs::replay(&store, id, &mut signals::cancelling()?).await });
            let described = replayed.map_err(Problem::from).flatten().map(|replayed| {
                let end =
                    if replayed.complete { "and ended with the same result" } else { "up to where the run stopped" };
                let changed = if replayed.plan_changed { " The project has changed since the run." } else { "" };
                (with_ok(&replayed), format!("ok: the entry made the same {} calls, {end}.{changed}", replayed.calls))
            });
            conclude(format, described)
        }
        Journal::Purge(_) => {
            conclude(format, store.purge(id).map(|()| (json!({"ok": true}), "The stored values are gone.".into())))
        }
    }
}

fn with_ok(result: &impl serde::Serialize) -> serde_json::Value {
    let mut value = json!(result);
    value["ok"] = true.into();
    value
}

/// The journal is checked first, so that nothing of a flawed one is shown as if it were sound.
fn show(store: &Store, run: &Named) -> Result<u8, Problem> {
    store.verify(&run.run_id, None, |_| {})?;
    let (mut out, is_json) = (BufWriter::new(io::stdout().lock()), run.output.format == Format::Json);
    let mut written = write!(out, "{}", if is_json { r#"{"ok":true,"records":["# } else { "" });
    store.verify(&run.run_id, None, |record| {
        let text = match is_json {
            true => format!("{}{}", if record.seq == 0 { "" } else { "," }, json!(record)),
            false => printable(&describe(record)) + "\n",
        };
        written = std::mem::replace(&mut written, Ok(())).and_then(|()| out.write_all(text.as_bytes()));
    })?;
    let written =
        written.and_then(|()| write!(out, "{}", if is_json { "]}\n" } else { "" })).and_then(|()| out.flush());
    Ok(if written.is_ok() { status::DONE } else { status::FAILED })
}

fn describe(record: &Record) -> String {
    let who = |person: &Person| person.name.clone().unwrap_or_else(|| format!("uid {}", person.uid));
    let how = |outcome: &Outcome| match outcome {
        Outcome::Value(_) => "ok".to_owned(),
        Outcome::Error(error) => {
            [Some(&error.code), error.class.as_ref()].into_iter().flatten().cloned().collect::<Vec<_>>().join(" ")
        }
    };
    let event = match &record.event {
        Event::RunStarted(start) => {
            format!("run started under the profile {}, after {}", start.profile, start.admission.join(", "))
        }
        Event::RunResumed => "run admitted again, and resumed".into(),
        Event::CallCharged { step, reference, .. } => format!("call {step} charged: {reference}"),
        Event::ApprovalRequested { step, .. } => format!("call {step} waits for approval"),
        Event::ApprovalDecided { step, approved, by, .. } => {
            format!("call {step} {} by {}", if *approved { "approved" } else { "rejected" }, who(by))
        }
        Event::CallStarted { step } => format!("call {step} started"),
        Event::CallFinished { step, outcome } => format!("call {step} finished: {}", how(outcome)),
        Event::CallResolved { step, outcome, by } => {
            format!("call {step} settled by {}: {}", who(by), if outcome.is_some() { "done" } else { "retry" })
        }
        Event::RunStopped { reason } => format!("run stopped: {reason}"),
        Event::RunFinished { outcome, .. } => {
            format!("run finished: {}", outcome.as_ref().map_or("no entry".into(), how))
        }
        Event::ValuesPurged { by } => format!("values purged by {}", who(by)),
    };
    format!("{}  {event}", record.at)
}
