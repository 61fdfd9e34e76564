//! The processes and cells of one sandbox that a client can name in a later request.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use touba_base::{Problem, RefusalCode};
use touba_engine::lasting::{Cell, Process};

const MAX_PROCESSES: usize = 1024;
/// So many processes that have been waited for can still be read.
const MAX_WAITED_FOR: usize = 64;
const MAX_CELLS: usize = 1024;

#[derive(Default)]
pub struct Handles {
    /// How many handles have been given, from which the next one's number is made.
    count: u64,
    processes: BTreeMap<u64, Arc<Process>>,
    waited_for: VecDeque<u64>,
    /// The cells that wait for the client's next request.
    cells: BTreeMap<u64, Cell>,
}

impl Handles {
    /// Starts a process, if there is room to keep it. The oldest that has ended makes room for it.
    pub fn add_process(&mut self, start: impl FnOnce() -> Arc<Process>) -> Result<(u64, Arc<Process>), Problem> {
        if self.processes.len() == MAX_PROCESSES {
            let Some((&oldest, _)) = self.processes.iter().find(|(_, process)| process.has_ended()) else {
                let message = format!("{MAX_PROCESSES} processes that were spawned in this sandbox are running");
                return Err(RefusalCode::Unavailable.because(message, "End some."));
            };
            self.processes.remove(&oldest);
        }
        let (number, process) = (self.next_number(), start());
        self.processes.insert(number, process.clone());
        Ok((number, process))
    }

    pub fn process(&self, number: u64) -> Option<Arc<Process>> {
        self.processes.get(&number).cloned()
    }

    /// Notes that the client has a process's result, so that what is kept of it may soon go.
    pub fn note_waited_for(&mut self, number: u64) {
        if !self.waited_for.contains(&number) {
            self.waited_for.push_back(number);
        }
        if self.waited_for.len() > MAX_WAITED_FOR
            && let Some(oldest) = self.waited_for.pop_front()
        {
            self.processes.remove(&oldest);
        }
    }

    pub fn next_number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    /// Keeps a cell until the client goes on with it. One that it has forgotten for long is interrupted.
    pub fn keep_cell(&mut self, number: u64, cell: Cell) {
        if self.cells.len() == MAX_CELLS {
            self.cells.pop_first();
        }
        self.cells.insert(number, cell);
    }

    pub fn take_cell(&mut self, number: u64) -> Option<Cell> {
        self.cells.remove(&number)
    }
}
