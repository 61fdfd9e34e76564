//! `touba changes` and `touba undo`.

mod bounds;
mod crashes;
mod everyday;
mod guards;
mod hostile;
mod left_out;
mod meanwhile;

use serde_json::Value;
use touba_tests::{Project, Run, Running, eventually};

const UNDOABLE: [&str; 6] = ["exec", "--undoable", "--rw", ".", "--preset", "system"];

/// Runs a line of shell under `--undoable` and more flags, and gives the outcome's `changes`.
#[track_caller]
fn change_with(p: &Project, flags: &[&str], line: &str) -> Value {
    let words = [&UNDOABLE[..], flags, &["--output", "json", "--", "bash", "-ec", line]].concat();
    p.touba(&words).succeeded().json()["changes"].take()
}

#[track_caller]
fn change(p: &Project, line: &str) -> Value {
    change_with(p, &[], line)
}

/// Starts a line of shell, and returns once that has made the file `../tmp/NAME`. It can call `wait_for NAME`.
fn start(p: &Project, name: &str, line: &str) -> Running {
    let line =
        format!("wait_for() {{ for _ in $(seq 3000); do [ -e ../tmp/$1 ] && return; sleep .01; done; }}\n{line}");
    let words = [&UNDOABLE[..], &["--state", "../tmp", "--output", "json", "--", "bash", "-ec", &line]].concat();
    let running = Running::start(&mut p.command("touba", &words));
    assert!(eventually(30, || p.exists(&format!("../tmp/{name}"))));
    running
}

fn undo(p: &Project, words: &[&str]) -> Run {
    p.touba(&[&["undo", "--output", "json"], words].concat())
}

fn list(p: &Project) -> Vec<Value> {
    p.touba(&["changes", "list", "--output", "json"]).succeeded().json()["changes"].as_array().unwrap().clone()
}

fn set(p: &Project, settings: &str) {
    p.write("../home/.config/touba/undo.toml", settings);
}

/// Describes each path of a tree by its kind, its mode and its bytes. In a user namespace no mode keeps that out.
fn fingerprint_of(p: &Project, directory: &str) -> String {
    let script = include_str!("fingerprint.py");
    p.bare("unshare", &["-Ur", "python3", "-c", script, directory]).succeeded().stdout
}

fn fingerprint(p: &Project) -> String {
    fingerprint_of(p, ".")
}

/// Whether the store has these bytes anywhere.
fn store_holds(p: &Project, text: &str) -> bool {
    let files = p.listing("../home/.local/state/touba/workspaces").into_iter().filter(|path| path.is_file());
    files.map(|file| std::fs::read(file).unwrap()).any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

fn store_size(p: &Project) -> u64 {
    let files = p.listing(p.records().join("changes")).into_iter().filter(|path| path.is_file());
    files.map(|file| file.metadata().unwrap().len()).sum()
}
