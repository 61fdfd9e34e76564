//! `write_to_file`: creates a text file, or replaces all of one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{Result, ToolCode};
use touba_workspace::ToolEnd;

use crate::files::change::FileWrite;
use crate::files::edit::written_like;
use crate::files::encoding::Text;
use crate::files::propose::{Proposed, remark_on_proposals};
use crate::quoted;
use crate::settings::ToolSettings;
use crate::tool::{Effect, Runner, Tool, parse, schemas, to_json};
use crate::toolbox::Toolbox;

pub(super) const TOOL: Tool = Tool {
    name: "write_to_file",
    subject: Some("path"),
    effect: Effect::WritesFiles,
    describe,
    schemas: schemas::<WriteToFile, Written>,
    run: Runner::Blocking(|toolbox, input, _, end| run(toolbox, parse(input)?, end).map(to_json)),
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WriteToFile {
    /// From the workspace, such as src/new.rs.
    path: String,
    /// The whole text of the file.
    content: String,
    /// Make the directories above it. The default is false.
    create_parents: Option<bool>,
    /// Replace the file if it exists. The default is false.
    overwrite: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Written {
    /// The size of the file.
    bytes: usize,
    #[serde(flatten)]
    proposed: Proposed,
}

fn describe(settings: &ToolSettings) -> String {
    format!(
        "Creates a text file. It replaces an existing one only with `overwrite`, keeping its encoding and line \
         endings. To change a part of a file, use replace_file_content.{}",
        remark_on_proposals(settings.mode)
    )
}

fn run(toolbox: &Toolbox, input: WriteToFile, end: &mut ToolEnd) -> Result<Written> {
    let workspace = &toolbox.workspace;
    let makes_parents = input.create_parents == Some(true);
    let change = FileWrite { path: &input.path, cause: TOOL.name, makes_parents, mode: None };
    let mut bytes = 0;
    let proposed = workspace.write_or_propose(toolbox.settings.mode, &change, end, &mut |path, old| {
        if old.is_some() && input.overwrite != Some(true) {
            let hint = "Change a part with replace_file_content, or replace it all with `overwrite`: true.";
            return Err(ToolCode::FileExists.because(format!("{} exists", quoted(path)), hint));
        }
        if old.is_some_and(|old| workspace.would_lose_a_secret(old, &input.content)) {
            let message = format!("{} holds a secret, which you were shown as [redacted]", quoted(path));
            return Err(ToolCode::InputInvalid.because(message, "Change other parts with replace_file_content."));
        }
        let new = match old.and_then(|old| Text::of(&old.bytes)) {
            Some(old) => written_like(path, old, &input.content)?,
            None => input.content.as_bytes().to_vec(),
        };
        bytes = new.len();
        Ok(Some(new))
    })?;
    Ok(Written { bytes, proposed })
}
