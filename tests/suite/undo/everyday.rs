//! Commands and tools are recorded, shown and undone.

use serde_json::json;
use touba_tests::{Host, Project, Run, on_main_hosts, project, side_by_side};

use super::{change, change_with, fingerprint, list, set, store_holds, undo};

#[test]
fn random_commands_on_random_trees_are_undone_and_redone_exactly() {
    // In memory, a write through a mapping leaves no trace in a file's times.
    let cases = [(1, Host::caller(), "/tmp"), (2, Host::ubuntu_user(), "/tmp"), (3, Host::ubuntu_user(), "/dev/shm")];
    side_by_side(cases, |(seed, host, place)| {
        let p = Project::beneath(host, place);
        p.write("../scramble.py", include_str!("scramble.py"));
        p.bare("python3", &["../scramble.py", &seed.to_string(), "120"]).succeeded();
        let mut trees = vec![fingerprint(&p)];
        for round in 1..=5 {
            let seed = (100 * seed + round).to_string();
            p.touba(&["exec", "--undoable", "--rw", ".", "--", "python3", "../scramble.py", &seed, "40"]).succeeded();
            trees.push(fingerprint(&p));
            assert_ne!(trees[round], trees[round - 1]);
        }
        for round in (0..5).rev() {
            undo(&p, &[]).succeeded();
            assert_eq!(fingerprint(&p), trees[round], "undo {round}");
        }
        undo(&p, &["--since", "6"]).succeeded();
        assert_eq!(fingerprint(&p), trees[5]);
        undo(&p, &["11"]).succeeded();
        assert_eq!(fingerprint(&p), trees[0]);
        p.sh("chmod -R u+rwx .");
    });
}

#[test]
fn a_whole_repository_that_was_removed_comes_back() {
    on_main_hosts(|p| {
        p.write("../home/.gitconfig", "[user]\n\tname = Test\n\temail = test@example.invalid\n");
        p.sh("git init -q repository && cd repository && cp -r /usr/lib/python3*/json/*.py . && echo ignored > .gitignore \
              && git add -A && git commit -qm one && git gc -q && echo more >> tool.py && git commit -qam unpushed \
              && echo stashed >> scanner.py && git stash -q && echo staged >> decoder.py && git add decoder.py \
              && echo edited >> encoder.py && echo a > ignored && echo b > untracked && mkdir empty && ln -s tool.py link \
              && git config core.pager 'less -R' && printf '#!/bin/sh\\n' > .git/hooks/pre-commit")
            .succeeded();
        let state = "cd repository && git fsck --full && git status --short --ignored && git log --all --oneline";
        let (said, before) = (p.sh(state).succeeded().stdout, fingerprint(p));

        let changes = change(p, "rm -rf repository");
        assert!(p.listing(".").is_empty() && changes["removed"]["paths"][0] == "repository/", "{changes}");
        assert_eq!(undo(p, &[]).succeeded().json()["left"], json!([]));
        assert_eq!(fingerprint(p), before);
        assert_eq!(p.sh(state).succeeded().stdout, said);
    });
}

#[test]
fn an_agents_tools_are_recorded_with_the_default_settings() {
    on_main_hosts(|p| {
        p.write("src/main.py", "old\n");
        p.init_git();
        let before = fingerprint(p);
        let written = p.tool("write_to_file", json!({"path": "a/b", "content": "x", "create_parents": true})).value();
        assert_eq!(written["changes"], json!({"id": "1", "added": {"count": 2, "paths": ["a/", "a/b"]}}));
        let codemod = p.execute(&["python3", "-c", "open('src/main.py', 'w').write('new')"]);
        assert_eq!(codemod["changes"], json!({"id": "2", "changed": {"count": 1, "paths": ["src/main.py"]}}));
        assert!(p.execute(&["git", "status"]).get("changes").is_none());
        assert_eq!(p.execute(&["rm", "-rf", "src"])["changes"]["removed"]["paths"], json!(["src/", "src/main.py"]));
        p.execute(&["rm", "-rf", ".git"]);
        assert_ne!(p.sh("git log").status, 0);

        let commands: Vec<_> = list(p).iter().map(|change| change["command"][0].clone()).collect();
        assert_eq!(commands, ["write_to_file", "python3", "rm", "rm"]);
        for _ in 0..4 {
            undo(p, &[]).succeeded();
        }
        undo(p, &[]).problem("WorkspaceRecordNotFound", &["no change to undo"]);
        let without_index =
            |tree: &str| tree.lines().filter(|it| !it.contains("/index'")).collect::<Vec<_>>().join("\n");
        assert_eq!(without_index(&fingerprint(p)), without_index(&before));
        assert_eq!(p.sh("git fsck --full && git status --short").succeeded().stdout, "");
        let journal = p.touba(&["journal", "show", "--workspace", ".", "--output", "json"]).stdout;
        assert!(journal.contains(r#""changes":["4"]"#) && journal.contains(r#""tool":"undo""#), "{journal}");
    });
}

#[test]
fn only_what_asks_for_it_is_recorded_and_the_user_can_turn_the_default_off() {
    let p = project();
    let touch = |flags: &[&str], name| p.touba(&[&["exec"], flags, &["--", "touch", name]].concat()).succeeded().stderr;
    assert_eq!([touch(&["--rw", "."], "plain"), touch(&["--dev"], "dev")], ["", ""]);
    assert!(touch(&["--rw", ".", "--undoable"], "asked").contains("1 added. `touba undo 2`"));
    set(&p, "by_default = false");
    touch(&["--dev"], "off");
    touch(&["--dev", "--undoable"], "asked-again");
    let touched: Vec<_> = list(&p).iter().map(|change| change["command"][1].clone()).collect();
    assert_eq!(touched, ["dev", "asked", "asked-again"]);
    assert_eq!(p.touba(&["policy", "show", "--dev", "--output", "json"]).json()["undoable"], true);
}

#[test]
fn a_function_is_recorded_in_a_pool_too_and_its_failure_names_no_path() {
    let p = project();
    p.mkdir("out");
    p.write(
        "tool.py",
        "open('out/loaded', 'a').write('x')\ndef handle(it): open('out/' + it, 'w'); assert it == 'fine'",
    );
    let call = |name: &str, more: &[&str]| {
        let words = ["call", "--undoable", "--write", "out", "tool.py", "--input", &format!("{name:?}")];
        p.touba(&[&words[..], more].concat()).json()["changes"]["added"].take()
    };
    assert_eq!(call("fine", &[])["paths"], json!(["out/fine", "out/loaded"]));
    assert_eq!(call("payload", &[]), json!({"count": 1, "paths": []}));
    assert_eq!(call("asked", &["--error-detail", "message"])["paths"], json!(["out/asked"]));

    let mut server = p.server(&["serve"]);
    let policy = json!({"grants": ["filesystem_write"], "sandbox": {"write_paths": ["out"], "undoable": true}});
    let id = server.result("open", json!({"handler": "tool.py", "policy": policy}))["id"].take();
    assert_eq!(p.read("out/loaded"), "xxx");
    let outcome = server.result("call", json!({"id": id, "input": "fine"}));
    assert_eq!(outcome["changes"]["changed"]["paths"], json!(["out/loaded"]));
}

#[test]
fn what_was_changed_since_is_overwritten_only_by_force_and_that_can_be_undone() {
    let p = project();
    p.sh("echo 1 > one; echo 2 > two; mkdir d; echo 3 > d/three").succeeded();
    change(&p, "echo x > one; echo x > two; rm -r d; mkdir new; touch new/file");
    p.sh("echo mine > two; touch new/mine").succeeded();
    let before = fingerprint(&p);
    undo(&p, &[]).problem("WorkspaceUndoConflict", &["two was changed since", "--force"]);
    undo(&p, &["--path", "absent"]).problem("WorkspaceRecordNotFound", &["did not touch absent"]);
    undo(&p, &["9"]).problem("WorkspaceRecordNotFound", &["touba changes list"]);
    assert_eq!(fingerprint(&p), before);

    undo(&p, &["--path", "d/three", "--path", "./one"]).succeeded();
    assert_eq!([p.read("one"), p.read("d/three"), p.read("two")], ["1\n", "3\n", "mine\n"]);
    let forced = undo(&p, &["--force"]).succeeded().json();
    assert!(forced["undid"] == json!(["1"]) && forced["left"][0]["path"] == "new", "{forced}");
    assert!(p.read("two") == "2\n" && p.exists("new/mine") && !p.exists("new/file") && list(&p)[0]["undone"] == true);
    undo(&p, &["3"]).succeeded();
    assert!(p.read("two") == "mine\n" && list(&p)[0]["undone"] == false);
}

#[test]
fn several_changes_are_not_undone_across_an_edit_of_the_users() {
    let p = project();
    p.write("file", "first\n");
    change(&p, "echo second >> file");
    p.sh("echo mine >> file").succeeded();
    change(&p, "echo third >> file");
    undo(&p, &["--since", "1"]).problem("WorkspaceUndoConflict", &["file"]);
    undo(&p, &["--since", "2"]).succeeded();
    assert_eq!(p.read("file"), "first\nsecond\nmine\n");
}

#[test]
fn git_status_is_no_conflict_and_a_later_commit_keeps_its_objects() {
    for format in ["", "--object-format=sha256"] {
        let p = project();
        p.write("file", "one\n");
        p.sh(&format!("git init -q {format} && git config index.version {}", if format.is_empty() { 2 } else { 4 }));
        p.init_git();
        let dev = |line| p.touba(&["exec", "--dev", "--", "bash", "-ec", line]).succeeded();
        dev("echo two > file; git commit -qam two");
        let index = std::fs::read(p.path(".git/index")).unwrap();
        p.sh("touch -d yesterday file; git status").succeeded();
        assert_ne!(std::fs::read(p.path(".git/index")).unwrap(), index);
        undo(&p, &[]).succeeded();
        assert_eq!(p.sh("git status --short; git log --format=%s").stdout, "First\n");

        dev("git branch theirs $(git commit-tree -m fetched HEAD^{tree})");
        p.sh("git branch mine theirs").succeeded();
        undo(&p, &[]).succeeded();
        assert_eq!(p.sh("git fsck --full && git log --format=%s mine").succeeded().stdout, "fetched\n");
        assert_ne!(p.sh("git rev-parse --verify -q theirs").status, 0);
    }
}

#[test]
fn a_diff_is_readable_and_shows_no_secret_even_without_its_variable() {
    const KEY: &str = "dummy-päss-0123456789";
    let p = project();
    p.sh("echo old > text; echo x > tool; ln -s text link; printf '\\0' > binary").succeeded();
    let line = r#"printf 'new \033[2J\n%s\n' "$KEY" > text; chmod 755 tool; ln -sf tool link; printf '\0\377' > binary
                  touch "$KEY" $'\e]0;title\a' $'\xff'; python3 -c 'import json, os; print(json.dumps(os.environ["KEY"]))' > json"#;
    let words = ["exec", "--dev", "--secret", "KEY", "--secret", "UNUSED", "--", "bash", "-ec", line, KEY];
    Run::of(p.command("touba", &words).env("KEY", KEY).env("UNUSED", "never-written-0123")).succeeded();

    let shown = p.touba(&["changes", "show"]).succeeded().stdout;
    for part in [
        "--- a/text\n+++ b/text\n@@ -1 +1,2 @@\n-old\n+new \\u{1b}[2J\n+[redacted]\n",
        "changed tool (mode 644 -> 755)",
        "-link to text\n+link to tool\n",
        "Binary files a/binary and b/binary differ",
        "added [redacted] (",
        r"added \xff (",
        "+\"[redacted]\"",
    ] {
        assert!(shown.contains(part), "{part}: {shown}");
    }
    let json = p.touba(&["changes", "show", "1", "--output", "json"]).stdout;
    let all = [shown, json, p.touba(&["changes", "list"]).stdout, p.touba(&["undo"]).succeeded().stdout].concat();
    assert!(!all.contains("0123456789") && !all.contains(['\x1b', '\x07']), "{all}");
    assert!(!p.touba(&["changes", "show", "2"]).stdout.contains("0123456789"));
    assert!(store_holds(&p, KEY) && !store_holds(&p, "never-written"));
}

#[test]
fn changes_are_found_from_a_subdirectory_and_from_a_grant_elsewhere() {
    let p = project();
    p.write("src/file", "");
    p.write("../elsewhere/file", "");
    change_with(&p, &["--write", "../elsewhere"], "rm ../elsewhere/file");
    change(&p, "rm src/file");
    undo(&p, &["--workspace", "../elsewhere"]).succeeded();
    assert!(p.exists("../elsewhere/file") && !p.exists("src/file"));
    p.sh("cd src && touba undo --path file").succeeded();
    assert!(p.exists("src/file"));
    undo(&p, &["--workspace", "../home"]).problem("WorkspaceRecordNotFound", &["--workspace"]);
}

#[test]
fn a_path_longer_than_the_kernel_takes_is_put_back() {
    let p = project();
    p.sh("for _ in $(seq 25); do mkdir $(printf %0200d 0); cd 0*; done; echo deep > file").succeeded();
    let before = fingerprint(&p);
    assert_eq!(change(&p, "rm -r 0*")["removed"]["count"], 26);
    undo(&p, &[]).succeeded();
    assert_eq!(fingerprint(&p), before);
}

#[test]
fn the_store_and_the_settings_of_the_first_version_still_open() {
    let p = project();
    set(&p, include_str!("../../fixtures/undo-v1/undo.toml"));
    change(&p, "touch first");
    // The sample was recorded in /tmp/w, for which a namespace makes room.
    p.write("../tmp/store.db", include_bytes!("../../fixtures/undo-v1/store.db"));
    let line = "cp ../tmp/store.db ../bin/touba* /dev/shm; mount -t tmpfs none /tmp; mkdir /tmp/w; cd /tmp/w
        export XDG_STATE_HOME=/tmp/state PATH=/dev/shm:$PATH; touba exec --undoable --rw . -- true
        cp /dev/shm/store.db /tmp/state/touba/workspaces/*/changes
        echo two > file; touba undo >&2; touba history diff 1; touba undo 1 >&2; cat file gone/kept; readlink gone/link";
    let run = p.bare("unshare", &["-Urm", "sh", "-ec", &format!("mount -t tmpfs none /dev/shm; {line}")]);
    assert_eq!(run.succeeded().stdout, "The file is as it was then.\nzero\nkept\nkept\n");
}
