//! `touba init` and `touba prepare`.

use serde_json::json;
use touba_base::text::printable;
use touba_runs::Prepared;

use super::args::{Init, Mode, Prepare};
use super::{conclude, fail, json_flag};
use crate::args::Format;
use crate::policy_args::working_directory;
use crate::{print, status};

/// A longer list is shortened in the text form.
const MAX_LINES: usize = 20;

pub fn init(args: Init) -> u8 {
    let described = touba_runs::init(&args.directory).map(|files| {
        let text = format!(
            "Wrote an orders review to {}. In that directory:\n  touba prepare --mode write\n  touba run --run-plan \
             .touba/build/hardened/touba.run-plan.json --human-checkpoint-out .touba/pending-approval.json",
            printable(&args.directory.to_string_lossy())
        );
        (json!({"ok": true, "files": files}), text)
    });
    conclude(args.output.format, described)
}

pub fn prepare(args: Prepare) -> u8 {
    let decisions = match json_flag("--host-decisions-json", args.host_decisions_json.as_deref()) {
        Ok(decisions) => decisions,
        Err(status) => return status,
    };
    let mode = match args.mode {
        Mode::Plan => touba_runs::Mode::Plan,
        Mode::Write => touba_runs::Mode::Write,
        Mode::Check => touba_runs::Mode::Check,
    };
    let decisions = decisions.as_ref().map(|decisions| decisions.get());
    let here = working_directory();
    match here.and_then(|here| touba_runs::prepare(&here, mode, args.profile.as_deref(), decisions, None)) {
        Ok(prepared) => {
            let status = if prepared.ok { status::DONE } else { status::FAILED };
            match args.output.format {
                Format::Json => print::json(&prepared, status),
                Format::Text => print::result(&describe(&prepared, args.mode), status),
            }
        }
        Err(problem) => fail(args.output.format, &problem),
    }
}

fn describe(prepared: &Prepared, mode: Mode) -> String {
    let mut lines = Vec::new();
    let mut section = |title: &str, items: Vec<String>| {
        lines.push(title.to_owned());
        lines.extend(items.iter().take(MAX_LINES).map(|item| format!("  {item}")));
        let more = items.len().checked_sub(MAX_LINES).filter(|more| *more > 0);
        lines.extend(more.map(|more| format!("  and {more} more, which --output json lists")));
    };
    if mode == Mode::Plan {
        prepared.inventory.iter().for_each(|(name, files)| section(name, files.clone()));
    }
    let title = match mode {
        _ if prepared.changes.is_empty() => "Everything is as it was prepared.",
        Mode::Plan => "--mode write would take in these changes:",
        Mode::Write => "Prepared, with these changes:",
        Mode::Check => "The project has drifted:",
    };
    section(title, prepared.changes.iter().map(ToString::to_string).collect());
    lines.extend(prepared.notes.iter().map(|note| format!("note: {note}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}
