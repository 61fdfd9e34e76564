//! The six tools, as a model is told of them.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value};
use touba_base::spelling::hint_for_unknown;
use touba_base::{Result, ToolCode};
use touba_engine::ExecOutcome;
use touba_policies::Grant;

use crate::commands::{DEFAULT_TIMEOUT, ExecuteProcess, GateEval, Verdicts};
use crate::files::edit::{ReplaceFileContent, Replaced, WriteToFile, Written};
use crate::files::view::{Page, ViewFile};
use crate::mcp::Listing;
use crate::quoted;
use crate::settings::Mode;
use crate::symbols::{AstInspect, Symbols, languages};
use crate::toolbox::Toolbox;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tool {
    ExecuteProcess,
    ViewFile,
    WriteToFile,
    ReplaceFileContent,
    AstInspect,
    GateEval,
}

impl Tool {
    const ALL: [Self; 6] = [
        Self::ExecuteProcess,
        Self::ViewFile,
        Self::WriteToFile,
        Self::ReplaceFileContent,
        Self::AstInspect,
        Self::GateEval,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ExecuteProcess => "execute_process",
            Self::ViewFile => "view_file",
            Self::WriteToFile => "write_to_file",
            Self::ReplaceFileContent => "replace_file_content",
            Self::AstInspect => "ast_inspect",
            Self::GateEval => "gate_eval",
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name).ok_or_else(|| {
            let hint = hint_for_unknown(name, "tools", Self::ALL.map(Self::name));
            ToolCode::Unknown.because(format!("there is no tool {}", quoted(name)), hint)
        })
    }

    pub fn only_reads(self) -> bool {
        matches!(self, Self::ViewFile | Self::AstInspect)
    }

    /// The key of its input that the journal keeps.
    pub fn subject(self) -> &'static str {
        match self {
            Self::ExecuteProcess => "command",
            Self::GateEval => "gate",
            _ => "path",
        }
    }

    fn schemas(self) -> (Map<String, Value>, Map<String, Value>) {
        match self {
            Self::ExecuteProcess => schemas::<ExecuteProcess, ExecOutcome>(),
            Self::ViewFile => schemas::<ViewFile, Page>(),
            Self::WriteToFile => schemas::<WriteToFile, Written>(),
            Self::ReplaceFileContent => schemas::<ReplaceFileContent, Replaced>(),
            Self::AstInspect => schemas::<AstInspect, Symbols>(),
            Self::GateEval => schemas::<GateEval, Verdicts>(),
        }
    }
}

/// Clients and models differ in what they take of JSON Schema, so these have no references, formats or dialect.
fn schemas<I: JsonSchema, O: JsonSchema>() -> (Map<String, Value>, Map<String, Value>) {
    fn plain(schema: &mut Schema) {
        ["format", "title", "$schema"].iter().for_each(|key| drop(schema.remove(*key)));
    }
    fn without_null(schema: &mut Schema) {
        if let Some(Value::Array(types)) = schema.get("type") {
            schema.insert("type".into(), types[0].clone());
        }
        schema
            .get_mut("enum")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|values| values.retain(|it| !it.is_null()));
    }
    let settings = || {
        SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true).with_transform(RecursiveTransform(plain))
    };
    let mut input =
        settings().with_transform(RecursiveTransform(without_null)).into_generator().into_root_schema_for::<I>();
    let mut output = settings().for_serialize().into_generator().into_root_schema_for::<O>();
    (std::mem::take(input.ensure_object()), std::mem::take(output.ensure_object()))
}

impl Toolbox {
    pub(crate) fn listings(&self) -> Vec<Listing> {
        let (mode, policy) = (self.settings.mode, &self.settings.policy);
        let is_online = policy.has(Grant::Network) || policy.has(Grant::NetworkLocal);
        let listing = |tool: Tool| {
            let is_command = matches!(tool, Tool::ExecuteProcess | Tool::GateEval);
            let is_open = is_command && is_online && !(tool == Tool::GateEval && self.settings.tests_are_offline);
            let reaches_further = is_open || is_command && !policy.sandbox.write_paths.is_empty();
            let (input, output) = tool.schemas();
            Listing {
                name: tool.name().into(),
                description: self.describe(tool, is_open),
                input,
                output: Some(output),
                is_read_only: tool.only_reads() || is_command && mode != Mode::Restricted && !reaches_further,
                is_destructive: !tool.only_reads() && (mode == Mode::Restricted || reaches_further),
                is_open,
            }
        };
        let writes = |tool: &Tool| matches!(tool, Tool::WriteToFile | Tool::ReplaceFileContent);
        Tool::ALL.into_iter().filter(|tool| mode != Mode::ReadOnly || !writes(tool)).map(listing).collect()
    }

    fn describe(&self, tool: Tool, is_open: bool) -> String {
        let settings = &self.settings;
        let (bytes, network) = (settings.output_bytes, if is_open { "may use the network" } else { "has no network" });
        let files = match settings.mode {
            Mode::Restricted => "may read and write the workspace",
            Mode::ReadOnly | Mode::Propose => "may read the workspace, and writes only to its own HOME and TMPDIR",
        };
        let proposed = match settings.mode {
            Mode::Propose => {
                " The file does not change: this makes a proposal, which the user applies. Applying one makes the \
                 others for that file stale, so put all changes to a file in one call."
            }
            Mode::Restricted | Mode::ReadOnly => "",
        };
        match tool {
            Tool::ExecuteProcess => format!(
                "Runs one program in a sandbox, with no shell, and gives its exit code and output. Allowed: {}. It \
                 {files}, and {network}. It is stopped after {} s, or `timeout_seconds` up to {}, and nothing keeps \
                 running afterwards. Past {bytes} bytes, the middle of a stream is cut. Git's hooks and config, the \
                 settings of hook managers, agents and editors, and Touba's own are read-only. A new one is refused, or \
                 renamed and listed in `set_aside`. If git then shows \
                 such a file as changed or deleted, do not commit that: tell the user.{}",
                settings.commands.join(", "),
                DEFAULT_TIMEOUT.min(settings.max_timeout).as_secs(),
                settings.max_timeout.as_secs(),
                if is_open && settings.tests_are_offline { " A gate's command has no network." } else { "" },
            ),
            Tool::ViewFile => format!(
                "Reads a text file, or a range of its lines, up to {bytes} bytes at a time. To go on, call again with \
                 `next_line` as `start_line`."
            ),
            Tool::WriteToFile => format!(
                "Creates a text file. It replaces an existing one only with `overwrite`, keeping its encoding and line \
                 endings. To change a part of a file, use replace_file_content.{proposed}"
            ),
            Tool::ReplaceFileContent => format!(
                "Replaces one exact piece of a text file, and keeps all else. `old_text` must occur exactly once: \
                 include neighbouring lines to make it so. Write line breaks as \\n, whatever the file has.{proposed}"
            ),
            Tool::AstInspect => format!(
                "Finds where functions, methods, classes, structs, enums, interfaces, traits and types are declared, \
                 with their lines and signatures, in {}. It searches a file or a whole directory, leaving out what \
                 .gitignore lists. Read a result's lines with view_file.",
                languages::NAMES
            ),
            Tool::GateEval if settings.gates.is_empty() => {
                "Runs the checks that the user has configured. This workspace has none: use execute_process.".into()
            }
            Tool::GateEval => format!(
                "Runs the checks that the user has configured, and gives a verdict and the output of each. The gates \
                 are: {}. A gate {network}. Run them before you call a change done.",
                self.gate_names()
            ),
        }
    }
}
