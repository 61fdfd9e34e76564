//! Shows how a project's bindings have changed since it was prepared.
//!
//! A plan has only the digests of the project file and the manifest, so `prepare` keeps a copy of each in
//! `.touba/prepared`. A copy counts only if it has the plan's digest. The comments on fields become descriptions in
//! Studio's OpenAPI document.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use touba_base::durable::{PRIVATE, PendingFile};
use touba_base::json::{entries, respell_strings};
use touba_base::text::{MAX_FILE_BYTES, shorten};
use touba_policies::document::text_at;

use crate::files::{Files, TextFile};
use crate::json::canonical;
use crate::plan::RunPlan;
use crate::project::{ENTRY, PROJECT_FILE, Project};

/// Beneath a longer key, an object is compared as a whole.
const MAX_KEY_BYTES: usize = 200;

/// One key of a binding that differs from what was prepared.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub(crate) struct KeyChange {
    /// Its dotted name, such as `sandbox.read_paths`.
    key: String,
    /// Its JSON as it was prepared, which is null if it was not set.
    before: Option<String>,
    after: Option<String>,
}

/// The changes of each binding that has any, by its name.
pub(crate) type BindingChanges = BTreeMap<String, BTreeSet<KeyChange>>;

/// The JSON of each key of each binding.
type BindingKeys = BTreeMap<String, BTreeMap<String, String>>;

/// Gives the place of a profile's copies, unless a link stands on the way.
fn place(files: &Files, profile: &str) -> Option<PathBuf> {
    let place = files.real(".touba").join("prepared").join(profile);
    (files.real(&place) == place).then_some(place)
}

/// Keeps the copies for a profile that has just been prepared. Without them, the changes are only reported as unknown.
pub(crate) fn keep(files: &Files, project: &Project, profile: &str) {
    let Some(place) = place(files, profile).filter(|place| std::fs::create_dir_all(place).is_ok()) else { return };
    for (copy, name) in [("project", PROJECT_FILE), ("manifest", &project.file.manifest)] {
        let copy = place.join(copy);
        if let Ok(bytes) = touba_base::files::read_file(files.real(name))
            && touba_base::files::read_file(&copy).ok().as_ref() != Some(&bytes)
        {
            let _ = PendingFile::new(&copy, &bytes, PRIVATE).and_then(PendingFile::replace);
        }
    }
}

/// Compares the bindings with those of every profile that has a plan. Gives `None` if there is no plan, or if one
/// was made from other files than these and has no copies.
pub(crate) fn changes(files: &mut Files, project: &Project) -> Option<BindingChanges> {
    let present = [files.text(PROJECT_FILE).ok()?, files.text(&project.file.manifest).ok()?];
    let now = keys_of(&present);
    let mut changes: Option<BindingChanges> = None;
    for profile in project.file.run_profiles.keys() {
        let path = files.root.join(RunPlan::name(profile));
        if !path.exists() {
            continue;
        }
        let inputs = RunPlan::load(&path).ok()?.plan.inputs;
        let as_prepared = |copy: &str, present: &TextFile| {
            if inputs.get(&present.name) == Some(&present.sha256) {
                return Some(present.clone());
            }
            let copy = TextFile::read(&place(files, profile)?.join(copy), copy, MAX_FILE_BYTES).ok()?;
            inputs.values().any(|digest| *digest == copy.sha256).then_some(copy)
        };
        let then = keys_of(&[as_prepared("project", &present[0])?, as_prepared("manifest", &present[1])?]);
        compare(&then, &now, changes.get_or_insert_default());
    }
    changes
}

fn compare(then: &BindingKeys, now: &BindingKeys, changes: &mut BindingChanges) {
    let none = BTreeMap::new();
    for name in then.keys().chain(now.keys()) {
        let [then, now] = [then, now].map(|bindings| bindings.get(name).unwrap_or(&none));
        for key in then.keys().chain(now.keys()).filter(|key| then.get(*key) != now.get(*key)) {
            let [before, after] = [then, now].map(|keys| keys.get(key).cloned());
            changes.entry(name.clone()).or_default().insert(KeyChange { key: shorten(key), before, after });
        }
    }
}

fn keys_of([project, manifest]: &[TextFile; 2]) -> BindingKeys {
    let bindings = text_at(&manifest.text, ["bindings"]).and_then(|json| entries(json).ok()).unwrap_or_default();
    let entry = text_at(&project.text, [ENTRY]).and_then(|json| serde_json::from_str(json).ok());
    let mut all = BindingKeys::new();
    for (name, binding) in bindings.into_iter().chain(entry.map(|entry| (ENTRY.into(), entry))) {
        add_keys("", binding, all.entry(name).or_default());
    }
    all
}

fn add_keys(prefix: &str, object: &RawValue, keys: &mut BTreeMap<String, String>) {
    for (name, value) in entries(object.get()).unwrap_or_default() {
        let key = format!("{prefix}{name}");
        let holds_rules =
            key.starts_with("payload_constraints") && key.len() < MAX_KEY_BYTES && value.get().starts_with('{');
        if holds_rules || ["handler", "sandbox", "sandbox.limits"].contains(&key.as_str()) {
            add_keys(&format!("{key}."), value, keys);
        } else {
            // Another spelling of a string is no change.
            keys.insert(key, respell_strings(&canonical(value)));
        }
    }
}
