//! Samples what the whole call uses, for the limits that no cgroup or rlimit enforces.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use nix::sys::time::{TimeSpec, TimeVal, TimeValLike};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use touba_protocol::{Ending, PlanLimits};

use crate::procfs::{self, Process};
use crate::{scratch, sys};

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// The clock of a process on another core moves only at each tick, so a short standstill proves nothing.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// About the fastest that one core can fault in memory.
const BYTES_A_MICROSECOND: u64 = 8 << 10;
/// About the fastest that one core can start tasks.
const MICROSECONDS_A_TASK: u64 = 40;
/// Mapped sizes are capped at this, so that adding to them cannot overflow.
const MAX_MAPPED_BYTES: u64 = 1 << 62;

/// The usage of one call.
pub struct Meter<'a> {
    limits: &'a PlanLimits,
    /// The template's memory counts, and its time does not: that was spent before this call.
    template: Option<Pid>,
    pub next_sample: Instant,
    /// The most memory that a sample has found.
    sampled_peak_bytes: u64,
    /// The larger of that and the largest resident size of a process that has been reaped.
    pub peak_memory_bytes: u64,
    /// The CPU time of the processes that have been reaped, which in the end is all of the call's.
    pub reaped_microseconds: u64,
    /// Each process's own CPU time at the last sample.
    last_cpu_ms: HashMap<Pid, u64>,
    /// The sum of all the CPU time that samples have seen being added.
    sampled_cpu_ms: u64,
    /// The host's shared memory, less this call's scratch, when the call last had no anonymous shared mapping.
    host_shared_bytes: u64,
    /// How many samples in a row have found too much memory.
    excesses: u32,
    last_pause: Duration,
    /// Each process's CPU clock, just before the last sample.
    clocks: Vec<(Pid, Option<TimeSpec>)>,
    /// From the first sample that found those clocks to the last.
    unchanged: Range<Instant>,
}

impl<'a> Meter<'a> {
    pub fn new(limits: &'a PlanLimits, template: Option<Pid>) -> Self {
        let mut meter = Self {
            limits,
            template,
            next_sample: Instant::now(),
            sampled_peak_bytes: 0,
            peak_memory_bytes: 0,
            reaped_microseconds: 0,
            last_cpu_ms: HashMap::new(),
            sampled_cpu_ms: 0,
            host_shared_bytes: 0,
            excesses: 0,
            last_pause: SHORTEST_PAUSE,
            clocks: Vec::new(),
            unchanged: Instant::now()..Instant::now(),
        };
        meter.resume();
        meter
    }

    /// Starts sampling. Nothing that happened on the host while the handler was not running is its doing.
    pub fn resume(&mut self) {
        self.host_shared_bytes = procfs::host_shared_bytes().saturating_sub(scratch::used_bytes(&self.limits.scratch));
        self.next_sample = Instant::now() + self.pause(self.sampled_peak_bytes, Some(0), self.sampled_cpu_ms);
    }

    /// Counts what the kernel says of a process that has been reaped.
    pub fn add_reaped(&mut self, process: Pid, usage: &libc::rusage) {
        if Some(process) != self.template {
            let time = TimeVal::from(usage.ru_utime) + TimeVal::from(usage.ru_stime);
            self.reaped_microseconds += time.num_microseconds() as u64;
            self.peak_memory_bytes = self.peak_memory_bytes.max(usage.ru_maxrss as u64 * 1024);
        }
    }

    /// Takes a [`Self::sample`] if it is time for one.
    pub fn sample_if_due(&mut self) -> Option<Ending> {
        let now = Instant::now();
        if now < self.next_sample {
            return None;
        }
        // Nothing grows and nothing forks while no process runs, and the clocks are far cheaper to read than `/proc`.
        let was_idle = self.unchanged.end > self.unchanged.start + IDLE_AFTER;
        if was_idle && self.clocks.iter().all(|(id, time)| cpu_clock(*id) == *time) {
            // Without namespaces every account's tasks are sampled, and an idle sandbox must not pay for that.
            let for_memory = || self.pause(self.sampled_peak_bytes, None, self.sampled_cpu_ms);
            self.next_sample = now + if procfs::is_pid_1() { self.last_pause } else { for_memory() };
            return None;
        }
        let clocks: Vec<_> = procfs::processes().map(|id| (id, cpu_clock(id))).collect();
        self.unchanged = if clocks == self.clocks { self.unchanged.start..now } else { now..now };
        self.clocks = clocks;
        self.sample()
    }

    /// Measures the call now, and gives the limit that it has passed, if any.
    pub fn sample(&mut self) -> Option<Ending> {
        let is_over = |used: u64, limit: Option<u64>| limit.is_some_and(|limit| used > limit);
        let began = Instant::now();
        let processes: Vec<_> = procfs::processes().filter_map(Process::read).collect();
        let tasks = processes.iter().map(Process::tasks).sum();
        if is_over(tasks, self.limits.sampled_tasks) {
            return Some(Ending::Tasks);
        }
        let memory = self.memory_bytes(&processes);
        self.sampled_peak_bytes = self.sampled_peak_bytes.max(memory);
        self.peak_memory_bytes = self.peak_memory_bytes.max(memory);
        let cpu_ms = if self.limits.cpu_ms.is_some() { self.cpu_ms(&processes) } else { 0 };
        // However many processes there are, sampling takes half a core at most.
        self.last_pause = self.pause(memory, Some(tasks), cpu_ms).max(began.elapsed());
        self.next_sample = Instant::now() + self.last_pause;
        self.excesses = if is_over(memory, self.limits.sampled_memory_bytes) { self.excesses + 1 } else { 0 };
        // Where a container denies `kcmp`, memory counts twice for the moment of a `vfork`.
        let is_certain = || processes.len() == 1 || sys::share_memory(std::process::id(), std::process::id());
        if self.excesses > 2 || self.excesses > 0 && is_certain() {
            return Some(Ending::Memory);
        }
        is_over(cpu_ms, self.limits.cpu_ms).then_some(Ending::Cpu)
    }

    /// Gives the time in which all cores together could reach the nearest limit.
    fn pause(&self, memory: u64, tasks: Option<u64>, cpu_ms: u64) -> Duration {
        let left = |limit: Option<u64>, used| limit.unwrap_or(u64::MAX).saturating_sub(used);
        let until_memory = left(self.limits.sampled_memory_bytes, memory) / BYTES_A_MICROSECOND;
        let tasks_left = tasks.map_or(u64::MAX, |tasks| left(self.limits.sampled_tasks, tasks));
        let until_tasks = tasks_left.saturating_mul(MICROSECONDS_A_TASK);
        let until_cpu = left(self.limits.cpu_ms, cpu_ms).saturating_mul(1000);
        let microseconds = until_memory.min(until_tasks).min(until_cpu) / u64::from(self.limits.cores.max(1));
        Duration::from_micros(microseconds).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    fn memory_bytes(&mut self, processes: &[Process]) -> u64 {
        let scratch = scratch::used_bytes(&self.limits.scratch);
        let private: u64 = processes.iter().map(Process::private_bytes).sum();
        let Some(limit) = self.limits.sampled_memory_bytes else { return scratch + private };
        let common = scratch + self.anonymous_shared_bytes(processes, scratch);
        // A page that a fork has shared is in `private` once for each process. Finding them is slow, so it waits.
        if common + private <= limit || processes.len() == 1 {
            return common + private;
        }
        let shares: Vec<_> = processes.iter().map(Process::fair_bytes).collect();
        // One that lets go of its memory meanwhile leaves its share to those read later, and must not count too.
        let still_held = processes.iter().zip(shares).map(|(process, share)| share.min(process.private_bytes_now()));
        common + still_held.sum::<u64>()
    }

    /// Anonymous shared mappings count at their mapped size, since their pages need not be in any process. Even that
    /// can be hidden, by unmapping part of one. So while there is one, all growth of the host's shared memory is
    /// charged to the call.
    fn anonymous_shared_bytes(&mut self, processes: &[Process], scratch: u64) -> u64 {
        let host = procfs::host_shared_bytes().saturating_sub(scratch);
        let mut sizes: HashMap<u64, u64> = HashMap::new();
        for (inode, end) in processes.iter().flat_map(Process::shared_mappings) {
            let size = sizes.entry(inode).or_default();
            *size = end.max(*size);
        }
        self.host_shared_bytes = if sizes.is_empty() { host } else { host.min(self.host_shared_bytes) };
        let mapped = sizes.into_values().fold(0, u64::saturating_add).min(MAX_MAPPED_BYTES);
        mapped.max(host - self.host_shared_bytes)
    }

    /// The kernel adds up the time of reaped children, unless their parent ignores SIGCHLD. The samples catch those.
    fn cpu_ms(&mut self, processes: &[Process]) -> u64 {
        let mut total = self.reaped_microseconds / 1000;
        let before = std::mem::take(&mut self.last_cpu_ms);
        // Parents come first, so a child that is reaped meanwhile is missed once rather than counted twice.
        for process in processes.iter().filter(|process| Some(process.id) != self.template) {
            let (own_ms, children_ms) = process.cpu_ms();
            total += own_ms + children_ms;
            self.sampled_cpu_ms += own_ms.saturating_sub(before.get(&process.id).copied().unwrap_or(0));
            self.last_cpu_ms.insert(process.id, own_ms);
        }
        total.max(self.sampled_cpu_ms)
    }
}

fn cpu_clock(process: Pid) -> Option<TimeSpec> {
    ClockId::pid_cpu_clock_id(process).and_then(clock_gettime).ok()
}
