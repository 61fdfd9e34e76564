//! History, the journal, and the modes in which a person decides.

use serde_json::{Value, json};
use touba_tests::{Project, Run, on_main_hosts, project};

fn write(p: &Project, path: &str, content: &str) -> Run {
    p.tool("write_to_file", json!({"path": path, "content": content, "overwrite": true, "create_parents": true}))
}

fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn each_write_archives_the_previous_version_and_a_restore_can_be_undone() {
    on_main_hosts(|p| {
        p.script("run", "one\n");
        write(p, "run", "two\n").value();
        p.tool("replace_file_content", json!({"path": "run", "old_text": "two", "new_text": "three"})).value();
        write(p, "sub/new", "x").value();
        assert_eq!(p.listing(".").len(), 3);
        assert_eq!(p.touba(&["history", "diff", "1"]).stdout, "--- a/run\n+++ b/run\n@@ -1 +1 @@\n-one\n+three\n");

        std::fs::remove_file(p.path("run")).unwrap();
        assert_eq!(p.review(&["history", "restore", "1"]).succeeded().json()["archived"], "4");
        assert!(p.read("run") == "one\n" && p.mode("run") == 0o755);
        p.review(&["history", "restore", "3"]).succeeded();
        assert!(!p.exists("sub/new"));
        p.review(&["history", "restore", "5"]).succeeded();
        assert_eq!(p.read("sub/new"), "x");
        let history = p.review(&["history", "list", "run"]).json()["history"].take();
        assert_eq!(column(&history, "cause"), json!(["write_to_file", "replace_file_content", "restore"]));

        p.review(&["history", "restore", "../journal"]).problem("WorkspaceRecordNotFound", &["history list"]);
        let store = p.records().join("changes/store.db");
        p.bare("sed", &["-i", "s/two$/owt/", store.to_str().unwrap()]).succeeded();
        p.review(&["history", "restore", "2"]).problem("WorkspaceRecordInvalid", &["damaged"]);
        p.sh("rm run; ln -s sub/new run").succeeded();
        p.review(&["history", "restore", "1"]).problem("FileUnusable", &["now leads to"]);
    });
}

#[test]
fn each_call_enters_a_journal_that_holds_no_content_and_shows_tampering() {
    let p = project();
    let journal = |command| p.touba(&["journal", command, "--workspace", ".", "--output", "json"]);
    assert_eq!(journal("verify").succeeded().json()["records"], 0);
    write(&p, "a.py", "payload = 1").value();
    p.tool("view_file", json!({"path": "a.py"})).value();
    p.tool("ast_inspect", json!({"path": "../x"})).ruled_out("WorkspacePathOutside", &[]);
    p.execute(&["grep", "payload", "absent"]);
    p.review(&["history", "restore", "1"]).succeeded();

    let records = journal("show").json()["records"].take();
    let schema = serde_json::from_str(include_str!("../../../contracts/tool-journal.schema.json")).unwrap();
    assert!(records.as_array().unwrap().iter().all(|record| jsonschema::is_valid(&schema, record)));
    let finished = records.as_array().unwrap().iter().filter(|record| record["event"] == "call_finished");
    assert_eq!(
        finished
            .map(|it| json!([it["tool"], it["subject"], it["error"], it["started"], it["by"]["uid"]]))
            .collect::<Value>(),
        json!([
            ["write_to_file", "a.py", null, 1, null],
            ["view_file", "a.py", null, null, null],
            ["ast_inspect", "../x", "WorkspacePathOutside", null, null],
            ["execute_process", "grep", "ToolHandlerNonZeroExit", 5, null],
            ["restore", "1", null, 7, p.host.uid],
        ])
    );
    let path = p.records().join("journal/journal.jsonl");
    let text = std::fs::read_to_string(&path).unwrap();
    assert!(!text.contains("payload"));
    p.write(&path, text.replace("grep", "true"));
    journal("verify").problem("WorkspaceJournalInvalid", &["was changed"]);
    p.write(&path, &text[..=text.trim_end().rfind('\n').unwrap()]);
    write(&p, "unrecorded", "").problem("WorkspaceJournalInvalid", &["was cut", "move"]);
    assert!(!p.exists("unrecorded"));
    p.write(&path, text + "{\"seq\":9,\"half");
    write(&p, "recorded", "").value();
    assert_eq!(journal("verify").succeeded().json()["records"], 11);
}

#[test]
fn a_proposal_changes_nothing_until_a_person_applies_it_and_a_stale_one_is_refused() {
    on_main_hosts(|p| {
        p.configure(json!({"sandbox": {"mode": "propose"}}));
        p.script("run", "one\r\n");
        let edit =
            |new: &str| p.tool("replace_file_content", json!({"path": "run", "old_text": "one", "new_text": new}));
        assert_eq!(edit("two").value(), json!({"line": 1, "proposal": "1"}));
        edit("\x1b[2K\u{202e}\0three").value();
        write(p, "sub/new", "x").value();
        write(p, "taken", "x").value();
        write(p, ".git/config", "").ruled_out("WorkspacePathProtected", &[]);
        assert!(p.read("run") == "one\r\n" && p.listing(".").len() == 1);
        let shown = p.touba(&["proposals", "show", "2"]).succeeded().stdout;
        assert!(shown.contains("-one\\r\n+\\u{1b}[2K\\u{202e}\\0three\\r\n"), "{shown}");

        p.write("taken", "the user's");
        for id in ["1", "3"] {
            p.review(&["proposals", "apply", id]).succeeded();
        }
        assert!(p.read("run") == "two\r\n" && p.mode("run") == 0o755 && p.read("sub/new") == "x");
        assert_eq!(column(&p.review(&["proposals", "list"]).json()["proposals"], "stale"), json!([true, true]));
        for id in ["2", "4"] {
            p.review(&["proposals", "apply", id]).problem("ProposalStale", &["has changed"]);
            p.review(&["proposals", "reject", id]).succeeded();
            p.review(&["proposals", "apply", id]).problem("WorkspaceRecordNotFound", &[]);
        }
        assert!(write(p, "later", "").value()["proposal"] == "5" && p.read("taken") == "the user's");
        p.review(&["history", "restore", "1"]).succeeded();
        assert_eq!(p.read("run"), "one\r\n");
    });
}

#[test]
fn in_read_only_and_propose_commands_cannot_write_and_cargo_builds_elsewhere() {
    let p = project();
    p.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[lib]\ndoctest = false\n");
    p.write("src/lib.rs", "#[test] fn works() {}");
    p.script("check", "#!/bin/sh\nls check");
    let variables = p.rust_variables();
    Run::of(p.command("env", &["cargo", "generate-lockfile", "--offline"]).envs(variables.clone())).succeeded();
    let before = p.listing(".");
    for mode in ["propose", "read_only"] {
        let gates = json!({"test": {"command": "cargo", "args": ["test"]}, "script": {"command": "./check"}});
        p.configure(json!({"sandbox": {"mode": mode}, "gates": gates}));
        let verdicts = Run::of(p.tool_command("gate_eval", json!({})).envs(variables.clone())).value();
        assert_eq!(verdicts["passed"], true, "{verdicts}");
        assert!(
            p.execute(&["rm", "check"])["ok"] == false
                && p.execute(&["python3", "-c", "open('x', 'w')"])["ok"] == false
        );
    }
    write(&p, "x", "").ruled_out("WorkspaceReadOnly", &[]);
    let tools = p.mcp(&[]).result("tools/list", json!({}))["tools"].take();
    assert_eq!(column(&tools, "name"), json!(["execute_process", "view_file", "ast_inspect", "gate_eval"]));
    assert_eq!(p.listing("."), before);
}

#[test]
fn the_records_of_the_first_version_still_open() {
    let p = project();
    p.write("file", "two\n");
    p.review(&["history", "list"]).succeeded();
    let sample = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/workspace-v1");
    for file in p.listing(&sample).iter().filter(|path| path.is_file()) {
        p.write(p.records().join(file.strip_prefix(&sample).unwrap()), std::fs::read(file).unwrap());
    }
    p.review(&["proposals", "apply", "1"]).succeeded();
    assert_eq!(p.read("file"), "three\n");
    p.review(&["history", "restore", "1"]).succeeded();
    assert_eq!(p.read("file"), "one\n");
    assert!(p.touba(&["journal", "verify", "--workspace", "."]).succeeded().stdout.contains("9 records"));
}
