//! Opens the call's own entries in `/proc`. A Landlock rule covers either one process or all of the host's.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;

use super::Call;
use super::processes::Family;

/// What `ps` reads, which is all that one process of a call gets of another. That may be a template.
const OF_ANY_PROCESS: [&str; 6] = ["", "cmdline", "comm", "stat", "statm", "status"];
/// What a process gets of itself besides. The rest, such as `net` and `mountinfo`, is about the host.
#[rustfmt::skip]
const OF_ITSELF: [&str; 13] = [
    "auxv", "cgroup", "coredump_filter", "environ", "fd", "io", "limits", "maps", "mem", "oom_score_adj", "smaps",
    "smaps_rollup", "task",
];

/// Gives `None` for a path that is left to Landlock.
pub(super) fn open_path(call: &Call, family: &Family, path: &Path, flags: OFlag) -> nix::Result<Option<OwnedFd>> {
    let flags = flags & OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let path = if path == Path::new("/dev/fd") { Path::new("/proc/self/fd") } else { path };
    let Some(names) = path.iter().skip(2).map(|name| name.to_str()).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    // Anybody can learn which processes exist, by `stat`.
    let Some((first, rest)) = names.split_first() else { return open("/proc", flags, Mode::empty()).map(Some) };
    let id = match *first {
        "self" => call.process()?,
        "thread-self" => call.task.0,
        number if let Ok(id) = number.parse() => id,
        _ => return Ok(None),
    };
    let name = match rest {
        [] => "",
        [name] => name,
        ["task", thread, name] if thread.parse::<u32>().is_ok() => name,
        _ => return Ok(None),
    };
    // From here on, the id cannot come to mean another process.
    let directory = open(format!("/proc/{id}").as_str(), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    let is_itself = first.ends_with("self") || id == call.process()?;
    let is_shown =
        OF_ANY_PROCESS.contains(&name) && (is_itself || family.has(id)) || is_itself && OF_ITSELF.contains(&name);
    if !is_shown {
        return Ok(None);
    }
    call.check_it_waits()?;
    let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(directory, format!("./{}", rest.join("/")).as_str(), how).map(Some)
}
