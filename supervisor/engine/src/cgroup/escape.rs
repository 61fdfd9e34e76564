//! Checks that a call escapes nothing by being in a cgroup beside the supervisor's own.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::geteuid;

use crate::sys;

/// Fails if a process would escape anything by moving from `own` to `fresh`, a new cgroup beside it.
pub(super) fn check_nothing_is_escaped(own: &Path, fresh: &Path) -> io::Result<()> {
    if let Some(setting) = changed_setting(own, fresh)? {
        return Err(io::Error::other(format!("it would escape {}", own.join(setting).display())));
    }
    if may_have_bpf_programs(own)? {
        return Err(io::Error::other(format!("it could escape BPF programs of {}", own.display())));
    }
    Ok(())
}

/// A setting of `own` that differs from that of a new cgroup. Comparing them all needs no list of limits and their
/// defaults, so it also covers the controllers of later kernels.
fn changed_setting(own: &Path, fresh: &Path) -> io::Result<Option<OsString>> {
    /// How the names end of files that can be read and written, but hold members or statistics.
    const NOT_SETTINGS: [&str; 5] = [".procs", ".threads", ".subtree_control", ".pressure", ".peak"];
    const READ_AND_WRITE: u32 = 0o600;
    for entry in fs::read_dir(own)? {
        let entry = entry?;
        let name = entry.file_name();
        let stat = entry.metadata()?;
        let is_setting = stat.is_file()
            && stat.mode() & READ_AND_WRITE == READ_AND_WRITE
            && !NOT_SETTINGS.iter().any(|ending| name.as_encoded_bytes().ends_with(ending.as_bytes()));
        if is_setting && fs::read(entry.path())? != fs::read(fresh.join(&name))? {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// Whether BPF programs, such as filters of devices or addresses, may be attached to this cgroup itself.
fn may_have_bpf_programs(cgroup: &Path) -> io::Result<bool> {
    // The kernel tells an ordinary user nothing. systemd attaches programs to a unit, never to its subgroup, and gives
    // the subgroup to the unit's account. One that somebody else kept may have been made to hold this account.
    if !geteuid().is_root() {
        return Ok(cgroup.metadata()?.uid() != geteuid().as_raw());
    }
    // A service's seccomp filter may kill it for asking.
    let status = fs::read_to_string("/proc/self/status")?;
    if !status.lines().any(|line| line == "Seccomp:\t0") {
        return Ok(true);
    }
    /// The values of the kernel's `enum bpf_attach_type` that name a hook of a cgroup.
    const HOOKS: [std::ops::RangeInclusive<u32>; 8] =
        [0..=3, 6..=6, 8..=15, 18..=22, 29..=32, 34..=34, 43..=43, 49..=53];
    let directory = File::open(cgroup)?;
    for hook in HOOKS.into_iter().flatten() {
        match sys::count_bpf_programs(directory.as_fd(), hook) {
            // The two errors come from a kernel that lacks this hook, or all of BPF.
            Ok(0) | Err(Errno::EINVAL | Errno::ENOSYS) => {}
            Ok(_) | Err(_) => return Ok(true),
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn every_setting_is_compared_and_no_statistic() {
        let mount = tempfile::tempdir().unwrap();
        let (own, fresh) = (mount.path().join("own"), mount.path().join("fresh"));
        fs::create_dir_all(own.join("child")).unwrap();
        fs::create_dir(&fresh).unwrap();
        fs::write(own.join("cgroup.procs"), "42\n").unwrap();
        let differ_in = |name: &str, mode: u32| {
            fs::write(fresh.join(name), "max\n").unwrap();
            fs::write(own.join(name), "5\n").unwrap();
            fs::set_permissions(own.join(name), fs::Permissions::from_mode(mode)).unwrap();
            let changed = changed_setting(&own, &fresh).unwrap();
            fs::remove_file(own.join(name)).unwrap();
            changed
        };
        for name in ["pids.max", "memory.swap.max", "cpu.weight", "io.max", "cpuset.cpus", "unknown.limit"] {
            assert_eq!(differ_in(name, 0o644), Some(name.into()));
        }
        for (name, mode) in [("memory.current", 0o444), ("memory.peak", 0o644), ("cgroup.kill", 0o200)] {
            assert_eq!(differ_in(name, mode), None);
        }
    }
}
