//! What is not copied is named when it changes, and is never destroyed by an undo.

use serde_json::json;
use touba_tests::{on_main_hosts, project};

use super::{change, change_with, fingerprint, set, store_holds, undo};

#[test]
fn what_tools_rebuild_is_named_and_sources_of_the_same_name_are_kept() {
    on_main_hosts(|p| {
        for name in ["web/node_modules/a/b/c.js", "target/debug/x", "env/lib/x.py", "src/__pycache__/x.pyc"] {
            p.write(name, "rebuilt-content");
        }
        p.write("env/pyvenv.cfg", "");
        p.write("vendor/node_modules/tracked.js", "source");
        p.write("src/target/mod.rs", "source");
        p.sh("git init -q && git add vendor && git update-ref refs/heads/node_modules/x $(git -c user.name=a \
              -c user.email=a commit-tree -m x $(git write-tree))")
            .succeeded();
        assert!(change(p, "cat web/node_modules/a/b/c.js").is_null());

        let changes = change(
            p,
            "echo x >> web/node_modules/a/b/c.js; touch -r env/pyvenv.cfg web/node_modules/a/b/c.js
                                 rm -r target env/lib src/target vendor .git/refs/heads/node_modules; mkdir .venv",
        );
        assert_eq!(changes["left_out"]["paths"], json!([".venv/", "env/", "target/", "web/node_modules/"]));
        let left = undo(p, &[]).succeeded().json()["left"].take();
        assert_eq!(left.as_array().unwrap().len(), 4, "{left}");
        assert_eq!([p.read("src/target/mod.rs"), p.read("vendor/node_modules/tracked.js")], ["source"; 2]);
        assert!(p.exists(".git/refs/heads/node_modules/x") && !store_holds(p, "rebuilt-content"));
    });
}

#[test]
fn a_command_cannot_have_its_losses_left_out() {
    let p = project();
    p.write("src/work", "mine");
    change(&p, "touch src/CACHEDIR.TAG src/pyvenv.cfg");
    change(&p, "rm src/work; chmod 0 src");
    undo(&p, &[]).succeeded();
    assert_eq!(p.read("src/work"), "mine");
}

#[test]
fn the_user_changes_the_list_and_the_size() {
    let p = project();
    let own = format!("[workspaces.{:?}]\nleave_out = ['/data', '!node_modules', '!wanted.bin']", p.text(""));
    set(&p, &format!("max_file = '1KiB'\nleave_out = ['*.iso']\n{own}\n[workspaces.'/other']\nleave_out = ['*']"));
    p.sh("mkdir data node_modules; touch data/a x.iso node_modules/a; head -c 2000 /dev/zero | tee large.bin > wanted.bin");
    let changes = change(&p, "rm -r ./*");
    assert_eq!(changes["left_out"]["paths"], json!(["data/", "large.bin", "x.iso"]));
    assert_eq!(changes["removed"]["paths"], json!(["node_modules/", "wanted.bin", "node_modules/a"]));

    for (flawed, words) in
        [("max_age = 30", "undo.toml:1"), ("\nleave_outs = []", "undo.toml:2"), ("version = 2", "`version` 1")]
    {
        set(&p, flawed);
        p.touba(&["exec", "--undoable", "--rw", ".", "--output", "json", "--", "true"])
            .refused("Unavailable", &[words]);
    }
}

#[test]
fn a_large_file_is_moved_back_and_never_lost() {
    let p = project();
    set(&p, "max_file = '1KiB'");
    p.sh("mkdir -p app/node_modules; touch app/node_modules/x; echo small > small; head -c 2000 /dev/urandom > app/large");
    let before = fingerprint(&p);
    for line in ["mv app moved", "chmod 600 app/large", "mv app/large elsewhere", "mv app/node_modules app/old"] {
        change(&p, line);
        assert_eq!(undo(&p, &[]).succeeded().json()["left"], json!([]), "{line}");
        assert_eq!(fingerprint(&p), before, "{line}");
    }

    change(&p, "cp app/large copy; rm app/large");
    undo(&p, &["--force"]).succeeded();
    assert!(p.exists("copy"));
    change(&p, "cat copy > small");
    undo(&p, &[]).problem("WorkspaceUndoConflict", &["small would be lost"]);
    undo(&p, &["--force"]).succeeded();
    assert_eq!(p.read("small"), "small\n");
}

#[test]
fn a_denied_path_is_never_copied() {
    on_main_hosts(|p| {
        p.write(".env", "denied-one");
        p.write("keys/key", "denied-two");
        p.write("a/b.pem", "denied-three");
        p.write("open", "open-content");
        let flags = ["--deny", ".env", "--deny", "keys", "--deny", "**/*.pem"];
        let changes = change_with(p, &flags, "rm open; printf %s-%s denied four > new.pem");
        assert_eq!(changes["left_out"]["paths"], json!(["new.pem"]));
        undo(p, &["--force"]).succeeded();
        assert!(store_holds(p, "open-content") && !store_holds(p, "denied-"));
        assert_eq!([p.read(".env"), p.read("open")], ["denied-one", "open-content"]);
    });
}

#[test]
fn a_repository_is_never_left_out_for_a_mark_nor_what_git_has_come_to_track() {
    let p = project();
    p.sh("git init -q; git init -q inner; touch inner/pyvenv.cfg; mkdir target; echo one > target/file").succeeded();
    change(&p, "true");
    p.sh("git add target; echo two > target/file").succeeded();
    let before = fingerprint(&p);
    change(&p, "rm .git/index");
    change(&p, "rm -rf inner target");
    undo(&p, &["--since", "1"]).succeeded();
    assert_eq!(fingerprint(&p), before);
}

#[test]
fn what_git_tracks_is_kept_in_a_linked_worktree() {
    let p = project();
    p.sh("git init -q ../tmp/main; cd ../tmp/main; mkdir .cache; echo one > .cache/file; git add .
          git -c user.name=a -c user.email=a commit -qm a; git worktree add -q $OLDPWD/linked")
        .succeeded();
    assert_eq!(change(&p, "rm -r linked/.cache")["removed"]["count"], 2);
}

#[test]
fn an_outcome_tells_nothing_of_what_the_command_cannot_read() {
    let p = project();
    p.sh("git init -q ../tmp/outside; cd ../tmp/outside; mkdir tracked; touch tracked/x; git add .").succeeded();
    let line = "mkdir -p a/{tracked,other}; touch a/{tracked,other}/CACHEDIR.TAG
                echo gitdir: $PWD/../tmp/outside/.git > a/.git";
    assert_eq!(change(&p, line)["left_out"]["paths"], json!(["a/other/", "a/tracked/"]));

    p.write("out/d/private-name", "");
    let write_only = |words: &[&str]| {
        let words = [&["exec", "--undoable", "--write", "out", "--output", "json", "--"], words].concat();
        p.touba(&words).succeeded().json()["changes"]["added"].take()
    };
    assert_eq!(write_only(&["touch", "out/new"])["paths"], json!(["out/new"]));
    assert_eq!(write_only(&["mv", "out/d", "out/e"]), json!({"count": 2, "paths": []}));
}

#[test]
fn an_index_that_is_damaged_has_changed() {
    let p = project();
    p.init_git();
    assert_eq!(change(&p, "head -c 40 /dev/urandom >> .git/index")["changed"]["paths"], json!([".git/index"]));
}
