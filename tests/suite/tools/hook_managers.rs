//! What an installed git hook would run at the user's next commit cannot be changed. The managers are the real ones.

use serde_json::json;
use touba_tests::{Project, Run, installed, on_main_hosts, project};

/// Without a network, since a manager may look for updates.
fn on_the_host(p: &Project, line: &str) -> Run {
    let path = format!("{}:{}", installed("venv/bin"), installed("tools/node_modules/.bin"));
    p.bare("unshare", &["-cn", "bash", "-ec", &format!("PATH=$PATH:{path}; {line}")])
}

/// Which of these files an agent can write, which must be the same by a file tool, by a command and under `exec`.
fn writable(p: &Project, files: &[&str]) -> Vec<String> {
    let is_writable = |file: &&&str| {
        let (existed, content) = (p.exists(file), std::fs::read_to_string(p.path(file)).unwrap_or_default());
        let mut results = Vec::new();
        let mut note = |is_written: bool| {
            results.push(is_written && p.exists(file));
            if !existed {
                let _ = std::fs::remove_file(p.path(file));
            }
        };
        note(p.tool("write_to_file", json!({"path": file, "content": content, "overwrite": true})).status == 0);
        p.configure(json!({"sandbox": {"allowed_commands": ["touch"]}}));
        note(p.execute(&["touch", file])["ok"] == true);
        note(p.touba(&["exec", "--rw", ".", "--", "touch", file]).status == 0);
        assert!(results == [true; 3] || results == [false; 3], "{file}: {results:?}");
        results[0]
    };
    files.iter().filter(is_writable).map(|file| file.to_string()).collect()
}

fn set_up(p: &Project) {
    p.script("scripts/check.sh", "#!/bin/sh\necho check ran >&2");
    p.write("src/a.py", "");
    p.init_git();
}

#[track_caller]
fn assert_that_a_commit_runs_the_check(p: &Project) {
    let run = on_the_host(p, "echo >> src/a.py; git add -A; git commit -m More 2>&1").succeeded();
    assert!(run.stdout.contains("check ran"), "{run:?}");
}

#[test]
fn pre_commits_settings_are_guarded_while_its_hook_is_installed() {
    const SETTINGS: &str = "repos:\n- repo: local\n  hooks:\n  - id: check\n    name: check\n    \
        entry: scripts/check.sh src/a.py\n    language: script\n    verbose: true\n";
    on_main_hosts(|p| {
        let files = [".pre-commit-config.yaml", "ci/hooks.yaml", "scripts/check.sh", "src/a.py"];
        for file in files[..2].iter() {
            p.write(file, SETTINGS);
        }
        set_up(p);
        assert_eq!(writable(p, &files[..1]), files[..1]);
        on_the_host(p, "pre-commit install").succeeded();
        assert_eq!(writable(p, &files), ["ci/hooks.yaml", "src/a.py"]);
        assert_that_a_commit_runs_the_check(p);
        on_the_host(p, "pre-commit install --config ci/hooks.yaml").succeeded();
        assert!(writable(p, &files[1..2]).is_empty());
    });
}

#[test]
fn lefthooks_settings_are_guarded_and_a_new_local_one_does_not_stay() {
    let p = project();
    p.write("lefthook.yml", "extends:\n  - more.yml\n");
    p.write("more.yml", "pre-commit:\n  commands:\n    check:\n      run: sh scripts/check.sh {staged_files}\n");
    set_up(&p);
    on_the_host(&p, "lefthook install").succeeded();
    let files = ["lefthook.yml", "more.yml", "lefthook-local.yml", ".lefthook.toml", "scripts/check.sh", "src/a.py"];
    assert_eq!(writable(&p, &files), ["src/a.py"]);
    assert_that_a_commit_runs_the_check(&p);
}

#[test]
fn huskys_scripts_are_guarded_with_the_settings_of_lint_staged() {
    let p = project();
    p.write(".lintstagedrc.json", r#"{"*.py": "scripts/check.sh"}"#);
    p.write("config/husky/pre-commit", "lint-staged --verbose\n");
    set_up(&p);
    on_the_host(&p, "husky config/husky").succeeded();
    let files =
        ["config/husky/pre-commit", ".lintstagedrc.json", "lint-staged.config.js", "scripts/check.sh", "src/a.py"];
    assert_eq!(writable(&p, &files), ["src/a.py"]);
    assert_that_a_commit_runs_the_check(&p);

    // This is what `npm install` runs.
    let [tools, husky] = ["tools", "tools/node_modules/husky/bin.js"].map(installed);
    let run = p.touba(&["exec", "--dev", "--read", &tools, "--", "node", &husky, "config/husky"]).succeeded();
    assert!(!run.stderr.contains("husky/_"), "{run:?}");
}

#[test]
fn a_script_that_gits_settings_or_a_plain_hook_name_is_guarded() {
    let p = project();
    set_up(&p);
    let files =
        ["scripts/check.sh", "scripts/absent.sh", "scripts/own.py", "scripts/clean.js", "scripts/b.sh", "src/a.py"];
    for file in files[2..5].iter() {
        p.write(file, "");
    }
    p.script(".git/hooks/pre-push", "#!/bin/sh\nexec bash \"$(dirname \"$0\")/../../scripts/b.sh\" src/a.py");
    p.sh("git config hook.check.command './scripts/check.sh src/a.py'; git config hook.new.command scripts/absent.sh
          git config --global hook.own.command 'python3 scripts/own.py'; git config filter.x.clean 'node scripts/clean.js'")
        .succeeded();
    assert_eq!(writable(&p, &files), ["src/a.py"]);
}
