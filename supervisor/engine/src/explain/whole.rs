//! Corrects advice where the least that allows one attempt would only lead to the next denial, or would not help.

use std::path::{Path, PathBuf};

use touba_policies::preset::preset_of;
use touba_resolve::{View, is_system};

use super::attempt::PathAttempt;
use super::policy_entry::PolicyEntry;
use crate::task::Task;

/// Gives the entry that lets a task get on with its work. Mostly that is `need` itself.
pub(super) fn enough(view: &View, task: Task, need: PolicyEntry) -> PolicyEntry {
    let (PolicyEntry::Read(path) | PolicyEntry::Write(path) | PolicyEntry::ReadWrite(path)) = &need else {
        return need;
    };
    if let Some(repository) = repository_around(path) {
        return match need {
            PolicyEntry::Read(_) => PolicyEntry::Read(repository),
            _ => PolicyEntry::ReadWrite(repository),
        };
    }
    // A toolchain that lacks one of the system's files lacks the others that its preset has.
    if let PolicyEntry::Read(path) = &need
        && (is_system(path) || path.starts_with("/etc"))
        && let Some(preset) = task.program().and_then(|program| preset_of(program.as_ref()))
        && !view.presets.contains(preset)
    {
        return PolicyEntry::Preset(preset.into());
    }
    need
}

/// Gives the reason why no flag would allow an attempt on a real path, if there is one.
pub(super) fn restriction(view: &View, attempt: &PathAttempt, real: &Path) -> Option<String> {
    if view.hidden().any(|hidden| real.starts_with(hidden)) {
        Some("a denied path hides it".into())
    } else if attempt.access.writes() && view.protected().any(|protected| real.starts_with(protected)) {
        Some("it is protected".into())
    } else {
        None
    }
}

/// git needs all of its directory, and a grant of a part would lift the guard on that part.
fn repository_around(path: &Path) -> Option<PathBuf> {
    let is_one =
        |above: &&Path| above.as_os_str().as_encoded_bytes().ends_with(b".git") && above.join("HEAD").is_file();
    path.ancestors().find(is_one).map(Path::to_owned)
}
