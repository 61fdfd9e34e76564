//! The order of the stages, from a [`Request`] to a [`Draft`] and from there to a [`View`].

use std::path::PathBuf;

use touba_base::Result;
use touba_base::paths::parent;
use touba_policies::preset::Baseline;
use touba_policies::{Bounds, DetailLevel, Policy, Rights};

use crate::host::places::OwnPlaces;
use crate::host::reader::HostReader;
use crate::python::Python;
use crate::refusals::invalid_path;
use crate::request::{HostFacts, Request, Role};
use crate::restrict::{Advice, GuardedPaths, deny, lock, own_files, protect, runtimes, write_only};
use crate::show::code::Inventory;
use crate::show::command::{Command, CommandStage};
use crate::show::grants::Grants;
use crate::show::libraries::{Libraries, RuntimeTrees};
use crate::show::packages::PackageStage;
use crate::show::presets::{PresetEffects, Presets};
use crate::show::programs::{Program, Programs, Runtime};
use crate::show::search_path::SearchPath;
use crate::show::{Findings, grants, lasting, observation, packages, project, proxy};
use crate::view::tree::{FileTree, Node, Restriction};
use crate::view::{Lasting, Pins, View};
use crate::{accounts, dev, environment, git_settings, python_startup};

/// All that a request shows, before anything is taken away. Nothing can be run from it.
pub struct Draft<'a> {
    reader: &'a HostReader,
    request: &'a Request,
    /// The request's policy, checked and with its paths made absolute.
    policy: Policy,
    own_places: OwnPlaces,
    found: Findings,
    grants: Grants,
    agents_trees: Vec<PathBuf>,
    directory: PathBuf,
    has_proxy: bool,
    warnings: Vec<String>,
    command: Option<Command>,
    python: Option<Python>,
    code_roots: Vec<PathBuf>,
    runtimes: RuntimeTrees,
    handlers_path: Vec<PathBuf>,
    effects: PresetEffects,
    lasting: Lasting,
}

impl<'a> Draft<'a> {
    /// Checks a request against this host, and finds all that its program needs.
    pub fn new(reader: &'a HostReader, request: &'a Request, host: &HostFacts) -> Result<Self> {
        let mut policy = request.policy.clone();
        policy.check().map_err(|(_, refusal)| refusal)?;
        policy.anchor(&request.base);
        let mut warnings = Vec::new();
        if policy.sandbox.dev {
            dev::widen(&mut policy.sandbox, request)?;
        }
        if policy.sandbox.dev || request.agent.is_some() {
            warnings.extend(dev::grant_repository(reader, &mut policy.sandbox, &request.base));
        }
        let sandbox = &policy.sandbox;

        let (mut found, grants) = grants::show(reader, sandbox)?;
        found.tree.own_directory = host.own_directory.map(Into::into);
        let agents_trees = match &request.agent {
            Some(agent) => grants.state_directory.iter().chain([&agent.workspace]).cloned().collect(),
            None => Vec::new(),
        };
        let mut inventory = Inventory::new(reader, &found.tree);
        for path in &sandbox.code_paths {
            inventory.show_path(&mut found.tree, path)?;
        }
        let directory = show_working_directory(reader, &mut found.tree, request)?;

        let mut libraries = Libraries::show_system(reader, &request.base, host.caches, &mut found.tree);
        libraries.show_for_launcher(&mut found.tree, host.launcher)?;
        let search = SearchPath::new(reader, &request.base, SearchPath::callers_directories(), &agents_trees);
        let mut programs = Programs::new(reader, search, libraries);
        programs.hides_private_scripts =
            sandbox.dev || request.agent.as_ref().is_some_and(|it| it.runs_the_projects_own);
        let mut presets = Presets::new(reader);
        presets.apply_baseline(&mut found, &mut programs, Baseline::Base)?;

        let hosts = policy.hosts();
        let has_proxy = !policy.has_whole_network() && (host.is_observed || host.asks_about_hosts || !hosts.is_empty());
        if policy.has_whole_network() {
            presets.apply_baseline(&mut found, &mut programs, Baseline::Network)?;
        } else if has_proxy {
            let has_unseen_secrets = !sandbox.secret_hosts.is_empty();
            proxy::show(&mut found, &hosts, &(host.certificates)(has_unseen_secrets)?, (host.can_broker)());
        }
        found.tree.add_text("/etc/hosts".as_ref(), "127.0.0.1 localhost touba\n::1 localhost\n");

        if sandbox.dev {
            presets.apply_baseline(&mut found, &mut programs, Baseline::Dev)?;
        }
        let mut named = Vec::new();
        for name in &sandbox.allowed_commands {
            named.push(programs.allow_command(&mut found.tree, name)?);
        }
        for name in &sandbox.presets {
            presets.apply_named(&mut found, &mut programs, name)?;
        }
        let stage = CommandStage {
            reader,
            request,
            interpreter: sandbox.interpreter.as_deref(),
            own_program: host.own_program,
            directory: &directory,
            found: &mut found,
            inventory: &mut inventory,
            programs: &mut programs,
            presets: &mut presets,
        };
        let command = stage.show()?;
        for name in request.agent.iter().flat_map(|agent| &agent.companions) {
            presets.apply_companion(&mut found, &mut programs, name)?;
        }
        if sandbox.dev {
            named.extend(command.as_ref().map(|command| command.program.clone()));
            dev::toolchains::show(reader, &mut found, &mut programs, &mut presets, named, &request.base)?;
        }
        if let Some(agent) = &request.agent {
            project::activate(reader, &mut found, &mut programs, &agent.project_directories);
        }
        let mut of_lasting = None;
        if let Role::Lasting { .. } = request.role {
            of_lasting = Some(lasting::show(reader, &mut found, &mut programs, &mut presets, &policy)?);
        }
        for baseline in std::mem::take(&mut programs.baselines) {
            presets.apply_baseline(&mut found, &mut programs, baseline)?;
        }

        let entry = command.as_ref().and_then(|command| command.entry.as_deref());
        let python = match command.as_ref().map(|command| &command.program.runtime) {
            _ if let Some(of_lasting) = &of_lasting => of_lasting.python.clone(),
            Some(Runtime::Python(python)) => Some(python.clone()),
            Some(Runtime::Node) => None,
            Some(Runtime::Other) | None => programs.any_python().cloned(),
        };
        let mut stage = PackageStage {
            reader,
            skips_absent: request.agent.is_some(),
            distrusts_the_writable: of_lasting.is_some(),
            found: &mut found,
            inventory: &mut inventory,
            libraries: &mut programs.libraries,
        };
        // The handler's language decides which kind of package is meant.
        match (&mut of_lasting, &python) {
            (Some(of_lasting), _) => of_lasting.show_packages(&mut stage, &sandbox.packages, &request.base)?,
            _ if sandbox.packages.is_empty() => {}
            (None, Some(python)) => packages::python::show(&mut stage, &sandbox.packages, python)?,
            (None, None) => packages::npm::show(&mut stage, &sandbox.packages, entry.map_or(&request.base, parent))?,
        }
        if host.is_observed {
            observation::show(&mut found, entry.unwrap_or(&request.base));
        }
        write_only::refuse_among_libraries(&found, &grants.write, &programs.libraries.runtimes)?;

        Ok(Self {
            reader,
            request,
            own_places: OwnPlaces::find(reader, &host.all_programs(), host.caches),
            found,
            grants,
            agents_trees,
            directory,
            has_proxy,
            warnings,
            command,
            python,
            code_roots: inventory.roots,
            runtimes: programs.libraries.runtimes,
            handlers_path: programs.handlers_path,
            effects: presets.effects,
            lasting: of_lasting.map(|found| found.lasting).unwrap_or_default(),
            policy,
        })
    }

    /// The real paths of the policy's `write_paths`.
    pub fn write_grants(&self) -> Vec<PathBuf> {
        self.grants.write.iter().map(|grant| grant.real.clone()).collect()
    }

    /// Takes away what a handler must not change or see, although the draft shows it.
    pub fn restrict(mut self, guarded: &GuardedPaths) -> Result<View> {
        let Self { reader, request, .. } = self;
        let (sandbox, found) = (&self.policy.sandbox, &mut self.found);

        write_only::hold_what_is_readable(&mut found.tree, &self.code_roots);
        runtimes::hide_third_party_packages(found, &self.runtimes);
        own_files::restrict_guarded(reader, &mut found.tree, guarded)?;
        own_files::restrict_toubas(reader, &mut found.tree, request, &self.own_places)?;

        let mut needed = Vec::new();
        if let Some(command) = &self.command {
            needed.extend(command.entry.as_deref());
            needed.push(&command.program.real);
        }
        needed.push(&self.directory);
        needed.extend(self.grants.state_directory.as_deref());
        let mut advice = Advice::default();
        protect::restrict(reader, &mut found.tree, &sandbox.protect_paths, &mut advice)?;
        deny::restrict(reader, &mut found.tree, &sandbox.deny_paths, &needed, &mut advice)?;
        protect::warn_of_reads_that_are_writable(&found.tree, &sandbox.read_paths, &request.base, &mut advice);
        found.notes.extend(advice.notes);
        let mut warnings = [&self.warnings[..], &guarded.warnings].concat();
        // The agent tools add paths of their own to the policy, and check the user's themselves.
        if request.agent.is_none() {
            warnings.extend(advice.warnings);
        }

        if let Some(project) = &request.locked_in {
            let program = self.command.as_ref().map(|command| &command.program);
            let lock = lock::Scope { project, code_roots: &self.code_roots, program, records: &request.protected };
            lock::restrict(found, &lock);
        }
        self.into_view(warnings)
    }

    /// The trees that a model writes: its workspace and the state directory. Other commands have none.
    pub fn agents_trees(&self) -> &[PathBuf] {
        &self.agents_trees
    }

    /// Adds what depends on the restrictions: git's settings, Python's options, the variables and the notes.
    fn into_view(self, mut warnings: Vec<String>) -> Result<View> {
        let Self { reader, request, policy, mut found, mut command, effects, .. } = self;
        let mut git_configs = Vec::new();
        if effects.has_git {
            warnings.extend(git_settings::show(reader, &mut found, &request.base));
            git_configs = git_settings::guarded_configs(&found.tree, &policy.sandbox.protect_paths)?;
        }
        accounts::show(&mut found.tree);
        let mut listed_directories = Vec::new();
        match &mut command {
            Some(function) if function.is_function => python_startup::skip_site_if_idle(&found, function),
            Some(program) => listed_directories = python_startup::listed_directories(&found.tree, program),
            None => {}
        }
        listed_directories.extend(python_startup::directories_of_packages(&found.tree, self.python.as_ref()));
        log_what_is_relied_on(reader, &found.tree);

        let mut notes = Vec::new();
        if policy.has_whole_network() {
            notes.push("The handler has the host's whole network, including services on its loopback address.".into());
        }
        if policy.error_detail != DetailLevel::None {
            notes.push("A failure carries the handler's own words, which can hold its data.".into());
        }
        notes.extend(write_only::notes(&found.tree, &listed_directories));
        notes.extend(found.notes);
        notes.extend(warnings.iter().cloned());

        let state_directory = self.grants.state_directory;
        let mut own = environment::own(state_directory.as_deref(), &self.directory, &self.handlers_path);
        let is_lasting = matches!(request.role, Role::Lasting { .. });
        let runs_tools = policy.sandbox.dev || is_lasting || request.agent.is_some() || effects.applied.contains("npm");
        if runs_tools && !self.has_proxy && !policy.has_whole_network() {
            own.extend(environment::without_retries());
        }
        Ok(View {
            secrets: request.secrets.clone(),
            bounds: if is_lasting { Bounds::of_lasting(&policy) } else { Bounds::of(&policy) },
            role: request.role,
            tree: found.tree,
            write_grants: self.grants.write.iter().map(|grant| grant.real.clone()).collect(),
            runs_what_it_builds: effects.builds,
            runnable_tree: request.agent.as_ref().map(|agent| agent.workspace.clone()),
            has_terminals: policy.sandbox.dev || is_lasting,
            git_configs,
            presets: effects.applied,
            listed_directories,
            has_proxy: self.has_proxy,
            pins: Pins::default(),
            bytecode: None,
            own_python: command.as_ref().and_then(|command| match &command.program {
                Program { runtime: Runtime::Python(_), interpreter, real, .. } => {
                    interpreter.as_ref().or(Some(real)).cloned()
                }
                _ => None,
            }),
            program: command.as_ref().map(|command| command.starter.as_ref().unwrap_or(&command.program.path).clone()),
            is_function: command.as_ref().is_some_and(|command| command.is_function),
            is_interpreted: command.as_ref().is_some_and(|command| !matches!(command.program.runtime, Runtime::Other)),
            entry: command.as_ref().and_then(|command| command.entry.clone()),
            name: command.as_ref().map(Command::name).unwrap_or_default(),
            arguments: command.map(|command| command.arguments).unwrap_or_default(),
            directory: self.directory,
            base: request.base.clone(),
            environment: environment::merge(own, found.variables, &policy.sandbox),
            state_directory,
            home_links: effects.home_links.into_iter().map(|link| (link.path, link.target)).collect(),
            lasting: self.lasting,
            notes,
            warnings,
            python: self.python,
            policy,
        })
    }
}

/// Makes the working directory exist inside, and gives its real path. It is empty unless something shows its content.
fn show_working_directory(reader: &HostReader, tree: &mut FileTree, request: &Request) -> Result<PathBuf> {
    const LABEL: &str = "working directory";
    if request.role == (Role::Lasting { has_workspace: false }) {
        return Ok(tree.own_directory().join(lasting::PRIVATE_DIRECTORY));
    }
    let path = request.directory.as_ref().map_or_else(|| request.base.clone(), |chosen| request.base.join(chosen));
    let route = reader.find(LABEL, &path)?;
    if !route.metadata.is_dir() {
        return Err(invalid_path(LABEL, &path, "is not a directory", "Give --cwd a directory."));
    }
    tree.add_directory(&route.real);
    Ok(route.real)
}

/// Logs the paths that a waiting sandbox depends on although no stage has read them.
fn log_what_is_relied_on(reader: &HostReader, tree: &FileTree) {
    for (path, entry) in tree.iter() {
        match entry.node {
            // The handler may get a copy of it.
            Node::File(stamp) if entry.rights.contains(Rights::READ) => reader.note_version(path, stamp),
            // Replacing it on the host would lift whatever hides it.
            _ if entry.restriction >= Restriction::Emptied => reader.note_read(path),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use touba_policies::{Grant, Need};

    use super::*;
    use crate::Target;
    use crate::testing::Folder;

    #[test]
    fn a_denial_beats_every_stage_that_shows_its_path_and_the_log_notices_new_code() {
        let folder = Folder::new();
        let (code, key) = (folder.write("src/a.py", ""), folder.write("src/key.py", ""));
        let mut policy = Policy::default();
        policy.grant(Grant::FilesystemRead);
        policy.sandbox.code_paths.push("src".into());
        policy.sandbox.read_paths.push("src/key.py".into());
        policy.sandbox.deny_paths.push("**/key.*".into());
        let request = Request::new(policy, Target::Nothing, folder.root.clone());
        let (launcher, certificates) = (Path::new("/usr/bin/true"), |_| unreachable!("there is no proxy"));
        let host = HostFacts {
            is_observed: false,
            asks_about_hosts: false,
            can_broker: || true,
            own_program: launcher,
            launcher,
            programs: &[],
            caches: &[],
            own_directory: None,
            certificates,
        };

        let reader = HostReader::with_log();
        let view = Draft::new(&reader, &request, &host).unwrap().restrict(&GuardedPaths::default()).unwrap();
        assert!(view.coverage().covers(Need::Path(&code, Rights::READ)));
        assert!(!view.coverage().covers(Need::Path(&key, Rights::READ)));
        let log = reader.into_log().unwrap();
        assert!(log.is_current());
        std::fs::remove_file(code).unwrap();
        assert!(!log.is_current());
    }
}
