//! Writes a resolved policy down as the launcher's plan.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{SysconfVar, getuid, sysconf};
use touba_policies::{FAULT_DESCRIPTOR, Resolved};
use touba_protocol::{Limits, MountCheck, Plan, Rule, Waiter};

use crate::bubblewrap::c_string;
use crate::{Result, exhausted};

pub(crate) fn plan(
    resolved: &Resolved,
    mounts: Vec<MountCheck>,
    descriptors: Vec<i32>,
    terminal: bool,
    has_cgroup: bool,
    waits: bool,
) -> Result<Plan> {
    let own_network = || std::fs::metadata("/proc/thread-self/ns/net").map(|stat| stat.ino()).map_err(exhausted);
    let mut environment = resolved.environment.clone();
    if terminal {
        environment.entry("TERM".into()).or_insert("xterm-256color".into());
    }
    let waits = waits.then_some(if resolved.is_function { Waiter::Program } else { Waiter::Launcher });
    let assignment = |(name, value): (String, OsString)| c_string([name.into(), value].join("=".as_ref()));
    Ok(Plan {
        landlock_abi: resolved.landlock_abi,
        foreign_network: if resolved.shares_network() { None } else { Some(own_network()?) },
        mounts,
        rules: resolved.rules.iter().map(|(path, rights)| Rule { path: c_string(path), rights: *rights }).collect(),
        filter: resolved.filter()?,
        program: resolved.program.as_ref().map(c_string),
        arguments: resolved
            .arguments
            .iter()
            .map(c_string)
            .chain((waits == Some(Waiter::Program)).then(|| c"wait".into()))
            .collect(),
        waits,
        environment: environment.into_iter().map(assignment).collect(),
        directory: c_string(&resolved.directory),
        descriptors,
        terminal,
        fault_descriptor: resolved.is_function.then_some(FAULT_DESCRIPTOR),
        inventory: resolved.inventory().filter(|_| resolved.is_function).map(c_string).collect(),
        links: resolved.links.iter().map(|(path, target)| (c_string(path), c_string(target))).collect(),
        timeout_ms: resolved.bounds.timeout.as_millis() as u64,
        limits: limits(resolved, has_cgroup),
    })
}

fn limits(resolved: &Resolved, has_cgroup: bool) -> Limits {
    let bounds = &resolved.bounds;
    Limits {
        sampled_memory_bytes: (!has_cgroup).then_some(bounds.memory_bytes),
        sampled_tasks: (!has_cgroup && is_exempt_from_task_rlimit()).then_some(bounds.tasks),
        cpu_ms: bounds.cpu_ms,
        tasks: Some(bounds.tasks + 1),
        file_bytes: Some(bounds.file_bytes),
        scratch: c_string(resolved.scratch()),
        // A handler may widen its own affinity, so this counts every core.
        cores: sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as u32,
    }
}

/// The kernel exempts the host's root, under whatever id a user namespace shows it. That user owns `/proc`.
pub(crate) fn is_exempt_from_task_rlimit() -> bool {
    std::fs::metadata("/proc/sys/kernel").map_or(true, |stat| stat.uid() == getuid().as_raw())
}
