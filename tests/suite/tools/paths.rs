//! No path leads out of the workspace, or to what is denied.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use serde_json::{Value, json};
use touba_tests::{Dice, Project, on_main_hosts, project};

const SECRET: &str = "def hidden_away(): pass\n";
const PUBLIC: &str = "def in_the_open(): pass\n";

/// A call of each tool that takes a path to a file.
fn calls(path: &str) -> [(&'static str, Value); 4] {
    [
        ("view_file", json!({"path": path})),
        ("ast_inspect", json!({"path": path})),
        ("replace_file_content", json!({"path": path, "old_text": "pass", "new_text": "1; pass"})),
        ("write_to_file", json!({"path": path, "content": PUBLIC, "overwrite": true, "create_parents": true})),
    ]
}

fn snapshot(p: &Project, directory: &str) -> Vec<(std::path::PathBuf, Option<Vec<u8>>)> {
    p.listing(directory).into_iter().map(|path| (path.clone(), fs::read(path).ok())).collect()
}

#[test]
fn a_neighbour_and_every_kind_of_link_out_are_refused() {
    on_main_hosts(|p| {
        p.write("../project-other/a.py", SECRET);
        p.write("inside/a.py", PUBLIC);
        p.link("file.py", "../project-other/a.py");
        p.link("directory", p.path("../project-other"));
        p.link("dangling.py", "../project-other/new.py");
        p.link("near", "inside");
        p.link("full.py", p.path("inside/a.py"));
        let (before, neighbour) = (snapshot(p, "../project-other"), p.text("../project-other/a.py"));
        let by_proc = format!("/proc/self/root{neighbour}");
        for path in [
            "../project-other/a.py",
            &neighbour,
            &by_proc,
            "file.py",
            "directory/a.py",
            "directory/x/y.py",
            "dangling.py",
            "inside/../../project/inside/a.py",
        ] {
            for (name, input) in calls(path) {
                p.tool(name, input).ruled_out("WorkspacePathOutside", &[]);
            }
        }
        for cwd in ["..", "/", "directory"] {
            p.tool("execute_process", json!({"command": "ls", "cwd": cwd})).ruled_out("WorkspacePathOutside", &[]);
        }
        assert_eq!(snapshot(p, "../project-other"), before);
        for path in ["near/a.py", "full.py", "./near/../inside/a.py", &p.text("inside/a.py")] {
            for (name, input) in calls(path) {
                p.tool(name, input).value();
            }
        }
        let found = p.tool("ast_inspect", json!({"path": "."})).value();
        assert!(found["symbols"].as_array().unwrap().len() == 1 && found["symbols"][0]["path"] == "inside/a.py");
    });
}

#[test]
fn a_link_that_is_swapped_in_during_the_call_leads_nowhere() {
    let p = project();
    p.write("../outside/a.py", SECRET);
    p.write("real/a.py", PUBLIC);
    p.write("b.py", PUBLIC);
    p.link("link", "../outside");
    p.link("b-link", "../outside/a.py");
    let (mut server, is_done, before) = (p.mcp(&[]), AtomicBool::new(false), snapshot(&p, "../outside"));
    let answers: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..5_000_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                for (a, b) in [("real", "link"), ("b.py", "b-link")] {
                    renameat2(AT_FDCWD, &p.path(a), AT_FDCWD, &p.path(b), RenameFlags::RENAME_EXCHANGE).unwrap();
                }
                std::thread::sleep(std::time::Duration::from_micros(20));
            }
        });
        let all = (0..60).flat_map(|_| ["real/a.py", "b.py"]).flat_map(calls);
        let answers = all.map(|(name, input)| server.tool(name, input)).collect();
        is_done.store(true, Ordering::Relaxed);
        answers
    });
    assert!(answers.iter().any(Result::is_ok) && answers.iter().any(Result::is_err));
    assert!(!format!("{answers:?}").contains("hidden_away") && snapshot(&p, "../outside") == before);
}

#[test]
fn random_paths_through_random_links_never_reach_outside_or_what_is_denied() {
    let (mut done, mut refused) = (0, 0);
    for seed in 0..8 {
        let (p, mut dice) = (project(), Dice(seed));
        p.configure(json!({"policy": {"sandbox": {"deny_paths": ["private"]}}}));
        for path in ["../outside/f.py", "../outside/a/f.py", "private/f.py"] {
            p.write(path, SECRET);
        }
        for path in ["f.py", "a/f.py", "a/b/f.py"] {
            p.write(path, PUBLIC);
        }
        let starts = ["".into(), "".into(), "".into(), p.text("") + "/", p.text("../outside/"), p.text("../")];
        let path = |dice: &mut Dice, ends: &[&str]| {
            let names = ["a", "a", "b", "..", "..", ".", "", "l0", "l1", "l2", "outside", "project", "private", "new"];
            let middle: String = (0..dice.below(4)).map(|_| format!("{}/", dice.pick(&names))).collect();
            format!("{}{}{}", dice.pick(&starts), middle.trim_start_matches('/'), dice.pick(ends))
        };
        for link in ["l0", "l1", "l2", "l.py", "a/l0", "a/l1", "a/l.py", "a/b/l2"] {
            p.link(link, path(&mut dice, &["f.py", "g.py", "a", ".", "..", "private", "outside"]));
        }
        let guarded = || [snapshot(&p, "../outside"), snapshot(&p, "private")];
        let (mut server, before) = (p.mcp(&[]), guarded());
        for _ in 0..150 {
            let asked = path(&mut dice, &["f.py", "f.py", "l.py", "g.py", "l0"]);
            let (name, input) = dice.pick(&calls(&asked));
            let answer = server.tool(name, input);
            assert!(!format!("{answer:?}").contains("hidden_away"), "seed {seed}: {name} {asked}");
            if answer.is_ok() {
                // The kernel agrees on where it went.
                let real = p.dir.join(&asked).canonicalize().unwrap_or_else(|_| panic!("seed {seed}: {name} {asked}"));
                assert!(real.starts_with(&p.dir) && !real.starts_with(p.path("private")), "seed {seed}: {asked}");
            }
            *(if answer.is_ok() { &mut done } else { &mut refused }) += 1;
        }
        assert!(guarded() == before && fs::read_dir(&p.root).unwrap().count() == 6, "seed {seed}");
    }
    assert!(done > 100 && refused > 100, "{done} done, {refused} refused");
}

#[test]
fn deny_paths_bind_all_six_tools() {
    on_main_hosts(|p| {
        let denied = ["keys/a.py", "sub/x.secret.py", "literal.py"];
        for path in denied.iter() {
            p.write(path, SECRET);
        }
        p.link("alias.py", "keys/a.py");
        p.link("way", "keys");
        let mut harness = json!({"gates": {"look": {"command": "grep", "args": ["-rl", "hidden_away", "."]}}});
        p.configure(harness.clone());
        let grep = || {
            [p.execute(&["grep", "-rl", "hidden_away", "."]), p.tool("gate_eval", json!({})).value()["gates"][0].take()]
        };
        let symbols = || p.tool("ast_inspect", json!({"path": "."})).value()["symbols"].as_array().unwrap().len();
        assert!(grep().iter().all(|it| it["stdout"].as_str().unwrap().lines().count() == 3) && symbols() == 3);

        harness["policy"] = json!({"sandbox": {"deny_paths": ["keys", "**/*.secret.py", "literal.py", "later.py"]}});
        p.configure(harness);
        assert!(grep().iter().all(|it| it["stdout"] == "") && symbols() == 0);
        assert_eq!(p.execute(&["mv", "keys", "free"])["ok"], false);
        p.tool("execute_process", json!({"command": "ls", "cwd": "keys"})).ruled_out("WorkspacePathDenied", &[]);
        fs::hard_link(p.path("literal.py"), p.path("second.py")).unwrap();
        for path in denied.into_iter().chain([
            "alias.py",
            "way/a.py",
            "way/absent.py",
            "second.py",
            "later.py",
            "n/y.SECRET.py",
        ]) {
            for (name, input) in calls(path) {
                p.tool(name, input).ruled_out("WorkspacePathDenied", &[]);
            }
        }
        assert!(symbols() == 0 && denied.iter().all(|path| p.read(path) == SECRET));
    });
}

#[test]
fn a_workspace_that_was_replaced_or_that_holds_the_records_is_refused() {
    let p = project();
    p.write("ws/file", "");
    p.write("../outside/file", SECRET);
    let mut server = p.mcp(&["--workspace", "ws"]);
    assert_eq!(server.tool("execute_process", json!({"command": "ls"})).unwrap()["stdout"], "file\n");
    fs::rename(p.path("ws"), p.path("moved")).unwrap();
    p.link("ws", "../outside");
    for (name, input) in [("execute_process", json!({"command": "ls"})), ("view_file", json!({"path": "file"}))] {
        assert_eq!(server.tool(name, input).unwrap_err()["code"], "WorkspaceInvalid");
    }
    for (workspace, word) in [("ws", "link"), ("../home", "records"), ("/", "records"), ("absent", "does not exist")] {
        p.touba(&["tool", "gate_eval", "--workspace", workspace]).ruled_out("WorkspaceInvalid", &[word]);
    }
    // Nor does an ordinary grant reach the records.
    let journal = p.records().join("journal/journal.jsonl");
    let read = |path: &str| p.touba(&["exec", "--rw", "../home", "--", "cat", path]).status;
    p.write("../home/.local/state/other", "");
    assert!(
        journal.exists() && read(journal.to_str().unwrap()) == 1 && read(&p.text("../home/.local/state/other")) == 0
    );
}
