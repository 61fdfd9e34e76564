//! `replace_file_content`: replaces one exact piece of a text file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{Result, ToolCode};
use touba_workspace::ToolEnd;

use crate::files::change::FileWrite;
use crate::files::edit::replace_once;
use crate::files::encoding::Text;
use crate::files::propose::{Proposed, remark_on_proposals};
use crate::files::view::binary;
use crate::settings::ToolSettings;
use crate::tool::{Effect, Runner, Tool, parse, schemas, to_json};
use crate::toolbox::Toolbox;

pub(super) const TOOL: Tool = Tool {
    name: "replace_file_content",
    subject: Some("path"),
    effect: Effect::WritesFiles,
    describe,
    schemas: schemas::<ReplaceFileContent, Replaced>,
    run: Runner::Blocking(|toolbox, input, _, end| run(toolbox, parse(input)?, end).map(to_json)),
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReplaceFileContent {
    /// From the workspace, such as src/main.rs.
    path: String,
    /// Exact text, with its indentation, that occurs once in the file. It is no pattern.
    old_text: String,
    /// Taken literally. Empty deletes `old_text`.
    new_text: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Replaced {
    /// Where `old_text` began, from 1.
    line: usize,
    #[serde(flatten)]
    proposed: Proposed,
}

fn describe(settings: &ToolSettings) -> String {
    format!(
        "Replaces one exact piece of a text file, and keeps all else. `old_text` must occur exactly once: include \
         neighbouring lines to make it so. Write line breaks as \\n, whatever the file has.{}",
        remark_on_proposals(settings.mode)
    )
}

fn run(toolbox: &Toolbox, input: ReplaceFileContent, end: &mut ToolEnd) -> Result<Replaced> {
    if input.old_text.is_empty() {
        let hint = "To insert, give a neighbouring line as `old_text`, and repeat it in `new_text`.";
        return Err(ToolCode::InputInvalid.because("`old_text` is empty", hint));
    }
    let workspace = &toolbox.workspace;
    let change = FileWrite { path: &input.path, cause: TOOL.name, makes_parents: false, mode: None };
    let mut line = 0;
    let proposed = workspace.write_or_propose(toolbox.settings.mode, &change, end, &mut |path, old| {
        let old = old.ok_or_else(|| workspace.paths.not_found(&input.path, path))?;
        let text = Text::of(&old.bytes).ok_or_else(|| binary(path, old.stat.len()))?;
        let (new, found_at) = replace_once(path, text, &input.old_text, &input.new_text, &workspace.redactor)?;
        line = found_at;
        Ok(Some(new))
    })?;
    Ok(Replaced { line, proposed })
}
