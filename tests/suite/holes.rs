//! Ways out that an obvious design leaves open.

use std::os::unix::fs::MetadataExt;

use nix::sys::signal::SIGTERM;
use touba_tests::{Host, Mode, Project, Running, eventually, on_every_host, on_main_hosts};

#[test]
fn no_read_rule_lies_above_a_write_only_grant() {
    on_every_host(|p| {
        p.write("out/file", "private");
        // Few files are copied, and many are staged.
        for count in [2, 40] {
            for index in 0..count {
                p.write(format!("module{index}.py"), "value = 1");
            }
            p.write("package/inner.py", "value = 2");
            let flags = ["--write", "out", "--code", "*.py", "--code", "package"];
            p.expect(
                &flags,
                &[("__import__('module1').value", "=1"), ("__import__('package.inner').inner.value", "=2")],
            );
            p.expect_denied(&flags, &[("open('out/file')", "EACCES"), ("os.listdir('out')", "EACCES")]);

            p.expect(&["--write", "out", "--code", "."], &[("open('out/file')", "EACCES")]);
            p.touba(&["call", "--write", "out", "--code", "**/file", "attempts.py"])
                .refused("PathInvalid", &["matches no file"]);
            p.touba(&["call", "--write", "out", "--code", "out/*", "attempts.py"])
                .refused("PathInvalid", &["write-only"]);

            // A script's Python has to list its directory. That shows names, and `policy show` says so.
            p.write("script.py", "import module1\nprint('imported')\nopen('out/file')");
            let command = [&flags[..], &["--", "python3", "script.py"]].concat();
            let run = p.touba(&[&["exec"], &command[..]].concat());
            assert!(run.stdout == "imported\n" && run.stderr.contains("PermissionError"), "{run:?}");
            assert!(p.touba(&[&["policy", "show"], &command[..]].concat()).stdout.contains("can be listed"));
        }
    });
}

#[test]
fn redirected_stdio_is_never_the_callers_file() {
    on_every_host(|p| {
        let script = "import os; [os.fchmod(n, 0o666) for n in (0, 1, 2)]; open('/dev/stdout', 'w').write('new')";
        for (runner, mode, content) in [("touba exec --", 0o600, "oldnew"), ("", 0o666, "new")] {
            p.sh(&format!(
                "printf old | tee in err > out; chmod 600 in out err; {runner} python3 -c \"{script}\" <in >>out 2>err"
            ))
            .succeeded();
            assert_eq!((["in", "out", "err"].map(|name| p.mode(name)), p.read("out").as_str()), ([mode; 3], content));
        }
    });
}

#[test]
fn no_call_makes_a_set_id_file() {
    on_every_host(|p| {
        p.write("out/file", "");
        let openat2 =
            format!("syscall({}, -100, b'out/e', (ctypes.c_uint64 * 3)(os.O_CREAT, 0o4755, 0), 24)", libc::SYS_openat2);
        let high_bits = format!("syscall({}, -100, b'out/file', 1 << 32 | 0o4755)", libc::SYS_fchmodat);
        let cases = [
            ("os.open('out/a', os.O_CREAT, 0o4755)", "EPERM"),
            ("os.open('out/b', os.O_CREAT, 0o2755)", "EPERM"),
            ("os.open('out', os.O_TMPFILE | os.O_WRONLY, 0o4755)", "EPERM"),
            ("os.mknod('out/c', 0o104755)", "EPERM"),
            ("os.chmod('out/file', 0o4755)", "EPERM"),
            ("os.chmod('file', 0o2755, dir_fd=os.open('out', os.O_PATH))", "EPERM"),
            ("os.fchmod(os.open('out/file', os.O_WRONLY), 0o4755)", "EPERM"),
            (&high_bits, "EPERM"),
            (&openat2, "ENOSYS"),
        ];
        let flags = ["--rw", "out"];
        p.expect(
            &flags,
            &[
                &cases[..],
                &[("syscall(452, -100, b'out/file', 0o4755, 0)", "EPERM"), ("os.mkdir('out/d', 0o6755)", "ok")],
            ]
            .concat(),
        );
        #[cfg(target_arch = "x86_64")]
        {
            let legacy = [
                "syscall(2, b'out/f', os.O_CREAT, 0o4755)",
                "syscall(85, b'out/g', 0o4755)",
                "syscall(133, b'out/h', 0o104755, 0)",
            ];
            p.expect(&flags, &legacy.map(|snippet| (snippet, "EPERM")));
        }
        assert!(p.listing("out").iter().all(|path| path.metadata().unwrap().mode() & 0o6000 == 0));
        p.expect(&flags, &[("os.chmod('out/file', 0o755)", "ok")]);
        p.expect_unconfined(&cases.map(|(snippet, _)| (snippet, "ok")));
    });
}

#[test]
fn the_hosts_devices_and_proc_keep_their_metadata() {
    on_every_host(|p| {
        // Each sets the value that is already there, so that a failure here would harm nothing.
        for path in ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/proc/meminfo"] {
            let changes = [
                format!("os.chmod('{path}', os.stat('{path}').st_mode & 0o777)"),
                format!("os.fchmod(os.open('{path}', os.O_RDONLY), os.stat('{path}').st_mode & 0o777)"),
                format!("s = os.stat('{path}'); os.utime('{path}', ns=(s.st_atime_ns, s.st_mtime_ns))"),
            ];
            p.expect(&[], &changes.each_ref().map(|snippet| (snippet.as_str(), "EROFS|EPERM")));
        }
        let own = "open(os.environ['TMPDIR'] + '/x', 'w'); os.chmod(os.environ['TMPDIR'] + '/x', 0o600)";
        p.expect(
            &[],
            &[
                (own, "ok"),
                ("open('/dev/null', 'w').write('x')", "ok"),
                ("len(open('/dev/urandom', 'rb').read(3))", "=3"),
            ],
        );
    });
}

#[test]
fn the_launcher_cannot_be_touched() {
    on_every_host(|p| {
        let attacks = |pid: &str| {
            [
                format!("resource.prlimit({pid}, resource.RLIMIT_NOFILE, (100, 100))"),
                format!("os.setpriority(os.PRIO_PROCESS, {pid}, 19)"),
                format!("os.sched_setaffinity({pid}, os.sched_getaffinity(0))"),
                format!("os.sched_setscheduler({pid}, os.SCHED_BATCH, os.sched_param(0))"),
                format!("syscall({}, 1, {pid}, 3 << 13)", libc::SYS_ioprio_set),
            ]
        };
        for (pid, result) in [("1", "EPERM"), ("0", "ok")] {
            p.expect(&["--allow-process"], &attacks(pid).each_ref().map(|snippet| (snippet.as_str(), result)));
        }
        // A forked call sets no limit by an id, which could be that of a thread of its template.
        let [limit, others @ ..] = attacks("os.getpid()");
        p.expect(&[], &[(&limit, if p.host.mode == Mode::Fork { "EPERM" } else { "ok" })]);
        p.expect(&[], &others.each_ref().map(|snippet| (snippet.as_str(), "ok")));
        // In fork mode, this is the template that later calls come from. Otherwise it is the handler itself.
        let result = if p.host.mode == Mode::Fork { "EPERM" } else { "ok" };
        p.expect(&["--allow-process"], &attacks("2").each_ref().map(|snippet| (snippet.as_str(), result)));
        p.expect(
            &["--allow-process"],
            &[
                ("os.setpriority(os.PRIO_PGRP, 0, 19)", "EPERM"),
                ("os.setpriority(os.PRIO_USER, 0, 19)", "EPERM"),
                ("open('/proc/1/mem', 'rb')", "EACCES"),
                ("open('/proc/1/exe', 'rb')", "EACCES"),
                ("os.stat('/proc/1/fd/0')", "EACCES"),
                ("open('/proc/1/oom_score_adj', 'w')", "EROFS|EACCES"),
                ("os.stat('/proc/self/fd/0')", "ok"),
                ("[os.kill(1, number) for number in range(1, 65)]", "ok|EPERM"),
            ],
        );
    });
}

#[test]
fn a_path_swapped_between_check_and_mount_is_refused() {
    on_every_host(|p| {
        p.write("data/file", "granted");
        p.write("private/file", "private");
        let command = ["exec", "--output", "json", "--read", "data", "--", "cat", "data/file"];
        let with_swap = |swap: &str| {
            p.touba_with(("TOUBA_BWRAP_COMMAND", &p.wrap_bwrap(&format!("cd {}; {swap}", p.text(".")))), &command)
        };
        assert_eq!(with_swap("").json()["stdout"], "granted");
        with_swap("mv data moved; ln -s private data").refused("PathInvalid", &["data", "replaced"]);
        p.sh("rm data; mv moved data").succeeded();
        with_swap("mv data moved; mv private data").refused("PathInvalid", &["data", "replaced"]);
    });
}

#[test]
fn a_link_that_one_call_plants_is_refused_by_the_next() {
    on_every_host(|p| {
        p.write("private/file", "private");
        p.write("ws/inner/data/file", "granted");
        p.write("ws/run.sh", "echo script");
        p.expect(&["--read", "ws/inner/data"], &[("open('ws/inner/data/file').read()", "=granted")]);
        let plant = "os.rename('ws/inner', 'ws/old'); os.symlink('..', 'ws/inner'); os.symlink('../private', 'ws/data'); \
                     os.unlink('ws/run.sh'); os.symlink('../private/file', 'ws/run.sh')";
        p.expect(&["--rw", "ws"], &[(plant, "ok")]);
        for flag in ["--read", "--write", "--code"] {
            for path in ["ws/data", "ws/inner/private"] {
                p.touba(&["call", flag, path, "attempts.py"]).refused("PathInvalid", &["link", &p.text("private")]);
            }
        }
        p.touba(&["exec", "--output", "json", "--", "sh", "ws/run.sh"]).refused("PathInvalid", &["link"]);
        p.script("private/deploy.py", "#!/bin/sh\n");
        p.link("ws/tool.py", "../private/deploy.py");
        for command in
            [&["call", "ws/tool.py"][..], &["call", "--", "python3", "ws/tool.py"], &["call", "--", "ws/tool.py"]]
        {
            p.touba(command).refused("PathInvalid", &["link"]);
        }
        p.touba(&["call", "--handler-diagnostics", "ws/data/file", "attempts.py"]).refused("PathInvalid", &["link"]);
        assert_eq!(p.mode("private/file"), 0o644);
        // A link within its own directory, as installers make, is followed.
        p.write("ws/v2/real.py", "def handle(_): return 2");
        p.link("ws/current.py", "v2/real.py");
        assert_eq!(p.touba(&["call", "ws/current.py"]).value(), 2);
        // The system's own links are followed.
        p.expect(&["--read", "/bin/sh"], &[("open('/bin/sh', 'rb').read(4)", r"=b'\x7fELF'")]);
    });
}

#[test]
fn an_old_bubblewrap_gets_no_mount_point_that_a_running_call_can_swap() {
    on_main_hosts(|p| {
        p.mkdir("ws/out");
        p.write("ws/policy.json", "{}");
        let claims = |version| p.wrap_bwrap(&format!("[ \"$1\" = --version ] && echo bubblewrap {version} && exit"));
        let run = |version, flags: &[&str]| {
            p.touba_with(
                ("TOUBA_BWRAP_COMMAND", &claims(version)),
                &[&["exec", "--output", "json"], flags, &["--", "true"]].concat(),
            )
        };
        let nested = ["--read", "ws", "--write", "ws/out"];
        let pinned = ["--rw", "ws", "--policy", "ws/policy.json"];

        let writer = Running::start(
            &mut p.command("touba", &[&["exec", "--timeout", "5m"], &pinned[..], &["--", "sleep", "300"]].concat()),
        );
        assert!(eventually(20, || p.processes().iter().any(|(_, name)| name == "sleep")));
        run("0.9.0", &nested).refused("UnsupportedPolicy", &["another call", "0.12"]);
        run("0.12.0", &nested).succeeded();
        // The running call has the same point mounted, so it cannot swap it. Without one there is nothing to swap.
        run("0.9.0", &pinned).succeeded();
        run("0.9.0", &["--rw", "ws"]).succeeded();
        writer.signal(SIGTERM);
        writer.finish();
        run("0.9.0", &nested).succeeded();
    });
}

#[test]
fn what_a_program_points_to_stays_within_its_installation() {
    on_main_hosts(|p| {
        p.write("../home/.ssh/id", "key");
        let key = format!("open({:?})", p.text("../home/.ssh/id"));
        p.bare("python3", &["-m", "venv", "--without-pip", "venv"]).succeeded();
        let settings = p.read("venv/pyvenv.cfg");
        let library = p.sh("basename venv/lib/python3*").stdout;
        let show =
            || p.touba(&["policy", "show", "--output", "json", "--interpreter", "venv/bin/python", "attempts.py"]);
        p.expect_denied(&["--interpreter", "venv/bin/python"], &[(&key, "ENOENT")]);

        p.write("../home/.ssh/os.py", "");
        p.mkdir("fake/bin");
        p.link(&format!("fake/lib/{}", library.trim()), p.path("../home/.ssh"));
        for home in ["../home/.ssh", "fake/bin"] {
            p.write("venv/pyvenv.cfg", format!("home = {}\n{settings}", p.text(home)));
            assert!(!show().succeeded().stdout.contains(".ssh"));
        }
        p.sh("ln -sf ~/.ssh/id venv/pyvenv.cfg").succeeded();
        show().refused("PathInvalid", &["pyvenv.cfg"]);

        p.script("../home/.ssh/askpass", "#!/bin/sh\necho ran");
        let askpass = p.text("../home/.ssh/askpass");
        let run = |line: String| {
            p.script("ws/run", format!("#!{line}\ntest -e {askpass} || echo hidden"));
            p.touba(&["exec", "--output", "json", "--", "ws/run"])
        };
        run(askpass.clone()).refused("PathInvalid", &["#! line"]);
        run(format!("/usr/bin/env {askpass}")).refused("PathInvalid", &["#! line"]);
        assert_eq!(run(format!("/usr/bin/env -S -u {askpass} sh")).json()["stdout"], "hidden\n");
        assert_eq!(run("/usr/bin/env -Ssh -e".into()).json()["stdout"], "hidden\n");

        p.write("app/main.c", "int f(void); int main(void) { return f(); }");
        p.write("app/f.c", "int f(void) { return 0; }");
        p.sh("cd app; cc -shared -o libf.so f.c; cp libf.so ~/.ssh; cc -o near main.c -L. -lf -Wl,-rpath,'$ORIGIN'; cc -o far main.c -L. -lf -Wl,-rpath,$HOME/.ssh").succeeded();
        p.touba(&["exec", "--", "app/near"]).succeeded();
        p.touba(&["exec", "--output", "json", "--", "app/far"]).refused("PathInvalid", &[".ssh/libf.so", "--code"]);
        p.touba(&["exec", "--code", &p.text("../home/.ssh/libf.so"), "--", "app/far"]).succeeded();
    });
}

#[test]
fn toubas_programs_cache_and_records_cannot_be_changed_or_swapped() {
    on_every_host(|p| {
        p.write("conf/policy.json", "{}");
        p.write("../bin/other", "");
        let flags = ["--rw", "..", "--policy", "conf/policy.json", "--handler-diagnostics", "log"];
        p.expect(
            &flags,
            &[
                ("os.unlink('../bin/touba')", "EBUSY"),
                ("os.rename('../bin/other', '../bin/touba-sandbox')", "EBUSY"),
                ("os.rename('../bin', '../moved')", "EBUSY"),
                ("os.link('conf/policy.json', 'conf/alias')", "EXDEV"),
                ("open('conf/policy.json', 'a')", "EROFS"),
                ("os.rename('conf', 'moved')", "EBUSY"),
                ("open('log', 'a')", "EROFS"),
                ("os.mkdir('../home/.cache/touba/stage-v1')", "EROFS"),
                ("os.rename('../home/.cache', '../home/moved')", "EBUSY"),
                ("os.unlink('../bin/other')", "ok"),
                ("open('conf/new', 'w')", "ok"),
                ("open('../home/.cache/new', 'w')", "ok"),
            ],
        );
        p.mkdir("../elsewhere");
        p.link("../home/linked", "../elsewhere");
        let linked =
            p.touba_with(("XDG_CACHE_HOME", &p.text("../home/linked")), &["call", "--rw", "../home", "attempts.py"]);
        linked.refused("PathInvalid", &["linked", "replace"]);
        // The cache holds other calls' code, so a read grant does not show it either.
        p.touba(&["exec", "--preset", "shell", "--", "true"]).succeeded();
        p.expect_denied(&["--read", ".."], &[("os.stat('../home/.cache/touba/stage-v1')", "ENOENT")]);
    });
}

#[test]
fn a_crash_leaves_no_core_dump() {
    on_main_hosts(|p| {
        p.write("crash.py", "import os\ndef handle(_): os.abort()");
        let run = p.sh("ulimit -c $(ulimit -Hc); touba call --rw . crash.py");
        assert_eq!(run.failure("ProcessError")["class"], "SIGABRT");
        assert_eq!(p.listing("."), [p.path("crash.py")]);
        // Lowering the limit to 0 would let a collector on the host have the dump.
        let lower =
            "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); resource.getrlimit(resource.RLIMIT_CORE) == (0, 0)";
        p.expect(&[], &[(lower, "=False"), ("resource.prlimit(0, resource.RLIMIT_CORE, (0, 0))", "EPERM")]);
        p.expect_unconfined(&[(lower, "=True")]);
        p.touba(&["exec", "--", "bash", "-c", "ulimit -c 0"]).succeeded();
    });
}

/// Where core dumps go to a socket the kernel ignores the core limit, and only this filter keeps memory out of them.
#[test]
fn a_handler_cannot_put_its_memory_back_into_core_dumps() {
    on_every_host(|p| {
        let show = ("open('/proc/self/coredump_filter').read().strip()", "=00000000");
        let show_in_child = ("subprocess.check_output(['cat', '/proc/self/coredump_filter']).decode().strip()", show.1);
        let widen = ("open('/proc/self/coredump_filter', 'wb', 0).write(b'0x33')", "EROFS|EACCES");
        p.expect_denied(&[], &[widen]);
        p.expect(&["--allow-process"], &[widen, show]);
        p.expect(&["--preset", "system"], &[widen, show_in_child]);
    });
}

/// A process that runs an unreadable file would be hidden. This needs a `/proc` of its own, so no container can run it.
#[test]
fn without_namespaces_a_proc_that_hides_processes_is_refused() {
    let p = Project::new(Host::ubuntu_user().without_namespaces());
    let code_with = |option: &str| {
        let inside = format!(
            "mount -t proc -o {option} proc /proc
setpriv --ambient-caps=-all --inh-caps=-all touba exec --output json -- true; true"
        );
        p.bare("unshare", &["-Umpf", "--map-current-user", "--keep-caps", "sh", "-c", &inside]).json()["error"]["code"]
            .clone()
    };
    assert!(code_with("hidepid=0").is_null());
    assert_eq!(code_with("hidepid=2"), "HandlerSandboxUnavailable");
}
