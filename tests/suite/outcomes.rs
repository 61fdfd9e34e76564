//! An outcome says what happened, and names the true cause.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use touba_tests::{
    CHECKPOINT, Host, Project, Run, Running, Server, eventually, in_every_mode, on_main_hosts, patience, project,
    run_project,
};

/// Marks its start, and ends when the test lets it.
const GATED: &str = "import os, time\ndef handle(_):\n    open('out/began', 'w').close()\n    \
                     while not os.path.exists('out/go'): time.sleep(0.01)\n    return 'done'\n";

/// The limit of the calls during which the supervisor is stopped.
fn limit_ms() -> u64 {
    patience(2).as_millis() as u64
}

/// Keeps the supervisor stopped until its own timer for a call with that limit has expired.
fn stop_past_the_deadline(p: &Project, supervisor: &Running, lets_it_end: bool) {
    assert!(eventually(20, || p.exists("out/began")));
    // It is then waiting for events, and the stop interrupts that.
    std::thread::sleep(Duration::from_millis(100));
    supervisor.signal(SIGSTOP);
    if lets_it_end {
        p.write("out/go", "");
    }
    std::thread::sleep(Duration::from_millis(limit_ms() + 1500));
    supervisor.signal(SIGCONT);
}

fn gated_project(abi: u32) -> Project {
    let p = Project::new(Host::ordinary_user().with_abi(abi));
    p.write("gated.py", GATED);
    p.mkdir("out");
    p
}

fn promptly(mut running: Running) -> Run {
    assert!(eventually(20, || running.0.try_wait().unwrap().is_some()), "it hangs");
    running.finish()
}

fn shell(p: &Project, line: &str) -> Run {
    promptly(Running::start(&mut p.command("bash", &["-c", line])))
}

#[test]
fn the_launchers_report_decides_when_the_supervisor_was_stopped() {
    let timeout = format!("{}ms", limit_ms());
    let cold = |command: &str, words: &[&str], lets_it_end| {
        let p = gated_project(4);
        let flags = [command, "--timeout", &timeout, "--rw", "out", "--output", "json"];
        let running = Running::start(&mut p.command("touba", &[&flags, words].concat()));
        stop_past_the_deadline(&p, &running, lets_it_end);
        running.finish()
    };
    let pooled = |reuse: &str| {
        let p = gated_project(if reuse == "fork" { 6 } else { 4 });
        let sandbox = json!({"read_paths": ["out"], "write_paths": ["out"]});
        let policy =
            json!({"grants": ["filesystem_read", "filesystem_write"], "timeout_ms": limit_ms(), "sandbox": sandbox});
        let mut server = p.serve(&[]);
        let open = json!({"handler": "gated.py", "policy": policy, "pool": 1, "reuse": reuse});
        let id = server.result("open", open)["id"].take();
        let call = server.send("call", json!({"id": id}));
        stop_past_the_deadline(&p, &server.process, true);
        assert_eq!(server.response(call)["result"]["value"], "done", "{reuse}");
    };
    let script = format!("{GATED}handle(0)");
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(cold("call", &["gated.py"], true).value(), "done"));
        scope.spawn(|| cold("exec", &["--", "python3", "-c", &script], true).succeeded());
        scope.spawn(|| cold("call", &["gated.py"], false).failure("Timeout"));
        scope.spawn(|| pooled("none"));
        if project().abi() >= 6 {
            scope.spawn(|| pooled("fork"));
        }
    });
}

#[test]
fn a_run_records_a_call_that_ended_while_the_supervisor_was_stopped() {
    let check = |is_confined: bool| {
        let p = run_project();
        p.write("gated.py", GATED);
        p.edit_tool(|tool| {
            tool["handler"]["path"] = "gated.py".into();
            tool["timeout_ms"] = limit_ms().into();
            if !is_confined {
                *tool = json!({"handler": tool["handler"], "timeout_ms": limit_ms()});
            }
        });
        p.write_entry("return do(1)");
        let running = Running::start(&mut p.prepare().run_command("default", &["--allow-unconfined"]));
        stop_past_the_deadline(&p, &running, true);
        assert_eq!(running.finish().completed(), "done");
        assert!(!p.read(&p.journal_path()).contains("Timeout"));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check(true));
        scope.spawn(|| check(false));
    });
}

#[test]
fn an_entry_that_ended_in_time_is_not_over_budget_because_the_supervisor_was_stopped() {
    let p = run_project();
    p.replace("src/main.tb", "max_run_ms as 600000", &format!("max_run_ms as {}", limit_ms() + 1000));
    p.write_entry("do({'code': \"open('out/began', 'w').close()\"})\ntime.sleep(0.6)\nreturn 'done'");
    let running = Running::start(&mut p.prepare().run_command("default", &[]));
    assert!(eventually(20, || p.exists("out/began") && p.read(&p.journal_path()).contains("call_finished")));
    stop_past_the_deadline(&p, &running, true);
    assert_eq!(running.finish().completed(), "done");
}

#[test]
fn a_python_result_is_counted_as_utf_8() {
    in_every_mode(|p| {
        p.write("text.py", "def handle(n): return 'я' * n");
        let limited = |n| p.call(&["text.py", "--max-payload", "1000", "--input", n]);
        assert_eq!(limited("499").value(), "я".repeat(499));
        limited("500").failure("OutputTooLarge");
    });
    let p = project();
    p.write("text.py", "def handle(_): return ['\\udc80', '\\\\\\ud83d', '😀']");
    let lone = p.touba(&["call", "text.py", "--output", "text"]).succeeded();
    assert_eq!(lone.stdout.trim(), r#"["\udc80","\\\ud83d","😀"]"#);
}

#[test]
fn the_python_sdk_sends_utf_8_without_spacing() {
    let p = project();
    let sdk = Path::new(env!("CARGO_MANIFEST_DIR")).join("../sdk/python/src");
    assert!(Command::new("cp").arg("-r").args([sdk, p.path("../sdk")]).status().unwrap().success());
    p.write("echo.py", "def handle(value): return value");
    p.write(
        "main.py",
        "import touba\necho = touba.confine('echo.py')\n\
         for value in ['я' * 500_000, [0] * 500_000, '\\udc80']: assert echo(value) == value\n\
         try: echo('я' * 530_000)\nexcept touba.ToubaError as error: print(error.code)",
    );
    assert_eq!(p.sh("PYTHONPATH=../sdk python3 main.py").succeeded().stdout, "ToolHandlerPayloadTooLarge\n");
}

#[test]
fn a_python_entrys_calls_are_counted_as_utf_8() {
    let p = run_project();
    p.edit_tool(|tool| tool["max_payload_bytes"] = 1000.into());
    p.write_entry("return [len(do('я' * 499)), do('\\udc80') == '\\udc80', code(do, 'я' * 500)]");
    assert_eq!(p.prepare().run("default", &[]).completed(), json!([499, true, "ToolHandlerPayloadTooLarge"]));
}

#[test]
fn runs_that_were_recorded_with_escapes_still_resume_and_replay() {
    let p = Project::beneath(Host::ordinary_user(), "/var/tmp");
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/run-v1-escapes/.");
    assert!(Command::new("cp").arg("-r").args([&sample, &p.dir]).status().unwrap().success());
    for path in p.listing(".").iter() {
        p.own(path);
    }

    p.touba(&["approve", CHECKPOINT, "--yes"]).succeeded();
    let first = json!({"was": {"ключ": "я😀"}});
    assert_eq!(p.run("hardened", &["--resume"]).completed(), json!(["é", {"was": ["ü", first]}]));
    // The other run was complete when it was stored.
    let runs: Vec<_> = std::fs::read_dir(p.path(".touba/runs")).unwrap().map(|run| run.unwrap().file_name()).collect();
    assert_eq!(runs.len(), 2);
    for run in runs {
        p.touba(&["journal", "replay", run.to_str().unwrap()]).succeeded();
    }
}

#[test]
fn nothing_that_was_stopped_outlives_the_supervisor() {
    on_main_hosts(|p| {
        p.write("slow.py", "import time; time.sleep(600)");
        let others = |running: &Running| {
            let mut processes = p.processes();
            processes.retain(|(id, _)| *id != running.0.id() as i32);
            processes
        };
        // From bubblewrap's first instant, through its set-up, to the running handler.
        for microseconds in [0, 0, 200, 500, 1000, 2000, 4000, 8000, 300_000] {
            let running = Running::start(&mut p.command("touba", &["call", "slow.py"]));
            let bwrap = spin_until_bubblewrap_runs(&running);
            std::thread::sleep(Duration::from_micros(microseconds));
            kill(Pid::from_raw(-bwrap), SIGSTOP).unwrap();
            assert!(eventually(5, || std::fs::read_to_string(format!("/proc/{bwrap}/stat")).unwrap().contains(") T ")));
            assert!(!others(&running).is_empty());
            running.signal(SIGKILL);
            assert!(eventually(2, || p.processes().is_empty()), "after {microseconds} µs: {:?}", p.processes());
            running.finish();
        }
    });
}

/// Gives bubblewrap's id, which is also that of its process group.
fn spin_until_bubblewrap_runs(supervisor: &Running) -> i32 {
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let end = std::time::Instant::now() + patience(20);
    while std::time::Instant::now() < end {
        for child in read(format!("/proc/{0}/task/{0}/children", supervisor.0.id())).split_whitespace() {
            if read(format!("/proc/{child}/cmdline")).contains("--args") {
                return child.parse().unwrap();
            }
        }
    }
    panic!("bubblewrap was not started");
}

#[test]
fn a_low_limit_on_open_files_works_or_is_named() {
    on_main_hosts(|p| {
        p.write("one.py", "def handle(_): return 1");
        p.write("one.cjs", "exports.handle = () => 1");
        let commands =
            ["call one.py", "call one.cjs", "call --explain one.py", "exec --output json --preset shell -- sh -c :"];
        for command in commands {
            for limit in ["-n 64", "-n 65", "-n 70", "-Sn 16"] {
                shell(p, &format!("ulimit {limit}; exec touba {command}")).succeeded();
            }
            for limit in ["6", "12", "32", "63"] {
                let run = shell(p, &format!("ulimit -n {limit}; exec touba {command}"));
                run.refused("Unavailable", &[&format!("(ulimit -n) is {limit}")]);
            }
        }
        let streamed = shell(p, "ulimit -n 32; exec touba exec -- true");
        assert!(streamed.status == 125 && streamed.stderr.contains("(ulimit -n) is 32"), "{streamed:#?}");
    });
}

#[test]
fn pools_and_runs_work_with_64_open_files() {
    let p = run_project();
    p.write("one.py", "def handle(_): return 1");
    let newest = project();
    newest.write("one.py", p.read("one.py"));
    for (host, reuse) in [(&p, "none"), (&newest, if newest.abi() >= 6 { "fork" } else { "none" })] {
        let mut server = host.server_of(host.command("bash", &["-c", "ulimit -n 64; exec touba serve"]));
        let id = server.result("open", json!({"handler": "one.py", "pool": 1, "reuse": reuse}))["id"].take();
        assert!(server.call(&id, 0)["value"] == 1 && server.was_warm());
    }
    p.edit_tool(|tool| *tool = json!({"handler": {"kind": "function", "path": "one.py"}}));
    p.write_entry("return [do(0), helper(2)]");
    let run = "touba run --run-plan .touba/build/default/touba.run-plan.json --allow-unconfined --output json";
    assert_eq!(shell(p.prepare(), &format!("ulimit -n 64; exec {run}")).completed(), json!([1, 2]));
}

#[test]
fn a_preset_that_is_no_regular_file_is_refused() {
    let p = project();
    p.write("../real.toml", "utilities = ['ls']");
    p.link("../home/.config/touba/presets/linked.toml", p.path("../real.toml"));
    p.link("../home/.config/touba/presets/device.toml", "/dev/zero");
    p.sh("mkfifo ~/.config/touba/presets/pipe.toml").succeeded();
    let with = |name: &str| shell(&p, &format!("exec touba exec --output json --preset {name} -- true"));
    with("linked").succeeded();
    with("pipe").refused("PolicyInvalid", &["pipe.toml", "not a regular file"]);
    with("device").refused("PolicyInvalid", &["device.toml", "not a regular file"]);
    // What a flag names may be a pipe.
    shell(&p, "touba exec --policy <(echo {}) -- true").succeeded();
    shell(&p, r#"touba tool gate_eval --config <(echo '{"harness": {"gates": {"a": {"command": "ls"}}}}') --input @<(echo {})"#)
        .succeeded();
}

#[test]
fn no_fifo_among_toubas_own_files_makes_it_hang() {
    let p = run_project();
    p.prepare().run("default", &[]).completed();
    let write = |content: &str| {
        format!(r#"tool write_to_file --input '{{"path": "a", "content": "{content}", "overwrite": true}}'"#)
    };
    let list = r#"tool execute_process --input '{"command": "ls"}'"#;
    let of_the_workspace = [write("b"), list.into(), "history list".into(), "journal show --workspace .".into()];
    let of_the_run = ["replay", "verify"].map(|command| format!("journal {command} {}", p.run_id().unwrap()));
    for command in [write("a")].iter().chain(&of_the_workspace).chain(&of_the_run) {
        shell(&p, &format!("exec touba {command}")).succeeded();
    }
    for (directory, commands) in [(p.path(".touba"), &of_the_run[..]), (p.records(), &of_the_workspace)] {
        for file in p.listing(directory).into_iter().filter(|path| path.is_file()) {
            let file = file.to_str().unwrap();
            p.sh(&format!("mv {file} ../kept && mkfifo {file}")).succeeded();
            for command in commands {
                println!("{command}, with a FIFO for {file}");
                let run = shell(&p, &format!("exec touba {command}"));
                assert!(run.status >= 0 && !run.stderr.contains("panicked"), "{run:#?}");
            }
            p.sh(&format!("mv ../kept {file}")).succeeded();
        }
    }
}

/// Values with the keys to which serde_json gives a meaning. The tests compare text, since they use it too.
const RESERVED: [&str; 3] = [
    r#"{"v":{"$serde_json::private::RawValue":"12"}}"#,
    r#"{"$serde_json::private::RawValue":["$serde_json::private::_",1.5]}"#,
    r#"{"v":[{"$serde_json::private::Number":"12"}]}"#,
];

#[test]
fn keys_that_serde_json_reserves_pass_through_calls() {
    let p = project();
    p.write("echo.py", "def handle(value): return value");
    let mut server = p.serve(&[]);
    for text in RESERVED {
        p.write("policy.json", format!(r#"{{"configuration": {text}}}"#));
        let call = ["call", "--output", "text", "--policy", "policy.json", "--input", text];
        assert_eq!(p.touba(&[&call[..], &["echo.py"]].concat()).succeeded().stdout.trim(), text);
        let process = p.touba(&[&call[..], &["--", "sed", r#"s/.*/{"ok": true, "value": &}/"#]].concat());
        assert!(process.succeeded().stdout.contains(text));

        let params = format!(r#"{{"handler":"echo.py","input":{text}}}"#);
        server.write(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"call","params":{params}}}"#));
        let answer = server.read_line();
        assert!(answer.contains(&format!(r#""value":{text}"#)), "{answer}");
    }
    let echo = touba_client::confine_with(p.command("touba", &[]), "echo.py", &json!({})).unwrap();
    let value = json!({"$serde_json::private::RawValue": "12", "v": ["$serde_json::private::_", 1.5]});
    assert_eq!(echo.call(&value).unwrap(), value);
}

#[test]
fn keys_that_serde_json_reserves_pass_through_runs_and_tools() {
    let p = run_project();
    p.write_entry("return risky(do(run.input))");
    p.prepare();
    for (profile, text) in ["default", "hardened", "hardened"].into_iter().zip(RESERVED) {
        assert_eq!(p.run(profile, &["--input", text]).status, 75);
        assert!(p.touba(&["approve", CHECKPOINT, "--yes", "--output", "json"]).succeeded().stdout.contains(text));
        assert!(p.run(profile, &["--resume"]).succeeded().stdout.contains(text));
        p.journal("replay", &[]).succeeded();
    }
    let mut server = p.mcp(&["--run-plan", ".touba/build/default/touba.run-plan.json"]);
    for text in RESERVED {
        let params = format!(r#"{{"name":"Do","arguments":{text}}}"#);
        server.write(format!(r#"{{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{params}}}"#));
        let answer = server.read_line();
        assert!(answer.contains(&format!(r#""structuredContent":{text}"#)), "{answer}");
    }
    // The key is no wrapper for another input.
    let wrapped = json!({"$serde_json::private::RawValue": r#"{"path": "tool.py"}"#});
    p.tool("view_file", wrapped).problem("ToolInputInvalid", &["unknown key `$serde_json"]);
}

#[test]
fn a_whole_number_is_an_integer_however_it_is_written() {
    let p = project();
    p.write("lines", "a\nb\nc\n");
    p.write("one.py", "def handle(_): return 1");
    p.configure(json!({"sandbox": {"max_timeout_seconds": 60.0}}));
    let range = json!({"path": "lines", "start_line": 2.0, "end_line": 2.0});
    let plain = p.tool("view_file", json!({"path": "lines", "start_line": 2, "end_line": 2})).value();
    assert_eq!(p.tool("view_file", range.clone()).value(), plain);
    assert_eq!(p.mcp(&[]).tool("view_file", range).unwrap(), plain);
    p.tool("view_file", json!({"path": "lines", "start_line": 1.5})).problem("ToolInputInvalid", &["start_line"]);

    let show = |policy: &str| {
        p.write("policy.json", policy);
        p.touba(&["policy", "show", "--output", "json", "--policy", "policy.json"])
    };
    assert_eq!(show(r#"{"timeout_ms": 5e3}"#).succeeded().json()["limits"]["timeout_ms"], 5000);
    show("{\n\"timeout_ms\": 1.5}").refused("PolicyInvalid", &["policy.json:2", "whole number"]);

    let mut server = p.serve(&[]);
    let open = json!({"handler": "one.py", "pool": 1.0, "policy": {"sandbox": {"limits": {"max_tasks": 9.0}}}});
    let id = server.result("open", open)["id"].take();
    assert!(server.call(&id, 0)["value"] == 1 && server.was_warm());
    let half = server.send("open", json!({"handler": "one.py", "pool": 0.5}));
    assert_eq!(server.response(half)["error"]["code"], -32602);
}

fn mcp_of_version(p: &Project, version: &str) -> Server {
    let mut server = p.server(&["mcp"]);
    let hello = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    assert_eq!(server.result("initialize", hello)["protocolVersion"], version);
    server.write(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
    server
}

#[test]
fn mcp_takes_batches_under_the_version_that_has_them() {
    let p = project();
    p.write("file", "seen");
    let ping = |id: u64| json!({"jsonrpc": "2.0", "id": id, "method": "ping"});
    let call = |id: u64, name: &str, input: Value| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": input}});
    let cancel = |id: u64| json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
    let sleep =
        |id| call(id, "execute_process", json!({"command": "python3", "args": ["-c", "import time; time.sleep(30)"]}));

    let mut server = mcp_of_version(&p, "2025-03-26");
    server
        .write(json!([ping(10), cancel(99), call(11, "view_file", json!({"path": "file"})), 7, ping(10)]).to_string());
    let answers = server.read();
    let answers = answers.as_array().unwrap_or_else(|| panic!("{answers}"));
    assert_eq!(answers.len(), 4);
    assert!(answers.iter().any(|answer| answer["id"] == 10 && answer["result"] == json!({})));
    assert!(answers.iter().any(|answer| answer["id"] == 11 && answer["result"].to_string().contains("seen")));
    assert_eq!(answers.iter().filter(|answer| answer["error"]["code"] == -32600).count(), 2);

    // Notifications get no answer. A batch that waits holds up no other request, and does not wait for a cancelled one.
    server.write(json!([cancel(99)]).to_string());
    server.write(json!([sleep(12), ping(13)]).to_string());
    assert_eq!(server.result("ping", json!({})), json!({}));
    server.write(cancel(12).to_string());
    assert_eq!(server.read(), json!([{"jsonrpc": "2.0", "id": 13, "result": {}}]));

    for unfit in [json!([]), (100..400).map(ping).collect()] {
        server.write(unfit.to_string());
        assert_eq!(server.read()["error"]["code"], -32600);
    }
    server.write(json!([sleep(14), ping(15)]).to_string());
    assert!(server.finish().succeeded().stdout.contains(r#""id":15"#));

    let mut later = mcp_of_version(&p, "2025-06-18");
    later.write(json!([ping(10)]).to_string());
    assert_eq!(later.read()["error"]["code"], -32600);
}

#[test]
fn only_a_near_spelling_is_suggested() {
    let p = project();
    let hint = |policy: Value| {
        p.write("policy.json", policy.to_string());
        let run = p.touba(&["policy", "show", "--output", "json", "--policy", "policy.json"]);
        run.json()["error"]["hint"].as_str().unwrap().to_owned()
    };
    let preset = |name: &str| json!({"grants": ["process"], "sandbox": {"presets": [name]}});
    for (policy, near) in [
        (json!({"grant": []}), "grants"),
        (json!({"timeoutMs": 1}), "timeout_ms"),
        (json!({"grants": ["filesystem_raed"]}), "filesystem_read"),
        (preset("Cargo"), "cargo"),
    ] {
        assert_eq!(hint(policy), format!("Did you mean `{near}`?"));
    }
    for (policy, listed) in [
        (json!({"x": 1}), "`grants`, `timeout_ms`"),
        (json!({"expos": 1}), "`grants`, `timeout_ms`"),
        (json!({"sandbox": {"exec_paths": []}}), "`read_paths`, `write_paths`"),
        (json!({"grants": ["memory_read"]}), "`filesystem_read`, `filesystem_write`"),
        (json!({"grants": ["secret_write"]}), "`secret_read`"),
        (json!({"grants": ["filesystem"]}), "`filesystem_read`, `filesystem_write`"),
        (json!({"grants": ["no_network"]}), "`network`"),
        (preset("kotlin"), "`shell`, `git`"),
    ] {
        let hint = hint(policy);
        assert!(hint.contains(listed) && !hint.contains("mean") && !hint.contains("expose"), "{hint}");
    }
    let tool = |name| p.tool(name, json!({})).json()["error"]["hint"].as_str().unwrap().to_owned();
    assert_eq!(tool("view-files"), "Did you mean `view_file`?");
    assert!(tool("delete_file").starts_with("The tools are `execute_process`"));

    let is_suggested = |flag| p.touba(&["exec", flag, "--", "true"]).stderr.contains("a similar argument");
    assert!(is_suggested("--allow-net") && is_suggested("--alow-process") && !is_suggested("--allow-read"));
}

#[test]
fn a_tests_command_starts_with_default_signals() {
    let status = project().bare("grep", &["^Sig[IB]", "/proc/self/status"]).succeeded().stdout;
    let masks = status.lines().map(|line| u64::from_str_radix(line.split_once('\t').unwrap().1, 16).unwrap());
    // The C library keeps the signals 32 and 33 for itself.
    let standard_signals = (1 << 31) - 1;
    assert_eq!(masks.map(|mask| mask & standard_signals).collect::<Vec<_>>(), [0, 0], "{status}");
}

#[test]
fn the_suite_can_be_started_with_signals_ignored() {
    let mut suite = Command::new("env");
    suite.args(["--ignore-signal=INT,QUIT,HUP", "--block-signal=TERM"]).arg(std::env::current_exe().unwrap());
    suite.args(["--exact", "outcomes::a_tests_command_starts_with_default_signals"]).stdout(Stdio::piped());
    assert!(Run::of(&mut suite).succeeded().stdout.contains("1 passed"));
}
