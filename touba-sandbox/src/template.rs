//! Fork mode: one loaded process, which is stopped except while it forks the handler of the next call.
//!
//! The template is used again only after a call that ended by itself, left no process, sent nothing over its own
//! loopback, and whose scratch files could be cleared. After any other, the sandbox ends as it does for a single call.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use touba_protocol::{Command, Ending, Plan, Report, Waiter, channel};

use crate::gate::Gate;
use crate::scratch::Snapshot;
use crate::watch::Watch;
use crate::{meter, pipe};

/// The template forks twice, so that the handler is the launcher's own child.
const FORKS_A_CALL: u8 = 2;

/// Gives the ending that is still to be reported, with the pipe on which its call described a failure.
pub fn serve(plan: &Plan, watch: &mut Watch, control: &OwnedFd, link: &OwnedFd) -> (Ending, Option<OwnedFd>) {
    let mut fault_pipe = None;
    let Err(ending) = each_call(plan, watch, control, link, &mut fault_pipe);
    (ending, fault_pipe)
}

fn each_call(
    plan: &Plan,
    watch: &mut Watch,
    control: &OwnedFd,
    link: &OwnedFd,
    fault_pipe: &mut Option<OwnedFd>,
) -> Result<Infallible, Ending> {
    let template = watch.handler;
    if plan.waits == Some(Waiter::Template { is_gated: true }) {
        watch.gate = Some(Gate::receive(link).ok_or(Ending::Discarded)?);
    }
    watch.until_stopped()?;
    let scratch = Snapshot::take(&plan.limits.scratch).ok_or(Ending::Discarded)?;
    // A closed connection keeps its port for a minute, for the next call to find. These counters show any packet.
    let traffic = || plan.foreign_network.map(|_| std::fs::read("/proc/net/dev").ok());
    let traffic_at_first = traffic();
    watch.report_waiting()?;
    loop {
        let (Command::Fork, descriptors) = watch.next_command()? else { return Err(Ending::Discarded) };
        *fault_pipe = Some(hand_over(link, descriptors).map_err(|_| Ending::Discarded)?);
        let fork = fork_once(watch, template)?;
        watch.follow(fork, Some(template));

        let ending = watch.call();
        if ending != Ending::Handler || watch.has_leftovers() {
            return Err(ending);
        }
        let summary = watch.summary(ending, fault_pipe.take());
        watch.follow(template, None);
        channel::send(control, &Report::Finished(summary), &[]).map_err(|_| Ending::Discarded)?;
        if traffic_at_first == Some(None) || traffic() != traffic_at_first || scratch.restore().is_none() {
            return Err(Ending::Discarded);
        }
    }
}

/// Queues the next handler's descriptors, and gives the other end of its fault pipe.
fn hand_over(link: &OwnedFd, descriptors: Vec<OwnedFd>) -> nix::Result<OwnedFd> {
    let (reader, writer) = pipe()?;
    // A template that does not take them must not block the launcher.
    nix::fcntl::fcntl(link, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK))?;
    channel::send(link, &Command::Fork, &descriptors.iter().chain([&writer]).map(AsFd::as_fd).collect::<Vec<_>>())?;
    Ok(reader)
}

fn fork_once(watch: &mut Watch, template: Pid) -> Result<Pid, Ending> {
    watch.gate.iter_mut().for_each(|gate| gate.forks_left = FORKS_A_CALL);
    kill(template, Signal::SIGCONT).map_err(|_| Ending::Discarded)?;
    watch.until_stopped()?;
    watch.gate.iter_mut().for_each(|gate| gate.forks_left = 0);
    meter::processes().map(|id| Pid::from_raw(id as i32)).find(|id| *id != template).ok_or(Ending::Discarded)
}
