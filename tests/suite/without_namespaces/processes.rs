//! Signals and survivors, with no pid namespace.

use std::os::unix::process::CommandExt;

use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;
use touba_tests::{Running, eventually};

use super::on_both_hosts;

#[test]
fn no_call_that_takes_an_id_reaches_a_host_process() {
    on_both_hosts(|p| {
        let mut sleeper = p.command("sleep", &["600"]).process_group(0).spawn().unwrap();
        let id = sleeper.id();
        let reaches = [
            format!("os.kill({id}, 0)"),
            format!("os.killpg({id}, 0)"),
            format!("syscall({}, {id}, 0)", libc::SYS_tkill),
            format!("syscall({}, {id}, {id}, 0)", libc::SYS_tgkill),
            format!("import struct; syscall({}, {id}, 0, struct.pack('iii116x', 0, 0, -1))", libc::SYS_rt_sigqueueinfo),
            format!("signal.pidfd_send_signal(os.pidfd_open({id}), 0)"),
            format!("resource.prlimit({id}, resource.RLIMIT_NOFILE, (9, 9))"),
            format!("os.setpriority(os.PRIO_PROCESS, {id}, 19)"),
            format!("os.setpriority(os.PRIO_PGRP, {id}, 19)"),
            format!("os.sched_setaffinity({id}, os.sched_getaffinity(0))"),
            format!("open('/proc/{id}/environ')"),
            format!("open('/proc/{id}/cmdline')"),
            format!("open('/proc/{id}/stat')"),
            format!("os.readlink('/proc/{id}/cwd')"),
        ];
        p.expect_denied(&["--dev"], &reaches.each_ref().map(|reach| (reach.as_str(), "ESRCH|ENOSYS")));
        p.expect(
            &["--dev"],
            &[("os.kill(os.getppid(), 0)", "ESRCH"), ("open('/proc/%d/cmdline' % os.getppid())", "EACCES")],
        );

        let by_a_descriptor = format!(
            "r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, {id}); fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')"
        );
        p.expect(&["--dev"], &[(&by_a_descriptor, "ok|EPERM")]);
        assert!(sleeper.try_wait().unwrap().is_none());
        p.expect_unconfined(&[(&by_a_descriptor, "ok")]);
        assert!(!sleeper.wait().unwrap().success());
    });
}

#[test]
fn a_call_signals_its_own_processes_groups_and_threads() {
    on_both_hosts(|p| {
        let child = "child = subprocess.Popen(['sleep', '600'], start_new_session=True)";
        let thread =
            "import threading; other = threading.Timer(0.2, int); other.start(); signal.pthread_kill(other.ident, 0)";
        p.expect(
            &["--preset", "shell"],
            &[
                (&format!("{child}; os.kill(child.pid, 15); child.wait()"), "=-15"),
                (&format!("{child}; os.killpg(child.pid, 9); child.wait()"), "=-9"),
                (thread, "ok"),
            ],
        );
    });
}

/// Four processes each fork, exit and make a new session, as fast as they can, for at most a minute.
const HOP: &str = r#"
#include <stdio.h>
#include <time.h>
#include <unistd.h>
int main(void) {
    time_t end = time(0) + 60;
    if (fork()) { usleep(50000); puts("hopping"); fflush(stdout); sleep(60); return 0; }
    fork(); fork();
    while (time(0) < end) { if (fork()) _exit(0); setsid(); }
}"#;

#[test]
fn a_process_that_keeps_changing_its_id_does_not_survive() {
    on_both_hosts(|p| {
        p.write("hop.c", HOP);
        p.bare("cc", &["-o", "hop", "hop.c"]).succeeded();
        for victim in ["hop", "touba", "touba-sandbox"] {
            p.write("out", "");
            let line = "exec touba exec --allow-process --max-tasks 9999 --timeout 1m -- ./hop >out";
            let running = Running::start(&mut p.command("sh", &["-c", line]));
            assert!(eventually(20, || p.read("out") == "hopping\n"));
            // Of those called hop, only the first stays long enough to be listed twice.
            let before = p.processes();
            std::thread::sleep(std::time::Duration::from_millis(100));
            for (id, _) in p.processes().iter().filter(|process| process.1 == victim && before.contains(process)) {
                let _ = kill(Pid::from_raw(*id), SIGKILL);
            }
            running.finish();
            assert!(eventually(2, || p.processes().iter().all(|(_, name)| name != "touba-sandbox")));
            // A look can miss one that hops, but not so many in a row.
            assert!((0..50).all(|_| p.processes().is_empty()), "{victim}");
        }
    });
}

#[test]
fn a_child_that_touba_has_inherited_is_not_taken_for_a_handlers() {
    const HELPER: &str = "#include <linux/filter.h>
#include <sys/prctl.h>
#include <unistd.h>
int main(void) {
    struct sock_fprog allow_all = {1, &(struct sock_filter){BPF_RET, 0, 0, 0x7fff0000}};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &allow_all) || sleep(60);
}";
    let p = super::project();
    p.write("helper.c", HELPER);
    p.bare("cc", &["-o", "helper", "helper.c"]).succeeded();
    let fill = "import tempfile, time; f = tempfile.TemporaryFile(); f.write(bytes(64 << 20)); time.sleep(20)";
    let ended =
        p.sh(&format!("./helper &>/dev/null & exec touba exec --output json --max-temp 1M -- python3 -c '{fill}'"));
    assert_eq!(ended.json()["error"]["code"], "ToolHandlerTempExceeded");
    let [(id, name)] = &p.processes()[..] else { panic!("{:?}", p.processes()) };
    assert_eq!(name, "helper");
    kill(Pid::from_raw(*id), SIGKILL).unwrap();
}
