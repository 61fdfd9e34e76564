//! `touba tool` and `touba mcp`, and what the commands around them share.

pub mod args;
mod planned;
pub mod review;

use std::path::Path;
use std::sync::Arc;

use touba_base::{Code, Problem, ToolCode, WorkspaceCode};
use touba_engine::{CallOptions, FailureCode, Questions};
use touba_runs::Caller;
use touba_tools::mcp::{self, Offer, WorkspaceOffer};
use touba_tools::{CancellationToken, Restrictions, ToolOutcome, Toolbox, Workspace};

use self::args::{McpArgs, RestrictionArgs, ToolArgs, WorkspaceArgs};
use self::planned::BindingOffer;
use crate::ask::{self, TerminalUse};
use crate::input::{empty_object, json_flag};
use crate::process::{self, block_on, working_directory};
use crate::runs::args::PlannedRunArgs;
use crate::{print, runs, signals, status};

/// The codes that mean a refusal, beside those of a launch.
const REFUSALS: [Code; 8] = [
    Code::Tool(ToolCode::CommandNotAllowed),
    Code::Tool(ToolCode::VariableNotAllowed),
    Code::Workspace(WorkspaceCode::Invalid),
    Code::Workspace(WorkspaceCode::PathDenied),
    Code::Workspace(WorkspaceCode::PathOutside),
    Code::Workspace(WorkspaceCode::PathProtected),
    Code::Workspace(WorkspaceCode::ReadOnly),
    Code::Workspace(WorkspaceCode::SettingsInvalid),
];

impl WorkspaceArgs {
    /// Opens the workspace for work that calls no tool.
    fn with_workspace<T>(&self, work: impl FnOnce(&Workspace) -> Result<T, Problem>) -> Result<T, Problem> {
        self.with_toolbox(&RestrictionArgs::default(), |toolbox| work(&toolbox.workspace))
    }

    /// Opens the workspace, does the work and closes it. Notes are printed before and after.
    fn with_toolbox<T>(
        &self,
        RestrictionArgs { deny, protect }: &RestrictionArgs,
        work: impl FnOnce(&Arc<Toolbox>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let here = working_directory()?;
        let workspace = here.join(self.workspace.clone().unwrap_or_default());
        let config = self.config.as_ref().map(|file| here.join(file));
        let toolbox = Arc::new(Toolbox::open(&workspace, config.as_deref(), &Restrictions { deny, protect })?);
        print::notes(toolbox.workspace.take_notes());
        let result = work(&toolbox);
        toolbox.workspace.close();
        print::notes(toolbox.workspace.take_notes());
        result
    }
}

/// A token that any signal cancels which would end the supervisor. Call this inside the runtime.
fn cancelled_by_a_signal() -> Result<CancellationToken, Problem> {
    let mut signals = signals::cancelling()?;
    let token = CancellationToken::new();
    let to_cancel = token.clone();
    tokio::spawn(async move {
        if signals.recv().await.is_some() {
            to_cancel.cancel();
        }
    });
    Ok(token)
}

pub fn tool(args: ToolArgs) -> u8 {
    let input = match json_flag("--input", args.input.as_deref()) {
        Ok(input) => input.unwrap_or_else(empty_object),
        Err(error) => return error.report(),
    };
    let outcome = args.place.with_toolbox(&args.restrictions, |toolbox| {
        let input = touba_base::json::parse(input.get().as_bytes())
            .map_err(|error| ToolCode::InputInvalid.because(error.to_string(), "Correct the JSON."))?;
        block_on(async {
            let outcome = toolbox.call(&args.name, input, cancelled_by_a_signal()?).await;
            toolbox.close_interpreter().await;
            Ok(outcome)
        })?
    });
    let outcome =
        outcome.unwrap_or_else(|problem| ToolOutcome { ok: false, value: None, error: Some(problem), duration_ms: 0 });
    let status = outcome.error.as_ref().map_or(status::DONE, exit_status);
    print::json(&outcome, status)
}

fn exit_status(problem: &Problem) -> u8 {
    if problem.is(ToolCode::Unknown) {
        status::USAGE
    } else if problem.is(FailureCode::Timeout) {
        status::TIMED_OUT
    } else if matches!(problem.code, Code::Refusal(_)) || REFUSALS.contains(&problem.code) {
        status::REFUSED
    } else {
        status::FAILED
    }
}

pub fn mcp(args: McpArgs) -> u8 {
    touba_engine::allow_open_files(process::SERVERS_OPEN_FILES);
    let served = match &args.run_plan {
        Some(plan) => block_on(serve_bindings(plan, &args.run)).flatten(),
        None => args.place.with_toolbox(&args.restrictions, |toolbox| {
            let asking = args.ask_hosts.then(|| begin_asking(toolbox)).transpose()?;
            let status = block_on(async {
                let status = serve(WorkspaceOffer { toolbox: toolbox.clone(), note: print::note }, asking).await;
                toolbox.close_interpreter().await;
                status
            })?;
            let allowed = toolbox.questions.get().map(|questions| questions.allowed()).unwrap_or_default();
            if !allowed.is_empty() {
                let hosts = serde_json::json!(allowed.iter().map(ToString::to_string).collect::<Vec<_>>());
                print::note(&format!(
                    "To allow these hosts without asking, add to the settings' `network_hosts`: {hosts}"
                ));
            }
            status
        }),
    };
    served.unwrap_or_else(|problem| print::problem(&problem, status::REFUSED))
}

fn begin_asking(toolbox: &Toolbox) -> Result<mcp::Asking, Problem> {
    let (questions, received) = Questions::new();
    let (elsewhere, left_over) = tokio::sync::mpsc::unbounded_channel();
    let subject = format!("an agent's command in {}", toolbox.workspace.root().display());
    ask::ask_in_turn(left_over, subject, TerminalUse::WholeScreen)?;
    toolbox.questions.get_or_init(|| questions);
    Ok(mcp::Asking::new(received, elsewhere))
}

/// Admits a run, and offers its tool bindings.
async fn serve_bindings(plan: &Path, args: &PlannedRunArgs) -> Result<u8, Problem> {
    let input = match args.read_served_input() {
        Ok(input) => input,
        Err(error) => return Ok(error.report()),
    };
    let options = args.options(plan, input, CallOptions::default(), None, Caller::Model)?;
    match BindingOffer::admit(options).await {
        Ok(offer) => serve(offer, None).await,
        Err(report) => Ok(runs::explain(&report)),
    }
}

async fn serve(offer: impl Offer, asking: Option<mcp::Asking>) -> Result<u8, Problem> {
    if let Err(cause) = mcp::serve(offer, asking, cancelled_by_a_signal()?).await {
        print::note(&cause);
        return Ok(status::FAILED);
    }
    Ok(status::DONE)
}
