//! What a tool is made of: its description for a model, its schemas, and the function that runs it.

use std::pin::Pin;
use std::sync::Arc;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use touba_base::json::{Mismatch, MismatchKind, read_typed};
use touba_base::{Result, ToolCode};
use touba_workspace::ToolEnd;

use crate::settings::{ToolSettings, WorkspaceMode};
use crate::tasks::Deadline;
use crate::toolbox::Toolbox;

/// One agent tool. Each file in `catalog` defines one.
pub(crate) struct Tool {
    /// The name by which a model calls it.
    pub name: &'static str,
    /// The key of its input whose value the journal keeps. It must never hold a file's content.
    pub subject: Option<&'static str>,
    pub effect: Effect,
    /// Words what the tool does under these settings, for a model.
    pub describe: fn(&ToolSettings) -> String,
    /// Always `schemas::<Input, Output>`.
    pub schemas: fn() -> Schemas,
    pub run: Runner,
}

/// What a tool may do. This decides how its calls are recorded, and what a client is told about its risk.
#[derive(Clone, Copy)]
pub(crate) enum Effect {
    /// It changes nothing.
    Reads,
    /// It changes the workspace's files, or proposes to. It is not offered in the mode `read_only`.
    WritesFiles,
    /// It runs commands, which reach whatever the settings grant them.
    RunsCommands { has_network: fn(&ToolSettings) -> bool },
    /// It runs code as a command does, but cannot write the workspace. It is offered only if the settings ask for it.
    RunsCode,
}

/// A tool's output as JSON, or why there is none.
pub(crate) type ToolResult = Result<Box<RawValue>>;

type ToolFuture<'a> = Pin<Box<dyn Future<Output = ToolResult> + Send + 'a>>;

/// The function that does a tool's work. It is given the model's input, and notes in the [`ToolEnd`] whatever the
/// journal is to keep.
pub(crate) enum Runner {
    /// It works on files, and gets a thread that may block.
    Blocking(fn(&Toolbox, Value, &Deadline, &mut ToolEnd) -> ToolResult),
    /// It waits for a sandbox.
    Async(for<'a> fn(&'a Arc<Toolbox>, Value, &'a Deadline, &'a mut ToolEnd) -> ToolFuture<'a>),
}

/// The JSON Schemas of a tool's input and output.
pub(crate) struct Schemas {
    pub input: Map<String, Value>,
    pub output: Map<String, Value>,
}

impl Tool {
    pub fn only_reads(&self) -> bool {
        matches!(self.effect, Effect::Reads)
    }

    /// Describes the tool to a client. Gives `None` if these settings do not offer it.
    pub fn listing(&self, settings: &ToolSettings) -> Option<ToolListing> {
        let writes_the_workspace = settings.mode == WorkspaceMode::Restricted;
        let writes_elsewhere = !settings.policy.sandbox.write_paths.is_empty();
        let Schemas { input, output } = (self.schemas)();
        let mut listing = ToolListing {
            name: self.name.into(),
            description: (self.describe)(settings),
            input,
            output: Some(output),
            is_read_only: false,
            is_destructive: false,
            is_open: false,
        };
        match self.effect {
            Effect::Reads => listing.is_read_only = true,
            Effect::WritesFiles if settings.mode == WorkspaceMode::ReadOnly => return None,
            Effect::WritesFiles => listing.is_destructive = writes_the_workspace,
            Effect::RunsCode if !settings.runs_code => return None,
            Effect::RunsCode => {
                listing.is_open = settings.commands_have_network();
                listing.is_destructive = writes_elsewhere || listing.is_open;
            }
            Effect::RunsCommands { has_network } => {
                listing.is_open = has_network(settings);
                listing.is_destructive = writes_the_workspace || writes_elsewhere || listing.is_open;
                listing.is_read_only = !listing.is_destructive;
            }
        }
        Some(listing)
    }
}

/// Makes a tool's schemas from its types. Clients and models differ in what they take of JSON Schema, so these have no
/// references, formats or dialect.
pub(crate) fn schemas<I: JsonSchema, O: JsonSchema>() -> Schemas {
    fn plain(schema: &mut Schema) {
        for key in ["format", "title", "$schema"] {
            schema.remove(key);
        }
    }
    fn without_null(schema: &mut Schema) {
        if let Some(Value::Array(types)) = schema.get("type") {
            schema.insert("type".into(), types[0].clone());
        }
        if let Some(Value::Array(values)) = schema.get_mut("enum") {
            values.retain(|value| !value.is_null());
        }
    }
    let settings = || {
        SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true).with_transform(RecursiveTransform(plain))
    };
    let mut input =
        settings().with_transform(RecursiveTransform(without_null)).into_generator().into_root_schema_for::<I>();
    let mut output = settings().for_serialize().into_generator().into_root_schema_for::<O>();
    Schemas { input: std::mem::take(input.ensure_object()), output: std::mem::take(output.ensure_object()) }
}

/// Spells a tool's output as JSON.
pub(crate) fn to_json(output: impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(&output).expect("results have string keys")
}

/// Reads a model's input into a tool's own type, and words a mistake for that model.
pub(crate) fn parse<T: DeserializeOwned>(input: Value) -> Result<T> {
    if !input.is_object() {
        return Err(ToolCode::InputInvalid.because("the input is not a JSON object", "Give the arguments by name."));
    }
    let hint = "Correct that key. The tool's input schema lists them all.";
    read_typed(&input.to_string()).map_err(|mismatch| ToolCode::InputInvalid.because(describe(&mismatch), hint))
}

/// Says what in an input does not fit, and where.
fn describe(Mismatch { path, kind, .. }: &Mismatch) -> String {
    let cause = match kind {
        MismatchKind::UnknownKey { key, known } => return format!("unknown key `{key}`, expected {}", one_of(known)),
        MismatchKind::UnknownValue { value, known } => format!("unknown variant `{value}`, expected {}", one_of(known)),
        MismatchKind::MissingKey(key) => format!("missing key `{key}`"),
        MismatchKind::WrongValue { found, wanted } => match wanted.as_str() {
            "a sequence" => format!("{found}, expected a list"),
            "u64" => format!("{found}, expected a whole number"),
            _ => kind.to_string(),
        },
        MismatchKind::NotAName { found } => format!("{found}, expected a string"),
        MismatchKind::Other(cause) => cause.clone(),
    };
    if path == "." { cause } else { format!("`{path}`: {cause}") }
}

/// Lists the names among which a caller may choose.
fn one_of(names: &[&str]) -> String {
    match names {
        [only] => format!("`{only}`"),
        [first, second] => format!("`{first}` or `{second}`"),
        _ => format!("one of `{}`", names.join("`, `")),
    }
}

/// One tool, as a client is told of it.
pub struct ToolListing {
    pub name: String,
    pub description: String,
    pub input: Map<String, Value>,
    pub output: Option<Map<String, Value>>,
    pub is_read_only: bool,
    pub is_destructive: bool,
    /// It may reach beyond this machine's files.
    pub is_open: bool,
}
