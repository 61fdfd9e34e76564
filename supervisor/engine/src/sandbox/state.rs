//! The states of a sandbox as the supervisor knows them, and which event leads from each to the next.
//!
//! ```text
//! a cold call starts here ─────────────────────────────────────────────────────┐
//! a call in a pool starts here ───────────────────┐                            │
//!                                                 ▼                            ▼
//! LoadingTemplate ─Loaded→ TemplateWaiting ─Fork→ Loading ─Loaded→ Waiting ─Go→ Running
//!                                 ▲                                            │
//!                                 └────────────────ForkEnded───────────────────┘
//! ```
//!
//! `SpareEnded` leads from `Running` to `Spent`, and `Destroy` from every state to `Gone`.

use touba_mechanisms::StartMode;

/// What a sandbox is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    /// The template loads the handler's code.
    LoadingTemplate,
    /// The template is stopped, and has no call's process.
    TemplateWaiting,
    /// The handler gets ready for its input.
    Loading,
    /// The handler is stopped, just before it reads its input.
    Waiting,
    /// The handler is at work.
    Running,
    /// Only the launcher is left, and it is about to exit.
    Spent,
    /// No process is left.
    Gone,
}

/// What the supervisor does to a sandbox, or hears from it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Event {
    /// The launcher has reported that every process is stopped.
    Loaded,
    /// The supervisor asks the template for a call's process.
    Fork,
    /// The supervisor lets the handler go on.
    Go,
    /// The launcher has reported that nothing is left of a forked call.
    ForkEnded,
    /// It has reported that nothing is left of a spare's call.
    SpareEnded,
    /// The supervisor ends every process.
    Destroy,
}

impl State {
    /// Gives the state of a sandbox that has just been launched.
    pub fn first(mode: StartMode) -> Self {
        match mode {
            StartMode::AtOnce => Self::Running,
            StartMode::Waiting | StartMode::Unloaded { .. } => Self::Loading,
            StartMode::Forking => Self::LoadingTemplate,
        }
    }

    /// Gives the state that an event leads to, or `None` if the event cannot happen in this one.
    pub fn after(self, event: Event) -> Option<Self> {
        match (self, event) {
            (Self::Gone, _) => None,
            (_, Event::Destroy) => Some(Self::Gone),
            (Self::LoadingTemplate, Event::Loaded) => Some(Self::TemplateWaiting),
            (Self::TemplateWaiting, Event::Fork) => Some(Self::Loading),
            (Self::Loading, Event::Loaded) => Some(Self::Waiting),
            (Self::Waiting, Event::Go) => Some(Self::Running),
            (Self::Running, Event::ForkEnded) => Some(Self::TemplateWaiting),
            (Self::Running, Event::SpareEnded) => Some(Self::Spent),
            _ => None,
        }
    }

    /// Whether the handler's code can run. While it cannot, whatever appears in a granted directory is the host's.
    pub fn is_active(self) -> bool {
        matches!(self, Self::LoadingTemplate | Self::Loading | Self::Running)
    }
}

#[cfg(test)]
mod tests {
    use super::Event::{Destroy, Fork, ForkEnded, Go, Loaded, SpareEnded};
    use super::State::{Gone, Loading, LoadingTemplate, Running, Spent, TemplateWaiting, Waiting};
    use super::*;

    fn reached(mode: StartMode, events: &[Event]) -> Option<State> {
        events.iter().try_fold(State::first(mode), |state, event| state.after(*event))
    }

    #[test]
    fn a_handler_runs_only_after_it_has_loaded_and_only_once() {
        assert_eq!(reached(StartMode::Waiting, &[Loaded, Go]), Some(Running));
        assert_eq!(reached(StartMode::Waiting, &[Go]), None);
        assert_eq!(reached(StartMode::Waiting, &[Loaded, Go, Go]), None);
        assert_eq!(reached(StartMode::Waiting, &[Loaded, Fork]), None);
        assert_eq!(reached(StartMode::AtOnce, &[Loaded]), None);
    }

    #[test]
    fn a_template_has_one_fork_at_a_time_and_never_takes_an_input_itself() {
        assert_eq!(reached(StartMode::Forking, &[Loaded, Fork, Loaded, Go, ForkEnded, Fork]), Some(Loading));
        assert_eq!(reached(StartMode::Forking, &[Fork]), None);
        assert_eq!(reached(StartMode::Forking, &[Loaded, Go]), None);
        assert_eq!(reached(StartMode::Forking, &[Loaded, Fork, Fork]), None);
        assert_eq!(reached(StartMode::Forking, &[Loaded, Fork, Loaded, Go, Fork]), None);
    }

    #[test]
    fn a_sandbox_can_be_destroyed_in_any_state_and_then_does_nothing() {
        for state in [LoadingTemplate, TemplateWaiting, Loading, Waiting, Running, Spent] {
            assert_eq!(state.after(Destroy), Some(Gone));
        }
        for event in [Loaded, Fork, Go, ForkEnded, SpareEnded, Destroy] {
            assert_eq!(Gone.after(event), None);
        }
    }

    /// The guards are swept when a sandbox stops being active, so what it did is never mixed with a later wait.
    #[test]
    fn only_a_request_of_the_supervisors_makes_a_sandbox_active() {
        for state in [LoadingTemplate, TemplateWaiting, Loading, Waiting, Running, Spent] {
            for event in [Loaded, Fork, Go, ForkEnded, SpareEnded, Destroy] {
                if let Some(next) = state.after(event) {
                    assert_eq!(next.is_active(), event == Fork || event == Go, "{state:?} after {event:?}");
                }
            }
        }
    }
}
