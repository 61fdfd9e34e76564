//! Landlock: what may be done with the files that exist.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, make_bitflags,
};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::Pid;
use touba_protocol::refusal::{At, Result, refused, require};
use touba_protocol::{LandlockRights, MIN_LANDLOCK_ABI, Plan, Step, kernel_landlock_abi};

use crate::verify::open_exactly;

/// What each of the plan's rights means to Landlock.
const SPELLING: [(LandlockRights, BitFlags<AccessFs>); 5] = [
    (LandlockRights::READ, make_bitflags!(AccessFs::{ReadFile})),
    (LandlockRights::LIST, make_bitflags!(AccessFs::{ReadDir})),
    (LandlockRights::WRITE, WRITING),
    (LandlockRights::EXECUTE, make_bitflags!(AccessFs::{Execute})),
    (LandlockRights::CONNECT, make_bitflags!(AccessFs::{ResolveUnix})),
];
const WRITING: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    WriteFile | Truncate | MakeReg | MakeDir | MakeSym | MakeFifo | MakeSock | RemoveFile | RemoveDir | Refer
});

/// Makes the ruleset of a plan, without applying it.
pub fn build(plan: &Plan, terminal: Option<BorrowedFd>) -> Result<RulesetCreated> {
    require((MIN_LANDLOCK_ABI..=kernel_landlock_abi()).contains(&plan.landlock_abi), Step::Landlock)?;
    let abi = ABI::from(plan.landlock_abi as i32);
    let mut ruleset = deny_everything(abi, plan.denies_tcp).map_err(|_| refused(Step::Landlock))?;

    for (index, rule) in (0..).zip(&plan.rules) {
        let step = Step::Rule(index);
        let file = match open_exactly(&rule.path) {
            // Without mounts, a file may have gone since it was listed.
            Err(Errno::ENOENT) if plan.without_namespaces => continue,
            opened => opened.at(step)?,
        };
        let granted = SPELLING.iter().filter(|(right, _)| rule.rights.contains(*right));
        let mut access = granted.fold(BitFlags::EMPTY, |all, (_, access)| all | *access);
        if rule.rights.contains(LandlockRights::CONTROL) {
            // Before ABI 5, Landlock leaves `ioctl` alone, and has no such right to give.
            access |= AccessFs::from_all(abi) & AccessFs::IoctlDev;
        }
        let is_directory = fstat(&file).at(step)?.st_mode & libc::S_IFMT == libc::S_IFDIR;
        if !is_directory {
            // The kernel rejects a rule that gives a file the rights of a directory.
            access &= make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | Execute | ResolveUnix | IoctlDev});
        }
        ruleset = allow(ruleset, file, access, step)?;
    }

    // `/dev/stdout` opens the terminal again, and unlike a pipe a terminal is subject to rules.
    if let Some(terminal) = terminal {
        let access = make_bitflags!(AccessFs::{ReadFile | WriteFile | IoctlDev}) & AccessFs::from_all(abi);
        ruleset = allow(ruleset, terminal, access, Step::Landlock)?;
    }
    Ok(ruleset)
}

/// Starts a ruleset that handles every right of the ABI. The crate's default, best effort, may enforce nothing.
/// Port rules cannot tell the call's own loopback from the world, so they are only for a broker that connects for it.
fn deny_everything(abi: ABI, denies_tcp: bool) -> std::result::Result<RulesetCreated, RulesetError> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    if denies_tcp && abi >= ABI::V4 {
        ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
    }
    if abi >= ABI::V6 { ruleset.scope(Scope::from_all(abi))?.create() } else { ruleset.create() }
}

fn allow(ruleset: RulesetCreated, file: impl AsFd, access: BitFlags<AccessFs>, step: Step) -> Result<RulesetCreated> {
    ruleset.add_rule(PathBeneath::new(file, access)).map_err(|_| refused(step))
}

/// Applies the ruleset. This runs in the handler's process, which alone can name its own directory in `/proc`.
/// Without namespaces, that directory also lists the host's connections and mounts, so it gets no rule.
pub fn enforce(plan: &Plan, mut ruleset: RulesetCreated) -> Result<()> {
    if !plan.without_namespaces {
        let own = open(c"/proc/self", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).at(Step::Landlock)?;
        ruleset = allow(ruleset, own, AccessFs::ReadFile | AccessFs::ReadDir, Step::Landlock)?;
    }
    let status = ruleset.restrict_self().map_err(|_| refused(Step::Landlock))?;
    require(status.ruleset == RulesetStatus::FullyEnforced && status.no_new_privs, Step::Landlock)
}

/// Holds the handler's directory in `/proc` open. A rule holds for one inode, and procfs makes a new one if it forgets
/// a directory that nobody has open.
pub fn pin_process_files(handler: Pid) -> Option<OwnedFd> {
    open(format!("/proc/{handler}").as_str(), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()
}
