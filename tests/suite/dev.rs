//! `--dev`: what it gives, and what it still keeps away.

use serde_json::json;
use touba_tests::{Project, Run, on_every_host, on_main_hosts, project};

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
        p.write("../home/.sdk/maven/lib/core", "built\n");
        p.write("../home/.sdk/maven/conf/settings.xml", "token");
        p.script("../home/.local/bin/uv", "#!/bin/sh\necho synced\n");
        p.script("../home/.local/bin/deploy", "#!/bin/sh\n# token\n");
        p.script("../home/.private/bin/tool", "#!/bin/sh\n");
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
