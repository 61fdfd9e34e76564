//! Ties a command to what the operator was shown when they asked for it.
//!
//! The comments on fields become descriptions in the OpenAPI document.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use touba_base::{Result, RunCode, ToolCode};
use touba_records::{RunStore, sha256};
use touba_runs::ProjectRights;

use crate::journals::{KnownOfRun, verify};
use crate::projects::CheckedProject;
use crate::request::CommandRequest;
use crate::studio::Studio;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Rights")]
pub(crate) struct VersionedRights {
    #[serde(flatten)]
    rights: ProjectRights,
    /// Identifies all the rest of this answer. `prepare` and a new run can name it.
    version: String,
}

impl Studio {
    /// Gives a project's rights, with the version that a command can name.
    pub fn rights(&self, project: &CheckedProject) -> Result<VersionedRights> {
        let rights = touba_runs::rights(&self.fence(project))?;
        let version = sha256(json!([project.row.id, rights]).to_string().as_bytes());
        Ok(VersionedRights { rights, version })
    }

    /// Refuses a command that names another version than the present one: of its run's code and journal, or else of the rights.
    pub fn check_as_shown(&self, project: &CheckedProject, request: &CommandRequest) -> Result<()> {
        if let (Some(run_id), Some(shown)) = (&request.run_id, &request.edited) {
            let values = RunStore::of(&project.root).verify_values(run_id);
            let outlook = self.outlook(project, &self.history_of(project, run_id)?, &values);
            // Admission says why a run is blocked.
            if outlook.blocked.is_none() && outlook.edited != *shown {
                let hint = "It was not resumed. Look at it again.";
                return Err(
                    RunCode::CheckpointInvalid.because("the run's code has been edited since it was shown", hint)
                );
            }
        }
        let Some(shown) = &request.version else { return Ok(()) };
        if let Some(run_id) = &request.run_id {
            // The worker checks the signature and the stored head before it resumes.
            let verdict = verify(&RunStore::of(&project.root), run_id, None, &KnownOfRun::default(), |_| {})?;
            if verdict.verified.head != *shown {
                let hint = "It was not resumed. Read its timeline as it is now.";
                return Err(RunCode::CheckpointInvalid.because("the run has gone on since it was shown", hint));
            }
        } else if self.rights(project)?.version != *shown {
            let hint = "Nothing was started. Review its rights as they are now.";
            return Err(ToolCode::FileChanged.because("the project has changed since its rights were shown", hint));
        }
        Ok(())
    }
}
