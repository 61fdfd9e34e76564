//! `sandbox.dev`: one choice that stands for all that ordinary development needs.
//!
//! It takes effect in two steps. Before any stage has run, [`widen`] writes the grants that it stands for into the
//! policy, so they are checked and guarded like any others. Later, [`toolchains`] shows the programs.

pub mod toolchains;
mod worktree;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nix::unistd::{User, getuid};
use touba_base::paths::real_so_far;
use touba_base::{RefusalCode, Result, text};
use touba_policies::Sandbox;

use crate::host::places::{homes_place, name_of_records};
use crate::host::reader::HostReader;
use crate::refusals::invalid_path;
use crate::request::Request;

/// Refuses a working directory that holds too much to be one project.
pub(crate) fn check_project(project: &Path) -> Result<()> {
    if holds_a_home(project) {
        let flaw = "is your home directory or lies above it, so --dev would show all that you own";
        return Err(invalid_path("working directory", project, flaw, "Run Touba in a project's own directory."));
    }
    if homes_place().is_some_and(|homes| real_so_far(&homes).starts_with(project)) {
        let flaw = "holds the lasting HOME of every other project";
        return Err(invalid_path("working directory", project, flaw, "Run Touba in a project's own directory."));
    }
    Ok(())
}

/// Grants the working directory and a lasting `HOME`.
pub(crate) fn widen(sandbox: &mut Sandbox, request: &Request) -> Result<()> {
    let project = &request.base;
    check_project(project)?;
    // The agent tools grant their workspace themselves, and their mode says whether it may be written.
    if request.agent.is_some() {
        return Ok(());
    }

    sandbox.read_paths.push(project.clone());
    sandbox.write_paths.push(project.clone());
    if sandbox.state_dir.is_none() {
        sandbox.state_dir = Some(lasting_home(project, "dev")?);
    }
    Ok(())
}

/// Gives a linked worktree's repository the rights that the project has. Gives a warning if git will have to do without.
pub(crate) fn grant_repository(reader: &HostReader, sandbox: &mut Sandbox, project: &Path) -> Option<String> {
    let repository = match worktree::repository_of(reader, project) {
        Ok(repository) => repository,
        Err(warning) => return Some(warning),
    };
    let git_directory = repository.clone().unwrap_or_else(|| project.join(".git"));
    sandbox.read_paths.extend(repository.clone());
    if sandbox.write_paths.iter().any(|path| path == project) {
        sandbox.protect_paths.extend(worktree::records_of_others(reader, &git_directory, project));
        sandbox.write_paths.extend(repository);
    }
    None
}

/// The caller's home directories. `HOME` may name another than the account has.
fn homes() -> impl Iterator<Item = PathBuf> {
    let of_the_account = User::from_uid(getuid()).ok().flatten().map(|user| user.dir);
    std::env::home_dir().into_iter().chain(of_the_account)
}

/// Whether a real path is the caller's home directory, or lies above it.
fn holds_a_home(directory: &Path) -> bool {
    directory.parent().is_none() || homes().any(|home| real_so_far(&home).starts_with(directory))
}

/// Each project has a `HOME` of its own, so that nothing that one plants there runs in another.
pub(crate) fn lasting_home(project: &Path, purpose: &str) -> Result<PathBuf> {
    let hint = "Set HOME or XDG_STATE_HOME to a directory of your own, or give --state.";
    let Some(homes) = homes_place() else {
        return Err(RefusalCode::PathInvalid.because("--dev has no place to keep a lasting HOME", hint));
    };
    let homes = real_so_far(&homes);
    if let Err(error) = DirBuilder::new().recursive(true).mode(0o700).create(&homes) {
        return Err(invalid_path("directory", &homes, format!("cannot be made: {}", text::cause(&error)), hint));
    }
    Ok(homes.join(format!("{}-{purpose}", name_of_records(project))))
}
