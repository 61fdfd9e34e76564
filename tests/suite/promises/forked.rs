//! What is particular to fork mode. The other promises run in it through `Project::call`.

use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};
use touba_tests::{Host, Project, Server, eventually, patience, side_by_side};

const ATTEMPTS: &str = "attempts.py";

fn on_hosts_that_fork(test: impl Fn(&Project, &mut Server) + Sync) {
    side_by_side([Host::caller(), Host::ordinary_user().with_abi(3)], |host| {
        let p = Project::new(host);
        p.prepare_attempts(&[]);
        let mut server = p.serve(&[]);
        test(&p, &mut server);
        server.finish().succeeded();
        assert_eq!(p.processes(), []);
    });
}

fn attempt(server: &mut Server, id: &Value, snippet: &str) -> Value {
    let mut outcome = server.call(id, [snippet]);
    assert!(server.was_warm() && outcome["ok"] == true, "{snippet}: {outcome}");
    outcome["value"][0].take()
}

#[test]
fn a_call_leaves_nothing_for_the_next() {
    // How to leave it, how to look for it, and whether the template is good for another call.
    let cases = [
        ("setattr(sys, 'left', 1)", "hasattr(sys, 'left')", true),
        ("os.environ.update(LEFT='1')", "'LEFT' in os.environ", true),
        ("os.chdir('/')", "os.getcwd() == '/'", true),
        ("os.dup2(0, 40)", "os.path.exists('/dev/fd/40')", true),
        ("open(tmp + '/left', 'w')", "os.path.exists(tmp + '/left')", true),
        ("open('/dev/shm/left', 'w+').write('x')", "open('/dev/shm/left', 'a+').tell() > 0", true),
        ("os.makedirs(home + '/a/b'); os.symlink('/', home + '/a/b/c')", "os.listdir(home) != []", true),
        ("os.utime(home, (1, 2))", "os.stat(home).st_mtime == 2", true),
        ("os.makedirs(tmp + '/a/b'); os.chmod(tmp + '/a', 0)", "os.path.exists(tmp + '/a')", false),
        ("os.chmod(home, 0o711)", "os.stat(home).st_mode & 0o777 == 0o711", false),
        ("os.rename(home, tmp + '/left'); os.symlink(tmp + '/left', home)", "os.path.islink(home)", false),
        ("os.fork() or (os.setsid(), time.sleep(60))", "len(set(processes()) - {1}) > 2", true),
    ];
    let connect = "a = socket.create_server(('127.0.0.1', 4711)); b = socket.create_connection(('127.0.0.1', 4711)); a.accept()[0].close()";
    let with_namespaces = [
        ("os.setxattr('/tmp', 'user.left', b'1')", "'user.left' in os.listxattr('/tmp')", false),
        (connect, "':1267 ' in open('/proc/net/tcp').read()", false),
    ];
    let port_is_taken = "a = socket.socket(); __import__('ctypes').CDLL(None).bind(a.fileno(), b'\\2\\0\\x12\\x67' + bytes(12), 16) != 0";
    let without_namespaces = [(connect, port_is_taken, true)];
    on_hosts_that_fork(|p, server| {
        let id = server.open_forking(ATTEMPTS, json!({"grants": ["process"]}));
        let cases = [&cases[..], if p.host.has_namespaces { &with_namespaces } else { &without_namespaces }].concat();
        for (leave, look, is_kept) in cases {
            let started = server.sandboxes_started();
            let tmp = if p.host.has_namespaces { "'/tmp'" } else { "os.environ['TMPDIR']" };
            let home = format!("home = os.environ['HOME']; tmp = {tmp}");
            assert_eq!(attempt(server, &id, &format!("{home}; {leave}; {look}")), "=True", "{leave}");
            assert_eq!(attempt(server, &id, &format!("{home}; {look}")), "=False", "{leave}");
            assert_eq!(server.sandboxes_started(), started + usize::from(!is_kept), "{leave}");
        }
    });
}

#[test]
fn a_file_that_loading_wrote_is_the_same_for_every_call() {
    on_hosts_that_fork(|p, server| {
        p.write(
            "tool.py",
            "import os\ncache = os.environ['TMPDIR'] + '/cache'\nopen(cache, 'w').write('old')\ndef handle(new):\n    file = open(cache, 'r+')\n    \
             old = file.read(); file.seek(0); file.write(new)\n    return old",
        );
        let id = server.open_forking("tool.py", json!({}));
        for (new, started) in [("", 1), ("new", 1), ("", 2)] {
            assert_eq!((server.call(&id, new)["value"].take(), server.sandboxes_started()), ("old".into(), started));
        }
    });
}

#[test]
fn a_call_runs_its_own_exit_hooks_and_not_its_templates() {
    on_hosts_that_fork(|p, server| {
        p.mkdir("out");
        p.write(
            "tool.py",
            "import os, tempfile\nkept = [tempfile.TemporaryDirectory(dir='out')]\n\
             def handle(_):\n    kept.append(tempfile.TemporaryDirectory(dir='out'))\n    return len(os.listdir('out'))",
        );
        let policy = json!({"grants": ["filesystem_read", "filesystem_write"], "sandbox": {"read_paths": ["out"], "write_paths": ["out"]}});
        let id = server.open_forking("tool.py", policy);
        for _ in 0..2 {
            assert!(server.call(&id, 0)["value"] == 2 && p.listing("out").len() == 1);
        }
    });
}

#[test]
fn a_queue_for_one_template_holds_up_no_other_request() {
    on_hosts_that_fork(|_, server| {
        let id = server.open_forking(ATTEMPTS, json!({"timeout_ms": 600_000}));
        for _ in 0..70 {
            let _ = server.send("call", json!({"id": id, "input": ["time.sleep(600)"]}));
        }
        assert_eq!(server.result("exec", json!({"argv": ["true"]}))["ok"], true);
    });
}

#[test]
fn a_call_cannot_reach_its_template() {
    on_hosts_that_fork(|_, server| {
        let id = server.open_forking(ATTEMPTS, json!({"grants": ["process"]}));
        for (reach, denial) in [
            ("open(f'/proc/{target}/mem', 'rb').close()", "EACCES"),
            ("os.readlink(f'/proc/{target}/fd/63')", "EACCES"),
        ] {
            assert_eq!(
                attempt(server, &id, &format!("[target] = set(processes()) - {{1, os.getpid()}}; {reach}")),
                denial
            );
            assert!(attempt(server, &id, &format!("target = os.getpid(); {reach}")).as_str().unwrap().starts_with('='));
        }
        assert_eq!(server.sandboxes_started(), 1);
    });
}

#[test]
fn a_signal_to_the_template_or_the_launcher_is_denied_or_else_never_reaches_the_next_call() {
    let others = "[template] = set(processes()) - {1, os.getpid()}";
    let waiting = "[line for id in (template, os.getppid()) for line in open(f'/proc/{id}/status') if 'Pnd' in line and \
                   int(line.split()[1], 16) & ~(1 << 16)]";
    on_hosts_that_fork(|p, server| {
        let id = server.open_forking(ATTEMPTS, json!({"grants": ["process"]}));
        let mut sends = vec!["os.kill(template, 40)", "os.kill(template, signal.SIGCONT)", "os.kill(template, 9)"];
        if p.host.has_namespaces {
            sends.extend(["os.kill(1, 40)", "signal.pidfd_send_signal(os.pidfd_open(template), signal.SIGUSR1)"]);
            // This one could be sent later, when nobody looks for it.
            let later = format!("{others}; import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, template)");
            assert_eq!(attempt(server, &id, &later), if p.abi() < 6 { "EPERM" } else { "=0" });
        }
        for send in sends {
            let started = server.sandboxes_started();
            let outcome = server.call(&id, [format!("{others}; {send}")]);
            assert!(p.abi() < 6 || outcome["value"][0] == "EPERM", "{send}: {outcome}");
            let look = if p.host.has_namespaces { format!("{others}; {waiting}") } else { "[]".into() };
            assert_eq!(attempt(server, &id, &look), "=[]", "{send}");
            assert_eq!(server.sandboxes_started(), started + usize::from(p.abi() < 6), "{send}");
        }
        // The control: a call can signal itself, and that costs no template.
        let started = server.sandboxes_started();
        let own = "signal.pthread_sigmask(0, [40]); os.kill(os.getpid(), 40); 40 in signal.sigpending()";
        assert_eq!([attempt(server, &id, own), attempt(server, &id, "0")], ["=True", "=0"]);
        assert_eq!(server.sandboxes_started(), started);
    });
}

#[test]
fn a_runaway_call_is_ended_whole_and_its_template_is_not_loaded_again() {
    on_hosts_that_fork(|p, server| {
        p.write("tool.py", "import os, signal, time\ndef handle(code):\n    exec(code)");
        let limits = json!({"max_memory_bytes": 100 << 20});
        let timeout_ms = patience(1).as_millis() as u64;
        let policy = json!({"grants": ["process"], "timeout_ms": timeout_ms, "sandbox": {"limits": limits}});
        let id = server.open_forking("tool.py", policy);
        for (code, ending) in [
            ("while True: pass", "Timeout"),
            ("signal.signal(15, signal.SIG_IGN); os.fork() or os.setsid(); os.fork(); time.sleep(600)", "Timeout"),
            ("os.kill(os.getpid(), signal.SIGSTOP)", "Timeout"),
            ("os.abort()", "ProcessError"),
            ("hoard = b'x' * (200 << 20); time.sleep(600)", "MemoryExceeded"),
        ] {
            assert_eq!(server.call(&id, code)["error"]["code"], format!("ToolHandler{ending}"), "{code}");
            // The template may be forking again already, by way of one more process.
            assert!(p.processes().iter().filter(|(_, name)| name.starts_with("python")).count() <= 3, "{code}");
            server.until_waiting(p, 2);
            assert!(server.call(&id, "")["ok"] == true && server.was_warm(), "{code}");
            assert_eq!(server.sandboxes_started(), 1, "{code}");
        }
    });
}

#[test]
fn a_template_forks_only_for_a_call_unless_it_may_have_children() {
    on_hosts_that_fork(|p, server| {
        p.write(
            "tool.py",
            "import os\ndef forks():\n    try: return bool(os.waitpid(os.fork() or os._exit(0), 0))\n    \
             except PermissionError: return False\nloading = forks()\ndef handle(_): return [loading, forks()]",
        );
        for (grants, expected) in [(json!([]), false), (json!(["process"]), true)] {
            let id = server.open_forking("tool.py", json!({"grants": grants}));
            for _ in 0..2 {
                assert!(server.call(&id, 0)["value"] == json!([expected, expected]) && server.was_warm());
            }
        }
    });
}

#[test]
fn a_fork_that_the_supervisor_cannot_answer_does_not_happen() {
    const TOOL: &str = "\
import os, time
def handle(_):
    # Without namespaces, a look by a plain path would wait for the supervisor too.
    out = os.open('out', os.O_PATH)
    os.mkdir('out/began')
    while not os.access('go', os.F_OK, dir_fd=out): time.sleep(0.01)
    os.mkdir('out/asking')
    if os.fork() == 0: os.mkdir('out/forked'); os._exit(0)
    os.wait()
";
    // The first is the control: a handler that may have children needs no answer.
    for (has_children, then) in [(true, SIGCONT), (false, SIGCONT), (false, SIGKILL)] {
        let p = Project::new(Host::ubuntu_user());
        p.write("tool.py", TOOL);
        p.mkdir("out");
        let mut grants = vec!["filesystem_read", "filesystem_write"];
        grants.extend(has_children.then_some("process"));
        let policy = json!({"grants": grants, "sandbox": {"read_paths": ["out"], "write_paths": ["out"]}});
        let mut server = p.serve(&[]);
        let id = server.open_forking("tool.py", policy);
        let call = server.send("call", json!({"id": id}));
        assert!(eventually(20, || p.exists("out/began")));
        server.process.signal(SIGSTOP);
        p.write("out/go", "");
        assert!(eventually(20, || p.exists(if has_children { "out/forked" } else { "out/asking" })));
        // This is time for a fork that must not happen.
        std::thread::sleep(Duration::from_millis(200));
        server.process.signal(then);
        if then == SIGKILL {
            assert!(eventually(5, || p.processes().is_empty()));
        } else {
            let class = if has_children { Value::Null } else { "PermissionError".into() };
            assert_eq!(server.response(call)["result"]["error"]["class"], class);
            assert!(server.was_warm());
        }
        assert_eq!(p.exists("out/forked"), has_children);
    }
}

#[test]
fn a_handler_that_a_fork_would_betray_gets_a_sandbox_for_each_call() {
    on_hosts_that_fork(|p, server| {
        for (loading, is_forked) in [
            ("shared = [0]", true),
            ("import mmap; shared = mmap.mmap(-1, 1)", false),
            ("import threading, time; shared = [0]; threading.Thread(target=time.sleep, args=[60]).start()", false),
            ("import os; shared = [0]; os.mkfifo(os.environ['TMPDIR'] + '/fifo')", false),
        ] {
            p.write("tool.py", format!("{loading}\ndef handle(_):\n    shared[0] += 1\n    return shared[0]"));
            let id = server.open_forking("tool.py", json!({}));
            for _ in 0..2 {
                assert!(server.call(&id, 0)["value"] == 1 && server.was_warm() == is_forked, "{loading}");
            }
        }
    });
}

#[test]
fn each_call_has_its_own_clock_limits_and_failure() {
    on_hosts_that_fork(|p, server| {
        p.write("tool.py", "import random, time\ndef handle(code):\n    return eval(code)");
        let second = patience(1).as_millis() as u64;
        // The CPU limit must come before the timeout, even for a call that gets a tenth of a core.
        let policy = json!({"timeout_ms": 5 * second, "sandbox": {"limits": {"max_cpu_ms": second / 2}}});
        let id = server.open_forking("tool.py", policy);
        let spin = |ms: u64| format!("any(time.process_time() * 1000 > {ms} for _ in range(10**9))");
        let usage = |outcome: Value, key: &str| {
            assert_eq!(outcome["ok"], true);
            outcome["usage"][key].as_u64().unwrap()
        };
        for _ in 0..3 {
            assert!((second / 5..second / 2).contains(&usage(server.call(&id, spin(second / 4)), "cpu_ms")));
        }
        assert!(usage(server.call(&id, "len(b'x' * 10**8)"), "peak_memory_bytes") > 100_000_000);
        assert!(usage(server.call(&id, "0"), "peak_memory_bytes") < 50_000_000);
        assert_eq!(server.call(&id, "1 / 0")["error"]["position"]["line"], 3);
        assert_eq!(server.call(&id, "__import__('os')._exit(3)")["error"], json!({"code": "ToolHandlerNonZeroExit"}));
        assert_ne!(server.call(&id, "random.random()")["value"], server.call(&id, "random.random()")["value"]);
        assert_eq!(server.sandboxes_started(), 1);
        for (code, ending) in [(spin(60 * second), "CpuExceeded"), ("time.sleep(600)".into(), "Timeout")] {
            assert_eq!(server.call(&id, code)["error"]["code"], format!("ToolHandler{ending}"));
            assert!(server.call(&id, "1")["value"] == 1 && server.was_warm());
        }
    });
}

#[test]
fn calls_wait_in_order_can_be_cancelled_and_see_an_edit() {
    on_hosts_that_fork(|p, server| {
        p.mkdir("out");
        let tool = "import time\nlog = open('out/log', 'a')\nlog.write('<')\n\
                    def handle(n):\n    log.write(str(n))\n    if n == 0: log.flush(); time.sleep(600)\n    return 'old'";
        p.write("tool.py", tool);
        let policy =
            json!({"grants": ["filesystem_write"], "timeout_ms": 600_000, "sandbox": {"write_paths": ["out"]}});
        let id = server.open_forking("tool.py", policy);
        let requests: Vec<_> = (0..6).map(|n| server.send("call", json!({"id": id, "input": n}))).collect();
        assert!(eventually(20, || p.read("out/log") == "<0"));
        for cancelled in [requests[3], requests[0]] {
            server.send("cancel", json!({"request": cancelled}));
            assert_eq!(server.response(cancelled)["result"]["error"]["code"], "ToolHandlerCancelled");
        }
        assert_eq!(server.response(requests[5])["result"]["value"], "old");
        assert_eq!(p.read("out/log"), "<01245");

        p.write("tool.py", tool.replace("old", "new"));
        assert!(server.call(&id, 1)["value"] == "new" && server.was_warm());
    });
}

#[test]
fn it_is_refused_for_any_language_but_python() {
    let p = Project::new(Host::ubuntu_user());
    p.write("tool.mjs", "");
    let mut server = p.serve(&[]);
    let open = server.send("open", json!({"handler": "tool.mjs", "reuse": "fork"}));
    let refusal = server.response(open)["error"]["data"].take();
    assert!(refusal["code"] == "HandlerSandboxUnsupportedPolicy" && refusal.to_string().contains("Python"));
}
