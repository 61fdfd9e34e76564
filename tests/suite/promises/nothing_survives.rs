use std::time::Duration;

use nix::sys::signal::{SIGINT, SIGKILL, SIGSTOP, SIGTERM, kill};
use nix::unistd::Pid;
use touba_tests::{Project, Running, eventually, on_every_host, patience};

/// Leaves a grandchild in a session of its own, deaf to SIGTERM, and waits as long as it is told.
const DETACH: &str = "
import os, signal, time
def handle(seconds):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    open(os.environ['TMPDIR'] + '/scratch', 'w').close()
    if not os.fork():
        os.setsid()
        if not os.fork():
            open('out/detached', 'w').close()
            time.sleep(60)
        os._exit(0)
    while not os.path.exists('out/detached'):
        time.sleep(0.01)
    time.sleep(seconds)
";

fn start(p: &Project, flags: &[&str]) -> Running {
    p.write("detach.py", DETACH);
    p.mkdir("out");
    let _ = std::fs::remove_file(p.path("out/detached"));
    Running::start(
        &mut p.command("touba", &[&["call", "--allow-process", "--write", "out", "detach.py"], flags].concat()),
    )
}

/// The control: the grandchild really exists, and the harness sees it.
fn start_and_see_the_grandchild(p: &Project, flags: &[&str]) -> Running {
    let running = start(p, flags);
    assert!(eventually(20, || p.exists("out/detached")));
    assert!(p.processes().iter().filter(|(_, name)| name.starts_with("python")).count() >= 2);
    running
}

/// bubblewrap's outer process and the launcher, in that order. Without namespaces, the launcher is both.
fn helpers(p: &Project) -> [Pid; 2] {
    let is_launcher = |id: i32| {
        let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
    };
    let processes = p.processes();
    if !p.host.has_namespaces {
        return [Pid::from_raw(processes.iter().find(|(_, name)| name == "touba-sandbox").unwrap().0); 2];
    }
    let bwrap = processes.iter().find(|(_, name)| name == "bwrap");
    [bwrap, processes.iter().find(|(id, _)| is_launcher(*id))].map(|found| Pid::from_raw(found.unwrap().0))
}

#[test]
fn a_detached_grandchild_is_gone_when_the_outcome_is_returned() {
    on_every_host(|p| {
        let timeout = format!("{}s", patience(2).as_secs());
        start_and_see_the_grandchild(p, &["--timeout", &timeout, "--input", "60"]).finish().failure("Timeout");
        assert_eq!(p.processes(), []);

        start(p, &["--input", "0"]).finish().succeeded();
        assert!(p.exists("out/detached"));
        assert_eq!(p.processes(), []);

        for signal in [SIGINT, SIGTERM] {
            let running = start_and_see_the_grandchild(p, &["--input", "60"]);
            running.signal(signal);
            running.finish().failure("Cancelled");
            assert_eq!(p.processes(), []);
        }
    });
}

#[test]
fn everything_is_gone_within_a_second_of_the_supervisors_death() {
    on_every_host(|p| {
        let running = start_and_see_the_grandchild(p, &["--input", "60"]);
        let mut files = p.lasting_listing();
        files.retain(|path| !path.ends_with("s"));
        running.signal(SIGKILL);
        assert!(eventually(1, || p.processes().is_empty()), "{:?}", p.processes());
        assert_eq!(running.finish().status, -9);
        assert_eq!(p.lasting_listing(), files);
    });
}

#[test]
fn the_same_holds_at_any_instant_of_the_start() {
    on_every_host(|p| {
        let mut caught_bubblewrap = 0;
        for step in 0..40 {
            let running = start(p, &["--input", "60"]);
            // Half the kills are timed from the supervisor's start, and half from the start of the sandbox's first program.
            let children = format!("/proc/{0}/task/{0}/children", running.0.id());
            let end = std::time::Instant::now() + patience(10);
            let has_started = || {
                let name_of = |id| std::fs::read_to_string(format!("/proc/{id}/comm")).unwrap_or_default();
                let children = std::fs::read_to_string(&children).unwrap();
                children.split_whitespace().any(|id| ["bwrap\n", "touba-sandbox\n"].contains(&&*name_of(id)))
            };
            while step % 2 == 1 && !has_started() && std::time::Instant::now() < end {}
            std::thread::sleep(Duration::from_micros(step * 350));
            caught_bubblewrap += usize::from(has_started());
            running.signal(SIGKILL);
            assert!(eventually(1, || p.processes().is_empty()), "step {step}: {:?}", p.processes());
            running.finish();
        }
        assert!(caught_bubblewrap >= 20);
        assert!(p.listing("../tmp").is_empty());
    });
}

#[test]
fn killing_or_stopping_a_helper_leaves_nothing_either() {
    on_every_host(|p| {
        let running = start_and_see_the_grandchild(p, &["--input", "60"]);
        kill(helpers(p)[1], SIGKILL).unwrap();
        running.finish().failure("Lost");
        assert_eq!(p.processes(), []);

        // The supervisor's own deadline and pidfd need neither of them.
        let timeout = format!("{}s", patience(2).as_secs());
        let running = start_and_see_the_grandchild(p, &["--timeout", &timeout, "--input", "60"]);
        let [bwrap, launcher] = helpers(p);
        kill(launcher, SIGSTOP).unwrap();
        if bwrap != launcher {
            kill(bwrap, SIGKILL).unwrap();
        }
        running.finish().failure("Timeout");
        assert_eq!(p.processes(), []);
    });
}
