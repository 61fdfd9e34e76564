//! Runs a binding as trusted host code, which only an operator's flag allows. It has a deadline and nothing else.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Instant;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::value::RawValue;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::watch;
use touba_base::{Problem, Result};
use touba_mechanisms::CALL_ID_VARIABLE;
use touba_protocol::{Ending, ProcessStatus, Summary};
use touba_resolve::View;
use touba_resolve::runners::{BINDING_VARIABLE, FAULT_DESCRIPTOR, INPUT_DESCRIPTOR, RESULT_DESCRIPTOR};

use super::answer::Exchange;
use super::request::{PartInRun, is_too_large};
use super::{answer, request};
use crate::sandbox::Conclusion;
use crate::{
    CallOutcome, FailureCode, Interrupts, OutcomeError, SandboxSpec, apparmor, capture, open_files, sys, within,
};

/// Calls a handler with no sandbox. It gets the supervisor's environment, but for the variables in `withheld`.
pub async fn call_trusted(
    spec: &Arc<SandboxSpec>,
    input: &RawValue,
    part: PartInRun<'_>,
    withheld: &[&String],
    interrupts: &mut Interrupts,
) -> CallOutcome {
    let view = &spec.view;
    if is_too_large(input, view) {
        return CallOutcome::unstarted(FailureCode::PayloadTooLarge);
    }
    let began = Instant::now();
    match exchange(view, input, part, withheld, interrupts).await {
        Ok(exchange) => exchange.into_outcome(spec, began).await,
        Err(refusal) => OutcomeError::Refused(refusal).into(),
    }
}

async fn exchange(
    view: &View,
    input: &RawValue,
    part: PartInRun<'_>,
    withheld: &[&String],
    interrupts: &mut Interrupts,
) -> Result<Exchange> {
    open_files::check()?;
    let redactor = view.redactor()?;
    let runners = tempfile::tempdir().map_err(Problem::exhausted)?;
    let mut command = command(view, runners.path()).map_err(Problem::exhausted)?;
    command.env_remove(BINDING_VARIABLE);
    for name in withheld {
        command.env_remove(name);
    }
    if let PartInRun::Step { id, .. } = part {
        command.env(CALL_ID_VARIABLE, id);
    }
    let request = request::write(view, input, &part).map_err(Problem::exhausted)?;
    let (output, summary) = run(command, view, &request, interrupts).await.map_err(Problem::exhausted)?;
    Ok(Exchange {
        output,
        conclusion: Conclusion { summary: Ok(Some(summary)), set_aside: Vec::new(), network_problems: Vec::new() },
        redactor,
    })
}

/// Makes the handler's command, in a process group of its own and with no stdio.
fn command(view: &View, runners: &Path) -> io::Result<Command> {
    let arguments = arguments(view, runners)?;
    let program = view.program.as_ref().ok_or(io::ErrorKind::NotFound)?;
    // The profile lets one program keep the right to user namespaces if Touba starts it, and a binding could name that.
    let mut command = if apparmor::in_force::is_in_force() {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"exec "$0" "$@""#]).arg(program);
        shell
    } else {
        Command::new(program)
    };
    command.args(arguments).envs(&view.policy.sandbox.env).current_dir(&view.directory).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

/// Gives the handler's arguments on the host. A function's runner exists only in a sandbox, so it is written to the
/// directory `runners`, with the files that it reads.
fn arguments(view: &View, runners: &Path) -> io::Result<Vec<OsString>> {
    let words = view.arguments.iter().skip(1);
    if !view.is_function {
        return Ok(words.cloned().collect());
    }
    let mut arguments = Vec::new();
    for word in words {
        // On the host, Python may use its installed packages.
        if word == "-S" {
            continue;
        }
        let path = Path::new(word);
        let (Some(_), Some(name)) = (view.provided(path), path.file_name()) else {
            arguments.push(word.clone());
            continue;
        };
        for (part, text) in view.provided_beside(path) {
            fs::write(runners.join(part), text)?;
        }
        arguments.push(runners.join(name).into());
    }
    Ok(arguments)
}

/// Runs the command on a request, and gives its answer and how it ended.
async fn run(
    mut command: Command,
    view: &View,
    request: &str,
    interrupts: &mut Interrupts,
) -> io::Result<(Vec<u8>, Summary)> {
    let (handlers_request, request_pipe) = io::pipe()?;
    let (answer_pipe, handlers_answer) = capture::output_pipe()?;
    if view.is_function {
        let descriptors = vec![
            (INPUT_DESCRIPTOR, handlers_request.into()),
            (RESULT_DESCRIPTOR, handlers_answer),
            (FAULT_DESCRIPTOR, File::options().write(true).open("/dev/null")?.into()),
        ];
        sys::pass_as(&mut command, descriptors)?;
    } else {
        command.stdin(handlers_request).stdout(handlers_answer);
    }
    let request_pipe = pipe::Sender::from_owned_fd(request_pipe.into())?;
    let mut child = command.spawn()?;
    // The command holds the handler's ends of the pipes.
    drop(command);
    let group = child.id().map(|id| Pid::from_raw(id as i32));

    let (gone, is_gone) = watch::channel(false);
    let follow = async {
        let ending = tokio::select! {
            biased;
            never = capture::feed(Some(request_pipe), request.as_bytes()) => match never {},
            exit = within(view.bounds.timeout, child.wait()) => match exit {
                Some(_) => Ending::Handler,
                None => Ending::Deadline,
            },
            Some(_) = interrupts.recv() => Ending::Cancelled,
        };
        if ending != Ending::Handler
            && let Some(group) = group
        {
            // It has not been reaped, so the id is still its own.
            let _ = killpg(group, Signal::SIGKILL);
        }
        let exit = child.wait().await;
        gone.send_replace(true);
        (ending, exit)
    };
    let limit = answer::limit(view);
    let mut output = Vec::new();
    let collect = capture::drain(&answer_pipe, is_gone, |bytes| answer::append(&mut output, bytes, limit));
    let ((ending, exit), ()) = tokio::join!(follow, collect);
    let exit = exit?;
    let status = match exit.code() {
        Some(code) => ProcessStatus::Exited(code),
        None => ProcessStatus::Signalled(exit.signal().unwrap_or(0)),
    };
    Ok((output, Summary { ending, status, fault: None, cpu_ms: 0, peak_memory_bytes: 0 }))
}
