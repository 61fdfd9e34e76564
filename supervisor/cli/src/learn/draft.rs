//! A set of entries, and the policy that they come to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use touba_base::paths::parent;
use touba_engine::PolicyEntry;
use touba_policies::options::{OPTIONS, OptionKind, PolicyOption};
use touba_policies::{DetailLevel, Grant, Policy, Rights, options};

use super::ceiling::Ceiling;
use crate::explain::looks_like_a_credential;

/// More files than this in one directory become that directory, and more programs their preset.
const MANY: usize = 8;

/// The entries that a policy under study has so far.
#[derive(Clone, Default, PartialEq)]
pub struct PolicyDraft {
    pub entries: BTreeSet<PolicyEntry>,
    /// Whether it is the user's own policy, whole. Its entries then say nothing.
    pub is_the_bound: bool,
}

impl PolicyDraft {
    /// Adds an entry. Reading and writing become two, so that each can be dropped by itself.
    pub fn add(&mut self, need: PolicyEntry) {
        if self.already_has(&need) {
            return;
        }
        if let PolicyEntry::ReadWrite(path) = need {
            self.add(PolicyEntry::Read(path.clone()));
            self.add(PolicyEntry::Write(path));
        } else {
            self.entries.insert(need);
        }
    }

    pub fn the_bound() -> Self {
        Self { is_the_bound: true, ..Self::default() }
    }

    pub fn writes(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry, PolicyEntry::Write(_)))
    }

    /// Drops each path that the same right to a directory above has made needless.
    pub fn drop_covered(&mut self, ceiling: &Ceiling) {
        // In this order a directory comes before what is in it.
        for entry in std::mem::take(&mut self.entries) {
            self.add_within(entry, ceiling);
        }
    }

    /// Adds an entry, and keeps a write grant that the user has named even inside another. It may lift a guard.
    pub fn add_within(&mut self, need: PolicyEntry, ceiling: &Ceiling) {
        if let PolicyEntry::Write(path) | PolicyEntry::ReadWrite(path) = &need
            && ceiling.names_for_writing(path)
        {
            self.entries.insert(PolicyEntry::Write(path.clone()));
        }
        self.add(need);
    }

    /// Whether the same right to a directory above has taken the place of this entry.
    fn already_has(&self, need: &PolicyEntry) -> bool {
        let has = |path: &Path, entry: fn(PathBuf) -> PolicyEntry| {
            path.ancestors().any(|above| self.entries.contains(&entry(above.into())))
        };
        match need {
            PolicyEntry::Read(path) => has(path, PolicyEntry::Read),
            PolicyEntry::Write(path) => has(path, PolicyEntry::Write),
            _ => false,
        }
    }

    /// Whether it grants the path of this need, or a directory above.
    pub fn covers(&self, need: &PolicyEntry) -> bool {
        let (PolicyEntry::Read(path) | PolicyEntry::Write(path) | PolicyEntry::ReadWrite(path)) = need else {
            return false;
        };
        let is_above = |entry: &PolicyEntry| matches!(entry, PolicyEntry::Read(above) | PolicyEntry::Write(above) if path.starts_with(above));
        self.entries.iter().any(is_above)
    }

    /// Puts one entry in the place of each long list, if the draft then stays within the bounds and is fit.
    pub fn shorten(&mut self, ceiling: &Ceiling, base: &Path, is_fit: impl Fn(&Self) -> bool) {
        let mut groups: BTreeMap<PolicyEntry, Vec<PolicyEntry>> = BTreeMap::new();
        for need in &self.entries {
            if !looks_like_a_credential(need, base)
                && let Some(whole) = wider_entry(need, ceiling)
            {
                groups.entry(whole).or_default().push(need.clone());
            }
        }
        for (whole, parts) in groups {
            if parts.len() > MANY && ceiling.meet(&whole).is_some() {
                let mut shorter = self.clone();
                shorter.entries.retain(|need| !parts.contains(need));
                shorter.entries.insert(whole);
                if is_fit(&shorter) {
                    *self = shorter;
                }
            }
        }
    }

    /// The draft as a policy file. What restricts or sets up cannot be learned, and is copied from `given`.
    pub fn document(&self, given: &Policy, base: &Path) -> Value {
        let mut document = PolicyDocument { json: json!({}), grants: Vec::new() };
        for need in &self.entries {
            document.add_need(need, given, base);
        }
        for option in OPTIONS {
            if option.is_copied_to_drafts || self.is_the_bound {
                document.copy(option, given, base);
            }
        }
        if self.is_the_bound {
            document.grants.extend(&given.grants);
        }
        document.finish()
    }
}

/// The entry that would stand for this one and for those beside it.
fn wider_entry(need: &PolicyEntry, ceiling: &Ceiling) -> Option<PolicyEntry> {
    match need {
        PolicyEntry::Read(path) => Some(PolicyEntry::Read(parent(path).into())),
        PolicyEntry::Write(path) => Some(PolicyEntry::Write(parent(path).into())),
        // It becomes a glob, since the directory may hold data too.
        PolicyEntry::Code(path) => {
            Some(PolicyEntry::Code(parent(path).join("*").with_extension(path.extension().unwrap_or_default())))
        }
        PolicyEntry::Command(_, real) => ceiling.preset_with(&[real], Rights::EXECUTE),
        _ => None,
    }
}

/// A policy file that is being written.
struct PolicyDocument {
    json: Value,
    /// The grants that its keys need.
    grants: Vec<Grant>,
}

impl PolicyDocument {
    /// Writes what the flag for this need would add.
    fn add_need(&mut self, need: &PolicyEntry, given: &Policy, base: &Path) {
        let (flag, value) = need.flag(base);
        self.add_flag(flag, value.as_deref());
        // An unseen secret keeps its hosts, without which the handler would hold it.
        if let PolicyEntry::Secret(name) = need {
            for host in given.sandbox.secret_hosts.get(name).into_iter().flatten() {
                append(&mut self.json["sandbox"]["secret_hosts"][name], json!(host));
                self.add_flag("--allow-host", Some(host));
            }
        }
    }

    fn add_flag(&mut self, flag: &str, value: Option<&str>) {
        let option = options::by_flag(flag.trim_start_matches('-')).expect("each need has a flag of the table");
        for option in option.expanded() {
            self.grants.extend(option.grants);
            if let Some(key) = option.key() {
                append(self.value_at(key), json!(value));
            }
        }
    }

    /// Copies one key from the user's policy, if it is set there.
    fn copy(&mut self, option: &PolicyOption, given: &Policy, base: &Path) {
        let short = |path: &PathBuf| json!(PolicyEntry::Read(path.clone()).flag(base).1);
        let program = |program: &PathBuf| json!(program.to_string_lossy());
        let value = match &option.kind {
            OptionKind::Paths(field) => list(field.get(given).iter().map(short)),
            OptionKind::Programs(field) => list(field.get(given).iter().map(program)),
            OptionKind::Boolean(field) if *field.get(given) => json!(true),
            OptionKind::Detail(field) if *field.get(given) != DetailLevel::None => json!(field.get(given)),
            OptionKind::Ports(field) => list(field.get(given).iter().map(|port| json!(port))),
            OptionKind::Hosts(field) => json!(field.get(given)),
            OptionKind::SecretHosts(field) if !field.get(given).is_empty() => json!(field.get(given)),
            OptionKind::Names(field) | OptionKind::Secrets(field) => {
                list(field.get(given).iter().map(|name| json!(name)))
            }
            OptionKind::OnePath(field) => json!(field.get(given).as_ref().map(short)),
            OptionKind::Program(field) => json!(field.get(given).as_ref().map(program)),
            OptionKind::Variables(field) if !field.get(given).is_empty() => json!(field.get(given)),
            OptionKind::Number { field, .. } => json!(field.get(given)),
            _ => Value::Null,
        };
        if let Some(key) = option.key()
            && !value.is_null()
        {
            *self.value_at(key) = value;
            self.grants.extend(option.grants);
        }
    }

    /// The value at a dotted key. It is null if it has not been set.
    fn value_at(&mut self, key: &str) -> &mut Value {
        key.split('.').fold(&mut self.json, |object, name| &mut object[name])
    }

    fn finish(mut self) -> Value {
        let names: BTreeSet<_> = self.grants.iter().map(Grant::to_string).collect();
        if !names.is_empty() {
            self.json["grants"] = json!(names);
        }
        self.json
    }
}

/// A list that has each item once, or null if there is none.
fn list(items: impl Iterator<Item = Value>) -> Value {
    let mut list = Value::Null;
    for item in items {
        append(&mut list, item);
    }
    list
}

/// Makes `item` the last of a list, and its only one of that value. Null counts as an empty list.
fn append(list: &mut Value, item: Value) {
    if let Value::Array(items) = list {
        items.retain(|listed| *listed != item);
        items.push(item);
    } else {
        *list = json!([item]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_has_what_was_learned_and_the_restrictions_that_were_given() {
        let given = json!({
            "grants": ["filesystem_read", "network", "secret_read"], "timeout_ms": 5, "secrets": ["K"],
            "sandbox": {
                "read_paths": ["/b"], "deny_paths": ["/b/.env"], "network_hosts": ["a", "z"], "secret_hosts": {"K": ["a"]}
            }
        });
        let mut draft = PolicyDraft::default();
        for need in [PolicyEntry::ReadWrite("/b/out".into()), PolicyEntry::Process, PolicyEntry::Secret("K".into())] {
            draft.add(need);
        }
        let expected = json!({
            "grants": ["filesystem_read", "filesystem_write", "network", "process", "secret_read"],
            "timeout_ms": 5, "secrets": ["K"],
            "sandbox": {
                "read_paths": ["out"], "write_paths": ["out"], "deny_paths": [".env"],
                "network_hosts": ["a"], "secret_hosts": {"K": ["a"]}
            }
        });
        assert_eq!(draft.document(&Policy::parse(&given.to_string()).unwrap(), Path::new("/b")), expected);
    }
}
