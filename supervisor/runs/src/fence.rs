//! For a project whose files nobody has vouched for: the rights that it may ask for at all. Studio sets one.
//!
//! It is applied to the same reading of the files that is then run, so no edit can slip between the two.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::Redactor;
use touba_base::paths::{is_bare_name, real_so_far};
use touba_policies::paths::{is_installed, is_system};
use touba_policies::{Binding, HostPattern, Origin, Policy, Resolved, Shown, is_built_in_preset};
use touba_records::{Code, Problem};

use crate::{Result, sdk};

const KEY_SUFFIX: &str = "_API_KEY";
/// A shorter value would be found in ordinary text.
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

#[derive(Clone)]
pub struct Fence {
    /// A real path.
    pub project: PathBuf,
    pub allowance: Allowance,
}

fn refused(message: String, flag: &str) -> Problem {
    let hint = format!("Change the project or, if you mean to allow that, start Studio with `{flag}`.");
    Code::StudioRightNotAllowed.because(message, hint)
}

fn is_covered<'a>(host: &str, allowed: impl IntoIterator<Item = &'a String>) -> bool {
    let mut allowed = allowed.into_iter().filter_map(|text| HostPattern::parse(text));
    HostPattern::parse(host).is_some_and(|host| allowed.any(|allowed| allowed.covers(&host)))
}

impl Allowance {
    /// Knows each secret of this process that a project could be given, and the `others`.
    pub fn redactor(&self, others: &[String]) -> Redactor {
        let is_secret = |name: &str| self.has_secret(name) || others.iter().any(|other| other == name);
        let secrets = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_secret));
        let values: Vec<_> =
            secrets.map(|(_, value)| value).filter(|value| value.len() >= MIN_REDACTED_BYTES).collect();
        Redactor::new(values.iter().map(|value| value.as_encoded_bytes()))
    }

    fn has_secret(&self, name: &str) -> bool {
        name.ends_with(KEY_SUFFIX) || self.secrets.contains_key(name)
    }

    /// Whether a policy keeps to named hosts, and holds none of its secrets.
    pub fn check_is_proxied(policy: &Policy) -> Result<()> {
        let never = |message: String, hint| Err(Code::StudioRightNotAllowed.because(message, hint));
        if policy.has_whole_network() {
            return never("it asks for the host's whole network".into(), "Name its hosts in `sandbox.network_hosts`.");
        }
        match policy.secrets.iter().find(|name| !policy.sandbox.secret_hosts.contains_key(*name)) {
            None => Ok(()),
            Some(name) => never(
                format!("it asks for the value of {name}, which it could send anywhere"),
                "Name that secret's hosts in `sandbox.secret_hosts`. The handler then gets a placeholder.",
            ),
        }
    }

    fn check_network(&self, policy: &Policy) -> Result<()> {
        Self::check_is_proxied(policy)?;
        for (name, hosts) in &policy.sandbox.secret_hosts {
            let own = self.secrets.get(name).filter(|hosts| !hosts.is_empty());
            let is_allowed = |host: &&String| self.has_secret(name) && is_covered(host, own.unwrap_or(&self.hosts));
            if let Some(host) = hosts.iter().find(|host| !is_allowed(host)) {
                return Err(refused(format!("it would send {name} to {host}"), &format!("--secret {name}@{host}")));
            }
        }
        let all = || self.hosts.iter().chain(self.secrets.values().flatten());
        match policy.sandbox.network_hosts.iter().flatten().find(|host| !is_covered(host, all())) {
            None => Ok(()),
            Some(host) => Err(refused(format!("it would reach {host}"), &format!("--allow-host {host}"))),
        }
    }
}

impl Fence {
    /// For one of the project's own files, by its real path.
    pub(crate) fn check_file(&self, name: &str, real: &Path) -> Result<()> {
        if is_beneath(real, &self.project) {
            return Ok(());
        }
        let hint = "Keep the source, the manifest, the profile and the lock in the project's directory.";
        Err(Code::StudioRightNotAllowed.because(format!("{name} leads outside the project"), hint))
    }

    /// Before anything is looked up or made for the binding. Its paths start at `directory`.
    pub(crate) fn check_asked(&self, binding: &Binding, is_entry: bool, directory: &Path) -> Result<()> {
        let (sandbox, never) = (&binding.policy.sandbox, Code::StudioRightNotAllowed);
        if !is_entry && !binding.is_confined() {
            return Err(never.because("Studio runs no unconfined binding", "Set its `sandbox.required` to true."));
        }
        if let Some(name) = sandbox.presets.iter().find(|name| !is_built_in_preset(name)) {
            let hint = "Name its programs in `sandbox.allowed_commands`, and its files in `sandbox.read_paths`.";
            return Err(never.because(format!("Studio gives only built-in presets, and `{name}` is none"), hint));
        }
        self.allowance.check_network(&binding.policy)?;

        let base = directory.join(binding.handler.cwd.clone().unwrap_or_default());
        let named = [&sandbox.read_paths, &sandbox.write_paths, &sandbox.local_sockets].into_iter().flatten();
        let named = named.chain(&sandbox.state_dir).map(|path| base.join(path));
        named.chain([base.clone()]).try_for_each(|path| self.check_path(&real_so_far(&path)))?;

        // Whoever may run a program can read it. The engine checks where one that is a link may lead.
        let command = binding.handler.command.iter().map(Path::new);
        let programs = sandbox.interpreter.iter().chain(&sandbox.allowed_commands).map(PathBuf::as_path).chain(command);
        let placed = programs.filter(|program| !is_bare_name(program)).map(|program| {
            let path = base.join(program);
            path.parent().zip(path.file_name()).map_or(path.clone(), |(above, name)| real_so_far(above).join(name))
        });
        placed.filter(|path| !is_system(path) || !is_plain(path)).try_for_each(|path| self.check_path(&path))
    }

    /// What the sandbox will really show: code is found by globs and among a program's arguments too.
    pub(crate) fn check_resolved(&self, resolved: &Resolved) -> Result<()> {
        let is_allowed = |shown: &Shown| {
            self.has(shown.path)
                || match shown.origin {
                    Origin::Runtime => true,
                    // An npm workspace links a package to its sources, wherever those are.
                    Origin::Package => is_installed(shown.path) || is_system(shown.path),
                    Origin::Code => sdk::is_released(shown.path),
                    Origin::Data => false,
                }
        };
        resolved.shown().find(|shown| !is_allowed(shown)).map_or(Ok(()), |shown| self.check_path(shown.path))
    }

    fn has(&self, real: &Path) -> bool {
        self.allowance.paths.iter().chain([&self.project]).any(|root| is_beneath(real, root))
    }

    fn check_path(&self, real: &Path) -> Result<()> {
        if self.has(real) {
            return Ok(());
        }
        Err(refused(format!("{} lies outside the project", real.display()), "--allow-path DIR"))
    }
}

/// The part of a path that does not exist may still hold a `..`.
fn is_plain(path: &Path) -> bool {
    !path.iter().any(|name| name == "..")
}

fn is_beneath(real: &Path, root: &Path) -> bool {
    real.starts_with(root) && is_plain(real)
}
