//! What each binding of a project may touch, for a person to review. Nothing is run, and nothing written.
//!
//! The comments on fields become descriptions in Studio's OpenAPI document.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::paths::real_so_far;
use touba_base::{Problem, Result};
use touba_engine::{Engine, SandboxSpec};
use touba_policies::{Binding, Grant, Rights as Access};
use touba_resolve::Origin;

use crate::budget::Budgets;
use crate::drift::Change;
use crate::fence::Fence;
use crate::files::Files;
use crate::plan::RunPlan;
use crate::prepare::{Preparation, PrepareMode, examine, lock_project};
use crate::prepared_copy::{self, KeyChange};
use crate::project::{ENTRY, Project};
use crate::resolver::{BindingCode, CodeResolver, ProjectCode, ResolveError};

/// What a project may touch, and how it differs from its prepared state.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Rights")]
pub struct ProjectRights {
    profiles: Vec<ProfileState>,
    budgets: Budgets,
    /// The rights of each binding, and of the entry.
    bindings: Vec<BindingRights>,
    /// How the project differs from its lock and its plans. Null if `problem` kept that from being found out.
    drift: Option<Vec<Change>>,
    /// The bindings that were prepared, and that the project no longer has.
    removed_bindings: Vec<String>,
    /// Why the project cannot be prepared.
    problem: Option<Problem>,
    /// What a reviewer should know and might not expect.
    notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct ProfileState {
    name: String,
    hardened: bool,
    locked: bool,
    /// It has a run plan, which may be out of date.
    prepared: bool,
}

/// What one binding may touch. Paths start at the project's directory, unless they lie outside it.
#[derive(Default, Serialize, JsonSchema)]
struct BindingRights {
    #[serde(rename = "ref")]
    reference: String,
    handler: String,
    /// Without `sandbox.required`, none of the lists would bind it. Studio does not run it.
    confined: bool,
    requires_approval: bool,
    /// JSON pointers to the parts of its result that the entry may see. For the entry, they are parts of the run's input.
    expose: Vec<String>,
    read_paths: Vec<String>,
    write_paths: Vec<String>,
    deny_paths: Vec<String>,
    protect_paths: Vec<String>,
    local_sockets: Vec<String>,
    child_processes: bool,
    whole_network: bool,
    network_hosts: Vec<String>,
    /// Each name, with the hosts to which the proxy sends it. With none, the handler would hold its value.
    secrets: BTreeMap<String, Vec<String>>,
    /// Its own code and its packages. Like the next two, this is empty if there is a `problem`.
    code_paths: Vec<String>,
    /// All that it may run, its own program first.
    programs: Vec<String>,
    /// The libraries and other files that those need, which it may read too.
    runtime_paths: Vec<String>,
    /// The changes to its code since the lock.
    drift: Vec<Change>,
    /// The changes to its keys since the project was prepared. Null if it was not, or if that state is not known.
    changes: Option<Vec<KeyChange>>,
    /// Why it would be refused.
    problem: Option<Problem>,
}

/// Describes the rights of the project inside a fence.
pub fn rights(fence: &Fence) -> Result<ProjectRights> {
    let root = &fence.project;
    let _lock = lock_project(root, PrepareMode::Check);
    let mut files = Files::new(root, Some(fence));
    let project = Project::load(&mut files)?;
    let changes = prepared_copy::changes(&mut files, &project);
    let engine = Engine::new();
    let preparation = match &engine {
        Ok(engine) => examine_keeping_code(engine, &project, &mut files),
        Err(problem) => Err(problem.clone()),
    };
    let (drift, notes, known_code, problem) = match preparation {
        Ok(Preparation { prepared, code, .. }) => (Some(prepared.changes), prepared.notes, code, None),
        Err(problem) => (None, Vec::new(), ProjectCode::new(), Some(problem)),
    };

    let resolver = CodeResolver::for_review(&project, &files);
    let code_of = |name: &str| -> Result<BindingCode> {
        if let Some(code) = known_code.get(name) {
            return Ok(code.clone());
        }
        resolver.check_asked(&project, name)?;
        let engine = engine.as_ref().map_err(Problem::clone)?;
        resolver.resolve_one(engine, &project, name).map_err(ResolveError::into_problem)
    };
    let mut bindings = Vec::new();
    for (name, placed) in &project.bindings {
        let mut rights = BindingRights::asked(name, &placed.binding, &placed.directory, root);
        rights.changes = changes.as_ref().map(|all| all.get(name).into_iter().flatten().cloned().collect());
        match code_of(name) {
            Ok(code) => rights.add(&code.spec, root, drift.as_deref().unwrap_or_default()),
            Err(problem) => rights.problem = Some(problem),
        }
        bindings.push(rights);
    }
    let profiles = project.file.run_profiles.iter().map(|(name, profile)| ProfileState {
        name: name.clone(),
        hardened: profile.hardened_profile.is_some(),
        locked: profile.lock().is_some(),
        prepared: root.join(RunPlan::name(name)).exists(),
    });
    let changed_names = changes.iter().flat_map(|all| all.keys());
    Ok(ProjectRights {
        profiles: profiles.collect(),
        budgets: project.budgets.clone(),
        bindings,
        drift,
        removed_bindings: changed_names.filter(|name| !project.bindings.contains_key(*name)).cloned().collect(),
        problem,
        notes,
    })
}

/// Examines the project as `prepare` would, and keeps only the code that holds for the project as it stands too.
///
/// Preparing may add the SDK's files to the manifest's bindings and to the entry, and then resolves them with those.
fn examine_keeping_code(engine: &Engine, project: &Project, files: &mut Files) -> Result<Preparation> {
    let manifest = files.text(&project.file.manifest)?;
    let mut preparation = examine(engine, files, None, None)?;
    if files.text(&project.file.manifest)?.sha256 != manifest.sha256 {
        preparation.code.clear();
    }
    if preparation.project.entry_sdk != project.entry_sdk {
        preparation.code.remove(ENTRY);
    }
    Ok(preparation)
}

/// Spells a real path from the project's directory, if it lies there.
fn shown(path: &Path, root: &Path) -> String {
    let name = path.strip_prefix(root).unwrap_or(path);
    if name.as_os_str().is_empty() { ".".into() } else { name.to_string_lossy().into() }
}

impl BindingRights {
    /// Lists what a binding asks for, without resolving it.
    fn asked(name: &str, binding: &Binding, directory: &Path, root: &Path) -> Self {
        let Binding { handler, policy, .. } = binding;
        let sandbox = &policy.sandbox;
        let base = directory.join(handler.cwd.clone().unwrap_or_default());
        let names = |paths: &[&[PathBuf]]| -> Vec<_> {
            paths.concat().iter().map(|path| shown(&real_so_far(&base.join(path)), root)).collect()
        };
        let words = names(&[handler.path.as_slice()]).into_iter().chain(handler.command.clone());
        let function = handler.function.as_ref().map(|name| format!(":{name}")).unwrap_or_default();
        let hosts_of = |name: &String| (name.clone(), sandbox.secret_hosts.get(name).cloned().unwrap_or_default());
        Self {
            reference: name.into(),
            handler: words.chain(handler.args.clone()).collect::<Vec<_>>().join(" ") + &function,
            confined: name == ENTRY || binding.is_confined(),
            requires_approval: binding.requires_approval,
            expose: binding.expose.clone(),
            read_paths: names(&[&sandbox.read_paths, sandbox.state_dir.as_slice()]),
            write_paths: names(&[&sandbox.write_paths, sandbox.state_dir.as_slice()]),
            deny_paths: names(&[&sandbox.deny_paths]),
            protect_paths: names(&[&sandbox.protect_paths]),
            local_sockets: names(&[&sandbox.local_sockets]),
            child_processes: policy.has(Grant::Process),
            whole_network: policy.has_whole_network(),
            network_hosts: sandbox.network_hosts.clone().unwrap_or_default(),
            secrets: policy.secrets.iter().map(hosts_of).collect(),
            ..Self::default()
        }
    }

    /// Adds what resolving the binding has found: its code, its programs and their drift.
    fn add(&mut self, spec: &SandboxSpec, root: &Path, drift: &[Change]) {
        let own = spec.view.program.as_deref().map(real_so_far);
        self.programs.extend(own.iter().map(|path| shown(path, root)));
        for found in spec.view.shown().filter(|found| Some(found.path) != own.as_deref()) {
            let list = match found.origin {
                Origin::Data => continue,
                _ if found.rights.contains(Access::EXECUTE) => &mut self.programs,
                Origin::Runtime => &mut self.runtime_paths,
                Origin::Code | Origin::Package => &mut self.code_paths,
            };
            list.push(shown(found.path, root));
        }
        let locked: std::collections::HashSet<_> = spec.view.locked().map(|(path, _)| shown(path, root)).collect();
        let is_own = |change: &&Change| locked.contains(&change.path) || change.path == self.reference;
        self.drift = drift.iter().filter(is_own).cloned().collect();
    }
}
