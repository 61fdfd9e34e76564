//! `touba prepare`: from what the author wrote to a manifest, a lock and a run plan.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::durable::{Draft, ORDINARY, directory_of};
use touba_base::{Problem, Result, RunCode};
use touba_engine::Engine;
use touba_policies::{Grant, Resolved};

use crate::code::Setting;
use crate::fence::Fence;
use crate::files::{Files, MAX_LOCK_BYTES, Text, pretty};
use crate::lock::Lock;
use crate::plan::Plan;
use crate::profile::Profile;
use crate::project::{ENTRY, PROJECT_FILE, Project, ProjectFile};
use crate::{admission, decisions, sdk};

pub(crate) const ADVICE: &str = "Review what `touba prepare --mode plan` shows, then run `touba prepare --mode write`.";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Plan,
    Write,
    Check,
}

/// The result of `touba prepare`.
#[derive(Default, Serialize, JsonSchema)]
pub struct Prepared {
    /// False when `check` has found a change.
    pub ok: bool,
    /// The path of each profile's run plan.
    pub plans: BTreeMap<String, String>,
    /// The code files of each binding, and of the entry.
    pub inventory: BTreeMap<String, Vec<String>>,
    /// How the project differs from its lock, and which of Touba's files are to be written, or have been.
    pub changes: Vec<Change>,
    /// What a reviewer should know and might not expect.
    pub notes: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Change {
    pub path: String,
    pub change: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Added,
    Changed,
    Removed,
}

impl std::fmt::Display for Change {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.change.serialize(&mut *out).and_then(|()| write!(out, " {}", self.path))
    }
}

/// The project is the one in `directory`, or the nearest above it.
pub fn prepare(
    directory: &Path,
    mode: Mode,
    only: Option<&str>,
    decisions: Option<&str>,
    fence: Option<&Fence>,
) -> Result<Prepared> {
    let nearest = || directory.ancestors().find(|root| root.join(PROJECT_FILE).exists()).unwrap_or(directory);
    let root = fence.map_or_else(nearest, |fence| &fence.project);
    let (mut files, mut prepared, engine) = (Files::new(root, fence), Prepared::default(), Engine::new()?);
    // Two at once could each write half of the set. The directory itself serves as the lock.
    let _turn = touba_base::files::open_directory(root)
        .and_then(|lock| if mode == Mode::Write { lock.lock() } else { lock.lock_shared() }.map(|()| lock));

    let file = ProjectFile::load(&mut files)?;
    let names: Vec<_> = only.map_or_else(|| file.run_profiles.keys().map(String::as_str).collect(), |name| vec![name]);
    let manifest = decisions::apply(&engine, &mut files, &file, decisions, &mut prepared.notes)?;
    files.put(manifest.clone());
    let mut outputs = vec![manifest];
    let mut project = Project::load(&mut files)?;
    if let Some((entry, directory)) = project.bindings.get(ENTRY) {
        project.entry_sdk = sdk::paths(&engine, &files, ENTRY, entry, directory, &mut prepared.notes)?;
    }
    let mut code = match Setting::new(&project, &files, true, true).resolve(&engine, &project, |_| true) {
        Ok(code) => code,
        Err(error) => return Err(with_drift(error.into_problem(), &project, &mut files)),
    };
    for (name, (_, resolved)) in &code {
        let paths = resolved.locked().map(|(path, _)| files.name_of(path));
        prepared.inventory.insert(name.clone(), paths.collect::<Result<_>>()?);
        prepared.notes.extend(notes(name, resolved, &project));
    }

    for name in names {
        let profile = project.file.profile(name)?;
        let refused = |problem| format!("The profile `{name}` will be refused: {problem}.");
        if let Some(path) = &profile.hardened_profile {
            let hardened = Profile::load(&mut files, path)?;
            let refusals = admission::foreseen(&hardened, profile, &project);
            prepared.notes.extend(refusals.map(refused));
        }
        if let Some(path) = profile.lock() {
            let refusals =
                code.iter().filter_map(|(name, (_, resolved))| admission::code_stands_apart(name, resolved).err());
            prepared.notes.extend(refusals.map(refused));
            let lock = Lock::pin(&mut files, project.locked_by(path), &mut code)?;
            let old = Text::read(&root.join(path), path, MAX_LOCK_BYTES).ok();
            let is_a_lock =
                old.as_ref().is_some_and(|old| old.text.contains("\"lock_version\"") || old.text.is_empty());
            if root.join(path).exists() && !is_a_lock || outputs[0].name == path {
                let hint = "Give `supply_chain_lock` a name of its own, or remove that file.";
                return Err(RunCode::ProjectInvalid
                    .because(format!("{path} is not a lock, and will not be replaced by one"), hint));
            }
            prepared
                .changes
                .extend(old.and_then(|text| Lock::parse(&text).ok()).iter().flat_map(|old| old.changes(&lock)));
            files.put(Text::new(path, pretty(&lock)));
            outputs.push(files.text(path)?);
        }
        outputs.push(Text::new(&Plan::name(name), pretty(&Plan::of(&project, name, &mut files)?)));
        prepared.plans.insert(name.into(), Plan::name(name));
    }

    outputs.retain(|output| {
        let old = Text::read(&root.join(&output.name), "", MAX_LOCK_BYTES).ok().map(|old| old.sha256);
        let change = if old.is_some() { Kind::Changed } else { Kind::Added };
        let differs = old.as_ref() != Some(&output.sha256);
        prepared.changes.extend(differs.then(|| Change { path: output.name.clone(), change }));
        differs
    });
    prepared.changes.sort();
    prepared.changes.dedup();
    if mode == Mode::Write {
        touba_records::Store::of(root).make()?;
        write(&files, &outputs)?;
        // So that the first run need not copy the code. If this fails, admission will say why.
        code.values()
            .filter(|(_, resolved)| !resolved.pins.is_empty())
            .for_each(|(_, resolved)| drop(engine.keep(resolved)));
    }
    Ok(Prepared { ok: mode != Mode::Check || prepared.changes.is_empty(), ..prepared })
}

/// A locked file that is gone shows first as a policy that cannot be resolved.
fn with_drift(problem: Problem, project: &Project, files: &mut Files) -> Problem {
    let locks = project.file.run_profiles.values().filter_map(|profile| profile.lock()).collect::<Vec<_>>();
    let change = locks
        .into_iter()
        .find_map(|name| Lock::parse(&files.text_within(name, MAX_LOCK_BYTES).ok()?).ok()?.first_change(files));
    Problem {
        message: change
            .map_or(problem.message.clone(), |change| format!("{} (since the lock: {change})", problem.message)),
        ..problem
    }
}

fn notes(name: &str, resolved: &Resolved, project: &Project) -> Vec<String> {
    let mut notes = Vec::new();
    if name != ENTRY && !project.bindings[name].0.is_confined() {
        notes.push("It lacks `sandbox.required`, so it is trusted host code and needs --allow-unconfined.".to_owned());
    }
    if name.starts_with("provider:") && resolved.policy.has(Grant::FilesystemRead) {
        notes.push("References keep data from this provider, but it can read files of its own.".into());
    }
    notes.extend(resolved.grants_with_sources().map(|grant| {
        format!(
            "The source files in {} are granted as data. They are not locked, so do not import them.",
            grant.display()
        )
    }));
    notes.iter().chain(&resolved.notes).map(|note| format!("{name}: {note}")).collect()
}

/// Every file is on the disk before the first is replaced. A crash between two leaves a set that admission refuses.
fn write(files: &Files, outputs: &[Text]) -> Result<()> {
    let draft = |output: &Text| {
        let path = files.real(&output.name);
        let is_inside = path.starts_with(&files.root) || path.starts_with(files.real(".touba"));
        if !is_inside || path.iter().any(|part| part == "..") {
            let message = format!("{} lies outside the project, or is a link that leads out of it", output.name);
            return Err(RunCode::ProjectInvalid.because(message, "Touba writes only inside the project."));
        }
        fs::create_dir_all(directory_of(&path))
            .map_err(|error| Problem::storage("create", directory_of(&path), &error))?;
        Draft::new(&path, output.text.as_bytes(), ORDINARY)
    };
    outputs.iter().map(draft).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Draft::replace)
}
