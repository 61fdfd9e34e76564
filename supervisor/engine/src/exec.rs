//! Runs a command whose output is the point.

use std::io::{self, IsTerminal, stderr, stdout};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use nix::sys::stat::fstat;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};
use touba_base::{Problem, Redactor, Result};
use touba_protocol::{Identity, ProcessStatus};

use crate::relay::{Delivery, Relays};
use crate::sandbox::{Conclusion, HandlerIo};
use crate::terminal::Terminal;
use crate::{
    Confinement, Engine, ExecOutcome, Failure, Interrupt, Interrupts, OutcomeError, Recorder, SandboxSpec, Usage,
    capture,
};

/// Where a command's output goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    /// It goes into the outcome.
    Captured,
    /// It goes to the supervisor's stdout and stderr as it comes.
    Streamed,
}

/// What a command reads.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// It reads a copy of the supervisor's stdin.
    Supervisors,
    Bytes(&'a [u8]),
}

impl Engine {
    /// Runs a command on the supervisor's input. When this returns, none of its processes exists.
    pub async fn exec(&self, spec: &Arc<SandboxSpec>, output: Output, interrupts: &mut Interrupts) -> ExecOutcome {
        let recorder = match Recorder::begin(spec, interrupts).await {
            Ok(recorder) => recorder,
            Err(error) => return error.into(),
        };
        let outcome = match output {
            Output::Captured => self.exec_recorded(&recorder, spec, Input::Supervisors, interrupts).await,
            Output::Streamed => recorder.engine(self).exec_streamed(spec, interrupts).await,
        };
        ExecOutcome { changes: recorder.end().await, ..outcome.unwrap_or_else(ExecOutcome::from) }
    }

    /// Runs a command, and puts its output into the outcome. A refusal means that it never ran.
    pub async fn exec_captured(
        &self,
        spec: &Arc<SandboxSpec>,
        input: Input<'_>,
        interrupts: &mut Interrupts,
    ) -> Result<ExecOutcome> {
        let recorder = match Recorder::begin(spec, interrupts).await {
            Ok(recorder) => recorder,
            Err(OutcomeError::Refused(refusal)) => return Err(refusal),
            Err(cancelled) => return Ok(cancelled.into()),
        };
        let outcome = self.exec_recorded(&recorder, spec, input, interrupts).await;
        Ok(ExecOutcome { changes: recorder.end().await, ..outcome? })
    }

    /// Does as [`Self::exec_captured`], for a caller that has more to clear up before it ends the recording.
    pub async fn exec_recorded(
        &self,
        recorder: &Recorder,
        spec: &Arc<SandboxSpec>,
        input: Input<'_>,
        interrupts: &mut Interrupts,
    ) -> Result<ExecOutcome> {
        let (engine, began) = (recorder.engine(self), Instant::now());
        let redactor = spec.view.redactor()?;
        let mut relays = Relays::new(Redactor::default()).map_err(Problem::exhausted)?;
        let (commands_input, input_pipe) = io::pipe().map_err(Problem::exhausted)?;
        let feed = match input {
            Input::Supervisors => {
                relays.input(input_pipe.into(), None).map_err(Problem::exhausted)?;
                capture::feed(None, &[])
            }
            Input::Bytes(bytes) => {
                let input_pipe = pipe::Sender::from_owned_fd(input_pipe.into()).map_err(Problem::exhausted)?;
                capture::feed(Some(input_pipe), bytes)
            }
        };
        let (output_pipe, commands_output) = capture::output_pipe().map_err(Problem::exhausted)?;
        let (error_pipe, commands_errors) = capture::output_pipe().map_err(Problem::exhausted)?;
        let io = HandlerIo {
            descriptors: vec![(0, commands_input.into()), (1, commands_output), (2, commands_errors)],
            is_a_command: true,
            copies: relays.take_copies(),
            ..HandlerIo::default()
        };

        let (gone, is_gone) = watch::channel(false);
        let run = async {
            let conclusion = tokio::select! {
                conclusion = engine.run(spec, io, interrupts) => conclusion,
                never = feed => match never {},
            };
            gone.send_replace(true);
            conclusion
        };
        let limit = spec.view.bounds.output_bytes;
        let (conclusion, output, errors) = tokio::join!(
            run,
            capture::text(output_pipe, is_gone.clone(), limit, redactor.clone()),
            capture::text(error_pipe, is_gone, limit, redactor),
        );
        Ok(ExecOutcome {
            stdout: output.text,
            stderr: errors.text,
            stdout_truncated: output.is_cut,
            stderr_truncated: errors.is_cut,
            ..outcome(spec, conclusion, began)?
        })
    }

    async fn exec_streamed(&self, spec: &Arc<SandboxSpec>, interrupts: &mut Interrupts) -> Result<ExecOutcome> {
        let began = Instant::now();
        let mut relays = Relays::new(spec.view.redactor()?).map_err(Problem::exhausted)?;
        let limit = spec.view.policy.sandbox.limits.max_output_bytes;
        let (io, terminal) = connect_to_own_stdio(&mut relays, limit).map_err(Problem::exhausted)?;

        // A private terminal tells the command of a new size by itself. Every other interrupt goes to the sandbox.
        let (to_sandbox, mut sandboxes_interrupts) = mpsc::unbounded_channel();
        let forward = async {
            while let Some(interrupt) = interrupts.recv().await {
                if is_resize(interrupt)
                    && let Some(terminal) = &terminal
                {
                    terminal.follow_size();
                } else {
                    let _ = to_sandbox.send(interrupt);
                }
            }
            std::future::pending().await
        };
        let conclusion = tokio::select! {
            conclusion = self.run(spec, io, &mut sandboxes_interrupts) => conclusion,
            never = forward => never,
        };
        let outcome = outcome(spec, conclusion, began);

        let deliveries = finish_unless_interrupted(relays, interrupts).await;
        let is_cut = |index: usize| deliveries.get(index).is_some_and(|delivery| delivery.is_cut);
        let undelivered = deliveries.iter().find_map(|delivery| delivery.error);
        Ok(ExecOutcome { stdout_truncated: is_cut(0), stderr_truncated: is_cut(1), undelivered, ..outcome? })
    }
}

fn is_resize(interrupt: Interrupt) -> bool {
    matches!(interrupt, Interrupt::Signal(libc::SIGWINCH))
}

/// Waits for the output to be taken. A reader that has stopped reading must not make the supervisor deaf to signals.
async fn finish_unless_interrupted(relays: Relays, interrupts: &mut Interrupts) -> Vec<Delivery> {
    let mut finish = std::pin::pin!(relays.finish());
    loop {
        tokio::select! {
            biased;
            deliveries = &mut finish => return deliveries,
            Some(interrupt) = interrupts.recv() => if !is_resize(interrupt) {
                return Vec::new();
            },
        }
    }
}

/// Makes a command's stdio, and has `relays` copy between that and the supervisor's own.
fn connect_to_own_stdio(relays: &mut Relays, limit: Option<u64>) -> io::Result<(HandlerIo, Option<Terminal>)> {
    let (terminal, input, output): (_, OwnedFd, OwnedFd) = if Terminal::is_wanted() {
        let (terminal, inner) = Terminal::open()?;
        relays.input(terminal.outer.try_clone()?, Some(terminal.suspender()))?;
        relays.output(terminal.outer.try_clone()?, stdout(), limit)?;
        (Some(terminal), inner.try_clone()?, inner)
    } else {
        let (input, input_pipe) = io::pipe()?;
        let (output_pipe, output) = io::pipe()?;
        relays.input(input_pipe.into(), None)?;
        relays.output(output_pipe.into(), stdout(), limit)?;
        (None, input.into(), output.into())
    };
    // When both streams go to one place, one pipe keeps them in order.
    let identity = |file: BorrowedFd| fstat(file).ok().as_ref().map(Identity::from);
    let is_one_file = identity(stdout().as_fd()) == identity(stderr().as_fd());
    let is_one_terminal = terminal.is_some() && stderr().is_terminal();
    let errors = if is_one_file || is_one_terminal {
        output.try_clone()?
    } else {
        let (error_pipe, errors) = io::pipe()?;
        relays.output(error_pipe.into(), stderr(), limit)?;
        errors.into()
    };
    let io = HandlerIo {
        descriptors: vec![(0, input), (1, output), (2, errors)],
        has_terminal: terminal.is_some(),
        is_a_command: true,
        copies: relays.take_copies(),
        call_id: None,
    };
    Ok((io, terminal))
}

/// Makes the outcome of a command that began at this instant, but for its output.
fn outcome(spec: &SandboxSpec, conclusion: Conclusion, began: Instant) -> Result<ExecOutcome> {
    let summary = conclusion.summary?;
    let failure = Failure::of(summary.as_ref());
    let (exit_code, signal) = match summary.map(|summary| summary.status) {
        Some(ProcessStatus::Exited(code)) => (Some(code), None),
        Some(ProcessStatus::Signalled(number)) => (None, Some(number)),
        None => (None, None),
    };
    Ok(ExecOutcome {
        ok: failure.is_none(),
        exit_code,
        signal,
        error: failure.map(OutcomeError::Failed),
        duration_ms: Some(began.elapsed().as_millis() as u64),
        usage: Some(Usage::of(summary.as_ref())),
        confinement: Some(Confinement::of(spec)),
        set_aside: conclusion.set_aside,
        network_problems: conclusion.network_problems,
        ..ExecOutcome::default()
    })
}
