//! Reads what bubblewrap said when it failed, and names the cause.
//!
//! bubblewrap's own messages suggest turning off a protection for the whole host, so the ones that are recognised here
//! are not repeated.

use std::fs;

use nix::errno::Errno;
use touba_base::RefusalCode::Unavailable;
use touba_base::{Problem, text};

use crate::remedy::{WITHOUT_NAMESPACES, bwrap_unfit, no_user_namespaces};
use crate::{Engine, apparmor};

const APPARMOR_RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/// Makes the refusal for a bubblewrap that ended before the launcher spoke. No handler has ever held the pipe that
/// `stderr` came from.
pub(super) fn diagnose(engine: &Engine, stderr: &str) -> Problem {
    let Some(bwrap) = &engine.bwrap else {
        let message = format!("the launcher ended before it had its plan: {}", text::printable(stderr.trim()));
        return Unavailable.because(message, "Run `touba probe`.");
    };
    let says = |signs: &[&str]| signs.iter().any(|sign| stderr.contains(sign));
    let is_denied_use = says(&["setting up uid map", "RTM_NEWADDR"]);
    let is_denied = says(&["new namespace", "unshare user ns"]);
    // Ubuntu lets a namespace be made, and denies its use. A profile can deny the namespace itself.
    let is_restricted = is_denied_use && fs::read(APPARMOR_RESTRICTION).is_ok_and(|value| value.starts_with(b"1"));
    let is_denied_by_profile = is_denied && says(&["Permission denied"]) && apparmor::in_force::is_active();
    if is_restricted || is_denied_by_profile {
        let message = "AppArmor restricts user namespaces here, and no profile allows them for this Touba";
        return Unavailable.because(message, format!("{} {WITHOUT_NAMESPACES}", apparmor::remedy(engine, bwrap)));
    }
    if is_denied_use {
        return Unavailable.because(
            "user namespaces can be made here but not used, and AppArmor's restriction of them is not seen to be on",
            format!("Run `touba probe` as an ordinary user, since root needs CAP_SETFCAP. {WITHOUT_NAMESPACES}"),
        );
    }
    if is_denied {
        let is_at_limit = says(&["ENOSPC"]);
        return no_user_namespaces(is_at_limit);
    }
    if says(&["Too many open files"]) {
        return Problem::exhausted(Errno::EMFILE);
    }
    if says(&["mount proc"]) {
        return Unavailable.because(
            "a new /proc cannot be mounted, as happens in a container that covers parts of its own",
            format!(
                "Start this one container with /proc uncovered: `--security-opt systempaths=unconfined` for Docker, \
             `--security-opt unmask=/proc/*` for Podman, `procMount: Unmasked` for Kubernetes. {WITHOUT_NAMESPACES}"
            ),
        );
    }
    if says(&["make / slave"]) {
        return Unavailable.because(
            "mounting is denied inside a user namespace, as under a container's default AppArmor profile",
            format!(
                "Give this one container a profile that allows `mount`, `umount` and `pivot_root`. {WITHOUT_NAMESPACES}"
            ),
        );
    }
    let may_be_unfit = stderr.is_empty() || says(&["Unknown option"]);
    if may_be_unfit && let Some(unfit) = bwrap_unfit(engine.bwrap_version()) {
        return unfit;
    }
    let cause = stderr.lines().find(|line| !line.trim().is_empty()).unwrap_or("it ended without a message");
    let message = format!("bubblewrap could not start the launcher: {}", text::printable(cause));
    Unavailable.because(message, "Run `touba probe`. If that passes, a granted path may have changed: try again.")
}
