//! `execute_process` and `gate_eval`.

use std::net::TcpListener;

use serde_json::{Value, json};
use touba_tests::{Project, Run, on_main_hosts, project};

fn python(p: &Project, code: &str) -> Value {
    p.execute(&["python3", "-c", code])
}

#[test]
fn only_a_listed_program_from_outside_the_workspace_starts_and_no_shell_reads_its_arguments() {
    on_main_hosts(|p| {
        p.script("bin/ls", "#!/bin/sh\necho planted");
        p.link("../bin/ls", p.path("bin/ls"));
        for command in ["sh", "curl", "/usr/bin/ls", "bin/ls", "ls -l", "ls ", "LS", ""] {
            p.tool("execute_process", json!({"command": command}))
                .ruled_out("CommandNotAllowed", &["python3", "`args`"]);
        }
        let path = format!("{}:{}:/usr/bin", p.text("bin"), p.text("../bin"));
        let listed = Run::of(p.tool_command("execute_process", json!({"command": "ls"})).env("PATH", &path)).value();
        assert_eq!(listed["stdout"], "bin\n");
        assert_eq!(Run::of(p.command("env", &["ls"]).env("PATH", &path)).stdout, "planted\n");

        let name = "$(touch x); `y` | * > z";
        assert_eq!(p.execute(&["mkdir", name])["ok"], true);
        assert!(
            p.execute(&["mv", name, "moved"])["ok"] == true && p.execute(&["rm", "-r", "moved", "bin"])["ok"] == true
        );
        assert_eq!(p.listing("."), Vec::<std::path::PathBuf>::new());
        let input = json!({"command": "grep", "args": ["b"], "stdin": "a\nb\n"});
        assert_eq!(p.tool("execute_process", input).value()["stdout"], "b\n");

        p.configure(json!({"sandbox": {"allowed_commands": ["absent-program"]}}));
        let absent = p.tool("execute_process", json!({"command": "absent-program"}));
        absent.refused("ExecutionFailed", &["not installed"]);
    });
}

#[test]
fn a_command_reaches_the_workspace_and_its_home_and_neither_cwd_nor_an_argument_widens_that() {
    on_main_hosts(|p| {
        p.write("../home/private.py", "print('private')");
        p.write("sub/own.py", "import os; print(os.getcwd()); open('../made', 'w')");
        let run = |script: &str| {
            p.tool("execute_process", json!({"command": "python3", "args": [script], "cwd": "sub"})).value()
        };
        assert!(run("own.py")["stdout"] == p.text("sub") + "\n" && p.exists("made"));
        for script in [&p.text("../home/private.py"), "../home/private.py", "../../home/private.py"] {
            assert!(run(script)["stderr"].as_str().unwrap().contains("No such file"), "{script}");
        }
        assert!(python(p, "open('../beside', 'w')")["ok"] == false && !p.exists("../beside"));
        assert_eq!(python(p, &format!("import os; os.listdir({:?})", p.records()))["ok"], false);
        assert_eq!(python(p, "import os; open(os.environ['HOME'] + '/kept', 'w').write('x')")["ok"], true);
        assert_eq!(python(p, "import os; print(open(os.environ['HOME'] + '/kept').read())")["stdout"], "x\n");
    });
}

#[test]
fn the_model_sets_plain_variables_only() {
    let p = project();
    let policy = json!({"grants": ["secret_read"], "secrets": ["KEY"], "sandbox": {"env": {"FIXED": "1"}}});
    p.configure(json!({"policy": policy}));
    let run = |variables: Value| {
        let code = "import os; print(*(os.environ.get(name) for name in ['MINE', 'FIXED', 'KEY', 'CALLERS']))";
        let input = json!({"command": "python3", "args": ["-c", code], "env": variables});
        Run::of(p.tool_command("execute_process", input).envs([("KEY", "the-value"), ("CALLERS", "x")]))
    };
    assert_eq!(run(json!({"MINE": "a b"})).value()["stdout"], "a b 1 [redacted] None\n");
    for name in ["PATH", "HOME", "LD_PRELOAD", "LD_AUDIT", "https_proxy", "NO_PROXY", "NODE_OPTIONS", "FIXED", "KEY"] {
        run(json!({name: "x"})).ruled_out("VariableNotAllowed", &[name]);
    }
    p.write("file", "key=the-value\n");
    let file = |name, input| Run::of(p.tool_command(name, input).env("KEY", "the-value"));
    let seen = file("view_file", json!({"path": "file"})).value()["content"].take();
    file("write_to_file", json!({"path": "file", "content": seen, "overwrite": true}))
        .problem("ToolInputInvalid", &["[redacted]"]);
    run(json!({"PATH=/x:": "y"})).problem("ToolInputInvalid", &["malformed"]);
}

#[test]
fn time_and_output_are_bounded_by_the_settings() {
    let p = project();
    let gate = json!({"command": "sleep", "args": ["600"], "timeout_seconds": 500});
    p.configure(json!({"sandbox": {"max_timeout_seconds": 2, "max_output_bytes": 200}, "gates": {"slow": gate}}));
    let code = "import os, time; os.fork(); print('x' * 10**6, flush=True); time.sleep(600)";
    let outcome =
        p.tool("execute_process", json!({"command": "python3", "args": ["-c", code], "timeout_seconds": 500}));
    let outcome = outcome.value();
    assert!(outcome["error"]["code"] == "ToolHandlerTimeout" && outcome["stdout_truncated"] == true, "{outcome}");
    assert!(outcome["stdout"].as_str().unwrap().len() <= 200 && p.processes().is_empty());
    assert_eq!(p.tool("gate_eval", json!({})).value()["gates"][0]["error"]["code"], "ToolHandlerTimeout");
    p.tool("execute_process", json!({"command": "ls", "timeout_seconds": 0})).problem("ToolInputInvalid", &[]);
}

#[test]
fn each_gate_has_a_verdict_and_the_model_can_only_name_one() {
    let p = project();
    p.tool("gate_eval", json!({})).problem("GateUnknown", &["no gates"]);
    p.script("check.sh", "#!/bin/sh\nls check.sh");
    p.write(
        "prumo.json",
        r#"{"harness": {"gates": {"test": {"command": "./check.sh"}, "absent": {"command": "absent-program"},
            "conformance": {"command": "python3", "args": ["-c", "exit(3)"]}}}}"#,
    );
    let all = p.tool("gate_eval", json!({})).value();
    let verdicts: Vec<_> =
        all["gates"].as_array().unwrap().iter().map(|it| json!([it["name"], it["passed"], it["exit_code"]])).collect();
    assert_eq!(json!(verdicts), json!([["test", true, 0], ["absent", false, null], ["conformance", false, 3]]));
    assert!(all["passed"] == false && all["gates"][0]["stdout"] == "check.sh\n");
    assert_eq!(p.tool("gate_eval", json!({"gate": "test"})).value()["passed"], true);
    p.tool("gate_eval", json!({"gate": "true"})).problem("GateUnknown", &["test, absent, conformance"]);
    p.tool("gate_eval", json!({"gate": "test", "command": "true"})).problem("ToolInputInvalid", &["`command`"]);
}

#[test]
fn there_is_no_network_without_a_grant_and_none_for_a_gates_command_with_one() {
    on_main_hosts(|p| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let code = format!(
            "import socket; socket.create_connection(('127.0.0.1', {}))",
            listener.local_addr().unwrap().port()
        );
        for name in ["test.py", "fetch.py"] {
            p.write(name, &code);
        }
        let reached = |harness: &Value| {
            p.configure(harness.clone());
            let commands =
                [&["python3", "fetch.py"][..], &["python3", "test.py"], &["python3", "-u", "./test.py", "x"]];
            let gate = p.tool("gate_eval", json!({})).value()["passed"].take();
            json!([commands.map(|words| p.execute(words)["ok"].take()), gate])
        };
        let mut harness = json!({"gates": {"test": {"command": "python3", "args": ["test.py"]}}});
        assert_eq!(reached(&harness), json!([[false, false, false], false]));
        harness["policy"] = json!({"grants": ["network"]});
        assert_eq!(reached(&harness), json!([[true, false, false], false]));
        harness["sandbox"] = json!({"deny_network_for_tests": false});
        assert_eq!(reached(&harness), json!([[true, true, true], true]));
    });
}

#[test]
fn the_default_runs_the_common_toolchains_and_they_run_each_other() {
    let p = project();
    p.write("go.mod", "module app\n");
    p.write("package.json", r#"{"scripts": {"test": "node -p 6*7"}}"#);
    p.write("Makefile", "all:\n\t@go list -m\n\t@npm -s test\n\t@python3 -c 'print(1)'\n\t@git init -q\n");
    assert_eq!(p.execute(&["make"])["stdout"], "app\n42\n1\n");
}

#[test]
fn a_package_goes_to_the_commands_whose_runtime_has_it() {
    let p = project();
    p.write("../config.json", json!({"harness": {"policy": {"sandbox": {"packages": ["markupsafe"]}}}}).to_string());
    let path = format!("{}:{}:/usr/bin", p.text("../bin"), touba_tests::installed("uv-venv/bin"));
    for input in [json!({"command": "ls"}), json!({"command": "python3", "args": ["-c", "import markupsafe"]})] {
        let mut command = p.tool_command("execute_process", input);
        assert_eq!(Run::of(command.args(["--config", "../config.json"]).env("PATH", &path)).value()["ok"], true);
    }
}
