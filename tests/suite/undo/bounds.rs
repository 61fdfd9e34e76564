//! The store stays within its age and its size.

use serde_json::json;
use touba_tests::{Project, project};

use super::{change, list, set, store_holds, store_size, undo};

fn prune(p: &Project, flags: &[&str]) -> u64 {
    let words = [&["changes", "prune", "--output", "json"], flags].concat();
    p.touba(&words).succeeded().json()["dropped"].as_u64().unwrap()
}

#[test]
fn the_store_grows_only_by_what_changed() {
    let p = project();
    p.sh("for n in $(seq 300); do head -c 5000 /dev/urandom > $n; done; head -c 3M /dev/urandom > large").succeeded();
    change(&p, "true");
    let first = store_size(&p);
    change(&p, "touch ./*; cp large copy; mv 1 moved; echo x >> 2");
    assert!(first > 4_500_000 && store_size(&p) - first < 40_000, "{first} {}", store_size(&p));
    assert!(
        p.listing(p.records())
            .iter()
            .all(|path| path.is_dir() || std::os::unix::fs::MetadataExt::nlink(&path.metadata().unwrap()) == 1)
    );
}

#[test]
fn a_command_that_writes_a_lot_pushes_out_neither_its_own_snapshot_nor_an_earlier_one() {
    let p = project();
    set(&p, "max_store = '4MiB'");
    p.sh("mkdir src; head -c 500K /dev/urandom > src/work; cp src/work ../work; echo early > early").succeeded();
    change(&p, "rm early");
    let changes = change(
        &p,
        "rm -r src; for n in $(seq 40); do head -c 300K /dev/urandom > junk$n; done; mkdir many; cd many; seq 5000 | xargs touch",
    );
    assert!(changes["left_out"]["count"].as_u64() > Some(30), "{changes}");
    p.sh("rm -r many").succeeded();
    change(&p, "true");
    assert!(store_size(&p) <= 4 << 20, "{}", store_size(&p));
    undo(&p, &["--since", "1"]).succeeded();
    p.sh("cmp src/work ../work && test -e early").succeeded();
}

#[test]
fn the_oldest_changes_go_when_the_store_is_full_and_a_tree_that_cannot_fit_is_refused() {
    let p = project();
    set(&p, "max_store = '4MiB'");
    for _ in 0..12 {
        assert!(change(&p, "head -c 600K /dev/urandom > file").get("left_out").is_none());
        assert!(store_size(&p) <= 4 << 20);
    }
    let ids: Vec<_> = list(&p).iter().map(|change| change["id"].as_str().unwrap().parse::<u32>().unwrap()).collect();
    assert!(ids.len() >= 3 && ids[0] > 1 && ids.ends_with(&[10, 11, 12]), "{ids:?}");

    p.sh("head -c 5M /dev/urandom > large").succeeded();
    p.touba(&["exec", "--undoable", "--rw", ".", "--output", "json", "--", "true"])
        .refused("Unavailable", &["max_store"]);
    assert_eq!(list(&p).len(), ids.len());
}

#[test]
fn changes_and_new_history_expire_and_the_history_of_the_first_release_stays_until_it_is_asked_to_go() {
    let p = project();
    p.write("file", "first-content");
    p.review(&["history", "list"]).succeeded();
    p.write(p.records().join("history/1"), include_bytes!("../../fixtures/workspace-v1/history/1"));
    p.tool("write_to_file", json!({"path": "file", "content": "second", "overwrite": true})).value();
    let history = || p.review(&["history", "list"]).json()["history"].as_array().unwrap().len();
    assert_eq!([prune(&p, &[]), prune(&p, &["--older-than", "1h"])], [0, 0]);
    assert!(history() == 2 && store_holds(&p, "first-content"));

    set(&p, "max_age = '1ms'");
    assert_eq!(change(&p, "touch other")["id"], "2");
    assert_eq!((list(&p).len(), history()), (1, 1));
    assert_eq!(prune(&p, &["--all"]), 1);
    assert!(history() == 1 && !store_holds(&p, "first-content") && !store_holds(&p, "second"));
    assert_eq!((prune(&p, &["--old-history"]), history()), (1, 0));
}

#[test]
fn the_store_of_a_workspace_that_is_no_longer_used_is_emptied_from_another() {
    let p = project();
    p.write("file", "abandoned-content");
    change(&p, "true");
    let in_another = |name| p.sh(&format!("mkdir ../{name}; cd ../{name}; touba exec --dev -- true")).succeeded();
    in_another("second");
    assert!(store_holds(&p, "abandoned-content"));
    let store = p.records().join("changes");
    p.sh(&format!("cd {store:?}; touch -d '-40 days' store.db; touch -d '-8 days' workspace")).succeeded();
    in_another("third");
    assert!(!store_holds(&p, "abandoned-content"));
}

#[test]
fn a_slow_snapshot_shows_its_progress_on_a_terminal_and_can_be_interrupted() {
    let p = project();
    change(&p, "true");
    // While this holds the store's lock, the snapshot takes as long as the test likes.
    let script = "import fcntl, os, signal, subprocess, sys
lock = os.open(sys.argv[1], os.O_RDONLY); fcntl.flock(lock, fcntl.LOCK_EX)
outer, inner = os.openpty()
touba = subprocess.Popen(['touba', 'exec', '--dev', '--', 'touch', 'ran'], stderr=inner)
print(os.read(outer, 200)); touba.send_signal(signal.SIGINT); print(touba.wait(30))";
    let said = p.bare("python3", &["-c", script, p.records().join("changes").to_str().unwrap()]).succeeded().stdout;
    assert!(
        said.contains("taking a snapshot for undo: 0 of 0 files") && !said.ends_with("\n0\n") && !p.exists("ran"),
        "{said}"
    );
}

#[test]
fn files_that_cost_a_command_nothing_neither_end_the_recording_nor_are_all_read() {
    let p = project();
    set(&p, "max_store = '8MiB'");
    p.write("work", "mine");
    let changes = change(&p, "truncate -s 900K $(seq 30)");
    assert!(changes["added"]["count"] == 9 && changes["left_out"]["count"] == 21, "{changes}");
    for _ in 0..3 {
        change(&p, "echo more >> work");
    }
    change(&p, "mkdir node_modules; cd node_modules; truncate -s 901K $(seq 12)");
    change(&p, "mv node_modules old");
    p.write("work", "mine again");
    change(&p, "rm work");
    undo(&p, &[]).succeeded();
    assert_eq!(p.read("work"), "mine again");
}
