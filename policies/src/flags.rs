//! Adds the command line's flags to a policy. Each adds to what a file says, and implies its grants.

use std::collections::BTreeSet;
use std::path::PathBuf;

use touba_base::{Problem, RefusalCode};

use crate::options::{OptionKind, PolicyOption};
use crate::policy::{DetailLevel, Grant, Policy};
use crate::ports::PublishedPort;

/// One use of a flag.
#[derive(Clone)]
pub struct GivenFlag {
    pub option: &'static PolicyOption,
    pub value: FlagValue,
}

/// A flag's value. Which of these it must be follows from the [`OptionKind`].
#[derive(Clone)]
pub enum FlagValue {
    /// A switch has no value.
    None,
    /// A path or a program.
    Path(PathBuf),
    /// A number, in the unit of its key.
    Number(u64),
    Port(PublishedPort),
    /// Any other value.
    Text(String),
}

impl Policy {
    /// Adds flags, in their order. A list grows, and a single value replaces the one that was there.
    pub fn add_flags(&mut self, flags: &[GivenFlag]) -> Result<(), Problem> {
        let mut wants_whole_network = self.has_whole_network();
        let mut implied = BTreeSet::new();
        for flag in flags {
            for option in flag.option.expanded() {
                self.add_value(&option.kind, flag.value.clone())?;
                implied.extend(option.grants);
                if matches!(option.kind, OptionKind::Switch) && option.grants.contains(&Grant::Network) {
                    wants_whole_network = true;
                }
            }
        }
        if wants_whole_network && self.sandbox.network_hosts.is_some() {
            let message = "the host's whole network cannot be granted together with a list of hosts";
            let hint = "Keep the list, and leave out --allow-network or the bare grant.";
            return Err(RefusalCode::PolicyInvalid.because(message, hint));
        }
        for grant in implied {
            self.grant(grant);
        }
        Ok(())
    }

    fn add_value(&mut self, kind: &OptionKind, value: FlagValue) -> Result<(), Problem> {
        match (kind, value) {
            (OptionKind::Paths(field) | OptionKind::Programs(field), FlagValue::Path(path)) => {
                field.get_mut(self).push(path);
            }
            (OptionKind::OnePath(field) | OptionKind::Program(field), FlagValue::Path(path)) => {
                *field.get_mut(self) = Some(path);
            }
            (OptionKind::Number { field, .. }, FlagValue::Number(number)) => *field.get_mut(self) = Some(number),
            (OptionKind::Names(field), FlagValue::Text(name)) => field.get_mut(self).push(name),
            (OptionKind::Ports(field), FlagValue::Port(port)) => field.get_mut(self).push(port),
            (OptionKind::Hosts(_), FlagValue::Text(host)) => self.add_host(&host),
            (OptionKind::Secrets(_), FlagValue::Text(secret)) => self.add_secret(&secret),
            (OptionKind::Variables(field), FlagValue::Text(assignment)) => {
                let (name, value) = assignment.split_once('=').ok_or_else(not_an_assignment)?;
                field.get_mut(self).insert(name.into(), value.into());
            }
            (OptionKind::Boolean(field), FlagValue::None) => *field.get_mut(self) = true,
            (OptionKind::Detail(field), FlagValue::Text(name)) if let Some(level) = DetailLevel::named(&name) => {
                *field.get_mut(self) = level;
            }
            (OptionKind::Switch, FlagValue::None) => {}
            _ => unreachable!("a flag's value is parsed as its row says"),
        }
        Ok(())
    }

    fn add_host(&mut self, host: &str) {
        self.grant(Grant::Network);
        add_once(self.sandbox.network_hosts.get_or_insert_default(), host);
    }

    /// Adds `NAME`, or `NAME@HOST`, which also allows that host.
    fn add_secret(&mut self, secret: &str) {
        let Some((name, host)) = secret.split_once('@') else {
            add_once(&mut self.secrets, secret);
            return;
        };
        add_once(&mut self.secrets, name);
        self.sandbox.secret_hosts.entry(name.into()).or_default().push(host.into());
        self.add_host(host);
    }
}

fn add_once(list: &mut Vec<String>, item: &str) {
    if !list.iter().any(|listed| listed == item) {
        list.push(item.into());
    }
}

/// The argument is not repeated: it may be a value whose name was forgotten.
fn not_an_assignment() -> Problem {
    let hint = r#"Write --env NAME=VALUE. To pass one of your own, write --env NAME="$NAME"."#;
    RefusalCode::EnvironmentInvalid.because("an --env argument has no `=`", hint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::{OPTIONS, by_flag};

    fn given(name: &str, text: &str) -> GivenFlag {
        let option = by_flag(name).unwrap();
        let value = match option.expanded()[0].kind {
            OptionKind::Switch | OptionKind::Boolean(_) => FlagValue::None,
            OptionKind::Number { .. } => FlagValue::Number(1),
            OptionKind::Paths(_) | OptionKind::OnePath(_) | OptionKind::Programs(_) | OptionKind::Program(_) => {
                FlagValue::Path(text.into())
            }
            OptionKind::Ports(_) => FlagValue::Port("1".parse().unwrap()),
            OptionKind::Detail(_) => FlagValue::Text("message".into()),
            _ => FlagValue::Text(text.into()),
        };
        GivenFlag { option, value }
    }

    #[test]
    fn each_flag_sets_its_key_and_implies_the_grants_that_this_needs() {
        for flag in OPTIONS.iter().filter_map(|option| option.flag) {
            let flag = given(flag.name, if flag.name == "env" { "a=b" } else { "a" });
            let mut policy = Policy::default();
            policy.add_flags(std::slice::from_ref(&flag)).unwrap();
            assert_eq!(policy.check(), Ok(()));
            for option in flag.option.expanded() {
                assert_eq!(option.count_in(&policy), option.key().iter().len());
                assert!(option.grants.iter().all(|grant| policy.has(*grant)));
            }
        }
    }

    #[test]
    fn a_secret_with_a_host_allows_that_host() {
        let mut policy = Policy::default();
        policy.add_flags(&[given("allow-host", "a"), given("secret", "K@a"), given("secret", "K@b")]).unwrap();
        assert_eq!(policy.grants, [Grant::Network, Grant::SecretRead]);
        assert_eq!(policy.secrets, ["K"]);
        assert_eq!(policy.sandbox.secret_hosts["K"], ["a", "b"]);
        assert_eq!(policy.sandbox.network_hosts.unwrap(), ["a", "b"]);
    }

    #[test]
    fn the_whole_network_and_a_list_of_hosts_exclude_each_other() {
        for (file, flags) in [
            ("{}", vec![given("allow-network", ""), given("secret", "K@a")]),
            (r#"{"grants": ["network"]}"#, vec![given("allow-host", "a")]),
            (r#"{"sandbox": {"network_hosts": []}}"#, vec![given("allow-network", "")]),
        ] {
            let refusal = Policy::parse(file).unwrap().add_flags(&flags).unwrap_err();
            assert!(refusal.message.contains("whole network"), "{file}");
        }
    }
}
