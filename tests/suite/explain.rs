//! `--explain`.

use std::collections::BTreeSet;

use serde_json::json;
use touba_tests::{Dice, Project, Run, installed, on_main_hosts, project, run_project};

/// Each line about a denial, with the project's directory left out.
fn denials(p: &Project, run: &Run) -> Vec<String> {
    let lines = run.stderr.lines().filter_map(|line| line.strip_prefix("touba: denied: "));
    lines.map(|line| line.replace(&p.text(""), "")).collect()
}

#[test]
fn each_kind_of_denial_is_named_with_the_flag_that_then_allows_it() {
    on_main_hosts(|p| {
        for name in ["in/a b", ".env", "out/old", "helper.py"] {
            p.write(name, "");
        }
        let python = installed("venv/bin/python");
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let tunnel = format!(
            "import http.client as h, os; c = h.HTTPConnection(os.environ['https_proxy'][7:]); c.set_tunnel('a.localhost', {port}); c.connect()"
        );
        for (code, given, line) in [
            ("open('in/a b')", "", "read in/a b: allow with --read 'in/a b'"),
            ("open('.env')", "", "read .env: allow with --read .env (careful: this looks like a credential)"),
            ("open('out/new', 'w')", "", "create out/new: allow with --write out"),
            ("open('out/old', 'r+')", "--write out", "read and write out/old: allow with --read out/old"),
            (
                "import os; assert 'helper.py' in os.listdir('.') and os.path.exists('in')",
                "",
                &format!("list {}: allow with --read .", p.dir.display()),
            ),
            ("import helper", "", "see helper.py: allow with --code helper.py"),
            (
                "import markupsafe",
                &format!("--interpreter {}", installed("uv-venv/bin/python")),
                "import markupsafe: allow with --package markupsafe",
            ),
            ("import subprocess; subprocess.run(['true'])", "", "start a child process: allow with --allow-process"),
            (
                "import subprocess; subprocess.run(['true'])",
                "--allow-process",
                "run true: allow with --allow-command true",
            ),
            (
                "import subprocess; subprocess.run(['git', '--version'])",
                "--allow-process",
                "run git: allow with --preset git",
            ),
            (&tunnel, "", &format!("reach a.localhost:{port}: allow with --allow-host a.localhost:{port}")),
        ] {
            // It says nothing itself, so nothing can come from its stderr.
            p.write("tool.py", format!("def handle(_):\n    {code}"));
            let call =
                |more: &str| p.sh(&format!("touba call --explain --interpreter {python} {given} {more} tool.py"));
            let denied = call("");
            assert!(denials(p, &denied) == [line] && denied.status == 1, "{code}: {denied:#?}");
            let flag = line.split("allow with ").nth(1).unwrap().split(" (").next().unwrap();
            let allowed = call(flag);
            assert!(
                !denials(p, &allowed).contains(&line.into()) && (allowed.status == 0 || flag == "--allow-process"),
                "{code}: {allowed:#?}"
            );
        }
        p.init_git();
        let code = "import ctypes, os\nfor path in '.env', '.git/config', 'absent/x':\n    try: open(path, 'a')\n    except OSError: pass\n\
            print(ctypes.CDLL(None, use_errno=True).unshare(0), ctypes.get_errno())";
        let run = p.touba(&["exec", "--explain", "--rw", ".", "--deny", ".env", "--", "python3", "-c", code]);
        assert_eq!(run.stdout, "-1 1\n");
        assert_eq!(
            denials(p, &run),
            [
                "write .env: a denied path hides it",
                "write .git/config: it is protected",
                "the system call unshare: no policy allows it, or not with these arguments"
            ]
        );
    });
}

#[test]
fn an_interpreters_own_searching_is_left_out() {
    on_main_hosts(|p| {
        p.write("unrelated", "");
        p.write("package.json", "{}");
        p.write("tool.py", "import asyncio, csv, getpass, json, logging, os, ssl, tempfile, uuid\ndef handle(_): tempfile.mkdtemp(); os.cpu_count()\n");
        p.write("tool.mjs", "import 'node:crypto'; import os from 'node:os'; export default () => os.cpus().length");
        for words in [
            "call tool.py",
            "exec -- python3 tool.py",
            "call tool.mjs",
            "exec -- node tool.mjs",
            "exec --preset shell -- bash -c date",
        ] {
            let mut words: Vec<_> = words.split(' ').collect();
            words.insert(1, "--explain");
            assert_eq!(p.touba(&words).succeeded().stderr, "", "{words:?}");
        }
        assert_eq!(
            denials(p, &p.touba(&["exec", "--explain", "--", "cat", "/etc/shells"])),
            ["read /etc/shells: allow with --read /etc/shells"]
        );
    });
}

#[test]
fn the_explanation_and_the_kernel_agree_on_random_policies_and_accesses() {
    const TOOL: &str = "import os\ndef works(kind, path):\n    try:\n        \
        if kind == 'remove': os.remove(path)\n        elif kind == 'mkdir': os.mkdir(path)\n        \
        else: open(path, kind).close()\n    except OSError: return False\n    return True\n\
        def handle(attempts): return [path for kind, path in attempts if not works(kind, path)]";
    on_main_hosts(|p| {
        let (mut denied, mut all) = (0, 0);
        for seed in 0..15 {
            let (mut dice, mut attempts, mut flags) = (Dice(seed), Vec::new(), Vec::new());
            let directories = ["", "/a", "/a/b", "/c", "/c/d"].map(|name| format!("t{seed}{name}"));
            for directory in directories.iter() {
                p.mkdir(directory);
            }
            // Each attempt has a path of its own, and would succeed outside.
            for index in 0..40 {
                let (kind, path) = (
                    dice.pick(&["r", "r", "a", "r+", "x", "x+", "mkdir", "remove"]),
                    format!("{}/{index}", dice.pick(&directories)),
                );
                if !kind.starts_with(['x', 'm']) {
                    p.write(&path, "");
                    if kind != "remove" && dice.below(6) == 0 {
                        flags.extend([dice.pick(&["--read", "--write", "--rw", "--deny"]).to_owned(), path.clone()]);
                    }
                }
                attempts.push((kind, path));
            }
            for _ in 0..1 + dice.below(4) {
                flags.extend([
                    dice.pick(&["--read", "--write", "--rw", "--rw", "--deny"]).to_owned(),
                    dice.pick(&directories),
                ]);
            }
            p.write("tool.py", TOOL);
            let run = Run::of(
                p.command("touba", &["call", "--explain", "tool.py", "--input", &json!(attempts).to_string()])
                    .args(&flags),
            );
            let explained: BTreeSet<_> = denials(p, &run)
                .iter()
                .map(|line| line.split(':').next().unwrap().rsplit(' ').next().unwrap().to_owned())
                .collect();
            let failed: BTreeSet<String> = serde_json::from_value(run.value()).unwrap();
            assert_eq!(explained, failed, "seed {seed}: {flags:?} {attempts:?}");
            (denied, all) = (denied + failed.len(), all + attempts.len());
        }
        assert!(denied > 100 && all - denied > 100, "{denied} of {all}");
    });
}

#[test]
fn a_run_explains_unless_it_is_hardened() {
    let p = run_project();
    p.write_entry("return code(do, {'code': 'open(\"data/orders.json\")'})");
    p.prepare().run("hardened", &["--explain"]).ended("refused", "HardenedRedactionEvidenceRequired");
    assert_eq!(
        denials(&p, &p.run("default", &["--explain"])),
        ["read data/orders.json: allow with --read data/orders.json"]
    );
}

/// Runs a command with each flag that is suggested, until it works. Gives the flags.
#[track_caller]
fn follow_advice(p: &Project, given: &str, command: &str) -> Vec<String> {
    let mut flags: Vec<String> = Vec::new();
    for _ in 0..8 {
        let run = p.sh(&format!("touba exec --explain {given} {} -- {command}", flags.join(" ")));
        if run.status == 0 {
            return flags;
        }
        let suggested = run.stderr.lines().filter_map(|line| Some(line.split_once(": allow with ")?.1.to_owned()));
        let new: BTreeSet<_> = suggested.filter(|flag| !flags.contains(flag)).collect();
        assert!(run.status != 125 && !new.is_empty(), "{command} is stuck with {flags:?}: {run:#?}");
        flags.extend(new);
    }
    panic!("{command} still fails with {flags:?}");
}

#[test]
fn advice_that_is_followed_makes_a_command_work() {
    on_main_hosts(|p| {
        p.script("s.sh", "#!/usr/bin/perl\n");
        p.mkdir("out");
        for (given, command, expected) in [
            ("--read . --preset shell", "sh -c 'cp /bin/true $TMPDIR/t; $TMPDIR/t'", "--preset make"),
            ("--read . --preset shell --allow-command ./s.sh", "sh -c ./s.sh", ""),
            ("--rw . --preset make", "sh -c ./s.sh", "--allow-command /usr/bin/perl"),
            ("", "python3 -c 'import os; os.openpty()'", "--dev"),
            ("--write out", "python3 -c 'open(\"out/plot.png\", \"w+b\")'", "--read out"),
            ("", "python3 -c 'import os; os.stat(\"/etc/shells\")'", "--read /etc/shells"),
        ] {
            assert_eq!(follow_advice(p, given, command).join(" "), expected, "{command}");
        }
    });
}

#[test]
fn a_linked_worktree_is_advised_its_whole_repository() {
    let p = project();
    p.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
    p.sh("git init -q ../main; cd ../main; git commit -q --allow-empty -m First; git worktree add -q ../project")
        .succeeded();
    let repository = p.text("../main/.git");
    let flags = follow_advice(&p, "--rw . --preset git", "git commit -q --allow-empty -m Second");
    assert_eq!(flags, [format!("--read {repository}"), format!("--rw {repository}")]);
}

#[test]
fn a_package_is_imported_from_an_environment_inside_a_write_only_grant() {
    let p = project();
    p.sh("python3 -m venv --without-pip .venv; cd .venv/lib/*/site-packages; mkdir own own-1.dist-info; echo > own/part.py
          printf 'Name: own\\nVersion: 1\\n' > own-1.dist-info/METADATA; echo own/part.py,, > own-1.dist-info/RECORD")
        .succeeded();
    p.write("private", "");
    let code = "import own.part\ntry: open('private')\nexcept PermissionError: print('denied')";
    let run = p.touba(&["exec", "--package", "own", "--write", ".", "--", ".venv/bin/python", "-c", code]);
    assert_eq!(run.succeeded().stdout, "denied\n");
}
