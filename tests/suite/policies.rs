//! Policy files and flags, and `touba policy`.

use serde_json::json;
use touba_tests::{Project, Run, on_main_hosts, project};

const POLICY: &str = "{\n\t\"grants\": [\"filesystem_read\"],\n\t\"timeout_ms\": 5000,\n\t\"sandbox\": {\"read_paths\": [\"dátá\"]}\n}\n";

fn show(p: &Project, policy: impl AsRef<[u8]>) -> Run {
    p.write("conf/policy.json", policy);
    p.touba(&["policy", "show", "--output", "json", "--policy", "conf/policy.json"])
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let p = project();
    p.mkdir("conf/dátá");
    let clean = show(&p, POLICY).succeeded().json();
    assert_eq!((&clean["read_paths"], &clean["limits"]["timeout_ms"]), (&json!([p.text("conf/dátá")]), &json!(5000)));
    let marked = format!("\u{feff}{}", POLICY.replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for saved in [
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(POLICY, u16::to_le_bytes),
    ] {
        assert_eq!(show(&p, saved).json(), clean);
    }
    show(&p, b"{\n\"grants\": [\"\xe9\"]}").refused("PolicyInvalid", &["line 2", "UTF-8"]);
}

#[test]
fn each_mistake_gets_its_code_line_cause_and_hint() {
    let p = project();
    let deep = format!("{{\"configuration\": {}{}}}", "[".repeat(64), "]".repeat(64));
    let many = json!({"sandbox": {"code_paths": vec!["x"; 100_001]}}).to_string();
    let long = format!("{{}}{}", " ".repeat(16 << 20));
    for (policy, code, words) in [
        ("{\n\"grants\": [],\n}", "PolicyInvalid", &["policy.json:3", "malformed JSON", "comma"][..]),
        ("", "PolicyInvalid", &["empty"]),
        ("{} {}", "PolicyInvalid", &["trailing"]),
        ("[]", "PolicyInvalid", &["object"]),
        ("{\"sandbox\": [true]}", "PolicyInvalid", &["`sandbox` must be an object"]),
        (
            "{\"sandbox\": {\n\"read_path\": []}}",
            "PolicyInvalid",
            &["policy.json:2", "sandbox.read_path`", "`read_paths`"],
        ),
        ("{\"timeout\": 5}", "PolicyInvalid", &["`timeout_ms`"]),
        ("{\"read_paths\": []}", "PolicyInvalid", &["`sandbox.read_paths`"]),
        ("{\"grants\": [\"filesystem-read\"]}", "PolicyInvalid", &["`filesystem_read`"]),
        ("{\"handler\": {}}", "PolicyInvalid", &["command line"]),
        ("{\"grants\": [],\n\"grants\": []}", "PolicyInvalid", &["policy.json:2", "repeated"]),
        ("{\"sandbox\": {\"env\": {\"A\": \"\", \"A\": \"\"}}}", "PolicyInvalid", &["sandbox.env.A", "repeated"]),
        ("{\"timeout_ms\": \"5s\"}", "PolicyInvalid", &["timeout_ms", "whole number"]),
        ("{\"timeout_ms\": null}", "PolicyInvalid", &["timeout_ms", "null"]),
        ("{\n\"timeout_ms\": 0}", "PolicyInvalid", &["policy.json:2", "cannot be turned off"]),
        ("{\"sandbox\": {\"code_paths\": \"x\"}}", "PolicyInvalid", &["code_paths", "a list"]),
        ("{\"grants\": [\"process\"], \"sandbox\": {\"presets\": [\"shel\"]}}", "PolicyInvalid", &["`shell`"]),
        (&deep, "PolicyInvalid", &["64"]),
        (&many, "PolicyInvalid", &["100,000"]),
        (&long, "PolicyInvalid", &["16 MiB"]),
        (
            "{\"sandbox\": {\n\n\"write_paths\": [\".\"]}}",
            "GrantMissing",
            &["policy.json:3", "write_paths", "filesystem_write"],
        ),
        ("{\"sandbox\": {\"presets\": [\"shell\"]}}", "GrantMissing", &["process"]),
        ("{\"sandbox\": {\"local_sockets\": [\"s\"]}}", "GrantMissing", &["network_local"]),
        (
            "{\"grants\": [\"filesystem_write\"], \"sandbox\": {\"write_paths\": [\"out\"]}}",
            "PathInvalid",
            &["conf/out", "does not exist", "mkdir"],
        ),
        ("{\"grants\": [\"filesystem_read\"], \"sandbox\": {\"read_paths\": [\"\"]}}", "PathInvalid", &["empty"]),
        (
            "{\"grants\": [\"filesystem_read\"], \"sandbox\": {\"read_paths\": [\"/proc/1\"]}}",
            "PathInvalid",
            &["/proc"],
        ),
        ("{\"sandbox\": {\"code_paths\": [\"~/x\"]}}", "PathInvalid", &["expand"]),
        ("{\"sandbox\": {\"code_paths\": [\"*.absent\"]}}", "PathInvalid", &["matches no file"]),
        ("{\"sandbox\": {\"env\": {\"A=B\": \"\"}}}", "EnvironmentInvalid", &["A=B"]),
    ] {
        show(&p, policy).refused(code, words);
    }
    let accepted = r#"{"$schema": "x", "configuration": {"a": null}, "effect_contract": [1], "sandbox": {"profile": "default", "required": true}}"#;
    show(&p, accepted).succeeded();
}

#[test]
fn a_refusal_comes_before_bubblewrap_is_started() {
    let p = project();
    let bwrap = p.wrap_bwrap(&format!("echo > {}", p.text("started")));
    for policy in ["{", r#"{"timeout": 1}"#, r#"{"sandbox": {"read_paths": ["."]}}"#, "{}"] {
        p.write("policy.json", policy);
        let run = p.touba_with(
            ("TOUBA_BWRAP_COMMAND", &bwrap),
            &["exec", "--policy", "policy.json", "--write", "out", "--", "true"],
        );
        assert!(run.status == 125 && run.stderr.contains("hint: ") && !p.exists("started"), "{run:?}");
    }
    p.touba_with(("TOUBA_BWRAP_COMMAND", &bwrap), &["exec", "--", "true"]).succeeded();
    assert!(p.exists("started"));
}

#[test]
fn flags_add_to_the_file_and_imply_their_grants() {
    let p = project();
    for name in ["conf/dátá", "out", "both"] {
        p.mkdir(name);
    }
    p.write("conf/policy.json", POLICY);
    p.write("tool.py", "");
    let flags = "policy show --output json --policy conf/policy.json --write out --rw both --timeout 1s --timeout 2m --allow-network tool.py";
    let shown = p.touba(&flags.split(' ').collect::<Vec<_>>()).succeeded().json();
    assert_eq!(shown["grants"], json!(["filesystem_read", "filesystem_write", "network"]));
    assert_eq!(shown["read_paths"], json!([p.text("both"), p.text("conf/dátá")]));
    assert_eq!(shown["write_paths"], json!([p.text("both"), p.text("out")]));
    assert_eq!(shown["code_paths"], json!([p.text("tool.py")]));
    assert!(
        shown["limits"]["timeout_ms"] == 120_000 && shown["network"] == "host" && shown["child_processes"] == false
    );
    assert!(shown["notes"][0].as_str().unwrap().contains("whole network"));
}

#[test]
fn names_cannot_steer_the_terminal() {
    let p = project();
    let name = "red\u{1b}[31m\nline";
    assert!(p.touba(&["policy", "show", "--read", name]).stderr.contains(r"red\u{1b}[31m\nline"));
    p.mkdir(name);
    assert!(p.touba(&["policy", "show", "--read", name]).stdout.contains(r"red\u{1b}[31m\nline"));
    p.expect(&["--read", name], &[("len(os.listdir('.'))", "=2")]);
}

#[test]
fn check_builds_the_sandbox_and_runs_nothing() {
    on_main_hosts(|p| {
        p.mkdir("out");
        let check = ["policy", "check", "--output", "json", "--write", "out", "--", "touch", "out/ran"];
        assert_eq!(p.touba(&check).succeeded().json()["ok"], true);
        assert!(!p.exists("out/ran"));
        let broken = p.wrap_bwrap("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1");
        p.touba_with(("TOUBA_BWRAP_COMMAND", &broken), &check).refused("Unavailable", &["AppArmor"]);
    });
}

#[test]
fn version_has_both_forms() {
    let p = project();
    let version = p.touba(&["version", "--json"]).succeeded().json();
    assert_eq!(version["distribution"], json!({"sdk_archive": null}));
    assert_eq!(p.touba(&["version"]).stdout, format!("touba {}\n", version["version"].as_str().unwrap()));
}
