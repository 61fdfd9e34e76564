//! Changes that Touba makes to a policy after reading it: where its paths start, and which rights it may keep.

use std::path::Path;

use touba_base::paths::is_bare_name;

use crate::options::{Field, InWorkspace, OPTIONS, OptionKind, PolicyOption};
use crate::policy::{Grant, Policy};

impl Policy {
    /// Makes the relative paths absolute. A bare program name stays a name, to be found on `PATH`.
    pub fn anchor(&mut self, base: &Path) {
        for option in OPTIONS {
            let paths = match &option.kind {
                OptionKind::Paths(field) | OptionKind::Programs(field) => field.get_mut(self).as_mut_slice(),
                OptionKind::OnePath(field) | OptionKind::Program(field) => field.get_mut(self).as_mut_slice(),
                _ => continue,
            };
            let are_programs = matches!(option.kind, OptionKind::Programs(_) | OptionKind::Program(_));
            for path in paths {
                if !(are_programs && is_bare_name(path)) {
                    *path = base.join(&path);
                }
            }
        }
    }

    /// Narrows a policy that a cloned repository may have written to what gives no right beyond a workspace. Also
    /// returns the keys that lost something.
    pub fn within_a_workspace(self) -> (Self, Vec<&'static str>) {
        // It starts empty, so that a key is kept only if its row says so.
        let mut kept = Self::default();
        let mut dropped = Vec::new();

        // These give no right, and `check` must still see them in order to refuse them.
        kept.handler = self.handler.clone();
        kept.requires_approval = self.requires_approval;
        kept.expose = self.expose.clone();
        kept.sandbox.profile = self.sandbox.profile.clone();
        kept.sandbox.required = self.sandbox.required;

        if self.has(Grant::Process) {
            kept.grant(Grant::Process);
        }
        // Any other grant does nothing without a key, which is reported in its place.
        if self.has(Grant::Network) {
            dropped.push("grants");
        }
        for option in OPTIONS {
            match option.in_workspace {
                InWorkspace::Dropped => {}
                InWorkspace::Kept => copy_whole(option, &self, &mut kept),
                InWorkspace::KeptIf(is_kept) => copy_part(option, is_kept, &self, &mut kept),
            }
            let lost_a_value = option.count_in(&kept) < option.count_in(&self);
            let lost_a_list = matches!(&option.kind, OptionKind::Hosts(field) if field.get(&kept) != field.get(&self));
            if lost_a_value || lost_a_list {
                dropped.extend(option.key());
            }
        }
        (kept, dropped)
    }

    /// Takes away every way to a network, or to a socket of the host's.
    pub fn go_offline(&mut self) {
        self.grants.retain(|grant| !matches!(grant, Grant::Network | Grant::NetworkLocal));
        self.sandbox.local_sockets.clear();
        self.sandbox.network_hosts = None;
        self.sandbox.published_ports.clear();
        // Without its hosts, such a secret would be handed over in clear.
        let unseen = std::mem::take(&mut self.sandbox.secret_hosts);
        self.secrets.retain(|name| !unseen.contains_key(name));
    }
}

/// Copies the value of one key from one policy to another.
fn copy_whole(option: &PolicyOption, from: &Policy, to: &mut Policy) {
    fn copy<T: Clone>(field: &Field<T>, from: &Policy, to: &mut Policy) {
        field.get_mut(to).clone_from(field.get(from));
    }
    match &option.kind {
        OptionKind::Paths(field) | OptionKind::Programs(field) => copy(field, from, to),
        OptionKind::OnePath(field) | OptionKind::Program(field) => copy(field, from, to),
        OptionKind::Names(field) | OptionKind::Secrets(field) => copy(field, from, to),
        OptionKind::Hosts(field) => copy(field, from, to),
        OptionKind::Ports(field) => copy(field, from, to),
        OptionKind::Variables(field) => copy(field, from, to),
        OptionKind::SecretHosts(field) => copy(field, from, to),
        OptionKind::Number { field, .. } => copy(field, from, to),
        OptionKind::Boolean(field) => copy(field, from, to),
        OptionKind::Detail(field) => copy(field, from, to),
        OptionKind::Switch | OptionKind::Shorthand(_) => {}
    }
}

/// Copies those of a key's names or programs that pass a test. Of any other kind of key, nothing is copied.
fn copy_part(option: &PolicyOption, is_kept: fn(&str) -> bool, from: &Policy, to: &mut Policy) {
    match &option.kind {
        OptionKind::Names(field) => {
            let names = field.get(from).iter().filter(|name| is_kept(name));
            *field.get_mut(to) = names.cloned().collect();
        }
        OptionKind::Programs(field) => {
            let programs = field.get(from).iter().filter(|program| is_kept(&program.to_string_lossy()));
            *field.get_mut(to) = programs.cloned().collect();
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_every_list() -> Policy {
        let json = r#"{
            "grants": ["filesystem_read", "filesystem_write", "process", "network", "network_local", "secret_read"],
            "timeout_ms": 5, "secrets": ["HELD", "UNSEEN"], "error_codes": ["E"], "error_detail": "message",
            "sandbox": {
                "dev": true, "read_paths": ["r", "/r"], "write_paths": ["w"], "code_paths": ["c"], "deny_paths": ["d"],
                "protect_paths": ["p"], "local_sockets": ["s"], "state_dir": "state", "interpreter": "python3",
                "allowed_commands": ["ls", "bin/tool"], "presets": ["git", "mine"], "packages": ["x"], "env": {"A": "b"},
                "published_ports": [1],
                "network_hosts": ["a"], "secret_hosts": {"UNSEEN": ["a"]}, "limits": {"max_tasks": 7}
            }
        }"#;
        Policy::parse(json).unwrap()
    }

    #[test]
    fn every_relative_path_is_anchored_and_a_bare_program_is_not() {
        let mut policy = with_every_list();
        policy.anchor(Path::new("/b"));
        let paths: Vec<_> = OPTIONS.iter().flat_map(|option| option.paths_in(&policy)).collect();
        let expected =
            ["/b/r", "/r", "/b/w", "/b/d", "/b/p", "/b/c", "python3", "ls", "/b/bin/tool", "/b/state", "/b/s"];
        assert_eq!(paths, expected.map(Path::new));
    }

    #[test]
    fn a_workspace_keeps_restrictions_and_what_stays_inside_it() {
        let (kept, dropped) = with_every_list().within_a_workspace();
        let expected = r#"{
            "grants": ["process"], "timeout_ms": 5, "error_codes": ["E"],
            "sandbox": {
                "deny_paths": ["d"], "protect_paths": ["p"], "allowed_commands": ["ls"], "presets": ["git"],
                "env": {"A": "b"}, "limits": {"max_tasks": 7}
            }
        }"#;
        assert_eq!(format!("{kept:?}"), format!("{:?}", Policy::parse(expected).unwrap()));
        assert_eq!(
            dropped.join(" ").replace("sandbox.", ""),
            "grants dev read_paths write_paths code_paths packages interpreter presets allowed_commands state_dir \
             local_sockets network_hosts published_ports secrets secret_hosts error_detail"
        );
    }

    #[test]
    fn going_offline_does_not_reveal_an_unseen_secret() {
        let mut policy = with_every_list();
        policy.go_offline();
        assert_eq!(policy.secrets, ["HELD"]);
        assert!(!policy.has(Grant::Network) && policy.hosts().is_empty() && policy.check().is_ok());
    }
}
