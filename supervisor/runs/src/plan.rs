//! The run plan: one profile of a project, at the state in which it was prepared.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::durable::directory_of;
use touba_base::{Result, RunCode, text};

use crate::budget::Budgets;
use crate::files::{Files, MAX_LOCK_BYTES, Text};
use crate::prepare;
use crate::project::Project;

const VERSION: &str = "touba-run-plan-v1";

/// It grants nothing by itself. Admission makes it anew from the project, and compares.
#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plan {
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

impl Plan {
    /// Where `prepare` writes it.
    pub fn name(profile: &str) -> String {
        format!(".touba/build/{profile}/touba.run-plan.json")
    }

    pub(crate) fn of(project: &Project, name: &str, files: &mut Files) -> Result<Self> {
        let profile = project.file.profile(name)?;
        let inputs = project.inputs(profile).chain(profile.lock());
        Ok(Self {
            plan_version: VERSION.into(),
            project: "../../..".into(),
            profile: name.into(),
            hardened_profile: profile.hardened_profile.clone(),
            lock: profile.lock().map(String::from),
            inputs: inputs
                .map(|name| Ok((name.into(), files.text_within(name, MAX_LOCK_BYTES)?.sha256)))
                .collect::<Result<_>>()?,
            budgets: project.budgets.clone(),
            bindings: project.bindings.keys().cloned().collect(),
            entry_sdk: project.entry_sdk.clone(),
        })
    }

    /// The budgets of a run, if its plan is still the one that is prepared.
    pub fn budgets_of(project: &Path, start: &touba_records::Start) -> Option<Budgets> {
        let (plan, digest, _) = Self::load(&project.join(Self::name(&start.profile))).ok()?;
        (digest == start.plan).then_some(plan.budgets)
    }

    /// Also gives its SHA-256, and the real path of its project. `path` is absolute.
    pub(crate) fn load(path: &Path) -> Result<(Self, String, PathBuf)> {
        let unreadable = |error| {
            let message = format!("cannot read the run plan {}: {}", path.display(), text::cause(&error));
            RunCode::PlanInvalid.because(message, "Write it with `touba prepare --mode write`.")
        };
        let text = Text::read(path, &path.display().to_string(), text::MAX_FILE_BYTES).map_err(unreadable)?;
        let plan: Self = text.parse_versioned("plan_version", VERSION, RunCode::PlanInvalid, prepare::ADVICE)?;
        // By name, since `.touba` may be a link to another disk.
        let mut root = directory_of(path).to_owned();
        Path::new(&plan.project).iter().for_each(|part| {
            if part == ".." && root.file_name().is_some() {
                root.pop();
            } else {
                root.push(part)
            }
        });
        Ok((plan, text.sha256, root.canonicalize().map_err(unreadable)?))
    }
}
