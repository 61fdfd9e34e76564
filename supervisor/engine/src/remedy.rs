//! Names the cause of a failed launch, and what to do about it.
//!
//! No remedy turns off a protection for the whole host. bubblewrap's own messages suggest that, so the ones
//! that are recognised here are not repeated.

use std::fs;

use nix::errno::Errno;
use touba_base::RefusalCode::{ExecutionFailed, PathInvalid, Unavailable};
use touba_base::{Refusal, text};
use touba_protocol::{MIN_LANDLOCK_ABI, Plan, Refused, Step, kernel_landlock_abi};

use crate::{Engine, apparmor, exhausted, open_files};

pub(crate) const OLDEST_BWRAP: [u32; 3] = [0, 8, 0];

const APPARMOR_RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const INSTALL_BWRAP: &str = "Install bubblewrap 0.8 or later: `apt install bubblewrap`, `dnf install bubblewrap` or \
                             `pacman -S bubblewrap`.";
const REINSTALL: &str = "Install touba and touba-sandbox from the same release.";

pub(crate) fn bwrap_missing() -> Refusal {
    Unavailable.because("bubblewrap (bwrap) is not installed in the system's directories", INSTALL_BWRAP)
}

pub(crate) fn bwrap_unfit(version: Option<[u32; 3]>) -> Option<Refusal> {
    let message = match version {
        Some(version) if version >= OLDEST_BWRAP => return None,
        Some([major, minor, patch]) => format!("bubblewrap {major}.{minor}.{patch} is too old"),
        // There may have been no descriptor left to ask it with.
        None if let Err(refusal) = open_files::check() => return Some(refusal),
        None => "bwrap does not answer --version as bubblewrap does".into(),
    };
    Some(Unavailable.because(message, INSTALL_BWRAP))
}

pub(crate) fn landlock(abi: u32) -> Refusal {
    let message = match abi {
        0 => "Landlock is absent from this kernel, or not enabled".into(),
        _ => format!("Landlock ABI {abi} is too old: Touba needs ABI {MIN_LANDLOCK_ABI}"),
    };
    let hint = match abi {
        _ if kernel_landlock_abi() > abi => {
            "Unset TOUBA_MAX_LANDLOCK_ABI, which hides what this kernel has. Touba needs Linux 6.2 or later."
        }
        0 => {
            "Boot Linux 6.2 or later with `landlock` added to the lsm= list. In a container, let its seccomp \
             profile allow the landlock_* calls."
        }
        _ => "Boot Linux 6.2 or later. On Debian 12, install the 6.12 kernel package.",
    };
    Unavailable.because(message, hint)
}

pub(crate) fn version_mismatch() -> Refusal {
    Unavailable.because("touba and its launcher, touba-sandbox, are of different versions", REINSTALL)
}

/// bubblewrap ended before the launcher spoke. No handler has ever held the pipe that `stderr` came from.
pub(crate) fn set_up_failed(engine: &Engine, stderr: &str) -> Refusal {
    let says = |signs: &[&str]| signs.iter().any(|sign| stderr.contains(sign));
    let is_denied_use = says(&["setting up uid map", "RTM_NEWADDR"]);
    let is_denied = says(&["new namespace", "unshare user ns"]);
    let is_restricted = || fs::read(APPARMOR_RESTRICTION).is_ok_and(|value| value.starts_with(b"1"));
    // Ubuntu lets a namespace be made, and denies its use. A profile can deny the namespace itself.
    if is_denied_use && is_restricted() || is_denied && says(&["Permission denied"]) && apparmor::is_active() {
        let message = "AppArmor restricts user namespaces here, and no profile allows them for this Touba";
        return Unavailable.because(message, apparmor::remedy(engine));
    }
    if is_denied_use {
        return Unavailable.because(
            "user namespaces can be made here but not used, and AppArmor's restriction of them is not seen to be on",
            "Run `touba probe` as an ordinary user, and on the host if this is a container. Root needs CAP_SETFCAP.",
        );
    }
    if is_denied {
        return no_user_namespaces(says(&["ENOSPC"]));
    }
    if says(&["Too many open files"]) {
        return exhausted(Errno::EMFILE);
    }
    if says(&["mount proc"]) {
        return Unavailable.because(
            "a new /proc cannot be mounted, as happens in a container that covers parts of its own",
            "Start this one container with /proc uncovered: `--security-opt systempaths=unconfined` for Docker, \
             `--security-opt unmask=/proc/*` for Podman, `procMount: Unmasked` for Kubernetes.",
        );
    }
    if says(&["make / slave"]) {
        return Unavailable.because(
            "mounting is denied inside a user namespace, as under a container's default AppArmor profile",
            "Give this one container a profile that allows `mount`, `umount` and `pivot_root`.",
        );
    }
    if let Some(unfit) = bwrap_unfit(engine.bwrap_version()).filter(|_| stderr.is_empty() || says(&["Unknown option"]))
    {
        return unfit;
    }
    let cause = stderr.lines().find(|line| !line.trim().is_empty()).unwrap_or("it ended without a message");
    let message = format!("bubblewrap could not start the launcher: {}", text::printable(cause));
    Unavailable.because(message, "Run `touba probe`. If that passes, a granted path may have changed: try again.")
}

pub(crate) fn no_user_namespaces(none_left: bool) -> Refusal {
    let is_zero = |file| fs::read(file).is_ok_and(|value| value == b"0\n");
    let cause = match () {
        () if is_zero("/proc/sys/user/max_user_namespaces") => "user.max_user_namespaces is 0",
        () if is_zero("/proc/sys/kernel/unprivileged_userns_clone") => "kernel.unprivileged_userns_clone is 0",
        () if none_left => "a limit in /proc/sys/user is reached",
        () => "the kernel or a container's seccomp profile denies them",
    };
    Unavailable.because(
        format!("user namespaces are not available to this account: {cause}"),
        "Run Touba on a host or in a virtual machine that offers user namespaces. In a container, give that one \
         container a seccomp profile that allows `clone`, `unshare`, `mount`, `umount2` and `pivot_root`.",
    )
}

pub(crate) fn launcher_refused(Refused { step, errno }: Refused, plan: &Plan) -> Refusal {
    let cause = if errno == 0 { "a check failed".into() } else { Errno::from_raw(errno).desc().to_lowercase() };
    let changed = |path: Option<&std::ffi::CString>| {
        let path = path.map(|path| path.to_string_lossy()).unwrap_or_default();
        let message = format!("{path} is not, inside the sandbox, what was checked outside: {cause}");
        PathInvalid.because(message, "Something replaced it during the launch. Find out what, then try again.")
    };
    match step {
        _ if errno == libc::EMFILE => exhausted(Errno::EMFILE),
        Step::PlanVersion => version_mismatch(),
        Step::Mount(index) => changed(plan.mounts.get(index as usize).map(|mount| &mount.path)),
        Step::Rule(index) => changed(plan.rules.get(index as usize).map(|rule| &rule.path)),
        Step::Directory => PathInvalid.because(
            format!("cannot enter the working directory {}: {cause}", plan.directory.to_string_lossy()),
            "Choose another with --cwd.",
        ),
        Step::Execute => ExecutionFailed.because(
            format!("cannot run {}: {cause}", plan.program.as_deref().unwrap_or_default().to_string_lossy()),
            "Check that it runs outside the sandbox. `touba policy show` lists what it is given.",
        ),
        Step::Isolation => Unavailable.because(
            "the launcher found itself outside the namespaces that it asked for, or holding capabilities",
            "Check that TOUBA_BWRAP_COMMAND, if set, names an unmodified bubblewrap.",
        ),
        _ => Unavailable.because(format!("the launcher refused at the step {step:?}: {cause}"), "Run `touba probe`."),
    }
}
