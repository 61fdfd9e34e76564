//! `touba init` and `touba prepare`.

use std::ffi::OsStr;
use std::fmt::Display;

use serde_json::json;
use serde_json::value::RawValue;
use touba_base::Problem;
use touba_base::text::printable;
use touba_runs::Prepared;

use super::args::{InitArgs, ModeArg, PrepareArgs};
use crate::input::json_flag;
use crate::print::{self, Format, Printout};
use crate::process::working_directory;
use crate::status;

/// A longer list is shortened in the text form.
const MAX_LINES: usize = 20;

pub fn init(args: InitArgs) -> u8 {
    let described = touba_runs::init(&args.directory).map(|files| {
        let text = format!(
            "Wrote an orders review to {}. In that directory:\n  touba prepare --mode write\n  touba run --run-plan \
             .touba/build/hardened/touba.run-plan.json --human-checkpoint-out .touba/pending-approval.json",
            printable(&args.directory.to_string_lossy())
        );
        Printout { json: json!({"ok": true, "files": files}), text }
    });
    print::conclude(args.output.format, described)
}

pub fn prepare(args: PrepareArgs) -> u8 {
    let read = match &args.host_decisions {
        Some(file) => json_flag("--host-decisions", Some(&["@".as_ref(), file.as_os_str()].join(OsStr::new("")))),
        None => json_flag("--host-decisions-json", args.host_decisions_json.as_deref()),
    };
    let decisions = match read {
        Ok(decisions) => decisions,
        Err(error) => return error.report(),
    };
    let prepared = match prepare_here(&args, decisions.as_deref().map(RawValue::get)) {
        Ok(prepared) => prepared,
        Err(problem) => return print::failure(args.output.format, &problem),
    };
    let status = if prepared.ok { status::DONE } else { status::FAILED };
    match args.output.format {
        Format::Json => print::json(&prepared, status),
        Format::Text => print::result(&describe(&prepared, args.mode), status),
    }
}

fn prepare_here(args: &PrepareArgs, decisions: Option<&str>) -> Result<Prepared, Problem> {
    let mode = match args.mode {
        ModeArg::Plan => touba_runs::PrepareMode::Plan,
        ModeArg::Write => touba_runs::PrepareMode::Write,
        ModeArg::Check => touba_runs::PrepareMode::Check,
    };
    touba_runs::prepare(&working_directory()?, mode, args.profile.as_deref(), decisions, None)
}

fn describe(prepared: &Prepared, mode: ModeArg) -> String {
    let mut lines = Vec::new();
    if mode == ModeArg::Plan {
        for (binding, files) in &prepared.inventory {
            lines.extend(section(binding, files));
        }
    }
    let title = match mode {
        _ if prepared.changes.is_empty() => "Everything is as it was prepared.",
        ModeArg::Plan => "--mode write would take in these changes:",
        ModeArg::Write => "Prepared, with these changes:",
        ModeArg::Check => "The project has drifted:",
    };
    lines.extend(section(title, &prepared.changes));
    lines.extend(prepared.notes.iter().map(|note| format!("note: {note}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

/// The lines of a title and of the first items under it.
fn section(title: &str, items: &[impl Display]) -> Vec<String> {
    let mut lines = vec![title.to_owned()];
    lines.extend(items.iter().take(MAX_LINES).map(|item| format!("  {item}")));
    if items.len() > MAX_LINES {
        lines.push(format!("  and {} more, which --output json lists", items.len() - MAX_LINES));
    }
    lines
}
