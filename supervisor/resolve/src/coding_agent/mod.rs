//! `touba agent`: turns a profile's name into the request that runs a whole coding agent.
//!
//! The result is an ordinary request under `--dev`. So nothing here decides how anything is shown or enforced.

mod env_files;
mod home;

use std::ffi::OsString;
use std::path::Path;

use touba_base::Result;
use touba_policies::AgentProfile;

use self::env_files::EnvFiles;
use crate::dev;
use crate::host::definitions;
use crate::host::reader::HostReader;
use crate::request::{Request, Target};

/// A coding agent that is ready to be resolved.
pub struct CodingAgent {
    pub request: Request,
    /// What the user should hear before it starts.
    pub warnings: Vec<String>,
    profile: AgentProfile,
}

impl CodingAgent {
    /// Adds the profile of this name to a request that has the user's own policy.
    pub fn new(name: &str, arguments: &[OsString], mut request: Request) -> Result<Self> {
        let reader = HostReader::default();
        let profile: AgentProfile = definitions::load(&reader, name)?;
        dev::check_project(&request.base)?;
        profile.add_to(&mut request.policy, |key| std::env::var_os(key).is_some_and(|value| !value.is_empty()))?;
        request.policy.anchor(&request.base);

        let sandbox = &mut request.policy.sandbox;
        if sandbox.state_dir.is_none() {
            sandbox.state_dir = Some(dev::lasting_home(&request.base, &format!("agent-{name}"))?);
        }
        let EnvFiles { paths, warnings } = env_files::find(&reader, &request.base, sandbox);
        sandbox.deny_paths.extend(paths);

        let own_words = [&profile.command].into_iter().chain(&profile.args).map(OsString::from);
        request.target = Target::Program(own_words.chain(arguments.iter().cloned()).collect());
        request.works_in_steps = true;
        Ok(Self { request, warnings, profile })
    }

    /// Writes those of the profile's files that the agent's `HOME` lacks. That directory is made by resolving.
    pub fn furnish(&self, home: &Path) -> Result<()> {
        for (name, text) in &self.profile.files {
            home::write_if_absent(home, name, text)?;
        }
        Ok(())
    }
}
