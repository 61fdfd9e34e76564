//! `execute_process`: runs one of the allowed programs in a sandbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use touba_base::{Result, ToolCode};
use touba_engine::OutcomeError;
use touba_policies::Bounds;
use touba_workspace::ToolEnd;

use crate::commands::programs::WorkspacePrograms;
use crate::commands::{CommandResult, Launch, variables};
use crate::paths::unusable;
use crate::quoted;
use crate::settings::{ToolSettings, WorkspaceMode};
use crate::tool::{Effect, Runner, Tool, parse, schemas, to_json};
use crate::toolbox::Toolbox;

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) const TOOL: Tool = Tool {
    name: "execute_process",
    subject: Some("command"),
    effect: Effect::RunsCommands { has_network: ToolSettings::commands_have_network },
    describe,
    schemas: schemas::<ExecuteProcess, CommandResult>,
    run: Runner::Async(|toolbox, input, deadline, end| {
        Box::pin(async move { run(toolbox, parse(input)?, &deadline.cancel, end).await.map(to_json) })
    }),
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExecuteProcess {
    /// One of the allowed programs, exactly as listed and without arguments.
    command: String,
    /// One string for each argument. No shell reads them: there is no quoting, glob, pipe or redirection.
    args: Option<Vec<String>>,
    /// A directory in the workspace. The default is the workspace itself.
    cwd: Option<String>,
    /// More variables. PATH, HOME and those of loaders and proxies cannot be set.
    env: Option<BTreeMap<String, String>>,
    /// Text for the program's standard input, which is otherwise empty.
    stdin: Option<String>,
    /// The default is 30. More than the workspace's maximum means that maximum.
    #[schemars(extend("exclusiveMinimum" = 0))]
    timeout_seconds: Option<f64>,
    /// List in `denied` what the sandbox denies. The command is slower.
    explain: Option<bool>,
}

fn describe(settings: &ToolSettings) -> String {
    let files = match settings.mode {
        WorkspaceMode::Restricted => "may read and write the workspace",
        WorkspaceMode::ReadOnly | WorkspaceMode::Propose => {
            "may read the workspace, and writes only to its own HOME and TMPDIR"
        }
    };
    let has_network = settings.commands_have_network();
    let network = if has_network { "may use the network" } else { "has no network" };
    let gates = if has_network && !settings.gates_have_network() { " A gate's command has no network." } else { "" };
    format!(
        "Runs one program in a sandbox, with no shell, and gives its exit code and output. Allowed: {allowed}. It \
         {files}, and {network}. It is stopped after {usual} s, or `timeout_seconds` up to {most}, and nothing keeps \
         running afterwards. Past {bytes} bytes, the middle of a stream is cut. `changes` lists what it did to the files, which only \
         the user can undo. Git's hooks and config, the settings \
         of hook managers, agents and editors, and Touba's own are read-only. A new one is refused, or renamed and \
         listed in `set_aside`. If git then shows such a file as changed or deleted, do not commit that: tell the \
         user.{gates}",
        allowed = WorkspacePrograms::find(settings).describe(),
        usual = DEFAULT_TIMEOUT.min(settings.max_timeout).as_secs(),
        most = settings.max_timeout.as_secs(),
        bytes = settings.output_bytes,
    )
}

async fn run(
    toolbox: &Arc<Toolbox>,
    input: ExecuteProcess,
    cancel: &CancellationToken,
    end: &mut ToolEnd,
) -> Result<CommandResult> {
    let launch = checked(toolbox, input)?;
    let result = toolbox.run_command(launch, cancel, end).await?;
    match result.outcome.error {
        Some(OutcomeError::Refused(refusal)) if refusal.program_missing => {
            Err(refusal.with_hint("It is allowed, but not installed. Tell the user."))
        }
        Some(OutcomeError::Refused(refusal)) => Err(refusal),
        _ => Ok(result),
    }
}

/// Checks a model's input against the settings.
fn checked(toolbox: &Toolbox, input: ExecuteProcess) -> Result<Launch> {
    let settings = &toolbox.settings;
    let programs = WorkspacePrograms::find(settings);
    if !programs.allows(&input.command) {
        let hint = match &settings.commands[..] {
            [] => "This workspace allows no command.".into(),
            _ => format!("Give one of these as `command`, and its arguments in `args`: {}.", programs.describe()),
        };
        return Err(ToolCode::CommandNotAllowed.because(format!("{} is not allowed", quoted(&input.command)), hint));
    }
    let variables = input.env.unwrap_or_default();
    variables::check(&variables, &settings.policy)?;
    let timeout = timeout_of(input.timeout_seconds)?;

    let args = input.args.unwrap_or_default();
    let stdin = input.stdin.unwrap_or_default();
    let words = args.iter().chain(variables.keys()).chain(variables.values());
    let size = words.map(|word| word.len() + 1).sum::<usize>() + stdin.len();
    let limit = Bounds::of(&settings.policy).payload_bytes;
    if size as u64 > limit {
        let message = format!("`args`, `env` and `stdin` together are over the limit of {limit} bytes");
        return Err(ToolCode::InputInvalid.because(message, "Write the data to a file first."));
    }

    let paths = &toolbox.workspace.paths;
    let (directory, stat) = paths.locate_existing(input.cwd.as_deref().unwrap_or("."))?;
    if !stat.is_dir() {
        return Err(unusable(&directory, &Errno::ENOTDIR.into()));
    }
    Ok(Launch {
        command: input.command,
        args,
        directory: Some(paths.root.join(directory)),
        variables,
        stdin,
        timeout,
        is_a_gate: false,
        explains: input.explain.unwrap_or_default(),
    })
}

pub(super) fn timeout_of(seconds: Option<f64>) -> Result<Duration> {
    match seconds {
        None => Ok(DEFAULT_TIMEOUT),
        Some(seconds) if seconds > 0.0 => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        Some(_) => Err(ToolCode::InputInvalid.because("`timeout_seconds` is not above 0", "Leave it out.")),
    }
}
