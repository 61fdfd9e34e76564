//! `touba call`, `touba exec` and `touba agent`.

use std::io::{IsTerminal, stderr};
use std::path::Path;
use std::sync::Arc;

use touba_base::Problem;
use touba_engine::{
    CallOptions, CallOutcome, Engine, ExecOutcome, Failure, FailureCode, OutcomeError, Output, PartInRun, SandboxSpec,
};
use touba_policies::Bounds;
use touba_resolve::{CodingAgent, Request, Target};

use crate::args::{AgentArgs, CallArgs, ExecArgs};
use crate::ask::{self, Operator, TerminalUse};
use crate::diagnostics::Diagnostics;
use crate::explain::Explanation;
use crate::input::{self, InputError};
use crate::print::{self, Format, UsageError};
use crate::process::block_on;
use crate::{changes, signals, status};
use touba_base::units::{show_size, show_time};

/// Why `touba call` has no outcome from the engine.
enum NotCalled {
    Usage(UsageError),
    Refused(Problem),
}

impl From<Problem> for NotCalled {
    fn from(refusal: Problem) -> Self {
        Self::Refused(refusal)
    }
}

/// Resolves a request on this host, and prints its warnings.
fn resolve(
    request: &Request,
    explanation: Option<&Explanation>,
    operator: Option<&Operator>,
) -> Result<(Engine, Arc<SandboxSpec>), Problem> {
    let engine = Engine::new()?.observed_by(explanation.map(Explanation::observer));
    let engine = engine.asking(operator.map(|operator| operator.0.clone()));
    let spec = engine.resolve(request)?;
    print::notes(&spec.view.warnings);
    Ok((engine, spec))
}

/// Gives the person who is asked about hosts, if that is wanted.
fn operator_of(request: &Request, is_wanted: bool, terminal: TerminalUse) -> Result<Option<Operator>, Problem> {
    let program = match &request.target {
        Target::Function { file, .. } => file.as_path(),
        Target::Program(words) => words.first().map_or("".as_ref(), Path::new),
        Target::Nothing => "".as_ref(),
    };
    let subject = || format!("{} in {}", program.file_name().unwrap_or_default().display(), request.base.display());
    is_wanted.then(|| Operator::new(subject(), terminal)).transpose()
}

pub fn call(args: CallArgs) -> u8 {
    let Some(target) = args.target() else {
        return print::usage("name a handler: `touba call FILE[:FUNCTION]`, or `touba call -- PROGRAM ARGS…`");
    };
    match attempt_call(&args, target) {
        Ok((outcome, bounds)) => print_call(&outcome, advice_on(outcome.error.as_ref(), &bounds), args.output),
        Err(NotCalled::Refused(refusal)) => print_call(&OutcomeError::Refused(refusal).into(), None, args.output),
        Err(NotCalled::Usage(error)) => error.report(),
    }
}

/// Makes the call. Returns its outcome, and the limits that it ran under.
fn attempt_call(args: &CallArgs, target: Target) -> Result<(CallOutcome, Bounds), NotCalled> {
    let mut request = args.policy.request(target)?;
    let argument = args.input.as_deref().unwrap_or("{}".as_ref());
    let input = match input::read("--input", argument, Bounds::of(&request.policy).payload_bytes) {
        Ok(input) => Some(input),
        // That is a failure of the call, and is reported only if the policy is not refused.
        Err(InputError::TooLarge) => None,
        Err(InputError::Unusable(message)) => return Err(NotCalled::Usage(UsageError(message))),
    };
    let diagnostics = args.handler_diagnostics.as_deref().map(Diagnostics::open).transpose()?;
    request.protected.extend(args.handler_diagnostics.clone());
    let explanation = args.explain.then(|| Explanation::new(request.base.clone()));
    let terminal = if args.show_stderr { TerminalUse::Output } else { TerminalUse::None };
    let operator = operator_of(&request, args.ask_hosts, terminal)?;
    let (engine, spec) = resolve(&request, explanation.as_ref(), operator.as_ref())?;

    let outcome = match input {
        Some(input) => block_on(async {
            let options = CallOptions { show_stderr: args.show_stderr, timeout: None };
            let mut interrupts = signals::cancelling()?;
            Ok::<_, Problem>(engine.call(&spec, &input, options, PartInRun::Alone, &mut interrupts).await)
        })??,
        None => CallOutcome::unstarted(FailureCode::PayloadTooLarge),
    };
    if let Some(diagnostics) = diagnostics {
        diagnostics.record(&outcome);
    }
    Ok((outcome, spec.view.bounds))
}

/// Prints a call's outcome, and returns the exit status. Without `--output` it is JSON, with notes for a person.
fn print_call(outcome: &CallOutcome, advice: Option<String>, format: Option<Format>) -> u8 {
    let status = match &outcome.error {
        None => status::DONE,
        Some(OutcomeError::Refused(_)) => status::REFUSED,
        Some(OutcomeError::Failed(failure)) if failure.code == FailureCode::Timeout => status::TIMED_OUT,
        Some(OutcomeError::Failed(_)) => status::FAILED,
    };
    if format == Some(Format::Json) {
        return print::json(outcome, status);
    }
    print::notes(&outcome.set_aside);
    if format.is_none() {
        print::notes(advice);
        return print::json(outcome, status);
    }
    print::notes(outcome.changes.as_ref().and_then(changes::remark_on));
    print::notes(outcome.network_problems.iter().map(ask::describe));
    match &outcome.error {
        None => print::result(outcome.value.as_ref().map_or("", |value| value.get()), status),
        Some(OutcomeError::Refused(refusal)) => print::problem(refusal, status),
        Some(OutcomeError::Failed(failure)) => {
            print_failure(failure, advice);
            status
        }
    }
}

/// Prints a failure for a person, after its traceback if it has one.
pub fn print_failure(failure: &Failure, advice: Option<String>) {
    print::notes(failure.detail.iter().flat_map(|detail| &detail.traceback).flat_map(|traceback| traceback.lines()));
    print::note(&describe(failure, advice));
}

pub fn exec(args: ExecArgs) -> u8 {
    print_exec(attempt_exec(&args), args.output)
}

pub fn agent(args: AgentArgs) -> u8 {
    print_exec(attempt_agent(&args), Format::Text)
}

/// Prints what there is to say of a command that has ended, and returns the exit status.
fn print_exec(attempt: Result<(ExecOutcome, Bounds), Problem>, format: Format) -> u8 {
    let (outcome, advice) = match attempt {
        Ok((outcome, bounds)) => {
            let advice = advice_on(outcome.error.as_ref(), &bounds);
            (outcome, advice)
        }
        Err(refusal) => (refusal.into(), None),
    };
    let status = exec_status(&outcome);
    if format == Format::Json {
        return print::json(&outcome, status);
    }
    print::notes(&outcome.set_aside);
    match &outcome.error {
        Some(OutcomeError::Refused(refusal)) => print::hinted(&refusal.to_string(), &refusal.hint),
        Some(OutcomeError::Failed(failure)) if advice.is_some() => print::note(&describe(failure, advice)),
        // A command's own failure is its own to explain.
        Some(OutcomeError::Failed(_)) | None => {}
    }
    if let Some(errno) = outcome.undelivered {
        print::note(&format!("cannot write the command's output: {}", errno.desc().to_lowercase()));
        return status.max(status::FAILED);
    }
    status
}

/// Runs the command. Returns its outcome, and the limits that it ran under.
fn attempt_exec(args: &ExecArgs) -> Result<(ExecOutcome, Bounds), Problem> {
    let request = args.policy.request(Target::Program(args.program.clone()))?;
    let explanation = args.explain.then(|| Explanation::new(request.base.clone()));
    let (output, terminal) = match args.output {
        Format::Json => (Output::Captured, TerminalUse::None),
        Format::Text => (Output::Streamed, TerminalUse::Output),
    };
    let operator = operator_of(&request, args.ask_hosts, terminal)?;
    let (engine, spec) = resolve(&request, explanation.as_ref(), operator.as_ref())?;
    run_command(&engine, &spec, output, explanation)
}

fn attempt_agent(args: &AgentArgs) -> Result<(ExecOutcome, Bounds), Problem> {
    let agent = CodingAgent::new(&args.name, &args.arguments, args.policy.request(Target::Nothing)?)?;
    let explanation = args.explain.then(|| Explanation::new(agent.request.base.clone()));
    let operator = operator_of(&agent.request, args.ask_hosts, TerminalUse::WholeScreen)?;
    let (engine, spec) = resolve(&agent.request, explanation.as_ref(), operator.as_ref())?;
    print::notes(&agent.warnings);
    if let Some(home) = &spec.view.state_directory {
        agent.furnish(home)?;
    }
    run_command(&engine, &spec, Output::Streamed, explanation)
}

fn run_command(
    engine: &Engine,
    spec: &Arc<SandboxSpec>,
    output: Output,
    explanation: Option<Explanation>,
) -> Result<(ExecOutcome, Bounds), Problem> {
    block_on(async {
        let outcome = engine.exec(spec, output, &mut signals::forwarding()?).await;
        // A script that reads the stderr of a command without hosts should not hear of each look for an update.
        let has_hosts = !spec.view.policy.hosts().is_empty();
        if output == Output::Streamed && explanation.is_none() && (has_hosts || !outcome.ok || stderr().is_terminal()) {
            print::notes(outcome.network_problems.iter().map(ask::describe));
        }
        if let (Some(explanation), Some(OutcomeError::Failed(_))) = (explanation, &outcome.error) {
            explanation.after_a_failure();
            if !spec.view.policy.sandbox.dev && !spec.view.policy.sandbox.write_paths.is_empty() {
                print::note("To build or test a project, one flag gives all that is usual: `--dev`.");
            }
        }
        // Under --dev, a script that reads stderr should find there only what the command wrote.
        let is_wanted = spec.view.policy.sandbox.undoable || stderr().is_terminal();
        if output == Output::Streamed && is_wanted {
            print::notes(outcome.changes.as_ref().and_then(changes::remark_on));
        }
        Ok((outcome, spec.view.bounds))
    })?
}

/// The status that a shell would give the command, where Touba has none of its own.
fn exec_status(outcome: &ExecOutcome) -> u8 {
    match (&outcome.error, outcome.exit_code, outcome.signal) {
        (None, ..) => status::DONE,
        (Some(OutcomeError::Refused(refusal)), ..) if refusal.program_missing => status::NOT_FOUND,
        (Some(OutcomeError::Refused(_)), ..) => status::REFUSED,
        (Some(OutcomeError::Failed(failure)), ..) if failure.code == FailureCode::Timeout => status::TIMED_OUT,
        (_, _, Some(signal)) => status::SIGNALLED + signal as u8,
        // A command that exits with 0 when it is told to end has still not done its work.
        (_, Some(code), _) => (code as u8).max(status::FAILED),
        (_, None, None) => status::SIGNALLED + libc::SIGKILL as u8,
    }
}

/// A failure on one line: its code, its class, its position and the advice.
pub fn describe(failure: &Failure, advice: Option<String>) -> String {
    let mut text = failure.code.to_string();
    if let Some(class) = failure.class.or(failure.reported.as_deref()) {
        text += &format!(": {class}");
    }
    if let Some(position) = &failure.position {
        text += &format!(" at {}:{}", position.file, position.line);
        if let Some(column) = position.column {
            text += &format!(":{column}");
        }
    }
    if let Some(detail) = &failure.detail {
        text += &format!(": {}: {}", detail.name, detail.message);
    }
    if let Some(advice) = advice {
        text += &format!(": {advice}");
    }
    text
}

/// What to type next, after a failure whose cause lies in the policy or the sandbox.
fn advice_on(error: Option<&OutcomeError>, bounds: &Bounds) -> Option<String> {
    let Some(OutcomeError::Failed(failure)) = error else { return None };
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
        (FailureCode::TempExceeded, _) => {
            format!("stopped at {} of scratch files. --max-temp allows more.", show_size(bounds.temp_bytes))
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
