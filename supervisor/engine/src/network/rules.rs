//! The rules of a call's proxy.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use touba_base::{RefusalCode, Result};
use touba_egress::{Listener, ProxyRules, Questions, Secret};
use touba_resolve::View;

use super::problems::ProblemLog;
use crate::explain::Reporter;

/// What the proxy denies goes to the `log`, and to the `reporter` if there is one.
pub(super) fn of(
    view: &View,
    questions: Option<Arc<Questions>>,
    log: Arc<ProblemLog>,
    reporter: Option<&Reporter>,
) -> Result<ProxyRules> {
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
    let redactor = log.redactor.clone();
    let names_every_host = view.has_proxy && (reporter.is_some() || questions.is_some());
    let report = reporter.map(Reporter::for_the_proxy);
    let listener: Listener = Arc::new(move |destination, denial| {
        log.add(destination, denial);
        if let Some(report) = &report {
            report(destination, denial);
        }
    });
    Ok(ProxyRules { hosts: policy.hosts(), secrets, listener: Some(listener), questions, redactor, names_every_host })
}
