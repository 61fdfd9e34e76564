//! Finds each binding's code, in the same way for the lock and for the run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use touba_base::{Problem, Result};
use touba_engine::{Engine, SandboxSpec};
use touba_policies::MAX_TIMEOUT_MS;
use touba_records::RunStore;
use touba_resolve::{Request, Role};

use crate::budget::Budget;
use crate::fence::Fence;
use crate::files::Files;
use crate::project::{ENTRY, PlacedBinding, Project};

/// The timeout of an entry that no budget of time would end.
const ENTRY_DEFAULT_MS: u64 = 60 * 60 * 1000;

/// What a binding asks of the engine, and what that resolved to on this host.
#[derive(Clone)]
pub(crate) struct BindingCode {
    pub request: Request,
    pub spec: Arc<SandboxSpec>,
}

/// The code of a project's bindings and of its entry, by name.
pub(crate) type ProjectCode = BTreeMap<String, BindingCode>;

/// Resolves bindings, with the settings that all those of one run have in common.
pub(crate) struct CodeResolver {
    /// The project's directory, if its code is locked.
    pub locked_in: Option<PathBuf>,
    /// Files that no handler may change.
    pub protected: Vec<PathBuf>,
    /// Paths that no handler may see.
    pub hidden: Vec<PathBuf>,
    /// Nothing is to run, so nothing may be made or needed that only a run would use.
    pub is_dry: bool,
    fence: Option<Fence>,
}

/// Why a binding's code was not resolved. Admission reports the two kinds under different checks.
pub(crate) enum ResolveError {
    /// The binding asks for more than the fence allows.
    Fenced(Problem),
    /// Its policy is flawed, or this host cannot run it.
    Refused(Problem),
}

impl ResolveError {
    pub fn into_problem(self) -> Problem {
        match self {
            Self::Fenced(problem) | Self::Refused(problem) => problem,
        }
    }

    fn about(self, binding: &str) -> Self {
        match self {
            Self::Fenced(problem) => Self::Fenced(problem.about(binding)),
            Self::Refused(problem) => Self::Refused(problem.about(binding)),
        }
    }
}

impl From<Problem> for ResolveError {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem)
    }
}

impl CodeResolver {
    /// Makes a resolver for code that is not locked, and is about to run.
    pub fn new(project: &Project, files: &Files) -> Self {
        Self {
            locked_in: None,
            protected: project.own_files(files),
            hidden: vec![RunStore::of(&files.root).directory],
            is_dry: false,
            fence: files.fence.clone(),
        }
    }

    /// Makes a resolver that finds the code as a lock would have it, for a caller that runs nothing.
    pub fn for_review(project: &Project, files: &Files) -> Self {
        Self { locked_in: Some(files.root.clone()), is_dry: true, ..Self::new(project, files) }
    }

    /// Resolves the bindings whose names are `wanted`. The fence must allow all the others too.
    pub fn resolve(
        &self,
        engine: &Engine,
        project: &Project,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<ProjectCode, ResolveError> {
        for name in project.bindings.keys() {
            self.check_asked(project, name).map_err(|problem| ResolveError::Fenced(problem.about(name)))?;
        }
        let mut code = ProjectCode::new();
        for name in project.bindings.keys().filter(|name| wanted(name)) {
            let found = self.resolve_one(engine, project, name).map_err(|error| error.about(name))?;
            code.insert(name.clone(), found);
        }
        Ok(code)
    }

    /// Checks what a binding asks for against the fence, if there is one. This comes before [`Self::resolve_one`].
    pub fn check_asked(&self, project: &Project, name: &str) -> Result<()> {
        let Some(fence) = &self.fence else { return Ok(()) };
        let PlacedBinding { binding, directory } = &project.bindings[name];
        fence.check_asked(binding, name == ENTRY, directory).map_err(fence.refuse)
    }

    /// Resolves one binding, and checks what its sandbox would show against the fence.
    pub fn resolve_one(&self, engine: &Engine, project: &Project, name: &str) -> Result<BindingCode, ResolveError> {
        let mut request = self.request(&project.bindings[name])?;
        if name == ENTRY {
            let has_budget = project.budgets.contains_key(&Budget::Time);
            request.policy.timeout_ms.get_or_insert(if has_budget { MAX_TIMEOUT_MS } else { ENTRY_DEFAULT_MS });
            request.role = Role::Entry;
            // A replay runs the entry, and nothing else.
            request.is_dry = false;
            request.policy.sandbox.code_paths.extend(project.entry_sdk.iter().map(Into::into));
        }
        let spec = engine.resolve(&request)?;
        if let Some(fence) = &self.fence {
            fence.check_view(&spec.view).map_err(fence.refuse).map_err(ResolveError::Fenced)?;
        }
        Ok(BindingCode { request, spec })
    }

    fn request(&self, placed: &PlacedBinding) -> Result<Request> {
        let mut request = Request::for_binding(&placed.binding, &placed.directory)?;
        if self.is_dry {
            request.policy.sandbox.state_dir = None;
            request.policy.sandbox.local_sockets.clear();
        }
        request.locked_in = self.locked_in.clone();
        request.protected = self.protected.clone();
        request.hidden = self.hidden.clone();
        request.is_dry = self.is_dry;
        Ok(request)
    }
}
