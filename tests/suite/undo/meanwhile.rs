//! Edits of the user's, other commands, and the steps of a whole agent.

use serde_json::json;
use touba_tests::{Running, eventually, on_main_hosts, project};

use super::{change, list, start, undo};

#[test]
fn an_edit_during_a_command_counts_as_the_commands_and_one_by_a_tool_does_not() {
    let p = project();
    p.write("earlier", "the user's");
    let running = start(&p, "begun", "touch own ../tmp/begun; wait_for go");
    p.write("during", "the user's");
    p.tool("write_to_file", json!({"path": "by-a-tool", "content": ""})).value();
    p.write("../tmp/go", "");
    assert_eq!(running.finish().json()["changes"]["added"]["paths"], json!(["during", "own"]));
    undo(&p, &[]).succeeded();
    assert!(p.exists("earlier") && p.exists("by-a-tool") && !p.exists("during"));
    undo(&p, &["3", "--path", "during"]).succeeded();
    assert_eq!(p.read("during"), "the user's");
}

#[test]
fn what_changes_while_two_commands_run_is_listed_under_both() {
    let p = project();
    let long = start(&p, "begun", "touch first ../tmp/begun; wait_for go; touch last");
    assert_eq!(change(&p, "touch shared")["added"]["paths"], json!(["shared"]));
    p.write("../tmp/go", "");
    assert_eq!(long.finish().json()["changes"]["added"]["paths"], json!(["first", "last", "shared"]));
    assert!(list(&p).iter().all(|change| change["overlapped"] == true));
    undo(&p, &["1"]).succeeded();
    undo(&p, &["2"]).succeeded();
    assert!(p.listing(".").is_empty());
}

#[test]
fn a_write_through_a_mapping_after_another_scan_is_found() {
    let p = project();
    p.write("file", "0");
    let program =
        "import mmap, os, time; f = open('file', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = 49; time.sleep(.1)
open('../tmp/begun', 'w')
for _ in range(3000): os.path.exists('../tmp/go') or time.sleep(.01)
m[0] = 50";
    let running = start(&p, "begun", &format!("python3 -c \"{program}\""));
    change(&p, "true");
    p.write("../tmp/go", "");
    running.finish().succeeded();
    assert!(p.touba(&["changes", "show"]).stdout.contains("\n+2\n"));
}

#[test]
fn one_bad_step_of_an_agent_is_undone_alone_while_it_runs() {
    on_main_hosts(|p| {
        p.write("../home/.config/touba/agents/own.toml", "command = 'sh'\nargs = ['-ec']");
        p.write("src/work", "mine");
        let line = "step() { for _ in $(seq 3000); do [ -e ~/$1 ] && return; sleep .02; done; }
                    echo 1 > good; step 2; rm -r src; step 3; echo 2 > better; step end";
        let agent = Running::start(&mut p.command("touba", &["agent", "own", "--state", "../tmp", "--", line]));
        for (steps, next) in [(1, "../tmp/2"), (2, "../tmp/3")] {
            assert!(eventually(30, || {
                std::thread::sleep(std::time::Duration::from_millis(200));
                list(p).len() == steps
            }));
            p.write(next, "");
        }
        undo(p, &["2"]).succeeded();
        p.write("../tmp/end", "");
        let said = agent.finish().succeeded().stderr;
        assert!(p.read("src/work") == "mine" && p.exists("good") && p.exists("better"), "{said}");
        undo(p, &["--since", "1"]).succeeded();
        assert_eq!(p.listing("."), [p.path("src"), p.path("src/work")]);
    });
}

#[test]
fn an_older_change_is_not_taken_for_the_newest_while_that_is_being_made() {
    let p = project();
    change(&p, "touch good");
    let running = start(&p, "begun", "touch bad ../tmp/begun; wait_for go");
    undo(&p, &[]).problem("WorkspaceUndoConflict", &["still being recorded"]);
    p.write("../tmp/go", "");
    running.finish().succeeded();
    undo(&p, &[]).succeeded();
    assert!(p.exists("good") && !p.exists("bad"));
}

#[test]
fn a_branch_that_git_has_packed_since_is_a_conflict() {
    let p = project();
    p.init_git();
    change(&p, "git branch made");
    p.sh("git pack-refs --all").succeeded();
    undo(&p, &[]).problem("WorkspaceUndoConflict", &["refs/heads/made was packed"]);
    assert_eq!(undo(&p, &["--force"]).succeeded().json()["left"][0]["path"], ".git/refs/heads/made");

    p.sh("git update-ref refs/tags/moved HEAD").succeeded();
    change(&p, "rm .git/refs/tags/moved");
    p.sh("git update-ref refs/tags/moved HEAD: && git pack-refs --all").succeeded();
    undo(&p, &[]).problem("WorkspaceUndoConflict", &["refs/tags/moved was packed"]);
}
