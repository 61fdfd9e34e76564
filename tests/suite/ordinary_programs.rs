//! What ordinary code does, and other sandboxes have broken.

use touba_tests::{Project, in_every_mode, on_every_host, on_main_hosts};

#[test]
fn python_has_threads_an_event_loop_and_its_own_loopback() {
    on_main_hosts(|p| {
        p.write(
            "waits.py",
            "import asyncio, time\nasync def handle(_):\n    await asyncio.to_thread(time.sleep, 1)\n    return 1",
        );
        assert_eq!(p.touba(&["call", "waits.py"]).value(), 1);
        let serve = "s = socket.create_server(('localhost', 0)); socket.create_connection(s.getsockname())";
        p.expect(&[], &[(serve, "ok"), ("os.cpu_count() > 0", "=True"), ("open('/proc/self/status').read()", "ok")]);
    });
}

#[test]
fn python_runs_a_process_pool() {
    on_main_hosts(|p| {
        p.write(
            "pool.py",
            "import multiprocessing\ndef square(n): return n * n\n\
             def handle(method):\n    with multiprocessing.get_context(method).Pool(2) as pool: return pool.map(square, [2, 3])",
        );
        for method in [r#""fork""#, r#""spawn""#, r#""forkserver""#] {
            assert_eq!(
                p.touba(&["call", "--allow-process", "pool.py", "--input", method]).value(),
                serde_json::json!([4, 9])
            );
        }
    });
}

#[test]
fn node_has_workers_children_and_webassembly() {
    on_main_hosts(|p| {
        p.write(
            "node.cjs",
            "exports.worker = () => new Promise((done) => new (require('worker_threads').Worker)(\
               'require(\"worker_threads\").parentPort.postMessage(1)', { eval: true }).on('message', done));\n\
             exports.memory = async () => { await require('fs/promises').readFile(__filename); process.memoryUsage();\
               return new WebAssembly.Memory({ initial: 1 }).buffer.byteLength / 65536 };\n\
             exports.child = () => { const r = require('child_process').spawnSync(process.execPath, ['-p', '1']);\
               return r.error?.code ?? Number(r.stdout) + r.status };",
        );
        assert_eq!(p.touba(&["call", "node.cjs:worker"]).value(), 1);
        assert_eq!(p.touba(&["call", "node.cjs:memory"]).value(), 1);
        assert_eq!(p.touba(&["call", "--allow-process", "node.cjs:child"]).value(), 1);
        assert_eq!(p.touba(&["call", "node.cjs:child"]).value(), "EPERM");
    });
}

#[test]
fn files_move_between_directories_of_one_grant() {
    on_main_hosts(|p| {
        p.write("ws/a/file", "");
        p.mkdir("ws/b");
        let moves = [("os.link('ws/a/file', 'ws/b/link')", "ok"), ("os.rename('ws/a/file', 'ws/b/file')", "ok")];
        p.expect(&["--rw", "ws", "--write", "ws/b"], &moves);
    });
}

#[test]
fn a_project_has_the_same_rights_beneath_tmp_as_anywhere() {
    on_main_hosts(|p| {
        for p in [p, &Project::beneath(p.host, "/var/tmp")] {
            p.write("data/file", "x");
            let cases =
                [("open('data/file').read()", "=x"), ("open('new', 'w')", "EROFS"), ("tempfile.TemporaryFile()", "ok")];
            p.expect(&["--read", "data"], &cases);
            p.expect(&["--rw", "data"], &cases);
            p.expect(&["--read", "/"], &cases);
        }
    });
}

#[test]
fn a_shell_script_has_its_utilities() {
    on_main_hosts(|p| {
        let script = "cd \"$(mktemp -d)\"; printf 'b\\né\\n' > f; cp -p f g; sed -i s/b/a/ g; tar czf t g; rm g; tar xzf t; \
                      find . -name g | xargs awk '{ print $1 }' | sort | tr -d '\\n' | wc -m; cat <(echo ok)";
        let run = p.touba(&["exec", "--allow-process", "--", "bash", "-ec", script]).succeeded();
        assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("2\nok\n", ""));
    });
}

#[test]
fn a_loader_in_an_unusual_prefix_starts() {
    on_main_hosts(|p| {
        p.write("app/main.c", "int main(void) { return 7; }");
        let build = "mkdir -p prefix/lib; loader=$(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*'); cp $loader prefix/lib/ld-own.so.1; \
                     cc -o app/main app/main.c -Wl,--dynamic-linker=$PWD/prefix/lib/ld-own.so.1; cc -static -o app/static app/main.c";
        p.sh(build).succeeded();
        assert_eq!(["app/main", "app/static"].map(|program| p.touba(&["exec", "--", program]).status), [7, 7]);
    });
}

#[test]
fn a_resolver_file_that_is_a_link_is_readable_without_its_neighbours() {
    on_main_hosts(|p| {
        // A private /etc and /run stand in for a host whose resolver keeps its file elsewhere.
        p.write("run/resolver/resolv.conf", "nameserver 127.0.0.53");
        p.write("run/resolver/private", "");
        p.link("etc/resolv.conf", "../run/resolver/resolv.conf");
        let host = "unshare -rm sh -c 'mount --bind etc /etc; mount --bind run /run; \"$@\"' -";
        let cat =
            |flags: &str| p.sh(&format!("{host} touba exec {flags} -- cat /etc/resolv.conf /run/resolver/private"));
        let run = cat("--allow-network");
        assert!(run.stdout == "nameserver 127.0.0.53" && run.stderr.contains("private: No such file"), "{run:?}");
        assert_eq!(cat("").stdout, "");
        let authorities = "import ssl; import os; paths = ssl.get_default_verify_paths(); bool(paths.cafile or os.listdir(paths.capath))";
        p.expect(&["--allow-network"], &[(authorities, "=True"), ("os.stat('/etc/ssl/private')", "ENOENT")]);
    });
}

#[test]
fn a_socket_in_scratch_works_with_no_grant() {
    on_every_host(|p| {
        let serve = "path = os.environ['TMPDIR'] + '/s'; s = socket.socket(socket.AF_UNIX); s.bind(path); s.listen(); \
                     socket.socket(socket.AF_UNIX).connect(path)";
        p.expect(&[], &[(serve, "ok")]);
    });
}

#[test]
fn the_caller_has_a_made_up_account_whose_home_is_home() {
    in_every_mode(|p| {
        let cases = [
            ("import pwd; pwd.getpwuid(os.getuid()).pw_dir == os.environ['HOME']", "=True"),
            ("import pwd; [user.pw_name for user in pwd.getpwall()]", "=['touba', 'root']"),
            ("import grp; grp.getgrgid(os.getgid()).gr_name", "=touba"),
        ];
        p.expect(&[], &cases);
        p.expect(&["--state", "state"], &cases);
    });
    on_main_hosts(|p| {
        assert_eq!(p.touba(&["exec", "--", "whoami"]).succeeded().stdout, "touba\n");
        assert_eq!(p.touba(&["exec", "--", "node", "-p", "os.userInfo().username"]).succeeded().stdout, "touba\n");
        let granted = p.touba(&["exec", "--read", "/etc/passwd", "--", "cat", "/etc/passwd"]).succeeded();
        assert_eq!(granted.stdout, std::fs::read_to_string("/etc/passwd").unwrap());
    });
}

#[test]
fn a_command_that_is_allowed_by_its_path_adds_no_directory_to_path() {
    on_main_hosts(|p| {
        p.script("hooks/lint", "#!/bin/sh\ncommand -v lint || echo absent\n");
        p.script("hooks/check", "#!/usr/bin/python3\n");
        p.script("../bin/named", "#!/bin/sh\necho named\n");
        let allowed = ["--allow-command", "hooks/lint", "--allow-command", "hooks/check", "--allow-command", "named"];
        let run = p.touba(&[&["exec"], &allowed[..], &["--", "sh", "-c", "hooks/lint; named"]].concat());
        assert_eq!(run.succeeded().stdout, "absent\nnamed\n");
    });
}

#[test]
fn a_program_lists_its_interfaces_and_pins_its_own_threads() {
    on_main_hosts(|p| {
        let listed = p.touba(&["exec", "--", "node", "-p", "Object.keys(os.networkInterfaces()).join()"]);
        assert_eq!(listed.succeeded().stdout, "lo\n");
        let pin = "import threading; t = threading.Thread(target=time.sleep, args=[60], daemon=True); t.start(); \
                   os.sched_setaffinity(t.native_id, os.sched_getaffinity(0))";
        p.expect(&[], &[(pin, "ok")]);
    });
}
