//! The files that a project's author writes. The comments on their fields become descriptions in `contracts`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use touba_base::durable::directory_of;
use touba_base::spelling::hint_for_unknown;
use touba_base::{Problem, Redactor, Result, RunCode};
use touba_policies::{Binding, HandlerKind, Policy};

use crate::budget::{Budget, Budgets, MAX_BUDGET};
use crate::decisions::Added;
use crate::files::{Files, Text};
use crate::source::{self, Source, is_name};

pub const PROJECT_FILE: &str = "touba.project.json";
const PROJECT_VERSION: &str = "touba-project-v1";
pub(crate) const MANIFEST_VERSION: &str = "touba-manifest-v1";
/// What the entry is called wherever the bindings are listed.
pub(crate) const ENTRY: &str = "entry";

/// `touba.project.json`. Its paths start at its own directory.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProjectFile {
    /// For editors. Touba does not read it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// Without it, this version is meant.
    #[schemars(extend("const" = PROJECT_VERSION))]
    project_version: Option<String>,
    pub(crate) source: String,
    pub(crate) manifest: String,
    /// A function that takes `run`. It has code and no grants.
    #[schemars(with = "Option<Binding>")]
    entry: Option<Policy>,
    pub(crate) run_profiles: BTreeMap<String, RunProfile>,
    /// The agent tools' settings. A run does not read them.
    #[serde(rename = "harness")]
    #[schemars(with = "Option<serde_json::Value>")]
    _harness: Option<serde::de::IgnoredAny>,
}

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
    /// For editors. Touba does not read it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    #[schemars(extend("const" = MANIFEST_VERSION))]
    manifest_version: String,
    /// Of these and the source's, the lower value wins.
    #[serde(default)]
    run_limits: Budgets,
    /// By `tool:MODULE/NAME`, `agent:MODULE/NAME` or `provider:NAME`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Binding>")]
    pub(crate) bindings: BTreeMap<String, Policy>,
    /// Kept by `touba prepare`: what it has added to each binding's `code_paths`.
    #[serde(default)]
    pub(crate) prepared: BTreeMap<String, Added>,
}

pub(crate) struct Project {
    pub file: ProjectFile,
    pub source: Source,
    pub budgets: Budgets,
    /// With the entry, under [`ENTRY`]. Each has the directory at which its paths start.
    pub bindings: BTreeMap<String, (Binding, PathBuf)>,
    /// Found by `prepare` and kept in the plan, so that it does not change with Touba's version.
    pub entry_sdk: Vec<String>,
}

fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Problem {
    RunCode::ProjectInvalid.because(message, hint)
}

fn check_version(text: &Text, key: &str, found: &str, known: &str) -> Result<()> {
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

    pub(crate) fn manifest_directory(&self, files: &Files) -> PathBuf {
        files.real(directory_of(Path::new(&self.manifest)))
    }

    fn entry(&self, text: &Text) -> Result<Option<Binding>> {
        let Some(entry) = self.entry.clone().map(|policy| binding(text, &[ENTRY], policy)).transpose()? else {
            return Ok(None);
        };
        if entry.handler.kind != HandlerKind::Function || !entry.policy.grants.is_empty() || entry.requires_approval {
            let hint = "Give that work to a binding, and call it with `run.call`.";
            return Err(text.at([ENTRY], invalid("the entry must be a function, with no grants and no approval", hint)));
        }
        Ok(Some(entry))
    }
}

impl RunProfile {
    pub fn lock(&self) -> Option<&str> {
        self.require_supply_chain_lock.then(|| self.supply_chain_lock.as_deref().unwrap_or("touba.lock.json"))
    }
}

impl Manifest {
    pub(crate) fn parse(text: &Text) -> Result<Self> {
        let manifest: Self = text.parse("manifest")?;
        check_version(text, "manifest_version", &manifest.manifest_version, MANIFEST_VERSION).map(|()| manifest)
    }

    pub(crate) fn binding(&self, text: &Text, name: &str) -> Result<Binding> {
        let is_module = |module: &str| module.split('.').all(is_name);
        let is_well_named = match (Budget::of(name), name.split_once(':').unwrap_or_default().1) {
            (Some(Budget::ProviderCalls), provider) => provider.split('/').all(is_module),
            (kind, rest) => {
                kind.and(rest.split_once('/')).is_some_and(|(module, name)| is_module(module) && is_name(name))
            }
        };
        if !is_well_named || name.len() > 256 {
            let hint = "Write `tool:MODULE/NAME`, `agent:MODULE/NAME` or `provider:NAME`.";
            return Err(
                text.at(["bindings", name], invalid(format!("`{name:.80}` is not the name of a binding"), hint))
            );
        }
        binding(text, &["bindings", name], self.bindings[name].clone())
    }
}

fn binding(text: &Text, keys: &[&str], policy: Policy) -> Result<Binding> {
    Binding::new(policy).map_err(|(key, refusal)| {
        text.at(keys.iter().copied().chain(key.split('.')), of(keys[keys.len() - 1], refusal))
    })
}

/// Says which binding a problem is about.
pub(crate) fn of(binding: &str, problem: impl Into<Problem>) -> Problem {
    let problem = problem.into();
    Problem { message: format!("{binding}: {}", problem.message), ..problem }
}

impl Project {
    pub fn load(files: &mut Files) -> Result<Self> {
        let file = ProjectFile::load(files)?;
        let (source_text, manifest_text) = (files.text(&file.source)?, files.text(&file.manifest)?);
        let source = source::parse(&source_text.text).map_err(|(line, problem)| source_text.at_line(line, problem))?;
        let manifest = Manifest::parse(&manifest_text)?;

        let (mut bindings, directory) = (BTreeMap::new(), file.manifest_directory(files));
        for name in manifest.bindings.keys() {
            bindings.insert(name.clone(), (manifest.binding(&manifest_text, name)?, directory.clone()));
        }
        for (tool, line) in &source.tools {
            let name = format!("tool:{}/{tool}", source.module);
            if !bindings.contains_key(&name) {
                let hint = format!("Add `{name}` to `bindings` in {}.", file.manifest);
                return Err(source_text.at_line(*line, invalid(format!("the tool `{tool}` has no binding"), hint)));
            }
        }
        bindings
            .extend(file.entry(&files.text(PROJECT_FILE)?)?.map(|entry| (ENTRY.into(), (entry, files.root.clone()))));

        let mut budgets = source.limits.clone();
        for (budget, limit) in manifest.run_limits {
            budgets.insert(budget, limit.min(budgets.get(&budget).copied().unwrap_or(MAX_BUDGET)));
        }
        Ok(Self { file, source, budgets, bindings, entry_sdk: Vec::new() })
    }

    /// The bindings that are trusted host code. The entry is always confined.
    pub fn unconfined(&self) -> Vec<String> {
        let trusted = self.bindings.iter().filter(|(name, (binding, _))| *name != ENTRY && !binding.is_confined());
        trusted.map(|(name, _)| name.clone()).collect()
    }

    /// For a command that needs no secret, but must not store one that is set.
    pub fn known_secrets(&self) -> Redactor {
        let names = self.bindings.values().flat_map(|(binding, _)| &binding.policy.secrets);
        touba_policies::SecretSource::Environment.redactor_of_those_set(names)
    }

    /// The files that make up a run under this profile, but for its lock.
    pub fn inputs<'a>(&'a self, profile: &'a RunProfile) -> impl Iterator<Item = &'a str> {
        [PROJECT_FILE, &self.file.source, &self.file.manifest].into_iter().chain(profile.hardened_profile.as_deref())
    }

    /// Profiles may share a lock, so it covers what any of them needs.
    pub fn locked_by<'a>(&'a self, lock: &'a str) -> impl Iterator<Item = &'a str> {
        let sharing = self.file.run_profiles.values().filter(move |profile| profile.lock() == Some(lock));
        sharing.flat_map(|profile| self.inputs(profile))
    }

    /// The inputs of every profile, with their locks.
    pub fn records(&self, files: &Files) -> Vec<PathBuf> {
        let names = self.file.run_profiles.values().flat_map(|profile| self.inputs(profile).chain(profile.lock()));
        names.map(|name| files.root.join(name)).collect()
    }
}
