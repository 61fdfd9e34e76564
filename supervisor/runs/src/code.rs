//! Finds each binding's code, in the same way for the lock and for the run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use touba_base::{Problem, Result};
use touba_engine::Engine;
use touba_policies::{Binding, MAX_TIMEOUT_MS, Request, Resolved, Role};
use touba_records::Store;

use crate::fence::Fence;
use crate::files::Files;
use crate::project::{ENTRY, Project};

/// For an entry that no budget of time would end.
const ENTRY_DEFAULT_MS: u64 = 60 * 60 * 1000;

/// What every binding of one run has in common.
pub(crate) struct Setting {
    pub locked_in: Option<PathBuf>,
    pub protected: Vec<PathBuf>,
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

impl Setting {
    pub fn new(project: &Project, files: &Files, is_locked: bool, is_dry: bool) -> Self {
        let (protected, hidden) = (project.records(files), vec![Store::of(&files.root).directory]);
        Self { locked_in: is_locked.then(|| files.root.clone()), protected, hidden, is_dry, fence: files.fence.clone() }
    }

    pub fn request(&self, binding: &Binding, directory: &Path) -> Result<Request> {
        let Self { locked_in, protected, hidden, is_dry, .. } = self;
        let mut request = binding.request(directory)?;
        if *is_dry {
            (request.policy.sandbox.state_dir, request.policy.sandbox.local_sockets) = (None, Vec::new());
        }
        Ok(Request {
            locked_in: locked_in.clone(),
            protected: protected.clone(),
            hidden: hidden.clone(),
            is_dry: *is_dry,
            ..request
        })
    }

    /// The bindings whose names are `wanted`.
    pub fn resolve(
        &self,
        engine: &Engine,
        project: &Project,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<BTreeMap<String, (Request, Resolved)>, ResolveError> {
        for (name, (binding, directory)) in &project.bindings {
            if let Some(fence) = &self.fence {
                let checked = fence.check_asked(binding, name == ENTRY, directory).map_err(fence.refuse);
                checked.map_err(|problem| ResolveError::Fenced(problem.about(name)))?;
            }
        }
        let resolve = |name: &String| {
            Ok((name.clone(), self.resolve_one(engine, project, name).map_err(|error| error.about(name))?))
        };
        project.bindings.keys().filter(|name| wanted(name)).map(resolve).collect()
    }

    pub fn resolve_one(
        &self,
        engine: &Engine,
        project: &Project,
        name: &str,
    ) -> Result<(Request, Resolved), ResolveError> {
        let (binding, directory) = &project.bindings[name];
        let mut request = self.request(binding, directory)?;
        if name == ENTRY {
            let has_budget = project.budgets.contains_key(&crate::budget::Budget::Time);
            request.policy.timeout_ms.get_or_insert(if has_budget { MAX_TIMEOUT_MS } else { ENTRY_DEFAULT_MS });
            request.role = Role::Entry;
            // A replay runs the entry, and nothing else.
            request.is_dry = false;
            request.policy.sandbox.code_paths.extend(project.entry_sdk.iter().map(Into::into));
        }
        let resolved = std::sync::Arc::unwrap_or_clone(engine.resolve(&request)?);
        if let Some(fence) = &self.fence {
            fence.check_resolved(&resolved).map_err(fence.refuse).map_err(ResolveError::Fenced)?;
        }
        Ok((request, resolved))
    }
}
