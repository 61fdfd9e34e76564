//! The `harness` settings. The comments on their fields become descriptions in `contracts/harness.schema.json`.

use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use touba_base::files::open_regular;
use touba_base::paths::{is_bare_name, overlap, real_so_far};
use touba_base::{Problem, RefusalCode, Result, WorkspaceCode, text};
use touba_policies::{Bounds, Grant, MAX_TIMEOUT_MS, Policy, Sandbox, document};
use touba_resolve::is_system;

use crate::quoted;

const VERSION: &str = "touba-harness-v1";
/// The files in which a workspace may keep its own settings.
pub(crate) const IN_A_WORKSPACE: [&str; 2] = ["prumo.json", "touba.project.json"];
#[rustfmt::skip]
const DEFAULT_COMMANDS: [&str; 21] = [
    "cargo", "go", "gofmt", "make", "node", "npm", "npx", "pnpm", "yarn", "python3", "python", "uv", "git", "pre-commit",
    "ls", "grep", "rg", "mv", "rm", "cp", "mkdir",
];
const DEFAULT_MAX_SECONDS: u64 = 600;
const MAX_SECONDS: u64 = MAX_TIMEOUT_MS / 1000;
const MAX_OUTPUT_BYTES: u64 = 16 << 20;
const MAX_ENTRIES: usize = 256;

/// A file of settings for the agent tools. Its other keys belong to other programs.
#[derive(Deserialize, JsonSchema)]
pub struct SettingsFile {
    #[serde(default)]
    harness: Harness,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Harness {
    /// The version of this format. Without the key, the present one is meant.
    #[schemars(extend("const" = VERSION))]
    harness_version: Option<String>,
    sandbox: HarnessSandbox,
    /// The commands that `gate_eval` runs, by name and in this order.
    gates: IndexMap<String, Gate>,
    /// More rights and limits for commands. Rights beyond the workspace count only from `--config`.
    policy: Policy,
    /// Offer `run_code`, a Python interpreter that keeps its variables and may read the workspace.
    run_code: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct HarnessSandbox {
    mode: WorkspaceMode,
    /// What `execute_process` may start: names on PATH, or full paths outside the workspace. Without this key, the usual
    /// toolchains and the programs in the project's `.venv/bin` and `node_modules/.bin`.
    allowed_commands: Option<Vec<String>>,
    /// No call takes longer. The default is 600.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    max_timeout_seconds: Option<u64>,
    /// Bounds each stream of a command, a page of a file and a list of symbols. The default is 64 KiB.
    #[schemars(range(min = 1, max = MAX_OUTPUT_BYTES))]
    max_output_bytes: Option<u64>,
    /// A gate's command has no network, whatever the policy grants. The default is true.
    deny_network_for_tests: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Mode")]
pub(crate) enum WorkspaceMode {
    /// Tools and commands write inside the workspace.
    #[default]
    Restricted,
    /// Nothing writes to the workspace.
    ReadOnly,
    /// A file tool's write becomes a proposal, which only a person applies. Commands do not write to the workspace.
    Propose,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Gate {
    /// A name on PATH, or a path from the workspace.
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    /// The default, and the most, is `max_timeout_seconds`.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    pub timeout_seconds: Option<u64>,
}

/// The settings as they apply, checked and with their defaults filled in.
pub(crate) struct ToolSettings {
    /// The real path of the workspace.
    pub root: PathBuf,
    pub mode: WorkspaceMode,
    pub commands: Vec<String>,
    /// Whether the user has left the list of commands to Touba.
    pub has_default_commands: bool,
    pub max_timeout: Duration,
    pub output_bytes: u64,
    pub tests_are_offline: bool,
    pub runs_code: bool,
    pub gates: IndexMap<String, Gate>,
    /// The policy for commands, with absolute paths.
    pub policy: Policy,
    /// What was asked for and not given.
    pub notes: Vec<String>,
}

/// Paths and globs from the command line, which start at the workspace.
#[derive(Default)]
pub struct Restrictions<'a> {
    pub deny: &'a [PathBuf],
    pub protect: &'a [PathBuf],
}

/// The `harness` key of one file, not yet parsed.
struct SettingsSource {
    path: PathBuf,
    text: String,
    /// The person named it, so it was not cloned with the workspace.
    is_chosen: bool,
}

impl ToolSettings {
    /// Reads the settings from `config`, or else from the workspace.
    ///
    /// `is_users` says whether a file in the workspace is one that no running command has planted.
    pub fn load(root: &Path, config: Option<&Path>, is_users: impl Fn(&Path) -> bool) -> Result<Self> {
        let paths = match config {
            Some(file) => vec![file.to_owned()],
            None => IN_A_WORKSPACE.iter().map(|name| root.join(name)).collect(),
        };
        let mut sources = Vec::new();
        for path in paths.iter().filter(|path| config.is_some() || path.symlink_metadata().is_ok() && is_users(path)) {
            sources.extend(SettingsSource::read(path, config.is_some())?);
        }
        match (&sources[..], config) {
            ([source], _) => source.settings(root),
            ([], None) => Ok(Self::of(root, Harness::default(), Vec::new())),
            ([], Some(file)) => Err(invalid(
                format!("{} has no `harness` key", file.display()),
                r#"Write the settings as {"harness": {"sandbox": {…}, "gates": {…}}}."#,
            )),
            _ => Err(invalid(
                format!("both {} have a `harness` key", IN_A_WORKSPACE.join(" and ")),
                "Keep one, or choose with --config.",
            )),
        }
    }

    /// Adds the command line's denied and protected paths.
    pub fn restrict(&mut self, root: &Path, restrictions: &Restrictions) -> Result<()> {
        let mut added = Policy::default();
        added.sandbox.deny_paths = restrictions.deny.into();
        added.sandbox.protect_paths = restrictions.protect.into();
        added.check().map_err(|(_, refusal)| refusal)?;
        self.notes.extend(outside_every_grant(&added.sandbox, &self.policy.sandbox, root));
        for path in restrictions.deny.iter().chain(restrictions.protect).filter(|path| path.is_relative()) {
            let is_a_glob = path.to_string_lossy().contains(['*', '?', '[', '{']);
            if !is_a_glob && root.join(path).symlink_metadata().is_err() {
                let (path, root) = (path.display(), root.display());
                self.notes.push(format!("{path} is denied or protected, but does not exist in the workspace {root}."));
            }
        }
        added.anchor(root);
        self.policy.sandbox.deny_paths.extend(added.sandbox.deny_paths);
        self.policy.sandbox.protect_paths.extend(added.sandbox.protect_paths);
        Ok(())
    }

    /// Says whether `execute_process` can reach beyond this machine's files.
    pub fn commands_have_network(&self) -> bool {
        self.policy.has(Grant::Network) || self.policy.has(Grant::NetworkLocal)
    }

    /// Says whether a gate can reach beyond this machine's files.
    pub fn gates_have_network(&self) -> bool {
        self.commands_have_network() && !self.tests_are_offline
    }

    fn of(root: &Path, Harness { sandbox, gates, policy, run_code, .. }: Harness, notes: Vec<String>) -> Self {
        let timeouts = [sandbox.max_timeout_seconds.map(|seconds| seconds * 1000), policy.timeout_ms];
        let outputs = [sandbox.max_output_bytes, policy.sandbox.limits.max_output_bytes];
        let lowest = |limits: [Option<u64>; 2]| limits.into_iter().flatten().min();
        Self {
            root: root.into(),
            mode: sandbox.mode,
            has_default_commands: sandbox.allowed_commands.is_none(),
            commands: sandbox.allowed_commands.unwrap_or_else(|| DEFAULT_COMMANDS.map(String::from).into()),
            max_timeout: Duration::from_millis(lowest(timeouts).unwrap_or(DEFAULT_MAX_SECONDS * 1000)),
            output_bytes: lowest(outputs).unwrap_or(Bounds::of(&policy).output_bytes).min(MAX_OUTPUT_BYTES),
            tests_are_offline: sandbox.deny_network_for_tests.unwrap_or(true),
            runs_code: run_code,
            gates,
            policy,
            notes,
        }
    }
}

/// Gives a note for each full path that is `asked` to be denied or protected, and that no tool could reach anyway.
fn outside_every_grant(asked: &Sandbox, granted: &Sandbox, root: &Path) -> Vec<String> {
    let grants =
        granted.read_paths.iter().chain(&granted.write_paths).chain(&granted.code_paths).chain(&granted.state_dir);
    let grants: Vec<_> = grants.map(|path| real_so_far(path)).chain([root.into()]).collect();
    let mut notes = Vec::new();
    for (role, paths) in [("denied path", &asked.deny_paths), ("protected path", &asked.protect_paths)] {
        for path in paths.iter().filter(|path| path.is_absolute()) {
            // `**` reaches everything beneath the directory before it.
            let start = real_so_far(&path.iter().take_while(|name| *name != "**").collect::<PathBuf>());
            if !grants.iter().any(|grant| overlap(grant, &start)) {
                notes.push(touba_resolve::outside_every_grant(role, path));
            }
        }
    }
    notes
}

fn invalid(message: String, hint: &str) -> Problem {
    WorkspaceCode::SettingsInvalid.because(message, hint)
}

fn at(path: &Path, (line, refusal): document::LineRefusal) -> Problem {
    invalid(format!("{}:{line}: {}", path.display(), refusal.message), &refusal.hint)
}

impl SettingsSource {
    /// Reads a file, and gives `None` if it has no `harness` key.
    fn read(path: &Path, is_chosen: bool) -> Result<Option<Self>> {
        // A cloned link could lead to any file, of which an error would quote a part.
        let file = if is_chosen { File::open(path) } else { open_regular(path) };
        let whole = file.and_then(|file| text::read(&file)).map_err(|error| {
            let cause = if path.is_symlink() && !is_chosen { "it is a link".into() } else { text::cause(&error) };
            let hint = "Settings are a JSON file in UTF-8 or UTF-16, up to 16 MiB. --config names another.";
            invalid(format!("cannot read the settings {}: {cause}", path.display()), hint)
        })?;
        let text = document::isolate(&whole, "harness").map_err(|flaw| at(path, flaw))?;
        Ok(text.map(|text| Self { path: path.into(), text, is_chosen }))
    }

    fn settings(&self, root: &Path) -> Result<ToolSettings> {
        let SettingsFile { mut harness } =
            document::parse(&self.text, "harness").map_err(|flaw| at(&self.path, flaw))?;
        self.check_numbers(&harness)?;
        self.check_commands(&harness, root)?;
        let mut ignored = Vec::new();
        if !self.is_chosen {
            let (policy, dropped) = harness.policy.within_a_workspace();
            harness.policy = policy;
            ignored.extend(dropped.iter().map(|key| format!("`harness.policy.{key}`")));
            ignored.extend(drop_private_programs(&mut harness));
        }
        let policy = &mut harness.policy;
        policy.check().map_err(|(key, refusal)| self.flaw(&format!("policy.{key}"), refusal.message, &refusal.hint))?;

        // A restriction that started at the wrong directory would silently do nothing, so it starts at both.
        let as_written = policy.sandbox.clone();
        let base = if self.path.is_file() { self.path.parent().unwrap_or(root) } else { root };
        policy.anchor(base);
        if real_so_far(base) != root {
            policy.sandbox.deny_paths.extend(as_written.deny_paths.iter().map(|path| root.join(path)));
            policy.sandbox.protect_paths.extend(as_written.protect_paths.iter().map(|path| root.join(path)));
        }
        let without_effect = outside_every_grant(&as_written, &policy.sandbox, root);
        let mut written = policy.sandbox.write_paths.iter().chain(&policy.sandbox.state_dir).map(|it| real_so_far(it));
        if harness.sandbox.mode != WorkspaceMode::Restricted && written.any(|it| overlap(&it, root)) {
            let message = "the policy lets commands write to the workspace, which this `mode` forbids".into();
            return Err(self.flaw("policy.sandbox", message, "Remove that path, or use the mode `restricted`."));
        }
        let note = |what: String| {
            format!("{}: {what} is ignored. Rights beyond the workspace count only from --config.", self.path.display())
        };
        Ok(ToolSettings::of(root, harness, ignored.into_iter().map(note).chain(without_effect).collect()))
    }

    fn flaw(&self, key: &str, message: String, hint: &str) -> Problem {
        let line = document::line_of(&self.text, ["harness"].into_iter().chain(key.split('.')));
        invalid(format!("{}:{line}: {message}", self.path.display()), hint)
    }

    fn check_numbers(&self, Harness { harness_version, sandbox, gates, .. }: &Harness) -> Result<()> {
        if harness_version.as_ref().is_some_and(|version| version != VERSION) {
            let message = format!("this Touba reads only the `harness_version` {VERSION}");
            return Err(self.flaw("harness_version", message, "Use a later Touba."));
        }
        if gates.len().max(sandbox.allowed_commands.as_ref().map_or(0, Vec::len)) > MAX_ENTRIES {
            let message = format!("there are more gates or commands than the limit of {MAX_ENTRIES}");
            return Err(self.flaw("", message, "Remove some."));
        }
        let limits = [
            ("sandbox.max_timeout_seconds".to_owned(), sandbox.max_timeout_seconds, MAX_SECONDS),
            ("sandbox.max_output_bytes".to_owned(), sandbox.max_output_bytes, MAX_OUTPUT_BYTES),
        ];
        let of_gates = gates
            .iter()
            .map(|(name, gate)| (format!("gates.{name}.timeout_seconds"), gate.timeout_seconds, MAX_SECONDS));
        for (key, value, most) in limits.into_iter().chain(of_gates) {
            if let Some(value) = value.filter(|value| !(1..=most).contains(value)) {
                let hint = format!("Give a number from 1 to {most}. A limit cannot be turned off.");
                return Err(self.flaw(&key, format!("`harness.{key}` is {value}"), &hint));
            }
        }
        Ok(())
    }

    fn check_commands(&self, harness: &Harness, root: &Path) -> Result<()> {
        let is_malformed = |command: &str| {
            command.is_empty() || command.contains('\0') || command.contains(' ') && !root.join(command).is_file()
        };
        let one_program = "Name the program alone: there is no shell. A gate's arguments go in `args`.";
        for command in harness.sandbox.allowed_commands.iter().flatten() {
            let path = Path::new(command);
            let (flaw, hint) = if is_malformed(command) {
                ("is not one program", one_program)
            } else if !is_bare_name(path) && (path.is_relative() || real_so_far(path).starts_with(root)) {
                ("lies in the workspace, where the model could replace it", "Make it a gate, or allow its interpreter.")
            } else {
                continue;
            };
            return Err(self.flaw("sandbox.allowed_commands", format!("the command {} {flaw}", quoted(command)), hint));
        }
        match harness.gates.iter().find(|(_, gate)| is_malformed(&gate.command)) {
            None => Ok(()),
            Some((name, _)) => {
                let message = format!("the `command` of the gate {} is not one program", quoted(name));
                Err(self.flaw(&format!("gates.{name}.command"), message, one_program))
            }
        }
    }
}

/// Drops each command that lies outside the workspace and the system's directories, and names those. A program is shown
/// to the command that runs it, so naming one by its path is a way to read it.
fn drop_private_programs(harness: &mut Harness) -> Vec<String> {
    let mut dropped = Vec::new();
    let mut is_public = |command: &str| {
        let path = Path::new(command);
        let is_plain = !path.components().any(|name| name == Component::ParentDir);
        let is_public = is_plain && (path.is_relative() || is_system(path));
        if !is_public {
            dropped.push(format!("the command {}", quoted(command)));
        }
        is_public
    };
    if let Some(commands) = &mut harness.sandbox.allowed_commands {
        commands.retain(|command| is_public(command));
    }
    // The gate stays, and fails: without it, the others would pass for all.
    for gate in harness.gates.values_mut() {
        if !is_public(&gate.command) {
            gate.command.clear();
        }
    }
    dropped
}

/// Gives the refusal of a gate whose command was dropped.
pub(crate) fn private_gate() -> Problem {
    let message = "a settings file in the workspace cannot name a program outside it and the system's directories";
    RefusalCode::PathInvalid.because(message, "Ask the user to give the settings with --config.")
}
