//! `touba journal`, for a run or for a workspace.

use std::io;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};
use touba_base::text::printable;
use touba_base::{Code, Problem, WorkspaceCode};
use touba_records::{PublicKey, Record, RunStore, Verified};
use touba_workspace::{ToolCall, ToolEvent, ToolJournal, WorkspaceRecords};

use crate::print::{self, Format, Printout};
use crate::process::{block_on, working_directory};
use crate::runs::args::{JournalChoiceArgs, JournalCommand};
use crate::{signals, status};

pub fn run(command: JournalCommand) -> u8 {
    match command {
        JournalCommand::Show(args) => {
            show(&args).unwrap_or_else(|problem| print::failure(args.output.format, &problem))
        }
        JournalCommand::Verify { chosen, public_key } => {
            print::conclude(chosen.output.format, verify(&chosen, public_key.as_deref()))
        }
        JournalCommand::Replay(args) => print::conclude(args.output.format, replay(&args.run_id)),
        JournalCommand::Purge(args) => print::conclude(args.output.format, purge(&args.run_id)),
    }
}

fn show(args: &JournalChoiceArgs) -> Result<u8, Problem> {
    let format = args.output.format;
    if let Some(workspace) = &args.workspace {
        let journal = journal_of(workspace)?;
        return print_records(format, |visit| journal.verify(visit), describe_tool_record);
    }
    let run_id = args.run_id.as_deref().unwrap_or_default();
    let store = store_of(run_id)?;
    print_records(format, |visit| store.verify(run_id, None, visit), |record| record.event.describe())
}

fn verify(args: &JournalChoiceArgs, public_key: Option<&Path>) -> Result<Printout, Problem> {
    if let Some(workspace) = &args.workspace {
        // A workspace's journal is never signed.
        return Ok(verdict(&journal_of(workspace)?.verify(|_| {})?, ""));
    }
    let run_id = args.run_id.as_deref().unwrap_or_default();
    let store = store_of(run_id)?;
    let key = public_key.map(PublicKey::load).transpose()?;
    let found = store.verify(run_id, key.as_ref(), |_| {})?;
    let of_signatures = match found.unsigned_records {
        None => " No signature was checked: that takes --public-key. So this shows only that the records fit together."
            .into(),
        Some(0) => " All are signed with that key.".into(),
        Some(count) => format!(" That key covers all but the last {count}, which people recorded."),
    };
    let values = store.verify_values(run_id)?;
    let mut printout = verdict(&found, &format!("{of_signatures} {}", values.describe()));
    (printout.json["values"], printout.json["purged"]) = (values.values.into(), values.purged.into());
    Ok(printout)
}

fn replay(run_id: &str) -> Result<Printout, Problem> {
    let replayed = block_on(async {
        let store = store_of(run_id)?;
        touba_runs::replay(&store, run_id, None, &mut signals::cancelling()?).await
    })??;
    Ok(Printout { json: with_ok(&replayed), text: replayed.describe() })
}

fn purge(run_id: &str) -> Result<Printout, Problem> {
    store_of(run_id)?.purge(run_id)?;
    Ok(Printout { json: json!({"ok": true}), text: "The stored values are gone.".into() })
}

fn store_of(run_id: &str) -> Result<RunStore, Problem> {
    RunStore::find(&working_directory()?, run_id)
}

fn journal_of(workspace: &Path) -> Result<ToolJournal, Problem> {
    let root = touba_resolve::real_directory("workspace", &working_directory()?.join(workspace))
        .map_err(|problem| problem.recoded(WorkspaceCode::Invalid))?;
    Ok(WorkspaceRecords::of(&root)?.journal)
}

/// What is printed of a sound journal. `more` has sentences to add, with a space before them.
fn verdict(found: &Verified, more: &str) -> Printout {
    let partial = if found.partial_line { " An unfinished line follows them, which is no record." } else { "" };
    let text = match found.records {
        0 => "ok: there is no record yet.".into(),
        count => format!("ok: {count} records, the last with SHA-256 {}.{more}{partial}", found.head),
    };
    Printout { json: with_ok(found), text }
}

fn with_ok(result: &impl Serialize) -> Value {
    let mut value = json!(result);
    value["ok"] = true.into();
    value
}

/// Prints each record that `read` visits, in flat memory.
fn print_records<E: Serialize>(
    format: Format,
    read: impl Fn(&mut dyn FnMut(&Record<E>)) -> Result<Verified, Problem>,
    describe: fn(&Record<E>) -> String,
) -> Result<u8, Problem> {
    // The journal is checked first, so that nothing of a flawed one is shown as if it were sound.
    read(&mut |_| {})?;

    let (opening, closing) = match format {
        Format::Json => (r#"{"ok":true,"records":["#, "]}\n"),
        Format::Text => ("", ""),
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let mut written = out.write_all(opening.as_bytes());
    read(&mut |record| {
        if written.is_err() {
            return;
        }
        written = match format {
            Format::Json if record.seq == 0 => write!(out, "{}", json!(record)),
            Format::Json => write!(out, ",{}", json!(record)),
            Format::Text => writeln!(out, "{}", printable(&format!("{}  {}", record.at, describe(record)))),
        };
    })?;
    let is_delivered = written.is_ok() && out.write_all(closing.as_bytes()).is_ok() && out.flush().is_ok();
    Ok(if is_delivered { status::DONE } else { status::FAILED })
}

fn describe_tool_record(record: &Record<ToolEvent>) -> String {
    match &record.event {
        ToolEvent::JournalStarted { .. } => "journal started".into(),
        ToolEvent::CallStarted(call) => format!("{}: started", describe_call(call)),
        ToolEvent::CallFinished { call, end, .. } => {
            let mut text = format!("{}: {}", describe_call(call), end.error.as_ref().map_or("ok", Code::as_str));
            text.extend(end.archived.iter().map(|id| format!(", history {id}")));
            text.extend(end.proposal.iter().map(|id| format!(", proposal {id}")));
            text.extend(end.set_aside.iter().map(|path| format!(", set aside {path}")));
            text
        }
    }
}

fn describe_call(call: &ToolCall) -> String {
    let mut text = call.tool.to_string();
    if let Some(subject) = &call.subject {
        text += &format!(" {subject}");
    }
    if let Some(person) = &call.by {
        text += &format!(" by {person}");
    }
    text
}
