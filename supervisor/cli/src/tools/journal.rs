//! `touba journal show` and `verify`, for a workspace.

use std::path::Path;

use touba_base::{Code, WorkspaceCode};
use touba_records::{Problem, Record};
use touba_workspace::{ToolCall, ToolEvent, ToolJournal, WorkspaceRecords};

use crate::policy_args::working_directory;

pub fn of(workspace: &Path) -> Result<ToolJournal, Problem> {
    let root = touba_policies::real_directory("workspace", &working_directory()?.join(workspace));
    Ok(WorkspaceRecords::of(&root.map_err(|refusal| refusal.recoded(WorkspaceCode::Invalid))?)?.journal)
}

pub fn describe(record: &Record<ToolEvent>) -> String {
    let named = |call: &ToolCall| {
        let by = call.by.as_ref().map(|person| format!(" by {person}")).unwrap_or_default();
        format!("{}{}{by}", call.tool, call.subject.as_ref().map(|subject| format!(" {subject}")).unwrap_or_default())
    };
    match &record.event {
        ToolEvent::JournalStarted { .. } => "journal started".into(),
        ToolEvent::CallStarted(call) => format!("{}: started", named(call)),
        ToolEvent::CallFinished { call, end, .. } => {
            let mut text = format!("{}: {}", named(call), end.error.as_ref().map_or("ok", Code::as_str));
            text.extend(end.archived.iter().map(|id| format!(", history {id}")));
            text.extend(end.proposal.iter().map(|id| format!(", proposal {id}")));
            text.extend(end.set_aside.iter().map(|path| format!(", set aside {path}")));
            text
        }
    }
}
