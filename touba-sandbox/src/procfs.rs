//! Reads what `/proc` says of the sandbox's processes.

use std::fs;

use nix::unistd::Pid;
use touba_protocol::family;

use crate::sys;

/// `USER_HZ` is 100 on every architecture that Touba knows.
const TICK_MS: u64 = 10;

/// A process, as it was when it was read.
pub struct Process {
    pub id: Pid,
    /// The `/proc` directory of a thread that is alive.
    directory: String,
    /// The text of that thread's `status`.
    status: String,
}

/// Whether the launcher has namespaces of its own.
pub fn is_pid_1() -> bool {
    Pid::this().as_raw() == 1
}

/// Lists every process of the sandbox but the launcher.
pub fn processes() -> impl Iterator<Item = Pid> {
    let in_the_namespace = || numbered_entries("/proc").filter(|id| *id != 1).map(Pid::from_raw).collect();
    if is_pid_1() { in_the_namespace() } else { family::descendants(Pid::this()) }.into_iter()
}

/// Whether a signal other than SIGCHLD waits for a process, or for any of its threads.
pub fn holds_a_signal(id: Pid) -> bool {
    let is_empty = |mask: &str| u64::from_str_radix(mask, 16).is_ok_and(|set| set & !(1 << (libc::SIGCHLD - 1)) == 0);
    numbered_entries(&format!("/proc/{id}/task")).any(|thread| {
        let status = read_text(&format!("/proc/{id}/task/{thread}/status"));
        !["SigPnd:", "ShdPnd:"].iter().all(|name| word_after(&status, name).is_some_and(is_empty))
    })
}

/// Gives the size of the whole host's shared memory, which includes every tmpfs.
pub fn host_shared_bytes() -> u64 {
    sum_in_bytes(&read_text("/proc/meminfo"), &["Shmem:"])
}

impl Process {
    /// Gives `None` if the process has gone.
    pub fn read(id: Pid) -> Option<Self> {
        let read_thread = |directory: String| Self { id, status: read_text(&format!("{directory}/status")), directory };
        let shows_memory = |thread: &Self| thread.status.contains("\nRssAnon:");
        let first = read_thread(format!("/proc/{id}"));
        if shows_memory(&first) {
            return Some(first);
        }
        // Once a process's first thread has exited, only the others show its memory.
        let threads = numbered_entries(&format!("/proc/{id}/task"));
        let living = threads.map(|thread| read_thread(format!("/proc/{id}/task/{thread}"))).find(shows_memory);
        if living.is_some() || first.status.is_empty() { living } else { Some(first) }
    }

    /// Gives the number of its threads.
    pub fn tasks(&self) -> u64 {
        field(&self.status, "Threads:").max(1)
    }

    /// Gives its anonymous memory, counting in full each page that a fork has shared.
    pub fn private_bytes(&self) -> u64 {
        sum_in_bytes(&self.status, &["RssAnon:", "VmSwap:", "VmPTE:", "HugetlbPages:"])
    }

    /// Reads the process again for its [`Self::private_bytes`], which are 0 if it has gone.
    pub fn private_bytes_now(&self) -> u64 {
        Self::read(self.id).map_or(0, |now| now.private_bytes())
    }

    /// Gives its anonymous memory, with each shared page divided among its owners. This is slow.
    pub fn fair_bytes(&self) -> u64 {
        // Until it execs, the child of a `vfork` lives in its parent's memory. This must compare a thread that is
        // alive: two that have exited have no memory, which the kernel calls the same.
        let parent = field(&self.status, "PPid:");
        if parent > 1 && sys::share_memory(field(&self.status, "Pid:") as u32, parent as u32) {
            return 0;
        }
        let rollup = read_text(&format!("{}/smaps_rollup", self.directory));
        if rollup.is_empty() {
            return self.private_bytes_now();
        }
        sum_in_bytes(&rollup, &["Pss_Anon:", "SwapPss:"]) + sum_in_bytes(&self.status, &["VmPTE:", "HugetlbPages:"])
    }

    /// Lists its mappings of anonymous shared memory: the inode of that memory, and how far into it each reaches.
    pub fn shared_mappings(&self) -> Vec<(u64, u64)> {
        match fs::read(format!("{}/maps", self.directory)) {
            Ok(maps) => String::from_utf8_lossy(&maps).lines().filter_map(shared_mapping).collect(),
            // A process that hides its maps is taken to have one.
            Err(error) if error.raw_os_error() == Some(libc::EACCES) => vec![(0, 0)],
            Err(_) => Vec::new(),
        }
    }

    /// Reads its own CPU time, and that of the children that it has reaped. Both are 0 if it has gone.
    pub fn cpu_ms(&self) -> (u64, u64) {
        let stat = read_text(&format!("/proc/{}/stat", self.id));
        // The name, in brackets, may hold anything. Eleven fields later come `utime`, `stime`, `cutime` and `cstime`.
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let mut times = after_name.split_ascii_whitespace().skip(11);
        let mut next_ms = || times.next().and_then(|ticks| ticks.parse().ok()).unwrap_or(0) * TICK_MS;
        (next_ms() + next_ms(), next_ms() + next_ms())
    }
}

/// Parses a line of `maps`, if it describes anonymous shared memory.
fn shared_mapping(line: &str) -> Option<(u64, u64)> {
    let mut fields = line.split_ascii_whitespace();
    let (range, mode, offset, _device) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
    let (inode, name) = (fields.next()?, fields.next()?);
    let is_anonymous = ["/dev/zero", "/anon_hugepage"].contains(&name) || name.starts_with("[anon_shmem");
    if !is_anonymous || !mode.ends_with('s') {
        return None;
    }
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = range.split_once('-')?;
    Some((inode.parse().ok()?, hex(offset)?.saturating_add(hex(end)? - hex(start)?)))
}

fn numbered_entries(directory: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// A process chooses its own name, which need not be UTF-8. One that has gone reads as empty.
fn read_text(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn word_after<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_ascii_whitespace().next())
}

/// Gives the number on the line that begins with `name`, or 0.
fn field(text: &str, name: &str) -> u64 {
    word_after(text, name).and_then(|value| value.parse().ok()).unwrap_or(0)
}

/// Adds up fields that the kernel gives in KiB.
fn sum_in_bytes(text: &str, names: &[&str]) -> u64 {
    names.iter().map(|name| field(text, name) * 1024).sum()
}
