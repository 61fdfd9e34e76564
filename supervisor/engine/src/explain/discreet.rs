//! Judges an attempt without looking at the host, for a reader who is not the host's user.
//!
//! An author is told only of what would have worked outside. A model could learn from that which files the user has.

use std::path::{Component, Path};

use touba_policies::Rights;

use super::attempt::{Access, PathAttempt};
use super::harmless;
use super::inside::Inside;
use super::policy_entry::PolicyEntry;
use super::reporter::DeniedAttempt;

/// Whether anyone may know if this path exists. It could lead anywhere by way of a `..`, as in `/usr/../home`.
pub(super) fn is_public(path: &Path) -> bool {
    let is_plain = !path.components().any(|name| name == Component::ParentDir);
    is_plain && ["/usr", "/bin", "/sbin", "/lib", "/lib64"].iter().any(|tree| path.starts_with(tree))
}

/// Judges an attempt on a path that is not in the sandbox. `inside` looks a path up there.
pub(super) fn judge(attempt: &PathAttempt, inside: impl Fn(&Path) -> Option<Inside>) -> Option<DeniedAttempt> {
    let path = attempt.path.as_path();
    let (above, nearest) = path.ancestors().skip(1).find_map(|above| Some((above, inside(above)?)))?;
    let creates = matches!(attempt.access, Access::Open(flags) if flags & libc::O_CREAT != 0);
    let denied = |verb, entry| DeniedAttempt::new(format!("{verb} {}", path.display()), Ok(entry));
    if creates || matches!(attempt.access, Access::Make | Access::Replace) {
        let directory = if nearest.is_the_hosts { above } else { path.parent()? };
        return (!nearest.rights.contains(Rights::WRITE))
            .then(|| denied("create", PolicyEntry::Write(directory.into())));
    }
    // The sandbox shows all of this directory, so the path is missing outside too.
    if nearest.is_the_hosts || nearest.rights.contains(Rights::WRITE) || attempt.access == Access::Look {
        return None;
    }
    let entry = if attempt.access.writes() { PolicyEntry::ReadWrite } else { PolicyEntry::Read };
    let denied = denied("open, if it exists,", entry(path.into()));
    // Tools look for their settings in each directory above a project, and in the system's.
    let is_a_search = path.parent() == Some(above) || harmless::is_systems(path) || harmless::is_an_interpreters(path);
    Some(if is_a_search { denied.routine() } else { denied })
}
