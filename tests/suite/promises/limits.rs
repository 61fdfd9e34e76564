//! The rest of "bounded": memory, tasks, CPU time, file size and scratch space.
//!
//! Each hog is finite, and is also run under a limit that it fits in.

use touba_tests::{Mode, Project, Run, in_every_mode, in_every_sandbox, on_every_host, on_main_hosts};

const HOGS: &str = include_str!("hogs.py");
const MEMORY_HOGS: [&str; 6] = ["heap", "children", "first_thread_gone", "shared", "shared_dropped", "shared_trimmed"];
const SCRATCH_HOGS: [&str; 3] = ["scratch", "unlinked", "inodes"];

/// Without namespaces, scratch space is not memory, and only its own limit bounds it.
pub(super) fn memory_hogs(p: &Project) -> Vec<&'static str> {
    [&MEMORY_HOGS[..], if p.host.has_namespaces { &SCRATCH_HOGS } else { &[] }].concat()
}

pub(super) fn hog(p: &Project, kind: &str, flags: &[&str]) -> Run {
    p.write("hogs.py", HOGS);
    p.call(&[&["--allow-process", "--timeout", "10m", &format!("hogs.py:{kind}")], flags].concat())
}

/// What `touba probe` says enforces a limit.
fn mechanism(p: &Project, check: &str) -> String {
    let report = p.touba(&["probe", "--output", "json"]).succeeded().json();
    let check = report["checks"].as_array().unwrap().iter().find(|found| found["name"] == check).unwrap();
    check["detail"].as_str().unwrap().rsplit_once('(').unwrap().1.trim_end_matches(')').into()
}

#[test]
fn a_memory_hog_of_each_kind_is_stopped() {
    in_every_mode(|p| {
        for kind in memory_hogs(p) {
            println!("{kind}");
            let outcome = hog(p, kind, &["--max-memory", "48MiB", "--input", "20"]);
            outcome.failure("MemoryExceeded");
            assert!((p.host.mode != Mode::Cold || outcome.stderr.contains("--max-memory")) && p.processes().is_empty());
            hog(p, kind, &["--input", "0"]).succeeded();
        }
    });
}

#[test]
fn the_memory_limit_holds_on_every_host_and_for_node() {
    on_every_host(|p| {
        p.write("hog.mjs", "export default (wait) => new Promise((done) => setTimeout(done, wait, Buffer.alloc(200e6, 1)))\n.then(() => 1)");
        p.call(&["--max-memory", "100MiB", "--timeout", "10m", "hog.mjs", "--input", "60000"])
            .failure("MemoryExceeded");
        let outcome = p.call(&["--timeout", "10m", "hog.mjs", "--input", "0"]).succeeded().json();
        assert!(outcome["usage"]["peak_memory_bytes"].as_u64().unwrap() > 200_000_000);
    });
}

#[test]
fn memory_that_processes_share_counts_once() {
    in_every_mode(|p| {
        hog(p, "forks_share", &["--max-memory", "160MiB"]).succeeded();
    });
}

#[test]
fn memory_that_cannot_be_counted_cannot_be_made() {
    in_every_sandbox(|p| {
        let segment = format!("syscall({}, syscall({}, 0, 4096, 0o600), 0, 0)", libc::SYS_shmctl, libc::SYS_shmget);
        let queue = format!("syscall({}, syscall({}, 0, 0o600), 0, 0)", libc::SYS_msgctl, libc::SYS_msgget);
        let parked = "a, b = socket.socketpair(); socket.send_fds(a, [b'x'], [os.memfd_create('x')])";
        p.expect_denied(
            &[],
            &[
                (parked, "ENOSYS"),
                (&segment, "ENOSYS"),
                (&queue, "ENOSYS"),
                ("os.open('/dev/zero', os.O_RDWR)", "EACCES"),
            ],
        );
    });
}

#[test]
fn a_fork_loop_is_stopped_for_root_too() {
    on_every_host(|p| {
        let mechanism = mechanism(p, "limit tasks");
        for kind in ["forks", "threads"] {
            let limited = hog(p, kind, &["--max-tasks", "10", "--input", "20"]);
            match mechanism.as_str() {
                "sampling" => drop(limited.failure("TasksExceeded")),
                _ => assert_eq!(limited.value(), 9, "{mechanism}"),
            }
            assert_eq!(p.processes(), []);
            assert_eq!(hog(p, kind, &["--input", "0"]).value(), 60);
        }
    });
}

#[test]
fn cpu_time_is_that_of_the_whole_call() {
    in_every_mode(|p| {
        let seconds = touba_tests::patience(1).as_secs_f64();
        let (limit, long) = (format!("{}s", seconds / 2.0), (seconds * 60.0).to_string());
        for kind in ["spinner", "spinning_children", "unreaped_children"] {
            hog(p, kind, &["--max-cpu", &limit, "--input", &long]).failure("CpuExceeded");
        }
        // Waiting costs nothing.
        hog(p, "sleeper", &["--max-cpu", &limit, "--input", &seconds.to_string()]).succeeded();
    });
}

#[test]
fn a_file_and_the_scratch_space_have_a_size() {
    in_every_sandbox(|p| {
        p.mkdir("out");
        let file = "open('out/file', 'wb', 0).writelines([bytes(2**19)] * 4)";
        p.expect(&["--write", "out", "--max-file", "1MiB"], &[(file, "EFBIG")]);
        assert_eq!(p.path("out/file").metadata().unwrap().len(), 1 << 20);
        p.expect(&["--write", "out"], &[(file, "ok"), ("os.truncate('out/file', 2**32 + 1)", "EFBIG")]);
        let run = p.touba(&["exec", "--write", "out", "--max-file", "1KiB", "--", "truncate", "-s", "1M", "out/other"]);
        assert!(run.status == 128 + libc::SIGXFSZ && run.stderr.contains("--max-file"), "{run:?}");

        if !p.host.has_namespaces {
            // One of each mode is enough, for the time that it takes.
            if p.host.abi.is_some_and(|abi| abi != 4) {
                return;
            }
            for kind in SCRATCH_HOGS {
                hog(p, kind, &["--max-temp", "8MiB", "--input", "20"]).failure("TempExceeded");
            }
            hog(p, "scratch", &["--input", "0.3"]).succeeded();
            return;
        }
        let fill = ["os.environ['HOME']", "os.environ['TMPDIR']", "'/dev/shm'"]
            .map(|place| format!("open({place} + '/f', 'wb', 0).writelines([bytes(2**20)] * 3)"));
        p.expect(&["--max-temp", "8MiB"], &[(&fill[0], "ok"), (&fill[1], "ok"), (&fill[2], "ENOSPC")]);
        p.expect(&[], &fill.each_ref().map(|snippet| (snippet.as_str(), "ok")));
    });
}

#[test]
fn the_probe_names_the_mechanism_that_this_host_has() {
    on_main_hosts(|p| {
        let (memory, tasks) = (mechanism(p, "limit memory"), mechanism(p, "limit tasks"));
        let own = p.touba(&["exec", "--", "sh", "-c", "read -r line < /proc/self/oom_score_adj; echo $line"]);
        assert_eq!(own.stdout, "1000\n");
        let sampled_tasks = if p.host.uid == 0 || !p.host.has_namespaces { "sampling" } else { "RLIMIT_NPROC" };
        assert_eq!(tasks, if memory == "sampling" { sampled_tasks } else { "cgroup v2" });
        // A machine that is made for the tests says what they must find.
        assert!(std::env::var("TOUBA_TEST_MECHANISM").ok().is_none_or(|expected| expected == memory), "{memory}");
    });
}
