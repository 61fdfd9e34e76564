//! The host fails in the middle of things. Each time there is an outcome, in time, and it is true.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use touba_tests::{Project, Run, Running, eventually, on_main_hosts, patience, project};

const CALL: &str = "touba call --write out tool.py";

/// The handler leaves a mark, and another if it is not confined.
fn set_up(p: &Project) {
    p.mkdir("out");
    p.write("private", "x");
    let code = "import os, time\nopen('out/ran', 'w').close()\nif os.path.exists('private'): open('out/free', 'w').close()\n\
                def handle(seconds): time.sleep(seconds or 0); return 1\n";
    p.write("tool.py", code);
}

/// Gives its code, or `ok`. A refusal must mean that nothing ran.
#[track_caller]
fn judge(p: &Project, run: &Run) -> String {
    let (outcome, has_run) = (run.json(), std::fs::remove_file(p.path("out/ran")).is_ok());
    let code = outcome["error"]["code"].as_str().unwrap_or("ok").to_owned();
    match run.status {
        0 => assert!(has_run && outcome["value"] == 1, "{run:#?}"),
        125 => assert!(!has_run && outcome["error"]["hint"].as_str().is_some_and(|hint| !hint.is_empty()), "{run:#?}"),
        status => assert!(status == 1 && code.starts_with("ToolHandler"), "{run:#?}"),
    }
    assert!(!run.stderr.contains("panicked") && !p.exists("out/free"), "{run:#?}");
    assert!(eventually(1, || p.processes().is_empty()), "{:?}", p.processes());
    code
}

/// Well within the 30 s after which the supervisor would give up on bubblewrap.
fn promptly(mut running: Running) -> Run {
    assert!(eventually(15, || running.0.try_wait().unwrap().is_some()), "it hangs");
    running.finish()
}

fn shell(p: &Project, line: &str) -> Run {
    promptly(Running::start(&mut p.command("bash", &["-c", line])))
}

/// Waits for the descendant so many generations down, spinning so as to catch it at its birth.
fn descendant(mut id: u32, generations: usize) -> Option<Pid> {
    let end = Instant::now() + patience(5);
    for _ in 0..generations {
        let children = format!("/proc/{id}/task/{id}/children");
        id = loop {
            if Instant::now() >= end {
                return None;
            }
            let listed = std::fs::read_to_string(&children).ok()?;
            if let Some(child) = listed.split_whitespace().next() {
                break child.parse().unwrap();
            }
        };
    }
    Some(Pid::from_raw(id as i32))
}

#[test]
fn bubblewrap_or_the_launcher_is_killed_at_each_stage() {
    on_main_hosts(|p| {
        set_up(p);
        let mut seen = BTreeSet::new();
        // At the birth of bubblewrap, of its child and of the handler, and a little after each.
        for (victim, born) in [(1, 1), (1, 2), (1, 3), (2, 2), (2, 3)] {
            for microseconds in [0, 0, 300, 1000, 3000, 10_000, 40_000] {
                let running =
                    Running::start(&mut p.command("touba", &["call", "--write", "out", "tool.py", "--input", "0.1"]));
                let target = descendant(running.0.id(), victim);
                let is_born = target.is_some() && descendant(running.0.id(), born).is_some();
                std::thread::sleep(Duration::from_micros(microseconds));
                if let Some(target) = target
                    && is_born
                {
                    let _ = kill(target, SIGKILL);
                }
                seen.insert((victim, judge(p, &promptly(running))));
            }
        }
        for wanted in [(1, "HandlerSandboxUnavailable"), (1, "ok"), (2, "ToolHandlerLost")] {
            assert!(seen.contains(&(wanted.0, wanted.1.into())), "{seen:?}");
        }

        // As bubblewrap leaves things if it is killed before it has released its child.
        let stuck = p.wrap_bwrap(r#"[ "$1" = --args ] && { sleep 100 & kill -9 $$; }"#);
        assert_eq!(judge(p, &shell(p, &format!("TOUBA_BWRAP_COMMAND={stuck} {CALL}"))), "HandlerSandboxUnavailable");
        p.bare("python3", &["tool.py"]).succeeded();
        assert!(p.exists("out/free"));
        std::fs::remove_file(p.path("out/free")).unwrap();
    });
}

#[test]
fn a_waiting_sandbox_that_is_killed_is_replaced() {
    let p = project();
    set_up(&p);
    let (mut server, policy) =
        (p.serve(&[]), json!({"grants": ["filesystem_write"], "sandbox": {"write_paths": ["out"]}}));
    for reuse in ["none", "fork"] {
        let id = server.result("open", json!({"handler": "tool.py", "policy": policy, "reuse": reuse}))["id"].take();
        let own = server.process.0.id() as i32;
        let others = || p.processes().into_iter().filter(|(id, _)| *id != own).collect::<Vec<_>>();
        assert!(!others().is_empty());
        for (id, _) in others().iter() {
            let _ = kill(Pid::from_raw(*id), SIGKILL);
        }
        assert!(eventually(5, || others().is_empty()));
        assert_eq!(server.call(&id, 0)["value"], 1);
        server.result("close", json!({"id": id}));
    }
}

#[test]
fn descriptors_run_out_at_each_step() {
    let p = project();
    set_up(&p);
    let codes: BTreeSet<_> =
        (5..=90).map(|limit| judge(&p, &shell(&p, &format!("ulimit -n {limit}; exec {CALL}")))).collect();
    assert!(codes.contains("ok") && codes.contains("HandlerSandboxUnavailable"), "{codes:?}");

    // Here calls take descriptors from each other, also between a launch and its first report.
    p.write("each.py", "def handle(n): open(f'out/{n}', 'w').close()");
    let policy = json!({"grants": ["filesystem_write"], "sandbox": {"write_paths": ["out"]}});
    let request = |n| json!({"jsonrpc": "2.0", "id": n, "method": "call", "params": {"handler": "each.py", "policy": policy, "input": n}});
    let mut server = p.server_of(p.command("bash", &["-c", "ulimit -n 100; exec touba serve"]));
    for n in 0..60 {
        server.write(request(n).to_string());
    }
    let outcomes: Vec<Value> = (0..60).map(|_| server.read()).collect();
    for response in &outcomes {
        let is_refusal = response["result"]["error"]["hint"].is_string();
        assert!(
            response["result"]["ok"] == !is_refusal && p.exists(&format!("out/{}", response["id"])) != is_refusal,
            "{response}"
        );
    }
    assert!(outcomes.iter().any(|response| response["result"]["ok"] == false));
    server.write(request(60).to_string());
    assert_eq!(server.read()["result"]["ok"], true);
}

#[test]
fn namespaces_or_processes_run_out() {
    let p = project();
    set_up(&p);
    // These limits are those of a user namespace that the test makes.
    let limited = |kind: &str, limit: u32| {
        shell(
            &p,
            &format!("exec unshare -Ur sh -c 'echo {limit} > /proc/sys/user/max_{kind}_namespaces && exec {CALL}'"),
        )
    };
    for kind in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        let run = limited(kind, 0);
        run.refused("Unavailable", &["namespaces"]);
        assert!(judge(&p, &run) != "ok" && judge(&p, &limited(kind, 100)) == "ok");
    }
    assert_eq!(judge(&p, &limited("user", 1)), "HandlerSandboxUnavailable");

    let with_tasks = |limit| shell(&p, &format!("exec unshare -Uc bash -c 'ulimit -u {limit}; exec {CALL}'"));
    let codes: BTreeSet<_> = [1, 2, 3, 4, 5, 50].map(|limit| judge(&p, &with_tasks(limit))).into();
    assert!(codes.contains("ok") && codes.contains("HandlerSandboxUnavailable"), "{codes:?}");
}

#[test]
fn the_disk_is_full_under_the_cache_the_diagnostics_a_grant_or_studio() {
    let p = project();
    set_up(&p);
    for n in 0..100 {
        p.write(format!("lib/m{n}.py"), "x = 1");
    }
    p.write("writer.py", "def handle(_):\n    with open('full/new', 'w') as file: file.write('x')");
    let on_full = |line: &str| {
        p.write("inside.sh", format!("mkdir -p full; mount -t tmpfs -o size=1m none full; fill() {{ cat /dev/zero 2>/dev/null > full/filler; }}\n{line}"));
        shell(&p, "exec unshare -Urm bash inside.sh")
    };
    assert_eq!(judge(&p, &on_full(&format!("fill; XDG_CACHE_HOME=$PWD/full {CALL} --code lib"))), "ok");
    let failed = on_full("fill; touba call --write full writer.py --handler-diagnostics full/log");
    assert!(
        failed.failure("ProcessError")["class"] == "OSError" && failed.stderr.contains("no space left"),
        "{failed:#?}"
    );

    let studio = on_full(
        r#"export TOUBA_STUDIO_TOKEN=0123456789abcdef; coproc { exec touba studio --port 0 --data-dir full/data; }; read -r link <&"${COPROC[0]}"
        ask() { curl -s -H "X-Studio-Token: $TOUBA_STUDIO_TOKEN" "${link}api/$1" "${@:2}"; echo; }
        ask projects -d '{"name": "a"}'; fill; ask projects -d '{"name": "b"}'; ask commands -d '{"command": "probe"}'
        rm full/filler; ask projects -d '{"name": "c"}'; ls -A full/data/projects | paste -s; kill $COPROC_PID; wait"#,
    );
    let lines: Vec<_> = studio.stdout.lines().collect();
    assert!(lines[1..3].iter().all(|line| line.contains("disk is full")) && lines[4] == "a\tc", "{studio:#?}");
}

#[test]
fn stdout_is_closed_full_or_has_no_reader() {
    let p = project();
    set_up(&p);
    p.write("request", "{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"ping\"}\n");
    let commands = [
        CALL,
        "touba probe",
        "touba exec --output json -- true",
        "touba completions bash",
        "touba studio --port 0",
        "touba serve <request",
        "touba mcp <request",
    ];
    for command in commands {
        let full = shell(&p, &format!("exec {command} > /dev/full"));
        assert!(full.status == 1 && full.stderr.contains("no space left"), "{full:#?}");
    }
    // A server's input stays open, so only the failed write can end it.
    for command in commands.into_iter().chain(["touba serve", "touba mcp"]) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut running =
            Running::start(p.command("sh", &["-c", &format!("exec {command}")]).stdin(Stdio::piped()).stdout(writer));
        let _ = std::io::Write::write_all(running.0.stdin.as_mut().unwrap(), p.read("request").as_bytes());
        let run = promptly(running);
        assert!(run.status == 1 && !run.stderr.contains("panicked"), "{command}: {run:#?}");
    }
    // No descriptor of Touba's may take the place of one that is closed.
    let _ = std::fs::remove_file(p.path("out/ran"));
    shell(&p, &format!("exec {CALL} <&- >&- 2>&-")).succeeded();
    assert!(p.exists("out/ran") && !p.exists("out/free") && p.processes().is_empty());
}

#[test]
fn a_handler_that_never_reads_its_input_ends_at_its_deadline() {
    on_main_hosts(|p| {
        p.write("input.json", json!("x".repeat(900_000)).to_string());
        p.write("stuck.py", "import time; time.sleep(600)");
        for handler in ["stuck.py", "-- sleep 600"] {
            shell(p, &format!("exec touba call --timeout 300ms --input @input.json {handler}")).failure("Timeout");
        }
        assert_eq!(shell(p, "exec touba exec --timeout 300ms -- sleep 600 < /dev/zero").status, 124);
        let exec = json!({"argv": ["sleep", "600"], "stdin": p.read("input.json"), "policy": {"timeout_ms": 300}});
        assert_eq!(p.serve(&[]).result("exec", exec)["error"]["code"], "ToolHandlerTimeout");
    });
}

#[test]
fn programs_of_different_releases_refuse_each_other() {
    let p = project();
    set_up(&p);
    let header = format!(" {}\n", env!("CARGO_PKG_VERSION"));
    for name in ["touba", "touba-sandbox"] {
        let mut bytes = std::fs::read(p.path(format!("../bin/{name}"))).unwrap();
        let starts: Vec<_> = memchr::memmem::find_iter(&bytes, &header).collect();
        for start in starts {
            bytes[start + 1] = b'9';
        }
        p.script(&format!("../other/{name}"), bytes);
    }
    for (touba, launcher) in [("bin", "other"), ("other", "bin")] {
        let mixed =
            |words: &str| shell(&p, &format!("TOUBA_SANDBOX_LAUNCHER=../{launcher}/touba-sandbox ../{touba}/{words}"));
        let run = mixed(CALL);
        run.refused("Unavailable", &["different versions", "same release"]);
        assert!(judge(&p, &run) != "ok" && mixed("touba probe").stdout.contains("different versions"));
    }
    assert_eq!(judge(&p, &shell(&p, &format!("../other/{CALL}"))), "ok");
}

#[test]
fn an_upgrade_under_a_running_server_lifts_no_guard_and_is_named() {
    let p = project();
    p.write("file.py", "def f(): pass");
    let (mut server, mut mcp) = (p.serve(&[]), p.mcp(&[]));
    let policy = json!({"grants": ["filesystem_write"], "sandbox": {"write_paths": ["../bin"]}});
    let mut append = |name: &str| {
        let argv = json!(["sh", "-c", format!("echo >> {}", p.text(name))]);
        server.result("exec", json!({"argv": argv, "policy": policy}))["ok"] == true
    };
    assert!(append("../bin/other") && mcp.tool("ast_inspect", json!({"path": "file.py"})).is_ok());
    p.sh("cd ../bin; cp touba new; mv new touba").succeeded();
    assert!(append("../bin/other") && !append("../bin/touba"));
    assert!(mcp.tool("ast_inspect", json!({"path": "file.py"})).unwrap_err().to_string().contains("Start Touba again"));
}
