//! The rules of a call's proxy.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use touba_base::RefusalCode;
use touba_egress::{Listener, Rules, Secret};
use touba_policies::Resolved;

use crate::Result;

pub(crate) fn rules(resolved: &Resolved, listener: Option<Listener>) -> Result<Option<Arc<Rules>>> {
    let (policy, hosts) = (&resolved.policy, resolved.policy.hosts());
    if !resolved.has_proxy {
        return Ok(None);
    }
    let secret = |(name, value): (String, std::ffi::OsString)| {
        Secret::new(&name, value.as_bytes(), policy.hosts_of_secret(&name)).ok_or_else(|| {
            let message = format!("the secret {name} is blank, or has a line break or a control character inside");
            RefusalCode::EnvironmentInvalid.because(message, "The proxy can only put a secret into an HTTP header.")
        })
    };
    let secrets =
        resolved.secrets.read(policy.sandbox.secret_hosts.keys())?.into_iter().map(secret).collect::<Result<_>>()?;
    Ok(Some(Arc::new(Rules { hosts, secrets, listener })))
}
