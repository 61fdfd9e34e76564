//! Drives the pages in Chromium. With `TOUBA_TEST_SCREENSHOTS` set to a directory, each is saved there.

use std::process::Command;

use touba_tests::{Host, Project, Run, installed};

use super::{HOSTILE, Studio};

/// Puts a script where it can import `chromium.mjs`, and gives its path.
pub fn script_in(p: &Project, script: &str) -> std::path::PathBuf {
    p.write("../browser/script.mjs", script);
    p.write("../browser/chromium.mjs", include_str!("chromium.mjs"));
    p.link("../browser/node_modules", installed("tools/node_modules"));
    p.path("../browser/script.mjs")
}

/// Runs such a script, which must succeed. Its first argument is Studio's link.
pub fn drive(p: &Project, script: &str, arguments: &[&str]) {
    let run = Run::of(Command::new("node").arg(script_in(p, script)).args(arguments));
    assert_eq!(run.status, 0);
}

#[test]
fn an_operator_goes_from_a_new_project_to_a_verified_journal() {
    let p = Project::beneath(Host::ubuntu_user(), "/var/tmp");
    p.write("author.py", include_str!("author.py"));
    let mut command = Studio::command(&p, &["--", "python3", "author.py"]);
    let studio = Studio::of(command.env_remove("TOUBA_STUDIO_TOKEN"));
    drive(&p, include_str!("browser.mjs"), &[&studio.link, &p.text("../data/projects"), HOSTILE]);
    assert!(p.listing("../data/projects/orders/out").len() == 2);
}
