//! `deny_paths`.

use nix::sys::signal::SIGKILL;
use touba_tests::{Running, eventually, on_every_host, on_main_hosts, project};

#[test]
fn a_denied_path_cannot_be_read_changed_or_freed() {
    on_every_host(|p| {
        for name in ["ws/.env", "ws/a/b/.env", "ws/a/b/code", "ws/keys/id"] {
            p.write(name, "x");
        }
        p.link("ws/alias", ".env");
        let reads = [
            ("open('ws/.env')", "EACCES"),
            ("open('ws/a/b/.env')", "EACCES"),
            ("open('ws/alias')", "EACCES"),
            ("os.stat('ws/keys/id')", "ENOENT"),
        ];
        let flags = |grant| [grant, "ws", "--deny", "**/.env", "--deny", "ws/keys", "--read", "ws/keys/id"];
        p.expect_denied(&flags("--read"), &reads);
        p.expect(
            &flags("--rw"),
            &[&reads[..], &[("open('ws/a/b/code', 'r+')", "ok"), ("os.listdir('ws/keys')", "=[]")]].concat(),
        );
        p.expect_denied(
            &flags("--rw"),
            &[
                ("open('ws/.env', 'a')", "EACCES|EROFS"),
                ("os.chmod('ws/.env', 0o666)", "EROFS"),
                ("open('ws/keys/new', 'w')", "EROFS"),
                ("os.link('ws/.env', 'ws/copy')", "EXDEV"),
                ("os.unlink('ws/.env')", "EBUSY"),
                ("os.rename('ws/keys', 'ws/free')", "EBUSY"),
                ("os.rename('ws/a/b', 'ws/a/c')", "EBUSY"),
                ("os.rename('ws/a', 'ws/d')", "EBUSY"),
            ],
        );
    });
}

#[test]
fn denied_code_is_neither_shown_nor_staged() {
    let p = project();
    for index in 0..40 {
        p.write(format!("src/{index}.py"), "");
    }
    p.write("src/.env", "x");
    p.expect_denied(&["--code", "src", "--deny", "src/.env"], &[("os.stat('src/.env')", "ENOENT")]);
    let cached = p.listing("../home");
    assert!(cached.iter().any(|path| path.ends_with("39.py")) && !cached.iter().any(|path| path.ends_with(".env")));
    p.touba(&["call", "--deny", "*.py", "attempts.py"]).refused("PathInvalid", &["attempts.py", "needs"]);
}

#[test]
fn a_handler_cannot_make_the_next_call_overlook_a_denied_path() {
    on_main_hosts(|p| {
        p.write("ws/conf/.env", "x");
        p.expect(&["--rw", "ws", "--deny", "**/.env"], &[("os.chmod('ws/conf', 0)", "ok")]);
        for denied in ["**/.env", "ws/conf/.env"] {
            let script = "import os; os.chmod('ws/conf', 0o700); print(open('ws/conf/.env').read())";
            let run = p.touba(&["exec", "--rw", "ws", "--deny", denied, "--", "python3", "-c", script]);
            assert!(run.status != 0 && run.stdout.is_empty(), "{run:?}");
        }
        p.sh("chmod 700 ws/conf").succeeded();

        // Names that look like the glob, and a link where it expects a directory.
        for name in ["**/.env", "ws/*/.env", "ws/[id]/.env"] {
            p.write(name, "x");
        }
        p.link("links/conf", "../ws/conf");
        for denied in ["**/.env", "ws/*/.env", "links/*/.env"] {
            p.expect(&["--read", "ws", "--deny", denied], &[("open('ws/conf/.env')", "EACCES")]);
        }
        p.expect(
            &["--read", "ws", "--deny", "ws/[id]/.env"],
            &[("open('ws/[id]/.env')", "EACCES"), ("open('ws/conf/.env')", "ok")],
        );
        p.touba(&["call", "--deny", "~/.env", "attempts.py"]).refused("PathInvalid", &["expand"]);
        assert!(p.touba(&["policy", "show", "--read", "links", "--deny", "ws"]).stdout.contains("hides nothing"));

        p.link("ws/.env", "conf/.env");
        p.expect(&["--read", "ws", "--deny", "ws/.env"], &[("open('ws/conf/.env')", "EACCES")]);
        p.touba(&["call", "--rw", "ws", "--deny", "ws/.env", "attempts.py"])
            .refused("PathInvalid", &["link", "conf/.env"]);
        p.expect(&["--rw", "ws", "--deny", "**/.env"], &[("open('ws/.env')", "EACCES")]);
    });
}

#[test]
fn a_path_that_appears_later_is_hidden_from_the_next_call_and_leaves_no_placeholder() {
    on_main_hosts(|p| {
        p.mkdir("ws");
        let flags = ["--rw", "ws", "--deny", "ws/.env", "--deny", "ws/absent/key"];
        let wait = "touch ws/ready; until test -e ws/.env; do sleep 0.02; done; cat ws/.env";
        let start = || {
            let running = Running::start(
                &mut p
                    .command("touba", &[&["exec", "--allow-process"], &flags[..], &["--", "sh", "-c", wait]].concat()),
            );
            assert!(eventually(20, || std::fs::remove_file(p.path("ws/ready")).is_ok()));
            running
        };
        let killed = start();
        killed.signal(SIGKILL);
        killed.finish();
        assert!(eventually(1, || p.processes().is_empty()) && p.listing("ws").is_empty());

        let running = start();
        p.write("late", "late");
        p.sh("mv late ws/.env").succeeded();
        assert_eq!(running.finish().stdout, "late");
        p.expect(&flags, &[("open('ws/.env')", "EACCES")]);
    });
}

#[test]
fn too_many_matches_are_refused_with_the_limit() {
    let p = project();
    p.mkdir("ws/many");
    p.sh("cd ws/many; seq -f %g.key 20000 | xargs touch").succeeded();
    p.expect(
        &["--read", "ws", "--deny", "ws/*/{1,2}.key"],
        &[("open('ws/many/2.key')", "EACCES"), ("open('ws/many/3.key')", "ok")],
    );
    p.touba(&["call", "--read", "ws", "--deny", "**/*.key", "attempts.py"]).refused("UnsupportedPolicy", &["256"]);
    p.expect(&["--read", "ws", "--deny", "ws/many"], &[("open('ws/many/3.key')", "ENOENT")]);
}
