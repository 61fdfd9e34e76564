//! Whether an attempt to run a program is denied, and which flag would allow it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use touba_base::paths::real_so_far;
use touba_policies::Rights;
use touba_policies::preset::preset_of;

use super::discreet;
use super::files::FileJudge;
use super::inside::Inside;
use super::policy_entry::PolicyEntry;
use super::reporter::DeniedAttempt;
use crate::task::Task;

impl FileJudge {
    /// A search along the handler's `PATH` is also one along the caller's, where `--allow-command` looks.
    pub(super) fn to_run(&self, task: Task, path: &Path, inside: Option<Inside>) -> Option<PolicyEntry> {
        if let Some(inside) = &inside
            && (inside.rights.contains(Rights::EXECUTE) || !is_executable(&inside.stat))
        {
            return None;
        }
        // The command has made this program itself, so no flag could name it beforehand.
        if inside.as_ref().is_some_and(|inside| inside.rights.contains(Rights::READ | Rights::WRITE)) {
            let is_new =
                inside.as_ref().is_some_and(|inside| !inside.is_the_hosts || inside.stat.ctime() >= self.began);
            if is_new {
                return Some(PolicyEntry::Preset("make".into()));
            }
        }
        let name = Path::new(path.file_name()?);
        let is_search = inside.is_none() && self.is_on_path(path);
        // The name is allowed already, so it is this way to the program that is missing, as into a virtual environment.
        let needs_its_path = !is_search && self.may_run_by_name(task, name);
        if let Some(found) = self.on_callers_path(name)
            && !needs_its_path
            && (is_search || real_so_far(&found) == real_so_far(path))
        {
            // It may be allowed, and lie further along.
            if is_search && self.may_run_by_name(task, name) {
                return None;
            }
            return Some(match preset_of(name) {
                Some(preset) => PolicyEntry::Preset(preset.into()),
                None => PolicyEntry::Command(name.into(), real_so_far(&found)),
            });
        }
        if is_program(path) { Some(PolicyEntry::Command(path.into(), real_so_far(path))) } else { None }
    }

    /// Judges the program on the `#!` line of a script that may be run. The kernel starts that with no system call.
    pub(super) fn interpreter_of(&self, task: Task, script: &Inside) -> Option<DeniedAttempt> {
        if !script.rights.contains(Rights::EXECUTE | Rights::READ) {
            return None;
        }
        let path = script.interpreter()?;
        let inside = self.inside(task, &path);
        if discreet::is_needed(&self.view) && !discreet::is_public(&path) {
            return None;
        }
        let is_allowed = inside.is_some_and(|inside| inside.rights.contains(Rights::EXECUTE));
        if is_allowed || !is_program(&path) {
            return None;
        }
        let attempt = format!("run {}, for {}", path.display(), script.real.display());
        Some(DeniedAttempt::new(attempt, Ok(PolicyEntry::Command(path.clone(), real_so_far(&path)))))
    }

    /// Gives the directories of the handler's `PATH`.
    fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        self.view.environment.get("PATH").into_iter().flat_map(std::env::split_paths)
    }

    pub(super) fn is_on_path(&self, path: &Path) -> bool {
        self.search_path().any(|directory| Some(directory.as_path()) == path.parent())
    }

    fn may_run_by_name(&self, task: Task, name: &Path) -> bool {
        let mut candidates = self.search_path().filter_map(|directory| self.inside(task, &directory.join(name)));
        candidates.any(|candidate| candidate.rights.contains(Rights::EXECUTE))
    }

    /// Finds a program in the directories of the supervisor's own `PATH`.
    fn on_callers_path(&self, name: &Path) -> Option<PathBuf> {
        let directories = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates = std::env::split_paths(&directories).map(|directory| directory.join(name));
        let may_be_told = |path: &Path| !discreet::is_needed(&self.view) || discreet::is_public(path);
        candidates.find(|candidate| candidate.is_absolute() && may_be_told(candidate) && is_program(candidate))
    }
}

pub(super) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|stat| stat.is_file() && is_executable(&stat))
}

fn is_executable(stat: &Metadata) -> bool {
    stat.mode() & 0o111 != 0
}
