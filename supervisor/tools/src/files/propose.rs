//! Lets the workspace's mode decide whether a model's change is written, proposed or refused.

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::{Result, WorkspaceCode};
use touba_workspace::ToolEnd;
use touba_workspace::changes::ChangeSummary;

use crate::files::change::{Edit, FileWrite};
use crate::settings::WorkspaceMode;
use crate::workspace::Workspace;

// The part of a tool's output that names its proposal or its change.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Proposed {
    /// In the mode `propose`: the file is unchanged until the user applies the proposal with this id.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    proposal: Option<String>,
    /// What changed. The key is absent if the file is as it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "ChangeSummary", default)]
    changes: Option<ChangeSummary>,
}

impl Workspace {
    /// Carries out a model's change as far as the mode allows, and notes in `end` what came of it.
    pub(crate) fn write_or_propose(
        &self,
        mode: WorkspaceMode,
        change: &FileWrite,
        end: &mut ToolEnd,
        edit: &mut Edit,
    ) -> Result<Proposed> {
        let _lock = self.records.lock()?;
        let mut changes = None;
        match mode {
            WorkspaceMode::Restricted => changes = self.write(change, end, edit)?.changes,
            WorkspaceMode::Propose => end.proposal = Some(self.propose(change, edit)?),
            WorkspaceMode::ReadOnly => {
                let hint = "Describe the change to the user.";
                return Err(WorkspaceCode::ReadOnly.because("the workspace is in the mode `read_only`", hint));
            }
        }
        Ok(Proposed { proposal: end.proposal.clone(), changes })
    }
}

/// Gives what the description of a tool that writes must add in this mode.
pub(crate) fn remark_on_proposals(mode: WorkspaceMode) -> &'static str {
    match mode {
        WorkspaceMode::Propose => {
            " The file does not change: this makes a proposal, which the user applies. Applying one makes the others \
             for that file stale, so put all changes to a file in one call."
        }
        WorkspaceMode::Restricted | WorkspaceMode::ReadOnly => "",
    }
}
