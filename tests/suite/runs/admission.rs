//! Each refusal has its code, and starts no handler.

use serde_json::{Value, json};
use touba_tests::{CHECKPOINT, Project, Run, on_run_hosts, run_project};

const PROFILE: &str = "touba.hardened-profile.json";
const PLAN: &str = ".touba/build/hardened/touba.run-plan.json";

#[track_caller]
fn refused(p: &Project, run: &Run, check: &str, code: &str) {
    let report = run.ended("refused", code);
    let (last, before) = report["admission"].as_array().unwrap().split_last().unwrap();
    assert_eq!(*last, json!({"check": check, "ok": false, "code": code}));
    assert!(before.iter().all(|check| check["ok"] == true) && report["hint"].is_string());
    assert!(!p.exists("out/loaded") && p.run_id().is_none() && report["usage"]["steps"] == 0);
}

/// The control.
#[track_caller]
fn admitted(p: &Project) {
    assert_eq!(p.prepare().run("hardened", &[]).completed(), 1);
    assert!(p.exists("out/loaded"));
}

#[test]
fn a_profile_cannot_be_weakened() {
    let p = run_project();
    let original = p.prepare().read(PROFILE);
    let set = |pointer: &str, value: Value| {
        p.write(PROFILE, &original);
        let (above, key) = pointer.rsplit_once('/').unwrap();
        p.edit(PROFILE, |profile| profile.pointer_mut(above).unwrap()[key] = value);
    };
    for (pointer, value, code) in [
        ("/controls", json!([]), "HardenedProfileInvalid"),
        ("/controls/require_redaction", json!("yes"), "HardenedProfileInvalid"),
        ("/controls/sandbox/minimum_versions/bubblewrap", json!("new"), "HardenedProfileInvalid"),
        ("/extensions", json!({}), "HardenedProfileExtensionUnknown"),
        ("/controls/require_audit", json!(true), "HardenedProfileExtensionUnknown"),
        ("/schema_version", json!("touba-hardened-execution-profile-v2"), "HardenedProfileVersionUnsupported"),
        ("/controls/sandbox/required", json!(false), "HardenedControlRequired"),
        ("/controls/require_supply_chain_lock", json!(false), "HardenedControlRequired"),
        ("/controls/require_redaction", json!(false), "HardenedControlRequired"),
        ("/controls/require_durable_checkpoints", json!(false), "HardenedControlRequired"),
        ("/controls/require_budgets", json!(["max_steps"]), "HardenedControlRequired"),
    ] {
        set(pointer, value);
        refused(&p, &p.run("hardened", &[]), "profile", code);
        p.touba(&["prepare", "--output", "json"]).problem(code, &[PROFILE]);
    }
    let versions = "/controls/sandbox/minimum_versions";
    for (pointer, value, check, code) in [
        ("/controls/secrets_policy", json!("inline"), "secrets_policy", "HardenedSecretsPolicyInvalid"),
        ("/controls/provider_content_mode", json!("clear"), "provider_mode", "HardenedProviderModeInvalid"),
        (
            versions,
            json!({"bubblewrap-seccomp-landlock": "1.1"}),
            "sandbox_version",
            "HardenedSandboxVersionUnsupported",
        ),
        (versions, json!({"bubblewrap": "0.100"}), "sandbox_version", "HardenedSandboxVersionUnsupported"),
        (versions, json!({"seatbelt": "1"}), "sandbox_version", "HardenedSandboxVersionUnsupported"),
    ] {
        set(pointer, value);
        refused(&p, &p.prepare().run("hardened", &[]), check, code);
    }
    set(versions, json!({"bubblewrap-seccomp-landlock": "1.0", "seatbelt": "99"}));
    admitted(&p);
}

#[test]
fn the_project_must_hold_up_its_side() {
    let p = run_project();
    // The manifest's limit does not stand in for the source's.
    p.edit("touba.manifest.json", |manifest| manifest["run_limits"] = json!({"max_steps": 5}));
    for (file, old, new, check, code) in [
        (
            "touba.project.json",
            r#"_lock": true"#,
            r#"_lock": false"#,
            "supply_chain",
            "HardenedSupplyChainEvidenceRequired",
        ),
        ("src/main.tb", "max_steps", "# max_steps", "budgets", "HardenedBudgetRequired"),
        (
            "touba.manifest.json",
            r#""required": true"#,
            r#""required": false"#,
            "sandbox_bindings",
            "HardenedSandboxBindingRequired",
        ),
    ] {
        p.replace(file, old, new);
        assert!(p.touba(&["prepare", "--mode", "write"]).succeeded().stdout.contains(code));
        refused(&p, &p.run("hardened", &[]), check, code);
        p.replace(file, new, old);
    }
    let manifest = p.read("touba.manifest.json");
    p.replace("touba.manifest.json", r#""sandbox": {"#, r#""error_detail": "message", "sandbox": {"#);
    refused(&p, &p.prepare().run("hardened", &[]), "redaction", "HardenedRedactionEvidenceRequired");
    p.write("touba.manifest.json", manifest);
    p.prepare().edit(PLAN, |plan| plan["hardened_profile"] = Value::Null);
    refused(&p, &p.run("hardened", &[]), "supply_chain", "HardenedSupplyChainEvidenceRequired");
    p.prepare().edit(PLAN, |plan| plan["plan_version"] = "touba-run-plan-v9".into());
    p.run("hardened", &[]).ended("refused", "RunPlanInvalid");
    p.prepare().replace("src/main.tb", "100", "101");
    refused(&p, &p.run("default", &[]), "supply_chain", "RunPlanInvalid");
    admitted(&p);
}

#[test]
fn the_host_and_the_flags_must_too() {
    on_run_hosts(|p| {
        p.prepare();
        refused(p, &p.run("hardened", &["--show-stderr"]), "redaction", "HardenedRedactionEvidenceRequired");
        refused(p, &p.run("hardened", &["--allow-unconfined"]), "sandbox_bindings", "HardenedSandboxBindingRequired");

        let memory = tempfile::tempdir_in("/dev/shm").unwrap();
        p.own(memory.path());
        let in_memory = memory.path().join("pending").display().to_string();
        for place in
            [None, Some(in_memory.as_str()), Some("absent/pending"), Some("out/pending"), Some("data/orders.json")]
        {
            let flags: Vec<_> = place.iter().flat_map(|place| ["--human-checkpoint-out", place]).collect();
            let run = p.touba(&[&["run", "--run-plan", PLAN, "--output", "json"], &flags[..]].concat());
            refused(p, &run, "durable_checkpoint", "HardenedDurableCheckpointRequired");
        }
        let broken = p.wrap_bwrap(r#"[ "$1" = --version ] || exit 1"#);
        for (name, value) in [("TOUBA_MAX_LANDLOCK_ABI", "2"), ("TOUBA_BWRAP_COMMAND", &broken)] {
            let run = Run::of(p.run_command("hardened", &[]).env(name, value));
            refused(p, &run, "sandbox_available", "HardenedSandboxUnavailable");
        }
        admitted(p);
    });
}

#[test]
fn a_secret_must_be_set_by_name_and_survive_no_redaction() {
    let p = run_project();
    p.edit_tool(|tool| {
        tool["grants"].as_array_mut().unwrap().push("secret_read".into());
        (tool["secrets"], tool["sandbox"]["env"]) = (json!(["KEY"]), json!({"COPY": "Sesame"}));
    });
    refused(&p, &p.prepare().run("hardened", &[]), "secrets_policy", "HardenedSecretsPolicyInvalid");
    let with = |value| Run::of(p.run_command("hardened", &[]).env("KEY", value));
    refused(&p, &with("Sesame"), "secrets_policy", "HardenedSecretsPolicyInvalid");
    refused(&p, &with("act"), "redaction", "HardenedRedactionEvidenceRequired");
    with("Other").completed();
}

#[test]
fn without_an_entry_the_run_is_admitted_and_claims_no_more() {
    let p = run_project();
    p.edit("touba.project.json", |project| drop(project.as_object_mut().unwrap().remove("entry")));
    let report = p.prepare().run("hardened", &[]).ended("admitted", "");
    assert!(report["notes"][0].as_str().unwrap().contains("qualified no handler's isolation"));
    assert!(report["admission"].as_array().unwrap().len() == 10 && !p.exists("out/loaded") && !p.exists(CHECKPOINT));
}

#[test]
fn host_code_runs_only_on_the_operators_flag_and_the_output_says_so() {
    on_run_hosts(|p| {
        p.write("private", "seen");
        p.write("node.cjs", "exports.handle = () => require('fs').readFileSync('private', 'utf8')");
        p.edit("touba.manifest.json", |manifest| {
            let bindings = &mut manifest["bindings"];
            bindings["tool:t/Do"] = json!({"handler": {"kind": "function", "path": "tool.py"}});
            bindings["tool:t/Node"] = json!({"handler": {"kind": "function", "path": "node.cjs"}});
            bindings["tool:t/Slow"] =
                json!({"handler": {"kind": "process", "command": "sleep", "args": ["600"]}, "timeout_ms": 100});
            bindings["provider:model"]["grants"].as_array_mut().unwrap().push("secret_read".into());
            bindings["provider:model"]["secrets"] = json!(["KEY"]);
        });
        p.write_entry(
            "read = {'code': \"[open('private').read(), 'KEY' in os.environ]\"}\n\
             return [do(read), run.call('tool:t/Node'), code(helper, read), code(lambda _: run.call('tool:t/Slow'), 0), os.path.exists('private')]",
        );
        let run = |flags| Run::of(p.prepare().run_command("default", flags).env("KEY", "Sesame"));
        refused(p, &run(&[]), "sandbox_bindings", "HardenedSandboxBindingRequired");
        let report = run(&["--allow-unconfined"]).ended("completed", "");
        assert_eq!(
            report["value"],
            json!([["seen", false], "seen", "ToolHandlerProcessError", "ToolHandlerTimeout", false])
        );
        assert_eq!(report["unconfined"], json!(["tool:t/Do", "tool:t/Node", "tool:t/Slow"]));
        assert!(report["notes"][0].as_str().unwrap().contains("trusted host code") && p.processes().is_empty());
    });
}
