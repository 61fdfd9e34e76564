//! Turns the forked child into the handler.

use std::convert::Infallible;
use std::ffi::{CStr, CString};
use std::fs::create_dir_all;
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;

use landlock::RulesetCreated;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, raise};
use nix::unistd::{Pid, chdir, execve, getppid, read, setsid};
use touba_protocol::refusal::{At, Result, require};
use touba_protocol::{DescriptorName, LATE_VARIABLE_BYTES, Plan, PlanLimits, Step, Waiter, channel};

use crate::descriptors::HandlerDescriptors;
use crate::scratch::path_of;
use crate::{rules, sys};

/// Confines this process step by step, and runs the plan's program in it. It returns only if a step fails.
pub fn become_handler(
    plan: &Plan,
    launcher: Pid,
    mut descriptors: HandlerDescriptors,
    broker_socket: Option<OwnedFd>,
    ruleset: RulesetCreated,
) -> Result<Infallible> {
    // `kill(0, …)` crosses pid namespaces, and bubblewrap's outer process is in the launcher's group.
    setsid().at(Step::Fork)?;
    // Until it has its filter, the supervisor would not know this process for an orphan of a launcher that was killed.
    set_pdeathsig(Signal::SIGKILL).at(Step::Fork)?;
    require(getppid() == launcher, Step::Fork)?;
    sys::reset_signals().at(Step::Fork)?;
    if let Some(terminal) = descriptors.terminal(plan) {
        sys::take_terminal(terminal).at(Step::Descriptors)?;
    }
    chdir(plan.directory.as_c_str()).at(Step::Directory)?;
    set_limits(&plan.limits).at(Step::Limits)?;
    rules::enforce(plan, ruleset)?;
    make_links(&plan.links);
    descriptors.place(plan).at(Step::Descriptors)?;
    // The broker gets the filter's listener, of which no copy stays here.
    let listener = sys::install_filter(&plan.filter, broker_socket.is_some()).at(Step::Seccomp)?;
    if let (Some(socket), Some(listener)) = (&broker_socket, listener) {
        channel::send(socket, &(), &[(DescriptorName::SeccompListener, listener.as_fd())]).at(Step::Seccomp)?;
    }
    if let Some(Waiter::Launcher | Waiter::LauncherForVariable(_)) = plan.waits {
        raise(Signal::SIGSTOP).at(Step::Execute)?;
    }
    let (mut environment, mut variable) = (plan.environment.clone(), [0; LATE_VARIABLE_BYTES]);
    if let Some(Waiter::LauncherForVariable(input)) = plan.waits {
        descriptors.get(input).map_or(Ok(0), |input| read(input, &mut variable)).at(Step::Execute)?;
        environment.extend(CStr::from_bytes_until_nul(&variable).map(CString::from));
    }
    let Some(program) = &plan.program else { sys::exit_now(0) };
    execve(program, &plan.arguments, &environment).at(Step::Execute)
}

fn set_limits(limits: &PlanLimits) -> nix::Result<()> {
    if let Some(tasks) = limits.tasks {
        lower(Resource::RLIMIT_NPROC, tasks)?;
    }
    if let Some(bytes) = limits.file_bytes {
        lower(Resource::RLIMIT_FSIZE, bytes)?;
    }
    // Where core dumps are piped to a program on the host, the kernel ignores every limit except 1.
    lower(Resource::RLIMIT_CORE, 1)?;
    // A real-time task could keep the launcher from its deadline.
    lower(Resource::RLIMIT_RTPRIO, 0)?;
    lower(Resource::RLIMIT_NICE, 0)
}

/// Sets both the soft and the hard limit, to no more than the hard limit is now.
fn lower(resource: Resource, limit: u64) -> nix::Result<()> {
    let (_, hard) = getrlimit(resource)?;
    let limit = limit.min(hard);
    setrlimit(resource, limit, limit)
}

/// Makes the plan's links, as far as it can. An earlier call may have put anything in their place, so this runs with no
/// more rights than the handler.
fn make_links(links: &[(CString, CString)]) {
    for (path, target) in links {
        let [path, target] = [path, target].map(|text| path_of(text));
        let lacks_directory = symlink(target, path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        if lacks_directory && create_dir_all(path.parent().unwrap_or(path)).is_ok() {
            let _ = symlink(target, path);
        }
    }
}
