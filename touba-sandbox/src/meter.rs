//! Samples what the whole call uses, for the limits that no cgroup or rlimit enforces.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs;
use std::time::{Duration, Instant};

use nix::sys::statvfs::statvfs;
use nix::sys::time::{TimeVal, TimeValLike};
use nix::unistd::Pid;
use touba_protocol::{Ending, Limits};

use crate::sys;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// About the fastest that one core can fault in memory, and start tasks.
const BYTES_A_MICROSECOND: u64 = 8 << 10;
const MICROSECONDS_A_TASK: u64 = 40;
/// What the kernel spends on a file in a tmpfs, and the unit in which it charges extended attributes.
const INODE_BYTES: u64 = 1024;
/// `USER_HZ` is 100 on every architecture that Touba knows.
const TICK_MS: u64 = 10;

pub struct Meter<'a> {
    limits: &'a Limits,
    /// Its memory counts, and its time does not: that was spent before this call.
    template: Option<Pid>,
    pub next_sample: Instant,
    peak_memory_bytes: u64,
    /// CPU time in microseconds, and largest resident size, of the processes that have been reaped.
    reaped: (u64, u64),
    /// Each process's own time at the last sample, and the sum of all that has been seen to be added.
    cpu_seen: (HashMap<u32, u64>, u64),
    /// The host's shared memory, less this call's scratch, when the call last had no anonymous shared mapping.
    host_shared_bytes: u64,
}

struct Process {
    id: u32,
    /// The `/proc` directory of a thread that is alive, and its `status`.
    directory: String,
    status: String,
}

impl<'a> Meter<'a> {
    pub fn new(limits: &'a Limits, template: Option<Pid>) -> Self {
        let mut meter = Self {
            limits,
            template,
            reaped: (0, 0),
            next_sample: Instant::now(),
            peak_memory_bytes: 0,
            cpu_seen: Default::default(),
            host_shared_bytes: 0,
        };
        meter.resume();
        meter
    }

    /// Nothing that happened on the host while the handler was not running is its doing.
    pub fn resume(&mut self) {
        self.host_shared_bytes = host_shared_bytes().saturating_sub(used_bytes(&self.limits.scratch));
        self.next_sample = Instant::now() + self.pause(self.peak_memory_bytes, 0, self.cpu_seen.1);
    }

    pub fn add_reaped(&mut self, process: Pid, usage: &libc::rusage) {
        if Some(process) != self.template {
            let time = TimeVal::from(usage.ru_utime) + TimeVal::from(usage.ru_stime);
            self.reaped =
                (self.reaped.0 + time.num_microseconds() as u64, self.reaped.1.max(usage.ru_maxrss as u64 * 1024));
        }
    }

    /// CPU time and peak memory, once every process has been reaped.
    pub fn usage(&self) -> (u64, u64) {
        (self.reaped.0 / 1000, self.reaped.1.max(self.peak_memory_bytes))
    }

    /// Gives the limit that the call has passed, if any.
    pub fn sample(&mut self) -> Option<Ending> {
        let began = Instant::now();
        let processes: Vec<_> = processes().filter_map(Process::read).collect();
        let tasks = processes.iter().map(|process| field(&process.status, "Threads:").max(1)).sum();
        let over = |used, limit: Option<u64>| limit.is_some_and(|limit| used > limit);
        if over(tasks, self.limits.sampled_tasks) {
            return Some(Ending::Tasks);
        }
        let memory = self.memory(&processes);
        self.peak_memory_bytes = self.peak_memory_bytes.max(memory);
        let cpu_ms = self.limits.cpu_ms.map_or(0, |_| self.cpu_ms(&processes));
        // However many processes there are, sampling takes half a core at most.
        self.next_sample = Instant::now() + self.pause(memory, tasks, cpu_ms).max(began.elapsed());
        let verdicts = [
            (over(memory, self.limits.sampled_memory_bytes), Ending::Memory),
            (over(cpu_ms, self.limits.cpu_ms), Ending::Cpu),
        ];
        verdicts.into_iter().find_map(|(is_over, ending)| is_over.then_some(ending))
    }

    /// The time in which all cores together could reach the nearest limit.
    fn pause(&self, memory: u64, tasks: u64, cpu_ms: u64) -> Duration {
        let left = |limit: Option<u64>, used| limit.unwrap_or(u64::MAX).saturating_sub(used);
        let microseconds = (left(self.limits.sampled_memory_bytes, memory) / BYTES_A_MICROSECOND)
            .min(left(self.limits.sampled_tasks, tasks).saturating_mul(MICROSECONDS_A_TASK))
            .min(left(self.limits.cpu_ms, cpu_ms).saturating_mul(1000));
        Duration::from_micros(microseconds / u64::from(self.limits.cores.max(1))).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    fn memory(&mut self, processes: &[Process]) -> u64 {
        let scratch = used_bytes(&self.limits.scratch);
        let Some(limit) = self.limits.sampled_memory_bytes else {
            return scratch + processes.iter().map(Process::private_bytes).sum::<u64>();
        };
        let common = scratch + self.anonymous_shared_bytes(processes, scratch);
        let rough = common + processes.iter().map(Process::private_bytes).sum::<u64>();
        // A page that a fork has shared is in that sum once for each process. Finding them is slow, so it waits.
        if rough <= limit || processes.len() == 1 {
            rough
        } else {
            // One that lets go of its memory meanwhile leaves its share to those read later, and must not count too.
            let shares: Vec<_> = processes.iter().map(Process::fair_bytes).collect();
            let held_now =
                processes.iter().map(|process| Process::read(process.id).map_or(0, |now| now.private_bytes()));
            common + shares.into_iter().zip(held_now).map(|(share, held)| share.min(held)).sum::<u64>()
        }
    }

    /// These count at their mapped size, since their pages need not be in any process. Even that can be hidden, by
    /// unmapping part of one. So while there is one, all growth of the host's shared memory is charged to the call.
    fn anonymous_shared_bytes(&mut self, processes: &[Process], scratch: u64) -> u64 {
        let host = host_shared_bytes().saturating_sub(scratch);
        let mut sizes: HashMap<u64, u64> = HashMap::new();
        for process in processes {
            let maps = fs::read(format!("{}/maps", process.directory));
            // A process that hides its maps is taken to have one.
            if maps.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EACCES)) {
                sizes.insert(0, 0);
            }
            for (inode, end) in String::from_utf8_lossy(&maps.unwrap_or_default()).lines().filter_map(anonymous_shared)
            {
                sizes.entry(inode).and_modify(|size| *size = end.max(*size)).or_insert(end);
            }
        }
        self.host_shared_bytes = if sizes.is_empty() { host } else { host.min(self.host_shared_bytes) };
        sizes.into_values().fold(0, u64::saturating_add).min(1 << 62).max(host - self.host_shared_bytes)
    }

    /// The kernel adds up the time of reaped children, unless their parent ignores SIGCHLD. The samples catch those.
    fn cpu_ms(&mut self, processes: &[Process]) -> u64 {
        let (mut total, last) = (self.reaped.0 / 1000, std::mem::take(&mut self.cpu_seen.0));
        // Parents come first, so a child that is reaped meanwhile is missed once rather than counted twice.
        for process in processes.iter().filter(|process| Some(Pid::from_raw(process.id as i32)) != self.template) {
            let stat = read(&format!("/proc/{}/stat", process.id));
            // The name, in brackets, may hold anything.
            let fields = stat.rsplit(')').next().unwrap_or_default().split(' ').skip(12).take(4);
            let times: Vec<u64> = fields.map(|ticks| ticks.parse().unwrap_or(0) * TICK_MS).collect();
            let own: u64 = times.iter().take(2).sum();
            total += times.iter().sum::<u64>();
            self.cpu_seen.1 += own.saturating_sub(last.get(&process.id).copied().unwrap_or(0));
            self.cpu_seen.0.insert(process.id, own);
        }
        total.max(self.cpu_seen.1)
    }
}

impl Process {
    /// Once a process's first thread has exited, only the others show its memory.
    fn read(id: u32) -> Option<Self> {
        let at = |directory: String| Self { id, status: read(&format!("{directory}/status")), directory };
        let first = at(format!("/proc/{id}"));
        if first.status.contains("\nRssAnon:") {
            return Some(first);
        }
        let mut threads = numbered(&format!("/proc/{id}/task")).map(|thread| at(format!("/proc/{id}/task/{thread}")));
        threads
            .find(|thread| thread.status.contains("\nRssAnon:"))
            .or(Some(first).filter(|first| !first.status.is_empty()))
    }

    fn private_bytes(&self) -> u64 {
        kibibytes(&self.status, &["RssAnon:", "VmSwap:", "VmPTE:", "HugetlbPages:"])
    }

    /// With each shared page divided among its owners.
    fn fair_bytes(&self) -> u64 {
        // Until it execs, the child of a `vfork` lives in its parent's memory. This must compare a thread that is
        // alive: two that have exited have no memory, which the kernel calls the same.
        let parent = field(&self.status, "PPid:");
        if parent > 1 && sys::share_memory(field(&self.status, "Pid:") as u32, parent as u32) {
            return 0;
        }
        match read(&format!("{}/smaps_rollup", self.directory)) {
            rollup if rollup.is_empty() => Self::read(self.id).map_or(0, |again| again.private_bytes()),
            rollup => {
                kibibytes(&rollup, &["Pss_Anon:", "SwapPss:"]) + kibibytes(&self.status, &["VmPTE:", "HugetlbPages:"])
            }
        }
    }
}

/// The inode of such a mapping, and how far into it the mapping reaches.
fn anonymous_shared(line: &str) -> Option<(u64, u64)> {
    let mut fields = line.split_ascii_whitespace();
    let (range, mode, offset, inode) = (fields.next()?, fields.next()?, fields.next()?, fields.nth(1)?);
    let name = fields.next().filter(|_| mode.ends_with('s'))?;
    let (start, end) = range
        .split_once('-')
        .filter(|_| ["/dev/zero", "/anon_hugepage"].contains(&name) || name.starts_with("[anon_shmem"))?;
    let hex = |text| u64::from_str_radix(text, 16).ok();
    Some((inode.parse().ok()?, hex(offset)?.saturating_add(hex(end)? - hex(start)?)))
}

/// What a tmpfs holds.
pub fn used_bytes(scratch: &CStr) -> u64 {
    statvfs(scratch).map_or(0, |space| {
        (space.blocks() - space.blocks_free()) * space.fragment_size()
            + (space.files() - space.files_free()) * INODE_BYTES
    })
}

fn host_shared_bytes() -> u64 {
    kibibytes(&read("/proc/meminfo"), &["Shmem:"])
}

/// Every process of the call.
pub fn processes() -> impl Iterator<Item = u32> {
    numbered("/proc").filter(|id| *id != 1)
}

fn numbered(directory: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(directory).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// A process chooses its own name, which need not be UTF-8. One that has gone reads as empty.
fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn field(text: &str, name: &str) -> u64 {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_ascii_whitespace().next());
    value.and_then(|value| value.parse().ok()).unwrap_or(0)
}

fn kibibytes(text: &str, names: &[&str]) -> u64 {
    names.iter().map(|name| field(text, name) * 1024).sum()
}
