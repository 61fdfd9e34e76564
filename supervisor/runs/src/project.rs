//! The files that a project's author writes. The comments on their fields become descriptions in `contracts`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::durable::directory_of;
use touba_base::spelling::hint_for_unknown;
use touba_base::{Problem, Redactor, Result, RunCode};
use touba_policies::{Binding, HandlerKind, Policy, document};

use crate::budget::{Budget, Budgets, MAX_BUDGET};
use crate::files::{Files, TextFile};
use crate::source::{self, SourceHead, is_name};

pub const PROJECT_FILE: &str = "touba.project.json";
const PROJECT_VERSION: &str = "touba-project-v1";
pub(crate) const MANIFEST_VERSION: &str = "touba-manifest-v1";
/// What the entry is called wherever the bindings are listed.
pub(crate) const ENTRY: &str = "entry";

/// `touba.project.json`. Its paths start at its own directory.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProjectFile {
    /// The address of the schema, for editors. Touba does not read it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// The version of this format. Without the key, the present one is meant.
    #[schemars(extend("const" = PROJECT_VERSION))]
    project_version: Option<String>,
    #[serde(default = "default_source")]
    pub(crate) source: String,
    #[serde(default = "default_manifest")]
    pub(crate) manifest: String,
    /// The Touba agent runtime writes this. Touba does not read it.
    #[serde(rename = "language")]
    _language: Option<String>,
    /// The Touba agent runtime writes this. Touba does not read it.
    #[serde(rename = "sdk")]
    _sdk: Option<String>,
    /// The Touba agent runtime writes this. Touba does not read it.
    #[serde(rename = "artifact_layout")]
    _artifact_layout: Option<String>,
    /// A function that takes `run`. It has code and no grants.
    #[schemars(with = "Option<Binding>")]
    entry: Option<Policy>,
    pub(crate) run_profiles: BTreeMap<String, RunProfile>,
    /// The agent tools' settings. A run does not read them.
    #[serde(rename = "harness")]
    #[schemars(with = "Option<serde_json::Value>")]
    _harness: Option<serde::de::IgnoredAny>,
}

fn default_source() -> String {
    "src/main.tb".into()
}

fn default_manifest() -> String {
    "touba.manifest.json".into()
}

/// One way to run a project.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RunProfile {
    pub require_supply_chain_lock: bool,
    /// The default is `touba.lock.json`.
    pub supply_chain_lock: Option<String>,
    /// Naming one puts the run under it.
    pub hardened_profile: Option<String>,
}

/// What a run may call.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// The address of the schema, for editors. Touba does not read it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    #[schemars(extend("const" = MANIFEST_VERSION))]
    manifest_version: String,
    /// The run's budgets. Of these and the source's, the lower value wins.
    #[serde(default)]
    run_limits: Budgets,
    /// The bindings, each under `tool:MODULE/NAME`, `agent:MODULE/NAME` or `provider:NAME`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Binding>")]
    pub(crate) bindings: BTreeMap<String, Policy>,
    /// Kept by `touba prepare`: what it has added to each binding's `code_paths`.
    #[serde(default)]
    pub(crate) prepared: BTreeMap<String, AddedCodePaths>,
}

/// A project whose project file, source and manifest have been read and checked.
pub(crate) struct Project {
    pub file: ProjectFile,
    pub source: SourceHead,
    pub budgets: Budgets,
    /// The manifest's bindings, and the entry under the name [`ENTRY`].
    pub bindings: BTreeMap<String, PlacedBinding>,
    /// The SDK's files, which the entry may import. `prepare` finds them and the plan keeps them, so that they do not
    /// change with Touba's version.
    pub entry_sdk: Vec<String>,
}

/// A binding, with the directory at which its paths start.
pub(crate) struct PlacedBinding {
    pub binding: Binding,
    pub directory: PathBuf,
}

fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Problem {
    RunCode::ProjectInvalid.because(message, hint)
}

fn check_version(text: &TextFile, key: &str, found: &str, known: &str) -> Result<()> {
    let unknown = invalid(format!("`{key}` is {found:.40}"), format!("This Touba reads {known}."));
    if found == known { Ok(()) } else { Err(text.at([key], unknown)) }
}

impl ProjectFile {
    pub(crate) fn load(files: &mut Files) -> Result<Self> {
        let text = files.text(PROJECT_FILE)?;
        let file: Self = text.parse("project")?;
        check_version(
            &text,
            "project_version",
            file.project_version.as_deref().unwrap_or(PROJECT_VERSION),
            PROJECT_VERSION,
        )?;
        if file.run_profiles.is_empty() || !file.run_profiles.keys().all(|name| is_name(name)) {
            let hint = r#"Name each in letters, digits, `_` and `-`, as in {"default": {}}."#;
            return Err(text.at(["run_profiles"], invalid("`run_profiles` is empty, or has a name that is none", hint)));
        }
        Ok(file)
    }

    pub(crate) fn profile(&self, name: &str) -> Result<&RunProfile> {
        self.run_profiles.get(name).ok_or_else(|| {
            let hint = hint_for_unknown(name, "run profiles", self.run_profiles.keys().map(String::as_str));
            invalid(format!("the project has no run profile {name:?}"), hint)
        })
    }

    /// Gives the real path at which the manifest's own paths start.
    pub(crate) fn manifest_directory(&self, files: &Files) -> PathBuf {
        files.real(directory_of(Path::new(&self.manifest)))
    }

    fn entry(&self, text: &TextFile) -> Result<Option<Binding>> {
        let Some(policy) = self.entry.clone() else { return Ok(None) };
        let entry = binding(text, &[ENTRY], policy)?;
        if entry.handler.kind != HandlerKind::Function || !entry.policy.grants.is_empty() || entry.requires_approval {
            let hint = "Give that work to a binding, and call it with `run.call`.";
            return Err(text.at([ENTRY], invalid("the entry must be a function, with no grants and no approval", hint)));
        }
        if document::text_at(&text.text, [ENTRY, "payload_constraints"]).is_some() {
            let refusal =
                invalid("the entry cannot have `payload_constraints`", "Put them on the bindings that it calls.");
            return Err(text.at([ENTRY, "payload_constraints"], refusal));
        }
        Ok(Some(entry))
    }
}

impl RunProfile {
    /// Gives the name of the profile's lock, if it requires one.
    pub fn lock(&self) -> Option<&str> {
        self.require_supply_chain_lock.then(|| self.supply_chain_lock.as_deref().unwrap_or("touba.lock.json"))
    }
}

impl Manifest {
    pub(crate) fn parse(text: &TextFile) -> Result<Self> {
        let manifest: Self = text.parse("manifest")?;
        check_version(text, "manifest_version", &manifest.manifest_version, MANIFEST_VERSION)?;
        Ok(manifest)
    }

    /// Checks one of the manifest's bindings. `text` is the manifest's file, for the line of an error.
    pub(crate) fn binding(&self, text: &TextFile, name: &str) -> Result<Binding> {
        if !is_binding_name(name) {
            let hint = "Write `tool:MODULE/NAME`, `agent:MODULE/NAME` or `provider:NAME`.";
            return Err(
                text.at(["bindings", name], invalid(format!("`{name:.80}` is not the name of a binding"), hint))
            );
        }
        binding(text, &["bindings", name], self.bindings[name].clone())
    }
}

/// Says whether a name is `tool:MODULE/NAME`, `agent:MODULE/NAME` or `provider:NAME`.
fn is_binding_name(name: &str) -> bool {
    const MAX_BYTES: usize = 256;
    let is_module = |module: &str| module.split('.').all(is_name);
    let Some((_, rest)) = name.split_once(':') else { return false };
    let is_well_formed = match Budget::of(name) {
        None => false,
        Some(Budget::ProviderCalls) => rest.split('/').all(is_module),
        Some(_) => rest.split_once('/').is_some_and(|(module, name)| is_module(module) && is_name(name)),
    };
    is_well_formed && name.len() <= MAX_BYTES
}

/// Checks a binding. `keys` lead to it in the file, and the last is its name.
fn binding(text: &TextFile, keys: &[&str], policy: Policy) -> Result<Binding> {
    let configuration = document::text_at(&text.text, keys.iter().copied().chain(["configuration"]));
    Binding::new(policy, configuration.map(|json| json.replace(['\n', '\r'], " "))).map_err(|(key, refusal)| {
        text.at(keys.iter().copied().chain(key.split('.')), refusal.about(keys[keys.len() - 1]))
    })
}

impl Project {
    pub fn load(files: &mut Files) -> Result<Self> {
        let file = ProjectFile::load(files)?;
        let source_text = files.text(&file.source)?;
        let manifest_text = files.text(&file.manifest)?;
        let source = source::parse(&source_text.text).map_err(|(line, problem)| source_text.at_line(line, problem))?;
        let manifest = Manifest::parse(&manifest_text)?;

        let directory = file.manifest_directory(files);
        let mut bindings = BTreeMap::new();
        for name in manifest.bindings.keys() {
            let binding = manifest.binding(&manifest_text, name)?;
            bindings.insert(name.clone(), PlacedBinding { binding, directory: directory.clone() });
        }
        for (tool, line) in &source.tools {
            let name = format!("tool:{}/{tool}", source.module);
            if !bindings.contains_key(&name) {
                let hint = format!("Add `{name}` to `bindings` in {}.", file.manifest);
                return Err(source_text.at_line(*line, invalid(format!("the tool `{tool}` has no binding"), hint)));
            }
        }
        if let Some(binding) = file.entry(&files.text(PROJECT_FILE)?)? {
            bindings.insert(ENTRY.into(), PlacedBinding { binding, directory: files.root.clone() });
        }

        let mut budgets = source.limits.clone();
        for (budget, limit) in manifest.run_limits {
            budgets.insert(budget, limit.min(budgets.get(&budget).copied().unwrap_or(MAX_BUDGET)));
        }
        Ok(Self { file, source, budgets, bindings, entry_sdk: Vec::new() })
    }

    /// Gives the names of the bindings that are trusted host code. The entry is always confined.
    pub fn unconfined(&self) -> Vec<String> {
        let trusted = self.bindings.iter().filter(|(name, placed)| *name != ENTRY && !placed.binding.is_confined());
        trusted.map(|(name, _)| name.clone()).collect()
    }

    /// Gives a note for each rule of the source that nothing enforces.
    pub fn unenforced_rules(&self) -> Vec<String> {
        crate::source_rules::unenforced(&self.source.rules, &self.file.source, |name| {
            Some(&self.bindings.get(name)?.binding)
        })
    }

    /// Gives the names of the secrets of every binding.
    pub fn secret_names(&self) -> impl Iterator<Item = &String> + Clone {
        self.bindings.values().flat_map(|placed| &placed.binding.policy.secrets)
    }

    /// Makes a redactor of those secrets that are set, for a command that needs none but must not store one.
    pub fn known_secrets(&self) -> Redactor {
        touba_resolve::SecretSource::Environment.redactor_of_those_set(self.secret_names())
    }

    /// Gives the files that make up a run under this profile, but for its lock.
    pub fn inputs<'a>(&'a self, profile: &'a RunProfile) -> impl Iterator<Item = &'a str> {
        [PROJECT_FILE, &self.file.source, &self.file.manifest].into_iter().chain(profile.hardened_profile.as_deref())
    }

    /// Gives the project's own files that a lock covers. Profiles may share a lock, so these are the inputs of each.
    pub fn locked_by<'a>(&'a self, lock: &'a str) -> impl Iterator<Item = &'a str> {
        let sharing = self.file.run_profiles.values().filter(move |profile| profile.lock() == Some(lock));
        sharing.flat_map(|profile| self.inputs(profile))
    }

    /// Gives the inputs and the locks of every profile.
    pub fn own_files(&self, files: &Files) -> Vec<PathBuf> {
        let names = self.file.run_profiles.values().flat_map(|profile| self.inputs(profile).chain(profile.lock()));
        names.map(|name| files.root.join(name)).collect()
    }
}

/// The part of a binding's `code_paths` that was not written by hand.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Added")]
pub(crate) struct AddedCodePaths {
    /// The installed SDK's files. Absent for a binding that came with an inventory of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sdk: Option<Vec<String>>,
    /// The paths that the last `code_paths` decision added.
    pub extra: Vec<String>,
}
