//! `touba prepare`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use touba_tests::{Project, Run, installed, run_project};

const WRITTEN: [&str; 3] = ["touba.manifest.json", "touba.lock.json", ".touba/build/hardened/touba.run-plan.json"];

fn decide(p: &Project, binding: &str, decision: Value) -> Run {
    let decisions = json!({"bindings": {binding: decision}}).to_string();
    p.touba(&["prepare", "--mode", "write", "--output", "json", "--host-decisions-json", &decisions])
}

fn code_paths(p: &Project, binding: &str) -> Vec<String> {
    serde_json::from_value(p.json(WRITTEN[0])["bindings"][binding]["sandbox"]["code_paths"].take()).unwrap_or_default()
}

#[test]
fn plan_writes_nothing_and_write_is_reproducible() {
    let (p, other) = (run_project(), run_project());
    p.edit_tool(|tool| tool["sandbox"]["state_dir"] = "state".into());
    other.write(WRITTEN[0], p.read(WRITTEN[0]));
    let (files, manifest) = (p.listing("."), p.read(WRITTEN[0]));
    let decision = r#"{"run_limits": {"max_steps": 5}}"#;
    let plan = p
        .touba(&["prepare", "--mode", "plan", "--output", "json", "--host-decisions-json", decision])
        .succeeded()
        .json();
    assert_eq!(plan["inventory"]["tool:t/Do"], json!(["tool.py"]));
    assert!(WRITTEN.iter().all(|name| plan["changes"].to_string().contains(name)));
    assert_eq!(p.touba(&["prepare", "--mode", "check"]).status, 1);
    assert_eq!((p.listing("."), p.read(WRITTEN[0])), (files, manifest.clone()));

    let written = |p: &Project| WRITTEN.map(|name| p.read(name));
    assert_eq!(written(p.prepare()), written(other.prepare()));
    assert_eq!(p.read(WRITTEN[0]), manifest);
    assert_eq!(p.touba(&["prepare", "--mode", "check", "--output", "json"]).succeeded().json()["changes"], json!([]));
    assert_eq!(p.json(WRITTEN[1])["files"]["tool.py"], p.sh("sha256sum tool.py").stdout[..64]);
}

#[test]
fn check_names_each_kind_of_drift() {
    let p = run_project();
    p.sh("mkdir lib; touch lib/a.py lib/b.py; ln -s a.py lib/link.py").succeeded();
    p.edit_tool(|tool| tool["sandbox"]["code_paths"] = json!(["lib"]));
    for (change, named) in [
        ("echo >> tool.py", "changed tool.py"),
        ("echo >> agent.py", "changed agent.py"),
        ("echo >> src/main.tb", "changed src/main.tb"),
        ("echo >> touba.manifest.json", "changed touba.manifest.json"),
        ("echo >> touba.hardened-profile.json", "changed touba.hardened-profile.json"),
        ("echo >> touba.lock.json", "changed touba.lock.json"),
        ("touch lib/new.py", "added lib/new.py"),
        ("ln -sf b.py lib/link.py", "changed lib/link.py"),
        ("rm lib/a.py", "removed lib/a.py"),
        ("rm tool.py", "removed tool.py"),
    ] {
        p.prepare()
            .sh("mkdir -p lib/__pycache__; date +%N > lib/__pycache__/a.pyc; touba prepare --mode check")
            .succeeded();
        let check = p.sh(&format!("{change}; touba prepare --mode check 2>&1"));
        assert!(check.status == 1 && check.stdout.contains(named), "{check:#?}");
        let report = p.run("hardened", &[]).ended("refused", "HardenedSupplyChainEvidenceRequired");
        assert!(report["message"].as_str().unwrap().contains(named) && !p.exists("out/loaded"), "{report}");
    }
}

#[test]
fn decisions_are_merged_and_persist() {
    let p = run_project();
    p.edit_tool(|tool| tool["sandbox"]["required"] = false.into());
    p.replace(WRITTEN[0], r#""manifest_version""#, "\"$schema\": \"\\u0041\",\r\n\"manifest_version\"");
    p.replace(
        WRITTEN[0],
        r#""requires_approval""#,
        r#""configuration": {"z": 1.10, "a": 123456789012345678901234567890}, "requires_approval""#,
    );
    p.prepare().run("hardened", &[]).ended("refused", "HardenedSandboxBindingRequired");
    decide(&p, "tool:t/Do", json!({"sandbox": {"required": true}})).succeeded();
    assert_eq!(p.prepare().run("hardened", &[]).completed(), 1);
    assert!(
        p.read(WRITTEN[0])
            .split_whitespace()
            .collect::<String>()
            .contains(r#"{"z":1.10,"a":123456789012345678901234567890}"#)
    );

    let manifest = p.read(WRITTEN[0]);
    decide(&p, "tool:t/Doo", json!({"timeout_ms": 1})).problem("ProjectInvalid", &["Did you mean `tool:t/Do`"]);
    decide(&p, "tool:t/Do", json!({"sandbox": {"requried": true}}))
        .problem("ProjectInvalid", &["--host-decisions-json", "`required`"]);
    decide(&p, "tool:t/Do", json!({"grants": []})).problem("HandlerSandboxGrantMissing", &["tool:t/Do", "read_paths"]);
    decide(&p, "tools/New", json!({"handler": {"kind": "process", "command": "true"}}))
        .problem("ProjectInvalid", &["name of a binding"]);
    assert_eq!(p.read(WRITTEN[0]), manifest);
}

#[test]
fn a_verified_sdk_enters_file_by_file_and_other_code_must_be_declared() {
    let p = run_project();
    let sdk = Path::new(env!("CARGO_MANIFEST_DIR")).join("../sdk");
    assert!(Command::new("cp").arg("-r").args([sdk, p.path("../sdk")]).status().unwrap().success());
    for path in p.listing("../sdk").iter().chain([&p.path("../sdk")]) {
        p.own(path);
    }
    let pip = format!(
        "{} --python venv/bin/python install -q --no-index --find-links {}",
        installed("venv/bin/pip"),
        installed("wheels")
    );
    p.sh(&format!("python3 -m venv --without-pip venv && {pip} ../sdk/python")).succeeded();
    p.sh("echo {} > package.json; npm install --silent --offline --no-audit --install-links ../sdk/js; touch extra.py own.py").succeeded();
    p.write("node_modules/third/package.json", r#"{"name": "third"}"#);
    p.write("node_modules/third/index.js", "module.exports = 3");
    p.write(
        "uses.mjs",
        "import { confine } from 'touba'; export default async () => [typeof confine, (await import('third')).default]",
    );
    p.write("tool.py", "import touba\ndef handle(_): return touba.Run.__name__");
    p.write_entry("import touba\ntry: node = run.call('tool:t/Node')\nexcept touba.ToubaError as error: node = error.class_\nreturn [do(0), node]");
    p.edit("touba.project.json", |project| project["entry"]["sandbox"] = json!({"interpreter": "venv/bin/python"}));
    p.edit("touba.manifest.json", |manifest| {
        manifest["bindings"]["agent:t/Helper"]["sandbox"]["code_paths"] = json!(["own.py"])
    });

    decide(&p, "tool:t/Do", json!({"sandbox": {"interpreter": "venv/bin/python"}})).succeeded();
    decide(
        &p,
        "tool:t/Node",
        json!({"handler": {"kind": "function", "path": "uses.mjs"}, "sandbox": {"required": true}}),
    )
    .succeeded();
    let sdk = code_paths(&p, "tool:t/Do");
    assert_eq!(sdk.len().to_string(), p.sh("ls venv/lib/*/site-packages/touba/*.py | wc -l").stdout.trim());
    assert!(sdk.iter().all(|path| p.json(WRITTEN[1])["files"][path].is_string()));
    assert_eq!(p.run("hardened", &[]).completed(), json!(["Run", "Error"]));
    decide(&p, "tool:t/Node", json!({"sandbox": {"packages": ["third"]}})).succeeded();
    assert_eq!(p.run("hardened", &[]).completed(), json!(["Run", ["function", 3]]));
    assert!(p.json(WRITTEN[1])["files"]["node_modules/third/index.js"].is_string());

    for (binding, own) in [("tool:t/Do", sdk.clone()), ("agent:t/Helper", vec!["own.py".into()])] {
        decide(&p, binding, json!({"sandbox": {"interpreter": "venv/bin/python", "code_paths": ["extra.py"]}}))
            .succeeded();
        assert_eq!(code_paths(p.prepare(), binding), [own.clone(), vec!["extra.py".into()]].concat());
        decide(&p, binding, json!({"sandbox": {"code_paths": []}})).succeeded();
        assert_eq!(code_paths(p.prepare(), binding), own);
    }
    p.write(&sdk[0], "print('not ours')");
    assert!(
        decide(&p, "tool:t/Do", json!({})).succeeded().stdout.contains("not this release's")
            && code_paths(&p, "tool:t/Do").is_empty()
    );
}

#[test]
fn a_mistake_in_the_project_gets_its_file_line_and_key() {
    for (file, old, new, words) in [
        ("touba.project.json", r#""source""#, r#""sorce""#, ["touba.project.json:3:", "`source`"]),
        (
            "touba.project.json",
            r#""expose""#,
            r#""grants": ["network"], "expose""#,
            ["touba.project.json:5:", "no grants"],
        ),
        ("touba.project.json", "touba.lock.json", "agent.py", ["agent.py", "not a lock"]),
        ("touba.project.json", "project-v1", "project-v9", ["touba.project.json:2:", "project_version"]),
        (
            "touba.manifest.json",
            r#""path": "tool.py""#,
            r#""command": "tool.py""#,
            ["touba.manifest.json:8:", "`kind`"],
        ),
        ("touba.manifest.json", "tool:t/Risky", "tool:t/Do", ["touba.manifest.json:", "repeated"]),
        (
            "touba.manifest.json",
            r#""requires_approval": true"#,
            r#""expose": ["a"]"#,
            ["touba.manifest.json:", "JSON pointer"],
        ),
    ] {
        let p = run_project();
        p.replace(file, old, new);
        p.touba(&["prepare", "--mode", "write", "--output", "json"]).problem("ProjectInvalid", &words);
        assert!(!p.exists("touba.lock.json"));
    }
}
