//! `ast_inspect`: finds where symbols are declared.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use touba_base::{Result, ToolCode};

use crate::settings::ToolSettings;
use crate::symbols::{self, MAX_NAME_BYTES, SymbolKind, Symbols, languages};
use crate::tasks::Deadline;
use crate::tool::{Effect, Runner, Tool, parse, schemas, to_json};
use crate::toolbox::Toolbox;

pub(super) const TOOL: Tool = Tool {
    name: "ast_inspect",
    subject: Some("path"),
    effect: Effect::Reads,
    describe,
    schemas: schemas::<AstInspect, Symbols>,
    run: Runner::Async(|toolbox, input, deadline, _| {
        Box::pin(async move { run(toolbox, parse(input)?, deadline).await.map(to_json) })
    }),
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AstInspect {
    /// A file or a directory, from the workspace. "." is all of it.
    path: String,
    /// Only symbols of this kind.
    kind: Option<SymbolKind>,
    /// Only symbols of exactly this name, without its type or module. A * stands for any characters.
    name: Option<String>,
}

fn describe(_: &ToolSettings) -> String {
    format!(
        "Finds where functions, methods, classes, structs, enums, interfaces, traits and types are declared, with \
         their lines and signatures, in {}. It searches a file or a whole directory, leaving out what .gitignore \
         lists. Read a result's lines with view_file.",
        languages::NAMES
    )
}

async fn run(toolbox: &Arc<Toolbox>, input: AstInspect, deadline: &Deadline) -> Result<Symbols> {
    if input.name.as_ref().is_some_and(|name| name.is_empty() || name.len() > MAX_NAME_BYTES) {
        let message = format!("`name` is empty, or longer than {MAX_NAME_BYTES} bytes");
        return Err(ToolCode::InputInvalid.because(message, "Leave it out to list every symbol."));
    }
    symbols::search(toolbox, input.path, input.kind, input.name, deadline).await
}
