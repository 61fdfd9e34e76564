//! `touba tool` and `touba mcp`, and what the commands around them share.

pub mod args;
pub mod journal;
mod planned;
pub mod review;

use std::sync::Arc;

use touba_base::{Code, ToolCode, WorkspaceCode};
use touba_engine::FailureCode;
use touba_records::Problem;
use touba_tools::mcp::{self, Offer, WorkspaceOffer};
use touba_tools::{CancellationToken, Desk, Restrictions, ToolOutcome, Toolbox};

use crate::policy_args::working_directory;
use crate::runs::json_flag;
use crate::{block_on, print, signals, status};

/// Beside the refusals of a launch.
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

impl args::Place {
    fn with_desk<T>(&self, work: impl FnOnce(&Desk) -> Result<T, Problem>) -> Result<T, Problem> {
        self.with_toolbox(&args::Restrictions::default(), |toolbox| work(&toolbox.workspace))
    }

    fn with_toolbox<T>(
        &self,
        args::Restrictions { deny, protect }: &args::Restrictions,
        work: impl FnOnce(&Arc<Toolbox>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let here = working_directory()?;
        let workspace = here.join(self.workspace.clone().unwrap_or_default());
        let config = self.config.as_ref().map(|file| here.join(file));
        let toolbox = Arc::new(Toolbox::open(&workspace, config.as_deref(), &Restrictions { deny, protect })?);
        let tell = || toolbox.workspace.take_notes().iter().for_each(|note| print::note(note));
        tell();
        let result = work(&toolbox);
        toolbox.workspace.close();
        tell();
        result
    }
}

/// Is cancelled by any signal that would end the supervisor. Call this inside the runtime.
fn on_a_signal() -> Result<CancellationToken, Problem> {
    let (mut signals, token) = (signals::cancelling()?, CancellationToken::new());
    let cancel = token.clone();
    tokio::spawn(async move { signals.recv().await.map(|_| cancel.cancel()) });
    Ok(token)
}

pub fn tool(args: args::Tool) -> u8 {
    let input = match json_flag("--input", args.input.as_deref()) {
        Ok(input) => touba_base::json::parse(input.as_ref().map_or("{}", |input| input.get()).as_bytes()),
        Err(status) => return status,
    };
    let outcome = args.place.with_toolbox(&args.restrictions, |toolbox| {
        let input = input.map_err(|error| ToolCode::InputInvalid.because(error.to_string(), "Correct the JSON."))?;
        block_on(async { Ok(toolbox.call(&args.name, input, on_a_signal()?).await) })?
    });
    let outcome =
        outcome.unwrap_or_else(|problem| ToolOutcome { ok: false, value: None, error: Some(problem), duration_ms: 0 });
    let status = match &outcome.error {
        None => status::DONE,
        Some(problem) if problem.is(ToolCode::Unknown) => status::USAGE,
        Some(problem) if problem.code == FailureCode::Timeout => status::TIMED_OUT,
        Some(problem) if matches!(problem.code, Code::Refusal(_)) || REFUSALS.contains(&problem.code) => {
            status::REFUSED
        }
        Some(_) => status::FAILED,
    };
    print::json(&outcome, status)
}

pub fn mcp(args: args::Mcp) -> u8 {
    crate::serve::allow_more_descriptors();
    let served = match &args.run_plan {
        Some(plan) => block_on(planned::serve(plan, &args.sitting)).flatten(),
        None => args.place.with_toolbox(&args.restrictions, |toolbox| {
            block_on(serve(WorkspaceOffer { toolbox: toolbox.clone(), note: print::note }))?
        }),
    };
    served.unwrap_or_else(|problem| (print::hinted(&problem.to_string(), &problem.hint), status::REFUSED).1)
}

async fn serve(offer: impl Offer) -> Result<u8, Problem> {
    Ok(match mcp::serve(offer, on_a_signal()?).await {
        Ok(()) => status::DONE,
        Err(flaw) => (print::note(&flaw), status::FAILED).1,
    })
}
