//! Where a run stands, as its journal tells it.

use touba_base::RunCode;

use crate::event::JournalEvent;
use crate::event::{CallError, Event, Outcome, Start, Status};

#[derive(Clone, Debug)]
pub struct History {
    pub start: Start,
    pub steps: Vec<Step>,
    /// The steps that are done, in the order in which they ended.
    pub ended: Vec<usize>,
    /// Those that a person has ended since the last call was charged.
    pub settled: Vec<usize>,
    pub active_ms: u64,
    pub end: Option<(Status, Option<Outcome>)>,
    pub is_purged: bool,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub reference: String,
    pub request: String,
    pub stage: Stage,
    /// The digest of the input that a person has approved.
    pub approved: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// It has been charged, and may be started.
    Ready,
    /// It waits for a person, with this digest of its input.
    Asked(String),
    Started,
    Done(Outcome),
}

impl History {
    pub(crate) fn new(start: Start) -> Self {
        Self {
            start,
            steps: Vec::new(),
            ended: Vec::new(),
            settled: Vec::new(),
            active_ms: 0,
            end: None,
            is_purged: false,
        }
    }

    /// Stable across resumes and retries.
    pub fn call_id(&self, step: usize) -> String {
        format!("{}-{step}", self.start.run_id)
    }

    pub fn steps_that(&self, holds: impl Fn(&Stage) -> bool) -> impl Iterator<Item = usize> {
        self.steps.iter().enumerate().filter(move |(_, step)| holds(&step.stage)).map(|(number, _)| number)
    }

    /// The step that waits for a person, with the digest of its input.
    pub fn waiting(&self) -> Option<(usize, &str)> {
        let asked = self.steps.iter().enumerate().find_map(|(number, step)| match &step.stage {
            Stage::Asked(call) => Some((number, call.as_str())),
            _ => None,
        });
        asked.filter(|_| self.end.is_none())
    }

    /// `None` if the event cannot follow what has happened.
    pub(crate) fn apply(&mut self, event: &Event) -> Option<()> {
        let stage_of = |step: &usize| self.steps.get(*step).map(|step| &step.stage);
        let (step, stage) = match event {
            Event::ValuesPurged { .. } => {
                self.is_purged = true;
                return Some(());
            }
            _ if self.end.is_some() && !event.may_follow_the_end() => return None,
            Event::RunResumed | Event::RunStopped { .. } => return Some(()),
            Event::RunFinished { status, outcome } => {
                self.end = Some((*status, outcome.clone()));
                return Some(());
            }
            Event::CallCharged { step, reference, request } if *step == self.steps.len() => {
                let (reference, request) = (reference.clone(), request.clone());
                self.settled.clear();
                self.steps.push(Step { reference, request, stage: Stage::Ready, approved: None });
                return Some(());
            }
            Event::ApprovalRequested { step, call } if *stage_of(step)? == Stage::Ready => {
                (step, Stage::Asked(call.clone()))
            }
            Event::ApprovalDecided { step, call, approved, .. } if *stage_of(step)? == Stage::Asked(call.clone()) => {
                self.steps[*step].approved = approved.then(|| call.clone());
                let rejected = Stage::Done(Outcome::Error(CallError::coded(RunCode::ApprovalRejected)));
                (step, if *approved { Stage::Ready } else { rejected })
            }
            Event::CallStarted { step } if *stage_of(step)? == Stage::Ready => (step, Stage::Started),
            Event::CallFinished { step, outcome } if matches!(stage_of(step)?, Stage::Ready | Stage::Started) => {
                (step, Stage::Done(outcome.clone()))
            }
            Event::CallResolved { step, outcome, .. } if *stage_of(step)? == Stage::Started => {
                (step, outcome.clone().map_or(Stage::Ready, Stage::Done))
            }
            _ => return None,
        };
        let ended = matches!(stage, Stage::Done(_)).then_some(*step);
        self.ended.extend(ended);
        self.settled.extend(ended.filter(|_| event.is_by_a_person()));
        self.steps[*step].stage = stage;
        Some(())
    }
}
