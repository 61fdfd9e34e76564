//! `touba call` and `touba exec`.

use std::sync::Arc;

use touba_base::Refusal;
use touba_engine::{CallOptions, CallOutcome, Engine, Error, ExecOutcome, Failure, FailureCode, Output, Part};
use touba_policies::{Bounds, Request, Resolved, Target};

use crate::args::{Call, Exec, Format};
use crate::diagnostics::Diagnostics;
use crate::units::{show_size, show_time};
use crate::{block_on, explain, input, print, signals, status};

pub fn resolve(request: &Request, explains: bool) -> Result<(Engine, Arc<Resolved>), Refusal> {
    let engine = Engine::new()?.observed_by(explains.then(|| explain::observer(request.base.clone())));
    let resolved = engine.resolve(request)?;
    // `policy show` lists them among its notes.
    if !request.is_dry {
        resolved.warnings.iter().for_each(|warning| print::note(warning));
    }
    Ok((engine, resolved))
}

pub fn call(args: Call) -> u8 {
    let Some(target) = args.target() else {
        print::note("name a handler: `touba call FILE[:FUNCTION]`, or `touba call -- PROGRAM ARGS…`");
        return status::USAGE;
    };
    let (outcome, bounds) = match attempt_call(&args, target) {
        Ok(Some((outcome, bounds))) => (outcome, Some(bounds)),
        Ok(None) => return status::USAGE,
        Err(refusal) => (Error::Refused(refusal).into(), None),
    };
    let status = match &outcome.error {
        None => status::DONE,
        Some(Error::Refused(_)) => status::REFUSED,
        Some(Error::Failed(failure)) if failure.code == FailureCode::Timeout => status::TIMED_OUT,
        Some(Error::Failed(_)) => status::FAILED,
    };
    if args.output != Some(Format::Json) {
        outcome.set_aside.iter().for_each(|aside| print::note(&aside.to_string()));
    }
    let advice = |failure| bounds.and_then(|bounds| advice(failure, &bounds));
    match (args.output, &outcome.error) {
        (Some(Format::Text), None) => {
            return print::result(outcome.value.as_ref().map_or("", |value| value.get()), status);
        }
        (Some(Format::Text), Some(Error::Refused(refusal))) => print::refusal(refusal),
        (Some(Format::Text), Some(Error::Failed(failure))) => print::note(&describe(failure, advice(failure))),
        (None, Some(Error::Failed(failure))) => {
            advice(failure).inspect(|advice| print::note(advice));
            return print::json(&outcome, status);
        }
        _ => return print::json(&outcome, status),
    }
    status
}

/// `None` after a usage error.
fn attempt_call(args: &Call, target: Target) -> Result<Option<(CallOutcome, Bounds)>, Refusal> {
    let mut request = args.policy.request(target)?;
    let input = match input::read("--input", args.input.as_deref(), Bounds::of(&request.policy).payload_bytes) {
        Ok(input) => Some(input),
        Err(input::Error::TooLarge) => None,
        Err(input::Error::Unusable(message)) => {
            print::note(&message);
            return Ok(None);
        }
    };
    let diagnostics = args.handler_diagnostics.as_deref().map(Diagnostics::open).transpose()?;
    request.protected.extend(args.handler_diagnostics.clone());
    let (engine, resolved) = resolve(&request, args.explain)?;

    let outcome = match input {
        Some(input) => {
            let options = CallOptions { show_stderr: args.show_stderr };
            block_on(async {
                Ok::<_, Refusal>(
                    engine.call(&resolved, &input, options, Part::Alone, &mut signals::cancelling()?).await,
                )
            })??
        }
        None => CallOutcome::unstarted(FailureCode::PayloadTooLarge),
    };
    diagnostics.iter().for_each(|diagnostics| diagnostics.record(&outcome));
    Ok(Some((outcome, resolved.bounds)))
}

pub fn exec(args: Exec) -> u8 {
    let output = if args.output == Format::Json { Output::Captured } else { Output::Streamed };
    let attempt = || -> Result<_, Refusal> {
        let (engine, resolved) = resolve(&args.policy.request(Target::Program(args.program.clone()))?, args.explain)?;
        block_on(async {
            Ok((engine.exec(&resolved, output, &mut signals::forwarding()?).await, Some(resolved.bounds)))
        })?
    };
    let (outcome, bounds) = attempt().unwrap_or_else(|refusal| (refusal.into(), None));
    let status = exec_status(&outcome);
    if output == Output::Captured {
        return print::json(&outcome, status);
    }
    outcome.set_aside.iter().for_each(|aside| print::note(&aside.to_string()));
    match &outcome.error {
        Some(Error::Refused(refusal)) => print::refusal(refusal),
        // A command's own failure is its own to explain.
        Some(Error::Failed(failure)) => {
            if let Some(advice) = bounds.and_then(|bounds| advice(failure, &bounds)) {
                print::note(&describe(failure, Some(advice)));
            }
        }
        None => {}
    }
    match outcome.undelivered {
        Some(errno) => {
            print::note(&format!("cannot write the command's output: {}", errno.desc().to_lowercase()));
            status.max(status::FAILED)
        }
        None => status,
    }
}

fn exec_status(outcome: &ExecOutcome) -> u8 {
    match (&outcome.error, outcome.exit_code, outcome.signal) {
        (None, ..) => status::DONE,
        (Some(Error::Refused(refusal)), ..) if refusal.program_missing => status::NOT_FOUND,
        (Some(Error::Refused(_)), ..) => status::REFUSED,
        (Some(Error::Failed(failure)), ..) if failure.code == FailureCode::Timeout => status::TIMED_OUT,
        (_, _, Some(signal)) => status::SIGNALLED + signal as u8,
        // A command that exits with 0 when it is told to end has still not done its work.
        (_, Some(code), _) => (code as u8).max(status::FAILED),
        (_, None, None) => status::SIGNALLED + libc::SIGKILL as u8,
    }
}

pub fn describe(failure: &Failure, advice: Option<String>) -> String {
    let mut text = failure.code.to_string();
    text.extend(failure.class.or(failure.reported.as_deref()).map(|class| format!(": {class}")));
    if let Some(position) = &failure.position {
        text += &format!(" at {}:{}", position.file, position.line);
        text.extend(position.column.map(|column| format!(":{column}")));
    }
    text.extend(advice.map(|advice| format!(": {advice}")));
    text
}

/// What to type next, where the cause lies in the policy or the sandbox.
fn advice(failure: &Failure, bounds: &Bounds) -> Option<String> {
    let payload = || show_size(bounds.payload_bytes);
    Some(match (failure.code, failure.class) {
        (FailureCode::Timeout, _) => {
            format!("stopped after {}. --timeout allows more.", show_time(bounds.timeout.as_millis() as u64))
        }
        (FailureCode::PayloadTooLarge, _) => format!("the input is over {}. --max-payload allows more.", payload()),
        (FailureCode::OutputTooLarge, _) => format!("the result is over {}. --max-payload allows more.", payload()),
        (FailureCode::MemoryExceeded, _) => {
            format!("stopped at {} of memory. --max-memory allows more.", show_size(bounds.memory_bytes))
        }
        (FailureCode::CpuExceeded, _) => {
            format!("stopped after {} of CPU time. --max-cpu allows more.", show_time(bounds.cpu_ms?))
        }
        (FailureCode::TasksExceeded, _) => {
            format!("stopped at {} processes and threads. --max-tasks allows more.", bounds.tasks)
        }
        (_, Some("SIGXFSZ")) => format!("a file reached {}. --max-file allows more.", show_size(bounds.file_bytes)),
        (FailureCode::Lost, _) => "the sandbox was killed from outside while the handler ran.".into(),
        (_, Some("FunctionNotFound")) => "the file has no such function. Name one as FILE:FUNCTION.".into(),
        (_, Some("ModuleNotFoundError")) => {
            "only the handler's own file is visible. --code and --package add more, and --explain says which.".into()
        }
        _ => return None,
    })
}
