//! `--ask-hosts`: puts the engine's questions to a person, on their terminal or where `touba answer` runs.

mod choices;
mod elsewhere;
mod terminal;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use touba_base::Problem;
use touba_engine::console::{self, Console};
use touba_engine::{NetworkProblem, NetworkProblemCode, PolicyEntry, Question, Questions};

pub use self::elsewhere::answer;
use crate::explain::as_flag;
use crate::print;

const WHERE_TO_ANSWER: &str = "To answer questions about hosts, run `touba answer` in another terminal.";
/// How often a question that waits looks for `touba answer`.
const PAUSE: Duration = Duration::from_millis(200);

/// What the command does with the caller's terminal.
#[derive(Clone, Copy, PartialEq)]
pub enum TerminalUse {
    None,
    /// Its output goes to Touba's stdout and stderr.
    Output,
    /// It, or the program that started Touba, has the whole screen.
    WholeScreen,
}

/// The questions of one command. Dropping this prints the flags that would make the answers last.
pub struct Operator(pub Arc<Questions>);

impl Operator {
    /// `subject` says, for a person, what wants the hosts.
    pub fn new(subject: String, terminal: TerminalUse) -> Result<Self, Problem> {
        let (questions, received) = Questions::new();
        ask_in_turn(received, subject, terminal)?;
        if terminal == TerminalUse::WholeScreen {
            print::note(WHERE_TO_ANSWER);
        }
        Ok(Self(questions))
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        console::wait_for_the_terminal();
        let flags = self.0.allowed().into_iter().map(|host| as_flag(&PolicyEntry::Host(host), "".as_ref()));
        let flags = flags.collect::<Vec<_>>().join(" ");
        if !flags.is_empty() {
            print::note(&format!("To allow these hosts without asking, add: {flags}"));
        }
    }
}

/// Starts a thread that puts each question to a person.
pub fn ask_in_turn(
    mut questions: UnboundedReceiver<Question>,
    subject: String,
    terminal: TerminalUse,
) -> Result<(), Problem> {
    let place = elsewhere::Place::open()?;
    let mut has_told_where = terminal == TerminalUse::WholeScreen;
    let mut ask = move |question: &Question| {
        let is_wanted = || !question.reply.is_closed();
        let mut has_rung = false;
        while is_wanted() {
            if let Some(connection) = place.connect() {
                return elsewhere::ask(connection, &subject, &question.destination, is_wanted);
            }
            if !has_rung
                && terminal != TerminalUse::WholeScreen
                && let Some(console) = Console::take(terminal == TerminalUse::Output)
            {
                return terminal::ask(console, &question.destination, is_wanted);
            }
            if !std::mem::replace(&mut has_told_where, true) {
                print::note(&format!("A connection to {} waits. {WHERE_TO_ANSWER}", question.destination));
            }
            if !std::mem::replace(&mut has_rung, true) {
                console::ring();
            }
            thread::sleep(PAUSE);
        }
        None
    };
    let work = move || {
        while let Some(question) = questions.blocking_recv() {
            if let Some(answer) = ask(&question) {
                let _ = question.reply.send(answer);
            }
        }
    };
    thread::Builder::new().spawn(work).map(drop).map_err(Problem::exhausted)
}

/// Says on one line what went wrong with a host, and which flag would allow it if one would.
pub fn describe(NetworkProblem { host, code, reason }: &NetworkProblem) -> String {
    match host {
        Some(host) if *code == NetworkProblemCode::Unlisted => {
            let flag = if host.starts_with('[') { format!("'{host}'") } else { host.clone() };
            format!("{host} was refused: {reason}. --allow-host {flag} allows it.")
        }
        Some(host) => format!("{host}: {reason}."),
        None => format!("In a request, {reason}."),
    }
}
