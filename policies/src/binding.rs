//! A manifest's binding: a policy, with its handler and its part in a run.

use std::path::Path;

use schemars::JsonSchema;

use crate::check::{KeyRefusal, invalid};
use crate::handler::Handler;
use crate::{Policy, Request, Target};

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
    #[schemars(flatten)]
    pub policy: Policy,
}

impl Binding {
    /// Checks a binding that was read as a policy, and takes a binding's own keys out of that.
    pub fn new(mut policy: Policy) -> Result<Self, KeyRefusal> {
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
        let requires_approval = std::mem::take(&mut policy.requires_approval);
        policy.check()?;
        Ok(Self { handler, requires_approval, expose, policy })
    }

    /// Whether it runs in a sandbox. Otherwise it is trusted host code.
    pub fn is_confined(&self) -> bool {
        self.policy.sandbox.required == Some(true)
    }

    /// `directory` is the real path of the directory of the file that holds the binding.
    pub fn request(&self, directory: &Path) -> crate::Result<Request> {
        let Handler { path, function, command, args, cwd, .. } = self.handler.clone();
        let target = match path {
            Some(file) => Target::Function { file, name: function },
            None => Target::Program(command.into_iter().chain(args).map(Into::into).collect()),
        };
        // Every path of the policy starts here, so a planted link would carry them all elsewhere.
        let base =
            cwd.map(|cwd| crate::grants::real_directory("working directory", &directory.join(cwd))).transpose()?;
        Ok(Request::new(self.policy.clone(), target, base.unwrap_or_else(|| directory.into())))
    }
}
