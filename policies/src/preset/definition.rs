//! The format of a preset, and where definitions come from. `docs/presets.md` describes it for users.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use touba_base::files::open_file;
use touba_base::spelling::hint_for_unknown;
use touba_base::{RefusalCode, text};

use crate::Result;
use crate::pattern::entries;

/// A name, the programs that imply it when they are the command, and the definition.
const PRESETS: [(&str, &[&str], &str); 8] = [
    ("shell", &["sh", "bash", "dash"], include_str!("../../data/presets/shell.toml")),
    ("git", &["git"], include_str!("../../data/presets/git.toml")),
    ("make", &["make", "cc", "gcc", "c++", "g++"], include_str!("../../data/presets/make.toml")),
    ("cargo", &["cargo", "rustc"], include_str!("../../data/presets/cargo.toml")),
    ("go", &["go"], include_str!("../../data/presets/go.toml")),
    ("npm", &["npm", "npx"], include_str!("../../data/presets/npm.toml")),
    ("pnpm", &["pnpm"], include_str!("../../data/presets/pnpm.toml")),
    ("system", &[], include_str!("../../data/presets/system.toml")),
];

const BASELINES: [(&str, &str); 4] = [
    ("base", include_str!("../../data/baseline/base.toml")),
    ("network", include_str!("../../data/baseline/network.toml")),
    ("node-shared", include_str!("../../data/baseline/node-shared.toml")),
    ("python", include_str!("../../data/baseline/python.toml")),
];

/// Whatever it lists and the host lacks is passed over, except for `require`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Preset {
    version: Option<u32>,
    /// Other presets.
    pub include: Vec<String>,
    /// Programs that must be there.
    pub require: Vec<String>,
    /// Programs from the caller's `PATH`.
    pub programs: Vec<String>,
    /// Programs from the system's directories, else from `PATH`.
    pub utilities: Vec<String>,
    /// Directories that differ from host to host, for the paths below to begin with.
    pub places: BTreeMap<String, Place>,
    /// Files and trees to read. The last names may be a glob.
    pub read: Vec<String>,
    /// The same, to execute as well.
    pub run: Vec<String>,
    /// Directories of links. Each link is shown with the file that it leads to, but not that file's neighbours.
    pub linked: Vec<String>,
    pub caches: Vec<Cache>,
    pub env: BTreeMap<String, String>,
    /// What is in scratch space, or in a grant to read and write, may be run.
    pub builds: bool,
    /// git gets the caller's name and email.
    pub git_identity: bool,
    /// From the user's own file, where a mistake deserves a refusal.
    #[serde(skip)]
    pub is_users: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Place {
    /// Tried in order: `$VARIABLE/…`, `~/…`, `/…`, `installation:PROGRAM` and `package:PROGRAM`.
    pub from: Vec<String>,
    /// A path that must exist in it.
    #[serde(default)]
    pub has: String,
}

/// A host's cache of dependencies. It is read-only, and the handler's own starts with links to its entries.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Cache {
    pub host: String,
    /// Beneath the handler's `HOME`.
    pub own: PathBuf,
    /// Globs beneath `host`.
    pub entries: Vec<String>,
}

/// Where users and administrators keep presets of their own.
pub(crate) fn settings_directories() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let own = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
    own.into_iter().chain(["/etc".into()]).map(|base| base.join("touba")).collect()
}

/// The files that define the users' presets, the first of a name before any other.
pub(crate) fn users_files() -> Vec<PathBuf> {
    let listed = settings_directories()
        .into_iter()
        .flat_map(|directory| entries(&directory.join("presets")).unwrap_or_default());
    listed
        .map(|entry| entry.path())
        .filter(|file| file.extension().is_some_and(|extension| extension == "toml"))
        .collect()
}

pub fn is_built_in(name: &str) -> bool {
    PRESETS.iter().any(|(known, ..)| *known == name)
}

pub(crate) fn implied_by(program: &str) -> Option<&'static str> {
    PRESETS.iter().find(|(_, programs, _)| programs.contains(&program)).map(|(name, ..)| *name)
}

impl Preset {
    pub fn baseline(name: &str) -> Self {
        let (_, definition) = BASELINES.iter().find(|(known, _)| *known == name).expect("a built-in baseline");
        toml::from_str(definition).expect("a built-in definition is well formed")
    }

    /// A built-in name always means the built-in preset.
    pub fn named(name: &str) -> Result<Self> {
        if let Some((.., definition)) = PRESETS.iter().find(|(known, ..)| *known == name) {
            return Ok(toml::from_str(definition).expect("a built-in definition is well formed"));
        }
        let files = users_files();
        let stem = |file: &'_ PathBuf| file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if let Some(file) = files.iter().find(|file| stem(file) == name) {
            return Self::load(file);
        }
        let names: Vec<_> = PRESETS.iter().map(|(name, ..)| name.to_string()).chain(files.iter().map(stem)).collect();
        let hint = hint_for_unknown(name, "presets", names.iter().map(String::as_str));
        Err(RefusalCode::PolicyInvalid.because(format!("there is no preset named {name:?}"), hint))
    }

    fn load(file: &Path) -> Result<Self> {
        let flawed = |line: usize, flaw: &str| {
            let message = format!("{}:{line}: {flaw}", file.display());
            RefusalCode::PolicyInvalid.because(message, "A preset is TOML, with the keys that docs/presets.md lists.")
        };
        let source =
            open_file(file).and_then(|file| text::read(&file)).map_err(|error| flawed(1, &text::cause(&error)))?;
        let preset: Self = toml::from_str(&source).map_err(|error| {
            let before = &source.as_bytes()[..error.span().map_or(0, |span| span.start)];
            flawed(1 + before.iter().filter(|byte| **byte == b'\n').count(), error.message())
        })?;
        let is_plain = |path: &Path| path.components().all(|name| matches!(name, std::path::Component::Normal(_)));
        let is_variable = |(name, value): (&String, &String)| {
            !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0')
        };
        match preset.version {
            Some(2..) | Some(0) => Err(flawed(1, "this version of Touba reads presets of `version` 1")),
            _ if !preset
                .caches
                .iter()
                .all(|cache| is_plain(&cache.own) && !cache.own.as_os_str().as_encoded_bytes().contains(&0)) =>
            {
                Err(flawed(1, "a cache's `own` must be a plain path beneath HOME"))
            }
            _ if !preset.env.iter().all(is_variable) => Err(flawed(1, "`env` holds a malformed variable")),
            _ => Ok(Self { is_users: true, ..preset }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_definition_parses() {
        for (name, definition) in PRESETS.map(|(name, _, definition)| (name, definition)).into_iter().chain(BASELINES) {
            assert_eq!(toml::from_str::<Preset>(definition).err(), None, "{name}");
        }
    }
}
