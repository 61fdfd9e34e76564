//! Limits what a project may ask for, when nobody has vouched for its files.
//!
//! The fence is applied to the same reading of the files that is then run, so no edit can slip between the two. It
//! reports a [`Violation`], and whoever set the fence words the refusal and its remedy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::paths::{is_bare_name, real_so_far};
use touba_base::{Problem, Redactor, Result};
use touba_policies::{Binding, Coverage, HostPattern, Need, Policy, Rights, preset};
use touba_resolve::{Origin, Shown, View, is_installed, is_system};

use crate::sdk;

const KEY_SUFFIX: &str = "_API_KEY";
/// A shorter value is not redacted, because it would be found in ordinary text.
const MIN_REDACTED_BYTES: usize = 8;

/// What the operator allows to every project.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Allowance {
    /// Directories that a binding may be granted, beside its own project's.
    pub paths: Vec<PathBuf>,
    /// Hosts that a binding may reach.
    pub hosts: Vec<String>,
    /// Names of variables, each with the hosts to which it may be sent. One that has none, like any other name that
    /// ends in `_API_KEY`, may be sent to `hosts`.
    pub secrets: BTreeMap<String, Vec<String>>,
}

/// The bounds of one project: its own directory, and what the operator allows beyond that.
#[derive(Clone)]
pub struct Fence {
    /// The real path of the project's directory.
    pub project: PathBuf,
    pub allowance: Allowance,
    /// Words the refusal of a violation. Only whoever set the fence knows how it can be widened.
    pub refuse: fn(Violation) -> Problem,
}

/// Something that a project asks for, and that its fence does not allow.
#[derive(Clone, Debug, PartialEq)]
pub enum Violation {
    /// One of the project's own files, by this name, leads outside its directory.
    FileOutside(String),
    /// A binding would run as trusted host code.
    Unconfined,
    /// A binding asks for `sandbox.dev`, which reaches beyond its project.
    Dev,
    /// A binding names this preset, which is not built in.
    Preset(String),
    /// A binding asks for the host's whole network.
    WholeNetwork,
    /// A binding would hold the value of this secret, and not a placeholder.
    SecretValue(String),
    /// The proxy would send a secret to a host that may not have it.
    SecretHost { name: String, host: String },
    /// A binding would reach this host.
    Host(String),
    /// A binding would be shown this real path.
    Path(PathBuf),
}

impl Allowance {
    /// Makes a redactor for each secret of this process that a project could be given, and for those named in `others`.
    pub fn redactor(&self, others: &[String]) -> Redactor {
        let is_secret = |name: &str| self.has_secret(name) || others.iter().any(|other| other == name);
        let mut values = Vec::new();
        for (name, value) in std::env::vars_os() {
            if name.to_str().is_some_and(is_secret) && value.len() >= MIN_REDACTED_BYTES {
                values.push(value);
            }
        }
        Redactor::new(values.iter().map(|value| value.as_encoded_bytes()))
    }

    /// Checks that a policy keeps to named hosts, and that its handler holds none of its secrets.
    pub fn check_is_proxied(policy: &Policy) -> Result<(), Violation> {
        if policy.has_whole_network() {
            return Err(Violation::WholeNetwork);
        }
        for name in &policy.secrets {
            if !policy.sandbox.secret_hosts.contains_key(name) {
                return Err(Violation::SecretValue(name.clone()));
            }
        }
        Ok(())
    }

    fn has_secret(&self, name: &str) -> bool {
        name.ends_with(KEY_SUFFIX) || self.secrets.contains_key(name)
    }

    fn check_network(&self, policy: &Policy) -> Result<(), Violation> {
        Self::check_is_proxied(policy)?;
        let coverage = self.network_coverage(policy.sandbox.secret_hosts.keys());
        for (name, hosts) in &policy.sandbox.secret_hosts {
            for host in hosts {
                if !HostPattern::parse(host).is_some_and(|host| coverage.covers(Need::SecretFor { name, host: &host }))
                {
                    return Err(Violation::SecretHost { name: name.clone(), host: host.clone() });
                }
            }
        }
        for host in policy.sandbox.network_hosts.iter().flatten() {
            if !HostPattern::parse(host).is_some_and(|host| coverage.covers(Need::Host(&host))) {
                return Err(Violation::Host(host.clone()));
            }
        }
        Ok(())
    }

    /// The hosts that a project may reach, and those to which each of these secrets may be sent.
    fn network_coverage<'a>(&self, secrets: impl Iterator<Item = &'a String>) -> Coverage {
        let mut coverage = Coverage::default();
        let all_hosts = self.hosts.iter().chain(self.secrets.values().flatten());
        for host in all_hosts.filter_map(|host| HostPattern::parse(host)) {
            coverage.allow_host(host);
        }
        for name in secrets.filter(|name| self.has_secret(name)) {
            let hosts = match self.secrets.get(name) {
                Some(own) if !own.is_empty() => own,
                _ => &self.hosts,
            };
            for host in hosts.iter().filter_map(|host| HostPattern::parse(host)) {
                coverage.allow_secret(name, host);
            }
        }
        coverage
    }
}

impl Fence {
    /// Checks one of the project's own files, by its real path.
    pub(crate) fn check_file(&self, name: &str, real: &Path) -> Result<(), Violation> {
        if !real.starts_with(&self.project) || !is_plain(real) {
            return Err(Violation::FileOutside(name.into()));
        }
        Ok(())
    }

    /// Checks what a binding asks for, before anything is looked up or made for it. Its paths start at `directory`.
    pub(crate) fn check_asked(&self, binding: &Binding, is_entry: bool, directory: &Path) -> Result<(), Violation> {
        let sandbox = &binding.policy.sandbox;
        if !is_entry && !binding.is_confined() {
            return Err(Violation::Unconfined);
        }
        if sandbox.dev {
            return Err(Violation::Dev);
        }
        if let Some(name) = sandbox.presets.iter().find(|name| !preset::RESERVED.contains(&name.as_str())) {
            return Err(Violation::Preset(name.clone()));
        }
        self.allowance.check_network(&binding.policy)?;

        let base = directory.join(binding.handler.cwd.clone().unwrap_or_default());
        let granted = [&sandbox.read_paths, &sandbox.write_paths, &sandbox.local_sockets].into_iter().flatten();
        for path in granted.chain(&sandbox.state_dir) {
            self.check_path(&real_so_far(&base.join(path)))?;
        }
        self.check_path(&real_so_far(&base))?;

        for program in sandbox.interpreter.iter().chain(&sandbox.allowed_commands) {
            self.check_program(program, &base)?;
        }
        if let Some(command) = &binding.handler.command {
            self.check_program(Path::new(command), &base)?;
        }
        Ok(())
    }

    /// Checks what the sandbox will really show, since code is found by globs and among a program's arguments too.
    pub(crate) fn check_view(&self, view: &View) -> Result<(), Violation> {
        let coverage = self.path_coverage();
        for shown in view.shown() {
            if !coverage.covers(Need::Path(shown.path, Rights::all())) && !is_allowed_anywhere(&shown) {
                return Err(Violation::Path(shown.path.into()));
            }
        }
        Ok(())
    }

    /// Whoever may run a program can read it. The engine checks where one that is a link may lead.
    fn check_program(&self, program: &Path, base: &Path) -> Result<(), Violation> {
        if is_bare_name(program) {
            return Ok(());
        }
        let mut path = base.join(program);
        if let (Some(directory), Some(name)) = (path.parent(), path.file_name()) {
            path = real_so_far(directory).join(name);
        }
        if is_system(&path) && is_plain(&path) {
            return Ok(());
        }
        self.check_path(&path)
    }

    fn check_path(&self, real: &Path) -> Result<(), Violation> {
        if !self.path_coverage().covers(Need::Path(real, Rights::all())) {
            return Err(Violation::Path(real.into()));
        }
        Ok(())
    }

    /// The paths that the project may be given, with any right.
    fn path_coverage(&self) -> Coverage {
        let mut coverage = Coverage::default();
        for root in self.allowance.paths.iter().chain([&self.project]) {
            coverage.allow_path(root, Rights::all());
        }
        coverage
    }
}

/// Says whether any project may be shown this, wherever it lies.
fn is_allowed_anywhere(shown: &Shown) -> bool {
    match shown.origin {
        Origin::Runtime => true,
        // An npm workspace links a package to its sources, wherever those are.
        Origin::Package => is_installed(shown.path) || is_system(shown.path),
        Origin::Code => sdk::is_released(shown.path),
        Origin::Data => false,
    }
}

/// Says whether a path has no `..`, which the part of it that does not exist may still hold.
fn is_plain(path: &Path) -> bool {
    !path.iter().any(|name| name == "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(host: &str, secret: Option<&str>) -> Result<(), Violation> {
        let allowance = Allowance {
            paths: Vec::new(),
            hosts: vec!["*.api.example".into()],
            secrets: BTreeMap::from([("TOKEN".into(), vec!["git.example".into()])]),
        };
        let mut policy = Policy::default();
        policy.sandbox.network_hosts = Some(vec![host.into()]);
        if let Some(name) = secret {
            policy.secrets.push(name.into());
            policy.sandbox.secret_hosts.insert(name.into(), vec![host.into()]);
        }
        allowance.check_network(&policy)
    }

    #[test]
    fn only_an_allowed_host_may_be_reached() {
        assert_eq!(check("eu.api.example", None), Ok(()));
        assert_eq!(check("git.example", None), Ok(()));
        assert_eq!(check("other.example", None), Err(Violation::Host("other.example".into())));
    }

    #[test]
    fn a_secret_goes_only_to_its_own_hosts() {
        assert_eq!(check("git.example", Some("TOKEN")), Ok(()));
        assert_eq!(check("eu.api.example", Some("MODEL_API_KEY")), Ok(()));
        for (host, name) in [("eu.api.example", "TOKEN"), ("git.example", "MODEL_API_KEY"), ("eu.api.example", "OTHER")]
        {
            assert_eq!(check(host, Some(name)), Err(Violation::SecretHost { name: name.into(), host: host.into() }));
        }
    }
}
