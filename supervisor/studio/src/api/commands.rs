//! The routes for commands.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{Result, StudioCode};

use super::routes::Nothing;
use super::{Limit, Page};
use crate::database::{CommandFilter, StoredCommand};
use crate::request::{CommandKind, CommandRequest};
use crate::studio::Studio;

#[derive(Deserialize, JsonSchema)]
pub(super) struct CommandPath {
    id: i64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CommandSelection {
    project: Option<String>,
    command: Option<CommandKind>,
    /// Needs `project`.
    run_id: Option<String>,
    before: Option<i64>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct CommandOutput {
    #[serde(flatten)]
    command: StoredCommand,
    /// Up to 1 MiB. Control characters but tabs and line breaks are escaped.
    output: String,
}

pub(super) fn list(studio: &Arc<Studio>, _: Nothing, selection: CommandSelection) -> Result<Page<StoredCommand>> {
    let CommandSelection { project, command, run_id, before, limit: Limit(limit) } = selection;
    if run_id.is_some() && project.is_none() {
        return Err(StudioCode::RequestInvalid.because("`run_id` needs `project`", "Give both."));
    }
    let project = project.map(|slug| studio.row(&slug)).transpose()?.map(|row| row.id);
    let commands = studio.commands(&CommandFilter { id: None, project, command, run_id, before, limit: limit + 1 })?;
    Ok(Page::of(commands, limit, |command| command.id.to_string()))
}

pub(super) fn start(studio: &Arc<Studio>, _: Nothing, request: CommandRequest) -> Result<CommandOutput> {
    show(studio, CommandPath { id: studio.start(request)? }, Nothing {})
}

pub(super) fn show(studio: &Arc<Studio>, CommandPath { id }: CommandPath, _: Nothing) -> Result<CommandOutput> {
    // The status first: if that says it has ended, the output is whole.
    let command = studio.commands(&CommandFilter { id: Some(id), limit: 1, ..CommandFilter::default() })?.pop();
    let missing = || StudioCode::NotFound.because(format!("there is no command {id}"), "Choose one from the list.");
    Ok(CommandOutput { command: command.ok_or_else(missing)?, output: studio.database.output(id)? })
}

pub(super) fn cancel(studio: &Arc<Studio>, place: CommandPath, _: Nothing) -> Result<CommandOutput> {
    studio.cancel(place.id);
    show(studio, place, Nothing {})
}
