//! Kills a command with all that it has started, but for what has left it to run in the background.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

const PATIENCE: Duration = Duration::from_secs(1);

/// Kills a process, its group, and the descendants that have groups of their own, as a shell's jobs do.
pub fn kill_tree(leader: Pid) -> nix::Result<()> {
    // What is stopped cannot fork while the tree is read. Once a parent is dead, nothing leads to its children.
    killpg(leader, Signal::SIGSTOP)?;
    let mut children = children_by_parent();
    let mut doomed = vec![leader];
    let mut dying = Vec::new();
    while let Some(process) = doomed.pop() {
        dying.push(process);
        doomed.extend(children.remove(&process).unwrap_or_default());
        // This does nothing unless it leads a group.
        let _ = killpg(process, Signal::SIGKILL);
        let _ = kill(process, Signal::SIGKILL);
    }
    // A process dies only when it next runs. The command's end must not be reported before that.
    let began = Instant::now();
    while !dying.is_empty() && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
        dying.retain(|process| state_and_parent(*process).is_some_and(|(state, _)| state != 'Z'));
    }
    Ok(())
}

fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Ok(process) = entry.file_name().to_string_lossy().parse().map(Pid::from_raw)
            && let Some((_, parent)) = state_and_parent(process)
        {
            children.entry(parent).or_default().push(process);
        }
    }
    children
}

fn state_and_parent(process: Pid) -> Option<(char, Pid)> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The name, in brackets, may hold anything. The state and the parent follow it.
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut fields = after_name.split_ascii_whitespace();
    Some((fields.next()?.parse().ok()?, Pid::from_raw(fields.next()?.parse().ok()?)))
}
