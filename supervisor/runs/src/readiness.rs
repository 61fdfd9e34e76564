//! Says whether a run that has stopped could go on with its project as it is now. Nothing is run, and nothing written.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use touba_base::{Problem, Result, RunCode};
use touba_records::RunHistory;
use touba_resolve::Origin;

use crate::admission::find_as_prepared;
use crate::fence::Fence;
use crate::plan::RunPlan;
use crate::resolver::ProjectCode;

/// So many edited files are named.
const MAX_NAMED: usize = 20;

/// How a project stands to one of its runs.
pub enum Readiness {
    /// The run can go on. Without a lock, it would do so with these files of code, which were edited since it began.
    Ready { edited: Vec<String> },
    /// The run would be refused, for this reason.
    Blocked(Problem),
}

/// Compares the project inside a fence with the state in which a run began.
pub fn readiness(fence: &Fence, history: &RunHistory) -> Readiness {
    match code_for(fence, history) {
        Ok(code) => Readiness::Ready { edited: edited_code(&code, &fence.project, history) },
        Err(problem) => Readiness::Blocked(problem),
    }
}

fn code_for(fence: &Fence, history: &RunHistory) -> Result<ProjectCode> {
    // The journal may have come with a clone, and name any path as its profile.
    let name = RunPlan::name(&history.start.profile);
    let path = fence.project.join(&name);
    fence.check_file(&name, &touba_base::paths::real_so_far(&path)).map_err(fence.refuse)?;
    let loaded = RunPlan::load(&path)?;
    if loaded.sha256 != history.start.plan {
        let message = "the project has been prepared anew since this run began";
        return Err(RunCode::ReplayDiverged.because(message, "Close this run, and start another."));
    }
    find_as_prepared(&loaded.plan, fence)
}

/// Names the project's files of code that no lock pins, and that have been written since a run began.
pub(crate) fn edited_code(code: &ProjectCode, root: &Path, history: &RunHistory) -> Vec<String> {
    let Ok(began) = humantime::parse_rfc3339(&history.began_at) else { return Vec::new() };
    // Unlike the time of modification, this one cannot be set, and also changes when a file is moved into place.
    let is_edited = |stat: std::fs::Metadata| {
        stat.is_file() && UNIX_EPOCH + Duration::new(stat.ctime() as u64, stat.ctime_nsec() as u32) > began
    };
    let views = code.values().map(|binding| &binding.spec.view).filter(|view| view.pins.is_empty());
    let mut names = BTreeSet::new();
    for shown in views.flat_map(|view| view.shown()).filter(|shown| shown.origin != Origin::Data) {
        if let Ok(name) = shown.path.strip_prefix(root)
            && shown.path.metadata().is_ok_and(is_edited)
        {
            names.insert(name.to_string_lossy().into_owned());
        }
    }
    let rest = (names.len() > MAX_NAMED).then(|| format!("{} more", names.len() - MAX_NAMED));
    names.into_iter().take(MAX_NAMED).chain(rest).collect()
}
