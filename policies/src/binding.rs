//! A manifest's binding: a policy, with its handler and its part in a run.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use touba_base::RefusalCode;

use crate::policy::Flaw;
use crate::{Policy, Request, Target};

/// What a binding runs.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Handler {
    pub kind: HandlerKind,
    /// A function's file.
    pub path: Option<PathBuf>,
    /// The default is `handle`, or a JavaScript file's default export.
    pub function: Option<String>,
    /// A process handler's program.
    pub command: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    /// The handler's working directory, where the binding's paths start. The default is the manifest's directory.
    pub cwd: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HandlerKind {
    Function,
    Process,
}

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
    /// A flaw comes with the dotted key that caused it.
    pub fn new(mut policy: Policy) -> Result<Self, Flaw> {
        let invalid = |key, message: &str, hint: &str| (key, RefusalCode::PolicyInvalid.because(message, hint));
        let example = r#"Write {"kind": "function", "path": …} or {"kind": "process", "command": …, "args": […]}."#;
        let handler = policy.handler.take().ok_or_else(|| invalid("handler", "it has no `handler`", example))?;
        let Handler { path, function, command, args, .. } = &handler;
        let is_complete = match handler.kind {
            HandlerKind::Function => path.is_some() && command.is_none() && args.is_empty(),
            HandlerKind::Process => command.is_some() && path.is_none() && function.is_none(),
        };
        if !is_complete {
            return Err(invalid("handler", "the keys of `handler` do not fit its `kind`", example));
        }
        let expose = policy.expose.take().unwrap_or_default();
        if expose.iter().any(|pointer| !pointer.is_empty() && !pointer.starts_with('/')) {
            return Err(invalid("expose", "`expose` holds something that is no JSON pointer", r#"Write "/name"."#));
        }
        if policy.sandbox.required != Some(true) && policy.sandbox.network_hosts.is_some() {
            let hint = "Set `sandbox.required` to true: trusted host code has the host's network, and its secrets.";
            return Err(invalid(
                "sandbox.network_hosts",
                "`sandbox.network_hosts` binds only a confined handler",
                hint,
            ));
        }
        let requires_approval = std::mem::take(&mut policy.requires_approval);
        policy.check().map(|()| Self { handler, requires_approval, expose, policy })
    }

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
