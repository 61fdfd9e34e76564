//! Drives the pages in Chromium. With `TOUBA_TEST_SCREENSHOTS` set to a directory, each is saved there.

use std::process::Command;

use touba_tests::{Host, Project, Run, installed};

use super::{HOSTILE, Studio};

#[test]
fn an_operator_goes_from_a_new_project_to_a_verified_journal() {
    let p = Project::beneath(Host { abi: Some(4), ..*Host::accounts().last().unwrap() }, "/var/tmp");
    p.write("author.py", include_str!("author.py"));
    let mut command = Studio::command(&p, &["--", "python3", "author.py"]);
    let studio = Studio::of(command.env_remove("TOUBA_STUDIO_TOKEN"));
    p.write("browser.mjs", include_str!("browser.mjs"));
    p.link("node_modules", installed("tools/node_modules"));
    let mut node = Command::new("node");
    let run = Run::of(node.arg(p.path("browser.mjs")).args([&studio.link, &p.text("../data/projects"), HOSTILE]));
    assert_eq!(run.status, 0);
    assert!(p.listing("../data/projects/orders/out").len() == 2);
}
