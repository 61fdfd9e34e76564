//! Checks that the sandbox is the one that the plan describes.

use std::ffi::CStr;
use std::os::fd::OwnedFd;

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::prctl;
use nix::sys::stat::{fstat, stat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};
use nix::sys::statvfs::FsFlags;
use nix::unistd::getpid;
use touba_protocol::refusal::{At, Result, require};
use touba_protocol::{Identity, Plan, Step};

use crate::procfs::is_pid_1;
use crate::sys;

/// Checks that the launcher can end every process and holds no capability, and shields it from the handler.
pub fn isolation(plan: &Plan) -> Result<()> {
    // Only pid 1 takes every descendant with it, and `kill(-1)` must never reach the host.
    require(is_pid_1() != plan.without_namespaces, Step::Isolation)?;
    if plan.without_namespaces {
        stat(format!("/proc/self/task/{}/children", getpid()).as_str()).at(Step::Isolation)?;
        prctl::set_child_subreaper(true).and_then(|()| sys::drop_capabilities()).at(Step::Isolation)?;
    }
    require(!sys::has_capabilities().at(Step::Isolation)?, Step::Isolation)?;
    if let Some(foreign) = plan.foreign_network {
        require(stat(c"/proc/self/ns/net").at(Step::Isolation)?.st_ino != foreign, Step::Isolation)?;
    }
    // The handler has the same user id. This closes the launcher's memory and descriptors to it.
    prctl::set_dumpable(false).at(Step::Isolation)
}

/// Checks that each mount is the file that the supervisor saw. A path can be swapped between the supervisor's check and
/// bubblewrap's mount. Its identity cannot.
pub fn mounts(plan: &Plan) -> Result<()> {
    for (index, mount) in (0..).zip(&plan.mounts) {
        let step = Step::Mount(index);
        let file = open_exactly(&mount.path).at(step)?;
        let system = fstatfs(&file).at(step)?;
        let is_expected = match mount.identity {
            Some(identity) => Identity::from(&fstat(&file).at(step)?) == identity,
            None => [TMPFS_MAGIC, PROC_SUPER_MAGIC].contains(&system.filesystem_type()),
        };
        require(is_expected, step)?;
        if mount.read_only {
            require(system.flags().contains(FsFlags::ST_RDONLY), step)?;
        }
    }
    Ok(())
}

/// Opens a path of the plan. Those hold no links, so one met on the way was planted.
pub fn open_exactly(path: &CStr) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(AT_FDCWD, path, how)
}
