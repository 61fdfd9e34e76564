//! How far a draft may be widened: as far as the policy that the user gave, and no further.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use touba_base::Result;
use touba_base::paths::real_so_far;
use touba_engine::{Engine, PolicyEntry, SandboxSpec};
use touba_policies::preset::preset_of;
use touba_policies::{Coverage, Destination, Grant, Host, Need, Policy, Rights};
use touba_resolve::{Request, Target, View, means_a_built_in_preset};

/// All that a draft may come to have.
pub struct Ceiling {
    spec: Arc<SandboxSpec>,
    coverage: Coverage,
    presets: Vec<PresetAlone>,
    named_writes: Vec<PathBuf>,
}

/// What one of the policy's presets gives by itself.
struct PresetAlone {
    name: String,
    coverage: Coverage,
    /// How many paths it shows.
    size: usize,
}

impl Ceiling {
    pub fn of(engine: &Engine, request: &Request) -> Result<Self> {
        let mut presets = Vec::new();
        for name in &request.policy.sandbox.presets {
            let mut policy = Policy::default();
            policy.grant(Grant::Process);
            policy.sandbox.presets.push(name.clone());
            let view = &engine.resolve(&Request::new(policy, Target::Nothing, request.base.clone()))?.view;
            presets.push(PresetAlone { name: name.clone(), coverage: view.coverage(), size: view.shown().count() });
        }
        let spec = engine.resolve(request)?;
        let write_paths = request.policy.sandbox.write_paths.iter();
        let named_writes = write_paths.map(|path| real_so_far(&request.base.join(path))).collect();
        Ok(Self { coverage: spec.view.coverage(), spec, presets, named_writes })
    }

    /// Gives the entry that does what `wanted` would, and lies within the ceiling. Often that is `wanted` itself.
    pub fn meet(&self, wanted: &PolicyEntry) -> Option<PolicyEntry> {
        let has = |path: &Path, rights| self.coverage.covers(Need::Path(&real_so_far(path), rights));
        let is_within = match wanted {
            PolicyEntry::Read(path) | PolicyEntry::Code(path) => match self.preset_with(&[path], Rights::READ) {
                Some(preset) => return Some(preset),
                None => has(path, Rights::READ),
            },
            PolicyEntry::Write(path) => has(path, Rights::WRITE),
            PolicyEntry::ReadWrite(path) => has(path, Rights::READ | Rights::WRITE),
            PolicyEntry::Package(name, path) => match self.package_named(name) {
                Some(named) => return Some(PolicyEntry::Package(named.clone(), path.clone())),
                None => self.spec.view.shown().any(|shown| shown.path.starts_with(path)) || has(path, Rights::READ),
            },
            // A toolchain's helper is no use without the rest.
            PolicyEntry::Command(name, real)
                if name.is_absolute()
                    && let Some(preset) = self.preset_with(&[real], Rights::EXECUTE) =>
            {
                return Some(preset);
            }
            PolicyEntry::Command(_, real) => has(real, Rights::EXECUTE),
            PolicyEntry::Preset(name) => return self.preset_like(name),
            PolicyEntry::Process => self.coverage.covers(Need::Process),
            PolicyEntry::Dev => self.is_dev(),
            PolicyEntry::Socket(path) => has(path, Rights::CONNECT),
            PolicyEntry::Host(destination) => return self.host_like(destination).map(PolicyEntry::Host),
            PolicyEntry::Secret(_) => true,
        };
        is_within.then(|| wanted.clone())
    }

    /// Whether the user's policy has a write grant of exactly this path.
    pub fn names_for_writing(&self, path: &Path) -> bool {
        self.named_writes.contains(&real_so_far(path))
    }

    pub fn is_dev(&self) -> bool {
        self.spec.view.policy.sandbox.dev
    }

    /// Whether a draft as a whole lies within the ceiling, as each of its entries does. A package brings its
    /// dependencies and a script its interpreter, which may lie further out. A narrow write grant may lift a guard that
    /// a wide one keeps, and a wide one may lack a guard that a narrow one brings.
    pub fn holds(&self, draft: &View) -> bool {
        let bound = &self.spec.view;
        let written = draft.shown().filter(|shown| shown.rights.contains(Rights::WRITE)).map(|shown| shown.path);
        let lifts_a_guard = written
            .chain(bound.protected())
            .any(|path| draft.tree.is_writable(path) && !draft.is_protected(path) && bound.is_protected(path));
        !lifts_a_guard && draft.shown().all(|shown| self.coverage.covers(Need::Path(shown.path, shown.rights)))
    }

    /// Gives the smallest of the presets that gives a right to all these paths.
    pub fn preset_with(&self, paths: &[&PathBuf], rights: Rights) -> Option<PolicyEntry> {
        let gives_all = |preset: &&PresetAlone| {
            paths.iter().all(|path| preset.coverage.covers(Need::Path(&real_so_far(path), rights)))
        };
        let smallest =
            self.presets.iter().filter(gives_all).min_by_key(|preset| (preset.name == "system", preset.size));
        Some(PolicyEntry::Preset(smallest?.name.clone()))
    }

    /// Whether `--dev` is the bound, and has all that a preset would show. It has none of the user's own.
    fn holds_preset(&self, name: &str) -> bool {
        self.is_dev() && self.spec.view.presets.contains(name) && means_a_built_in_preset(name)
    }

    /// Gives a package as the policy spells it, with its extras.
    fn package_named(&self, name: &str) -> Option<&String> {
        let is_it = |listed: &&String| {
            let without_extras = listed.split('[').next().unwrap_or_default();
            without_extras.replace(['_', '.'], "-").eq_ignore_ascii_case(name)
        };
        self.spec.view.policy.sandbox.packages.iter().find(is_it)
    }

    /// Gives a destination in a spelling that the policy allows. The loopback has several.
    fn host_like(&self, destination: &Destination) -> Option<Destination> {
        let mut spellings = vec![destination.clone()];
        if destination.host.is_loopback() {
            spellings.push(Destination { host: Host::Address([127, 0, 0, 1].into()), port: destination.port });
        }
        spellings.into_iter().find(|spelling| self.coverage.covers(Need::Destination(spelling)))
    }

    /// Gives the preset if it was named, or else the program that it is named for, if that may be run.
    fn preset_like(&self, name: &str) -> Option<PolicyEntry> {
        let is_named = |name: &str| self.presets.iter().any(|preset| preset.name == name);
        if is_named(name) || self.holds_preset(name) {
            return Some(PolicyEntry::Preset(name.into()));
        }
        let view = &self.spec.view;
        let is_its = |path: &Path| preset_of(path) == Some(name);
        let runnable = view.shown().find(|shown| shown.rights.contains(Rights::EXECUTE) && is_its(shown.path));
        let real = runnable.map(|shown| shown.path.to_owned());
        let allowed = view.policy.sandbox.allowed_commands.iter().find(|command| is_its(command));
        match (allowed, real) {
            (Some(allowed), real) => Some(PolicyEntry::Command(allowed.clone(), real.unwrap_or_default())),
            (None, Some(real)) => self.preset_with(&[&real], Rights::EXECUTE),
            (None, None) => is_named("system").then(|| PolicyEntry::Preset("system".into())),
        }
    }
}
