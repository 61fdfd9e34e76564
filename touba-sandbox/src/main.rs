//! The launcher: pid 1 of a sandbox or, without namespaces, the subreaper of its processes. It only applies a sealed plan.
//!
//! It is single-threaded, holds no capability, and parses only the plan, the supervisor's commands, `/proc`
//! and the few bytes in which a runner describes a failure. When it exits, no other process is left.
//!
//! [`launch`] receives the plan, has [`verify`] check the sandbox, and forks. In the child, [`confine`] applies the
//! limits, Landlock and seccomp, and runs the handler. Meanwhile [`Life`] goes from state to state, with [`Watch`] to
//! reap and hold the deadline, and [`Meter`] to sample the other limits. All unsafe code is in [`sys`].

mod confine;
mod descriptors;
mod life;
mod meter;
mod procfs;
mod rules;
mod scratch;
mod sys;
mod verify;
mod watch;

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;

use nix::errno::Errno;
use nix::unistd::{getpid, read, write};
use touba_protocol::channel::{self, ReceiveError};
use touba_protocol::codec::{self, DecodeError};
use touba_protocol::refusal::{At, Result, refused};
use touba_protocol::{DescriptorName, LauncherCommand, LauncherReport, Plan, Step, Summary, Waiter, seal};

use crate::descriptors::{HandlerDescriptors, move_aside, pipe};
use crate::life::Life;
use crate::meter::Meter;
use crate::watch::Watch;

/// The exit status of a launcher, or of its child, that has refused.
const EXIT_REFUSED: u8 = 125;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_str()).collect();
    let control = match words[..] {
        [Some("--probe")] => return probe(),
        [Some("--control"), Some(number)] => number.parse().ok().and_then(sys::adopt_only),
        _ => None,
    };
    let Some(control) = control else {
        eprintln!("usage: touba-sandbox --probe\nThis is Touba's launcher. To confine a program, use `touba exec`.");
        return ExitCode::from(2);
    };
    let (report, status) = match launch(&control) {
        Ok(summary) => (LauncherReport::Finished(summary), ExitCode::SUCCESS),
        Err(refusal) => (LauncherReport::Refused(refusal), ExitCode::from(EXIT_REFUSED)),
    };
    // If the supervisor has gone, there is nobody to tell.
    let _ = channel::send(&control, &report, &[]);
    status
}

/// Confines a handler, and follows it to its end. When this returns, the launcher is alone in the sandbox.
fn launch(control: &OwnedFd) -> Result<Summary> {
    let (plan, mut descriptors, broker_socket) = receive_plan(control)?;
    verify::isolation(&plan)?;
    announce(control, &plan).at(Step::Receive)?;
    verify::mounts(&plan)?;
    let ruleset = rules::build(&plan, descriptors.terminal(&plan))?;

    let child_signals = watch::listen_for_children().at(Step::Fork)?;
    let (refusal_reader, mut refusal_writer) = pipe().at(Step::Fork)?;
    move_aside(&plan, &mut refusal_writer).at(Step::Descriptors)?;
    let is_template = plan.waits == Some(Waiter::Template);
    let (runner_link, runners_end) = if is_template { channel::pair() } else { pipe() }.at(Step::Fork)?;
    descriptors.add_fault_descriptor(&plan, runners_end);

    // Nothing runs for a supervisor that has died, or that could not take the pidfd by which it would end it.
    let Ok((LauncherCommand::Begin, mut received)) = channel::receive(control) else {
        return Err(refused(Step::Receive));
    };
    let _held_to_the_end = received.take_all(DescriptorName::Held);
    received.finish().at(Step::Receive)?;

    let (meter, launcher) = (Meter::new(&plan.limits, None), getpid());
    let Some(handler) = sys::fork().at(Step::Fork)? else {
        let Err(refusal) = confine::become_handler(&plan, launcher, descriptors, broker_socket, ruleset);
        let _ = write(refusal_writer, &codec::encode(&refusal));
        sys::exit_now(EXIT_REFUSED.into());
    };
    drop((descriptors, refusal_writer));
    let _pinned = rules::pin_process_files(handler);
    let watch = Watch::new(&plan, handler, control, &child_signals, meter);
    let summary = Life::run(&plan, watch, runner_link, broker_socket);
    if plan.without_namespaces {
        // The supervisor deals with what resists this, but it may have died.
        let _ = std::fs::remove_dir_all(scratch::path_of(&plan.limits.scratch));
    }

    // This pipe closed on exec, so only the launcher's own code can have written to it.
    let mut bytes = [0; 128];
    if let Ok(length @ 1..) = read(&refusal_reader, &mut bytes) {
        return Err(codec::decode(&bytes[..length]).unwrap_or(refused(Step::Execute)));
    }
    Ok(summary)
}

/// Gives the plan, the handler's descriptors and, exactly if the plan has a listener, the socket to the broker.
fn receive_plan(control: &OwnedFd) -> Result<(Plan, HandlerDescriptors, Option<OwnedFd>)> {
    let mut received = match channel::receive(control) {
        Ok((LauncherCommand::Launch, received)) => received,
        Err(ReceiveError::Decode(DecodeError::Version)) => return Err(refused(Step::PlanVersion)),
        _ => return Err(Errno::EPROTO).at(Step::Receive),
    };
    let plan = seal::open(received.take(DescriptorName::Plan).at(Step::Receive)?).map_err(refused)?;
    let mut broker_socket = None;
    if plan.has_listener {
        let socket = broker_socket.insert(received.take(DescriptorName::BrokerSocket).at(Step::Descriptors)?);
        move_aside(&plan, socket).at(Step::Descriptors)?;
    }
    let descriptors = HandlerDescriptors::from_message(&plan, received).at(Step::Descriptors)?;
    Ok((plan, descriptors, broker_socket))
}

/// Tells the supervisor that the launcher is in its namespaces, and hands out what can only be made inside them.
fn announce(control: &OwnedFd, plan: &Plan) -> nix::Result<()> {
    let mut made = vec![(DescriptorName::LauncherPidfd, sys::own_pidfd()?)];
    // Whoever lets go of a mount namespace last waits while it is taken apart. A pool does so after it has answered.
    if plan.waits.is_some()
        && let Ok(namespace) = File::open("/proc/self/ns/mnt")
    {
        made.push((DescriptorName::MountNamespace, namespace.into()));
    }
    if let Some(port) = plan.proxy_port {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).map_err(|_| Errno::last())?;
        made.push((DescriptorName::ProxyListener, listener.into()));
    }
    let attached: Vec<_> = made.iter().map(|(name, file)| (*name, file.as_fd())).collect();
    channel::send(control, &LauncherReport::Starting, &attached)
}

/// Prints whether this kernel's Landlock is new enough.
fn probe() -> ExitCode {
    let abi = touba_protocol::usable_landlock_abi().unwrap_or(0);
    let available = abi >= touba_protocol::MIN_LANDLOCK_ABI;
    println!(r#"{{"protocol":"touba-sandbox-probe-v1","landlock_abi":{abi},"available":{available}}}"#);
    ExitCode::from(if available { 0 } else { EXIT_REFUSED })
}
