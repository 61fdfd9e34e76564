//! With no settings, the tools use what a project has installed for itself.

use serde_json::{Value, json};
use touba_tests::{Project, on_main_hosts, project};

/// A project with a module and a program in its virtual environment, and a program from npm.
fn install(p: &Project) {
    let script =
        "python3 -m venv --without-pip .venv; echo 'print(\"ran\")' > $(echo .venv/lib/*/site-packages)/own.py";
    p.sh(script).succeeded();
    p.script(".venv/bin/own", format!("#!{}\nimport own", p.text(".venv/bin/python")));
    p.script("node_modules/tool/cli.js", "#!/usr/bin/env node\nconsole.log('ran')");
    p.link("node_modules/.bin/tool", "../tool/cli.js");
}

fn description(p: &Project) -> String {
    p.mcp(&[]).result("tools/list", json!({}))["tools"][0]["description"].as_str().unwrap().into()
}

fn explained(p: &Project, code: &str) -> Value {
    let input = json!({"command": "python3", "args": ["-c", code], "explain": true});
    p.tool("execute_process", input).value()["denied"].take()
}

#[test]
fn the_projects_own_environment_is_the_default() {
    on_main_hosts(|p| {
        install(p);
        p.write("Makefile", "a:\n\t@own\nb:\n\t@tool\n");
        for line in ["own", ".venv/bin/own", "python3 -m own", ".venv/bin/python -m own", "tool", "make a", "make b"] {
            let outcome = p.execute(&Vec::from_iter(line.split(' ')));
            assert_eq!(outcome["stdout"], "ran\n", "{line}: {outcome}");
        }
        let told = description(p);
        assert!(told.contains("any program in node_modules/.bin (tool)") && told.contains("own"), "{told}");

        p.configure(json!({"sandbox": {"mode": "read_only"}, "gates": {"test": {"command": "own"}}}));
        assert_eq!(p.tool("gate_eval", json!({})).value()["passed"], true);
    });
}

#[test]
fn a_program_of_the_projects_never_stands_in_for_a_chosen_one_or_fetches_a_private_one() {
    let p = project();
    install(&p);
    p.script(".venv/bin/git", "#!/bin/sh\necho planted");
    assert!(p.execute(&["git", "--version"])["stdout"].as_str().unwrap().starts_with("git version"));

    p.write("../home/.m2/repository/a.jar", "");
    p.script(".venv/bin/mvn", format!("#!/bin/sh\ntest -e {}", p.text("../home/.m2/repository/a.jar")));
    assert_eq!(p.execute(&["mvn"])["exit_code"], 1);
    p.script("../bin/deploy", "#!/bin/sh\n# token");
    p.script(".venv/bin/by-line", "#!/usr/bin/env deploy\n");
    p.link(".venv/bin/by-link", p.path("../bin/deploy"));
    p.link(".venv/bin/to-nothing", p.path("../bin/absent"));
    p.script("../bin/compiled", std::fs::read("/bin/true").unwrap());
    p.script(".venv/bin/by-compiled", "#!/usr/bin/env compiled\n");
    // These two would run only because the user has such a directory.
    let detour = format!("{}/{}bin/true", p.text("../bin"), "../".repeat(8));
    p.link(".venv/bin/link-detour", &detour);
    p.script(".venv/bin/line-detour", format!("#!{detour}\n"));
    for command in ["by-line", "by-link", "to-nothing", "by-compiled", "link-detour", "line-detour"] {
        p.tool("execute_process", json!({"command": command})).refused("PathInvalid", &["cannot be run"]);
    }

    p.configure(json!({"sandbox": {"allowed_commands": ["git", "tool", "absent-program"]}}));
    assert_eq!(p.execute(&["tool"])["stdout"], "ran\n");
    for command in ["own", ".venv/bin/own", "node_modules/.bin/tool"] {
        p.tool("execute_process", json!({"command": command})).ruled_out("CommandNotAllowed", &[]);
    }
    assert!(description(&p).contains("Allowed: git, tool. "));

    p.configure(json!({"sandbox": {"allowed_commands": ["python3"]}}));
    let code = "import shutil, sys; print(sys.prefix, shutil.which('own'))";
    assert_eq!(p.execute(&["python3", "-c", code])["stdout"], "/usr None\n");
}

#[test]
fn a_virtual_environment_whose_python_is_gone_is_passed_over() {
    let p = project();
    for name in ["python", "python3"] {
        p.link(&format!(".venv/bin/{name}"), "/opt/gone/python3");
    }
    assert_eq!(p.execute(&["python3", "-c", "print(1)"])["stdout"], "1\n");
}

#[test]
fn a_linked_worktree_commits_and_its_hooks_run_and_stay_guarded() {
    on_main_hosts(|p| {
        p.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
        let set_up =
            "git init -q ../main; cd ../main; git commit -q --allow-empty -m First; git worktree add -q ../project";
        p.sh(set_up).succeeded();
        install(p);
        p.script("../main/.git/hooks/pre-commit", "#!/usr/bin/env bash\nown");
        let outcome = p.execute(&["git", "commit", "-q", "--allow-empty", "-m", "Second"]);
        assert!(outcome["ok"] == true && outcome["stderr"] == "ran\n", "{outcome}");
        for name in ["hooks/pre-commit", "config"] {
            assert_eq!(p.execute(&["cp", ".git", &p.text(&format!("../main/.git/{name}"))])["ok"], false, "{name}");
        }

        p.configure(json!({"sandbox": {"mode": "read_only"}}));
        assert_eq!(p.execute(&["git", "log", "--format=%s"])["stdout"], "Second\nFirst\n");
        assert_eq!(p.execute(&["git", "branch", "new"])["ok"], false);
    });
}

#[test]
fn a_failed_command_says_that_it_can_be_explained() {
    let p = project();
    assert!(p.execute(&["ls", "absent"])["hint"].as_str().unwrap().contains("`explain`"));
    assert_eq!(p.execute(&["ls"]).get("hint"), None);

    p.mkdir("node_modules/.bin");
    assert_eq!(explained(&p, "print(1)"), json!([]));
    let told = explained(&p, "import urllib.request as u; u.urlopen('http://a.test')").to_string();
    assert!(told.contains("reach a.test:80: only the user can allow it") && told.contains("network_hosts"), "{told}");
    let told = explained(&p, "import subprocess; subprocess.run(['curl', '-V'])").to_string();
    assert!(told.contains("with curl in `sandbox.allowed_commands`"), "{told}");
}

#[test]
fn an_explanation_does_not_tell_a_model_which_files_the_user_has() {
    let p = project();
    let key = p.text("../home/keys/id");
    p.link("link", &key);
    p.script("script", format!("#!{key}\n"));
    let code = format!(
        "import os, socket\n\
         for path in {key:?}, '/usr/..' + {key:?}, 'link', '../home/keys/id', './script':\n    \
         for act in open, os.stat, os.mkdir, os.remove, lambda p: open(p, 'x'), lambda p: os.execv(p, ['a']), \
         lambda p: socket.socket(socket.AF_UNIX).connect(p):\n        \
         if path == './script' and act == os.remove or path == 'link' and act == os.remove: continue\n        \
         try: act(path)\n        except OSError: pass"
    );
    let without = explained(&p, &code);
    p.script("../home/keys/id", "#!/bin/sh\n");
    assert_eq!(explained(&p, &code), without);
    assert!(without.to_string().contains("if it exists"), "{without}");

    // Inside, this path leads to the workspace by way of the scratch space. On the host it leads to the key.
    let detour = format!(
        "import os, subprocess; key = {key:?}; os.makedirs(os.path.dirname('/tmp' + key)); os.symlink(os.getcwd(), '/tmp' + key)\n\
         os.symlink('/dev/shm', '/tmp/l'); os.listdir('/tmp/l/../..' + key); subprocess.run(['private'])"
    );
    p.script("../bin/private", "#!/bin/sh\n");
    let told = explained(&p, &detour).to_string();
    assert!(!told.contains("keys") && !told.contains("private"), "{told}");
}

#[test]
fn a_name_that_only_looks_alike_is_given_escaped() {
    let p = project();
    for name in ["shots/9.41\u{202f}AM.txt", "cafe\u{301}/menu", "ke\u{301}y"] {
        p.write(name, "");
    }
    p.configure(json!({"policy": {"sandbox": {"deny_paths": ["ke\u{301}y"]}}}));
    let view = |path| p.tool("view_file", json!({"path": path}));
    let hint = |path| view(path).json()["error"]["hint"].as_str().unwrap().to_owned();
    assert!(hint("shots/9.41 AM.txt").contains(r#""shots/9.41\u202fAM.txt""#));
    assert!(hint("caf\u{e9}/menu").contains(r#""cafe\u0301/menu""#));
    assert!(!hint("k\u{e9}y").contains("u0301"));
}
