//! The format of an agent's profile, and the built-in ones. `docs/agents.md` describes it for users.
//!
//! A *profile* says how to start a whole coding agent under `--dev`, and which hosts and keys that agent needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use touba_base::{RefusalCode, Result};

use crate::definition::{Definition, is_plain_path, is_variable};
use crate::hosts::HostPattern;
use crate::options::by_flag;
use crate::{FlagValue, GivenFlag, Grant, Policy};

const BUILT_IN: [(&str, &str); 4] = [
    ("claude", include_str!("../data/agents/claude.toml")),
    ("codex", include_str!("../data/agents/codex.toml")),
    ("gemini", include_str!("../data/agents/gemini.toml")),
    ("opencode", include_str!("../data/agents/opencode.toml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentProfile {
    version: Option<u32>,
    /// The agent's program: a name on the caller's `PATH`, or a full path.
    pub command: String,
    /// Arguments that go before the user's.
    #[serde(default)]
    pub args: Vec<String>,
    /// Hosts that are allowed whichever key is set.
    #[serde(default)]
    hosts: Vec<String>,
    /// The variables that may hold a key, each with the hosts to which the proxy sends it.
    #[serde(default)]
    keys: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The first text of some files beneath the agent's `HOME`.
    #[serde(default)]
    pub files: BTreeMap<PathBuf, String>,
}

impl Definition for AgentProfile {
    const KIND: &str = "agent";
    const HINT: &str = "An agent's profile is TOML, with the keys that docs/agents.md lists.";

    fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|(name, _)| *name)
    }

    fn built_in(name: &str) -> Option<Self> {
        let (_, definition) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        Some(toml::from_str(definition).expect("a test reads every built-in profile"))
    }

    fn is_reserved(_name: &str) -> bool {
        false
    }

    fn checked(self) -> std::result::Result<Self, String> {
        if self.version.is_some_and(|version| version != 1) {
            return Err("this version of Touba reads profiles of `version` 1".into());
        }
        // A relative path would name a program of the project's, which the agent can replace.
        if self.command.is_empty() || self.command.contains('/') && Path::new(&self.command).is_relative() {
            return Err("`command` must be a program's name or its full path".into());
        }
        let mut hosts = self.hosts.iter().chain(self.keys.values().flatten());
        if let Some(host) = hosts.find(|host| HostPattern::parse(host).is_none()) {
            return Err(format!("{host:?} is no HOST, *.HOST or HOST:PORT"));
        }
        if let Some((name, _)) = self.keys.iter().find(|(name, hosts)| hosts.is_empty() || name.contains('@')) {
            return Err(format!("the key {name:?} must be a variable's name, with at least one host"));
        }
        if !self.env.iter().all(|(name, value)| is_variable(name, value)) {
            return Err("`env` holds a malformed variable".into());
        }
        if !self.files.keys().all(|path| is_plain_path(path) && path.file_name().is_some()) {
            return Err("each of `files` must be a plain path beneath HOME".into());
        }
        Ok(self)
    }
}

impl AgentProfile {
    /// Adds `--dev`, the hosts, the variables, and each key that `is_set`. What the user's policy says of a key or a
    /// variable stands.
    pub fn add_to(&self, policy: &mut Policy, is_set: impl Fn(&str) -> bool) -> Result<()> {
        if policy.has_whole_network() {
            let message = "an agent cannot have the whole network, since its key must pass through Touba's proxy";
            return Err(RefusalCode::PolicyInvalid.because(message, "Name more hosts with --allow-host."));
        }
        let has_a_key = self.keys.is_empty() || self.keys.keys().any(|name| is_set(name));
        // A user who names a host has another way to a model, such as a local server.
        if !has_a_key && !policy.has(Grant::Network) {
            let names: Vec<_> = self.keys.keys().map(String::as_str).collect();
            let hint = format!("Export {}. A login by browser is not supported.", names.join(" or "));
            return Err(RefusalCode::EnvironmentInvalid.because(format!("no key is set for {}", self.command), hint));
        }

        let flag = |name, value| GivenFlag { option: by_flag(name).expect("the table has this flag"), value };
        let mut flags = vec![flag("dev", FlagValue::None)];
        for host in &self.hosts {
            flags.push(flag("allow-host", FlagValue::Text(host.clone())));
        }
        for (name, hosts) in &self.keys {
            if is_set(name) && !policy.secrets.contains(name) {
                flags.extend(hosts.iter().map(|host| flag("secret", FlagValue::Text(format!("{name}@{host}")))));
            }
        }
        for (name, value) in &self.env {
            if !policy.secrets.contains(name) {
                policy.sandbox.env.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        policy.add_flags(&flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_KEYS: &str = "command = 'a'\nenv = { V = 'profile' }\nkeys = { A = ['a.test'], B = ['b.test'] }";

    fn applied(given: &str, set: &str) -> Result<Policy> {
        let mut policy = Policy::parse(given).unwrap();
        AgentProfile::parse(TWO_KEYS, "p.toml".as_ref())?.add_to(&mut policy, |name| name == set)?;
        Ok(policy)
    }

    #[test]
    fn every_built_in_profile_gives_a_policy_that_holds_no_key() {
        for (name, source) in BUILT_IN {
            let mut policy = Policy::default();
            AgentProfile::parse(source, name.as_ref()).unwrap().add_to(&mut policy, |_| true).unwrap();
            assert_eq!(policy.check(), Ok(()), "{name}");
            assert!(!policy.secrets.is_empty() && policy.secrets.len() == policy.sandbox.secret_hosts.len(), "{name}");
        }
    }

    #[test]
    fn only_a_key_that_is_set_opens_its_hosts_and_the_users_choices_stand() {
        assert_eq!(applied("{}", "B").unwrap().sandbox.network_hosts.unwrap(), ["b.test"]);
        assert!(applied("{}", "C").unwrap_err().hint.starts_with("Export A or B."));
        assert!(applied(r#"{"grants": ["network"]}"#, "A").unwrap_err().message.contains("whole network"));

        let gateway = r#"{"grants": ["network", "secret_read"], "secrets": ["A"],
            "sandbox": {"env": {"V": "own"}, "network_hosts": ["own.test"], "secret_hosts": {"A": ["own.test"]}}}"#;
        let sandbox = applied(gateway, "A").unwrap().sandbox;
        assert_eq!((sandbox.network_hosts.unwrap(), &*sandbox.env["V"]), (vec!["own.test".into()], "own"));
    }

    #[test]
    fn a_flaw_is_named() {
        for (source, part) in [
            ("hosts = []", "missing field `command`"),
            ("command = 'bin/a'", "full path"),
            ("command = 'a'\nversion = 2", "`version` 1"),
            ("command = 'a'\nhosts = ['https://a.test']", "is no HOST"),
            ("command = 'a'\nkeys.A = []", "at least one host"),
            ("command = 'a'\nfiles.'../x' = ''", "plain path"),
        ] {
            let message = AgentProfile::parse(source, "p.toml".as_ref()).err().unwrap().message;
            assert!(message.starts_with("p.toml:") && message.contains(part), "{message}");
        }
    }
}
