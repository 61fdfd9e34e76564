//! Finds and signals processes by their descent, for a call that has no pid namespace.
//!
//! The launcher is then a subreaper, so each process of the call descends from it. It has only to end its own children,
//! again and again, since the orphans of those become its children too.

use std::fs;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getsid};

/// Lists the children of each thread of a process. While some are being reaped, others may be missed.
pub fn children(parent: Pid) -> Vec<Pid> {
    let mut found = Vec::new();
    for thread in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
        let list = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        found.extend(list.split_ascii_whitespace().filter_map(|id| id.parse().ok()).map(Pid::from_raw));
    }
    found
}

/// Lists all that descend from a process, each after its parent.
pub fn descendants(ancestor: Pid) -> Vec<Pid> {
    let mut found = children(ancestor);
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children(*process));
        next += 1;
    }
    found
}

/// Signals a child of this process together with its group, which no fork can slip out of meanwhile.
///
/// Until a child is reaped, its id and that of its group cannot become a stranger's. A grandchild's could.
pub fn signal_with_group(child: Pid, signal: Signal) {
    // Until the launcher's child has made its session, its group is the launcher's.
    let has_left = getsid(Some(child)).is_ok_and(|session| Ok(session) != getsid(None));
    let has_reached_it = has_left && getpgid(Some(child)).and_then(|group| killpg(group, signal)).is_ok();
    // It may have just left that group. A second SIGKILL does no harm, unlike a second SIGTERM.
    if !has_reached_it || signal == Signal::SIGKILL {
        let _ = kill(child, signal);
    }
}
