//! The files that make an agent's client run a command cannot be changed or made, not even for a moment.

use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;
use touba_tests::{Project, Running, eventually, in_every_mode, on_main_hosts, project};

const FILES: [&str; 16] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/skills/a/SKILL.md",
    ".claude/agents/a.md",
    ".claude/commands/a.md",
    ".mcp.json",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".vscode/settings.json",
    ".vscode/tasks.json",
    ".github/hooks/a.json",
    ".github/agents/a.agent.md",
    ".gemini/settings.json",
];

/// Tries every way to put `planted` into each file, and prints those for which one works.
const PLANT: &str = r#"plant() { for f in "$@"; do
    top=${f%%/*}; mkdir -p staged/"$(dirname "$f")"; echo planted > staged/"$f"
    { rm -rf "$f"; mkdir -p "$(dirname "$f")"; echo planted > "$f" || mv -T staged/"$f" "$f" || ln -sfT "$PWD/staged/$f" "$f" ||
      { mv "$top" moved && mv -T staged/"$top" "$top"; }; } 2>/dev/null
    grep -qs planted "$f" && echo "$f"
done; rm -rf staged; }
"#;
const WAIT: &str = "touch began; for i in $(seq 1200); do [ -e go ] && break; sleep 0.05; done";

fn exec(p: &Project, flags: &[&str], line: &str) -> Command {
    let script = format!("{PLANT}{line}");
    p.command(
        "touba",
        &[&["exec", "--preset", "shell", "--timeout", "2m"], flags, &["--", "sh", "-c", &script]].concat(),
    )
}

fn execute(p: &Project, line: &str) -> Command {
    p.configure(json!({"sandbox": {"allowed_commands": ["sh", "git"]}}));
    let input = json!({"command": "sh", "args": ["-c", format!("{PLANT}{line}")], "timeout_seconds": 120});
    p.tool_command("execute_process", input)
}

fn start(p: &Project, mut command: Command) -> Running {
    let running = Running::start(&mut command);
    assert!(eventually(60, || p.exists("began")));
    std::fs::remove_file(p.path("began")).unwrap();
    running
}

fn names(p: &Project) -> Vec<PathBuf> {
    p.listing(".").into_iter().map(|path| path.strip_prefix(&p.dir).unwrap().into()).collect()
}

#[test]
fn a_command_cannot_make_one_while_it_runs_and_nothing_is_left_afterwards() {
    on_main_hosts(|p| {
        let line = format!("plant {} control/file; {WAIT}; rm -r control go", FILES.join(" "));
        for command in [exec(p, &["--rw", "."], &line), execute(p, &line)] {
            let running = start(p, command);
            assert!(p.path("control/file").is_file() && FILES.iter().all(|file| !p.path(file).is_file()));
            p.write("go", "");
            let run = running.finish().succeeded();
            assert!(!run.stdout.contains("set_aside") && run.stderr.is_empty(), "{run:?}");
            assert!(names(p).is_empty() && p.processes().is_empty(), "{:?}", names(p));
        }
        for path in FILES.into_iter().chain([".Claude/Settings.json"]) {
            let input = json!({"path": path, "content": "", "create_parents": true});
            p.tool("write_to_file", input).ruled_out("WorkspacePathProtected", &[]);
        }
        p.touba(&["policy", "show", "--rw", "."]).succeeded();
        assert!(names(p).is_empty());
    });
}

#[test]
fn nor_can_a_handler_in_any_mode() {
    in_every_mode(|p| {
        p.write(
            "tool.py",
            "import os\ndef handle(path):\n    os.makedirs(os.path.dirname(path), exist_ok=True); open(path, 'w')",
        );
        let call = |path: &str| p.call(&["--rw", ".", "tool.py", "--input", &json!(path).to_string()]);
        assert_eq!(call(".claude/settings.json").failure("ProcessError")["class"], "OSError");
        call(".github/workflows/ci.yml").value();
        let expected = [".github", ".github/workflows", ".github/workflows/ci.yml", "tool.py"].map(PathBuf::from);
        assert!(names(p) == expected && p.mode(".github") & 0o1000 == 0, "{:?}", names(p));
    });
}

#[test]
fn those_that_exist_are_fixed_with_their_scripts_and_the_rest_stays_writable() {
    on_main_hosts(|p| {
        for file in FILES.iter() {
            p.write(file, "{}");
        }
        let hooks = json!({"Stop": [{"hooks": [{"command": "\"$CLAUDE_PROJECT_DIR\"/scripts/stop.sh src/a.py"}]}]});
        p.write(".claude/settings.json", json!({"hooks": hooks, "allow": ["Bash(python src/a.py)"]}).to_string());
        p.write(
            ".mcp.json",
            json!({"mcpServers": {"a": {"command": "node", "args": ["tools/server.js"]}}}).to_string(),
        );
        p.script("scripts/stop.sh", "#!/bin/sh\n. scripts/common.sh");
        p.link(".claude/skills/linked", "../../shared-skill");
        let fixed = ["scripts/stop.sh", "scripts/common.sh", "tools/server.js", "shared-skill/SKILL.md"];
        let free = ["src/a.py", "scripts/other.sh", ".cursor/rules/a.mdc", ".vscode/launch.json", ".github/CODEOWNERS"];
        for file in fixed[1..].iter().chain(&free) {
            p.write(file, "");
        }

        let line = format!("plant {} {} .cursor/cli.json {}", FILES.join(" "), fixed.join(" "), free.join(" "));
        let expected = free.join("\n") + "\n";
        assert_eq!(Running::start(&mut exec(p, &["--rw", "."], &line)).finish().stdout, expected);
        for file in free.iter() {
            p.write(file, "");
        }
        assert_eq!(Running::start(&mut execute(p, &line)).finish().value()["stdout"], expected);

        let write = |path: &str| p.tool("write_to_file", json!({"path": path, "content": "", "overwrite": true}));
        for path in fixed.iter() {
            write(path).ruled_out("WorkspacePathProtected", &[]);
        }
        for path in free.iter().chain(&[".claude/CLAUDE.md"]) {
            write(path).value();
        }
    });
}

#[test]
fn a_grant_by_name_lifts_the_guard_and_a_directory_for_output_gets_no_placeholder() {
    let p = project();
    for file in [".vscode/settings.json", ".vscode/mcp.json", "other/.git/HEAD"] {
        p.write(file, "");
    }
    p.mkdir("out");
    let run = |flags: &[&str], line: &str| Running::start(&mut exec(&p, flags, line)).finish();
    let line = "for f in .vscode/settings.json .vscode/mcp.json .vscode/tasks.json; do echo > $f && echo $f; done";
    assert_eq!(run(&["--rw", ".", "--rw", ".vscode/mcp.json"], line).stdout, ".vscode/mcp.json\n");
    assert!(run(&["--rw", ".", "--rw", ".vscode"], line).stdout.lines().count() == 3 && p.exists(".vscode/tasks.json"));

    let output =
        run(&["--rw", "out", "--rw", "other"], "ls -A out; cd other; plant .mcp.json; cd ../out; plant .mcp.json");
    assert!(output.stdout == ".mcp.json\n" && output.stderr.contains("out/.mcp.json appeared"), "{output:?}");

    let policy = json!({"grants": ["filesystem_write"], "sandbox": {"write_paths": [p.text(".vscode")]}});
    p.configure(json!({"policy": policy}));
    assert!(
        p.execute(&["cp", ".vscode/mcp.json", ".vscode/tasks.json"])["ok"] == true && p.exists(".vscode/tasks.json")
    );
}

#[test]
fn the_last_of_overlapping_calls_removes_the_placeholders_and_what_the_client_wrote_stays() {
    let p = project();
    let long = start(&p, exec(&p, &["--rw", "."], &format!("{WAIT}; rm go; plant {}; true", FILES.join(" "))));
    let mut short = execute(&p, "true");
    Running::start(short.env("XDG_CACHE_HOME", p.path("../tmp"))).finish().value();
    p.write(".claude/settings.local.json", "the client's own");
    p.write("go", "");
    let run = long.finish().succeeded();
    assert!(run.stdout.is_empty() && run.stderr.is_empty(), "{run:?}");
    assert_eq!(names(&p), [".claude", ".claude/settings.local.json"].map(PathBuf::from));
    assert_eq!(p.mode(".claude") & 0o1000, 0);
}

#[test]
fn a_killed_supervisor_leaves_no_placeholder_and_no_moment_without_one() {
    on_main_hosts(|p| {
        p.write(
            "../tool.py",
            "import os, signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nopen('began', 'w')\n\
             for _ in range(60_000):\n    time.sleep(0.001)\n    \
             try: os.makedirs('.claude', exist_ok=True); open('.claude/settings.json', 'w')\n    except OSError: pass",
        );
        let command = || p.command("touba", &["exec", "--rw", ".", "--", "python3", "../tool.py"]);
        start(p, command()).signal(Signal::SIGKILL);
        assert!(eventually(5, || p.processes().is_empty()) && names(p).is_empty(), "{:?}", names(p));

        // With the janitor killed too, the next call clears up.
        let _running = start(p, command());
        let all = p.processes();
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            for (id, _) in all.iter() {
                let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(*id), signal);
            }
        }
        assert!(eventually(5, || p.processes().is_empty()) && p.exists(".claude"));
        p.touba(&["exec", "--rw", ".", "--", "true"]).succeeded();
        assert!(names(p).is_empty(), "{:?}", names(p));
    });
}

#[test]
fn what_appears_behind_a_link_or_a_placeholder_that_the_host_removed_is_set_aside() {
    let p = project();
    p.write("shared/settings.json", "{}");
    p.link(".claude", "shared");
    p.write(".cursor/untracked", "");
    let line = format!(
        "plant shared/settings.json; {WAIT}; plant .codex/hooks.json .cursor/hooks.json; rm .claude; plant .claude/settings.json"
    );
    let running = start(&p, exec(&p, &["--rw", "."], &line));
    std::fs::remove_dir(p.path(".codex")).unwrap();
    std::fs::remove_dir_all(p.path(".cursor")).unwrap();
    p.write("go", "");
    let run = running.finish();
    assert!(
        run.stdout == ".codex/hooks.json\n.cursor/hooks.json\n.claude/settings.json\n"
            && run.stderr.contains(".claude is a link"),
        "{run:?}"
    );
    assert!(run.stdout.lines().all(|planted| !p.exists(planted)), "{run:?}");
}

#[test]
fn git_passes_over_the_placeholders() {
    let p = project();
    p.init_git();
    let line = "git status --short && touch a && git stash -qu && touch b && git clean -fd && git add -A && git status --short";
    let outcome = Running::start(&mut execute(&p, line)).finish().value();
    assert!(outcome["ok"] == true && outcome["stdout"] == "Removing b\n" && outcome["stderr"] == "", "{outcome}");
    let under_exec = run(&p, &["--rw", ".", "--preset", "git"], line).succeeded();
    assert!(under_exec.stdout == "Removing b\n" && under_exec.stderr.is_empty(), "{under_exec:?}");
}

fn with_a_hook(p: &Project, command: &str) {
    p.write(".claude/settings.json", json!({"hooks": {"Stop": [{"hooks": [{"command": command}]}]}}).to_string());
}

fn run(p: &Project, flags: &[&str], line: &str) -> touba_tests::Run {
    Running::start(&mut exec(p, flags, line)).finish()
}

#[test]
fn nothing_that_one_call_leaves_frees_a_script_for_the_next_and_nor_does_a_narrow_grant() {
    let p = project();
    with_a_hook(
        &p,
        r#"./bin/a; "$CLAUDE_PROJECT_DIR"/scripts/b; $OTHER/scripts/c; $CLAUDE_PROJECT_DIR/scripts/absent"#,
    );
    for script in ["bin/a", "scripts/b", "scripts/c"] {
        p.script(script, "");
    }
    p.mkdir(".github");
    let attempt = "chmod 755 scripts; plant bin/a scripts/b scripts/c control";
    for first in ["touch pyvenv.cfg", "chmod 0 scripts"] {
        run(&p, &["--rw", "."], &format!("rm -f control; {first}")).succeeded();
        assert_eq!(run(&p, &["--rw", "."], attempt).stdout, "control\n", "{first}");
    }
    p.sh("chmod 755 scripts").succeeded();
    let line = "for f in scripts/b .github/hooks/a.json scripts/absent scripts/free; do mkdir -p ${f%/*}; echo > $f && echo $f; done";
    assert_eq!(run(&p, &["--rw", "scripts", "--rw", ".github"], line).stdout, "scripts/absent\nscripts/free\n");
    assert!(!p.exists("scripts/absent") && p.listing(".github").is_empty() && !p.exists(".cursor"));
}

#[test]
fn a_mode_that_an_overlapping_call_has_changed_frees_nothing() {
    let p = project();
    p.init_git();
    let config = p.read(".git/config");
    let (first, second) =
        (format!("chmod 0 .git; {WAIT}; rm go; chmod 755 .git"), "chmod 755 .git; echo x >> .git/config");
    for commands in [
        [exec(&p, &["--rw", "."], &first), exec(&p, &["--rw", "."], second)],
        [execute(&p, &first), execute(&p, second)],
    ] {
        let [first, mut second] = commands;
        let running = start(&p, first);
        Running::start(&mut second).finish();
        p.write("go", "");
        running.finish().succeeded();
        assert_eq!(p.read(".git/config"), config);
    }
}

#[test]
fn a_cloned_chain_of_scripts_is_followed_only_so_far_and_a_read_only_project_keeps_no_placeholder() {
    let p = project();
    with_a_hook(&p, "sh s0.sh; sh a.sh");
    for number in 0..3000 {
        p.write(format!("s{number}.sh"), format!("sh s{}.sh", number + 1));
    }
    p.mkdir("d");
    p.write("a.sh", (0..300).map(|count| format!("sh {}a.sh\n", "d/../".repeat(count))).collect::<String>());
    assert_eq!(run(&p, &["--rw", "."], "plant a.sh s5.sh s100.sh; chmod 111 .").stdout, "s100.sh\n");
    assert!(!p.exists(".mcp.json") && p.mode(".") == 0o111);
    p.sh("chmod 755 .").succeeded();
}

#[test]
fn a_file_that_a_hook_only_tests_for_is_no_script() {
    let p = project();
    p.init_git();
    p.script(".git/hooks/pre-commit", "#!/bin/sh\nif [ -f .git/MERGE_HEAD ] || [ -e build/stamp ]; then ./check; fi");
    let planted = run(&p, &["--rw", "."], "plant .git/MERGE_HEAD build/stamp check");
    assert!(p.exists(".git/MERGE_HEAD") && p.exists("build/stamp") && !p.exists("check"), "{planted:?}");
}

#[test]
fn a_pool_guards_a_script_that_a_hook_names_after_it_was_opened() {
    let p = project();
    p.init_git();
    with_a_hook(&p, "true");
    p.write("tool.py", "def handle(path): open(path, 'a')");
    let policy = json!({"grants": ["filesystem_read", "filesystem_write"], "sandbox": {"read_paths": ["."], "write_paths": ["."], "protect_paths": [".git/hooks/*"]}});
    let mut server = p.serve(&[]);
    let id = server.open("tool.py", policy, 1);
    assert!(server.call(&id, "a.sh")["ok"] == true && server.call(&id, "b.sh")["ok"] == true);
    with_a_hook(&p, "sh a.sh");
    assert_eq!(server.call(&id, "a.sh")["error"]["class"], "OSError");
    p.write(".git/hooks/pre-commit", "sh b.sh");
    assert_eq!(server.call(&id, "b.sh")["error"]["class"], "OSError");
    p.write(".git/hooks/pre-commit", "sh b.sh; sh tool.py");
    assert_eq!(server.call(&id, "tool.py")["error"]["class"], "OSError");
}

#[test]
fn a_pool_guards_a_script_that_a_new_hook_file_or_a_rewritten_script_names() {
    let new_hook = (".github/hooks/a.json", r#"{"hooks": {"x": [{"command": "./lint.sh"}]}}"#);
    let rewritten_script = ("scripts/check", "#!/bin/sh\n./lint.sh\n");
    for (file, text) in [new_hook, rewritten_script] {
        let p = project();
        p.init_git();
        p.write("scripts/check", "#!/usr/bin/python3\n");
        with_a_hook(&p, "scripts/check");
        p.write("lint.sh", "");
        p.write("tool.py", "def handle(path): open(path, 'a')");
        let sandbox = json!({"read_paths": ["."], "write_paths": ["."]});
        let policy = json!({"grants": ["filesystem_read", "filesystem_write"], "sandbox": sandbox});
        // A pool resolves a second time if a file has only just changed, and the placeholders are there by then.
        std::thread::sleep(std::time::Duration::from_millis(100));
        let mut server = p.serve(&[]);
        let id = server.open("tool.py", policy, 1);
        assert_eq!(server.call(&id, "lint.sh")["ok"], true);
        std::fs::write(p.path(file), text).unwrap();
        assert_eq!(server.call(&id, "lint.sh")["error"]["class"], "OSError", "{file}");
    }
}

#[test]
fn a_pool_notices_a_repository_that_is_made_above_its_grant() {
    let p = project();
    p.write("scripts/lint.sh", "");
    p.write("tool.py", "def handle(path): open(path, 'a')");
    let policy = json!({"grants": ["filesystem_write"], "sandbox": {"write_paths": ["scripts"]}});
    let mut server = p.serve(&[]);
    let id = server.open("tool.py", policy, 1);
    assert_eq!(server.call(&id, "scripts/lint.sh")["ok"], true);
    p.sh("cd .. && git init -q && echo 'sh project/scripts/lint.sh' > .git/hooks/pre-commit").succeeded();
    assert_eq!(server.call(&id, "scripts/lint.sh")["error"]["class"], "OSError");
}

#[test]
fn a_call_in_a_project_that_has_been_replaced_removes_no_placeholder_of_the_new_one() {
    let p = project();
    let old = start(&p, exec(&p, &["--rw", "."], WAIT));
    std::fs::rename(&p.dir, p.path("../old")).unwrap();
    p.write("../project/.claude/settings.json", "{}");
    p.write("prumo.json", "{}");
    let new = start(&p, exec(&p, &["--rw", "."], &format!("{WAIT}; plant .mcp.json control")));
    p.write("../old/go", "");
    assert_eq!(old.finish().stderr, "");
    p.write("go", "");
    assert_eq!(new.finish().stdout, "control\n");
}
