//! A manifest's binding: a policy, with its handler and its part in a run.

use schemars::JsonSchema;

use crate::check::{KeyRefusal, invalid};
use crate::constraints::PayloadConstraints;
use crate::handler::Handler;
use crate::policy::Policy;

/// A policy, with its handler. The same keys are read as a [`Policy`], which knows their lines.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Binding {
    pub handler: Handler,
    /// A person must approve each call.
    #[schemars(default)]
    pub requires_approval: bool,
    /// JSON pointers to the parts of a result that the entry may see.
    #[schemars(default)]
    pub expose: Vec<String>,
    /// Rules for the values in its input and its result.
    #[schemars(default)]
    pub payload_constraints: PayloadConstraints,
    /// The JSON of its `configuration`, on one line and as it was spelt.
    #[schemars(skip)]
    pub configuration: Option<String>,
    #[schemars(flatten)]
    pub policy: Policy,
}

impl Binding {
    /// Checks a binding that was read as a policy, and takes a binding's own keys out of that.
    pub fn new(mut policy: Policy, configuration: Option<String>) -> Result<Self, KeyRefusal> {
        let example = r#"Write {"kind": "function", "path": …} or {"kind": "process", "command": …, "args": […]}."#;
        let Some(handler) = policy.handler.take() else {
            return Err(invalid("handler", "it has no `handler`", example));
        };
        if !handler.fits_its_kind() {
            return Err(invalid("handler", "the keys of `handler` do not fit its `kind`", example));
        }
        let expose = policy.expose.take().unwrap_or_default();
        if expose.iter().any(|pointer| !pointer.is_empty() && !pointer.starts_with('/')) {
            return Err(invalid("expose", "`expose` holds something that is no JSON pointer", r#"Write "/name"."#));
        }
        if policy.sandbox.required != Some(true) && policy.sandbox.network_hosts.is_some() {
            let message = "`sandbox.network_hosts` binds only a confined handler";
            let hint = "Set `sandbox.required` to true: trusted host code has the host's network, and its secrets.";
            return Err(invalid("sandbox.network_hosts", message, hint));
        }
        if !policy.sandbox.published_ports.is_empty() {
            let hint = "Remove it. Whatever came in or went out there would be in no record of the run.";
            return Err(invalid("sandbox.published_ports", "a binding cannot publish a port", hint));
        }
        let payload_constraints = policy.payload_constraints.take().unwrap_or_default();
        if let Some(flaw) = payload_constraints.flaw() {
            return Err(invalid("payload_constraints", format!("`payload_constraints` {flaw}"), "Correct it."));
        }
        let requires_approval = std::mem::take(&mut policy.requires_approval);
        policy.check()?;
        Ok(Self { handler, requires_approval, expose, payload_constraints, configuration, policy })
    }

    /// Whether it runs in a sandbox. Otherwise it is trusted host code.
    pub fn is_confined(&self) -> bool {
        self.policy.sandbox.required == Some(true)
    }
}
