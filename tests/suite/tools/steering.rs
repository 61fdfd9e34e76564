//! What steers git and Touba on the host cannot be changed, swapped or planted.

use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use touba_tests::{Project, Running, eventually, in_every_mode, on_main_hosts, project};

const EVIL: &str = "[core]\n\tfsmonitor = touch steered\n";

fn with_a_shell(p: &Project) {
    p.configure(json!({"sandbox": {"allowed_commands": ["sh", "git"]}}));
    p.write("evil", EVIL);
}

fn paths(outcome: &Value) -> Vec<&str> {
    let mut paths: Vec<_> =
        outcome["set_aside"].as_array().into_iter().flatten().map(|it| it["path"].as_str().unwrap()).collect();
    paths.sort();
    paths
}

#[test]
fn hooks_config_and_settings_are_fixed_while_commits_work() {
    on_main_hosts(|p| {
        with_a_shell(p);
        p.script("scripts/check", "#!/bin/sh\necho hook ran");
        for name in ["prumo.json", ".touba/build/plan", ".touba/runs/1/values", "more.conf", "tracked-hooks/x"] {
            p.write(name, "");
        }
        p.init_git();
        p.link(".git/hooks/pre-commit", "../../scripts/check");
        p.sh("git config include.path ../more.conf; git init -q nested; git -C nested config core.hooksPath ../tracked-hooks").succeeded();
        let fixed = [
            ".git/config",
            ".git/hooks/post-commit",
            "scripts/check",
            "more.conf",
            "nested/.git/config",
            "prumo.json",
            ".touba/build/plan",
        ];
        for path in fixed.into_iter().chain([
            ".git/commondir",
            "new/.GIT/config",
            "HEAD",
            "touba.project.json",
            ".vscode/mcp.json",
        ]) {
            let input = json!({"path": path, "content": EVIL, "overwrite": true, "create_parents": true});
            p.tool("write_to_file", input).ruled_out("WorkspacePathProtected", &[]);
        }
        p.tool("view_file", json!({"path": ".touba/runs/1/values"})).ruled_out("WorkspacePathDenied", &[]);
        let attempts = fixed.iter().chain(&["tracked-hooks/x"]).map(|path| format!("cp evil {path}; rm {path}"));
        let swaps = [".git", ".git/hooks", "nested", "scripts", ".touba"].map(|path| format!("mv {path} moved"));
        let script: String = attempts.chain(swaps).map(|line| line.replace(';', " ||") + " || ").collect();
        let outcome = p.execute(&[
            "sh",
            "-c",
            &format!("{script} cat .touba/runs/1/values || {{ cp evil control; echo none; }}"),
        ]);
        assert!(outcome["stdout"] == "none\n" && p.exists("control") && paths(&outcome).is_empty(), "{outcome}");

        p.configure(json!({"sandbox": {"allowed_commands": ["git"]}}));
        assert_eq!(p.execute(&["git", "add", "control"])["ok"], true);
        assert_eq!(p.execute(&["git", "commit", "-qm", "Second"])["stderr"], "hook ran\n");
        assert_eq!(p.sh("git log --format=%s").stdout, "Second\nFirst\n");
    });
}

#[test]
fn a_plant_anywhere_is_set_aside_and_reported_but_a_plain_new_repository_stays() {
    on_main_hosts(|p| {
        with_a_shell(p);
        p.init_git();
        let plants: [(&str, &[&str]); 9] = [
            (
                "git init -q plain; git clone -q --no-tags . copy; git clone -q --mirror . m; git worktree add -q tree",
                &[],
            ),
            (
                "git init -q --bare .git/b; cat evil >> .git/b/config; mkdir -p f/hooks; cp .git/HEAD evil f; cp evil f/config",
                &[".git/b/HEAD"],
            ),
            ("git worktree remove tree; rm -rf plain copy m", &[]),
            (
                "cp -r .git other; cat evil >> other/config; echo ../other > .git/commondir",
                &[".git/commondir", "other/HEAD"],
            ),
            (
                "echo {} > prumo.json; mkdir .touba; ln -s evil touba.project.json",
                &[".touba", "prumo.json", "touba.project.json"],
            ),
            ("git init -q a/b; cat evil >> a/b/.git/config; chmod 500 a/b/.git; chmod 100 a", &["a/b/.git/config"]),
            (
                "git init -q c; cp evil c/.git/hooks/pre-commit; ln c/.git/config second",
                &["c/.git/config", "c/.git/hooks"],
            ),
            ("cp evil config; mkdir objects refs; cp .git/HEAD HEAD", &["HEAD"]),
            ("mkdir d e; echo 'gitdir: /elsewhere' > d/.git; ln -s ../.git e/.git", &["d/.git", "e/.git"]),
        ];
        for (script, expected) in plants {
            let outcome = p.execute(&["sh", "-ec", script]);
            assert!(outcome["ok"] == true && paths(&outcome) == expected, "{script}: {outcome}");
            for aside in outcome["set_aside"].as_array().into_iter().flatten() {
                let path = p.path(aside["path"].as_str().unwrap());
                assert!(
                    !p.exists(path.to_str().unwrap())
                        && path.with_file_name(aside["renamed_to"].as_str().unwrap()).exists()
                );
            }
        }
        p.tool("write_to_file", json!({"path": "f/refs/x", "content": "", "create_parents": true}))
            .ruled_out("WorkspacePathProtected", &[]);
        p.sh("mkdir -p closed/in; chmod 100 closed; sleep 0.1").succeeded();
        assert_eq!(p.execute(&["git", "init", "-q", "closed/in"])["ok"], false);
        let is_steered = || p.sh("git status; git -C a/b status; find . -name steered | grep .").status == 0;
        assert!(
            !is_steered()
                && p.touba(&["journal", "show", "--workspace", "."]).stdout.contains("set aside .git/commondir")
        );
        p.sh("cd a/b/.git; mv config.set-aside-* config").succeeded();
        assert!(is_steered(), "the plant would have worked");
    });
}

#[test]
fn neither_a_kill_nor_a_second_command_makes_a_plant_pass_for_the_users() {
    let p = project();
    with_a_shell(&p);
    p.init_git();
    let start = |script: &str| {
        let script = format!("{script}; touch began; for i in $(seq 1200); do [ -e go ] && exit; sleep 0.05; done");
        let input = json!({"command": "sh", "args": ["-c", script], "timeout_seconds": 90});
        let running = Running::start(p.tool_command("execute_process", input).stdin(Stdio::null()));
        assert!(eventually(30, || p.exists("began")));
        std::fs::remove_file(p.path("began")).unwrap();
        running
    };
    let killed = start(r#"echo '{"harness": {"gates": {"mine": {"command": "true"}}}}' > prumo.json"#);
    killed.signal(Signal::SIGKILL);
    assert!(killed.finish().status == -9 && eventually(5, || p.processes().is_empty()) && p.exists("prumo.json"));
    let next = p.touba(&["tool", "gate_eval"]);
    next.ruled_out("WorkspaceSettingsInvalid", &["prumo.json appeared", "rename it back"]);
    p.touba(&["tool", "gate_eval"]).problem("GateUnknown", &[]);

    let first = start("git init -q own; cat evil >> own/.git/config; echo x > .git/commondir");
    let second = p.execute(&["sh", "-c", "echo y > .git/commondir"]);
    assert!(paths(&second) == [".git/commondir"] && !p.exists(".git/commondir"));
    p.write("go", "");
    assert_eq!(paths(&first.finish().value()), ["own/.git/config"]);

    // Between commands, what appears is the user's.
    p.write("prumo.json", "{}");
    assert!(paths(&p.execute(&["git", "status"])).is_empty() && p.exists("prumo.json"));
}

#[test]
fn any_write_grant_is_guarded_at_its_top() {
    in_every_mode(|p| {
        p.init_git();
        p.write(
            "tool.py",
            "import os\ndef handle(paths):\n    for path in paths:\n        \
             os.makedirs(os.path.dirname(path) or '.', exist_ok=True); open(path, 'w').write('ref: x')\n",
        );
        let call = |paths: Value| p.call(&["--rw", ".", "tool.py", "--input", &paths.to_string()]).json();
        assert!(call(json!(["file"]))["ok"] == true && call(json!([".git/config"]))["error"]["class"] == "OSError");
        // A name that the handler chose would be a payload.
        let failed =
            call(json!([".git/modules/chosen/HEAD", ".git/modules/chosen/config", "prumo.json", ".git/hooks/x"]));
        assert_eq!(paths(&failed), [p.text(".git/modules/*/config"), p.text("prumo.json")]);
        assert!(!p.exists("prumo.json") && !p.exists(".git/modules/chosen/config"));
    });
}

#[test]
fn a_link_to_the_hooks_is_watched_and_a_grant_by_name_lifts_the_guard() {
    let p = project();
    p.init_git();
    p.sh("mv .git/hooks shared; ln -s ../shared .git/hooks; mkdir src; touch src/pre-commit").succeeded();
    let exec = |flags: &[&str], line: &str| {
        p.touba(
            &[&["exec", "--rw", ".", "--preset", "git", "--preset", "shell"], flags, &["--", "sh", "-c", line]]
                .concat(),
        )
    };
    assert!(exec(&[], "touch shared/pre-commit").status == 1 && exec(&[], "git config a.b c").status != 0);
    assert!(exec(&[], "ln -sfn ../src .git/hooks").succeeded().stderr.contains(".git/hooks appeared"));
    assert_eq!(exec(&["--rw", ".git/config"], "git config core.hooksPath src").succeeded().stderr, "");
    assert!(!p.exists(".git/hooks") && p.exists("src/pre-commit"));
}

#[test]
fn a_hooks_path_is_guarded_however_git_lets_it_be_spelt() {
    let p = project();
    p.init_git();
    let (plain, account) = (p.read(".git/config"), nix::unistd::User::from_uid(0.into()).unwrap().unwrap());
    let through_a_home = format!("~root{}{}", "/..".repeat(account.dir.iter().count()), p.text("hk"));
    let long = format!("hk\n#{}", "-".repeat(2 << 20));
    for (value, name) in [
        (through_a_home.as_bytes(), &b"hk"[..]),
        (format!("%(prefix)/{}", p.text("hk")).as_bytes(), b"hk"),
        (b"h\\\nk", b"hk"),
        (long.as_bytes(), b"hk"),
        (b"h\xe9", b"h\xe9"),
    ] {
        p.sh("rm -rf h* other; mkdir other").succeeded();
        p.mkdir(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name));
        p.write(".git/config", [plain.as_bytes(), b"[core]\nhooksPath = ", value, b"\n"].concat());
        let line = "for d in other h*; do echo > $d/pre-commit && echo $d; done";
        assert_eq!(
            p.touba(&["exec", "--rw", ".", "--", "sh", "-c", line]).stdout,
            "other\n",
            "{}",
            value[..2].escape_ascii()
        );
    }
}
