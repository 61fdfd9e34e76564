//! Names the cause of a failed launch, and what to do about it.
//!
//! No remedy turns off a protection for the whole host.

use std::fs;

use nix::errno::Errno;
use touba_base::Problem;
use touba_base::RefusalCode::{ExecutionFailed, PathInvalid, Unavailable, UnsupportedPolicy};
use touba_protocol::{MIN_LANDLOCK_ABI, Plan, Refused, Step, kernel_landlock_abi};

use crate::{host, open_files};

const OLDEST_BWRAP: [u32; 3] = [0, 8, 0];

/// The other way on, wherever bubblewrap cannot be used.
pub(crate) const WITHOUT_NAMESPACES: &str = "Or choose the mechanism that needs no namespaces and promises less: set \
                                             TOUBA_MECHANISM=seccomp-landlock before your program starts, or pass \
                                             --mechanism seccomp-landlock to touba.";
/// Each package manager, with the words by which it installs a package.
const INSTALLERS: [(&str, &str); 4] =
    [("apt", "apt install"), ("dnf", "dnf install"), ("zypper", "zypper install"), ("pacman", "pacman -S")];
const REINSTALL: &str = "Install touba and touba-sandbox from the same release.";

/// Gives the one command that installs bubblewrap on this host.
fn install_bwrap() -> String {
    let sudo = if nix::unistd::geteuid().is_root() { "" } else { "sudo " };
    match INSTALLERS.iter().find(|(manager, _)| host::in_system_directories(manager.as_ref()).is_some()) {
        Some((_, install)) => {
            format!("Install bubblewrap 0.8 or later: `{sudo}{install} bubblewrap`. {WITHOUT_NAMESPACES}")
        }
        None => format!("Install your distribution's package of bubblewrap, 0.8 or later. {WITHOUT_NAMESPACES}"),
    }
}

/// Refuses a write grant that holds a guarded file, under a mechanism that cannot keep that read-only.
pub(crate) fn unguarded(file: &std::path::Path) -> Problem {
    UnsupportedPolicy.because(
        format!(
            "a write grant holds {}, which git, a client or Touba obeys outside the sandbox, and the mechanism \
             seccomp-landlock cannot keep it read-only",
            file.display()
        ),
        "Grant writing only beside it, as with `--read . --rw src --preset system` in place of --dev, or open such a \
         directory as the workspace. Or accept that a handler can change it: start touba with --unguarded, or a program \
         that uses an SDK with TOUBA_UNGUARDED=1.",
    )
}

/// Refuses a host that has no bubblewrap.
pub(crate) fn bwrap_missing() -> Problem {
    Unavailable.because("bubblewrap (bwrap) is not installed in the system's directories", install_bwrap())
}

/// Refuses a bubblewrap that is too old or did not give its version. Gives `None` for one that will do.
pub(crate) fn bwrap_unfit(version: Option<[u32; 3]>) -> Option<Problem> {
    let message = match version {
        Some(version) if version >= OLDEST_BWRAP => return None,
        Some([major, minor, patch]) => format!("bubblewrap {major}.{minor}.{patch} is too old"),
        // There may have been no descriptor left to ask it with.
        None if let Err(refusal) = open_files::check() => return Some(refusal),
        None => "bwrap does not answer --version as bubblewrap does".into(),
    };
    Some(Unavailable.because(message, install_bwrap()))
}

/// Refuses a Landlock ABI that is too old. 0 stands for none.
pub(crate) fn landlock(abi: u32) -> Problem {
    let message = match abi {
        0 => "Landlock is absent from this kernel, or not enabled".into(),
        _ => format!("Landlock ABI {abi} is too old: Touba needs ABI {MIN_LANDLOCK_ABI}"),
    };
    let hint = if kernel_landlock_abi() > abi {
        "Unset TOUBA_MAX_LANDLOCK_ABI, which hides what this kernel has. Touba needs Linux 6.2 or later."
    } else if abi == 0 {
        "Boot Linux 6.2 or later with `landlock` added to the lsm= list. In a container, let its seccomp \
             profile allow the landlock_* calls."
    } else {
        "Boot Linux 6.2 or later. On Debian 12, install the 6.12 kernel package."
    };
    Unavailable.because(message, hint)
}

/// Refuses a launcher that does not speak this release's protocol.
pub(crate) fn version_mismatch() -> Problem {
    Unavailable.because("touba and its launcher, touba-sandbox, are of different versions", REINSTALL)
}

/// Refuses a host on which no user namespace could be made. `is_at_limit` means that the kernel said ENOSPC.
pub(crate) fn no_user_namespaces(is_at_limit: bool) -> Problem {
    let is_zero = |file| fs::read(file).is_ok_and(|value| value == b"0\n");
    let cause = if is_zero("/proc/sys/user/max_user_namespaces") {
        "user.max_user_namespaces is 0"
    } else if is_zero("/proc/sys/kernel/unprivileged_userns_clone") {
        "kernel.unprivileged_userns_clone is 0"
    } else if is_at_limit {
        "a limit in /proc/sys/user is reached"
    } else {
        "the kernel or a container's seccomp profile denies them"
    };
    Unavailable.because(
        format!("user namespaces are not available to this account: {cause}"),
        format!(
            "Run Touba on a host that offers user namespaces. In a container, give that one container the seccomp \
         profile that `touba contract container-seccomp` prints. {WITHOUT_NAMESPACES}"
        ),
    )
}

/// Puts the launcher's refusal of a plan into words.
pub(crate) fn launcher_refused(Refused { step, errno }: Refused, plan: &Plan) -> Problem {
    if errno == libc::EMFILE {
        return Problem::exhausted(Errno::EMFILE);
    }
    let cause = if errno == 0 { "a check failed".into() } else { Errno::from_raw(errno).desc().to_lowercase() };
    let changed = |path: Option<&std::ffi::CString>| {
        let path = path.map(|path| path.to_string_lossy()).unwrap_or_default();
        let message = format!("{path} is not, inside the sandbox, what was checked outside: {cause}");
        PathInvalid.because(message, "Something replaced it during the launch. Find out what, then try again.")
    };
    match step {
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
        Step::Isolation if plan.without_namespaces => Unavailable.because(
            format!("the launcher cannot make sure that it will find every process: {cause}"),
            "Run `touba probe`.",
        ),
        Step::Isolation => Unavailable.because(
            "the launcher found itself outside the namespaces that it asked for, or holding capabilities",
            "Check that TOUBA_BWRAP_COMMAND, if set, names an unmodified bubblewrap.",
        ),
        _ => Unavailable.because(format!("the launcher refused at the step {step:?}: {cause}"), "Run `touba probe`."),
    }
}
