//! Runs the tests in `tests/sdk`, which are written in the SDKs' own languages.

use touba_tests::{Project, Run, eventually, installed};

use crate::manual::{add_sdks, copy, readers_project};

fn set_up(language: &str) -> Project {
    let p = readers_project();
    add_sdks(&p);
    copy(&p, &format!("tests/sdk/{language}"), ".");
    p
}

fn check(p: &Project, run: Run) {
    assert_eq!(run.status, 0, "{}\n{}", run.stdout, run.stderr);
    assert!(eventually(5, || p.processes().is_empty()));
}

fn pytest(file: &str) {
    let p = set_up("python");
    let mut command = p.command(installed("sdk-venv/bin/python"), &["-m", "pytest", "-q", "--tb=short", file]);
    check(&p, Run::of(command.env("PYTHONPATH", p.path("../python"))));
}

fn node_test(file: &str) {
    let p = set_up("js");
    check(&p, p.bare("node", &[file]));
}

#[test]
fn python_commands() {
    pytest("test_commands.py");
}

#[test]
fn python_cells() {
    pytest("test_cells.py");
}

#[test]
fn python_snapshots() {
    pytest("test_snapshots.py");
}

#[test]
fn python_functions() {
    pytest("test_functions.py");
}

#[test]
fn python_map() {
    pytest("test_map.py");
}

#[test]
fn javascript_map() {
    node_test("map.test.mjs");
}

#[test]
fn javascript_sandboxes() {
    node_test("sandbox.test.mjs");
}

#[test]
fn javascript_functions() {
    node_test("functions.test.mjs");
}
