//! `touba exec`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::{SIGINT, SIGTERM};
use serde_json::json;
use touba_tests::{Running, on_main_hosts, project};

#[test]
fn the_commands_status_is_passed_on_without_blame() {
    on_main_hosts(|p| {
        for (script, status) in
            [("exit 0", 0), ("exit 1", 1), ("exit 125", 125), ("kill -9 $$", 137), ("kill -40 $$", 168)]
        {
            let run = p.touba(&["exec", "--", "sh", "-c", script]);
            assert_eq!((run.status, run.stderr.as_str()), (status, ""), "{script}");
        }
        assert_eq!(p.touba(&["exec", "--", "absent-program"]).status, 127);
        assert_eq!(p.touba(&["exec", "--no-such-flag", "--", "true"]).status, 125);
        assert_eq!(p.touba(&["call", "--no-such-flag"]).status, 2);
        p.write("plain", "");
        p.touba(&["exec", "--output", "json", "--", "./plain"]).refused("ExecutionFailed", &["chmod +x"]);
        p.script("windows.sh", "#!/bin/sh\r\ntrue\r\n");
        p.touba(&["exec", "--output", "json", "--", "./windows.sh"]).refused("ExecutionFailed", &["line endings"]);
    });
}

#[test]
fn captured_output_is_an_outcome() {
    on_main_hosts(|p| {
        let run =
            p.sh(r#"printf in | touba exec --output json --allow-process -- sh -c 'cat; printf "\377" >&2; exit 3'"#);
        let mut outcome = run.json();
        assert!(
            outcome["usage"].take()["peak_memory_bytes"].as_u64().unwrap() > 0
                && outcome["duration_ms"].take().is_u64()
        );
        let expected = json!({
            "ok": false, "exit_code": 3, "signal": null, "stdout": "in", "stderr": "\u{fffd}", "stdout_truncated": false,
            "stderr_truncated": false, "error": {"code": "ToolHandlerNonZeroExit"}, "usage": null, "duration_ms": null,
            "mechanism": "bubblewrap-seccomp-landlock",
        });
        assert_eq!((outcome, run.status), (expected, 3));
    });
}

#[test]
fn streams_flow_while_the_command_runs() {
    on_main_hosts(|p| {
        let mut running = Running::start(p.command("touba", &["exec", "--", "cat"]).stdin(Stdio::piped()));
        let mut lines = BufReader::new(running.0.stdout.take().unwrap()).lines();
        for line in ["one", "two"] {
            writeln!(running.0.stdin.as_mut().unwrap(), "{line}").unwrap();
            assert_eq!(lines.next().unwrap().unwrap(), line);
        }
        running.finish().succeeded();
    });
}

#[test]
fn a_stream_is_whole_and_in_order_unless_a_limit_is_given() {
    let p = project();
    p.sh("head -c 3000000 /dev/urandom > in; touba exec -- cat < in > out; cmp in out").succeeded();
    let merged = p.sh("touba exec -- sh -c 'for n in 1 2 3; do echo o$n; echo e$n >&2; done' 2>&1").stdout;
    assert_eq!(merged, "o1\ne1\no2\ne2\no3\ne3\n");
    let cut = p.touba(&["exec", "--max-output", "1KiB", "--", "seq", "100000"]).succeeded().stdout;
    assert!(cut.len() <= 1024 && cut.starts_with("1\n2\n") && cut.contains("bytes cut") && cut.ends_with("\n100000\n"));
}

#[test]
fn output_that_cannot_be_delivered_is_noticed() {
    let p = project();
    assert_eq!(p.sh("touba exec -- yes | head -1; echo ${PIPESTATUS[0]}").stdout, "y\n141\n");
    let full = p.sh("touba exec -- echo lost > /dev/full");
    assert!(full.status == 1 && full.stderr.contains("no space left"), "{full:?}");
}

#[test]
fn dev_stdout_works_however_the_caller_redirected() {
    on_main_hosts(|p| {
        let command = "touba exec -- sh -c 'echo a > /dev/stdout; echo b > /dev/stderr; echo c > /dev/null'";
        let run = p.sh(&format!(
            "{command} > out 2> err && {command} | cat && {command} &> /dev/null && {command} <&- >&- 2>&-"
        ));
        assert_eq!((p.read("out") + &p.read("err"), run.succeeded().stdout), ("a\nb\n".into(), "a\n".into()));
    });
}

#[test]
fn a_background_child_does_not_hold_the_call_open() {
    on_main_hosts(|p| {
        let command = ["--allow-process", "--timeout", "5m", "--", "sh", "-c", "sleep 600 & echo done"];
        assert_eq!(p.touba(&[&["exec"], &command[..]].concat()).succeeded().stdout, "done\n");
        assert_eq!(
            p.touba(&[&["exec", "--output", "json"], &command[..]].concat()).succeeded().json()["stdout"],
            "done\n"
        );
    });
}

#[test]
fn a_signal_reaches_the_command_and_a_second_one_ends_it() {
    on_main_hosts(|p| {
        let script = "import os, signal, time\nsignal.signal(2, lambda *_: os.write(1, b'caught\\n'))\n\
                      signal.signal(15, signal.SIG_IGN)\nos.write(1, b'ready\\n')\ntime.sleep(600)";
        let mut running =
            Running::start(&mut p.command("touba", &["exec", "--timeout", "5m", "--", "python3", "-c", script]));
        let mut lines = BufReader::new(running.0.stdout.take().unwrap()).lines();
        for (line, signal) in [("ready", SIGINT), ("caught", SIGTERM)] {
            assert_eq!(lines.next().unwrap().unwrap(), line);
            running.signal(signal);
        }
        assert_eq!(running.finish().status, 137);
    });
}

#[test]
fn a_person_at_a_terminal_gets_a_private_one() {
    on_main_hosts(|p| {
        p.write("terminal.py", include_str!("terminal.py"));
        let confined = p.bare("python3", &["terminal.py", "touba", "exec", "--"]).succeeded().json();
        let expected =
            json!({"size": [101, 31], "own": false, "pushed": false, "line": "typed", "status": 130, "restored": true});
        assert_eq!(confined, expected);
        assert_eq!(p.bare("python3", &["terminal.py"]).succeeded().json()["own"], true);
    });
}

#[test]
fn a_full_screen_program_is_suspended_and_resumed_as_it_is_outside() {
    on_main_hosts(|p| {
        p.write("suspend.py", include_str!("suspend.py"));
        p.bare("python3", &["suspend.py", "touba", "exec", "--"]).succeeded();
        p.bare("python3", &["suspend.py", "sh", "-c", "touba exec -- \"$@\" && true", "-"]).succeeded();
        p.bare("python3", &["suspend.py"]).succeeded();
    });
}

#[test]
fn a_gibibyte_of_output_leaves_the_supervisor_small() {
    let p = project();
    // The kernel's high-water mark of the supervisor, and of any descendant that it reaped.
    let measure = "import os, subprocess, sys\n\
                   child = subprocess.Popen(sys.argv[1:], stdout=open('out', 'w') if 'json' in sys.argv else subprocess.DEVNULL)\n\
                   _, status, usage = os.wait4(child.pid, 0)\nprint([status, usage.ru_maxrss])";
    for mode in [&["exec"][..], &["call"], &["exec", "--output", "json"]] {
        // Most of a debug build's memory is its own code, which grows with every library.
        let [idle, flooded] = [4, 1_073_741_820].map(|bytes| {
            let mut script = format!("yes 😀 | head -c {bytes}");
            if mode == ["call"] {
                script += r#" >&2; echo '{"ok": true, "value": 1}'"#;
            }
            let flags = ["--timeout", "5m", "--allow-process", "--", "sh", "-c", &script];
            let result = p.bare("python3", &[&["-c", measure, "touba"], mode, &flags].concat()).json();
            assert_eq!(result[0], 0);
            result[1].as_u64().unwrap()
        });
        assert!(flooded < idle + (8 << 10), "{mode:?}: {flooded} KiB against {idle}");
    }
    let outcome: serde_json::Value = serde_json::from_str(&p.read("out")).unwrap();
    let text = outcome["stdout"].as_str().unwrap();
    assert!(outcome["stdout_truncated"] == true && text.len() <= 64 << 10 && !text.contains('\u{fffd}'));
}
