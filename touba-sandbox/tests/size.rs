//! The launcher stays small enough to audit in an hour.

use std::fs;

#[test]
fn the_launcher_has_fewer_than_1500_lines() {
    let sources = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap();
    let lines: usize = sources.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap().lines().count()).sum();
    assert!(lines < 1500, "it has {lines}: new machinery belongs in the supervisor, or in untrusted code inside");
}
