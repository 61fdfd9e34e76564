//! The commands that can be asked for. No text of a request ever becomes a program, an argument or a path to run.
//!
//! The comments on fields become descriptions in the OpenAPI document.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use touba_base::{Result, StudioCode};

const MAX_NAME_BYTES: usize = 256;
const MAX_INSTRUCTION_BYTES: usize = 16 << 10;
const MAX_SOURCES: usize = 64;
const MAX_PATH_BYTES: usize = 4095;

/// What is stored about a command as JSON: what was asked, and what was found.
pub(crate) type Metadata = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CommandKind {
    /// Does what `touba probe` does.
    Probe,
    /// Does what `touba prepare --mode write` does.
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

/// A command that the operator asks for.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Order")]
pub(crate) struct CommandRequest {
    pub command: CommandKind,
    /// The project's slug. Every command but `probe` needs one.
    pub project: Option<String>,
    /// The profile for `run` or `prepare`. Without it, `prepare` takes every profile.
    pub profile: Option<String>,
    /// The input of a new run. The default is `{}`. Studio does not store it.
    #[serde(default, deserialize_with = "touba_base::json::even_null", skip_serializing_if = "Option::is_none")]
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
    /// For a resume: the `edited` files of the run's `outlook`, as they were shown. If those are others by now, nothing
    /// is started. Without it, this is not checked.
    pub edited: Option<Vec<String>>,
}

impl CommandKind {
    /// Says whether the command runs the project's handlers or replaces its files.
    pub fn needs_the_project_alone(self) -> bool {
        matches!(self, Self::Prepare | Self::Run | Self::Gates)
    }
}

impl CommandRequest {
    /// Checks that the request has the keys that its command needs and no others, and that each is within its limits.
    pub fn check(&self) -> Result<()> {
        let checked = self.check_keys().and_then(|()| self.check_values());
        checked.map_err(|flaw| StudioCode::RequestInvalid.because(flaw, "Correct the request."))
    }

    fn check_keys(&self) -> Result<(), String> {
        let (needs, takes): (&[&str], &[&str]) = match self.command {
            CommandKind::Probe => (&[], &[]),
            CommandKind::Prepare => (&["project"], &["profile", "version"]),
            CommandKind::Run if self.run_id.is_none() => (&["project", "profile"], &["input", "version"]),
            CommandKind::Run => (&["project", "run_id"], &["version", "edited"]),
            CommandKind::Verify | CommandKind::Replay => (&["project", "run_id"], &[]),
            CommandKind::Gates => (&["project"], &["gate"]),
            CommandKind::Author => (&["project", "instruction"], &["sources"]),
        };
        let mut given = self.without_input();
        if self.input.is_some() {
            given.insert("input".into(), json!(true));
        }
        given.remove("command");
        if let Some(key) = needs.iter().find(|key| !given.contains_key(**key)) {
            return Err(format!("this command needs `{key}`"));
        }
        if let Some(key) = given.keys().find(|key| !needs.iter().chain(takes).any(|known| known == key)) {
            return Err(format!("this command takes no `{key}`"));
        }
        Ok(())
    }

    fn check_values(&self) -> Result<(), String> {
        let has_a_fit_length = |name: &String| (1..=MAX_NAME_BYTES).contains(&name.len());
        let is_word = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let mut ids = self.profile.iter().chain(&self.run_id);
        if !ids.all(|id| has_a_fit_length(id) && is_word(id)) || !self.gate.iter().all(has_a_fit_length) {
            return Err("`profile`, `run_id` or `gate` is not such a name".into());
        }
        if let Some(text) = &self.instruction
            && (text.trim().is_empty() || text.len() > MAX_INSTRUCTION_BYTES)
        {
            return Err("the instruction is empty, or longer than the limit of 16 KiB".into());
        }
        if let Some(paths) = &self.sources
            && (paths.len() > MAX_SOURCES || paths.iter().any(|path| path.len() > MAX_PATH_BYTES))
        {
            return Err(format!("there are more sources than the limit of {MAX_SOURCES}, or one is no path"));
        }
        Ok(())
    }

    /// Gives what is stored of the request beside the command's own columns.
    pub fn metadata(&self) -> Metadata {
        let mut metadata = self.without_input();
        metadata.retain(|key, _| !["command", "project", "run_id", "version", "edited"].contains(&key.as_str()));
        if self.command == CommandKind::Run {
            metadata.insert("resumed".into(), self.run_id.is_some().into());
        }
        metadata
    }

    fn without_input(&self) -> Metadata {
        let Self { command, project, profile, input: _, run_id, gate, instruction, sources, version, edited } = self;
        let all = [
            ("command", json!(command)),
            ("project", json!(project)),
            ("profile", json!(profile)),
            ("run_id", json!(run_id)),
            ("gate", json!(gate)),
            ("instruction", json!(instruction)),
            ("sources", json!(sources)),
            ("version", json!(version)),
            ("edited", json!(edited)),
        ];
        all.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flaw(request: &str) -> Option<String> {
        serde_json::from_str::<CommandRequest>(request).unwrap().check().err().map(|problem| problem.message)
    }

    #[test]
    fn a_new_run_needs_a_profile_and_a_resume_takes_no_input() {
        assert_eq!(flaw(r#"{"command": "run", "project": "a", "profile": "default", "input": null}"#), None);
        assert_eq!(flaw(r#"{"command": "run", "project": "a"}"#).unwrap(), "this command needs `profile`");
        let resume = r#"{"command": "run", "project": "a", "run_id": "r", "input": null}"#;
        assert_eq!(flaw(resume).unwrap(), "this command takes no `input`");
    }

    #[test]
    fn a_profile_cannot_be_a_path() {
        let flaw = flaw(r#"{"command": "prepare", "project": "a", "profile": "../b"}"#);
        assert_eq!(flaw.unwrap(), "`profile`, `run_id` or `gate` is not such a name");
    }
}
