//! The user's `undo.toml`: what is left out, and the bounds of a store.
//!
//! It lies among Touba's own settings and not in a workspace, so neither a command nor a cloned repository can weaken it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use touba_base::files::open_file;
use touba_base::paths::real_so_far;
use touba_base::{Result, WorkspaceCode, text, units};

const HINT: &str = "Correct that file. docs/undo.md lists its keys.";

/// The settings as they apply to one workspace. An open change stores them, so the fields keep their names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Settings {
    /// Whether commands are recorded that did not ask for `undoable`.
    pub by_default: bool,
    pub max_file_bytes: u64,
    pub max_store_bytes: u64,
    pub max_age_ms: u64,
    /// Patterns as in `.gitignore`, from the workspace.
    pub leave_out: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        let max_age_ms = 30 * 24 * 60 * 60 * 1000;
        Self {
            by_default: true,
            max_file_bytes: 100 << 20,
            max_store_bytes: 10 << 30,
            max_age_ms,
            leave_out: Vec::new(),
        }
    }
}

/// The whole file, or its table for one workspace.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Section {
    #[serde(deserialize_with = "known_version")]
    version: (),
    by_default: Option<bool>,
    #[serde(deserialize_with = "size")]
    max_file: Option<u64>,
    #[serde(deserialize_with = "size")]
    max_store: Option<u64>,
    #[serde(deserialize_with = "time")]
    max_age: Option<u64>,
    #[serde(deserialize_with = "patterns")]
    leave_out: Vec<String>,
    #[serde(deserialize_with = "workspaces")]
    workspaces: BTreeMap<PathBuf, Section>,
}

impl Settings {
    /// Reads the administrator's file and then the user's. Without a workspace, only their top levels count.
    pub fn load(workspace: Option<&Path>) -> Result<Self> {
        let mut settings = Self::default();
        for file in touba_resolve::undo_settings_files().iter().rev() {
            let flawed = |line: usize, flaw: &str| {
                WorkspaceCode::SettingsInvalid.because(format!("{}:{line}: {flaw}", file.display()), HINT)
            };
            let source = match open_file(file).and_then(|opened| text::read(&opened)) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => continue,
                // A home that is another's, as after `su`, has no settings of this account's.
                Err(_) if file.symlink_metadata().is_err() => continue,
                source => source.map_err(|error| flawed(1, &text::cause(&error)))?,
            };
            let top: Section = toml::from_str(&source).map_err(|error| {
                let before = &source[..error.span().map_or(0, |span| span.start)];
                flawed(1 + before.matches('\n').count(), error.message())
            })?;
            settings.apply(&top);
            for (path, section) in &top.workspaces {
                if Some(real_so_far(path).as_path()) == workspace {
                    settings.apply(section);
                }
            }
        }
        Ok(settings)
    }

    /// Settings under which nothing is left out for its size, and nothing is dropped.
    pub fn unbounded() -> Self {
        const ENDLESS: u64 = 1 << 52;
        Self { max_file_bytes: ENDLESS, max_store_bytes: ENDLESS, max_age_ms: ENDLESS, ..Self::default() }
    }

    /// How much one command may add to the store.
    pub fn share_of_a_command(&self) -> u64 {
        self.max_store_bytes / 4
    }

    pub fn patterns(&self, workspace: &Path) -> Gitignore {
        compile(workspace, &self.leave_out).unwrap_or_else(|_| Gitignore::empty())
    }

    fn apply(&mut self, section: &Section) {
        self.by_default = section.by_default.unwrap_or(self.by_default);
        self.max_file_bytes = section.max_file.unwrap_or(self.max_file_bytes);
        self.max_store_bytes = section.max_store.unwrap_or(self.max_store_bytes);
        self.max_age_ms = section.max_age.unwrap_or(self.max_age_ms);
        self.leave_out.extend_from_slice(&section.leave_out);
    }
}

fn compile(workspace: &Path, patterns: &[String]) -> Result<Gitignore, ignore::Error> {
    let mut builder = GitignoreBuilder::new(workspace);
    for pattern in patterns {
        builder.add_line(None, pattern)?;
    }
    builder.build()
}

fn known_version<'de, D: Deserializer<'de>>(reader: D) -> Result<(), D::Error> {
    if u32::deserialize(reader)? == 1 {
        return Ok(());
    }
    Err(D::Error::custom("this version of Touba reads settings of `version` 1"))
}

fn size<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<u64>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = r#"write a number of bytes, or a size such as "500MiB""#)]
    enum Size {
        Bytes(u64),
        Text(String),
    }
    match Size::deserialize(reader)? {
        Size::Bytes(bytes) => limit(Ok(bytes)),
        Size::Text(text) => limit(units::bytes(&text)),
    }
}

fn time<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<u64>, D::Error> {
    limit(units::milliseconds(&String::deserialize(reader)?))
}

fn limit<E: Error>(parsed: Result<u64, String>) -> Result<Option<u64>, E> {
    match parsed.map_err(E::custom)? {
        0 => Err(E::custom("a limit cannot be 0. To record nothing unasked, write `by_default = false`")),
        limit => Ok(Some(limit.min(Settings::unbounded().max_store_bytes))),
    }
}

fn patterns<'de, D: Deserializer<'de>>(reader: D) -> Result<Vec<String>, D::Error> {
    let patterns = Vec::deserialize(reader)?;
    compile(Path::new("/"), &patterns).map_err(D::Error::custom)?;
    Ok(patterns)
}

fn workspaces<'de, D: Deserializer<'de>>(reader: D) -> Result<BTreeMap<PathBuf, Section>, D::Error> {
    let sections: BTreeMap<PathBuf, Section> = BTreeMap::deserialize(reader)?;
    match sections.iter().find(|(path, section)| path.is_relative() || !section.workspaces.is_empty()) {
        Some((path, _)) => Err(D::Error::custom(format!("name a workspace by its full path alone, not as {path:?}"))),
        None => Ok(sections),
    }
}
