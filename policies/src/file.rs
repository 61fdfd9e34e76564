//! Reads a policy file. Every error names the file, the line and the key.

use std::fs::File;
use std::path::Path;

use touba_base::{Refusal, RefusalCode, text};

use crate::document::Flaw;
use crate::{Policy, Result, document};

impl Policy {
    /// Checks a policy that came in a message. Its relative paths start at the caller's working directory.
    pub fn parse(json: &str) -> Result<Self> {
        parse(json).map_err(|(_, refusal)| refusal)
    }

    /// The same for the text of a file, whose name and line a refusal then gives.
    pub fn parse_file(source: &str, path: &Path) -> Result<Self> {
        parse(source).map_err(|(line, refusal)| Refusal {
            message: format!("{}:{line}: {}", path.display(), refusal.message),
            ..refusal
        })
    }

    /// Reads and checks a policy file. Its relative paths start at the file's directory.
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display();
        let unreadable = |error| {
            let message = format!("cannot read the policy {name}: {}", text::cause(&error));
            RefusalCode::PolicyInvalid.because(message, "Give --policy a JSON file in UTF-8 or UTF-16, up to 16 MiB.")
        };
        let source = File::open(path).and_then(|file| text::read(&file)).map_err(unreadable)?;
        let mut policy = Self::parse_file(&source, path)?;
        // A pipe, such as `<(…)`, lies in no directory of the user's.
        let file = std::path::absolute(path).map_err(unreadable)?;
        let base = match file.parent().filter(|_| file.is_file() && !file.starts_with("/dev/stdin")) {
            Some(directory) => directory.to_owned(),
            None => std::env::current_dir().map_err(unreadable)?,
        };
        policy.anchor(&base);
        Ok(policy)
    }
}

fn parse(source: &str) -> std::result::Result<Policy, Flaw> {
    let policy: Policy = document::parse(source, "policy")?;
    policy.check().map_err(|(key, refusal)| (document::line_of(source, key.split('.')), refusal))?;
    Ok(policy)
}
