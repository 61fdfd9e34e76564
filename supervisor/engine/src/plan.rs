//! Writes a resolved policy down as the launcher's plan.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{SysconfVar, getuid, sysconf};
use touba_policies::{Bounds, FAULT_DESCRIPTOR, Grant, PROXY_PORT, Resolved};
use touba_protocol::{MountCheck, Plan, PlanLimits, Rule, Waiter};

use crate::bubblewrap::c_string;
use crate::{Result, exhausted};

pub(crate) const CALL_ID_VARIABLE: &str = "TOUBA_CALL_ID";

/// When a sandbox's handler gets to work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Start {
    AtOnce,
    /// It loads, and waits for one input.
    Waiting,
    /// It loads, and forks a process for each input.
    Forking,
}

impl Start {
    /// A template is not one of a call's tasks.
    pub fn bounds(self, resolved: &Resolved) -> Bounds {
        Bounds { tasks: resolved.bounds.tasks + u64::from(self == Self::Forking), ..resolved.bounds }
    }
}

pub(crate) fn plan(
    resolved: &Resolved,
    mounts: Vec<MountCheck>,
    descriptors: Vec<i32>,
    terminal: bool,
    call_id: Option<&str>,
    has_cgroup: bool,
    start: Start,
) -> Result<Plan> {
    let own_network = || std::fs::metadata("/proc/thread-self/ns/net").map(|stat| stat.ino()).map_err(exhausted);
    let mut environment = resolved.environment.clone();
    let policy = &resolved.policy;
    let held = policy.secrets.iter().filter(|name| !policy.sandbox.secret_hosts.contains_key(*name));
    environment.extend(resolved.secrets.read(held)?);
    environment.extend(call_id.map(|id| (CALL_ID_VARIABLE.into(), id.into())));
    if terminal {
        environment.entry("TERM".into()).or_insert("xterm-256color".into());
    }
    let is_gated = start == Start::Forking && !resolved.policy.has(Grant::Process);
    let (waits, runners_mode) = match start {
        Start::AtOnce => (None, None),
        Start::Waiting if resolved.is_function => (Some(Waiter::Program), Some(c"wait")),
        Start::Waiting => (Some(Waiter::Launcher), None),
        Start::Forking => (Some(Waiter::Template), Some(c"fork")),
    };
    let assignment = |(name, value): (String, OsString)| c_string([name.into(), value].join("=".as_ref()));
    Ok(Plan {
        landlock_abi: resolved.landlock_abi,
        foreign_network: if resolved.shares_network() { None } else { Some(own_network()?) },
        proxy_port: resolved.has_proxy.then_some(PROXY_PORT),
        has_listener: is_gated,
        mounts,
        rules: resolved.rules.iter().map(|(path, rights)| Rule { path: c_string(path), rights: *rights }).collect(),
        filter: resolved.filter(is_gated)?,
        program: resolved.program.as_ref().map(c_string),
        arguments: resolved.arguments.iter().map(c_string).chain(runners_mode.map(Into::into)).collect(),
        waits,
        environment: environment.into_iter().map(assignment).collect(),
        directory: c_string(&resolved.directory),
        descriptors,
        terminal,
        fault_descriptor: resolved.is_function.then_some(FAULT_DESCRIPTOR),
        inventory: resolved.inventory().filter(|_| resolved.is_function).map(c_string).collect(),
        links: resolved.links.iter().map(|(path, target)| (c_string(path), c_string(target))).collect(),
        timeout_ms: resolved.bounds.timeout.as_millis() as u64,
        limits: limits(resolved, start.bounds(resolved), has_cgroup),
    })
}

fn limits(resolved: &Resolved, bounds: Bounds, has_cgroup: bool) -> PlanLimits {
    PlanLimits {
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
