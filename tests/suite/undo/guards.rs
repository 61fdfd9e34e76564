//! An undo brings back the user's hooks, and none that a command planted.

use serde_json::json;
use touba_tests::{on_main_hosts, project};

use super::{change, fingerprint, start, undo};

#[test]
fn a_planted_file_is_not_restored() {
    on_main_hosts(|p| {
        p.sh("git init -q inner && printf '[include]\\npath = ../more\\n' >> inner/.git/config").succeeded();
        // A single call guards only the top of its grant, so these stay.
        change(
            p,
            "cd inner; echo x > .git/hooks/pre-commit; echo '[core] pager = x' > more; echo x > plain
                   git init -q ../fresh; git init -q --bare ../bare; git -C ../bare config core.fsmonitor x",
        );
        change(p, "rm -rf inner fresh bare");
        let left = undo(p, &[]).succeeded().json()["left"].take();
        let paths: Vec<_> = left.as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap()).collect();
        assert_eq!(paths, ["bare/config", "inner/.git/hooks/pre-commit", "inner/more"]);
        assert!(paths.iter().all(|path| !p.exists(path)));
        assert!(p.exists("inner/plain") && p.read("inner/.git/config").contains("include"));
        p.sh("git -C fresh config core.bare").succeeded();
    });
}

#[test]
fn nor_is_it_by_undoing_an_undo_or_after_a_kill() {
    let p = project();
    p.init_git();
    let running = start(&p, "planted", "echo ../elsewhere > .git/commondir; touch ../tmp/planted; sleep 60");
    running.signal(nix::sys::signal::Signal::SIGKILL);
    running.finish();
    assert!(p.exists(".git/commondir"));
    undo(&p, &[]).succeeded();
    assert_eq!(undo(&p, &["2"]).succeeded().json()["left"][0]["path"], ".git/commondir");
    assert!(!p.exists(".git/commondir"));
}

#[test]
fn placeholders_are_no_change_and_the_settings_of_a_branch_are() {
    let p = project();
    p.init_git();
    p.sh("git branch other --track && git config core.pager less && mkdir -p .cursor/rules").succeeded();
    let before = fingerprint(&p);
    let dev = |line| p.touba(&["exec", "--dev", "--output", "json", "--", "sh", "-ec", line]).succeeded().json();
    assert!(dev("ls -d .claude .github/hooks").get("changes").is_none());
    let changes = dev("git branch -D other; mkdir .github/workflows; touch .cursor/rules/x")["changes"].take();
    assert_eq!(
        changes["added"]["paths"].as_array().unwrap()[..3],
        json!([".github/", ".github/workflows/", ".cursor/rules/x"]).as_array().unwrap()[..]
    );
    assert!(!p.read(".git/config").contains("other"));

    // Replacing the file would lift its mount in the sandbox that runs.
    let running = start(&p, "begun", "touch ../tmp/begun; wait_for go");
    undo(&p, &["--force"]).problem("WorkspaceUndoConflict", &[".git/config is guarded"]);
    p.write("../tmp/go", "");
    running.finish().succeeded();
    undo(&p, &[]).succeeded();
    assert_eq!(fingerprint(&p), before);
}

#[test]
fn nor_is_a_directory_moved_back_to_where_it_would_be_obeyed() {
    let p = project();
    p.sh("git init -q inner && git -C inner config core.hooksPath .cache").succeeded();
    change(&p, "mkdir inner/.cache .cache; touch {inner/.cache,.cache}/pre-commit");
    change(&p, "mv inner/.cache one; mv .cache other");
    let left = undo(&p, &[]).succeeded().json()["left"].take();
    assert!(left[0]["path"] == "one" && p.exists(".cache") && !p.exists("inner/.cache"), "{left}");
}
