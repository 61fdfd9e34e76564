//! `touba run`, and what the commands around it share.

pub mod args;
pub mod decide;
pub mod project;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;
use serde_json::value::RawValue;
use touba_base::{BudgetCode, Problem};
use touba_engine::CallOptions;
use touba_records::RunStatus;
use touba_runs::{Caller, OutcomeObserver, Resume, RunOptions, RunReport};

use self::args::{PlannedRunArgs, RunArgs};
use crate::diagnostics::Diagnostics;
use crate::input::json_flag;
use crate::print::{self, Format, UsageError};
use crate::process::{block_on, working_directory};
use crate::{signals, status};

impl PlannedRunArgs {
    /// The run's input, if one is given.
    pub fn read_input(&self) -> Result<Option<Box<RawValue>>, UsageError> {
        json_flag("--input", self.input.as_deref())
    }

    /// The run's input for a server, which needs stdin for itself.
    pub fn read_served_input(&self) -> Result<Option<Box<RawValue>>, UsageError> {
        if self.input.as_ref().is_some_and(|input| input == "-") {
            return Err(UsageError("stdin carries the requests. Give --input as JSON or as @FILE.".into()));
        }
        self.read_input()
    }

    /// The options with which to start the run. This opens the diagnostics file.
    pub fn options(
        &self,
        plan: &Path,
        input: Option<Box<RawValue>>,
        call: CallOptions,
        diagnostics: Option<&Path>,
        caller: Caller,
    ) -> Result<RunOptions, Problem> {
        let here = working_directory()?;
        let absolute = |path: &Option<PathBuf>| path.as_ref().map(|path| here.join(path));
        let file = diagnostics.map(Diagnostics::open).transpose()?;
        Ok(RunOptions {
            checked_head: None,
            plan: here.join(plan),
            checkpoint: absolute(&self.human_checkpoint_out),
            input,
            resume: self.resume.clone().map(|id| id.map_or(Resume::Latest, Resume::Id)),
            signing_key: absolute(&self.signing_key),
            allows_unconfined: self.allow_unconfined,
            call,
            protected: diagnostics.iter().map(|path| here.join(path)).collect(),
            caller,
            explainer: None,
            fence: None,
            observer: Some(observer_with(file)),
        })
    }
}

pub fn run(args: RunArgs) -> u8 {
    let input = match args.run.read_input() {
        Ok(input) => input,
        Err(error) => return error.report(),
    };
    let report = block_on(carry_out(&args, input)).flatten().unwrap_or_else(RunReport::refused);
    if args.output.format == Format::Json {
        return print::json(&report, exit_status(&report));
    }
    let status = explain(&report);
    let mut text = headline(&report);
    if let Some(value) = &report.value {
        text += &format!("\n{}", print::visible_json(value.get()));
    }
    print::result(&text, status)
}

async fn carry_out(args: &RunArgs, input: Option<Box<RawValue>>) -> Result<RunReport, Problem> {
    let call = CallOptions { show_stderr: args.show_stderr, timeout: None };
    let diagnostics = args.handler_diagnostics.as_deref();
    let mut options = args.run.options(&args.run_plan, input, call, diagnostics, Caller::Entry)?;
    if args.explain {
        options.explainer = Some(crate::explain::Explanation::new(working_directory()?).observer());
    }
    match touba_runs::start(options).await {
        Ok(run) => Ok(run.carry_out(&mut signals::cancelling()?).await),
        Err(report) => Ok(*report),
    }
}

fn exit_status(report: &RunReport) -> u8 {
    match report.status {
        RunStatus::Completed | RunStatus::Admitted => status::DONE,
        RunStatus::PendingApproval => status::PENDING,
        RunStatus::Refused => status::REFUSED,
        RunStatus::Failed if report.reason == Some(BudgetCode::Time.into()) => status::TIMED_OUT,
        RunStatus::Failed => status::FAILED,
    }
}

/// The run's status and what it has used, on one line.
fn headline(report: &RunReport) -> String {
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

/// Says on stderr why a run is as it is, and returns the exit status that goes with that.
pub fn explain(report: &RunReport) -> u8 {
    print::notes(&report.notes);
    if let (Some(reason), Some(message), Some(hint)) = (&report.reason, &report.message, &report.hint) {
        print::hinted(&format!("{reason}: {message}"), hint);
    } else if let Some(error) = &report.error {
        let class = error.class.as_ref().or(error.reported.as_ref()).map(|class| format!(": {class}"));
        let place = error.position.as_ref().map(|position| format!(" at {}:{}", position.file, position.line));
        print::note(&format!("{}{}{}", error.code, class.unwrap_or_default(), place.unwrap_or_default()));
    }
    exit_status(report)
}

/// Records each failure in the diagnostics file. Its detail is for the operator alone, since a journal holds no text.
fn observer_with(diagnostics: Option<Diagnostics>) -> OutcomeObserver {
    Arc::new(move |outcome| {
        if let Some(file) = &diagnostics {
            file.record(outcome);
        }
        if let Some(touba_engine::OutcomeError::Failed(failure)) = &outcome.error
            && failure.detail.is_some()
        {
            crate::run::print_failure(failure, None);
        }
    })
}
