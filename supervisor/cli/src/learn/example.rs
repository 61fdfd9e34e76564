//! Runs the user's example once, confined by a draft, and notes what it was denied.

use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::value::RawValue;
use touba_base::text::shorten;
use touba_base::{Problem, RefusalCode};
use touba_engine::{
    CallOptions, DeniedAttempt, Engine, FailureCode, Input, Interrupts, OutcomeError, PartInRun, SandboxSpec,
};
use touba_policies::Policy;
use touba_resolve::Request;

use super::ceiling::Ceiling;
use super::draft::PolicyDraft;
use crate::signals;

/// How many runs widening may take, and narrowing again.
pub const MAX_RUNS: usize = 200;
/// How much of a command's output is kept, to show why it failed.
const LAST_LINES: usize = 5;

/// The call or command whose needs are to be learned.
pub struct Example {
    pub engine: Engine,
    /// The request with the user's own policy, which bounds every draft.
    pub request: Request,
    pub ceiling: Rc<Ceiling>,
    /// How many times it has been tried.
    pub runs: usize,
    /// A handler's input. Without one, the example is a command.
    input: Option<Box<RawValue>>,
    interrupts: Interrupts,
}

/// What came of trying a draft.
pub enum Attempt {
    Ran(Trial),
    /// The draft cannot be launched.
    Refused(Problem),
}

/// One run of the example.
pub struct Trial {
    /// What it returned or printed, or else the code of its failure.
    pub result: Result<String, String>,
    pub denials: Vec<DeniedAttempt>,
    /// The last lines that a command printed.
    pub last_words: Vec<String>,
}

impl Example {
    /// Call this inside the runtime.
    pub fn new(request: Request, input: Option<Box<RawValue>>) -> Result<Self, Problem> {
        let engine = Engine::new()?;
        let ceiling = Rc::new(Ceiling::of(&engine, &request)?);
        Ok(Self { engine, request, ceiling, runs: 0, input, interrupts: signals::cancelling()? })
    }

    /// Whether a draft can be launched, and gives nothing that the user's own policy does not.
    pub fn is_fit(&self, draft: &PolicyDraft) -> bool {
        let spec = self.request_under(draft).and_then(|request| self.engine.resolve(&request));
        spec.is_ok_and(|spec| self.ceiling.holds(&spec.view))
    }

    /// Runs the example under a draft that is known to be fit. An error ends the learning.
    pub async fn attempt(&mut self, draft: &PolicyDraft) -> Result<Attempt, Problem> {
        self.runs += 1;
        let denials = Arc::new(Mutex::new(Vec::new()));
        let log = denials.clone();
        let engine = self.engine.clone().observed_by(Some(Arc::new(move |denied: &DeniedAttempt| {
            log.lock().unwrap_or_else(PoisonError::into_inner).push(denied.clone());
        })));
        let spec = match self.request_under(draft).and_then(|request| engine.resolve(&request)) {
            Ok(spec) => spec,
            Err(refusal) => return Ok(Attempt::Refused(refusal)),
        };
        let mut last_words = Vec::new();
        let result = match self.launch(&engine, &spec, &mut last_words).await {
            Ok(output) => Ok(output),
            Err(OutcomeError::Refused(refusal)) => return Ok(Attempt::Refused(refusal)),
            Err(OutcomeError::Failed(failure)) if failure.code == FailureCode::Cancelled => {
                return Err(RefusalCode::ExecutionFailed.because("the learning was interrupted", "Start it again."));
            }
            Err(OutcomeError::Failed(failure)) => Err(crate::run::describe(&failure, None)),
        };
        let denials = std::mem::take(&mut *denials.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(Attempt::Ran(Trial { result, denials, last_words }))
    }

    /// Runs the example under a draft that must not be refused.
    pub async fn run(&mut self, draft: &PolicyDraft) -> Result<Trial, Problem> {
        match self.attempt(draft).await? {
            Attempt::Ran(trial) => Ok(trial),
            Attempt::Refused(refusal) => Err(refusal),
        }
    }

    pub fn is_a_command(&self) -> bool {
        self.input.is_none()
    }

    /// The draft goes through its text, so that what is tried is exactly what would be printed.
    fn request_under(&self, draft: &PolicyDraft) -> Result<Request, Problem> {
        let document = draft.document(&self.request.policy, &self.request.base);
        Ok(Request { policy: Policy::parse(&document.to_string())?, ..self.request.clone() })
    }

    /// Returns a handler's value, or what a command printed.
    async fn launch(
        &mut self,
        engine: &Engine,
        spec: &Arc<SandboxSpec>,
        last_words: &mut Vec<String>,
    ) -> Result<String, OutcomeError> {
        let (output, error) = if let Some(input) = &self.input {
            let outcome =
                engine.call(spec, input, CallOptions::default(), PartInRun::Alone, &mut self.interrupts).await;
            (outcome.value.map(|value| value.get().to_owned()).unwrap_or_default(), outcome.error)
        } else {
            let outcome = engine.exec_captured(spec, Input::Bytes(&[]), &mut self.interrupts).await;
            let outcome = outcome.map_err(OutcomeError::Refused)?;
            let printed = if outcome.stderr.trim().is_empty() { &outcome.stdout } else { &outcome.stderr };
            let lines: Vec<_> = printed.trim().lines().collect();
            last_words.extend(lines[lines.len().saturating_sub(LAST_LINES)..].iter().map(|line| shorten(line)));
            (outcome.stdout, outcome.error)
        };
        error.map_or(Ok(output), Err)
    }
}
