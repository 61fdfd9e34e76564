//! `touba run`, and what the commands around it share.

pub mod args;
pub mod decide;
pub mod journal;
pub mod project;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;
use serde_json::value::RawValue;
use touba_base::BudgetCode;
use touba_engine::CallOptions;
use touba_records::{Problem, Status};
use touba_runs::{Caller, Observer, Options, Report, Resume};

use crate::args::Format;
use crate::diagnostics::Diagnostics;
use crate::policy_args::working_directory;
use crate::{block_on, input, print, signals, status};

const MAX_JSON_BYTES: u64 = 16 << 20;

/// `Err` holds the exit status, after the usage error has been printed.
pub fn json_flag(flag: &str, argument: Option<&OsStr>) -> Result<Option<Box<RawValue>>, u8> {
    let read = argument.map(|argument| input::read(flag, Some(argument), MAX_JSON_BYTES)).transpose();
    match read {
        Ok(value) if value.as_ref().is_none_or(|value| value.get().len() as u64 <= MAX_JSON_BYTES) => return Ok(value),
        Ok(_) | Err(input::Error::TooLarge) => print::note(&format!("{flag} is larger than the limit of 16 MiB")),
        Err(input::Error::Unusable(message)) => print::note(&message),
    }
    Err(status::USAGE)
}

/// Prints a command's result, or its problem.
pub fn conclude(format: Format, result: Result<(serde_json::Value, String), Problem>) -> u8 {
    match (result, format) {
        (Ok((value, _)), Format::Json) => print::json(&value, status::DONE),
        (Ok((_, text)), Format::Text) => print::result(&text, status::DONE),
        (Err(problem), _) => fail(format, &problem),
    }
}

fn fail(format: Format, problem: &Problem) -> u8 {
    match format {
        Format::Json => print::json(&json!({"ok": false, "error": problem}), status::FAILED),
        Format::Text => (print::hinted(&problem.to_string(), &problem.hint), status::FAILED).1,
    }
}

impl args::Sitting {
    pub fn read_input(&self) -> Result<Option<Box<RawValue>>, u8> {
        json_flag("--input", self.input.as_deref())
    }

    pub fn read_served_input(&self) -> Result<Option<Box<RawValue>>, u8> {
        if self.input.as_ref().is_some_and(|input| input == "-") {
            print::note("stdin carries the requests. Give --input as JSON or as @FILE.");
            return Err(status::USAGE);
        }
        self.read_input()
    }

    pub fn options(
        &self,
        plan: &Path,
        input: Option<Box<RawValue>>,
        show_stderr: bool,
        diagnostics: Option<&Path>,
        caller: Caller,
    ) -> Result<Options, Problem> {
        let here = working_directory()?;
        let absolute = |path: &Option<PathBuf>| path.as_ref().map(|path| here.join(path));
        let file = diagnostics.map(Diagnostics::open).transpose()?;
        Ok(Options {
            plan: here.join(plan),
            checkpoint: absolute(&self.human_checkpoint_out),
            input,
            resume: self.resume.clone().map(|id| id.map_or(Resume::Latest, Resume::Id)),
            signing_key: absolute(&self.signing_key),
            allows_unconfined: self.allow_unconfined,
            call: CallOptions { show_stderr },
            protected: diagnostics.iter().map(|path| here.join(path)).collect(),
            caller,
            explainer: None,
            fence: None,
            observer: file.map(|file| Arc::new(move |outcome: &_| file.record(outcome)) as Observer),
        })
    }
}

pub fn run(args: args::Run) -> u8 {
    let input = match args.sitting.read_input() {
        Ok(input) => input,
        Err(status) => return status,
    };
    let attempt = async {
        let diagnostics = args.handler_diagnostics.as_deref();
        let options = args.sitting.options(&args.run_plan, input, args.show_stderr, diagnostics, Caller::Entry)?;
        let explainer = args.explain.then(working_directory).transpose()?.map(crate::explain::observer);
        Ok::<_, Problem>(match touba_runs::start(Options { explainer, ..options }).await {
            Ok(run) => run.carry_out(&mut signals::cancelling()?).await,
            Err(report) => *report,
        })
    };
    let report = block_on(attempt).flatten().unwrap_or_else(Report::refused);
    match args.output.format {
        Format::Json => print::json(&report, exit_status(&report)),
        Format::Text => {
            explain(&report);
            let value = report.value.as_ref().map(|value| format!("\n{}", print::visible_json(value.get())));
            print::result(&(headline(&report) + &value.unwrap_or_default()), exit_status(&report))
        }
    }
}

pub fn exit_status(report: &Report) -> u8 {
    match report.status {
        Status::Completed | Status::Admitted => status::DONE,
        Status::PendingApproval => status::PENDING,
        Status::Refused => status::REFUSED,
        Status::Failed if report.reason == Some(BudgetCode::Time.into()) => status::TIMED_OUT,
        Status::Failed => status::FAILED,
    }
}

fn headline(report: &Report) -> String {
    let status = json!(report.status).as_str().unwrap_or_default().replace('_', " ");
    match &report.run_id {
        Some(id) => format!(
            "{status}: run {}, {} steps, {} ms",
            touba_base::text::printable(id),
            report.usage.steps,
            report.usage.run_ms
        ),
        None => status,
    }
}

/// Says on stderr why a run is as it is.
pub fn explain(report: &Report) {
    report.notes.iter().for_each(|note| print::note(note));
    if let (Some(reason), Some(message), Some(hint)) = (&report.reason, &report.message, &report.hint) {
        print::hinted(&format!("{reason}: {message}"), hint);
    } else if let Some(error) = &report.error {
        let class = error.class.as_ref().or(error.reported.as_ref()).map(|class| format!(": {class}"));
        let place = error.position.as_ref().map(|position| format!(" at {}:{}", position.file, position.line));
        print::note(&format!("{}{}{}", error.code, class.unwrap_or_default(), place.unwrap_or_default()));
    }
}
