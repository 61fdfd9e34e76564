//! Resolves a policy on this host. This is the only way to get what a plan is made from.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use touba_base::{Redactor, Refusal, RefusalCode};
use touba_protocol::{Instruction, Rights};

use crate::discover::{Finder, Python, Runtime, SYSTEM_PATH};
use crate::grants::{SOCKETS_ABI, invalid};
use crate::layout::Mount;
use crate::scratch::Scratch;
use crate::seccomp::Abilities;
use crate::steering::{Placeholders, Steering};
use crate::target::Command;
use crate::view::{Guard, Node, READ, Shown, View};
use crate::{Grant, Pins, Policy, Result, SecretSource, Target, Witness, layout, placeholder, rules, seccomp};

#[derive(Clone, Debug)]
pub struct Request {
    pub policy: Policy,
    pub target: Target,
    /// The caller's working directory, as a real path. Relative paths start here.
    pub base: PathBuf,
    /// The handler's working directory, if it is another.
    pub directory: Option<PathBuf>,
    /// Settings and records that the handler must not change, such as the policy's own file.
    pub protected: Vec<PathBuf>,
    /// Records and keys that it must not see.
    pub hidden: Vec<PathBuf>,
    pub role: Role,
    /// The project whose lock covers the handler's code. Nothing starts until [`Resolved::pins`] has every file.
    pub locked_in: Option<PathBuf>,
    pub agent: Option<Agent>,
    pub secrets: SecretSource,
    /// The result is only to be looked at, so no placeholder is made.
    pub is_dry: bool,
}

/// For a command whose arguments a model chose. No argument shows a file, as a script's otherwise does. No program is
/// looked for in the workspace or the state directory, but children may run what lies in the workspace.
#[derive(Clone, Debug)]
pub struct Agent {
    /// A real path, which the policy grants.
    pub workspace: PathBuf,
    /// More programs for children, each with its preset. One that this host lacks is passed over.
    pub companions: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Plain,
    /// It may be started as a template, which forks a process for each call.
    Template,
    /// A run's entry, which is given a way to call the run's bindings.
    Entry,
}

impl Request {
    pub fn new(policy: Policy, target: Target, base: PathBuf) -> Self {
        Self {
            policy,
            target,
            base,
            directory: None,
            protected: Vec::new(),
            hidden: Vec::new(),
            role: Role::Plain,
            locked_in: None,
            agent: None,
            secrets: SecretSource::Environment,
            is_dry: false,
        }
    }
}

/// What the engine knows of this host.
pub struct HostFacts<'a> {
    pub landlock_abi: u32,
    /// Someone wants to hear what is denied.
    pub is_observed: bool,
    pub launcher: &'a Path,
    /// Touba's other programs.
    pub programs: &'a [PathBuf],
    /// Every place where Touba may keep its cache.
    pub caches: &'a [PathBuf],
    /// Gives the one in use, making it if need be.
    pub open_cache: fn() -> Option<PathBuf>,
    /// Gives what a handler is to trust, in PEM, with or without the proxy's own authority.
    pub certificates: fn(bool) -> Result<String>,
}

/// A policy's limits, with the defaults filled in.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub timeout: Duration,
    pub payload_bytes: u64,
    pub output_bytes: u64,
    pub temp_bytes: u64,
    pub memory_bytes: u64,
    pub tasks: u64,
    pub cpu_ms: Option<u64>,
    pub file_bytes: u64,
}

/// A checked policy, with all that it will show and allow.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub policy: Policy,
    pub secrets: SecretSource,
    pub is_function: bool,
    /// The name of the handler's file, or else of its program.
    pub name: String,
    pub program: Option<PathBuf>,
    pub arguments: Vec<OsString>,
    pub environment: BTreeMap<String, OsString>,
    pub directory: PathBuf,
    pub base: PathBuf,
    pub bounds: Bounds,
    pub landlock_abi: u32,
    pub rules: BTreeMap<PathBuf, Rights>,
    /// Links that offer a host's cached dependencies in the handler's own cache, as path and target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// What a reviewer should know and might not expect.
    pub notes: Vec<String>,
    /// The notes that point to a mistake, and that whoever runs the call should see. `notes` has them too.
    pub warnings: Vec<String>,
    /// The handler's own file, or its script.
    pub entry: Option<PathBuf>,
    pub pins: Pins,
    pub steering: Steering,
    pub placeholders: Arc<Placeholders>,
    /// An observed handler has one even without hosts, so that it names those that it wants.
    pub has_proxy: bool,
    pub(crate) python: Option<Python>,
    /// The program is Python or Node.
    pub(crate) is_interpreted: bool,
    pub(crate) view: View,
    scratch: Scratch,
}

/// Also gives a record of what the result depends on.
pub fn resolve_witnessed(request: &Request, host: &HostFacts) -> Result<(Resolved, Witness)> {
    let (resolved, mut witness) = Witness::of(|| resolve(request, host));
    resolved.map(|resolved| {
        witness.add(&resolved.view);
        (resolved, witness)
    })
}

pub fn resolve(request: &Request, host: &HostFacts) -> Result<Resolved> {
    let mut policy = request.policy.clone();
    policy.check().map_err(|(_, refusal)| refusal)?;
    policy.anchor(&request.base);
    let sandbox = &policy.sandbox;

    // Grants come first: what discovery may follow depends on what the handler can write.
    let mut finder = Finder::new(&request.base, host.open_cache);
    finder.show_data(sandbox)?;
    let state = sandbox.state_dir.as_deref().map(|path| finder.show_state(path)).transpose()?;
    finder.agents_trees =
        request.agent.iter().flat_map(|agent| state.iter().chain([&agent.workspace])).cloned().collect();
    let readable =
        finder.view.entries.iter().filter(|(_, entry)| matches!(entry.node, Node::Tree) && entry.rights.contains(READ));
    finder.whole_trees = readable.map(|(path, _)| path.to_owned()).collect();
    finder.show_sockets(&sandbox.local_sockets, host.landlock_abi)?;
    finder.show_code(&sandbox.code_paths)?;
    let directory = show_directory(&mut finder, request)?;

    finder.show_system_libraries(host.launcher)?;
    finder.apply_baseline("base")?;
    let has_proxy = !policy.has_whole_network() && (host.is_observed || !policy.hosts().is_empty());
    if policy.has_whole_network() {
        finder.apply_baseline("network")?;
    } else if has_proxy {
        finder.show_proxy(&policy, &(host.certificates)(!sandbox.secret_hosts.is_empty())?);
    }
    finder.view.text(Path::new("/etc/hosts"), "127.0.0.1 localhost touba\n::1 localhost\n");
    for name in &sandbox.allowed_commands {
        let program = finder.require_program(name).map_err(|refusal| Refusal { program_missing: false, ..refusal })?;
        finder.put_on_path(&program.path);
    }
    sandbox.presets.iter().try_for_each(|name| finder.apply_preset(name))?;
    let mut command = finder.show_target(&request.target, sandbox.interpreter.as_deref(), &directory)?;
    match (request.role, &mut command) {
        (Role::Template, _) if !policy.hosts().is_empty() => {
            let message = "fork mode cannot be used with `sandbox.network_hosts`: calls would share connections";
            return Err(RefusalCode::UnsupportedPolicy.because(message, "Leave `reuse` out."));
        }
        (Role::Template, command) => finder.show_template(&request.target, command.as_ref(), host.landlock_abi)?,
        (Role::Entry, Some(command)) => finder.show_entry_support(command),
        _ => {}
    }
    request.agent.iter().flat_map(|agent| &agent.companions).try_for_each(|name| finder.show_companion(name))?;
    finder.show_packages(&sandbox.packages, command.as_ref())?;
    if host.is_observed {
        finder.show_observation(command.as_ref().and_then(|command| command.entry.as_deref()));
    }

    finder.check_write_only(&sandbox.write_paths)?;
    finder.fix_what_is_readable_in_write_only_grants();
    finder.hide_third_party_packages();
    let (steering, placeholders) = finder.protect_steering(&sandbox.write_paths, request.is_dry)?;
    protect_touba(&mut finder, request, host)?;
    let warnings_of_any_call = finder.warnings.len();
    finder.protect_as_asked(&sandbox.protect_paths, &steering)?;
    let code = command.iter().flat_map(|command| command.entry.iter().chain([&command.program.real]));
    finder
        .deny(&sandbox.deny_paths, &code.chain([&directory]).chain(&state).map(PathBuf::as_path).collect::<Vec<_>>())?;

    finder.warn_of_reads_that_are_writable(&sandbox.read_paths);
    if request.agent.is_some() {
        // The agent tools add paths of their own to the policy, and check the user's themselves.
        finder.warnings.truncate(warnings_of_any_call);
    }

    if let Some(project) = &request.locked_in {
        finder.lock_code(project, command.as_ref(), &request.protected);
    }

    if finder.has_git {
        finder.configure_git();
    }
    if finder.builds {
        show_account(&mut finder.view);
    }

    let is_function = matches!(request.target, Target::Function { .. });
    command.iter_mut().filter(|_| is_function).for_each(|function| finder.skip_site_if_idle(function));
    let listed = if is_function { Vec::new() } else { finder.directories_python_lists(command.as_ref()) };
    let notes =
        [notes(&policy, &finder.view, &listed), std::mem::take(&mut finder.notes), finder.warnings.clone()].concat();
    let scratch = Scratch::place(&mut finder.view);
    let home = state.as_ref().unwrap_or(&scratch.home);
    let needs = rules::Needs {
        children: policy.has(Grant::Process),
        builds: finder.builds,
        listed: &listed,
        runnable: request.agent.as_ref().map(|agent| agent.workspace.as_path()),
    };
    Ok(Resolved {
        secrets: request.secrets.clone(),
        is_function,
        name: command.as_ref().map(Command::name).unwrap_or_default(),
        program: command.as_ref().map(|command| command.program.path.clone()),
        entry: command.as_ref().and_then(|command| command.entry.clone()),
        pins: Pins::default(),
        steering,
        placeholders: placeholders.into(),
        has_proxy,
        python: finder.python_of(command.as_ref()),
        is_interpreted: command.as_ref().is_some_and(|command| !matches!(command.program.runtime, Runtime::Other)),
        arguments: command.map(|command| command.arguments).unwrap_or_default(),
        environment: environment(&finder, home, &scratch, &directory, &policy),
        links: finder.home_links.into_iter().map(|link| (home.join(link.path), link.target)).collect(),
        directory,
        base: request.base.clone(),
        bounds: Bounds::of(&policy),
        landlock_abi: host.landlock_abi,
        rules: rules::rules(&finder.view, &scratch, &needs),
        notes,
        warnings: finder.warnings,
        view: finder.view,
        scratch,
        policy,
    })
}

/// The working directory exists inside, and is empty unless something else shows its content.
fn show_directory(finder: &mut Finder, request: &Request) -> Result<PathBuf> {
    const ROLE: &str = "working directory";
    let path = request.directory.as_ref().map_or_else(|| request.base.clone(), |chosen| request.base.join(chosen));
    let route = finder.find(ROLE, &path)?;
    if !route.metadata.is_dir() {
        return Err(invalid(ROLE, &path, "is not a directory", "Give --cwd a directory."));
    }
    finder.view.directory(&route.real);
    Ok(route.real)
}

/// Build tools look up their own user and group. They find these, and none of the host's.
fn show_account(view: &mut View) {
    let (user, group) = (nix::unistd::getuid(), nix::unistd::getgid());
    view.text(Path::new("/etc/passwd"), format!("touba:x:{user}:{group}::/:/bin/sh\n"));
    view.text(Path::new("/etc/group"), format!("touba:x:{group}:\n"));
}

fn protect_touba(finder: &mut Finder, request: &Request, host: &HostFacts) -> Result<()> {
    let own = host.own_places();
    for file in own.files.iter().chain(&request.protected) {
        finder.protect(&request.base.join(file), Guard::ReadOnly)?;
    }
    request.hidden.iter().try_for_each(|path| finder.protect(path, Guard::Denied))?;
    own.hidden.iter().try_for_each(|directory| finder.protect_directory(directory, Guard::Denied))?;
    own.settings.iter().try_for_each(|directory| finder.protect_directory(directory, Guard::ReadOnly))
}

fn environment(
    finder: &Finder,
    home: &Path,
    scratch: &Scratch,
    directory: &Path,
    policy: &Policy,
) -> BTreeMap<String, OsString> {
    let path = finder.path.iter().map(PathBuf::as_path).chain(SYSTEM_PATH.map(Path::new));
    let path = path.map(Path::as_os_str).collect::<Vec<_>>().join(":".as_ref());
    let own =
        [("HOME", home.as_os_str()), ("TMPDIR", scratch.temp.as_ref()), ("PWD", directory.as_ref()), ("PATH", &path)];
    let mut variables: BTreeMap<_, _> =
        own.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    variables.extend(finder.environment.clone());
    for (name, value) in &policy.sandbox.env {
        // Touba adds to these two lists, and the policy's value must not displace that.
        let own = [("NODE_OPTIONS", " "), ("PYTHONPATH", ":")].into_iter().find(|(known, _)| known == name);
        let own = own.and_then(|(name, separator)| Some((variables.remove(name)?, separator)));
        let value = own.map_or(value.into(), |(own, separator)| [own, value.into()].join(OsStr::new(separator)));
        variables.insert(name.clone(), value);
    }
    variables.extend(policy.sandbox.secret_hosts.keys().map(|name| (name.clone(), placeholder(name).into())));
    variables
}

impl Bounds {
    pub fn of(policy: &Policy) -> Self {
        let limits = &policy.sandbox.limits;
        Self {
            timeout: Duration::from_millis(policy.timeout_ms.unwrap_or(30_000)),
            payload_bytes: policy.max_payload_bytes.unwrap_or(1 << 20),
            output_bytes: limits.max_output_bytes.unwrap_or(64 << 10),
            temp_bytes: limits.max_temp_bytes.unwrap_or(512 << 20),
            memory_bytes: limits.max_memory_bytes.unwrap_or(2 << 30),
            tasks: limits.max_tasks.unwrap_or(512),
            cpu_ms: limits.max_cpu_ms,
            file_bytes: limits.max_file_bytes.unwrap_or(4 << 30),
        }
    }
}

fn notes(policy: &Policy, view: &View, listed: &[PathBuf]) -> Vec<String> {
    let mut notes = Vec::new();
    if policy.has_whole_network() {
        notes.push("The handler has the host's whole network, including services on its loopback address.".into());
    }
    for (path, _) in view.write_only().filter(|(_, entry)| matches!(entry.node, Node::Tree)) {
        let name = path.display();
        notes.push(format!(
            "{name} is write-only: a file opened there for reading too, as by mkstemp, is denied. --rw gives both."
        ));
        if listed.iter().any(|directory| touba_base::paths::overlap(path, directory)) {
            notes.push(format!("Names in {name} can be listed, because Python lists the directories of its code."));
        }
    }
    notes
}

impl Resolved {
    /// The sandbox's file system. Without a cache to stage in, each file is copied or bound by itself.
    pub fn mounts(&self, can_stage: bool) -> Vec<Mount> {
        let mut mounts = layout::mounts(&self.view, &self.scratch, self.bounds.temp_bytes, can_stage);
        if self.policy.has(Grant::Process) {
            mounts.extend(rules::private_proc_files().map(|path| Mount::Blank { path: path.into() }));
        }
        mounts
    }

    /// Gives a redactor of the handler's secrets, and refuses one that has no value.
    pub fn redactor(&self) -> Result<Redactor> {
        let secrets = self.secrets.read(&self.policy.secrets)?;
        let (mut held, mut unseen) = (Vec::new(), Vec::new());
        for (name, value) in &secrets {
            let kind = if self.policy.sandbox.secret_hosts.contains_key(name) { &mut unseen } else { &mut held };
            kind.push(value.as_encoded_bytes());
        }
        Ok(Redactor::with_unseen(&held, &unseen))
    }

    pub fn without_program(&self) -> Self {
        Self {
            program: None,
            is_function: false,
            bounds: Bounds { timeout: Duration::from_secs(30), ..self.bounds },
            ..self.clone()
        }
    }

    /// The file system whose content counts as the call's memory.
    pub fn scratch(&self) -> &Path {
        &self.scratch.mount
    }

    /// The handler is in the host's network namespace.
    pub fn shares_network(&self) -> bool {
        self.policy.has_whole_network()
    }

    /// A gated filter leaves it to the launcher whether a fork may happen.
    pub fn filter(&self, is_gated: bool) -> Result<Vec<Instruction>> {
        let children = self.policy.has(Grant::Process);
        seccomp::compile(Abilities { children, unix_sockets: self.landlock_abi >= SOCKETS_ABI }, is_gated)
    }

    /// The host's files and trees that exist inside.
    pub fn shown(&self) -> impl Iterator<Item = Shown<'_>> {
        self.view.shown()
    }

    /// The user's own code, which is all that a position may point into.
    pub fn inventory(&self) -> impl Iterator<Item = &Path> {
        self.view.code()
    }

    /// What Landlock allows at a real path. Mounts may still hide it, or keep it read-only.
    pub fn rights_at(&self, path: &Path) -> Rights {
        path.ancestors().filter_map(|above| self.rules.get(above)).fold(Rights::NONE, |all, rights| all | *rights)
    }

    /// What the policy and its presets give at a real path of the host's.
    pub fn granted_at(&self, path: &Path) -> Rights {
        if self.hidden().any(|hidden| path.starts_with(hidden)) { Rights::NONE } else { self.view.rights_at(path) }
    }

    /// Whether the handler could change or make a file at this real path.
    pub fn may_write(&self, path: &Path) -> bool {
        let is_guarded = |above| self.view.entries.get(above).is_some_and(|entry| entry.guard == Guard::Denied);
        self.view.rights_at(path).contains(Rights::WRITE) && !path.ancestors().skip(1).any(is_guarded)
    }

    /// The text of a file that Touba provides, such as a runner.
    pub fn provided(&self, path: &Path) -> Option<&[u8]> {
        self.view
            .entries
            .get(path)
            .and_then(|entry| if let Node::Text(text) = &entry.node { Some(&text[..]) } else { None })
    }

    /// Paths that stay read-only inside a write grant.
    pub fn protected(&self) -> impl Iterator<Item = &Path> {
        self.guarded(Guard::Closed).chain(self.guarded(Guard::ReadOnly))
    }

    /// Paths that are hidden inside a tree that is shown.
    pub fn hidden(&self) -> impl Iterator<Item = &Path> {
        self.guarded(Guard::Denied)
    }

    fn guarded(&self, guard: Guard) -> impl Iterator<Item = &Path> {
        self.view.entries.iter().filter(move |(_, entry)| entry.guard == guard).map(|(path, _)| path)
    }
}
