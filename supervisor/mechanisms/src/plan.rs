//! Writes a view and its enforcement down as the launcher's plan.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{SysconfVar, getuid, sysconf};
use touba_base::paths::parent;
use touba_base::{Problem, Result};
use touba_policies::{Bounds, PROXY_PORT, Rights};
use touba_protocol::{LATE_VARIABLE_BYTES, LandlockRights, MountCheck, Plan, PlanLimits, Rule, Waiter};
use touba_resolve::View;
use touba_resolve::runners::{FAULT_DESCRIPTOR, INPUT_DESCRIPTOR};

use crate::Enforcement;
use crate::kernel::SCOPES_ABI;
use crate::seccomp::Referrals;

/// The environment variable in which a step of a run finds its id.
pub const CALL_ID_VARIABLE: &str = "TOUBA_CALL_ID";

/// When a sandbox's handler gets to work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartMode {
    AtOnce,
    /// It loads, and waits for one input.
    Waiting,
    /// It loads, and forks a process for each input.
    Forking,
    /// It waits for a step of a run, and until then none of its code is loaded. Its input begins with the step's id, as
    /// [`call_id_record`] writes that. If `starts_runner` is set, its interpreter and Touba's runner are started ahead.
    Unloaded {
        starts_runner: bool,
    },
}

/// Gives what an [`StartMode::Unloaded`] handler is to read before its input.
pub fn call_id_record(id: &str) -> String {
    format!("{:\0<LATE_VARIABLE_BYTES$}", format!("{CALL_ID_VARIABLE}={id}"))
}

impl StartMode {
    /// Gives the bounds of the whole sandbox. A template is not one of a call's tasks.
    pub fn bounds(self, view: &View) -> Bounds {
        let templates = u64::from(self == Self::Forking);
        Bounds { tasks: view.bounds.tasks + templates, ..view.bounds }
    }
}

/// What a plan needs to know of one launch, beside the view.
pub struct LaunchFacts {
    pub mode: StartMode,
    pub mounts: Vec<MountCheck>,
    /// The numbers of the handler's descriptors.
    pub descriptors: Vec<RawFd>,
    pub has_terminal: bool,
    pub call_id: Option<String>,
    pub has_cgroup: bool,
    pub referrals: Referrals,
}

/// Makes the plan of one launch.
pub fn plan(view: &View, enforcement: &Enforcement, launch: LaunchFacts) -> Result<Plan> {
    let home = view.state_directory.as_ref().unwrap_or(&enforcement.scratch.home);
    let environment = environment(view, enforcement, &launch)?;
    let (waits, runners_mode) = match launch.mode {
        StartMode::AtOnce => (None, None),
        StartMode::Waiting if view.is_function => (Some(Waiter::Program), Some(c"wait")),
        StartMode::Waiting => (Some(Waiter::Launcher), None),
        StartMode::Forking if enforcement.landlock_abi < SCOPES_ABI => (Some(Waiter::Template), Some(c"fork-unscoped")),
        StartMode::Forking => (Some(Waiter::Template), Some(c"fork")),
        StartMode::Unloaded { starts_runner: true } => (Some(Waiter::Program), Some(c"step")),
        StartMode::Unloaded { starts_runner: false } => {
            let input = if view.is_function { INPUT_DESCRIPTOR } else { libc::STDIN_FILENO };
            (Some(Waiter::LauncherForVariable(input)), None)
        }
    };
    let limits = limits(view, enforcement, &launch);
    let without_namespaces = enforcement.is_without_namespaces();
    let has_own_network = !without_namespaces && !view.policy.has_whole_network();
    let mut rules: Vec<_> = enforcement.rules.iter().map(|(path, rights)| rule(path, *rights)).collect();
    if without_namespaces {
        rules.push(rule(enforcement.scratch(), enforcement.scratch.rights));
    }
    Ok(Plan {
        landlock_abi: enforcement.landlock_abi,
        without_namespaces,
        denies_tcp: enforcement.makes_sockets(),
        foreign_network: if has_own_network { Some(own_network()?) } else { None },
        proxy_port: (has_own_network && view.has_proxy && !enforcement.is_given_sockets()).then_some(PROXY_PORT),
        mounts: launch.mounts,
        rules,
        has_listener: launch.referrals.need_a_listener() || enforcement.brokers_anything() || without_namespaces,
        filter: enforcement.filter(&launch.referrals),
        program: view.program.as_ref().map(c_string),
        arguments: view.arguments.iter().map(c_string).chain(runners_mode.map(Into::into)).collect(),
        waits,
        environment,
        directory: c_string(&view.directory),
        descriptors: launch.descriptors,
        terminal: launch.has_terminal,
        fault_descriptor: view.is_function.then_some(FAULT_DESCRIPTOR),
        inventory: if view.is_function { view.inventory().map(c_string).collect() } else { Vec::new() },
        links: view.home_links.iter().map(|(path, target)| (c_string(home.join(path)), c_string(target))).collect(),
        timeout_ms: view.bounds.timeout.as_millis() as u64,
        limits,
    })
}

/// Gives text to the kernel that came from it, or through a checked policy.
pub fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).expect("checked to hold no zero byte")
}

fn rule(path: &Path, rights: Rights) -> Rule {
    let mut rule = Rule { path: c_string(path), rights: LandlockRights::NONE };
    for (right, in_the_plan) in [
        (Rights::READ, LandlockRights::READ),
        (Rights::LIST, LandlockRights::LIST),
        (Rights::WRITE, LandlockRights::WRITE),
        (Rights::EXECUTE, LandlockRights::EXECUTE),
        (Rights::CONNECT, LandlockRights::CONNECT),
        (Rights::CONTROL, LandlockRights::CONTROL),
    ] {
        if rights.contains(right) {
            rule.rights = rule.rights | in_the_plan;
        }
    }
    rule
}

/// Gives the handler's variables as `NAME=value`. A secret that only the proxy may see is not read.
fn environment(view: &View, enforcement: &Enforcement, launch: &LaunchFacts) -> Result<Vec<CString>> {
    let policy = &view.policy;
    let mut environment = enforcement.environment(view);
    let held_secrets = policy.secrets.iter().filter(|name| !policy.sandbox.secret_hosts.contains_key(*name));
    environment.extend(view.secrets.read(held_secrets)?);
    if let Some(id) = &launch.call_id {
        environment.insert(CALL_ID_VARIABLE.into(), id.into());
    } else if matches!(launch.mode, StartMode::Unloaded { .. }) {
        // It is added when the step comes, and must not lose to one of the policy's.
        environment.remove(CALL_ID_VARIABLE);
    }
    if launch.has_terminal {
        environment.entry("TERM".into()).or_insert("xterm-256color".into());
    }
    let assignment = |(name, value): (String, OsString)| c_string([name.into(), value].join("=".as_ref()));
    Ok(environment.into_iter().map(assignment).collect())
}

/// Gives the inode of the supervisor's network namespace.
fn own_network() -> Result<u64> {
    let stat = std::fs::metadata("/proc/thread-self/ns/net").map_err(Problem::exhausted)?;
    Ok(stat.ino())
}

fn limits(view: &View, enforcement: &Enforcement, launch: &LaunchFacts) -> PlanLimits {
    let bounds = launch.mode.bounds(view);
    let samples_memory = !launch.has_cgroup;
    // Outside a user namespace, `RLIMIT_NPROC` counts all of the account's tasks.
    let shares_the_rlimit = enforcement.is_without_namespaces();
    let samples_tasks = !launch.has_cgroup && (shares_the_rlimit || is_exempt_from_task_rlimit());
    let scratch =
        if enforcement.is_without_namespaces() { parent(enforcement.scratch()) } else { enforcement.scratch() };
    PlanLimits {
        sampled_memory_bytes: samples_memory.then_some(bounds.memory_bytes),
        sampled_tasks: samples_tasks.then_some(bounds.tasks),
        cpu_ms: bounds.cpu_ms,
        tasks: (!shares_the_rlimit).then_some(bounds.tasks + 1),
        file_bytes: Some(bounds.file_bytes),
        scratch: c_string(scratch),
        // A handler may widen its own affinity, so this counts every core.
        cores: sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as u32,
    }
}

/// Whether `RLIMIT_NPROC` does not bind this account. The kernel exempts the host's root, under whatever id a user
/// namespace shows it. That user owns `/proc`.
fn is_exempt_from_task_rlimit() -> bool {
    std::fs::metadata("/proc/sys/kernel").map_or(true, |stat| stat.uid() == getuid().as_raw())
}
