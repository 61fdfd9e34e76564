//! How far a draft may be widened: as far as the policy that the user gave, and no further.

use std::path::Path;
use std::sync::Arc;

use touba_base::Refusal;
use touba_base::paths::real_so_far;
use touba_engine::{Engine, Need};
use touba_policies::{Grant, Host, Origin, Policy, Request, Resolved, Target};
use touba_protocol::Rights;

pub struct Bounds {
    resolved: Arc<Resolved>,
    /// Each of its presets, by itself.
    presets: Vec<(String, Arc<Resolved>)>,
}

impl Bounds {
    pub fn of(engine: &Engine, request: &Request) -> Result<Self, Refusal> {
        let alone = |name: &String| {
            let mut policy = Policy::default();
            policy.grant(Grant::Process);
            policy.sandbox.presets.push(name.clone());
            Ok((name.clone(), engine.resolve(&Request::new(policy, Target::Nothing, request.base.clone()))?))
        };
        let presets = request.policy.sandbox.presets.iter().map(alone).collect::<Result<_, Refusal>>()?;
        Ok(Self { resolved: engine.resolve(request)?, presets })
    }

    /// The entry that meets a need within the bounds.
    pub fn meet(&self, need: &Need) -> Option<Need> {
        let policy = &self.resolved.policy;
        let has = |path: &Path, rights| self.resolved.granted_at(&real_so_far(path)).contains(rights);
        let is_within = match need {
            Need::Read(path) | Need::Code(path) if let Some(preset) = self.preset_with(&[path], Rights::READ) => {
                return Some(preset);
            }
            Need::Read(path) | Need::Code(path) => has(path, Rights::READ),
            Need::Write(path) => has(path, Rights::WRITE),
            Need::ReadWrite(path) => has(path, Rights::READ | Rights::WRITE),
            Need::Package(name, path) => {
                let named = policy.sandbox.packages.iter().find(|it| {
                    it.split('[').next().is_some_and(|it| it.replace(['_', '.'], "-").eq_ignore_ascii_case(name))
                });
                if let Some(named) = named {
                    return Some(Need::Package(named.clone(), path.clone()));
                }
                self.resolved.shown().any(|shown| shown.path.starts_with(path)) || has(path, Rights::READ)
            }
            // A toolchain's helper is no use without the rest.
            Need::Command(name, real)
                if name.is_absolute()
                    && let Some(preset) = self.preset_with(&[real], Rights::EXECUTE) =>
            {
                return Some(preset);
            }
            Need::Command(_, real) => self.resolved.rights_at(real).contains(Rights::EXECUTE),
            Need::Preset(name) => return self.preset_like(name),
            Need::Process => policy.has(Grant::Process),
            Need::Socket(path) => has(path, Rights::CONNECT),
            Need::Host(destination) => {
                let is_listed = |it: &touba_policies::Destination| {
                    policy.has_whole_network() || policy.hosts().iter().any(|host| host.matches(it))
                };
                let by_number =
                    touba_policies::Destination { host: Host::Address([127, 0, 0, 1].into()), port: destination.port };
                let spellings =
                    [destination.clone()].into_iter().chain(destination.host.is_loopback().then_some(by_number));
                return spellings.into_iter().find(is_listed).map(Need::Host);
            }
            Need::Secret(_) => true,
        };
        is_within.then(|| need.clone())
    }

    /// A package brings its dependencies, which may lie further out than it does.
    pub fn holds(&self, draft: &Resolved) -> bool {
        let mut packages = draft.shown().filter(|shown| shown.origin == Origin::Package);
        packages.all(|shown| self.resolved.granted_at(shown.path).contains(Rights::READ))
    }

    /// The smallest of the presets that gives a right to all these paths.
    pub fn preset_with(&self, paths: &[&std::path::PathBuf], rights: Rights) -> Option<Need> {
        let gives =
            |resolved: &Resolved| paths.iter().all(|path| resolved.granted_at(&real_so_far(path)).contains(rights));
        let fit = self.presets.iter().filter(|(_, resolved)| gives(resolved));
        fit.min_by_key(|(name, resolved)| (name == "system", resolved.shown().count()))
            .map(|(name, _)| Need::Preset(name.clone()))
    }

    /// The preset if it was named, or else the program that it is named for, if that may be run.
    fn preset_like(&self, name: &str) -> Option<Need> {
        if self.presets.iter().any(|(named, _)| named == name) {
            return Some(Need::Preset(name.into()));
        }
        let is_its = |path: &Path| touba_policies::preset_of(path) == Some(name);
        let mut runnable =
            self.resolved.shown().filter(|shown| shown.rights.contains(Rights::EXECUTE) && is_its(shown.path));
        let real = runnable.next().map(|shown| shown.path.to_owned());
        let named = self.resolved.policy.sandbox.allowed_commands.iter().find(|it| is_its(it));
        match (named, real) {
            (Some(named), real) => Some(Need::Command(named.clone(), real.unwrap_or_default())),
            (None, Some(real)) => self.preset_with(&[&real], Rights::EXECUTE),
            (None, None) => {
                self.presets.iter().any(|(named, _)| named == "system").then(|| Need::Preset("system".into()))
            }
        }
    }
}
