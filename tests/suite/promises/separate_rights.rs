use touba_tests::{Project, in_every_sandbox, on_every_host};

const READS: [&str; 2] = ["open('tree/file').read()", "os.listdir('tree')"];

/// Without namespaces, a policy that restricts a part of a grant must be refused.
fn is_refused_as_carved_out(p: &Project, flags: &[&str]) -> bool {
    if !p.host.has_namespaces {
        p.prepare_attempts(&[]);
        p.touba(&[&["call", "attempts.py"], flags].concat()).refused("UnsupportedPolicy", &["carve"]);
    }
    !p.host.has_namespaces
}

#[test]
fn writing_does_not_grant_reading() {
    in_every_sandbox(|p| {
        for p in [p, &Project::beneath(p.host, "/var/tmp")] {
            p.write("tree/file", "old");
            p.write("single", "old");
            let flags = ["--write", "tree", "--write", "single"];
            p.expect_denied(
                &flags,
                &[
                    (READS[0], "EACCES"),
                    (READS[1], "EACCES"),
                    ("open('single')", "EACCES"),
                    ("open('tree/file', 'r+')", "EACCES"),
                ],
            );
            p.expect(
                &flags,
                &[
                    ("open('tree/new', 'w').write('new')", "ok"),
                    ("open('single', 'w').write('new')", "ok"),
                    ("os.link('tree/file', os.environ['TMPDIR'] + '/x')", "EXDEV"),
                    ("open('/proc/self/fd/%d' % os.open('tree/file', os.O_WRONLY))", "EACCES"),
                    ("mmap.mmap(os.open('tree/file', os.O_WRONLY), 1)", "EACCES"),
                    ("tempfile.TemporaryFile()", "ok"),
                ],
            );
            assert_eq!((p.read("tree/new"), p.read("single")), ("new".into(), "new".into()));
            p.expect(&["--rw", "tree"], &READS.map(|snippet| (snippet, "ok")));
        }
    });
}

#[test]
fn a_file_cannot_be_moved_to_where_it_would_be_readable() {
    in_every_sandbox(|p| {
        p.write("tree/file", "old");
        p.mkdir("tree/readable");
        let moves = [
            ("os.link('tree/file', 'tree/readable/a')", "EXDEV"),
            ("os.rename('tree/file', 'tree/readable/b')", "EXDEV"),
        ];
        let flags = ["--write", "tree", "--read", "tree/readable"];
        if !is_refused_as_carved_out(p, &flags) {
            p.expect_denied(&flags, &moves);
        }
    });
}

#[test]
fn nor_can_it_take_the_place_of_something_that_the_next_call_reads() {
    in_every_sandbox(|p| {
        for name in ["out/private/file", "out/a/public/file", "out/notes", "out/lib/module.py"] {
            p.write(name, "");
        }
        let flags = ["--write", "out", "--read", "out/a/public", "--read", "out/notes", "--code", "out/lib"];
        if is_refused_as_carved_out(p, &flags) {
            return;
        }
        p.expect(
            &flags,
            &[
                ("open('out/a/public/new', 'w')", "ok"),
                ("open('out/notes', 'w')", "ok"),
                ("open('out/lib/module.py')", "ok"),
            ],
        );
        p.expect_denied(
            &flags,
            &[
                ("os.link('out/private/file', 'out/lib/new.py')", "EROFS|EXDEV"),
                ("os.rename('out/private/file', 'out/notes')", "EBUSY|EXDEV"),
                ("os.rename('out/a/public', 'out/a/old')", "EBUSY"),
                ("os.rename('out/a', 'out/b')", "EBUSY"),
            ],
        );
    });
}

#[test]
fn reading_does_not_grant_writing_or_running() {
    in_every_sandbox(|p| {
        p.write("tree/file", "old");
        p.bare("cp", &["/bin/true", "tree/program"]).succeeded();
        p.bare("mkfifo", &["tree/fifo"]).succeeded();
        let before = p.path("tree/file").metadata().unwrap();
        let changes = [
            ("open('tree/file', 'a')", "EROFS"),
            ("os.truncate('tree/file', 1)", "EROFS"),
            ("os.open('tree/file', os.O_RDONLY | os.O_TRUNC)", "EROFS"),
            ("os.chmod('tree/file', 0o600)", "EROFS"),
            ("os.fchmod(os.open('tree/file', os.O_RDONLY), 0o600)", "EROFS"),
            ("os.utime('tree/file', (1, 1))", "EROFS"),
            ("os.setxattr('tree/file', 'user.x', b'1')", if p.host.has_namespaces { "EROFS" } else { "ENOTSUP" }),
            ("os.open('tree/fifo', os.O_RDWR)", "EACCES"),
            ("subprocess.run(['tree/program'])", "EACCES"),
            ("open('tree/new', 'w')", "EROFS"),
            ("os.rename('tree/file', 'tree/moved')", "EROFS"),
            ("os.unlink('tree/program')", "EROFS"),
        ];
        p.expect(
            &["--read", "tree", "--allow-process"],
            &[&changes[..], &READS.map(|snippet| (snippet, "ok"))].concat(),
        );
        let after = p.path("tree/file").metadata().unwrap();
        assert_eq!(
            (after.permissions(), after.modified().unwrap()),
            (before.permissions(), before.modified().unwrap())
        );
        assert_eq!(p.read("tree/file"), "old");
        p.expect_unconfined(&changes.map(|(snippet, _)| (snippet, "ok")));
    });
}

#[test]
fn a_write_grant_inside_a_read_grant_is_all_that_can_be_written() {
    in_every_sandbox(|p| {
        p.mkdir("out");
        p.expect(&["--read", ".", "--write", "out"], &[("open('out/new', 'w')", "ok"), ("open('new', 'w')", "EROFS")]);
    });
}

#[test]
fn code_grants_no_writing_and_no_neighbour() {
    in_every_sandbox(|p| {
        p.write("lib/helper.py", "answer = 42");
        p.write("lib/notes.txt", "");
        p.write("secret", "");
        p.link("lib/link.py", "../secret");
        let flags = ["--code", "lib/*.py"];
        p.expect(&flags, &[("__import__('lib.helper').helper.answer", "=42")]);
        p.expect_denied(
            &flags,
            &[
                ("open('lib/helper.py', 'a')", "EROFS"),
                ("open('lib/new.py', 'w')", "EROFS"),
                ("os.stat('lib/notes.txt')", "ENOENT"),
                ("open('lib/link.py')", "ENOENT"),
            ],
        );
    });
}

#[test]
fn data_needs_both_a_grant_and_a_path() {
    on_every_host(|p| {
        p.write("tree/file", "old");
        p.write("grant.json", r#"{"grants": ["filesystem_read", "filesystem_write"]}"#);
        p.write("path.json", r#"{"sandbox": {"read_paths": ["tree"]}}"#);
        p.write("both.json", r#"{"grants": ["filesystem_read"], "sandbox": {"read_paths": ["tree"]}}"#);
        p.expect(&["--policy", "grant.json"], &[(READS[0], "ENOENT")]);
        p.touba(&["call", "--policy", "path.json", "attempts.py"])
            .refused("GrantMissing", &["read_paths", "filesystem_read"]);
        p.expect(&["--policy", "both.json"], &[(READS[0], "=old")]);
    });
}

#[test]
fn a_grant_ends_at_its_own_tree() {
    in_every_sandbox(|p| {
        p.write("ws/file", "");
        p.write("ws-other/file", "");
        p.link("ws/to-file", "../ws-other/file");
        p.link("ws/to-directory", p.path("ws-other"));
        p.link("ws/dangling", "../ws-other/new");
        let escapes = [
            "open('ws-other/file')",
            "open('ws/../ws-other/file')",
            "open('ws/to-file')",
            "os.listdir('ws/to-directory')",
            "open('ws/dangling', 'w')",
            "os.symlink('../ws-other/file', 'ws/made%d' % time.time_ns()) or [open('ws/' + n) for n in os.listdir('ws') if 'made' in n]",
        ];
        p.expect_denied(&["--rw", "ws"], &escapes.map(|snippet| (snippet, "ENOENT")));
    });
}

#[test]
fn the_working_directory_grants_nothing() {
    on_every_host(|p| {
        p.write("elsewhere/file", "");
        p.write("elsewhere/script.py", "print('ran')");
        p.expect(
            &["--cwd", "elsewhere"],
            &[("os.getcwd()", &format!("={}", p.text("elsewhere"))), ("os.listdir('.')", "=[]")],
        );
        let script = ["exec", "--cwd", "elsewhere", "--", "python3", "script.py"];
        assert!(p.touba(&script).stderr.contains("No such file"));
        assert_eq!(p.touba(&[&["exec", "--read", "elsewhere"], &script[1..]].concat()).stdout, "ran\n");
    });
}
