//! All that can be checked of a policy without looking at the host.

use touba_base::text::shorten;
use touba_base::{Problem, RefusalCode};

use crate::hosts::HostPattern;
use crate::options::{OPTIONS, OptionKind};
use crate::policy::{MAX_PATHS, Policy, holds_a_handler, too_many_paths};

const MAX_HOSTS: usize = 4096;

/// A refusal, after the dotted key that caused it.
pub type KeyRefusal = (&'static str, Problem);

impl Policy {
    /// Checks all that can be checked without looking at the host, and returns the first mistake.
    pub fn check(&self) -> Result<(), KeyRefusal> {
        self.check_enforced()?;
        self.check_numbers()?;
        self.check_paths()?;
        self.check_grants()?;
        self.check_hosts()?;
        self.check_secret_hosts()?;
        self.check_ports()?;
        self.check_environment()
    }

    /// A key that asks for a restriction which nothing here enforces is refused, never ignored.
    fn check_enforced(&self) -> Result<(), KeyRefusal> {
        if self.handler.is_some() {
            return Err(("handler", holds_a_handler()));
        }
        for (key, is_set) in [
            ("requires_approval", self.requires_approval),
            ("expose", self.expose.is_some()),
            ("payload_constraints", self.payload_constraints.is_some()),
        ] {
            if is_set {
                let message = format!("`{key}` is enforced only in a run");
                let hint = "Use `touba run`, with a manifest.";
                return Err((key, RefusalCode::UnsupportedPolicy.because(message, hint)));
            }
        }
        if let Some(profile) = &self.sandbox.profile
            && profile != "default"
        {
            let message = format!("`sandbox.profile` is {profile:?}, which Touba does not enforce");
            return Err(("sandbox.profile", RefusalCode::UnsupportedPolicy.because(message, r#"Use "default"."#)));
        }
        Ok(())
    }

    fn check_numbers(&self) -> Result<(), KeyRefusal> {
        for option in OPTIONS {
            if let OptionKind::Number { field, max, .. } = &option.kind
                && let Some(value) = field.get(self)
                && !(1..=*max).contains(value)
            {
                let hint = format!("Give a number from 1 to {max}. A limit cannot be turned off.");
                return Err(invalid(field.key, format!("`{}` is {value}", field.key), &hint));
            }
        }
        Ok(())
    }

    fn check_paths(&self) -> Result<(), KeyRefusal> {
        let mut count = 0;
        for option in OPTIONS {
            let Some(key) = option.key() else { continue };
            let paths = option.paths_in(self);
            count += paths.len();
            if count > MAX_PATHS {
                return Err((key, too_many_paths()));
            }
            for path in paths {
                // An empty path would otherwise grant the whole of the directory that it is relative to.
                let bytes = path.as_os_str().as_encoded_bytes();
                if bytes.is_empty() || bytes.contains(&0) {
                    let message = format!("`{key}` holds an empty path, or one with a zero byte");
                    let hint = r#"Write "." for the directory itself."#;
                    return Err((key, RefusalCode::PathInvalid.because(message, hint)));
                }
            }
        }
        Ok(())
    }

    fn check_grants(&self) -> Result<(), KeyRefusal> {
        for option in OPTIONS {
            if let Some(key) = option.key()
                && option.count_in(self) > 0
                && let Some(grant) = option.grants.iter().find(|grant| !self.has(**grant))
            {
                let message = format!("`{key}` needs the grant `{grant}`");
                let hint = format!(r#"Add "{grant}" to `grants`, or remove `{key}`."#);
                return Err((key, RefusalCode::GrantMissing.because(message, hint)));
            }
        }
        Ok(())
    }

    fn check_hosts(&self) -> Result<(), KeyRefusal> {
        let allowed = self.sandbox.network_hosts.iter().flatten().map(|host| ("sandbox.network_hosts", host));
        let of_secrets = self.sandbox.secret_hosts.values().flatten().map(|host| ("sandbox.secret_hosts", host));
        for (index, (key, host)) in allowed.chain(of_secrets).enumerate() {
            if index == MAX_HOSTS {
                let message = format!("the policy names more than the limit of {MAX_HOSTS} hosts");
                return Err(invalid(key, message, "Use `*.host`."));
            }
            if HostPattern::parse(host).is_none() {
                let message = format!("`{key}` holds {:?}, which is no host", shorten(host));
                let hint = "Write host, *.host or host:port, with no scheme or path, and in ASCII (xn--…).";
                return Err(invalid(key, message, hint));
            }
        }
        Ok(())
    }

    fn check_ports(&self) -> Result<(), KeyRefusal> {
        if self.has_whole_network() && !self.sandbox.published_ports.is_empty() {
            let message = "no port can be published together with the host's whole network";
            let hint = "Leave it out: in the host's network, a server is reachable as it is.";
            return Err(invalid("sandbox.published_ports", message, hint));
        }
        Ok(())
    }

    /// An unseen secret must be one of the policy's secrets, and have hosts that the policy allows.
    fn check_secret_hosts(&self) -> Result<(), KeyRefusal> {
        let refuse =
            |what: &str, hint| invalid("sandbox.secret_hosts", format!("`sandbox.secret_hosts` has {what}"), hint);
        let allowed = self.hosts();
        for name in self.sandbox.secret_hosts.keys() {
            if !self.secrets.contains(name) {
                // The text is not repeated: it may be a value.
                return Err(refuse("a name that is not in `secrets`", "Add it there."));
            }
            let hosts = self.hosts_of_secret(name);
            if hosts.is_empty() {
                return Err(refuse(&format!("no host for {name}"), "Name one, or remove the secret."));
            }
            let is_allowed = |host| allowed.iter().any(|allowed| allowed.covers(host));
            if !hosts.iter().all(is_allowed) {
                let what = format!("a host for {name} that `sandbox.network_hosts` lacks");
                return Err(refuse(&what, "List it there too, with the same port."));
            }
        }
        Ok(())
    }

    fn check_environment(&self) -> Result<(), KeyRefusal> {
        if !self.secrets.iter().all(|name| is_variable_name(name)) {
            // The text is not repeated: it may be a value.
            let message = "`secrets` holds something that is not the name of a variable";
            let hint = "List names alone, in letters, digits and `_`. Touba takes each value from its own environment.";
            return Err(("secrets", RefusalCode::EnvironmentInvalid.because(message, hint)));
        }
        for (name, value) in &self.sandbox.env {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                let message = format!("`sandbox.env` cannot set the variable {name:?}");
                let hint = "A name is not empty and holds no `=`. Neither a name nor a value holds a zero byte.";
                return Err(("sandbox.env", RefusalCode::EnvironmentInvalid.because(message, hint)));
            }
        }
        Ok(())
    }
}

/// Refuses a key whose value is malformed.
pub(crate) fn invalid(key: &'static str, message: impl Into<String>, hint: &str) -> KeyRefusal {
    (key, RefusalCode::PolicyInvalid.because(message, hint))
}

fn is_variable_name(name: &str) -> bool {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_word && name.starts_with(|first: char| !first.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use touba_base::RefusalCode::*;

    use super::*;

    fn check(policy: &Value) -> Result<(), KeyRefusal> {
        serde_json::from_value::<Policy>(policy.clone()).unwrap().check()
    }

    fn with_secret_hosts(secret_hosts: Value) -> Value {
        let sandbox = json!({"network_hosts": ["*.a"], "secret_hosts": secret_hosts});
        json!({"grants": ["network", "secret_read"], "secrets": ["K"], "sandbox": sandbox})
    }

    #[test]
    fn each_mistake_names_its_key_and_its_cause() {
        let hosts = |hosts: Vec<&str>| json!({"grants": ["network"], "sandbox": {"network_hosts": hosts}});
        let state = json!({"grants": ["filesystem_read"], "sandbox": {"state_dir": "s"}});
        for (policy, key, code, words) in [
            (json!({"expose": []}), "expose", UnsupportedPolicy, "only in a run"),
            (json!({"sandbox": {"profile": "strict"}}), "sandbox.profile", UnsupportedPolicy, "\"strict\""),
            (json!({"timeout_ms": 0}), "timeout_ms", PolicyInvalid, "is 0"),
            (json!({"max_payload_bytes": (1 << 30) + 1}), "max_payload_bytes", PolicyInvalid, "is 1073741825"),
            (json!({"sandbox": {"interpreter": ""}}), "sandbox.interpreter", PathInvalid, "empty path"),
            (json!({"sandbox": {"deny_paths": ["a\0"]}}), "sandbox.deny_paths", PathInvalid, "zero byte"),
            (state, "sandbox.state_dir", GrantMissing, "`filesystem_write`"),
            (json!({"secrets": ["K"]}), "secrets", GrantMissing, "`secret_read`"),
            (hosts(vec!["https://a"]), "sandbox.network_hosts", PolicyInvalid, "no host"),
            (hosts(vec!["a"; MAX_HOSTS + 1]), "sandbox.network_hosts", PolicyInvalid, "4096"),
            (with_secret_hosts(json!({"L": ["b.a"]})), "sandbox.secret_hosts", PolicyInvalid, "not in `secrets`"),
            (with_secret_hosts(json!({"K": []})), "sandbox.secret_hosts", PolicyInvalid, "no host for K"),
            (with_secret_hosts(json!({"K": ["b.a:81"]})), "sandbox.secret_hosts", PolicyInvalid, "lacks"),
            (json!({"grants": ["secret_read"], "secrets": ["K=v"]}), "secrets", EnvironmentInvalid, "not the name"),
            (json!({"sandbox": {"env": {"": "v"}}}), "sandbox.env", EnvironmentInvalid, "cannot set"),
        ] {
            let (found, refusal) = check(&policy).unwrap_err();
            assert!(found == key && refusal.code == code && refusal.message.contains(words), "{found}: {refusal}");
        }
    }

    #[test]
    fn an_empty_list_needs_no_grant_and_a_pattern_covers_a_secrets_host() {
        assert_eq!(check(&json!({"sandbox": {"read_paths": [], "network_hosts": []}})), Ok(()));
        assert_eq!(check(&with_secret_hosts(json!({"K": ["b.a:443"]}))), Ok(()));
    }
}
