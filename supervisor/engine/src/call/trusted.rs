//! Runs a binding as trusted host code, which only an operator's flag allows. It has a deadline and nothing else.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::value::RawValue;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::watch;
use touba_policies::{FAULT_DESCRIPTOR, INPUT_DESCRIPTOR, RESULT_DESCRIPTOR, Resolved};
use touba_protocol::{Ending, ProcessStatus, Summary};

use super::answer::{self, Exchange};
use super::request::{self, PartInRun, is_too_large};
use crate::plan::CALL_ID_VARIABLE;
use crate::sandbox::Conclusion;
use crate::{CallError, CallOutcome, FailureCode, Interrupts, Result};
use crate::{apparmor, capture, exhausted, open_files, sys, within};

/// Calls a handler with no sandbox. It gets the supervisor's environment, but for the variables in `withheld`.
pub async fn call_trusted(
    resolved: &Resolved,
    input: &RawValue,
    part: PartInRun<'_>,
    withheld: &[&String],
    interrupts: &mut Interrupts,
) -> CallOutcome {
    if is_too_large(input, resolved) {
        return CallOutcome::unstarted(FailureCode::PayloadTooLarge);
    }
    let began = Instant::now();
    match exchange(resolved, input, part, withheld, interrupts).await {
        Ok(exchange) => exchange.into_outcome(resolved, began),
        Err(refusal) => CallError::Refused(refusal).into(),
    }
}

async fn exchange(
    resolved: &Resolved,
    input: &RawValue,
    part: PartInRun<'_>,
    withheld: &[&String],
    interrupts: &mut Interrupts,
) -> Result<Exchange> {
    open_files::check()?;
    let redactor = resolved.redactor()?;
    let runners = tempfile::tempdir().map_err(exhausted)?;
    let mut command = command(resolved, runners.path()).map_err(exhausted)?;
    for name in withheld {
        command.env_remove(name);
    }
    if let PartInRun::Step { id, .. } = part {
        command.env(CALL_ID_VARIABLE, id);
    }
    let request = request::write(resolved, input, &part).map_err(exhausted)?;
    let (output, summary) = run(command, resolved, &request, interrupts).await.map_err(exhausted)?;
    Ok(Exchange { output, conclusion: Conclusion { summary: Ok(Some(summary)), set_aside: Vec::new() }, redactor })
}

/// Makes the handler's command, in a process group of its own and with no stdio.
fn command(resolved: &Resolved, runners: &Path) -> io::Result<Command> {
    let arguments = arguments(resolved, runners)?;
    let program = resolved.program.as_ref().ok_or(io::ErrorKind::NotFound)?;
    // The profile lets one program keep the right to user namespaces if Touba starts it, and a binding could name that.
    let mut command = if apparmor::is_in_force() {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"exec "$0" "$@""#]).arg(program);
        shell
    } else {
        Command::new(program)
    };
    command.args(arguments).envs(&resolved.policy.sandbox.env).current_dir(&resolved.directory).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

/// Gives the handler's arguments on the host. A function's runner exists only in a sandbox, so it is written to the
/// directory `runners`.
fn arguments(resolved: &Resolved, runners: &Path) -> io::Result<Vec<OsString>> {
    let words = resolved.arguments.iter().skip(1);
    if !resolved.is_function {
        return Ok(words.cloned().collect());
    }
    let mut arguments = Vec::new();
    for word in words {
        // On the host, Python may use its installed packages.
        if word == "-S" {
            continue;
        }
        let path = Path::new(word);
        if let (Some(text), Some(name)) = (resolved.provided(path), path.file_name()) {
            let runner = runners.join(name);
            fs::write(&runner, text)?;
            arguments.push(runner.into());
        } else {
            arguments.push(word.clone());
        }
    }
    Ok(arguments)
}

/// Runs the command on a request, and gives its answer and how it ended.
async fn run(
    mut command: Command,
    resolved: &Resolved,
    request: &str,
    interrupts: &mut Interrupts,
) -> io::Result<(Vec<u8>, Summary)> {
    let (handlers_request, request_pipe) = io::pipe()?;
    let (answer_pipe, handlers_answer) = capture::output_pipe()?;
    if resolved.is_function {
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
            exit = within(resolved.bounds.timeout, child.wait()) => match exit {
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
    let limit = answer::limit(resolved);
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
