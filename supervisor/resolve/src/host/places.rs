//! Where Touba's own files lie, which no handler and no agent tool may change.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use touba_base::paths::absolute_variable;
use touba_policies::AgentProfile;
use touba_policies::preset::Preset;

use super::definitions::users_files;
use super::reader::HostReader;

/// Touba's programs, settings and records on this host.
pub struct OwnPlaces {
    /// Programs, and the files of users' presets and profiles.
    pub files: Vec<PathBuf>,
    /// Directories of settings, which a handler may read.
    pub settings: Vec<PathBuf>,
    /// Directories of copies and records, which a handler may not read.
    pub hidden: Vec<PathBuf>,
}

impl OwnPlaces {
    /// These programs and caches, with the presets, settings and records of this account.
    pub fn with(programs: &[PathBuf], caches: &[PathBuf]) -> Self {
        Self::find(&HostReader::default(), programs, caches)
    }

    pub(crate) fn find(reader: &HostReader, programs: &[PathBuf], caches: &[PathBuf]) -> Self {
        // Any other lies in a directory of settings, which is protected whole.
        let linked = undo_settings_files().into_iter().filter(|file| file.is_symlink()).collect();
        Self {
            files: [programs.into(), users_files::<Preset>(reader), users_files::<AgentProfile>(reader), linked]
                .concat(),
            settings: settings_directories(),
            hidden: caches.iter().cloned().chain(records_place()).collect(),
        }
    }
}

fn state_place() -> Option<PathBuf> {
    let base = absolute_variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    base.is_absolute().then(|| base.join("touba"))
}

/// The directory that holds the records of each workspace of the agent tools.
pub fn records_place() -> Option<PathBuf> {
    Some(state_place()?.join("workspaces"))
}

/// The directory that holds the lasting `HOME` of each workspace and project.
pub(crate) fn homes_place() -> Option<PathBuf> {
    Some(state_place()?.join("homes"))
}

/// The start of the SHA-256 of a workspace's real path.
pub fn hash_of_records(workspace: &Path) -> String {
    hex::encode(&Sha256::digest(workspace.as_os_str().as_encoded_bytes())[..8])
}

/// The name under which things are kept for a workspace or project: some of its own name, and that hash.
pub fn name_of_records(workspace: &Path) -> String {
    let name = workspace.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
    format!("{name}-{}", hash_of_records(workspace))
}

/// The files that may say what is recorded for an undo, the user's first.
pub fn undo_settings_files() -> Vec<PathBuf> {
    settings_directories().iter().map(|directory| directory.join("undo.toml")).collect()
}

/// Where the user, and then the administrator, keep settings of their own.
pub(super) fn settings_directories() -> Vec<PathBuf> {
    let own = absolute_variable("XDG_CONFIG_HOME").or_else(|| Some(absolute_variable("HOME")?.join(".config")));
    own.into_iter().chain(["/etc".into()]).map(|base| base.join("touba")).collect()
}
