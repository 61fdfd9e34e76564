//! Asks the operator about hosts that the policy does not list. No answer means no.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use touba_policies::Destination;

use crate::call::lock;
use crate::denial::Denial;

/// How long a connection waits for its turn, and then for its answer.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_IN_A_MINUTE: usize = 20;
const MINUTE: Duration = Duration::from_secs(60);

/// Whether a connection may be made. To drop this is to give no answer. `reply` closes when none is wanted any more.
pub struct Question {
    pub destination: Destination,
    pub reply: oneshot::Sender<Answer>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    /// This one connection may be made.
    Once,
    /// Any to this host and port may be made, for as long as the [`Questions`] last.
    Run,
    /// None may, and it is not asked again.
    No,
}

impl Answer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::Run => "run",
            Self::No => "no",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Once, Self::Run, Self::No].into_iter().find(|answer| answer.name() == name)
    }
}

/// The questions of one run, which may have many sandboxes. They are put one at a time.
pub struct Questions {
    operator: mpsc::UnboundedSender<Question>,
    patience: Duration,
    turn: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The answers that last, each as whether it allows.
    settled: HashMap<Destination, bool>,
    allowed: BTreeSet<Destination>,
    /// When the questions of the last minute were put.
    times: VecDeque<Instant>,
}

impl Questions {
    /// Also gives the questions as they come, for whoever speaks to the operator.
    pub fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<Question>) {
        Self::with_patience(PATIENCE)
    }

    fn with_patience(patience: Duration) -> (Arc<Self>, mpsc::UnboundedReceiver<Question>) {
        let (operator, questions) = mpsc::unbounded_channel();
        (Self { operator, patience, turn: Default::default(), state: Mutex::default() }.into(), questions)
    }

    /// Gives all that has been allowed, if only once.
    pub fn allowed(&self) -> Vec<Destination> {
        lock(&self.state).allowed.iter().cloned().collect()
    }

    /// Takes a destination off that list, since to list it would not be enough.
    pub(crate) fn forget(&self, destination: &Destination) {
        lock(&self.state).allowed.remove(destination);
    }

    pub(crate) async fn ask(&self, destination: &Destination) -> Result<(), Denial> {
        if let Some(verdict) = self.settled(destination) {
            return verdict;
        }
        let turn = timeout(self.patience, self.turn.lock()).await;
        if let Some(verdict) = self.settled(destination) {
            return verdict;
        }
        let _turn = turn.map_err(|_| Denial::Unanswered)?;
        self.count_one()?;
        let (reply, replied) = oneshot::channel();
        let _ = self.operator.send(Question { destination: destination.clone(), reply });
        let Ok(Ok(answer)) = timeout(self.patience, replied).await else { return Err(Denial::Unanswered) };

        let mut state = lock(&self.state);
        if answer != Answer::Once {
            state.settled.insert(destination.clone(), answer == Answer::Run);
        }
        if answer == Answer::No {
            state.allowed.remove(destination);
            return Err(Denial::Declined);
        }
        state.allowed.insert(destination.clone());
        Ok(())
    }

    fn settled(&self, destination: &Destination) -> Option<Result<(), Denial>> {
        let is_allowed = *lock(&self.state).settled.get(destination)?;
        Some(if is_allowed { Ok(()) } else { Err(Denial::Declined) })
    }

    fn count_one(&self) -> Result<(), Denial> {
        let times = &mut lock(&self.state).times;
        times.retain(|time| time.elapsed() < MINUTE);
        if times.len() == MAX_IN_A_MINUTE {
            return Err(Denial::TooManyQuestions);
        }
        times.push_back(Instant::now());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use touba_policies::Host;

    use super::*;

    #[test]
    fn a_question_that_nobody_answers_is_refused_when_its_time_is_up() {
        let (questions, mut received) = Questions::with_patience(Duration::from_millis(1));
        let destination = Destination { host: Host::Name("a".into()), port: 1 };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        assert_eq!(runtime.block_on(questions.ask(&destination)), Err(Denial::Unanswered));
        assert!(received.try_recv().unwrap().reply.send(Answer::Run).is_err() && questions.allowed().is_empty());
    }
}
