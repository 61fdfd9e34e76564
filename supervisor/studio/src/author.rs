//! The author as the operator has configured it: a command and its policy. `worker::author` asks it for proposals.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use touba_base::durable::directory_of;
use touba_base::{Result, StudioCode, text};
use touba_policies::{Grant, Policy};
use touba_runs::Allowance;

/// The operator's program that proposes changes, such as a model's client.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Author {
    pub command: Vec<String>,
    /// Where its relative paths start.
    pub base: PathBuf,
    /// The text of its policy as it was read at the start, with the directory of that file.
    policy: Option<(String, PathBuf)>,
}

impl Author {
    /// Reads the author's policy. Gives `None` if there is no command.
    pub fn of(command: Vec<String>, policy: Option<PathBuf>, base: PathBuf) -> Result<Option<Self>> {
        let read = |file: PathBuf| -> Result<_> {
            let text = std::fs::File::open(&file).and_then(|file| text::read(&file)).map_err(|error| {
                StudioCode::SettingsInvalid.because(
                    format!("cannot read {}: {}", file.display(), text::cause(&error)),
                    "Give --author-policy a JSON file.",
                )
            })?;
            Policy::parse_file(&text, &file)?;
            Ok((text, directory_of(&file).to_owned()))
        };
        let policy = policy.map(read).transpose()?;
        Ok((!command.is_empty()).then_some(Self { command, base, policy }))
    }

    /// Gives the author's policy, provided that it grants no writing and no secret's value.
    pub fn policy(&self) -> Result<Policy> {
        let Some((text, directory)) = &self.policy else { return Ok(Policy::default()) };
        let mut policy = Policy::parse(text)?;
        policy.anchor(directory);
        if policy.has(Grant::FilesystemWrite) || policy.has(Grant::NetworkLocal) {
            let hint = "Remove the grants `filesystem_write` and `network_local`. Its HOME is scratch space.";
            return Err(StudioCode::SettingsInvalid
                .because("the author's sandbox is read-only, and has no socket of the host's", hint));
        }
        Allowance::check_is_proxied(&policy).map_err(crate::fence::refusal_of).map_err(|problem| {
            StudioCode::SettingsInvalid.because(format!("the author's policy: {}", problem.message), problem.hint)
        })?;
        Ok(policy)
    }
}
