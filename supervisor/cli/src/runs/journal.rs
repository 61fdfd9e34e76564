//! `touba journal`.

use std::io;
use std::io::{BufWriter, Write};

use serde_json::json;
use touba_base::text::printable;
use touba_records::{Problem, PublicKey, Record, Store, Verified};

use super::args::{Chosen, Journal, Named};
use super::{conclude, fail};
use crate::args::Format;
use crate::policy_args::working_directory;
use crate::{block_on, signals, status, tools};

pub fn run(command: Journal) -> u8 {
    match command {
        Journal::Show(Chosen { run_id, workspace, output }) => {
            let (id, format) = (run_id.unwrap_or_default(), output.format);
            let shown = match workspace {
                Some(workspace) => tools::journal::of(&workspace)
                    .and_then(|journal| show(format, |visit| journal.verify(visit), tools::journal::describe)),
                None => store_of(&id).and_then(|store| {
                    show(format, |visit| store.verify(&id, None, visit), |record| record.event.describe())
                }),
            };
            shown.unwrap_or_else(|problem| fail(format, &problem))
        }
        Journal::Verify { chosen: Chosen { run_id, workspace, output }, public_key } => {
            let verified = match (&workspace, run_id.unwrap_or_default()) {
                (Some(workspace), _) => tools::journal::of(workspace).and_then(|journal| journal.verify(|_| {})),
                (None, id) => store_of(&id).and_then(|store| {
                    store.verify(&id, public_key.as_deref().map(PublicKey::load).transpose()?.as_ref(), |_| {})
                }),
            };
            conclude(output.format, verified.map(|found| (with_ok(&found), verdict(&found, workspace.is_none()))))
        }
        Journal::Replay(Named { run_id: id, output }) => {
            let replayed =
                block_on(async { touba_runs::replay(&store_of(&id)?, &id, None, &mut signals::cancelling()?).await });
            let replayed = replayed.flatten();
            conclude(output.format, replayed.map(|replayed| (with_ok(&replayed), replayed.describe())))
        }
        Journal::Purge(Named { run_id: id, output }) => {
            let purged = store_of(&id).and_then(|store| store.purge(&id));
            conclude(output.format, purged.map(|()| (json!({"ok": true}), "The stored values are gone.".into())))
        }
    }
}

fn store_of(run_id: &str) -> Result<Store, Problem> {
    Store::find(&working_directory()?, run_id)
}

fn verdict(found: &Verified, may_be_signed: bool) -> String {
    let signed = match found.unsigned_records {
        None if found.records == 0 => return "ok: there is no record yet.".into(),
        None if !may_be_signed => String::new(),
        None => " No signature was checked: that takes --public-key.".into(),
        Some(0) => " All are signed with that key.".into(),
        Some(count) => format!(" That key covers all but the last {count}, which people recorded."),
    };
    let partial = if found.partial_line { " An unfinished line follows them, which is no record." } else { "" };
    format!("ok: {} records, the last with SHA-256 {}.{signed}{partial}", found.records, found.head)
}

fn with_ok(result: &impl serde::Serialize) -> serde_json::Value {
    let mut value = json!(result);
    value["ok"] = true.into();
    value
}

/// The journal is checked first, so that nothing of a flawed one is shown as if it were sound.
fn show<E: serde::Serialize>(
    format: Format,
    read: impl Fn(&mut dyn FnMut(&Record<E>)) -> Result<Verified, Problem>,
    describe: fn(&Record<E>) -> String,
) -> Result<u8, Problem> {
    read(&mut |_| {})?;
    let (mut out, is_json) = (BufWriter::new(io::stdout().lock()), format == Format::Json);
    let mut written = write!(out, "{}", if is_json { r#"{"ok":true,"records":["# } else { "" });
    read(&mut |record| {
        let text = match is_json {
            true => format!("{}{}", if record.seq == 0 { "" } else { "," }, json!(record)),
            false => printable(&format!("{}  {}", record.at, describe(record))) + "\n",
        };
        written = std::mem::replace(&mut written, Ok(())).and_then(|()| out.write_all(text.as_bytes()));
    })?;
    let written =
        written.and_then(|()| write!(out, "{}", if is_json { "]}\n" } else { "" })).and_then(|()| out.flush());
    Ok(if written.is_ok() { status::DONE } else { status::FAILED })
}
