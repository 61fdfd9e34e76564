//! The routes for projects.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{Problem, Result};

use super::ProjectPath;
use super::routes::Nothing;
use crate::database::ProjectRow;
use crate::studio::Studio;
use crate::versions::VersionedRights;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Project")]
pub(super) struct ProjectSummary {
    slug: String,
    name: String,
    path: String,
    /// Whether Studio made its directory. Only such a directory is ever removed.
    made_by_studio: bool,
    created_at: String,
    /// It has a touba.project.json. Without one it is a workspace, whose files and history can be used, but not run.
    has_project_file: bool,
    /// Why it cannot be opened.
    problem: Option<Problem>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Projects {
    items: Vec<ProjectSummary>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewProject {
    /// Up to 100 characters. The slug is made from it.
    name: String,
    /// The full path of a project or an agent's workspace that exists. Without it, one is made from the template.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Deletion {
    /// Also remove its directory and history, if Studio made it.
    #[serde(default)]
    delete_directory: bool,
    /// When the project that was shown was created. A later project that has taken its slug is then left alone.
    created_at: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Deleted {
    removed_directory: bool,
}

fn describe(studio: &Studio, row: &ProjectRow, all: &[ProjectRow]) -> ProjectSummary {
    ProjectSummary {
        slug: row.slug.clone(),
        name: row.name.clone(),
        path: studio.place_of(row).to_string_lossy().into(),
        made_by_studio: row.mark.is_some(),
        created_at: row.created_at.clone(),
        has_project_file: studio.place_of(row).join(touba_runs::PROJECT_FILE).symlink_metadata().is_ok(),
        problem: studio.checked(row.clone(), all).err(),
    }
}

pub(super) fn list(studio: &Arc<Studio>, _: Nothing, _: Nothing) -> Result<Projects> {
    let all = studio.database.projects()?;
    Ok(Projects { items: all.iter().map(|row| describe(studio, row, &all)).collect() })
}

pub(super) fn add(studio: &Arc<Studio>, _: Nothing, NewProject { name, path }: NewProject) -> Result<ProjectSummary> {
    Ok(describe(studio, &studio.add_project(name, path.as_deref())?, &[]))
}

pub(super) fn show(studio: &Arc<Studio>, ProjectPath { project }: ProjectPath, _: Nothing) -> Result<ProjectSummary> {
    Ok(describe(studio, &studio.row(&project)?, &studio.database.projects()?))
}

pub(super) fn delete(studio: &Arc<Studio>, ProjectPath { project }: ProjectPath, how: Deletion) -> Result<Deleted> {
    let removed_directory = studio.delete_project(&project, how.delete_directory, how.created_at.as_deref())?;
    Ok(Deleted { removed_directory })
}

pub(super) fn rights(
    studio: &Arc<Studio>,
    ProjectPath { project }: ProjectPath,
    _: Nothing,
) -> Result<VersionedRights> {
    studio.rights(&studio.project(&project)?)
}
