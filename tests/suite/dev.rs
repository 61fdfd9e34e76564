//! `--dev`: what it gives, and what it still keeps away.

use serde_json::json;
use touba_tests::{Host, Project, Run, on_every_host, on_main_hosts, project};

fn dev(p: &Project, line: &str) -> Run {
    p.touba(&["exec", "--dev", "--", "bash", "-c", line])
}

#[test]
fn it_builds_runs_and_commits_with_hooks_and_keeps_its_home() {
    on_main_hosts(|p| {
        p.init_git();
        p.script(".git/hooks/pre-commit", "#!/bin/sh\necho hooked > hooked\n");
        p.script("s.sh", "#!/bin/sh\necho 'int main(){return 0;}' > a.c && cc a.c && ./a.out && echo built\n");
        assert_eq!(
            dev(p, "./s.sh && git add s.sh && git commit -qm one && echo kept > ~/note").succeeded().stdout,
            "built\n"
        );
        assert_eq!(p.read("hooked"), "hooked\n");
        assert_eq!(dev(p, "cat ~/note").succeeded().stdout, "kept\n");
        p.mkdir("../other");
        assert_eq!(p.sh("cd ../other && touba exec --dev -- sh -c 'ls -A ~ | grep -c note'").stdout, "0\n");
    });
}

#[test]
fn it_shows_no_home_credential_or_network_and_keeps_the_guards() {
    on_every_host(|p| {
        p.init_git();
        for name in
            ["../home/.ssh/id", "../home/.npmrc", "../home/.local/bin/private", "../home/.cargo/credentials.toml"]
        {
            p.write(name, "key");
            p.expect_denied(&["--dev"], &[(&format!("os.stat({:?})", p.text(name)), "ENOENT")]);
        }
        let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = format!("socket.create_connection(('127.0.0.1', {}))", host.local_addr().unwrap().port());
        let cases = [
            (&*connect, "ECONNREFUSED"),
            ("os.stat('/etc/shadow')", "ENOENT"),
            ("os.stat('/usr/src')", "ENOENT"),
            ("open('.git/hooks/pre-commit', 'w')", "EROFS"),
        ];
        p.expect_denied(&["--dev"], &cases);
    });
}

#[test]
fn it_is_refused_in_the_home_directory_and_above() {
    let p = project();
    p.mkdir("../home/code");
    p.link("../linked-home", "home");
    for directory in ["../home", "..", "/", "../linked-home"] {
        let run = p.sh(&format!("cd {directory} && touba exec --dev --output json -- true"));
        run.refused("PathInvalid", &["your home directory or lies above it"]);
    }
    p.sh("cd ../home/code && touba exec --dev -- true").succeeded();
    p.sh("cd ../home/.local && touba exec --dev --output json -- true")
        .refused("PathInvalid", &["every other project"]);
}

#[test]
fn a_linked_worktree_commits_and_a_forged_one_gets_nothing() {
    on_main_hosts(|p| {
        p.init_git();
        p.sh("git worktree add -q ../linked").succeeded();
        let in_linked = |line: &str| p.sh(&format!("cd ../linked && touba exec --dev -- sh -c '{line}'"));
        in_linked("git commit -q --allow-empty -m two").succeeded();
        assert_eq!(p.sh("git log --format=%s linked").stdout, "two\nFirst\n");
        for guarded in [".git/hooks/pre-commit", ".git/config"] {
            assert!(in_linked(&format!("echo x >> {}", p.text(guarded))).stderr.contains("Read-only"));
        }

        // git takes a worktree that it cannot see for deleted.
        p.sh("git worktree add -q ../sibling && echo key > ../sibling/.env").succeeded();
        assert_eq!(in_linked(&format!("test -e {}", p.text("../sibling/.env"))).status, 1);
        in_linked("git worktree prune");
        dev(p, "git worktree prune");
        p.sh("git -C ../sibling status && git -C ../linked status").succeeded();

        p.sh("git clone -q --bare . ../bare && cd ../bare && git worktree add -q one && git worktree add -q two")
            .succeeded();
        let inside_bare = p.sh("cd ../bare/one && touba exec --dev -- test -e ../two");
        assert!(
            inside_bare.status == 1 && inside_bare.stderr.contains("holds its worktrees"),
            "{}",
            inside_bare.stderr
        );

        p.write("../forged/.git", p.read("../linked/.git"));
        let forged = p.sh(&format!("cd ../forged && touba exec --dev -- test -e {}", p.text(".git")));
        assert_eq!(forged.status, 1);
        assert!(forged.stderr.contains("does not name this worktree in turn"), "{}", forged.stderr);
    });
}

#[test]
fn its_terminals_are_private_and_no_other_policy_has_any() {
    on_every_host(|p| {
        let hosts_own = nix::pty::openpty(None, None).unwrap();
        let talk = "outer, inner = os.openpty(); os.write(outer, b'hi\\n'); os.read(inner, 9)";
        let control = "import pty; id, outer = pty.fork(); id or os._exit(os.write(os.open('/dev/tty', os.O_WRONLY), b'me')); \
                       os.read(outer, 9)";
        let cases = [
            ("os.listdir('/dev/pts')", "=['ptmx']"),
            (talk, "=b'hi\\n'"),
            (control, "=b'me'"),
            ("os.open('/dev/tty', os.O_RDWR)", "ENXIO"),
            ("import termios; fcntl.ioctl(os.openpty()[1], termios.TIOCSTI, b'x')", "ENOTTY"),
            ("os.chmod('/dev/tty', 0o666)", "EROFS|EPERM"),
            ("os.chmod('/.touba/dev/null', 0o666)", "EROFS|EPERM"),
            ("open('/.touba/dev/shm/x', 'w')", "EROFS"),
            ("open('/.touba/dev/urandom', 'w')", "EACCES"),
        ];
        p.expect(&["--dev"], &cases);
        p.expect_denied(&["--allow-process"], &[(talk, "ENOENT|OSError")]);
        drop(hosts_own);
    });
}

#[test]
fn a_toolchain_in_the_home_runs_without_its_settings_or_its_neighbours() {
    on_main_hosts(|p| {
        p.script("../home/.sdk/maven/bin/mvn", "#!/bin/sh\ncat \"${0%/bin/mvn}/lib/core\"\n");
        p.mkdir("../home/.sdk/maven/boot");
        p.write("../home/.sdk/maven/lib/core", "built\n");
        p.write("../home/.sdk/maven/conf/settings.xml", "token");
        p.script("../home/.local/bin/uv", "#!/bin/sh\necho synced\n");
        p.script("../home/.local/bin/deploy", "#!/bin/sh\n# token\n");
        p.script("../home/.private/bin/tool", "#!/bin/sh\n");
        p.write("../home/.private/pyvenv.cfg", "");
        p.write("../home/.local/pyvenv.cfg", "");
        p.write("../home/.private/lib/key", "token");
        p.link("bin/gradle", p.path("../home/.private/bin/tool"));
        let run = |runner: &str| {
            let line = "mvn; uv; cd $0; cat .sdk/maven/conf/settings.xml .local/bin/deploy .private/lib/key | grep -o token | wc -l";
            let path = "$PWD/bin:$HOME/.sdk/maven/bin:$HOME/.local/bin:$PATH";
            p.sh(&format!("PATH={path} {runner} sh -c '{line}' $HOME")).stdout
        };
        assert_eq!(run("touba exec --dev --"), "built\nsynced\n0\n");
        assert_eq!(run(""), "built\nsynced\n3\n");
    });
}

#[test]
fn nothing_that_is_planted_in_the_project_shows_more() {
    let p = Project::new(Host::ubuntu_user());
    p.script("../home/.local/bin/deploy", "#!/bin/sh\n# token\n");
    p.bare("python3", &["-m", "venv", "--without-pip", &p.text("../home/other")]).succeeded();
    p.write("../home/other/lib/key", "token");
    p.write("../home/target/release/key", "token");
    p.script("../home/node_modules/private/cli.js", "#!/bin/sh\n# token\n");
    let peek = format!(
        "cd {}; cat .local/bin/deploy other/lib/key target/release/key node_modules/private/cli.js",
        p.home.display()
    );
    let path = "PATH=$PWD/.venv/bin:$PATH:$HOME/.local/bin";
    assert_eq!(p.sh(&peek).stdout.matches("token").count(), 4);

    let scripts = "for name in python uv clang pnpx; do echo \"$line\" > $name; chmod +x $name; done";
    for plant in [
        format!("mkdir -p .venv/bin && cd .venv/bin && line='#!/usr/bin/env deploy' && {scripts}"),
        format!("mkdir -p .venv/bin && cd .venv/bin && line=\"#!$HOME/other/bin/python\" && {scripts}"),
        "mkdir -p .venv/bin && ln -s ~/node_modules/private/cli.js .venv/bin/pnpm".into(),
        "ln -s ~/other .venv".into(),
        "ln -s ~/target .venv".into(),
    ] {
        p.sh(&format!("rm -rf .venv && {plant}")).succeeded();
        let confined = p.sh(&format!("{path} touba exec --dev -- sh -c 'echo ran; {peek}'"));
        assert_eq!(confined.stdout, "ran\n", "{plant}");
    }

    p.sh("rm .venv").succeeded();
    p.script(".venv/bin/pytest", "#!/usr/bin/env deploy\n");
    let named = |flags: &str| p.sh(&format!("{path} touba exec --dev {flags} --output json -- pytest"));
    named("").refused("PathInvalid", &["deploy on its #! line"]);
    named("--allow-command deploy").succeeded();
    p.sh("rm -r .venv && ln -s ~/other .venv").succeeded();

    // The workspace of the agent tools is as little trusted when they cannot write it.
    let policy = json!({"grants": ["filesystem_read", "filesystem_write", "process"], "sandbox": {"dev": true}});
    let settings = json!({"harness": {"sandbox": {"mode": "read_only"}, "policy": policy}});
    p.write("../settings.json", settings.to_string());
    let code =
        format!("import os; print(os.path.exists({:?}), os.access('.', os.W_OK))", p.text("../home/other/lib/key"));
    let input = json!({"command": "python3", "args": ["-c", code]}).to_string();
    let run = p.touba(&["tool", "execute_process", "--config", &p.text("../settings.json"), "--input", &input]);
    assert!(run.stdout.contains("False False"), "{} {}", run.stdout, run.stderr);
}

#[test]
fn planted_records_of_worktrees_stop_no_call_and_a_projects_own_toolchain_keeps_its_place() {
    let p = project();
    for number in 0..600 {
        p.write(format!(".git/worktrees/{number}/gitdir"), "/usr\n");
    }
    p.script("go/bin/go", "#!/bin/sh\necho $GOROOT\n");
    p.mkdir("go/pkg/tool");
    let run = p.sh("PATH=$PWD/go/bin:$PATH touba exec --dev -- go").succeeded();
    assert_eq!(run.stdout.trim(), p.text("go"));
}

#[test]
fn a_directory_of_the_users_own_is_no_installation_even_behind_a_link() {
    let p = Project::new(Host::ubuntu_user());
    p.script("../disk/local/bin/uv", "#!/bin/sh\necho synced\n");
    p.mkdir("../disk/local/lib/node_modules");
    p.write("../disk/local/share/keyring", "token");
    p.link("../home/.local", p.path("../disk/local"));
    let line = format!("uv; cat {}", p.text("../disk/local/share/keyring"));
    let run = |runner: &str| p.sh(&format!("PATH=$HOME/.local/bin:$PATH {runner} sh -c '{line}'")).stdout;
    assert_eq!([run("touba exec --dev --"), run("")], ["synced\n", "synced\ntoken"]);
}

#[test]
fn policy_show_spells_it_out_and_a_policy_file_needs_its_grants() {
    let p = project();
    let shown = p.touba(&["policy", "show", "--dev", "--max-tasks", "9", "--output", "json"]).succeeded().json();
    let homes = p.text("../home/.local/state/touba/homes/project-");
    assert!(
        shown["write_paths"][0].as_str().unwrap().starts_with(&homes)
            && shown["write_paths"][1] == p.text("../project")
    );
    assert!(shown["network"] == "none" && shown["terminals"] == true, "{shown}");
    assert!(shown["limits"]["timeout_ms"] == 8 * 3_600_000 && shown["limits"]["max_tasks"] == 9);

    p.write("policy.json", json!({"grants": ["filesystem_read", "process"], "sandbox": {"dev": true}}).to_string());
    let run = p.touba(&["exec", "--policy", "policy.json", "--output", "json", "--", "true"]);
    run.refused("GrantMissing", &["`sandbox.dev` needs the grant `filesystem_write`"]);
}

#[test]
fn a_planted_build_file_shows_no_cache_that_records_a_password() {
    let p = project();
    p.write("pom.xml", "");
    p.write("build.gradle", "");
    for name in [
        ".m2/repository/a/a.pom.lastUpdated",
        ".m2/repository/a/m2e-lastUpdated.properties",
        ".m2/repository/org/org.a.properties/1/m2e-lastUpdated.properties",
        ".gradle/caches/modules-2/metadata-2/resource-at-url.bin",
    ] {
        let file = p.text(&format!("../home/{name}"));
        for (address, is_shown) in [("@default-https\\://a.test/b@c", true), ("https\\://me\\:hunter2@a.test/", false)]
        {
            p.write(&file, address);
            assert_eq!(p.touba(&["exec", "--dev", "--", "cat", &file]).status == 0, is_shown, "{name}: {address}");
        }
        p.write(&file, "");
    }
}

#[test]
fn a_users_preset_keeps_a_name_that_touba_has_come_to_use() {
    let p = project();
    p.write("../home/.config/touba/presets/java.toml", "env = { OWN = 'yes' }");
    let own = |flags: &[&str]| p.touba(&[&["exec"], flags, &["--", "printenv", "OWN"]].concat()).stdout;
    assert_eq!([own(&["--preset", "java"]), own(&["--preset", "maven"])], ["yes\n", ""]);
}

#[test]
fn a_program_of_an_environment_that_is_not_active_is_named_and_its_advice_goes_in_no_circle() {
    let p = project();
    p.script(".venv/bin/own-tool", "#!/bin/sh\n");
    assert!(p.touba(&["exec", "--dev", "--", "own-tool"]).stderr.contains("write .venv/bin/own-tool"));

    p.sh("python3 -m venv --without-pip ../other").succeeded();
    let python = p.text("../other/bin/python3");
    let run = |flags: &[&str]| p.touba(&[&["exec", "--dev"], flags, &["--", "sh", "-c", "$0 -V", &python]].concat());
    assert!(run(&["--explain"]).stderr.contains(&format!("--allow-command {python}")));
    run(&["--allow-command", &python]).succeeded();
}
