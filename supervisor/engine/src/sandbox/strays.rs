//! Ends the processes of a launcher that was killed, where no pid namespace does that.
//!
//! The supervisor is a subreaper, so they become its children. Each has a seccomp filter that the supervisor lacks, and
//! the launcher's limit on core dumps. It can shed neither, which tells it from the supervisor's other children.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use touba_protocol::family;

use crate::task::Task;

/// Returns once none is left. This blocks.
pub(super) fn end_all() {
    // A stray's id stays its own only for as long as nobody else reaps it.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let filters_of = |process: Pid| Task(process.as_raw()).status().map(|status| status.filters);
    let Some(own_filters) = filters_of(Pid::this()) else { return };
    let mut before = None;
    loop {
        let children = family::children(Pid::this());
        let is_a_stray = |child: &Pid| filters_of(*child) > Some(own_filters) && has_a_handlers_core_limit(*child);
        let strays: Vec<_> = children.iter().copied().filter(is_a_stray).collect();
        // A list may miss a child while another is being reaped.
        if strays.is_empty() && before.as_ref() == Some(&children) {
            return;
        }
        for stray in &strays {
            family::signal_with_group(*stray, Signal::SIGKILL);
        }
        if !strays.is_empty() {
            std::thread::sleep(Duration::from_millis(1));
        }
        for stray in strays {
            let _ = waitpid(stray, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL));
        }
        before = Some(children);
    }
}

/// The launcher lowers the hard limit to 1, unless it is 0 already.
fn has_a_handlers_core_limit(process: Pid) -> bool {
    let limits = std::fs::read_to_string(format!("/proc/{process}/limits")).unwrap_or_default();
    let hard = limits.lines().find_map(|line| line.strip_prefix("Max core file size")?.split_whitespace().nth(1));
    matches!(hard, Some("0" | "1"))
}
