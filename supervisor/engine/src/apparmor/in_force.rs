//! Whether this process runs under Touba's profile, and what it must then check.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use touba_base::RefusalCode::Unavailable;
use touba_base::{Problem, Result};

/// What this process runs under, such as `unconfined` or `touba (enforce)`. Empty without AppArmor.
static LABEL: LazyLock<String> =
    LazyLock::new(|| std::fs::read_to_string("/proc/self/attr/apparmor/current").unwrap_or_default());

/// Whether this host has AppArmor.
pub(crate) fn is_active() -> bool {
    !LABEL.is_empty()
}

/// Whether this process runs under Touba's profile.
pub(crate) fn is_in_force() -> bool {
    LABEL.split(' ').next().unwrap_or_default().split("//&").any(|name| ["touba", "touba-local"].contains(&name))
}

/// The first of a real path's files and directories that another account than root could change.
pub(super) fn weak_part(real: &Path) -> Option<&Path> {
    real.ancestors().find(|part| !part.symlink_metadata().is_ok_and(|stat| stat.uid() == 0 && stat.mode() & 0o022 == 0))
}

/// Under the profile, refuses a helper program that is not root's alone. It then gives the real path, so that no link
/// can be swapped after the check.
pub(crate) fn check_helper(path: PathBuf) -> Result<PathBuf> {
    if !is_in_force() {
        return Ok(path);
    }
    let real = path.canonicalize().map_err(Problem::exhausted)?;
    let Some(weak) = weak_part(&real) else { return Ok(real) };
    let message = format!(
        "under Touba's AppArmor profile its helper programs must be root's alone, and {} is not",
        weak.display()
    );
    Err(Unavailable.because(message, "Unset TOUBA_BWRAP_COMMAND and TOUBA_SANDBOX_LAUNCHER, or install it as root."))
}
