//! What is particular to a lasting sandbox. The other promises run in one through `Project::call`.

use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};
use touba_tests::{Lasting, Project, eventually, in_lasting_sandboxes, patience};

use super::limits::{hog, memory_hogs};

/// Leaves a process in a session of its own, deaf to SIGTERM, with the interpreter and a file in each private place.
fn fill(p: &Project, sandbox: &mut Lasting) {
    let line = "touch a /tmp/a $TMPDIR/b ~/a; setsid sh -c 'trap \"\" TERM; exec sleep 600' >/dev/null 2>&1 &";
    assert_eq!((&sandbox.sh(line)["exit_code"], &sandbox.cell("1")["text"]), (&json!(0), &json!("1")));
    assert!(eventually(20, || p.processes().iter().any(|(_, name)| name == "sleep")));
}

fn only_the_server_is_left(p: &Project) -> bool {
    p.processes().len() == 1
}

fn with_limits(p: &Project, limits: Value) -> Lasting {
    p.lasting(json!({"policy": {"sandbox": {"limits": limits}}}))
}

#[test]
fn a_host_that_cannot_confine_opens_nothing() {
    in_lasting_sandboxes(|p| {
        let (variable, leaky) = p.without_isolation();
        for (name, value) in [("TOUBA_MAX_LANDLOCK_ABI", "2"), (variable, leaky.as_str())] {
            let mut command = p.command("touba", &["serve"]);
            command.env(name, value);
            let mut server = p.server_of(command);
            let request = server.send("sandbox.open", json!({}));
            assert_eq!(server.response(request)["error"]["data"]["code"], "HandlerSandboxUnavailable", "{name}");
        }
        assert_eq!(p.lasting(json!({})).sh("echo ran")["stdout"], "ran\n");
    });
}

#[test]
fn neither_a_command_nor_a_file_request_reaches_what_is_not_granted() {
    in_lasting_sandboxes(|p| {
        p.write("private", "key");
        p.write("data/a", "open");
        let policy = json!({"grants": ["filesystem_read"], "sandbox": {"read_paths": ["data"]}});
        let mut sandbox = p.lasting(json!({"policy": policy}));
        let (private, open) = (p.text("private"), p.text("data/a"));
        sandbox.sh(&format!("ln -s {private} link"));
        for path in [&private, "link", "../../../etc/shadow", &format!("/proc/1/root{private}")] {
            let code = sandbox.ask("read", json!({"path": path})).unwrap_err()["code"].take();
            assert!(code == "ENOENT" || code == "EACCES", "{path}: {code}");
            assert_eq!(sandbox.sh(&format!("cat {path}"))["exit_code"], 1);
        }
        for path in [&private, &open, "link"] {
            assert!(sandbox.ask("write", json!({"path": path, "data": ""})).is_err(), "{path}");
        }
        assert_eq!(
            sandbox.ask("remove", json!({"path": open})).unwrap_err()["code"],
            if p.host.has_namespaces { "EROFS" } else { "EACCES" }
        );
        assert_eq!([p.read("private"), p.read("data/a")], ["key", "open"]);
        assert_eq!(sandbox.ask("read", json!({"path": open})).unwrap()["data"], "b3Blbg==");

        // The server has `TOUBA_LOG`, and the agent has pipes to it.
        let seen = sandbox.sh("env | grep -c TOUBA; ls /proc/self/fd");
        assert_eq!(seen["stdout"], "0\n0\n1\n2\n3\n");
    });
}

#[test]
fn two_sandboxes_of_one_server_are_strangers() {
    in_lasting_sandboxes(|p| {
        let mut sandbox = p.lasting(json!({}));
        fill(p, &mut sandbox);
        sandbox.cell("import socket; server = socket.create_server(('127.0.0.1', 4711))");
        let connect = "import socket; socket.create_connection(('127.0.0.1', 4711))";
        let look = "ls a /tmp/a $TMPDIR/b ~/a 2>/dev/null | wc -l; pgrep -c sleep";
        let filled = if p.host.has_namespaces { "4\n1\n" } else { "3\n1\n" };
        assert_eq!((&sandbox.sh(look)["stdout"], &sandbox.cell(connect)["error"]), (&json!(filled), &Value::Null));

        sandbox.id = sandbox.server.result("sandbox.open", json!({}))["id"].take();
        assert_eq!(sandbox.sh(look)["stdout"], "0\n0\n");
        assert_eq!(sandbox.cell("server")["error"]["name"], "NameError");
        assert_eq!(sandbox.cell(connect)["error"]["name"], "ConnectionRefusedError");
    });
}

#[test]
fn closing_it_or_the_death_of_its_owner_leaves_no_process_and_no_file() {
    in_lasting_sandboxes(|p| {
        // The first sandbox fills Touba's cache.
        p.lasting(json!({})).server.finish();
        let files = p.lasting_listing();

        let mut sandbox = p.lasting(json!({}));
        fill(p, &mut sandbox);
        let waiting = sandbox.send("exec", json!({"command": "sleep 600"}));
        sandbox.ask("close", json!({})).unwrap();
        assert!(only_the_server_is_left(p), "{:?}", p.processes());
        assert_eq!(sandbox.answer(waiting).unwrap_err()["code"], "ToolHandlerCancelled");
        drop(sandbox);

        let mut sandbox = p.lasting(json!({}));
        fill(p, &mut sandbox);
        sandbox.server.finish().succeeded();
        assert_eq!(p.processes(), []);

        let mut sandbox = p.lasting(json!({}));
        fill(p, &mut sandbox);
        sandbox.server.process.signal(SIGKILL);
        assert!(eventually(1, || p.processes().is_empty()), "{:?}", p.processes());
        assert_eq!(p.lasting_listing(), files);
    });
}

#[test]
fn the_launcher_holds_its_lifetime_while_the_server_is_stopped() {
    in_lasting_sandboxes(|p| {
        let mut sandbox = p.lasting(json!({"policy": {"timeout_ms": patience(4).as_millis() as u64}}));
        fill(p, &mut sandbox);
        sandbox.server.process.signal(SIGSTOP);
        assert!(eventually(20, || only_the_server_is_left(p)), "{:?}", p.processes());
        sandbox.server.process.signal(SIGCONT);
        let error = sandbox.ask("exec", json!({"command": "true"})).unwrap_err();
        assert!(error["code"] == "ToolHandlerTimeout" && error["message"].to_string().contains("lifetime"), "{error}");
    });
}

#[test]
fn a_memory_hog_of_each_kind_ends_it() {
    in_lasting_sandboxes(|p| {
        for kind in memory_hogs(p) {
            println!("{kind}");
            hog(p, kind, &["--max-memory", "48MiB", "--input", "20"]).failure("MemoryExceeded");
        }
        hog(p, "heap", &["--input", "0"]).succeeded();
    });
}

/// While no process runs, the launcher only looks at their clocks.
#[test]
fn the_limits_hold_for_what_wakes_in_an_idle_sandbox() {
    in_lasting_sandboxes(|p| {
        let (memory, cpu) =
            (json!({"max_memory_bytes": 64 << 20}), json!({"max_cpu_ms": patience(2).as_millis() as u64}));
        let hog = "exec python -c 'import time; a = b\"x\" * 10**8; time.sleep(600)'";
        let cases =
            [(memory, hog, "ToolHandlerMemoryExceeded"), (cpu, "while :; do :; done", "ToolHandlerCpuExceeded")];
        let mut sandboxes = cases.map(|(limits, line, code)| {
            let mut sandbox = with_limits(p, limits);
            sandbox.sh(&format!("mkfifo go; (read _ <go; {line}) &"));
            (sandbox, code)
        });
        std::thread::sleep(Duration::from_millis(1500));
        for (sandbox, code) in &mut sandboxes {
            assert_eq!(sandbox.ask("exec", json!({"command": "echo >go; sleep 600"})).unwrap_err()["code"], *code);
        }
    });
}

#[test]
fn a_command_that_uses_up_its_tasks_can_still_be_stopped() {
    in_lasting_sandboxes(|p| {
        let mut sandbox = with_limits(p, json!({"max_tasks": 20}));
        let fork = "import os, time\nfor _ in range(100):\n  try: os.fork() or time.sleep(600)\n  except OSError: print('full'); break\ntime.sleep(600)";
        match sandbox
            .ask("exec", json!({"command": ["python", "-c", fork], "timeout_ms": patience(2).as_millis() as u64}))
        {
            Ok(result) => {
                assert_eq!([&result["timed_out"], &result["stdout"]], [&json!(true), &json!("full\n")]);
                assert!(eventually(5, || sandbox.sh("pgrep python")["exit_code"] == 1));
            }
            // Root's tasks are sampled, and without namespaces everybody's.
            Err(error) => assert!(
                (p.host.uid == 0 || !p.host.has_namespaces) && error["code"] == "ToolHandlerTasksExceeded",
                "{error}"
            ),
        }
    });
}
