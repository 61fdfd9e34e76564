//! The guide's commands, and the samples of every stored format.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use touba_tests::{CHECKPOINT, Host, Project, run_project};

use crate::manual::follow;

#[test]
fn the_guides_commands_work() {
    for host in Host::accounts() {
        let abi = if host.uid == 0 { None } else { Some(4) };
        let p = Project::beneath(Host { abi, ..host }, "/var/tmp");
        follow(&p, include_str!("../../../docs/guide.md"), &[]);
        assert_eq!(p.read("orders/out/refunds.jsonl").lines().count(), 1);
        assert_eq!(
            p.read("orders/touba.hardened-profile.json"),
            include_str!("../../../contracts/hardened/profile.json")
        );

        p.write("orders/agent.py", "mine");
        p.touba(&["init", "orders", "--output", "json"]).problem("ProjectInvalid", &["exists"]);
        assert_eq!(p.read("orders/agent.py"), "mine");
    }
}

/// A signed run that waits for approval, as the first release left it. Never write it again: add another beside it.
#[test]
fn what_the_first_release_stored_still_opens() {
    let p = Project::beneath(*Host::accounts().last().unwrap(), "/var/tmp");
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/run-v1/.");
    assert!(Command::new("cp").arg("-r").args([&sample, &p.dir]).status().unwrap().success());
    for path in p.listing(".").iter() {
        p.own(path);
    }
    p.write("../key", "07".repeat(32));

    p.touba(&["prepare", "--mode", "check"]).succeeded();
    assert_eq!(p.journal("verify", &["--public-key", "public.hex"]).succeeded().json()["records"], 7);
    assert_eq!(
        p.touba(&["approve", CHECKPOINT, "--yes", "--output", "json"]).succeeded().json()["input"],
        json!({"was": {"n": 1}})
    );
    assert_eq!(
        p.run("hardened", &["--resume", "--signing-key", "../key"]).completed(),
        json!({"was": {"was": {"n": 1}}})
    );
    p.journal("replay", &[]).succeeded();
}

#[test]
fn what_is_written_and_printed_agrees_with_the_contracts() {
    let p = run_project();
    let check = |name: &str, value: Value| {
        let schema = serde_json::from_str(&p.touba(&["contract", name]).succeeded().stdout).unwrap();
        assert!(jsonschema::is_valid(&schema, &value) && !jsonschema::is_valid(&schema, &json!({})), "{name}: {value}");
    };
    p.write_entry("code(do, {'code': '1 / 0'}); risky(do(1))");
    let decision = r#"{"bindings": {"tool:t/Do": {"expose": ["/a"]}}, "run_limits": {"max_steps": 9}}"#;
    check(
        "prepare",
        p.touba(&["prepare", "--mode", "write", "--output", "json", "--host-decisions-json", decision]).json(),
    );
    check("run", p.run("hardened", &[]).ended("pending_approval", "ApprovalRequired"));
    for (name, file) in [
        ("project", "touba.project.json"),
        ("manifest", "touba.manifest.json"),
        ("hardened-profile.schema", "touba.hardened-profile.json"),
        ("lock", "touba.lock.json"),
        ("run-plan", ".touba/build/hardened/touba.run-plan.json"),
        ("checkpoint", CHECKPOINT),
    ] {
        check(name, p.json(file));
    }
    p.touba(&["reject", CHECKPOINT, "--yes"]).succeeded();
    check("run", p.run("hardened", &["--resume"]).ended("failed", "ApprovalRejected"));
    for line in p.read(&p.journal_path()).lines() {
        check("journal", serde_json::from_str(line).unwrap());
    }
}

/// The sample was prepared by the first release, with its JavaScript SDK installed. It holds that Python SDK too.
#[test]
fn a_project_that_holds_an_older_sdk_keeps_working() {
    let p = Project::beneath(*Host::accounts().last().unwrap(), "/var/tmp");
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/sdk-v1/.");
    assert!(Command::new("cp").arg("-r").args([&sample, &p.dir]).status().unwrap().success());
    for path in p.listing(".").iter() {
        p.own(path);
    }
    p.touba(&["prepare", "--mode", "check"]).succeeded();
    assert_eq!(p.run("hardened", &[]).completed()[0], "ToubaError");

    let metadata =
        "site=$(echo venv/lib/*/site-packages); cp -r python/touba $site; cd $site; mkdir touba-0.1.0.dist-info
        echo 'Name: touba' > touba-0.1.0.dist-info/METADATA; ls touba/* | sed 's/$/,,/' > touba-0.1.0.dist-info/RECORD";
    p.sh(&format!("python3 -m venv --without-pip venv; {metadata}")).succeeded();
    p.write("agent.py", "import touba\ndef handle(run): return touba.Run.__name__");
    p.edit("touba.project.json", |project| {
        project["entry"]["handler"]["path"] = "agent.py".into();
        project["entry"]["sandbox"] = json!({"interpreter": "venv/bin/python"});
    });
    assert_eq!(p.prepare().run("hardened", &[]).completed(), "Run");

    // As clients, both still work with this server.
    p.write("one.py", "def handle(_): return 1");
    let python = r#"venv/bin/python -c 'import touba; print(touba.confine("one.py")())'"#;
    let node = r#"node -e 'import("touba").then((touba) => touba.confine("one.py")()).then(console.log)'"#;
    assert_eq!(p.sh(&format!("{python} && {node}")).succeeded().stdout, "1\n1\n");
}
