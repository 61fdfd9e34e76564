//! The run plan: one profile of a project, at the state in which it was prepared.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::durable::directory_of;
use touba_base::{Result, RunCode, text};

use crate::budget::Budgets;
use crate::drift::PREPARE_AGAIN;
use crate::files::{Files, MAX_LOCK_BYTES, TextFile};
use crate::project::Project;

const VERSION: &str = "touba-run-plan-v1";

/// One run profile of a project, as it was prepared. A plan grants nothing by itself: admission makes it anew from the
/// project, and compares.
#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Plan")]
pub struct RunPlan {
    #[schemars(extend("const" = VERSION))]
    plan_version: String,
    /// The project's directory, from the plan's own. The other paths start there.
    project: String,
    pub(crate) profile: String,
    pub(crate) hardened_profile: Option<String>,
    pub(crate) lock: Option<String>,
    /// The SHA-256 of the project's own files, and of the lock.
    pub(crate) inputs: BTreeMap<String, String>,
    budgets: Budgets,
    bindings: Vec<String>,
    /// The files of the installed SDK, which the entry may import.
    pub(crate) entry_sdk: Vec<String>,
}

/// A plan as it was read from its file.
pub(crate) struct LoadedPlan {
    pub plan: RunPlan,
    pub sha256: String,
    /// The real path of its project.
    pub root: PathBuf,
}

impl RunPlan {
    /// Gives the path, from the project's directory, at which `prepare` writes a profile's plan.
    pub fn name(profile: &str) -> String {
        format!(".touba/build/{profile}/touba.run-plan.json")
    }

    /// Makes the plan of the run profile with this name.
    pub(crate) fn of(project: &Project, name: &str, files: &mut Files) -> Result<Self> {
        let profile = project.file.profile(name)?;
        let mut inputs = BTreeMap::new();
        for input in project.inputs(profile).chain(profile.lock()) {
            inputs.insert(input.into(), files.text_within(input, MAX_LOCK_BYTES)?.sha256);
        }
        Ok(Self {
            plan_version: VERSION.into(),
            project: "../../..".into(),
            profile: name.into(),
            hardened_profile: profile.hardened_profile.clone(),
            lock: profile.lock().map(String::from),
            inputs,
            budgets: project.budgets.clone(),
            bindings: project.bindings.keys().cloned().collect(),
            entry_sdk: project.entry_sdk.clone(),
        })
    }

    /// Gives the budgets of a run, if its plan is still the one that is prepared.
    pub fn budgets_of(project: &Path, start: &touba_records::RunStart) -> Option<Budgets> {
        let loaded = Self::load(&project.join(Self::name(&start.profile))).ok()?;
        (loaded.sha256 == start.plan).then_some(loaded.plan.budgets)
    }

    /// Says whether the plan of a run's profile has an entry.
    pub fn has_an_entry(project: &Path, start: &touba_records::RunStart) -> bool {
        let loaded = Self::load(&project.join(Self::name(&start.profile)));
        loaded.is_ok_and(|loaded| loaded.plan.bindings.iter().any(|name| name == crate::project::ENTRY))
    }

    /// Reads the plan at an absolute path.
    pub(crate) fn load(path: &Path) -> Result<LoadedPlan> {
        let unreadable = |error| {
            let message = format!("cannot read the run plan {}: {}", path.display(), text::cause(&error));
            RunCode::PlanInvalid.because(message, "Write it with `touba prepare --mode write`.")
        };
        let text = TextFile::read(path, &path.display().to_string(), text::MAX_FILE_BYTES).map_err(unreadable)?;
        let plan: Self = text.parse_versioned("plan_version", VERSION, RunCode::PlanInvalid, PREPARE_AGAIN)?;
        // By name, since `.touba` may be a link to another disk.
        let mut root = directory_of(path).to_owned();
        for part in Path::new(&plan.project) {
            if part == ".." && root.file_name().is_some() {
                root.pop();
            } else {
                root.push(part);
            }
        }
        Ok(LoadedPlan { plan, sha256: text.sha256, root: root.canonicalize().map_err(unreadable)? })
    }
}
