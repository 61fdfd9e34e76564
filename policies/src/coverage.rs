//! The one answer to "does this policy cover that need?".
//!
//! `touba learn` asks it of the policy that bounds a draft, and Studio of what its operator allows to every project.
//! Nothing here looks at the host, so the caller follows a path's links before it asks.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use touba_base::path_map::PathMap;

use crate::{Destination, Grant, HostPattern, Policy, Rights};

/// One thing that a handler wants to do.
#[derive(Clone, Copy, Debug)]
pub enum Need<'a> {
    /// Use a real path with all of these rights.
    Path(&'a Path, Rights),
    /// Reach every host and port that a pattern matches.
    Host(&'a HostPattern),
    /// Reach one host and port.
    Destination(&'a Destination),
    /// Have the proxy send a secret to a host.
    SecretFor { name: &'a str, host: &'a HostPattern },
    /// Start child processes.
    Process,
}

/// A set of rights, against which needs are tested. The default covers nothing.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// The rights to each real path, which hold for all that lies beneath it too.
    paths: PathMap<Rights>,
    hidden: Vec<PathBuf>,
    has_whole_network: bool,
    hosts: Vec<HostPattern>,
    secrets: BTreeMap<String, Vec<HostPattern>>,
    has_processes: bool,
}

impl Coverage {
    /// What a policy covers apart from paths. Which paths it covers depends on the host, so resolution adds them.
    pub fn without_paths(policy: &Policy) -> Self {
        let secrets = policy.sandbox.secret_hosts.keys();
        Self {
            has_whole_network: policy.has_whole_network(),
            hosts: policy.hosts(),
            secrets: secrets.map(|name| (name.clone(), policy.hosts_of_secret(name))).collect(),
            has_processes: policy.has(Grant::Process),
            ..Self::default()
        }
    }

    pub fn allow_path(&mut self, real: &Path, rights: Rights) {
        *self.paths.get_or_default(real.components().collect()) |= rights;
    }

    /// Takes every right to a real path away, whatever is allowed above or beneath it.
    pub fn hide_path(&mut self, real: &Path) {
        self.hidden.push(real.to_owned());
    }

    pub fn allow_host(&mut self, host: HostPattern) {
        self.hosts.push(host);
    }

    pub fn allow_secret(&mut self, name: &str, host: HostPattern) {
        self.secrets.entry(name.to_owned()).or_default().push(host);
    }

    pub fn covers(&self, need: Need) -> bool {
        match need {
            Need::Path(real, rights) => self.rights_at(real).contains(rights),
            Need::Host(host) => self.has_whole_network || any_covers(&self.hosts, host),
            Need::Destination(destination) => {
                self.has_whole_network || self.hosts.iter().any(|allowed| allowed.matches(destination))
            }
            Need::SecretFor { name, host } => self.secrets.get(name).is_some_and(|hosts| any_covers(hosts, host)),
            Need::Process => self.has_processes,
        }
    }

    fn rights_at(&self, real: &Path) -> Rights {
        // The part of a path that does not exist yet may still hold a `..`, which could lead anywhere.
        let may_lead_out = real.components().any(|name| name == Component::ParentDir);
        if may_lead_out || self.hidden.iter().any(|hidden| real.starts_with(hidden)) {
            return Rights::empty();
        }
        let plain: PathBuf = real.components().collect();
        plain.ancestors().filter_map(|above| self.paths.get(above)).copied().collect()
    }
}

fn any_covers(allowed: &[HostPattern], host: &HostPattern) -> bool {
    allowed.iter().any(|allowed| allowed.covers(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(text: &str) -> HostPattern {
        HostPattern::parse(text).unwrap()
    }

    #[test]
    fn rights_to_a_path_add_up_beneath_it_and_end_at_what_is_hidden() {
        let mut coverage = Coverage::default();
        coverage.allow_path("/project".as_ref(), Rights::READ);
        coverage.allow_path("/project/out".as_ref(), Rights::WRITE);
        coverage.hide_path("/project/out/keys".as_ref());
        for (path, rights, expected) in [
            ("/project/", Rights::READ, true),
            ("/project/a", Rights::WRITE, false),
            ("/project/out/a", Rights::READ | Rights::WRITE, true),
            ("/project/out/keys/a", Rights::READ, false),
            ("/project-2/a", Rights::READ, false),
            ("/project/absent/../../etc", Rights::READ, false),
        ] {
            assert_eq!(coverage.covers(Need::Path(path.as_ref(), rights)), expected, "{path}");
        }
    }

    #[test]
    fn a_secret_is_covered_for_its_own_hosts_only() {
        let sandbox = r#"{"network_hosts": ["*.example"], "secret_hosts": {"KEY": ["a.example"]}}"#;
        let json = format!(r#"{{"grants": ["network", "secret_read"], "secrets": ["KEY"], "sandbox": {sandbox}}}"#);
        let coverage = Coverage::without_paths(&Policy::parse(&json).unwrap());
        assert!(coverage.covers(Need::Host(&host("b.example:443"))));
        assert!(!coverage.covers(Need::Host(&host("b.example:22"))));
        assert!(coverage.covers(Need::SecretFor { name: "KEY", host: &host("a.example") }));
        assert!(!coverage.covers(Need::SecretFor { name: "KEY", host: &host("b.example") }));
        assert!(!coverage.covers(Need::SecretFor { name: "OTHER", host: &host("a.example") }));
        assert!(!coverage.covers(Need::Process));
    }

    #[test]
    fn the_whole_network_covers_every_host() {
        let coverage = Coverage::without_paths(&Policy::parse(r#"{"grants": ["network", "process"]}"#).unwrap());
        assert!(coverage.covers(Need::Host(&host("a.example:22"))) && coverage.covers(Need::Process));
    }
}
