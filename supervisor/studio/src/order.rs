//! The commands that can be asked for. No text of a request ever becomes a program, an argument or a path to run.
//!
//! The comments on fields become descriptions in the OpenAPI document.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use touba_base::{Result, StudioCode};

use crate::database::Metadata;

const MAX_NAME_BYTES: usize = 256;
const MAX_INSTRUCTION_BYTES: usize = 16 << 10;
const MAX_SOURCES: usize = 64;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "CommandKind")]
pub(crate) enum Kind {
    /// As `touba probe`.
    Probe,
    /// As `touba prepare --mode write`.
    Prepare,
    /// Begins a run under `profile`, or resumes `run_id`.
    Run,
    /// Runs the gates of the project's `harness` settings, or the one `gate`.
    Gates,
    /// Checks the journal of `run_id`.
    Verify,
    /// Runs the entry of `run_id` against its recorded results, with no effect.
    Replay,
    /// Asks the operator's author to propose changes.
    Author,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Order {
    pub command: Kind,
    /// A slug. Every command but `probe` needs one.
    pub project: Option<String>,
    /// For `run`, and for `prepare`, which without it takes every profile.
    pub profile: Option<String>,
    /// For a new run. The default is `{}`. Studio does not store it.
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    pub input: Option<Box<RawValue>>,
    pub run_id: Option<String>,
    pub gate: Option<String>,
    /// What the author is to do, in up to 16 KiB.
    pub instruction: Option<String>,
    /// Up to 64 files, which the author is sent and may propose to change.
    pub sources: Option<Vec<String>>,
    /// What was shown: the `version` of the project's rights for `prepare` and a new run, and the `head` of the run's
    /// journal for a resume. If that is another by now, nothing is started. Without it, this is not checked.
    pub version: Option<String>,
}

fn even_null<'de, D: Deserializer<'de>>(json: D) -> std::result::Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

impl Kind {
    /// It runs the project's handlers or replaces its files.
    pub fn needs_the_project_alone(self) -> bool {
        matches!(self, Self::Prepare | Self::Run | Self::Gates)
    }
}

impl Order {
    pub fn check(&self) -> Result<()> {
        let (needs, takes): (&[&str], &[&str]) = match self.command {
            Kind::Probe => (&[], &[]),
            Kind::Prepare => (&["project"], &["profile", "version"]),
            Kind::Run if self.run_id.is_none() => (&["project", "profile"], &["input", "version"]),
            Kind::Run => (&["project", "run_id"], &["version"]),
            Kind::Verify | Kind::Replay => (&["project", "run_id"], &[]),
            Kind::Gates => (&["project"], &["gate"]),
            Kind::Author => (&["project", "instruction"], &["sources"]),
        };
        let mut given = self.without_input();
        given.extend(self.input.as_ref().map(|_| ("input".into(), json!(true))));
        given.remove("command");
        let names = [&self.profile, &self.run_id, &self.gate].into_iter().flatten();
        let is_word = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let flaw = if let Some(key) = needs.iter().find(|key| !given.contains_key(**key)) {
            format!("this command needs `{key}`")
        } else if let Some(key) = given.keys().find(|key| !needs.iter().chain(takes).any(|known| known == key)) {
            format!("this command takes no `{key}`")
        } else if names.clone().any(|name| name.is_empty() || name.len() > MAX_NAME_BYTES)
            || !self.profile.iter().chain(&self.run_id).all(is_word)
        {
            "`profile`, `run_id` or `gate` is not such a name".into()
        } else if self
            .instruction
            .as_ref()
            .is_some_and(|text| text.trim().is_empty() || text.len() > MAX_INSTRUCTION_BYTES)
        {
            "the instruction is empty, or longer than the limit of 16 KiB".into()
        } else if self
            .sources
            .as_ref()
            .is_some_and(|paths| paths.len() > MAX_SOURCES || paths.iter().any(|path| path.len() > 4095))
        {
            format!("there are more sources than the limit of {MAX_SOURCES}, or one is no path")
        } else {
            return Ok(());
        };
        Err(StudioCode::RequestInvalid.because(flaw, "Correct the request."))
    }

    /// What is stored beside the command's own columns.
    pub fn metadata(&self) -> Metadata {
        let mut metadata = self.without_input();
        metadata.retain(|key, _| !["command", "project", "run_id", "version"].contains(&key.as_str()));
        metadata.extend((self.command == Kind::Run).then(|| ("resumed".into(), self.run_id.is_some().into())));
        metadata
    }

    fn without_input(&self) -> Metadata {
        let Self { command, project, profile, input: _, run_id, gate, instruction, sources, version } = self;
        let all = [
            ("command", json!(command)),
            ("project", json!(project)),
            ("profile", json!(profile)),
            ("run_id", json!(run_id)),
            ("gate", json!(gate)),
            ("instruction", json!(instruction)),
            ("sources", json!(sources)),
            ("version", json!(version)),
        ];
        all.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)).collect()
    }
}
