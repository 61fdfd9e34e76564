//! How tests wait, and how their waits overlap.

use std::fmt::Debug;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

/// Whether this is a guest of `make test-kernels`, where everything is about ten times slower.
pub(crate) fn is_emulated() -> bool {
    std::env::var_os("TOUBA_TEST_EMULATED").is_some()
}

/// A number of seconds, stretched on an emulated machine.
pub fn patience(seconds: u64) -> Duration {
    Duration::from_secs(seconds * if is_emulated() { 10 } else { 1 })
}

/// Whether something comes true within so many seconds.
pub fn eventually(seconds: u64, mut holds: impl FnMut() -> bool) -> bool {
    let end = Instant::now() + patience(seconds);
    loop {
        // The clock is read first, so that the last look comes after the end, however long this thread was held up.
        let is_last_look = Instant::now() > end;
        if holds() {
            return true;
        }
        if is_last_look {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
}

/// Runs a test on each case, in a thread that is named after the case, so that a failure says which one it was.
///
/// A case starts when those before it have ended, or sooner if a core is idle. So cases that wait for a deadline
/// overlap, while cases that compute do not crowd each other out of their time limits. Cases must share no file.
pub fn side_by_side<Case: Debug + Send>(cases: impl IntoIterator<Item = Case>, test: impl Fn(Case) + Sync) {
    let test = &test;
    thread::scope(|scope| {
        let mut started = Vec::new();
        for case in cases {
            wait_for_room(&started);
            let named = thread::Builder::new().name(format!("{case:?}"));
            started.push(named.spawn_scoped(scope, move || test(case)).unwrap());
        }
    });
}

fn wait_for_room(started: &[ScopedJoinHandle<()>]) {
    // Any program blocks now and then, so one look at an idle core means little.
    const IDLE_LOOKS_NEEDED: u32 = 3;

    let cores = thread::available_parallelism().unwrap().get();
    let mut idle_looks = 0;
    while idle_looks < IDLE_LOOKS_NEEDED && !started.iter().all(ScopedJoinHandle::is_finished) {
        thread::sleep(Duration::from_millis(10));
        let has_idle_core = !is_emulated() && other_runnable_tasks() < cores;
        idle_looks = if has_idle_core { idle_looks + 1 } else { 0 };
    }
}

/// How many tasks of the whole machine, besides this thread, have a core or are queued for one.
fn other_runnable_tasks() -> usize {
    // The fourth field is `runnable/existing`, as of this instant.
    let load = std::fs::read_to_string("/proc/loadavg").unwrap();
    let (runnable, _) = load.split_whitespace().nth(3).unwrap().split_once('/').unwrap();
    runnable.parse::<usize>().unwrap().saturating_sub(1)
}
