//! Runs a command in a sandbox on the workspace, under the settings' policy and the guard.

mod denials;
pub(crate) mod programs;
pub(crate) mod variables;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use touba_base::{Code, FailureCode, RefusalCode, Result};
use touba_engine::{DenialLog, Engine, ExecOutcome, Input, OutcomeError, Recorder, SandboxSpec};
use touba_policies::{Bounds, Grant};
use touba_resolve::{Agent, Request, Target};
use touba_workspace::ToolEnd;

use self::programs::WorkspacePrograms;
use crate::paths::RUN_RECORDS;
use crate::settings::{Gate, WorkspaceMode};
use crate::tasks::{blocking, interrupts_of};
use crate::toolbox::Toolbox;

/// About so many guarded paths, with the directories above them, use up the mounts of a sandbox.
const MANY_GUARDED: usize = 100;
/// These start no other program, so they get no children, and no toolchain is prepared for them.
const UTILITIES: [&str; 15] =
    ["ls", "grep", "rg", "mv", "rm", "cp", "mkdir", "rmdir", "touch", "cat", "head", "tail", "wc", "echo", "gofmt"];

const ASK_FOR_DENIALS: &str = "If the sandbox may be the cause, call again with `explain`: true to see what it denies.";

/// A command that has been checked, and is ready to run.
#[derive(Default)]
pub(crate) struct Launch {
    pub command: String,
    pub args: Vec<String>,
    /// Where it starts. The default is the workspace itself.
    pub directory: Option<PathBuf>,
    pub variables: BTreeMap<String, String>,
    pub stdin: String,
    /// The settings' maximum still applies.
    pub timeout: Duration,
    /// Whether the user has defined it.
    pub is_a_gate: bool,
    /// Whether the result is to list what the sandbox denied.
    pub explains: bool,
}

/// How a command ended.
#[derive(Serialize, JsonSchema)]
pub(crate) struct CommandResult {
    #[serde(flatten)]
    pub outcome: ExecOutcome,
    /// With `explain`, what the sandbox denied. If it is empty, a failure has another cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Vec<String>", default)]
    denied: Option<Vec<String>>,
    /// What to try after a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", default)]
    hint: Option<&'static str>,
}

impl From<ExecOutcome> for CommandResult {
    fn from(outcome: ExecOutcome) -> Self {
        Self { outcome, denied: None, hint: None }
    }
}

impl Toolbox {
    /// Waits for a turn, and runs a command. A refusal of its sandbox is part of the outcome.
    pub(crate) async fn run_command(
        self: &Arc<Self>,
        launch: Launch,
        cancel: &CancellationToken,
        end: &mut ToolEnd,
    ) -> Result<CommandResult> {
        let turn = cancel.run_until_cancelled(self.turns.acquire()).await;
        if turn.is_none() || cancel.is_cancelled() {
            end.error = Some(FailureCode::Cancelled.into());
            return Ok(ExecOutcome::unstarted(FailureCode::Cancelled).into());
        }
        let this = self.clone();
        let mut request = self.request(&launch);
        let log = launch.explains.then(DenialLog::default);
        let engine = if self.is_offline(&launch) { self.engine.clone() } else { self.asking_engine() };
        let engine = engine.observed_by(log.as_ref().map(DenialLog::observer));
        let resolver = engine.clone();
        let (running, spec) = blocking(move || {
            this.workspace.paths.check_unmoved()?;
            let mut running = None;
            if this.settings.mode == WorkspaceMode::Restricted {
                let guarded = this.guard.begin(&this.workspace.records, Bounds::of(&request.policy).timeout)?;
                request.guarded.extend(guarded.to_protect());
                running = Some(guarded);
            }
            Ok((running, resolver.resolve(&request)))
        })
        .await?;
        let warnings = match &spec {
            Ok(spec) => spec.view.warnings.clone(),
            // Only the operator can cure this.
            Err(refusal) if refusal.code == RefusalCode::UnsupportedPolicy => {
                vec![format!("a command was refused: {}. {}", refusal.message, refusal.hint)]
            }
            Err(_) => Vec::new(),
        };
        for warning in self.warnings.admit(&warnings) {
            self.workspace.note(warning.to_owned());
        }
        let (mut outcome, recorder) = match exec(&engine, spec, launch.stdin.as_bytes(), cancel).await {
            Ok((outcome, recorder)) => (outcome, Some(recorder)),
            Err(error) => (error.into(), None),
        };
        if let Some(running) = running {
            if let Some(OutcomeError::Refused(refusal)) = &mut outcome.error
                && refusal.code == RefusalCode::UnsupportedPolicy
                && running.to_protect().count() > MANY_GUARDED
            {
                refusal.hint =
                    "The workspace has too many repositories to guard. Ask the user for a narrower one.".into();
            }
            let this = self.clone();
            outcome.set_aside.extend(blocking(move || this.guard.end(&this.workspace.records, running)).await?);
        }
        // This comes after the sweep, so that what was set aside is recorded under its new name.
        if let Some(recorder) = recorder {
            outcome.changes = recorder.end().await;
            end.changes.extend(outcome.changes.as_ref().and_then(|changes| changes.id.clone()));
        }
        self.workspace.report_set_aside(&mut outcome.set_aside, end);
        end.mechanism = outcome.confinement.map(|it| it.mechanism.into()).or(end.mechanism.take());
        end.unguarded |= outcome.confinement.is_some_and(|it| it.unguarded);
        // Of several gates, the journal keeps the first that failed.
        if end.error.is_none() {
            end.error = outcome.error.as_ref().map(code_of);
        }
        let has_failed = matches!(outcome.error, Some(OutcomeError::Failed(_)));
        let mut result = CommandResult::from(outcome);
        match log {
            Some(log) => result.denied = Some(denials::lines(&log.take(has_failed))),
            None if has_failed => result.hint = Some(ASK_FOR_DENIALS),
            None => {}
        }
        Ok(result)
    }

    fn is_offline(&self, launch: &Launch) -> bool {
        self.settings.tests_are_offline && self.settings.gates.values().any(|gate| is_run_by(gate, launch))
    }

    /// Makes what the engine is asked for: the settings' policy, with the workspace added as the mode allows.
    fn request(&self, launch: &Launch) -> Request {
        let settings = &self.settings;
        let root = &self.workspace.paths.root;
        let mut policy = settings.policy.clone();
        if self.is_offline(launch) {
            policy.go_offline();
        }
        let is_utility = UTILITIES.contains(&launch.command.as_str());
        policy.grant(Grant::FilesystemRead);
        policy.grant(Grant::FilesystemWrite);
        if is_utility {
            policy.sandbox.published_ports.clear();
        } else {
            policy.grant(Grant::Process);
        }
        policy.timeout_ms = Some((launch.timeout.min(settings.max_timeout).as_millis() as u64).max(1));

        let sandbox = &mut policy.sandbox;
        sandbox.limits.max_output_bytes = Some(settings.output_bytes);
        sandbox.read_paths.push(root.clone());
        let home = sandbox.state_dir.get_or_insert_with(|| self.workspace.records.home.clone());
        let mut variables = launch.variables.clone();
        match settings.mode {
            WorkspaceMode::Restricted => sandbox.write_paths.push(root.clone()),
            WorkspaceMode::ReadOnly | WorkspaceMode::Propose => {
                variables = variables::building_in(home).into_iter().chain(variables).collect()
            }
        }
        sandbox.env = variables.into_iter().chain(std::mem::take(&mut sandbox.env)).collect();

        let programs = WorkspacePrograms::find(settings);
        let projects_own = programs.of_the_project(&launch.command, launch.is_a_gate);
        let mut agent =
            Agent { workspace: root.clone(), runs_the_projects_own: projects_own.is_some(), ..Agent::default() };
        if !is_utility {
            agent.companions = settings.commands.iter().map(Into::into).collect();
            agent.project_directories = programs.for_the_path(projects_own.is_some());
        }
        let program = projects_own.map_or_else(|| launch.command.clone().into(), OsString::from);
        let words = [program].into_iter().chain(launch.args.iter().map(OsString::from)).collect();
        Request {
            directory: launch.directory.clone(),
            protected: self.config.iter().cloned().collect(),
            hidden: vec![root.join(RUN_RECORDS)],
            agent: Some(agent),
            ..Request::new(policy, Target::Program(words), root.clone())
        }
    }
}

/// Runs a command, and gives its recording, which is still to be ended. An error means that none was begun.
async fn exec(
    engine: &Engine,
    spec: Result<Arc<SandboxSpec>>,
    stdin: &[u8],
    cancel: &CancellationToken,
) -> Result<(ExecOutcome, Recorder), OutcomeError> {
    let spec = spec.map_err(OutcomeError::Refused)?;
    let mut interrupts = interrupts_of(cancel);
    let recorder = Recorder::begin(&spec, &mut interrupts).await?;
    let outcome = engine.exec_recorded(&recorder, &spec, Input::Bytes(stdin), &mut interrupts).await;
    Ok((outcome.unwrap_or_else(ExecOutcome::from), recorder))
}

fn code_of(error: &OutcomeError) -> Code {
    match error {
        OutcomeError::Refused(refusal) => refusal.code.clone(),
        OutcomeError::Failed(failure) => failure.code.into(),
    }
}

/// Says whether a command is a gate's: the same program, with the gate's subcommand or script anywhere among the
/// arguments. So a filter or an option is no way around it, while `cargo fetch` is not `cargo test`.
fn is_run_by(gate: &Gate, launch: &Launch) -> bool {
    fn last_name(word: &str) -> &str {
        word.rsplit('/').find(|name| !name.is_empty()).unwrap_or(word)
    }
    let program = last_name(&gate.command);
    let spelt_out = |word| match (program, word) {
        ("cargo" | "npm" | "pnpm", "t" | "tst") => "test",
        ("cargo", "b") => "build",
        ("cargo", "c") => "check",
        ("cargo", "r") => "run",
        _ => last_name(word),
    };
    let only_leads_on =
        |word: &str| ["npm", "pnpm"].contains(&program) && ["run", "run-script", "exec"].contains(&word);
    let verb = gate.args.iter().find(|word| !word.starts_with(['-', '+']) && !only_leads_on(word));
    program == last_name(&launch.command)
        && verb.is_none_or(|verb| launch.args.iter().any(|word| spelt_out(word) == spelt_out(verb)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gates_command_is_known_under_its_short_names_and_another_script_is_not() {
        for (gate, call, expected) in [
            ("cargo test", "cargo +stable -q t name", true),
            ("cargo test", "cargo fetch", false),
            ("npm run test", "npm t", true),
            ("npm run test", "npm run fetch", false),
            ("go test ./...", "/usr/bin/go test ./one", true),
            ("make", "make anything", true),
        ] {
            let [mut gate, mut call] = [gate, call].map(|line| line.split(' ').map(String::from).collect::<Vec<_>>());
            let launch = Launch { command: call.remove(0), args: call, ..Launch::default() };
            assert_eq!(
                is_run_by(&Gate { command: gate.remove(0), args: gate, timeout_seconds: None }, &launch),
                expected
            );
        }
    }
}
