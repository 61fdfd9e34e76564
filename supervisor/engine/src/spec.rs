//! From a request to all that is decided before a launch.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use touba_base::{Problem, RefusalCode, Result};
use touba_mechanisms::bubblewrap::{self, Lease, Setup};
use touba_mechanisms::{Enforcement, landlock};
use touba_resolve::{Draft, GuardedPaths, HostFacts, HostReader, OwnPlaces, Request, View};
use touba_workspace::guards::Guard;

use crate::broker::deputy;
use crate::host::{Engine, own_path, sdks_programs};
use crate::own_directory::OwnDirectory;
use crate::recorder::Undoing;
use crate::{Mechanism, remedy};

/// What any number of sandboxes can be launched from.
#[derive(Clone, Debug)]
pub struct SandboxSpec {
    /// What the handler gets.
    pub view: Arc<View>,
    /// How the mechanism makes that true.
    pub(crate) enforcement: Enforcement,
    /// What keeps the handler from planting something for the host to run.
    pub(crate) guard: Guard,
    /// The guarded files that the handler can change, with the operator's leave.
    pub unguarded: Vec<PathBuf>,
    /// Where the files that Touba provides lie, if no mount shows them.
    pub(crate) own_directory: Option<Arc<OwnDirectory>>,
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
    pub fn mechanism(&self) -> Mechanism {
        if self.enforcement.is_without_namespaces() { Mechanism::Landlock } else { Mechanism::Bubblewrap }
    }

    pub fn landlock_abi(&self) -> u32 {
        self.enforcement.landlock_abi
    }

    /// Whether what the handler changes is recorded, unless the user's settings turn that off.
    pub fn is_recorded(&self) -> bool {
        self.undoing.is_some()
    }

    /// Whether a path that is denied, protected or a client's may appear later, and must then be covered like any other.
    pub fn can_go_out_of_date(&self) -> bool {
        let sandbox = &self.view.policy.sandbox;
        !sandbox.deny_paths.is_empty() || !sandbox.protect_paths.is_empty() || self.guard.holds_a_project()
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

    /// Gives the spec of a run's step as of now. `verified` is what its request resolved to at admission.
    pub fn resolve_step(&self, request: &Request, verified: &SandboxSpec) -> Result<SandboxSpec> {
        self.resolve_step_with(&HostReader::default(), request, verified)
    }

    pub(crate) fn resolve_step_with(
        &self,
        reader: &HostReader,
        request: &Request,
        verified: &SandboxSpec,
    ) -> Result<SandboxSpec> {
        let mut spec = self.resolve_with(reader, request)?;
        if !Arc::make_mut(&mut spec.view).inherit_pins(&verified.view) {
            let hint = "Run `touba prepare --mode check`.";
            return Err(RefusalCode::PathInvalid.because("code files have come or gone since admission", hint));
        }
        match &verified.view.bytecode {
            Some(file) => self.with_bytecode(spec, file),
            None => Ok(spec),
        }
    }

    /// Shows a handler the compiled code of its locked Python.
    pub(crate) fn with_bytecode(&self, mut spec: SandboxSpec, file: &Path) -> Result<SandboxSpec> {
        Arc::make_mut(&mut spec.view).show_bytecode(file).map_err(Problem::exhausted)?;
        spec.enforcement = match &spec.own_directory {
            Some(own) => {
                own.provide(&spec.view).map_err(Problem::exhausted)?;
                landlock::compile(&spec.view, self.landlock_abi)?
            }
            None => bubblewrap::compile(&spec.view, self.landlock_abi, can_broker)?,
        };
        Ok(spec)
    }

    /// This is where the mechanism is chosen.
    pub(crate) fn resolve_with(&self, reader: &HostReader, request: &Request) -> Result<SandboxSpec> {
        request.policy.check().map_err(|(_, refusal)| refusal)?;
        if self.questions.is_some() && request.policy.has_whole_network() {
            let message = "nobody can be asked about a host, since the host's whole network is granted";
            return Err(RefusalCode::PolicyInvalid.because(message, "Leave out one of the two."));
        }
        touba_mechanisms::check(request, self.landlock_abi)?;
        match self.mechanism() {
            Mechanism::Bubblewrap => self.resolve_for_bubblewrap(reader, request),
            Mechanism::Landlock => self.resolve_without_namespaces(reader, request),
        }
    }

    fn resolve_for_bubblewrap(&self, reader: &HostReader, request: &Request) -> Result<SandboxSpec> {
        let draft = Draft::new(reader, request, &self.facts(&self.programs()))?;
        let (guard, guarded_paths) = Guard::set_up(reader, request, &draft)?;
        let view = Arc::new(draft.restrict(&guarded_paths)?);
        let enforcement = bubblewrap::compile(&view, self.landlock_abi, can_broker)?;
        let undoing = Undoing::of(request, &view);
        Ok(SandboxSpec { view, enforcement, guard, unguarded: Vec::new(), own_directory: None, undoing })
    }

    fn resolve_without_namespaces(&self, reader: &HostReader, request: &Request) -> Result<SandboxSpec> {
        let (own, programs) = (OwnDirectory::make(&self.caches)?, self.programs());
        let facts = HostFacts { can_broker: || true, own_directory: Some(&own.files), ..self.facts(&programs) };
        let draft = Draft::new(reader, request, &facts)?;
        let (guard, unguarded) = Guard::without_mounts(reader, request, &draft);
        let view = Arc::new(draft.restrict(&GuardedPaths::default())?);
        let enforcement = landlock::compile(&view, self.landlock_abi)?;
        if let Some(first) = unguarded.first()
            && !self.choice.allows_unguarded
        {
            return Err(remedy::unguarded(first));
        }
        own.provide(&view).map_err(Problem::exhausted)?;
        let undoing = Undoing::of(request, &view);
        Ok(SandboxSpec { view, enforcement, guard, unguarded, own_directory: Some(own.into()), undoing })
    }

    /// Stages now what a launch would. Locked files are checked against their pins as they are copied.
    pub fn keep(&self, spec: &SandboxSpec) -> Result<Kept> {
        if spec.mechanism() == Mechanism::Landlock {
            return landlock::verify_pins(&spec.view).map(|()| Kept { _leases: Vec::new() });
        }
        let mounts = bubblewrap::mounts(&spec.view, &spec.enforcement);
        let setup = Setup::new(&spec.view, &spec.enforcement, mounts, &self.caches)?;
        Ok(Kept { _leases: setup.leases })
    }

    /// Where Touba's own files lie, with the helper programs that this engine uses.
    pub fn own_places(&self) -> OwnPlaces {
        self.facts(&self.programs()).own_places()
    }

    fn programs(&self) -> Vec<PathBuf> {
        [own_path().into()].into_iter().chain(self.bwrap.clone()).chain(sdks_programs()).collect()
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
            own_directory: None,
            certificates: |with_authority| touba_egress::certificates(with_authority).map_err(Problem::exhausted),
        }
    }
}
