//! `run_code`: runs a cell of Python in the workspace's interpreter.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use touba_base::{Result, ToolCode};
use touba_engine::NetworkProblem;
use touba_engine::lasting::{BINARY_FORMS, CellResult};
use touba_policies::Bounds;

use super::execute_process::{DEFAULT_TIMEOUT, timeout_of};
use crate::settings::ToolSettings;
use crate::tool::{Effect, Runner, Tool, parse, schemas, to_json};
use crate::toolbox::Toolbox;

/// Clients refuse a message with many more images, or with larger ones.
const MAX_IMAGES: usize = 8;
const MAX_IMAGE_BYTES: usize = 4 << 20;

pub(super) const TOOL: Tool = Tool {
    name: NAME,
    subject: None,
    effect: Effect::RunsCode,
    describe,
    schemas: schemas::<RunCode, CodeResult>,
    run: Runner::Async(|toolbox, input, deadline, _| {
        Box::pin(async move { run(toolbox, parse(input)?, &deadline.cancel).await.map(to_json) })
    }),
};
pub(crate) const NAME: &str = "run_code";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunCode {
    /// Python, as in a cell of a notebook.
    code: String,
    /// The default is 30. More than the workspace's maximum means that maximum.
    #[schemars(extend("exclusiveMinimum" = 0))]
    timeout_seconds: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct CodeResult {
    /// The `repr` of the last expression, or null.
    text: Option<String>,
    stdout: String,
    stderr: String,
    /// The traceback of the exception that ended the code, or null.
    error: Option<String>,
    /// The `repr` of each other value that was given to `display`.
    displayed: Vec<String>,
    /// The figures. Over MCP they come as image content in place of this key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    images: Vec<Image>,
    timed_out: bool,
    /// Something was cut or left out for its size.
    truncated: bool,
    /// The variables of earlier calls are lost.
    restarted: bool,
    /// The hosts that were refused or failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    network_problems: Vec<NetworkProblem>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Image {
    pub mime_type: String,
    /// In Base64.
    pub data: String,
}

fn describe(settings: &ToolSettings) -> String {
    let network = if settings.commands_have_network() { "may use the network" } else { "has no network" };
    format!(
        "Runs Python in a sandbox, and keeps the variables for the next call. Gives the last expression, the output, any \
         traceback, and matplotlib's figures as images. Top-level await works. After an edit, reload the module with importlib. It starts in the workspace and may read \
         that, writes only to its own HOME and TMPDIR, and {network}. To change the workspace, use the other tools. It \
         is interrupted after {usual} s, or `timeout_seconds` up to {most}.",
        usual = DEFAULT_TIMEOUT.min(settings.max_timeout).as_secs(),
        most = settings.max_timeout.as_secs(),
    )
}

async fn run(toolbox: &Arc<Toolbox>, input: RunCode, cancel: &CancellationToken) -> Result<CodeResult> {
    let limit = Bounds::of(&toolbox.settings.policy).payload_bytes;
    if input.code.len() as u64 > limit {
        let message = format!("`code` is over the limit of {limit} bytes");
        return Err(ToolCode::InputInvalid.because(message, "Write the data to a file first."));
    }
    let timeout = timeout_of(input.timeout_seconds)?.min(toolbox.settings.max_timeout);
    let cell = toolbox.run_cell(input.code, timeout, cancel).await?;
    Ok(for_a_model(cell, toolbox.settings.output_bytes as usize))
}

/// Keeps of each rich result its image, or else its plain text. `room` bounds those texts together.
fn for_a_model(cell: CellResult, mut room: usize) -> CodeResult {
    let CellResult { text, stdout, stderr, error, results, timed_out, mut truncated, restarted, network_problems } =
        cell;
    let (mut displayed, mut images) = (Vec::new(), Vec::new());
    for bundle in results {
        let form = |kind: &str| serde_json::from_str::<String>(bundle.get(kind)?.get()).ok();
        let image = BINARY_FORMS.iter().find_map(|kind| Some((kind.to_string(), form(kind)?)));
        match (image, form("text/plain")) {
            (Some((mime_type, data)), _) if images.len() < MAX_IMAGES && data.len() <= MAX_IMAGE_BYTES => {
                images.push(Image { mime_type, data });
            }
            (None, Some(plain)) if Some(&plain) == text.as_ref() => {}
            (None, Some(plain)) if plain.len() < room => {
                room -= plain.len() + 1;
                displayed.push(plain);
            }
            _ => truncated = true,
        }
    }
    let error = error.map(|error| error.traceback);
    CodeResult { text, stdout, stderr, error, displayed, images, timed_out, truncated, restarted, network_problems }
}
