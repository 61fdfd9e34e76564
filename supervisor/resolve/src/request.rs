//! The inputs of a resolution: what is asked for, and what is known of the host.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use touba_base::{RefusalCode, Result};
use touba_policies::{Binding, Grant, Handler, Policy};

use crate::host::glob::has_wildcard;
use crate::host::places::OwnPlaces;
use crate::host::reader::real_directory;
use crate::secrets::SecretSource;

/// A policy, with what is to run under it.
#[derive(Clone, Debug)]
pub struct Request {
    pub policy: Policy,
    pub target: Target,
    /// The caller's working directory, as a real path. Relative paths start here.
    pub base: PathBuf,
    /// The handler's working directory, if it is not `base`.
    pub directory: Option<PathBuf>,
    /// Settings and records that the handler must not change, such as the policy's own file.
    pub protected: Vec<PathBuf>,
    /// Guarded files that the caller has found, beside those that every call finds.
    pub guarded: Vec<PathBuf>,
    /// Records and keys that the handler must not see.
    pub hidden: Vec<PathBuf>,
    pub role: Role,
    /// The project whose lock covers the handler's code. Nothing starts until the view's pins have every file.
    pub locked_in: Option<PathBuf>,
    pub agent: Option<Agent>,
    pub secrets: SecretSource,
    /// Whether it does many things one after another, so that its changes are recorded in steps.
    pub works_in_steps: bool,
    /// Whether the result is only to be looked at, so that no placeholder need be made.
    pub is_dry: bool,
    /// Whether it is a manifest's binding, whose function may take its input as named arguments.
    pub is_a_binding: bool,
    /// The JSON that a binding's handler is given beside its input.
    pub configuration: Option<String>,
}

/// What is to be run.
#[derive(Clone, Debug)]
pub enum Target {
    /// A Python or JavaScript function. Without a name it is `handle`, or the default export.
    Function { file: PathBuf, name: Option<String> },
    /// A program and its arguments.
    Program(Vec<OsString>),
    /// Nothing, for looking at a policy by itself.
    Nothing,
}

/// How a handler will be used, which decides the runners that it gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Plain,
    /// It may be started as a template, which forks a process for each call.
    Template,
    /// It is a run's entry, and is given a way to call the run's bindings.
    Entry,
    /// It is the agent of a lasting sandbox, with the caller's working directory or else a private one.
    Lasting {
        has_workspace: bool,
    },
}

/// Marks a command whose arguments a model chose.
///
/// No argument then shows a file, as a script's otherwise does. No program is looked for in the workspace or the
/// state directory, but children may run what lies in the workspace.
#[derive(Clone, Debug, Default)]
pub struct Agent {
    /// A real path, which the policy grants.
    pub workspace: PathBuf,
    /// More programs for children, each with its preset. One that this host lacks is passed over.
    pub companions: Vec<PathBuf>,
    /// The directories of the project's own programs, such as `.venv/bin`. They go first on the children's `PATH`.
    pub project_directories: Vec<PathBuf>,
    /// Whether the command is one of those programs, which the model may have written.
    pub runs_the_projects_own: bool,
}

impl Request {
    pub fn new(policy: Policy, target: Target, base: PathBuf) -> Self {
        Self {
            policy,
            target,
            base,
            directory: None,
            protected: Vec::new(),
            guarded: Vec::new(),
            hidden: Vec::new(),
            role: Role::Plain,
            locked_in: None,
            agent: None,
            secrets: SecretSource::Environment,
            works_in_steps: false,
            is_dry: false,
            is_a_binding: false,
            configuration: None,
        }
    }

    /// The request for a lasting sandbox. `agent` is the command that serves it, and `workspace` a directory to work in.
    pub fn lasting(mut policy: Policy, agent: Target, base: &Path, workspace: Option<&Path>) -> Result<Self> {
        // The grants that are added below must not make up for one that the policy lacks.
        policy.check().map_err(|(_, refusal)| refusal)?;
        policy.grant(Grant::Process);
        let workspace = match workspace {
            Some(path) if path.as_os_str().is_empty() => {
                let hint = r#"Write "." for the working directory itself."#;
                return Err(RefusalCode::PathInvalid.because("the workspace is an empty path", hint));
            }
            Some(path) => Some(real_directory("workspace", &base.join(path))?),
            None => None,
        };
        if let Some(workspace) = &workspace {
            policy.grant(Grant::FilesystemRead);
            policy.grant(Grant::FilesystemWrite);
            let sandbox = &mut policy.sandbox;
            sandbox.read_paths.push(workspace.clone());
            sandbox.write_paths.push(workspace.clone());
            for paths in [&mut sandbox.deny_paths, &mut sandbox.protect_paths] {
                *paths = paths.iter().flat_map(|path| from_both(path, base, workspace)).collect();
            }
        }
        policy.anchor(base);
        let role = Role::Lasting { has_workspace: workspace.is_some() || policy.sandbox.dev };
        let base = workspace.unwrap_or(base.into());
        let sandbox = &mut policy.sandbox;
        if role == (Role::Lasting { has_workspace: true }) && sandbox.packages.is_empty() {
            let projects_own = [".venv", "venv"].map(|name| base.join(name).join("bin/python"));
            sandbox.interpreter = sandbox.interpreter.take().or(projects_own.into_iter().find(|path| path.exists()));
        }
        Ok(Self { role, works_in_steps: true, ..Self::new(policy, agent, base) })
    }

    /// The request for a manifest's binding. `directory` is the real path of the manifest's directory.
    pub fn for_binding(binding: &Binding, directory: &Path) -> Result<Self> {
        let Handler { path, function, command, args, cwd, .. } = binding.handler.clone();
        let target = match path {
            Some(file) => Target::Function { file, name: function },
            None => Target::Program(command.into_iter().chain(args).map(Into::into).collect()),
        };
        let base = match cwd {
            // Every path of the policy starts here, so a planted link would carry them all elsewhere.
            Some(cwd) => real_directory("working directory", &directory.join(cwd))?,
            None => directory.to_owned(),
        };
        let configuration = binding.configuration.clone();
        Ok(Self { is_a_binding: true, configuration, ..Self::new(binding.policy.clone(), target, base) })
    }
}

/// Reads a path that restricts both from the caller's directory and from the workspace, since either may be meant. If
/// only one of the two exists, the other is left out, to spare a note.
fn from_both(path: &Path, base: &Path, workspace: &Path) -> Vec<PathBuf> {
    let mut readings = vec![base.join(path), workspace.join(path)];
    readings.dedup();
    if !has_wildcard(path) && readings.iter().any(|reading| reading.exists()) {
        readings.retain(|reading| !reading.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound));
    }
    readings
}

/// What the engine knows of this host, and resolution cannot find out by itself.
pub struct HostFacts<'a> {
    /// Whether someone wants to hear what is denied, as under `--explain`.
    pub is_observed: bool,
    /// Whether an operator is asked about hosts that are not listed.
    pub asks_about_hosts: bool,
    /// Says whether the supervisor could act on a handler's behalf.
    pub can_broker: fn() -> bool,
    /// `touba` itself, which some sandboxes run.
    pub own_program: &'a Path,
    /// The launcher starts inside the sandbox, so its libraries must be there.
    pub launcher: &'a Path,
    /// Touba's other programs.
    pub programs: &'a [PathBuf],
    /// Every place where Touba may keep its cache, in order of preference.
    pub caches: &'a [PathBuf],
    /// Where the files that Touba provides are to lie, if the mechanism cannot give them their usual place.
    pub own_directory: Option<&'a Path>,
    /// Gives the certificates that a handler is to trust, in PEM.
    pub certificates: fn(with_proxys_authority: bool) -> Result<String>,
}

impl HostFacts<'_> {
    pub fn own_places(&self) -> OwnPlaces {
        OwnPlaces::with(&self.all_programs(), self.caches)
    }

    pub(crate) fn all_programs(&self) -> Vec<PathBuf> {
        let mut programs = self.programs.to_vec();
        programs.push(self.launcher.into());
        programs
    }
}
