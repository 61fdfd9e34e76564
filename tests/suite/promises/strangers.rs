use touba_tests::{Project, Running, eventually, in_every_sandbox, on_every_host};

/// Without namespaces there is no private `/tmp`, and `/dev/shm` serves only what is opened for reading too.
fn places(p: &Project) -> [&'static str; 4] {
    let last = if p.host.has_namespaces { "'/tmp'" } else { "os.environ['TMPDIR'] + '/..'" };
    ["os.environ['HOME']", "os.environ['TMPDIR']", "'/dev/shm'", last]
}

#[test]
fn scratch_files_vanish_with_their_call() {
    in_every_sandbox(|p| {
        let name = p.root.file_name().unwrap().to_str().unwrap().to_owned() + ".left";
        let read = places(p).map(|place| format!("open({place} + '/{name}').read()"));
        let write = places(p).map(|place| format!("open({place} + '/{name}', 'w+').write('mine')"));
        let pairs =
            write.iter().zip(&read).flat_map(|(write, read)| [(write.as_str(), "ok"), (read.as_str(), "=mine")]);
        p.expect(&[], &pairs.collect::<Vec<_>>());
        p.expect(&[], &read.each_ref().map(|read| (read.as_str(), "ENOENT")));
        for directory in [p.home.as_path(), &p.path("../tmp"), "/dev/shm".as_ref(), "/tmp".as_ref()] {
            assert!(!directory.join(&name).exists());
        }
    });
}

#[test]
fn a_running_call_is_invisible_unless_a_path_is_shared() {
    on_every_host(|p| {
        p.mkdir("shared");
        let leave = places(p).map(|place| format!("open({place} + '/left', 'w+').close()")).join("; ");
        let first = format!(
            "{leave}; server = socket.create_server(('127.0.0.1', 4711)); socket.create_connection(('127.0.0.1', 4711)); \
             open('shared/ready', 'w').close(); any(os.path.exists('shared/done') or time.sleep(0.02) for _ in range(9000))"
        );
        let input = p.prepare_attempts(&[(&first, "")]);
        let flags = ["--rw", "shared", "--allow-process", "--timeout", "5m"];
        let running = Running::start(
            &mut p.command("touba", &[&["call", "attempts.py", "--input", &input], &flags[..]].concat()),
        );
        assert!(eventually(20, || p.exists("shared/ready")));

        let looks = places(p).map(|place| format!("open({place} + '/left')"));
        let mut cases = looks.each_ref().map(|look| (look.as_str(), "ENOENT")).to_vec();
        let others = if p.host.has_namespaces {
            // The launcher, and its first child: the handler or its template.
            "[n for n in os.listdir('/proc') if n.isdigit() and int(n) not in (1, 2, os.getpid())]"
        } else {
            // A template has the same parent as its fork.
            "[n for n in processes() if f'PPid:\\t{os.getppid()}\\n' not in open(f'/proc/{n}/status').read()]"
        };
        cases.extend([
            (others, "=[]"),
            ("socket.create_connection(('127.0.0.1', 4711))", "ECONNREFUSED"),
            ("os.stat('shared/ready')", "ok"),
            ("open('shared/done', 'w').close()", "ok"),
        ]);
        p.expect(&flags, &cases);
        assert_eq!(running.finish().value()[0], "=True");
    });
}
