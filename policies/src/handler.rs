//! The `handler` of a manifest's binding. The comments on its fields become descriptions in `contracts`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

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

impl Handler {
    /// Whether it has the keys that its kind needs, and none of the other kind's.
    pub(crate) fn fits_its_kind(&self) -> bool {
        match self.kind {
            HandlerKind::Function => self.path.is_some() && self.command.is_none() && self.args.is_empty(),
            HandlerKind::Process => self.command.is_some() && self.path.is_none() && self.function.is_none(),
        }
    }
}
