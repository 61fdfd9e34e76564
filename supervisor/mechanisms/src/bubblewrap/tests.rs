//! Compiles views of real directories, and looks at the rules and mounts without starting a sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use touba_policies::{Policy, Rights};
use touba_resolve::{Draft, GuardedPaths, HostFacts, HostReader, Request, Target, View};

use super::*;

/// Makes the directories `in`, `out` and `out/keys` beneath `/tmp`, and resolves a policy for them.
fn view_of(sandbox: &str, grants: &str) -> (TempDir, View) {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    for name in ["in", "out/keys", "many"] {
        fs::create_dir_all(folder.path().join(name)).unwrap();
    }
    for number in 0..40 {
        fs::write(folder.path().join(format!("many/{number}.py")), "").unwrap();
    }
    let policy = Policy::parse(&format!(r#"{{"grants": [{grants}], "sandbox": {{{sandbox}}}}}"#)).unwrap();
    let request = Request::new(policy, Target::Nothing, folder.path().canonicalize().unwrap());
    let (launcher, certificates) = (Path::new("/usr/bin/true"), |_| unreachable!("there is no proxy"));
    let host = HostFacts {
        asks_about_hosts: false,
        can_broker: || true,
        is_observed: false,
        own_program: "/bin/true".as_ref(),
        launcher,
        programs: &[],
        caches: &[],
        own_directory: None,
        certificates,
    };
    let view = Draft::new(&HostReader::default(), &request, &host).unwrap().restrict(&GuardedPaths::default()).unwrap();
    (folder, view)
}

const BOTH: &str = r#""filesystem_read", "filesystem_write""#;

#[test]
fn no_rule_above_a_write_only_grant_lets_it_be_read() {
    let (_folder, view) = view_of(r#""write_paths": ["out"], "code_paths": ["many"]"#, r#""filesystem_write""#);
    let enforcement = compile(&view, 4, || true).unwrap();
    assert_eq!(enforcement.rights_at(&view.base.join("out/a")), Rights::WRITE);
    assert_eq!(enforcement.rights_at(&view.base.join("many/0.py")), Rights::READABLE);
    assert_ne!(enforcement.scratch(), Path::new("/tmp"));
}

#[test]
fn a_project_beneath_a_scratch_tmp_is_fenced_off_and_its_denial_is_covered() {
    let (_folder, view) = view_of(r#""read_paths": ["out"], "write_paths": ["out"], "deny_paths": ["out/keys"]"#, BOTH);
    let enforcement = compile(&view, 4, || true).unwrap();
    assert_eq!(enforcement.scratch(), Path::new("/tmp"));
    let path = |name: &str| -> PathBuf { view.base.join(name).components().collect() };
    let expected = [
        Mount::Empty { path: path(""), nested: false },
        Mount::Bind { path: path("out"), writable: true, nested: false },
        Mount::Empty { path: path("out/keys"), nested: true },
        Mount::Seal { path: path("out/keys") },
        Mount::Seal { path: path("") },
    ];
    let mounts = mounts(&view, &enforcement);
    assert!(mounts.windows(expected.len()).any(|window| window == expected), "{mounts:#?}");
}

#[test]
fn many_loose_files_take_one_mount() {
    let (_folder, view) = view_of(r#""code_paths": ["many"]"#, "");
    let mounts = mounts(&view, &compile(&view, 4, || true).unwrap());
    let is_their_stage = |mount: &Mount| matches!(mount, Mount::Stage { path, content, .. } if path.ends_with("many") && content.len() == 40);
    assert!(mounts.iter().any(is_their_stage), "{mounts:#?}");
}
