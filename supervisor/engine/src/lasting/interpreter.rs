//! Runs cells in a sandbox's Python, which is started for the first and kept for the next.
//!
//! A cell that is out of time gets SIGINT, as from Ctrl-C. If that does not end it, the interpreter is killed, and the
//! next cell starts another.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};
use touba_base::RefusalCode;
use touba_frames::interpreter::{CellError, Done, MAX_RESULT_BYTES, Message, Reader, ToolCall, bundle};
use touba_frames::{Spawn, Wiring};

use super::cell::{CellRequest, CellResult, Event, Step, ToolReply};
use super::output::Output;
use super::{LastingResult, Process, Shared};
use crate::capture::Transcript;
use crate::timer::expired;
use crate::within;

/// How long Python may take to start, which is no part of a cell's time.
const TIME_TO_START: Duration = Duration::from_secs(60);
/// How long a cell may take to end, once it has been interrupted.
const TIME_TO_INTERRUPT: Duration = Duration::from_secs(3);
/// A bare `except:` swallows an interrupt, so it is sent again.
const BETWEEN_INTERRUPTS: Duration = Duration::from_millis(500);
/// The limit on the `repr` and on each part of an error, unless that on output is lower.
const MAX_TEXT_BYTES: u64 = 256 << 10;
/// Each rich result counts as this much at least, which bounds their number.
const LEAST_RESULT_BYTES: usize = 4096;

type Caller = mpsc::UnboundedSender<Event>;

pub(super) struct Interpreter {
    process: Arc<Process>,
    channel: mpsc::Receiver<Vec<u8>>,
    reader: Reader,
}

/// One cell, while it runs.
struct Run<'a> {
    shared: &'a Shared,
    request: &'a CellRequest,
    caller: &'a Caller,
    result: CellResult,
    result_bytes: usize,
    /// The number of the call of a tool that the caller has not answered, with the way by which it will.
    tool_call: Option<(u64, oneshot::Receiver<ToolReply>)>,
}

/// Runs one cell, and tells the caller of each step. The caller cancels it by no longer listening.
pub(super) async fn run_cell(shared: Arc<Shared>, request: CellRequest, caller: Caller) {
    let mut kept = tokio::select! {
        biased;
        () = caller.closed() => return,
        kept = shared.interpreter.lock() => kept,
    };
    let result =
        CellResult { restarted: shared.has_an_untold_restart.load(Ordering::Relaxed), ..CellResult::default() };
    let run = Run { shared: &shared, request: &request, caller: &caller, result, result_bytes: 0, tool_call: None };
    let mut last_step = run.in_interpreter(&shared, &mut kept).await;
    if let Ok(Step::Done(result, _)) = &mut last_step {
        result.network_problems = shared.take_network_problems();
    }
    if matches!(&last_step, Ok(Step::Done(result, _)) if result.restarted) {
        shared.has_an_untold_restart.store(true, Ordering::Relaxed);
    }
    let _ = caller.send(Event::Done(last_step));
}

impl Interpreter {
    fn start(shared: &Arc<Shared>) -> LastingResult<Self> {
        let Some(arguments) = shared.python.clone() else {
            let hint = "Install Python 3.8 or later, or name one as the sandbox's `interpreter`.";
            return Err(RefusalCode::ExecutionFailed
                .because("there is no python3 on PATH to run code in", hint)
                .into());
        };
        let command = Spawn { arguments, directory: None, variables: [].into(), wiring: Wiring::Channel };
        let (sender, channel) = mpsc::channel(1);
        let process = Process::start(shared, command, Vec::new(), None, Some(sender));
        Ok(Self { process, channel, reader: Reader::new(shared.bounds.payload_bytes as usize) })
    }

    /// Gives `None` once it has exited, or has said something that no interpreter says.
    async fn next_message(&mut self) -> Option<Message> {
        loop {
            if let Some(message) = self.reader.next_message().ok()? {
                return Some(message);
            }
            self.reader.push(&self.channel.recv().await?);
        }
    }

    async fn send(&self, line: String) -> Option<()> {
        self.process.write((line + "\n").into(), false).await.ok()
    }
}

impl Run<'_> {
    /// Runs the cell in the interpreter that has been kept, or in a new one. It leaves that in `kept` if it is sound.
    async fn in_interpreter(mut self, shared: &Arc<Shared>, kept: &mut Option<Interpreter>) -> LastingResult<Step> {
        // A thread of an earlier cell may have ended it since.
        self.result.restarted |= kept.take_if(|interpreter| interpreter.process.has_ended()).is_some();
        let (mut interpreter, is_ready) = match kept.take() {
            Some(interpreter) => (interpreter, true),
            None => {
                let mut interpreter = Interpreter::start(shared)?;
                let greeting = within(TIME_TO_START, interpreter.next_message()).await;
                (interpreter, matches!(greeting, Some(Some(Message::Ready))))
            }
        };
        let process = interpreter.process.clone();
        if self.request.streams {
            process.promise_to_read();
            let _ = self.caller.send(Event::Streaming(process.clone()));
        }

        let done = if is_ready { self.until_done(&mut interpreter).await } else { None };
        if let Some(done) = done {
            self.finish(done, &process);
            *kept = Some(interpreter);
        } else {
            drop(interpreter);
            self.finish_without_interpreter(&process).await?;
        }
        let last_output = process.with_output(Output::take_unread);
        process.forgo_reading();
        Ok(Step::Done(Box::new(self.result), last_output))
    }

    /// Gives `None` if the interpreter has failed, or the cell cannot be interrupted.
    async fn until_done(&mut self, interpreter: &mut Interpreter) -> Option<Done> {
        let (process, caller, timeout) = (interpreter.process.clone(), self.caller, self.request.timeout);
        let deadline = Instant::now() + timeout.unwrap_or(Duration::MAX).min(self.shared.bounds.timeout);
        let mut timed_out = false;
        let interrupt = async {
            tokio::select! {
                () = expired(deadline), if timeout.is_some() => timed_out = true,
                () = caller.closed() => {}
            }
            // It cannot end while its output waits for a reader.
            process.with_output(Output::stop_holding_back);
            let keep_interrupting = async {
                while process.signal(libc::SIGINT).await.is_ok() {
                    sleep(BETWEEN_INTERRUPTS).await;
                }
            };
            within(TIME_TO_INTERRUPT, keep_interrupting).await;
        };
        let done = tokio::select! {
            biased;
            done = self.converse(interpreter) => done,
            () = interrupt => None,
        };
        self.result.timed_out = timed_out;
        done
    }

    async fn converse(&mut self, interpreter: &mut Interpreter) -> Option<Done> {
        let CellRequest { code, tools, .. } = self.request;
        let limits = json!({
            "text": self.text_limit(),
            "results": MAX_RESULT_BYTES,
            "least_result": LEAST_RESULT_BYTES,
            "payload": self.shared.bounds.payload_bytes,
        });
        interpreter.send(json!({"code": code, "tools": tools, "limits": limits}).to_string()).await?;
        loop {
            // A flood of short messages must not keep the timers from running.
            tokio::task::coop::consume_budget().await;
            let (number, reply) = tokio::select! {
                answered = answer_to(&mut self.tool_call) => answered,
                message = interpreter.next_message() => match message? {
                    Message::Ready => return None,
                    Message::Done(done) => return Some(done),
                    Message::Display(forms) => {
                        self.add_result(forms);
                        continue;
                    }
                    Message::Call(call) => match self.pass_on(&call) {
                        Ok(()) => continue,
                        Err(refusal) => (call.number, refusal),
                    },
                },
            };
            let reply = serde_json::to_string(&self.within_the_limit(reply)).ok()?.replace(['\n', '\r'], " ");
            interpreter.send(format!(r#"{{"number":{number},"reply":{reply}}}"#)).await?;
        }
    }

    /// Passes a call of a tool on to the caller, or gives the error that the cell gets in its place.
    fn pass_on(&mut self, call: &ToolCall) -> Result<(), ToolReply> {
        if !self.request.tools.contains(&call.name) {
            return Err(tool_error("NameError", "this cell has no such tool"));
        }
        if call.size() as u64 > self.shared.bounds.payload_bytes {
            return Err(self.too_large("the arguments are"));
        }
        if !call.is_sound() {
            return Err(tool_error("ValueError", "the arguments are nested too deeply, or hold too large a number"));
        }
        if self.tool_call.is_some() {
            return Err(tool_error("RuntimeError", "an earlier call of a tool has not returned"));
        }
        let (reply, replied) = oneshot::channel();
        self.tool_call = Some((call.number, replied));
        let [args, kwargs] = [&call.args, &call.kwargs].map(|json| self.shared.redactor.value(json));
        let _ = self.caller.send(Event::ToolCall(Step::ToolCall { name: call.name.clone(), args, kwargs }, reply));
        Ok(())
    }

    fn within_the_limit(&self, reply: ToolReply) -> ToolReply {
        match reply {
            ToolReply::Value(value) if value.get().len() as u64 > self.shared.bounds.payload_bytes => {
                self.too_large("the tool's result is")
            }
            reply => reply,
        }
    }

    fn too_large(&self, subject: &str) -> ToolReply {
        tool_error("ValueError", &format!("{subject} over the limit of {} bytes", self.shared.bounds.payload_bytes))
    }

    fn add_result(&mut self, forms: Vec<(String, Box<RawValue>)>) {
        let size: usize = forms.iter().map(|(kind, form)| kind.len() + form.get().len()).sum();
        self.result_bytes = self.result_bytes.saturating_add(size.max(LEAST_RESULT_BYTES));
        if self.result_bytes > MAX_RESULT_BYTES {
            self.result.truncated = true;
            return;
        }
        let redactor = &self.shared.redactor;
        let count = forms.len();
        let mut clean = Vec::new();
        for (kind, mut form) in forms {
            if kind == "text/plain"
                && let Ok(text) = serde_json::from_str::<String>(form.get())
            {
                let kept = Transcript::of(&text, self.text_limit(), redactor);
                self.result.truncated |= kept.is_cut;
                form = to_raw_value(&kept.text).expect("a string is JSON");
            }
            clean.push((redactor.text(&kind), redactor.value(&form)));
        }
        let kept = bundle(clean);
        self.result.truncated |= kept.len() < count;
        self.result.results.push(kept);
    }

    fn text_limit(&self) -> u64 {
        self.shared.bounds.output_bytes.min(MAX_TEXT_BYTES)
    }

    fn finish(&mut self, done: Done, process: &Process) {
        let [stdout, stderr] = process.with_output(Output::take_transcripts);
        let (limit, mut truncated) = (self.text_limit(), done.is_cut || stdout.is_cut || stderr.is_cut);
        let mut clean = |text: String| {
            let kept = Transcript::of(&text, limit, &self.shared.redactor);
            truncated |= kept.is_cut;
            kept.text
        };
        self.result.text = done.text.map(&mut clean);
        self.result.error = done.error.map(|CellError { name, message, traceback }| CellError {
            name: clean(name),
            message: clean(message),
            traceback: clean(traceback),
        });
        self.result.truncated |= truncated;
        (self.result.stdout, self.result.stderr) = (stdout.text, stderr.text);
    }

    async fn finish_without_interpreter(&mut self, process: &Process) -> LastingResult<()> {
        process.kill();
        let ended = process.wait().await?;
        let cause = match ended.signal {
            _ if self.result.timed_out => "the cell ran out of time, and could not be interrupted".into(),
            Some(signal) => format!("the interpreter was killed by signal {signal}"),
            None => format!("the interpreter exited with status {}", ended.exit_code),
        };
        let name = "InterpreterRestarted".to_owned();
        let message = format!("{cause}. Its variables are lost, and the files are kept");
        self.result.error = Some(CellError { traceback: format!("{name}: {message}\n"), name, message });
        self.result.restarted = true;
        self.result.truncated |= ended.truncated;
        (self.result.stdout, self.result.stderr) = (ended.stdout.clone(), ended.stderr.clone());
        Ok(())
    }
}

/// Waits for the caller's answer to the call of a tool, and for ever if there is no such call.
async fn answer_to(tool_call: &mut Option<(u64, oneshot::Receiver<ToolReply>)>) -> (u64, ToolReply) {
    let Some((number, replied)) = tool_call else { return std::future::pending().await };
    let answered = (*number, replied.await.unwrap_or_else(|_| tool_error("RuntimeError", "the call was not answered")));
    *tool_call = None;
    answered
}

fn tool_error(name: &str, message: &str) -> ToolReply {
    ToolReply::Error { name: name.into(), message: message.into() }
}
