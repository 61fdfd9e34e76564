//! Judges an attempt without looking at the host, for a reader who is not the host's user.
//!
//! An author is told only of what would have worked outside. A model could learn from that which files the user has.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use touba_policies::Rights;
use touba_resolve::View;

use super::attempt::{Access, PathAttempt};
use super::inside::Inside;
use super::policy_entry::PolicyEntry;
use super::reporter::DeniedAttempt;
use super::{harmless, whole};

/// Only the agent tools have such a tree, and a model reads what is said of their commands.
pub(super) fn is_needed(view: &View) -> bool {
    view.runnable_tree.is_some()
}

/// Whether anyone may know if this path exists. It could lead anywhere by way of a `..`, as in `/usr/../home`.
pub(super) fn is_public(path: &Path) -> bool {
    let is_plain = !path.components().any(|name| name == Component::ParentDir);
    is_plain && ["/usr", "/bin", "/sbin", "/lib", "/lib64"].iter().any(|tree| path.starts_with(tree))
}

/// Judges an attempt on a path that is in the sandbox.
pub(super) fn judge_present(view: &View, attempt: &PathAttempt, inside: &Inside) -> Option<DeniedAttempt> {
    let real = &inside.real;
    let (verb, wanted, entry) = match attempt.access {
        Access::Look | Access::Make | Access::Connect => return None,
        Access::Run if inside.stat.mode() & 0o111 == 0 => return None,
        Access::Run => ("run", Rights::EXECUTE, PolicyEntry::Preset("make".into())),
        access if access.writes() => ("change", Rights::WRITE, PolicyEntry::Write(real.clone())),
        _ if inside.stat.is_dir() && !inside.rights.is_empty() => return None,
        _ => ("read", Rights::READ, PolicyEntry::Read(real.clone())),
    };
    if inside.rights.contains(wanted) {
        return None;
    }
    Some(DeniedAttempt::new(
        format!("{verb} {}", real.display()),
        whole::restriction(view, attempt, real).map_or(Ok(entry), Err),
    ))
}

/// Judges an attempt on a path that is not in the sandbox. `inside` looks a path up there.
pub(super) fn judge_absent(
    view: &View,
    attempt: &PathAttempt,
    inside: impl Fn(&Path) -> Option<Inside>,
) -> Option<DeniedAttempt> {
    let path = attempt.path.as_path();
    let (above, nearest) = path.ancestors().skip(1).find_map(|above| Some((above, inside(above)?)))?;
    let denied = |verb, entry| {
        let remedy = whole::restriction(view, attempt, &nearest.real).map_or(Ok(entry), Err);
        DeniedAttempt::new(format!("{verb} {}", path.display()), remedy)
    };
    let creates = matches!(attempt.access, Access::Open(flags) if flags & libc::O_CREAT != 0);
    if creates || matches!(attempt.access, Access::Make | Access::Replace) {
        let directory = if nearest.is_the_hosts { above } else { path.parent()? };
        return (!nearest.rights.contains(Rights::WRITE))
            .then(|| denied("create", PolicyEntry::Write(directory.into())));
    }
    // The sandbox shows all of this directory, so the path is missing outside too.
    if nearest.is_the_hosts
        || nearest.rights.contains(Rights::WRITE)
        || matches!(attempt.access, Access::Look | Access::Run)
    {
        return None;
    }
    let entry = if attempt.access.writes() { PolicyEntry::ReadWrite } else { PolicyEntry::Read };
    let denied = denied("open, if it exists,", entry(path.into()));
    // Tools look for their settings in each directory above a project, and in the system's.
    let is_a_search = path.parent() == Some(above) || harmless::is_systems(path) || harmless::is_an_interpreters(path);
    Some(if is_a_search { denied.routine() } else { denied })
}
