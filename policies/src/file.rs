//! Reads a policy from its text, and checks it. The caller reads the file.

use std::path::Path;

use touba_base::Problem;

use crate::document::{self, LineRefusal};
use crate::policy::Policy;

impl Policy {
    /// Reads and checks a policy that came in a message. Its paths stay relative: see [`Self::anchor`].
    pub fn parse(json: &str) -> Result<Self, Problem> {
        parse(json).map_err(|(_, refusal)| refusal)
    }

    /// Reads and checks the text of a policy file. A refusal names the file and the line.
    pub fn parse_file(source: &str, path: &Path) -> Result<Self, Problem> {
        parse(source).map_err(|(line, refusal)| refusal.about(format_args!("{}:{line}", path.display())))
    }
}

fn parse(source: &str) -> Result<Policy, LineRefusal> {
    let policy: Policy = document::parse(source, "policy")?;
    if let Err((key, refusal)) = policy.check() {
        return Err((document::line_of(source, key.split('.')), refusal));
    }
    Ok(policy)
}
