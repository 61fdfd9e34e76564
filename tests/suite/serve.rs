//! `touba serve`: the protocol, and its bounds.

use serde_json::{Value, json};
use touba_tests::{Project, Server, eventually, on_main_hosts, project};

const TOOL: &str = "import time\ndef handle(a):\n    time.sleep(a.get('sleep', 0))\n    return a['echo']";

#[test]
fn each_method_answers() {
    on_main_hosts(|p| {
        p.write("tool.py", TOOL);
        let mut server = p.serve(&["--handler-diagnostics", "log"]);
        let id = server.open("tool.py:handle", json!({}), 1);
        assert_eq!(server.call(&id, json!({"echo": 1}))["value"], 1);
        let failure = server.result("call", json!({"handler": "tool.py"}));
        assert!(failure["error"]["class"] == "KeyError" && p.read("log").contains("KeyError"));

        let process =
            server.open(json!({"command": "sed", "args": [r#"s/.*/{"ok": true, "value": &}/"#]}), json!({}), 1);
        assert!(server.call(&process, Value::Null)["value"]["arguments"].is_null() && server.was_warm());
        assert_eq!(server.result("exec", json!({"argv": ["cat"], "stdin": "é"}))["stdout"], "é");
        assert_eq!(server.result("probe", json!({}))["available"], true);

        let flawed = json!({"handler": "tool.py", "policy": {"timeout": 1}});
        assert_eq!(server.result("call", flawed.clone())["error"]["hint"], "Did you mean `timeout_ms`?");
        for (params, code) in
            [(flawed, "PolicyInvalid"), (json!({"handler": {"command": "true"}, "reuse": "fork"}), "UnsupportedPolicy")]
        {
            let open = server.send("open", params);
            assert_eq!(server.response(open)["error"]["data"]["code"], format!("HandlerSandbox{code}"));
        }
        for id in [&id, &process] {
            server.result("close", json!({"id": id}));
        }
        assert!(eventually(1, || p.processes().len() == 1), "{:?}", p.processes());
        let late = server.send("call", json!({"id": id}));
        assert_eq!(server.response(late)["error"]["code"], -32602);
        server.finish().succeeded();
    });
}

#[test]
fn a_malformed_line_gets_an_error_and_the_server_goes_on() {
    let p = project();
    let mut server = p.serve(&[]);
    let long = vec![b' '; 33 << 20];
    for (line, id, code) in [
        (&b"{"[..], Value::Null, -32700),
        (b"\xff\xfe", Value::Null, -32700),
        (b"[]", Value::Null, -32600),
        (&long, Value::Null, -32600),
        (br#"{"id": "a", "method": "probe"}"#, "a".into(), -32600),
        (br#"{"jsonrpc": "2.0", "id": {}, "method": "probe"}"#, Value::Null, -32600),
        (br#"{"jsonrpc": "2.0", "id": 7, "method": "other"}"#, 7.into(), -32601),
        (br#"{"jsonrpc": "2.0", "id": 7, "method": "exec", "params": [["true"]]}"#, 7.into(), -32602),
        (
            br#"{"jsonrpc": "2.0", "id": 7, "method": "call", "params": {"handler": "a.py", "polcy": {}}}"#,
            7.into(),
            -32602,
        ),
        (br#"{"jsonrpc": "2.0", "id": 7, "method": "call", "params": {"id": "h1", "policy": {}}}"#, 7.into(), -32602),
    ] {
        server.write(line);
        let response = server.read();
        assert_eq!((&response["id"], &response["error"]["code"]), (&id, &code.into()), "{response}");
    }
    // Neither an empty line nor a notification is answered.
    server.write("\r\n{\"jsonrpc\": \"2.0\", \"method\": \"other\"}\r");
    for argv in [json!([]), json!(["a\u{0}"])] {
        assert_eq!(server.result("exec", json!({"argv": argv}))["error"]["code"], "HandlerSandboxExecutionFailed");
    }
    assert_eq!(server.result("exec", json!({"argv": ["true"]}))["ok"], true);
    assert_eq!(server.finish().succeeded().stdout, "");
}

fn count(p: &Project, name: &str) -> usize {
    p.processes().iter().filter(|(_, known)| known == name).count()
}

#[test]
fn sandboxes_are_bounded_and_a_call_can_be_cancelled_in_any_state() {
    let p = project();
    let mut server = p.serve(&[]);
    let sleep = json!({"argv": ["sleep", "600"], "policy": {"timeout_ms": 600_000}});
    let at_once = server.send("exec", sleep.clone());
    server.send("cancel", json!({"request": at_once}));
    assert_eq!(server.response(at_once)["result"]["error"]["code"], "ToolHandlerCancelled");
    assert_eq!(p.processes().len(), 1);

    let requests: Vec<_> = (0..70).map(|_| server.send("exec", sleep.clone())).collect();
    assert!(eventually(60, || count(&p, "sleep") == 64));
    for request in [requests[69], requests[0]] {
        assert_eq!(server.result("cancel", json!({"request": request}))["cancelled"], true);
        assert_eq!(server.response(request)["result"]["error"]["code"], "ToolHandlerCancelled");
        assert!(count(&p, "sleep") <= 64);
    }
    assert_eq!(server.result("cancel", json!({"request": requests[0]}))["cancelled"], false);
    assert_eq!(server.finish().succeeded().stdout.matches("ToolHandlerCancelled").count(), 68);
    assert_eq!(p.processes(), []);
}

#[test]
fn a_client_that_does_not_read_is_not_read_from() {
    let p = project();
    let flood = r#"yes '{"jsonrpc": "2.0", "id": 1, "method": "other"}' | head -c 20000000"#;
    // The writer finishes only if the server takes it all.
    let run = |reader: &str| {
        p.sh(&format!("{{ {flood} && touch {reader}-took-all; }} | touba serve | {reader} 2 > /dev/null"))
    };
    p.script("../bin/drain", "#!/bin/sh\ncat");
    run("sleep");
    assert!(!p.exists("sleep-took-all"));
    p.sh(&format!(
        "{{ {} && touch drained; }} | touba serve | drain > /dev/null",
        flood.replace("20000000", "1000000")
    ))
    .succeeded();
    assert!(p.exists("drained"));
}

#[test]
fn a_full_server_still_notices_that_its_client_has_gone() {
    let p = project();
    let mut server = p.serve(&[]);
    for _ in 0..1025 {
        server.write(r#"{"jsonrpc": "2.0", "method": "exec", "params": {"argv": ["sleep", "600"], "policy": {"timeout_ms": 600000}}}"#);
    }
    server.finish().succeeded();
    assert!(eventually(5, || p.processes().is_empty()));
}

/// `TOUBA_TEST_CALLS` makes it longer.
#[test]
fn mixed_concurrent_calls_each_get_their_own_answer_and_leave_nothing() {
    mixed_calls("none", 4);
    mixed_calls("fork", 8);
}

fn mixed_calls(reuse: &str, stopped_when_idle: usize) {
    let p = project();
    p.write("tool.py", TOOL);
    let mut server = p.serve(&[]);
    let (patient, hasty) = (
        server.result(
            "open",
            json!({"handler": "tool.py", "policy": {"timeout_ms": 600_000}, "pool": 4, "reuse": reuse}),
        )["id"]
            .take(),
        server.open("tool.py", json!({"timeout_ms": 50}), 0),
    );
    let pid = server.process.0.id();
    let batch = |server: &mut Server, first: u64| {
        let start = |number: u64| {
            let (id, input) = match number % 4 {
                0 => (&patient, json!({"echo": number})),
                1 => (&patient, json!({})),
                2 => (&hasty, json!({"sleep": 600})),
                _ => (&patient, json!({"sleep": 600})),
            };
            (number, server.send("call", json!({"id": id, "input": input})))
        };
        for (number, request) in (first..first + 32).map(start).collect::<Vec<_>>() {
            if number % 4 == 3 {
                server.result("cancel", json!({"request": request}));
            }
            let outcome = server.response(request)["result"].take();
            let expected = [
                Value::Null,
                "ToolHandlerProcessError".into(),
                "ToolHandlerTimeout".into(),
                "ToolHandlerCancelled".into(),
            ];
            assert_eq!(outcome["error"]["code"], expected[number as usize % 4]);
            assert!(number % 4 != 0 || outcome["value"] == number);
        }
    };
    // Descriptors, mounts and processes once the pool is full again, and resident memory.
    let measure = |server: &mut Server| {
        let read = |file: &str| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
        server.until_waiting(&p, stopped_when_idle);
        let resident: u64 = read("statm").split(' ').nth(1).unwrap().parse().unwrap();
        (
            [
                std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
                read("mountinfo").lines().count(),
                p.processes().len(),
            ],
            resident * 4096,
        )
    };
    batch(&mut server, 0);
    let before = measure(&mut server);
    let calls = std::env::var("TOUBA_TEST_CALLS").map_or(320, |calls| calls.parse().unwrap());
    for first in (32..calls).step_by(32) {
        batch(&mut server, first);
    }
    let after = measure(&mut server);
    println!("{before:?} {after:?}");
    assert!(after.0 == before.0 && after.1 < before.1 + (8 << 20));
}

#[test]
fn a_busy_handler_wins_a_place_from_idle_ones_and_handlers_that_take_turns_keep_theirs() {
    let p = touba_tests::project();
    p.script("tool", "#!/bin/sh\necho '{\"ok\": true, \"value\": 1}'");
    let mut server = p.serve(&[]);
    let places = 64.max(nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN).unwrap().unwrap() as usize);
    let [busy, idle] = [1, places - 1].map(|size| server.open(json!({"command": "./tool"}), json!({}), size));
    server.until_waiting(&p, places);
    let late = server.open(json!({"command": "./tool"}), json!({}), 1);
    server.call(&busy, 0);
    assert!(server.call(&late, 0)["ok"] == true && !server.was_warm());
    server.until_waiting(&p, places);
    for id in [&late, &busy, &idle, &late, &busy, &idle] {
        assert!(server.call(id, 0)["ok"] == true && server.was_warm());
        server.until_waiting(&p, places);
    }
}

#[test]
fn a_forked_calls_child_in_a_session_of_its_own_is_asked_to_end_too() {
    let p = touba_tests::Project::new(touba_tests::Host::ubuntu_user());
    p.write("out/empty", "");
    p.write(
        "tool.py",
        "import os, signal, time\ndef handle(_):\n    signal.signal(15, signal.SIG_IGN)\n    if not os.fork():\n        \
         os.setsid(); signal.signal(15, lambda *_: open('out/asked', 'w'))\n    time.sleep(600)",
    );
    let policy = json!({"grants": ["process", "filesystem_write"], "timeout_ms": touba_tests::patience(1).as_millis() as u64,
        "sandbox": {"write_paths": ["out"]}});
    let mut server = p.serve(&[]);
    let id = server.open_forking("tool.py", policy);
    assert_eq!(server.call(&id, 0)["error"]["code"], "ToolHandlerTimeout");
    assert!(p.exists("out/asked"));
}

#[test]
fn an_edit_to_a_file_that_is_mounted_among_many_files_of_code_takes_effect_at_once() {
    let p = touba_tests::project();
    for number in 0..400 {
        p.write(format!("my lib/m{number}.py"), "value = 0");
    }
    p.write("outside.py", "value = 1");
    p.write("tool.py", "import sys; sys.path.append('my lib'); import m0\ndef handle(_): return m0.value");
    let mounted = "exec bwrap --dev-bind / / --bind outside.py \"$PWD/my lib/m0.py\" touba serve";
    let mut server = p.server_of(p.command("sh", &["-c", mounted]));
    let id = server.open("tool.py", json!({"sandbox": {"code_paths": ["my lib"]}}), 1);
    assert_eq!(server.call(&id, 0)["value"], 1);
    assert_eq!(server.call(&id, 0)["value"], 1);
    p.sh("echo value = 2 > outside.py").succeeded();
    assert_eq!(server.call(&id, 0)["value"], 2);
}

#[test]
fn a_call_that_loads_for_itself_is_bounded_by_its_own_timeout_and_reports_what_loading_did() {
    on_main_hosts(|p| {
        let policy = json!({"timeout_ms": 600_000, "grants": ["filesystem_write", "process"], "sandbox": {"write_paths": ["out"]}});
        let plant =
            "import os, time\nos.makedirs('out/.git/hooks', exist_ok=True)\nopen('out/.git/hooks/pre-commit', 'w')";
        let mut server = p.serve(&[]);
        p.sh("mkdir out").succeeded();
        for (rest, code) in [
            ("1 / 0", json!("ToolHandlerProcessError")),
            ("time.sleep(600)", json!("ToolHandlerTimeout")),
            // This one cannot wait, and is started afresh.
            ("os.fork() or time.sleep(600)", Value::Null),
        ] {
            p.write("tool.py", TOOL);
            let id = server.open("tool.py", policy.clone(), 1);
            p.write("tool.py", format!("{plant}\n{rest}\n{TOOL}"));
            let outcome = server.result("call", json!({"id": id, "input": {"echo": 1}, "timeout_ms": 3000}));
            assert!(outcome["error"]["code"] == code && outcome["set_aside"][0].is_object(), "{outcome}");
            server.result("close", json!({"id": id}));
            p.sh("rm -rf out/.git").succeeded();
        }
    });
}
