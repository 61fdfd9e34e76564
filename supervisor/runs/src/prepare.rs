//! `touba prepare`: from what the author wrote to a manifest, a lock and a run plan.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::{Problem, Result, RunCode};
use touba_engine::{Engine, SandboxSpec};
use touba_policies::Grant;

use crate::drift::{Change, ChangeKind};
use crate::fence::Fence;
use crate::files::{Files, MAX_LOCK_BYTES, TextFile, draft_in_project, pretty};
use crate::lock::Lock;
use crate::plan::RunPlan;
use crate::profile::HardenedProfile;
use crate::project::{ENTRY, PROJECT_FILE, Project, ProjectFile};
use crate::resolver::{BindingCode, CodeResolver, ProjectCode};
use crate::{admission, decisions, prepared_copy, sdk};

/// What `touba prepare` does with the changes that it finds.
#[derive(Clone, Copy, PartialEq)]
pub enum PrepareMode {
    /// Show them.
    Plan,
    /// Write the files.
    Write,
    /// Fail if there are any.
    Check,
}

/// The result of `touba prepare`.
#[derive(Default, Serialize, JsonSchema)]
pub struct Prepared {
    /// This is false when `check` has found a change.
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

/// All that preparing a project has found out, before anything is written.
pub(crate) struct Preparation {
    pub prepared: Prepared,
    /// The project as it is once the new manifest has been written.
    pub project: Project,
    pub code: ProjectCode,
    /// The files that differ from those on the disk.
    outputs: Vec<TextFile>,
}

/// Prepares the project in `directory`, or the nearest above it. With `only`, just that run profile gets a plan.
///
/// `decisions` is the JSON of `--host-decisions-json`.
pub fn prepare(
    directory: &Path,
    mode: PrepareMode,
    only: Option<&str>,
    decisions: Option<&str>,
    fence: Option<&Fence>,
) -> Result<Prepared> {
    let root = match fence {
        Some(fence) => &fence.project,
        None => directory.ancestors().find(|root| root.join(PROJECT_FILE).exists()).unwrap_or(directory),
    };
    let engine = Engine::new()?;
    let _lock = lock_project(root, mode);
    let mut files = Files::new(root, fence);
    let Preparation { mut prepared, project, code, outputs } = examine(&engine, &mut files, only, decisions)?;
    if mode == PrepareMode::Write {
        touba_records::RunStore::of(root).make()?;
        write(&files, &outputs)?;
        for profile in prepared.plans.keys() {
            prepared_copy::keep(&files, &project, profile);
        }
        for BindingCode { spec, .. } in code.values() {
            if !spec.view.pins.is_empty() {
                // So that the first run need not copy the code. If this fails, admission will say why.
                let _ = engine.keep(spec);
            }
        }
    }
    prepared.ok = mode != PrepareMode::Check || prepared.changes.is_empty();
    Ok(prepared)
}

/// Keeps other writers out, since two at once could each write half of the set. The directory serves as the lock.
pub(crate) fn lock_project(root: &Path, mode: PrepareMode) -> io::Result<File> {
    let directory = touba_base::files::open_directory(root)?;
    match mode {
        PrepareMode::Write => directory.lock()?,
        PrepareMode::Plan | PrepareMode::Check => directory.lock_shared()?,
    }
    Ok(directory)
}

/// Works out the manifest, the locks and the plans, and how they differ from those on the disk. It writes nothing.
pub(crate) fn examine(
    engine: &Engine,
    files: &mut Files,
    only: Option<&str>,
    decisions: Option<&str>,
) -> Result<Preparation> {
    let mut prepared = Prepared::default();
    let file = ProjectFile::load(files)?;
    let manifest = decisions::apply(engine, files, &file, decisions, &mut prepared.notes)?;
    files.put(manifest.clone());

    let mut project = Project::load(files)?;
    if let Some(entry) = project.bindings.get(ENTRY) {
        project.entry_sdk =
            sdk::paths(engine, &files.root, ENTRY, &entry.binding, &entry.directory, &mut prepared.notes)?;
    }
    prepared.notes.extend(project.unenforced_rules());
    let spec = CodeResolver::for_review(&project, files).resolve(engine, &project, |_| true);
    let code = spec.map_err(|error| with_drift(error.into_problem(), &project, files))?;
    for (name, BindingCode { spec, .. }) in &code {
        let paths = spec.view.locked().map(|(path, _)| files.name_of(path));
        prepared.inventory.insert(name.clone(), paths.collect::<Result<_>>()?);
        prepared.notes.extend(notes(name, spec, &project));
    }

    let mut preparation = Preparation { prepared, project, code, outputs: vec![manifest] };
    let profiles = match only {
        Some(name) => vec![name],
        None => file.run_profiles.keys().map(String::as_str).collect(),
    };
    for name in profiles {
        preparation.add_profile(name, files)?;
    }
    preparation.keep_changed_outputs(&files.root);
    Ok(preparation)
}

impl Preparation {
    /// Makes a run profile's lock and plan, and notes why admission would refuse it.
    fn add_profile(&mut self, name: &str, files: &mut Files) -> Result<()> {
        let profile = self.project.file.profile(name)?.clone();
        let mut refusals = Vec::new();
        if let Some(path) = &profile.hardened_profile {
            let hardened = HardenedProfile::load(files, path)?;
            refusals.extend(admission::foreseen_refusals(&hardened, &profile, &self.project));
        }
        if let Some(path) = profile.lock() {
            for (binding, code) in &self.code {
                refusals.extend(admission::check_lock_covers(binding, &code.spec).err());
            }
            self.add_lock(path, files)?;
        }
        for problem in refusals {
            self.prepared.notes.push(format!("The profile `{name}` will be refused: {problem}."));
        }
        let plan = RunPlan::of(&self.project, name, files)?;
        self.outputs.push(TextFile::new(&RunPlan::name(name), pretty(&plan)));
        self.prepared.plans.insert(name.into(), RunPlan::name(name));
        Ok(())
    }

    /// Makes the lock that is to be at `path`, and notes how it differs from the one that is there.
    fn add_lock(&mut self, path: &str, files: &mut Files) -> Result<()> {
        let lock = Lock::pin(files, self.project.locked_by(path), &mut self.code)?;
        let place = files.root.join(path);
        let old = TextFile::read(&place, path, MAX_LOCK_BYTES).ok();
        let is_a_lock = old.as_ref().is_some_and(|old| old.text.contains("\"lock_version\"") || old.text.is_empty());
        if (place.exists() && !is_a_lock) || path == self.project.file.manifest {
            let message = format!("{path} is not a lock, and will not be replaced by one");
            let hint = "Give `supply_chain_lock` a name of its own, or remove that file.";
            return Err(RunCode::ProjectInvalid.because(message, hint));
        }
        if let Some(old) = old
            && let Ok(old) = Lock::parse(&old)
        {
            self.prepared.changes.extend(old.changes(&lock));
        }
        let text = TextFile::new(path, pretty(&lock));
        files.put(text.clone());
        self.outputs.push(text);
        Ok(())
    }

    /// Drops the outputs that are on the disk already, and lists the others as changes.
    fn keep_changed_outputs(&mut self, root: &Path) {
        for output in std::mem::take(&mut self.outputs) {
            let change = match TextFile::read(&root.join(&output.name), &output.name, MAX_LOCK_BYTES) {
                Ok(old) if old.sha256 == output.sha256 => continue,
                Ok(_) => ChangeKind::Changed,
                Err(_) => ChangeKind::Added,
            };
            self.prepared.changes.push(Change { path: output.name.clone(), change });
            self.outputs.push(output);
        }
        self.prepared.changes.sort();
        self.prepared.changes.dedup();
    }
}

/// Adds the first change since a lock to a problem. A locked file that is gone shows first as a policy that cannot be
/// resolved.
fn with_drift(mut problem: Problem, project: &Project, files: &mut Files) -> Problem {
    for name in project.file.run_profiles.values().filter_map(|profile| profile.lock()) {
        if let Ok(text) = files.text_within(name, MAX_LOCK_BYTES)
            && let Ok(lock) = Lock::parse(&text)
            && let Some(change) = lock.first_change(files)
        {
            problem.message += &format!(" (since the lock: {change})");
            break;
        }
    }
    problem
}

/// Gives what a reviewer should know about one binding.
fn notes(name: &str, spec: &SandboxSpec, project: &Project) -> Vec<String> {
    let mut notes = Vec::new();
    if name != ENTRY && !project.bindings[name].binding.is_confined() {
        notes.push("It lacks `sandbox.required`, so it is trusted host code and needs --allow-unconfined.".to_owned());
    }
    if name.starts_with("provider:") && spec.view.policy.has(Grant::FilesystemRead) {
        notes.push("References keep data from this provider, but it can read files of its own.".into());
    }
    notes.extend(spec.view.grants_with_sources().map(|grant| {
        format!(
            "The source files in {} are granted as data. They are not locked, so do not import them.",
            grant.display()
        )
    }));
    notes.iter().chain(&spec.view.notes).map(|note| format!("{name}: {note}")).collect()
}

/// Writes the outputs. Every one is on the disk before the first is replaced, and a crash between two leaves a set
/// that admission refuses.
fn write(files: &Files, outputs: &[TextFile]) -> Result<()> {
    let mut drafts = Vec::new();
    for output in outputs {
        let path = files.real(&output.name);
        let is_inside = path.starts_with(&files.root) || path.starts_with(files.real(".touba"));
        if !is_inside || path.iter().any(|part| part == "..") {
            let message = format!("{} lies outside the project, or is a link that leads out of it", output.name);
            return Err(RunCode::ProjectInvalid.because(message, "Touba writes only inside the project."));
        }
        drafts.push(draft_in_project(&path, &output.text)?);
    }
    for draft in drafts {
        draft.replace()?;
    }
    Ok(())
}
