//! `view_file`: reads a text file, a page at a time.

use schemars::JsonSchema;
use serde::Deserialize;
use touba_base::{Result, ToolCode};

use crate::files::view::Page;
use crate::settings::ToolSettings;
use crate::tasks::Deadline;
use crate::tool::{Effect, Runner, Tool, parse, schemas, to_json};
use crate::toolbox::Toolbox;

pub(super) const TOOL: Tool = Tool {
    name: "view_file",
    subject: Some("path"),
    effect: Effect::Reads,
    describe,
    schemas: schemas::<ViewFile, Page>,
    run: Runner::Blocking(|toolbox, input, deadline, _| run(toolbox, parse(input)?, deadline).map(to_json)),
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ViewFile {
    /// From the workspace, such as src/main.rs.
    path: String,
    /// The first line is 1, which is the default.
    #[schemars(range(min = 1))]
    start_line: Option<u64>,
    /// Inclusive. The default is the end of the file.
    #[schemars(range(min = 1))]
    end_line: Option<u64>,
}

fn describe(settings: &ToolSettings) -> String {
    format!(
        "Reads a text file, or a range of its lines, up to {} bytes at a time. To go on, call again with `next_line` \
         as `start_line`.",
        settings.output_bytes
    )
}

fn run(toolbox: &Toolbox, input: ViewFile, deadline: &Deadline) -> Result<Page> {
    let first = input.start_line.unwrap_or(1);
    let last = input.end_line.unwrap_or(u64::MAX);
    if first == 0 || last < first {
        let hint = "Lines count from 1, and `end_line` is `start_line` or later.";
        return Err(ToolCode::InputInvalid.because("the range holds no line", hint));
    }
    toolbox.workspace.read_page(&input.path, first, last, toolbox.settings.output_bytes as usize, deadline)
}
