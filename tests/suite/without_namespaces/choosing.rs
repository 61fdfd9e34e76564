//! The operator chooses the mechanism, is told which ran, and is refused what it cannot enforce.

use serde_json::json;
use touba_tests::{Run, run_project};

use super::project;

const NAME: &str = "seccomp-landlock";

#[test]
fn the_flag_goes_before_the_variable_and_each_report_names_the_mechanism() {
    let p = project();
    p.write("tool.py", "def handle(_): return 1");
    for words in [
        &["call", "tool.py"][..],
        &["exec", "--output", "json", "--", "true"],
        &["policy", "show", "--output", "json"],
        &["probe", "--output", "json"],
    ] {
        assert_eq!(p.touba(words).succeeded().json()["mechanism"], NAME, "{words:?}");
    }
    assert_eq!(p.serve(&[]).result("sandbox.open", json!({}))["mechanism"], NAME);
    let misspelt = ("TOUBA_MECHANISM", "landlock");
    p.touba_with(misspelt, &["call", "tool.py"]).refused("EnvironmentInvalid", &["TOUBA_MECHANISM", NAME]);
    assert_eq!(p.touba_with(misspelt, &["call", "--mechanism", NAME, "tool.py"]).succeeded().json()["mechanism"], NAME);

    p.write("policy.json", json!({"sandbox": {"mechanism": NAME}}).to_string());
    p.touba(&["call", "--policy", "policy.json", "tool.py"]).refused("PolicyInvalid", &["mechanism"]);
}

#[test]
fn nothing_falls_back_to_it() {
    let p = project();
    let mut command = p.command("touba", &["exec", "--output", "json", "--", "true"]);
    command.env_remove("TOUBA_MECHANISM").env("TOUBA_BWRAP_COMMAND", "/bin/false");
    Run::of(&mut command).refused("Unavailable", &[]);
}

#[test]
fn what_would_be_carved_out_of_a_grant_is_refused() {
    let p = project();
    p.write("data/.env", "key");
    let exec = |flags: &[&str]| p.touba(&[&["exec", "--output", "json"], flags, &["--", "true"]].concat());
    exec(&["--read", "data", "--deny", "data/.env"]).refused("UnsupportedPolicy", &["data/.env", "hidden"]);
    exec(&["--rw", "data", "--protect", "data/.env"]).refused("UnsupportedPolicy", &["data/.env", "read-only"]);
    exec(&["--unguarded", "--rw", "../bin"]).refused("UnsupportedPolicy", &["bin/touba", "read-only"]);
    exec(&["--read", "../home"]).refused("UnsupportedPolicy", &[".cache/touba", "XDG_CACHE_HOME"]);
    exec(&["--rw", "data", "--read", "../bin"]).succeeded();
}

#[test]
fn guarded_files_need_one_more_flag_and_a_new_one_is_still_set_aside() {
    let p = project();
    let exec = |flags: &[&str], line: &str| {
        p.touba(
            &[&["exec", "--output", "json", "--rw", ".", "--preset", "shell"], flags, &["--", "sh", "-c", line]]
                .concat(),
        )
    };
    let outcome = exec(&[], "mkdir .claude; echo {} > .claude/settings.json").succeeded().json();
    assert!(
        outcome["unguarded"].is_null() && outcome["set_aside"][0].is_object() && !p.exists(".claude/settings.json")
    );

    p.sh("rm -r .claude*; mkdir -p .git/{hooks,objects,refs}; echo 'ref: refs/heads/main' > .git/HEAD; touch .git/config").succeeded();
    exec(&[], "touch ran").refused("UnsupportedPolicy", &[".git/", "--unguarded", "TOUBA_UNGUARDED"]);
    assert!(!p.exists("ran"));
    assert_eq!(exec(&["--unguarded"], "touch ran").succeeded().json()["unguarded"], true);
    assert!(p.touba_with(("TOUBA_UNGUARDED", "1"), &["policy", "show", "--rw", "."]).stdout.contains("unguarded"));
}

#[test]
fn the_hardened_profile_must_name_it_and_the_journal_does() {
    let mut p = run_project();
    p.host = p.host.without_namespaces();
    p.prepare().run("hardened", &[]).ended("refused", "HardenedSandboxVersionUnsupported");
    p.edit("touba.hardened-profile.json", |profile| {
        profile["controls"]["sandbox"]["minimum_versions"][NAME] = "1".into()
    });
    assert_eq!(p.prepare().run("hardened", &[]).completed(), 1);
    assert!(p.read(&p.journal_path()).contains(&format!(r#""mechanism":"{NAME}""#)));
}

#[test]
fn changes_are_undone_and_snapshots_restored() {
    let p = project();
    p.write("work/a", "old");
    p.touba(&["exec", "--undoable", "--rw", "work", "--", "rm", "work/a"]).succeeded();
    p.touba(&["undo"]).succeeded();
    assert_eq!(p.read("work/a"), "old");

    let mut sandbox = p.lasting(json!({}));
    sandbox.sh("echo old > a");
    let saved = sandbox.ask("snapshot", json!({})).unwrap();
    sandbox.id = sandbox.server.result("sandbox.open", json!({}))["id"].take();
    sandbox.ask("restore", json!({"snapshot": saved["snapshot"]})).unwrap();
    assert_eq!(sandbox.cell("open('a').read()")["text"], "'old\\n'");
}

#[test]
fn explain_names_no_place_of_toubas_own_and_leads_from_tmp_to_tmpdir() {
    let p = project();
    let explained = |code: &str| p.touba(&["exec", "--explain", "--", "python3", "-c", code]).stderr;
    assert!(!explained("import json").contains("/touba/run/"));
    assert!(explained("open('/tmp/touba-test-never-made', 'x')").contains("use $TMPDIR"));
}
