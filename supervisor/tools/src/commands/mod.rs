//! `execute_process` and `gate_eval`. The comments on fields are what a model reads.

mod guard;
mod repositories;
mod variables;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use nix::errno::Errno;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use touba_base::{Code, FailureCode, Problem, RefusalCode, Result, ToolCode};
use touba_engine::{Error, ExecOutcome, Input};
use touba_policies::{Agent, Bounds, Grant, Request, Target};
use touba_workspace::ToolEnd;

use crate::settings::{Gate, Mode};
use crate::toolbox::{Toolbox, interrupts_of};
use crate::workspace::{RUN_RECORDS, unusable};
use crate::{blocking, quoted};

pub(crate) use self::guard::Guard;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// With the directories above them, about so many use up the mounts of a sandbox.
const MANY_GUARDED: usize = 100;
/// These start no other program, so they get no children, and no toolchain is prepared for them.
const UTILITIES: [&str; 14] =
    ["ls", "grep", "mv", "rm", "cp", "mkdir", "rmdir", "touch", "cat", "head", "tail", "wc", "echo", "gofmt"];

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
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct GateEval {
    /// The name of one gate. Without it, all are run.
    gate: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Verdicts {
    /// Every gate that was asked for has passed.
    passed: bool,
    gates: Vec<Verdict>,
}

#[derive(Serialize, JsonSchema)]
struct Verdict {
    name: String,
    /// Its command exited with status 0.
    passed: bool,
    #[serde(flatten)]
    outcome: ExecOutcome,
}

#[derive(Default)]
struct Launch {
    command: String,
    args: Vec<String>,
    directory: Option<PathBuf>,
    variables: BTreeMap<String, String>,
    stdin: String,
    timeout: Duration,
}

impl Toolbox {
    pub(crate) async fn execute_process(
        self: &Arc<Self>,
        input: ExecuteProcess,
        cancel: &CancellationToken,
        end: &mut ToolEnd,
    ) -> Result<ExecOutcome> {
        let outcome = self.run(self.check(input)?, cancel, end).await?;
        match outcome.error {
            Some(Error::Refused(refusal)) if refusal.program_missing => {
                Err(Problem { hint: "It is allowed, but not installed. Tell the user.".into(), ..refusal })
            }
            Some(Error::Refused(refusal)) => Err(refusal),
            _ => Ok(outcome),
        }
    }

    pub(crate) async fn gate_eval(
        self: &Arc<Self>,
        input: GateEval,
        cancel: &CancellationToken,
        end: &mut ToolEnd,
    ) -> Result<Verdicts> {
        let all = &self.settings.gates;
        let mut gates = Vec::new();
        for (name, gate) in all.iter().filter(|(name, _)| input.gate.as_ref().is_none_or(|asked| asked == *name)) {
            let timeout = gate.timeout_seconds.map_or(Duration::MAX, Duration::from_secs);
            let launch =
                Launch { command: gate.command.clone(), args: gate.args.clone(), timeout, ..Launch::default() };
            let outcome = match gate.command.as_str() {
                "" => crate::settings::private_gate().into(),
                _ => self.run(launch, cancel, end).await?,
            };
            gates.push(Verdict { name: name.clone(), passed: outcome.ok, outcome });
        }
        match input.gate {
            _ if all.is_empty() => Err(ToolCode::GateUnknown.because(
                "the workspace has no gates",
                "Run the tests with execute_process. Only the user can define a gate, under `harness.gates`.",
            )),
            Some(name) if gates.is_empty() => {
                let hint = format!("The gates are: {}.", self.gate_names());
                Err(ToolCode::GateUnknown.because(format!("there is no gate {}", quoted(name)), hint))
            }
            _ => Ok(Verdicts { passed: gates.iter().all(|gate| gate.passed), gates }),
        }
    }

    pub(crate) fn gate_names(&self) -> String {
        self.gates().collect::<Vec<_>>().join(", ")
    }

    fn check(&self, input: ExecuteProcess) -> Result<Launch> {
        let settings = &self.settings;
        if !settings.commands.contains(&input.command) {
            let hint = match &settings.commands[..] {
                [] => "This workspace allows no command.".into(),
                all => format!("Give one of these as `command`, and its arguments in `args`: {}.", all.join(", ")),
            };
            return Err(ToolCode::CommandNotAllowed.because(format!("{} is not allowed", quoted(&input.command)), hint));
        }
        let variables = input.env.unwrap_or_default();
        variables::check(&variables, &settings.policy)?;
        let timeout = match input.timeout_seconds {
            None => DEFAULT_TIMEOUT,
            Some(seconds) if seconds > 0.0 => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
            Some(_) => return Err(ToolCode::InputInvalid.because("`timeout_seconds` is not above 0", "Leave it out.")),
        };
        let (args, stdin) = (input.args.unwrap_or_default(), input.stdin.unwrap_or_default());
        let words = args.iter().chain(variables.iter().flat_map(|(name, value)| [name, value]));
        let limit = Bounds::of(&settings.policy).payload_bytes;
        if (words.map(|word| word.len() + 1).sum::<usize>() + stdin.len()) as u64 > limit {
            let message = format!("`args`, `env` and `stdin` together are over the limit of {limit} bytes");
            return Err(ToolCode::InputInvalid.because(message, "Write the data to a file first."));
        }
        let directory = match self.desk.workspace.locate_existing(input.cwd.as_deref().unwrap_or("."))? {
            (path, stat) if stat.is_dir() => Some(self.desk.workspace.root.join(path)),
            (path, _) => return Err(unusable(&path, &Errno::ENOTDIR.into())),
        };
        Ok(Launch { command: input.command, args, directory, variables, stdin, timeout })
    }

    async fn run(
        self: &Arc<Self>,
        launch: Launch,
        cancel: &CancellationToken,
        end: &mut ToolEnd,
    ) -> Result<ExecOutcome> {
        let Some(_turn) = cancel.run_until_cancelled(self.turns.acquire()).await.filter(|_| !cancel.is_cancelled())
        else {
            end.error = Some(FailureCode::Cancelled.into());
            return Ok(ExecOutcome::unstarted(FailureCode::Cancelled));
        };
        let (this, mut request) = (self.clone(), self.request(&launch));
        let (running, resolved) = blocking(move || {
            this.desk.workspace.check_unmoved()?;
            let running = (this.settings.mode == Mode::Restricted)
                .then(|| this.guard.begin(&this.desk.records, Bounds::of(&request.policy).timeout))
                .transpose()?;
            request.protected.extend(running.iter().flat_map(|running| running.to_protect()));
            Ok((running, this.engine.resolve(&request)))
        })
        .await?;
        for warning in resolved.iter().flat_map(|resolved| &resolved.warnings) {
            if self.warnings.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.clone()) {
                self.desk.note(warning.clone());
            }
        }
        let (stdin, mut interrupts) = (Input::Bytes(launch.stdin.as_bytes()), interrupts_of(cancel));
        let outcome = async { self.engine.exec_captured(&resolved?, stdin, &mut interrupts).await };
        let mut outcome = outcome.await.unwrap_or_else(ExecOutcome::from);

        if let Some(running) = running {
            if let Some(Error::Refused(refusal)) = &mut outcome.error
                && refusal.code == RefusalCode::UnsupportedPolicy
                && running.to_protect().count() > MANY_GUARDED
            {
                refusal.hint =
                    "The workspace has too many repositories to guard. Ask the user for a narrower one.".into();
            }
            let this = self.clone();
            outcome.set_aside.extend(blocking(move || this.guard.end(&this.desk.records, running)).await?);
        }
        self.desk.report_set_aside(&mut outcome.set_aside, end);
        end.error = end.error.take().or(outcome.error.as_ref().map(code_of));
        Ok(outcome)
    }

    fn request(&self, launch: &Launch) -> Request {
        let (settings, root) = (&self.settings, &self.desk.workspace.root);
        let mut policy = settings.policy.clone();
        if settings.tests_are_offline && settings.gates.values().any(|gate| is_run_by(gate, launch)) {
            policy.go_offline();
        }
        let is_utility = UTILITIES.contains(&launch.command.as_str());
        [Grant::FilesystemRead, Grant::FilesystemWrite].into_iter().for_each(|grant| policy.grant(grant));
        if !is_utility {
            policy.grant(Grant::Process);
        }
        policy.timeout_ms = Some((launch.timeout.min(settings.max_timeout).as_millis() as u64).max(1));

        let sandbox = &mut policy.sandbox;
        sandbox.limits.max_output_bytes = Some(settings.output_bytes);
        sandbox.read_paths.push(root.clone());
        let home = sandbox.state_dir.get_or_insert_with(|| self.desk.records.home.clone());
        let mut variables = launch.variables.clone();
        match settings.mode {
            Mode::Restricted => sandbox.write_paths.push(root.clone()),
            Mode::ReadOnly | Mode::Propose => {
                variables = variables::building_in(home).into_iter().chain(variables).collect()
            }
        }
        sandbox.env = variables.into_iter().chain(std::mem::take(&mut sandbox.env)).collect();

        let companions = settings.commands.iter().filter(|_| !is_utility).map(Into::into).collect();
        let words = [&launch.command].into_iter().chain(&launch.args).map(OsString::from).collect();
        Request {
            directory: launch.directory.clone(),
            protected: self.config.iter().cloned().collect(),
            hidden: vec![root.join(RUN_RECORDS)],
            agent: Some(Agent { workspace: root.clone(), companions }),
            ..Request::new(policy, Target::Program(words), root.clone())
        }
    }
}

fn code_of(error: &Error) -> Code {
    match error {
        Error::Refused(refusal) => refusal.code.clone(),
        Error::Failed(failure) => failure.code.into(),
    }
}

/// The gate's program, with its subcommand or script anywhere among the arguments. So a filter or an option is no
/// way around it, while `cargo fetch` is not `cargo test`.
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
