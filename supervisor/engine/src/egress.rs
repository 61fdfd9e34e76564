//! The rules of a call's proxy.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use touba_base::{RefusalCode, Result};
use touba_egress::{Listener, ProxyRules, Secret};
use touba_resolve::View;

/// Gives the rules of a call's proxy, or `None` if it has no proxy. `listener` hears what the proxy denies.
pub(crate) fn rules(view: &View, listener: Option<Listener>) -> Result<Option<Arc<ProxyRules>>> {
    if !view.has_proxy {
        return Ok(None);
    }
    let policy = &view.policy;
    let mut secrets = Vec::new();
    for (name, value) in view.secrets.read(policy.sandbox.secret_hosts.keys())? {
        let Some(secret) = Secret::new(&name, value.as_bytes(), policy.hosts_of_secret(&name)) else {
            let message = format!("the secret {name} is blank, or has a line break or a control character inside");
            let hint = "The proxy can only put a secret into an HTTP header.";
            return Err(RefusalCode::EnvironmentInvalid.because(message, hint));
        };
        secrets.push(secret);
    }
    Ok(Some(Arc::new(ProxyRules { hosts: policy.hosts(), secrets, listener })))
}
