//! `touba learn`.

use serde_json::{Value, json};
use touba_tests::{Project, installed, on_main_hosts, project};

fn learn(p: &Project, words: &[&str]) -> Value {
    p.touba(&[&["learn", "--output", "json"], words].concat()).json()
}

/// Checks that the example runs under the learned policy, and under none that lacks an entry of it. Gives the policy.
#[track_caller]
fn least(p: &Project, command: &str, bounds: &[&str], example: &[&str]) -> Value {
    let policy = p.touba(&[&["learn"], bounds, example].concat()).succeeded().stdout;
    let policy: Value = serde_json::from_str(&policy).unwrap();
    let run = |policy: &Value| {
        p.write("learned.json", policy.to_string());
        let run = p.touba(&[&[command, "--output", "text", "--policy", "learned.json"], example].concat());
        (run.status, run.stdout)
    };
    let whole = run(&policy);
    assert_eq!(whole.0, 0, "{policy}");
    let lists = policy["sandbox"].as_object().into_iter().flatten().map(|(key, _)| format!("/sandbox/{key}"));
    for pointer in lists.chain(["/grants".into()]) {
        for index in 0..policy.pointer(&pointer).and_then(Value::as_array).map_or(0, Vec::len) {
            let mut less = policy.clone();
            less.pointer_mut(&pointer).unwrap().as_array_mut().unwrap().remove(index);
            assert_ne!(run(&less), whole, "{less}");
        }
    }
    policy
}

#[test]
fn each_example_of_the_repository_gets_its_least_policy() {
    on_main_hosts(|p| {
        let examples =
            std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/orders").canonicalize().unwrap();
        for file in p.listing(&examples).iter().filter(|path| path.is_file()) {
            p.write(file.strip_prefix(&examples).unwrap(), std::fs::read(file).unwrap());
        }
        let call = |bounds: &[&str], file, input| least(p, "call", bounds, &[file, "--input", input]);
        let reads = |path| json!({"grants": ["filesystem_read"], "sandbox": {"read_paths": [path]}});
        assert_eq!(call(&[], "tools.py:totals", r#"{"file": "data/orders.csv"}"#), reads("data/orders.csv"));
        assert_eq!(call(&[], "report.mjs", r#"{"totals": {"north": 1}}"#), json!({}));
        assert_eq!(least(p, "exec", &[], &["--", "wc", "-l", "data/orders.csv"]), reads("data/orders.csv"));
    });
}

#[test]
fn what_lies_beyond_the_bounds_is_requested_and_never_granted() {
    let p = project();
    p.write("../home/.ssh/id_rsa", "private");
    p.write(".env", "");
    p.mkdir("out");
    p.write("tool.py", "def handle(path):\n    open('.env')\n    try: open('out/copy', 'w').write('x')\n    finally: return open(path).read()");
    let input = json!(p.text("../home/.ssh/id_rsa")).to_string();
    let report = learn(&p, &["tool.py", "--input", &input]);
    assert_eq!(
        [&report["ok"], &report["credentials"], &report["policy"]["sandbox"]],
        [&json!(false), &json!([".env"]), &json!({"read_paths": [".env"]})]
    );
    let requests: Value =
        report["requests"].as_array().unwrap().iter().map(|it| json!([it["flag"], it["credential"]])).collect();
    assert_eq!(requests, json!([["--write out", false], [format!("--read {}", p.text("../home/.ssh/id_rsa")), true]]));
    assert!(!p.exists("out/copy"));

    // An effect is part of the result, although the value does not show it.
    let report = learn(&p, &["--write", "out", "--timeout", "9s", "tool.py", "--input", "\".env\""]);
    assert_eq!(
        report["policy"],
        json!({"grants": ["filesystem_read", "filesystem_write"], "timeout_ms": 9000, "sandbox": {"read_paths": [".env"], "write_paths": ["out"]}})
    );
}

#[test]
fn packages_presets_and_directories_stand_for_long_lists() {
    let p = project();
    for n in 0..30 {
        p.write(format!("data/{n}"), "x");
    }
    p.write("helper.py", "import requests");
    p.write("tool.py", "import helper\ndef handle(_): return [open(f'data/{n}').read() for n in range(30)]");
    let python = installed("venv/bin/python");
    assert_eq!(learn(&p, &["--interpreter", &python, "tool.py"])["requests"][0]["flag"], "--package requests");
    assert_eq!(
        least(&p, "call", &["--interpreter", &python, "--package", "requests", "--package", "numpy"], &["tool.py"])["sandbox"],
        json!({"interpreter": python, "packages": ["requests"], "code_paths": ["helper.py"], "read_paths": ["data"]})
    );

    p.sh(&format!("mkdir node_modules; cp -r {} node_modules", installed("npm/node_modules/is-number"))).succeeded();
    p.write("tool.cjs", "module.exports = () => require('is-number')(1)");
    assert_eq!(least(&p, "call", &[], &["tool.cjs"]), json!({"sandbox": {"packages": ["is-number"]}}));
    let example = ["--", "python3", "-c", "import subprocess; subprocess.run(['git', '--version'], check=True)"];
    assert_eq!(
        least(&p, "exec", &["--preset", "git", "--preset", "make"], &example),
        json!({"grants": ["process"], "sandbox": {"presets": ["git"]}})
    );
}

#[test]
fn a_draft_keeps_to_its_bounds_its_warnings_and_the_secrets_of_its_effects() {
    let p = project();
    p.write("node_modules/inner/package.json", r#"{"name": "inner", "dependencies": {"outer": "1"}}"#);
    p.write("../node_modules/outer/package.json", r#"{"name": "outer"}"#);
    p.write("../node_modules/outer/index.js", "module.exports = 1");
    p.write("node_modules/inner/index.js", "module.exports = require('outer')");
    p.write("tool.cjs", "module.exports = () => require('inner')");
    let report = learn(&p, &["tool.cjs"]);
    assert!(report["policy"] == json!({}) && report["requests"][0]["flag"] == "--package inner", "{report}");

    for n in 0..10 {
        p.write(format!("data/{n}"), "");
    }
    p.write("data/.env", "");
    p.write("tool.py", "def handle(_): [open(f'data/{name}') for name in ['.env', *range(10)]]");
    let report =
        p.touba_with(("KEY", "value"), &["learn", "--output", "json", "--secret", "KEY@localhost:1", "tool.py"]).json();
    assert_eq!(
        json!([report["credentials"], report["policy"]["sandbox"]["read_paths"], report["policy"]["secrets"]]),
        json!([["data/.env"], ["data"], ["KEY"]])
    );
}

#[test]
fn a_commands_draft_works_in_a_project_that_it_has_not_run_in() {
    let p = project();
    p.write("input", "x");
    let example = ["--", "sh", "-ec", "mkdir -p cache; test -f cache/copy || cp input cache/copy; cat cache/copy"];
    for bound in [&["--rw", ".", "--preset", "shell"][..], &["--dev"]] {
        let report = learn(&p, &[bound, &example].concat());
        assert_eq!(report["policy"]["sandbox"]["dev"] == true, bound == ["--dev"], "{report}");
        p.write("learned.json", report["policy"].to_string());
        p.sh("rm -r cache").succeeded();
        assert_eq!(p.touba(&[&["exec", "--policy", "learned.json"], &example[..]].concat()).stdout, "x", "{report}");
        p.sh("rm -r cache").succeeded();
    }
    let reads = json!({"grants": ["filesystem_read"], "sandbox": {"read_paths": ["input"]}});
    assert_eq!(learn(&p, &["--dev", "--", "cat", "input"])["policy"], reads);
}

#[test]
fn a_draft_lifts_a_guard_only_if_its_bound_does() {
    let p = project();
    p.write(".mcp.json", "{}");
    let example = ["--preset", "shell", "--", "sh", "-ec", ": >>made; : >>.mcp.json"];
    let report = learn(&p, &[&["--rw", ".", "--rw", ".mcp.json"], &example[..]].concat());
    p.write("learned.json", report["policy"].to_string());
    p.touba(&[&["exec", "--policy", "learned.json"], &example[..]].concat()).succeeded();

    let report = learn(&p, &["--rw", ".", "--", "sh", "-c", ": >>.mcp.json"]);
    assert!(report["ok"] == false && !report["policy"].to_string().contains(".mcp.json"), "{report}");
}

#[test]
fn neither_a_shorter_draft_nor_a_narrower_one_loses_a_guard() {
    let p = project();
    p.write(".vscode/tasks.json", "{}");
    for number in 1..=9 {
        p.write(format!(".vscode/n{number}"), "");
        p.write(format!("data/n{number}"), "");
    }
    let line = "for n in 1 2 3 4 5 6 7 8 9; do echo >>.vscode/n$n && cat data/n$n || failed=1; done; \
                echo >>.vscode/tasks.json; [ -z $failed ]";
    let report = learn(&p, &["--rw", ".", "--preset", "shell", "--", "sh", "-c", line]);
    assert!(report["ok"] == true && p.read(".vscode/tasks.json") == "{}", "{report}");
    assert_eq!(report["policy"]["sandbox"]["read_paths"], json!(["data"]), "{report}");

    p.sh("git init -q sub").succeeded();
    p.write("tool.py", "def handle(_):\n    open('sub/a', 'w'), open('b', 'w')");
    let report = learn(&p, &["--rw", ".", "--rw", "sub", "tool.py"]);
    p.write("learned.json", report["policy"].to_string());
    for (file, status) in [("sub/a", 0), ("sub/.git/config", 1)] {
        assert_eq!(p.touba(&["exec", "--policy", "learned.json", "--", "touch", file]).status, status, "{report}");
    }
}

#[test]
fn a_draft_gets_no_private_program_by_a_scripts_first_line() {
    let p = project();
    p.script("../bin/deploy", "#!/bin/sh\n# token");
    p.script("s", "#!/usr/bin/env deploy\n");
    let report = learn(&p, &["--dev", "--", "sh", "-c", "./s; cat $0", &p.text("../bin/deploy")]);
    assert!(report["ok"] == false && !report["policy"].to_string().contains("./s"), "{report}");
}

#[test]
fn a_draft_within_dev_names_no_preset_of_the_users() {
    let p = project();
    p.write("../home/.config/touba/presets/python.toml", format!("read = [{:?}]", p.write("../private", "")));
    let report = learn(&p, &["--dev", "--", "sh", "-c", "pip3 --version"]);
    assert_eq!(report["ok"], true, "{report}");
    assert!(!report["policy"]["sandbox"]["presets"].to_string().contains("python"), "{report}");
}

#[test]
fn the_bound_is_the_draft_where_a_need_shows_as_no_denial() {
    let p = project();
    let report = learn(&p, &["--allow-process", "--timeout", "9s", "--", "cat", "/proc/version"]);
    assert_eq!([&report["ok"], &report["least"]], [true, false], "{report}");
    assert!(report["policy"]["grants"].as_array().unwrap().contains(&json!("process")));
}

#[test]
fn a_command_that_fails_by_itself_shows_its_last_words() {
    let run = project().touba(&["learn", "--", "ls", "absent"]);
    assert!(run.status == 1 && run.stderr.contains("it printed: ls: cannot access"), "{run:?}");
}
