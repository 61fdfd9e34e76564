//! From a request to all that is decided before a launch.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use touba_base::{Problem, RefusalCode, Result};
use touba_mechanisms::Enforcement;
use touba_mechanisms::bubblewrap::{self, Lease, Setup};
use touba_resolve::{Draft, HostFacts, HostReader, OwnPlaces, ReadLog, Request, View};
use touba_workspace::guards::Guard;

use crate::broker::deputy;
use crate::host::{Engine, own_path};
use crate::recorder::Undoing;

/// What any number of sandboxes can be launched from.
#[derive(Clone, Debug)]
pub struct SandboxSpec {
    /// What the handler gets.
    pub view: View,
    /// How the mechanism makes that true.
    pub(crate) enforcement: Enforcement,
    /// What keeps the handler from planting something for the host to run.
    pub(crate) guard: Guard,
    /// How its changes are recorded, if they are.
    pub(crate) undoing: Option<Undoing>,
}

/// The staged copies of a handler's files, which stay in the cache while this lives.
pub struct Kept {
    _leases: Vec<Lease>,
}

/// Finding this out can cost a process, so it is done once, and only if a mechanism asks.
fn can_broker() -> bool {
    static IS_POSSIBLE: LazyLock<bool> = LazyLock::new(deputy::is_possible);
    *IS_POSSIBLE
}

impl SandboxSpec {
    pub fn landlock_abi(&self) -> u32 {
        self.enforcement.landlock_abi
    }

    /// Whether what the handler changes is recorded, unless the user's settings turn that off.
    pub fn is_recorded(&self) -> bool {
        self.undoing.is_some()
    }

    /// Whether a project's placeholders, or its closed directories, rely on this.
    pub fn has_placeholders(&self) -> bool {
        self.guard.holds_a_project()
    }

    /// The names of the handler's variables, apart from its secrets.
    pub fn variable_names(&self) -> Vec<String> {
        self.enforcement.environment(&self.view).into_keys().collect()
    }
}

impl Engine {
    /// Checks a request against this host, finds what its program needs, and decides how to enforce that.
    pub fn resolve(&self, request: &Request) -> Result<Arc<SandboxSpec>> {
        self.resolve_with(&HostReader::default(), request).map(Arc::new)
    }

    /// Resolves a request, and also gives a log of all that the result depends on.
    pub(crate) fn resolve_logged(&self, request: &Request) -> Result<(SandboxSpec, Option<ReadLog>)> {
        let reader = HostReader::with_log();
        let spec = self.resolve_with(&reader, request)?;
        Ok((spec, reader.into_log()))
    }

    /// This is where the mechanism is chosen.
    fn resolve_with(&self, reader: &HostReader, request: &Request) -> Result<SandboxSpec> {
        request.policy.check().map_err(|(_, refusal)| refusal)?;
        if self.questions.is_some() && request.policy.has_whole_network() {
            let message = "nobody can be asked about a host, since the host's whole network is granted";
            return Err(RefusalCode::PolicyInvalid.because(message, "Leave out one of the two."));
        }
        bubblewrap::check(&request.policy, self.landlock_abi)?;
        let draft = Draft::new(reader, request, &self.facts(&self.programs()))?;
        let (guard, guarded_paths) = Guard::set_up(reader, request, &draft)?;
        let view = draft.restrict(&guarded_paths)?;
        let enforcement = bubblewrap::compile(&view, self.landlock_abi, can_broker)?;
        let undoing = Undoing::of(request, &view);
        Ok(SandboxSpec { view, enforcement, guard, undoing })
    }

    /// Stages now what a launch would. Locked files are checked against their pins as they are copied.
    pub fn keep(&self, spec: &SandboxSpec) -> Result<Kept> {
        let mounts = bubblewrap::mounts(&spec.view, &spec.enforcement);
        let setup = Setup::new(&spec.view, &spec.enforcement, mounts, &self.caches)?;
        Ok(Kept { _leases: setup.leases })
    }

    /// Where Touba's own files lie, with the helper programs that this engine uses.
    pub fn own_places(&self) -> OwnPlaces {
        self.facts(&self.programs()).own_places()
    }

    fn programs(&self) -> [PathBuf; 2] {
        [own_path().into(), self.bwrap.clone()]
    }

    fn facts<'a>(&'a self, programs: &'a [PathBuf]) -> HostFacts<'a> {
        HostFacts {
            is_observed: self.observer.is_some(),
            asks_about_hosts: self.questions.is_some(),
            can_broker,
            own_program: own_path(),
            launcher: &self.launcher,
            programs,
            caches: &self.caches,
            certificates: |with_authority| touba_egress::certificates(with_authority).map_err(Problem::exhausted),
        }
    }
}
