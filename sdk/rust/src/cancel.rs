//! Ends requests from another thread.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::connection::lock;

type Action = Box<dyn FnOnce() + Send>;

/// Cancels the calls, commands and cells that it, or a clone of it, is given to. They fail with `ToolHandlerCancelled`.
#[derive(Clone, Default)]
pub struct Cancel(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_cancelled: bool,
    count: u64,
    /// What to do for each request that is under way.
    actions: HashMap<u64, Action>,
}

impl Cancel {
    /// Makes one that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels what is under way, and all that is given this later.
    pub fn cancel(&self) {
        let mut state = lock(&self.0);
        state.is_cancelled = true;
        let actions = std::mem::take(&mut state.actions);
        drop(state);
        for action in actions.into_values() {
            action();
        }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        lock(&self.0).is_cancelled
    }

    /// Does `work`, and `action` too if this is cancelled before that has ended.
    pub(crate) fn during<T>(&self, action: Action, work: impl FnOnce() -> T) -> T {
        let mut state = lock(&self.0);
        state.count += 1;
        let number = state.count;
        if state.is_cancelled {
            drop(state);
            action();
        } else {
            state.actions.insert(number, action);
            drop(state);
        }
        let done = work();
        let _unused = lock(&self.0).actions.remove(&number);
        done
    }
}
