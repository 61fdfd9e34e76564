//! Each option of a policy applies to a lasting sandbox.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};
use touba_tests::{Host, Lasting, Project, Run, Running, installed, on_main_hosts, project};

#[test]
fn a_workspace_is_written_and_its_guards_and_denials_hold() {
    on_main_hosts(|p| {
        p.write(".env", "key");
        p.write("kept", "");
        p.init_git();
        let files = p.listing(".");
        let policy = json!({"sandbox": {"deny_paths": [".env"], "protect_paths": ["kept"]}});
        let mut sandbox = p.lasting(json!({"workspace": ".", "policy": policy}));
        assert_eq!(sandbox.sh("pwd")["stdout"], format!("{}\n", p.dir.display()));
        sandbox.ask("write", json!({"path": "made", "data": "eA=="})).unwrap();
        for path in [".git/hooks/pre-commit", ".git/config", ".mcp.json", "kept", ".env"] {
            assert!(sandbox.ask("write", json!({"path": path, "data": "eA=="})).is_err(), "{path}");
        }
        assert_eq!(sandbox.ask("read", json!({"path": ".env"})).unwrap_err()["code"], "EACCES");
        assert_eq!(sandbox.ask("remove", json!({"path": "."})).unwrap_err()["code"], "EBUSY");
        assert_eq!(p.read("made"), "x");
        sandbox.ask("remove", json!({"path": "made"})).unwrap();
        sandbox.ask("close", json!({})).unwrap();
        assert_eq!(p.listing("."), files);
    });
}

#[test]
fn what_is_planted_in_a_workspace_is_set_aside_at_the_close_and_reported() {
    let p = project();
    p.init_git();
    let mut sandbox = p.lasting(json!({"workspace": "."}));
    assert_eq!(sandbox.sh("echo ../other >.git/commondir")["exit_code"], 0);
    assert!(sandbox.ask("close", json!({})).unwrap()["set_aside"].to_string().contains("commondir"));
    assert!(!p.exists(".git/commondir") && sandbox.server.stderr().contains("touba: "));
}

#[test]
fn dev_makes_the_workspace_the_project() {
    let p = project();
    p.write("app/a", "in");
    p.write("beside", "out");
    let policy = json!({"grants": ["filesystem_read", "filesystem_write", "process"], "sandbox": {"dev": true}});
    let mut sandbox = p.lasting(json!({"workspace": "app", "policy": policy}));
    assert_eq!(sandbox.sh("cat a ../beside; git init -q made")["stdout"], "in");
    assert!(p.exists("app/made/.git"));
    assert_eq!(p.lasting(json!({"policy": policy})).sh("cat beside")["stdout"], "out");
}

#[test]
fn a_policy_that_is_flawed_is_refused_although_a_workspace_brings_the_grant() {
    let p = project();
    let mut server = p.serve(&[]);
    for (params, code) in [
        (json!({"workspace": ".", "policy": {"sandbox": {"read_paths": ["/usr"]}}}), "GrantMissing"),
        (json!({"workspace": "absent"}), "PathInvalid"),
        (json!({"workspace": ""}), "PathInvalid"),
        (json!({"policy": {"sandbox": {"interpreter": "node"}}}), "ExecutionFailed"),
    ] {
        let request = server.send("sandbox.open", params);
        assert_eq!(server.response(request)["error"]["data"]["code"], format!("HandlerSandbox{code}"));
    }
}

#[test]
fn a_secret_is_redacted_from_all_that_comes_out() {
    const KEY: &str = "sk-0123456789abcdef";
    let p = project();
    let policy =
        json!({"grants": ["secret_read"], "secrets": ["KEY"], "sandbox": {"limits": {"max_output_bytes": 200}}});
    let mut sandbox = p.lasting(json!({"policy": policy, "secrets": {"KEY": KEY}}));
    let mut said = vec![sandbox.sh("touch $KEY; printf %090d 0; printf $KEY; printf %0900d 0; echo $KEY >&2")];
    said.push(sandbox.ask("list", json!({"path": "."})).unwrap());
    said.push(
        sandbox.cell("import os; key = os.environ['KEY']; print(key); display([key]); '0' * 90 + key + '0' * 999"),
    );
    said.push(sandbox.cell("raise type(key, (Exception,), {})(key)"));
    said.push(sandbox.ask("run_code", json!({"code": "tool(key, named=key)", "tools": ["tool"]})).unwrap());
    for answer in said.iter().map(Value::to_string) {
        assert!(answer.contains("[redacted]") && !answer.contains(&KEY[..6]), "{answer}");
    }

    // It lies across the end of the first chunk.
    sandbox.sh("{ head -c 4194300 /dev/zero; printf $KEY; } >file");
    let [first, second] =
        [0, 4 << 20].map(|offset| sandbox.ask("read", json!({"path": "file", "offset": offset})).unwrap());
    assert!(first["data"].as_str().unwrap().ends_with("KioqKg==") && first["masked"] == true);
    assert_eq!([&second["data"], &second["ended"]], [&json!("Kioq".repeat(5)), &json!(true)]);
}

#[test]
fn pip_installs_from_a_listed_index_into_the_sandbox_alone() {
    let p = Project::new(Host::ubuntu_user());
    p.sh(&format!("mkdir -p index/markupsafe; cp {}/[Mm]arkup* index/markupsafe", installed("wheels"))).succeeded();
    let words = ["-um", "http.server", "--bind", "127.0.0.1", "--directory", "index", "0"];
    let (mut index, mut line) = (Running::start(&mut p.command("python3", &words)), String::new());
    BufReader::new(index.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let host = format!("127.0.0.1:{}", line.split(' ').nth(5).unwrap());

    let open = |hosts: Value| {
        let env = json!({"PIP_INDEX_URL": format!("http://{host}"), "PIP_RETRIES": "0"});
        let python = installed("mcp-venv/bin/python");
        let sandbox = json!({"network_hosts": hosts, "env": env, "interpreter": python, "packages": ["idna"]});
        p.lasting(json!({"policy": {"grants": ["network"], "sandbox": sandbox}}))
    };
    let import = |sandbox: &mut Lasting| sandbox.cell("import idna, markupsafe._speedups as it; it.__file__[:12]");
    let mut listed = open(json!([host]));
    assert_eq!(import(&mut listed)["error"]["message"], "No module named 'markupsafe'");
    let installing = listed.cell("%pip install -q markupsafe");
    assert_eq!(import(&mut listed)["text"], "'/.touba/venv'", "{installing}");
    assert_eq!(listed.sh("pip freeze | wc -l")["stdout"], "2\n");

    let mut unlisted = open(json!(["127.0.0.1:1"]));
    assert_eq!(unlisted.sh("pip install markupsafe")["exit_code"], 1);
    assert_eq!(import(&mut unlisted)["error"]["name"], "ModuleNotFoundError");
    assert_eq!(p.bare(&installed("mcp-venv/bin/python"), &["-c", "import markupsafe"]).status, 1);
}

#[test]
fn a_host_without_python_has_commands_and_says_why_it_has_no_cells() {
    let p = project();
    let mut command = p.command(p.path("../bin/touba"), &["serve"]);
    command.env("PATH", p.path("../bin"));
    let mut server = p.server_of(command);
    let mut sandbox = Lasting { id: server.result("sandbox.open", json!({}))["id"].take(), server };
    assert_eq!(sandbox.sh("echo a | wc -c")["stdout"], "2\n");
    assert!(sandbox.ask("run_code", json!({"code": "1"})).unwrap_err()["message"].to_string().contains("no python3"));
}

#[test]
fn their_number_is_bounded_apart_from_that_of_calls() {
    let p = project();
    p.write("tool.py", "def handle(_): return 1");
    let mut server = p.serve(&[]);
    let requests: Vec<_> = (0..257).map(|_| server.send("sandbox.open", json!({}))).collect();
    let answers: Vec<_> = requests.into_iter().map(|request| server.response(request)).collect();
    assert!(answers[..256].iter().all(|answer| answer["result"]["id"].is_string()), "{}", answers[255]);
    assert_eq!(answers[256]["error"]["data"]["message"], "256 sandboxes are open");

    for answer in &answers[..70] {
        server.send("sandbox.exec", json!({"id": answer["result"]["id"], "command": ["sleep", "600"]}));
    }
    assert_eq!(server.result("call", json!({"handler": "tool.py"}))["value"], 1);
    server.result("sandbox.close", json!({"id": answers[0]["result"]["id"]}));
    server.result("sandbox.open", json!({}));
    let Run { status, .. } = server.finish();
    assert!(status == 0 && touba_tests::eventually(5, || p.processes().is_empty()));
}
