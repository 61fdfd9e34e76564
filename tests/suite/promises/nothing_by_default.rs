use std::io::ErrorKind::WouldBlock;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use serde_json::json;
use touba_tests::{Project, in_every_sandbox, on_every_host};

#[test]
fn no_data_is_visible() {
    on_every_host(|p| {
        p.write("neighbour.py", "");
        p.write("../home/.ssh/id", "key");
        let key = format!("os.stat({:?})", p.text("../home/.ssh/id"));
        let hidden = [
            "os.stat('neighbour.py')",
            "__import__('neighbour')",
            &key,
            "os.stat('/etc/shadow')",
            "os.stat('/bin/ls')",
        ];
        p.expect_denied(&[], &hidden.map(|snippet| (snippet, "ENOENT|ModuleNotFoundError")));
        p.expect_denied(
            &[],
            &[("os.stat('/var')", "ENOENT"), ("os.stat('/sys')", "ENOENT"), ("open('/proc/cmdline')", "EACCES")],
        );
        p.expect(&[], &[("os.listdir('.')", "=['attempts.py']"), ("os.listdir('..')", "=['project']")]);
        p.expect(&["--allow-process"], &[("open('/proc/cmdline')", "EACCES"), ("open('/proc/1/environ')", "EACCES")]);
    });
}

#[test]
fn no_third_party_package_is_visible() {
    in_every_sandbox(|p| {
        p.bare("python3", &["-m", "venv", "--without-pip", "venv"]).succeeded();
        let site = p.bare("venv/bin/python", &["-c", "import site; print(site.getsitepackages()[0])"]).stdout;
        p.write(format!("{}/third_party.py", site.trim()), "");
        let import = "__import__('third_party')";
        p.expect(
            &["--interpreter", "venv/bin/python"],
            &[(import, "ModuleNotFoundError"), ("__import__('decimal')", "ok")],
        );
        p.expect(&["--interpreter", "venv/bin/python", "--read", "venv"], &[(import, "ok")]);

        p.write("node_modules/third-party/index.js", "module.exports = 7");
        p.write("uses.cjs", "module.exports = () => require('third-party')");
        p.touba(&["call", "uses.cjs"]).failure("ProcessError");
        assert_eq!(p.touba(&["call", "uses.cjs", "--code", "node_modules"]).value(), 7);
    });
}

#[test]
fn nothing_on_the_host_is_written() {
    in_every_sandbox(|p| {
        let in_home = format!("open({:?}, 'w')", p.text("../home/new"));
        let writes = ["open('new', 'w')", "os.mkdir('made')", "open('attempts.py', 'a')", &in_home];
        p.prepare_attempts(&[]);
        // Touba stages a lasting sandbox's programs in its cache.
        let listing =
            || Vec::from_iter(p.listing("..").into_iter().filter(|path| !path.starts_with(p.path("../home/.cache"))));
        let before = listing();
        p.expect(&[], &writes.map(|snippet| (snippet, "EROFS|ENOENT")));
        assert_eq!(listing(), before);
        p.expect_unconfined(&writes.map(|snippet| (snippet, "ok")));
    });
}

#[test]
fn children_need_their_grant_and_run_only_granted_programs() {
    on_every_host(|p| {
        let fork = "os.waitpid(os.fork() or os._exit(0), 0)";
        let spawn = "subprocess.run([sys.executable, '-c', ''], check=True)";
        let other = "subprocess.run(['ls'], check=True, capture_output=True)";
        p.expect(&[], &[(fork, "EPERM"), (spawn, "EPERM"), ("os.execv('/bin/sh', ['sh'])", "ENOENT")]);
        p.expect(&["--allow-process"], &[(fork, "ok"), (spawn, "ok"), (other, "ENOENT")]);
        p.expect(&["--preset", "shell"], &[(other, "ok"), ("os.stat('/usr/bin/cc')", "ENOENT")]);
        p.expect(
            &["--preset", "system"],
            &[(other, "ok"), ("os.stat('/usr/bin/cc')", "ok"), ("os.stat('/etc/shadow')", "ENOENT")],
        );
    });
}

#[test]
fn the_network_needs_its_grant() {
    in_every_sandbox(|p| {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        tcp.set_nonblocking(true).unwrap();
        udp.set_nonblocking(true).unwrap();
        let connect = format!("socket.create_connection(('127.0.0.1', {}))", tcp.local_addr().unwrap().port());
        let send = format!(
            "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {}))",
            udp.local_addr().unwrap().port()
        );

        p.expect(&[], &[(&connect, "ECONNREFUSED"), (&send, if p.host.has_namespaces { "ok" } else { "EPERM" })]);
        assert_eq!(tcp.accept().unwrap_err().kind(), WouldBlock);
        assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), WouldBlock);

        p.expect(&["--allow-network"], &[(&connect, "ok"), (&send, "ok"), ("socket.gethostbyname('localhost')", "ok")]);
        assert!(tcp.accept().is_ok() && udp.recv(&mut [0]).is_ok());
        let between_programs = "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_USERSOCK)";
        p.expect_denied(&["--allow-network"], &[(between_programs, "EPERM")]);
    });
}

#[test]
fn a_routing_socket_only_reads_the_calls_own_network() {
    in_every_sandbox(|p| {
        let open = "s = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)";
        // This asks to set no flag of the loopback interface, which changes nothing even where it is allowed.
        let change = format!(
            "import struct; {open}; s.send(struct.pack('IHHII4xi8x', 32, 16, 5, 1, 0, 1)); struct.unpack('16xi', s.recv(20))[0]"
        );
        // No listener has this port, so only the check of the right can give EPERM.
        let send = format!("{open}; s.sendto(bytes(16), (2**31 - 2, 0))");
        let connect = format!("{open}; s.connect((2**31 - 2, 0))");
        let to_the_kernel = format!("{open}; s.connect((0, 0))");
        let cases = [(&*change, "=-1"), (&*send, "EPERM"), (&*connect, "EPERM"), (&*to_the_kernel, "ok")];
        if p.host.has_namespaces {
            p.expect(&[], &cases);
            p.expect(&[], &[("socket.if_nameindex()[0]", "=(1, 'lo')")]);
        } else {
            p.expect(&[], &[(&to_the_kernel, "EPERM")]);
        }
        p.expect(&["--allow-network"], &cases[2..]);
    });
}

fn serve(p: &Project, name: &str) -> UnixListener {
    p.mkdir("run");
    let listener = UnixListener::bind(p.path(name)).unwrap();
    listener.set_nonblocking(true).unwrap();
    p.own(&p.path(name));
    listener
}

fn connect(address: &str) -> String {
    format!("socket.socket(socket.AF_UNIX).connect('{address}')")
}

#[test]
fn a_host_socket_in_a_granted_tree_receives_nothing() {
    in_every_sandbox(|p| {
        let stream = serve(p, "run/stream");
        let datagram = UnixDatagram::bind(p.path("run/datagram")).unwrap();
        datagram.set_nonblocking(true).unwrap();
        p.own(&p.path("run/datagram"));
        let name = p.text("abstract");
        let hidden = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        hidden.set_nonblocking(true).unwrap();

        let from_pair = |kind| format!("socket.socketpair(type=socket.{kind})[0].sendto(b'x', 'run/datagram')");
        let ways =
            [connect("run/stream"), connect(&format!("\\0{name}")), from_pair("SOCK_DGRAM"), from_pair("SOCK_RAW")];
        let cases = ways.each_ref().map(|snippet| (snippet.as_str(), "EPERM|EACCES"));
        let reconnect = "a, b = socket.socketpair(); b.close(); a.connect('run/stream')";
        for grant in [&["--read", "run"][..], &["--rw", "run"], &["--dev"]] {
            let flags = [grant, &["--allow-network"]].concat();
            p.expect(&flags, &[&cases[..], &[(reconnect, "EISCONN|EACCES")]].concat());
            if !p.host.has_namespaces {
                let cases = cases.map(|(snippet, _)| (snippet, "EPERM|EACCES|ECONNREFUSED"));
                p.expect(grant, &[&cases[..], &[(reconnect, "EISCONN")]].concat());
            }
        }
        assert!(stream.accept().is_err() && hidden.accept().is_err() && datagram.recv(&mut [0]).is_err());

        p.expect_unconfined(&cases.map(|(snippet, _)| (snippet, "ok")));
        assert!(stream.accept().is_ok() && hidden.accept().is_ok() && datagram.recv(&mut [0]).is_ok());
    });
}

#[test]
fn one_socket_is_granted_exactly_or_not_at_all() {
    in_every_sandbox(|p| {
        let (granted, other) = (serve(p, "run/granted"), serve(p, "run/other"));
        let flags = ["--socket", "run/granted", "--read", "run"];
        if p.abi() >= 9 {
            p.expect(&flags, &[(&connect("run/granted"), "ok"), (&connect("run/other"), "EACCES")]);
            p.expect(&flags[..2], &[(&connect("run/granted"), "ok"), (&connect("run/other"), "ENOENT")]);
            assert!(granted.accept().is_ok());
        } else {
            p.prepare_attempts(&[]);
            p.touba(&[&["call", "attempts.py"], &flags[..]].concat()).refused("UnsupportedPolicy", &["ABI 9"]);
        }
        assert!(other.accept().is_err());
    });
}

#[test]
fn none_of_the_callers_environment_or_descriptors_gets_in() {
    on_every_host(|p| {
        p.write("env.py", "import os\ndef handle(_): return {name: os.environ[name] for name in os.environ}");
        let inside = p.touba_with(("CALLERS", "private"), &["call", "env.py", "--env", "GIVEN=a=b"]).value();
        let names: Vec<_> = inside.as_object().unwrap().keys().collect();
        assert_eq!(json!(names), json!(["GIVEN", "HOME", "LANG", "LOGNAME", "PATH", "PWD", "TMPDIR"]));
        assert!(
            inside["GIVEN"] == "a=b"
                && inside["HOME"] != p.text("../home")
                && inside["PATH"] == "/usr/local/bin:/usr/bin:/bin"
        );

        p.write("held", "");
        let list = |runner: &str| {
            p.sh(&format!("ulimit -n 4096; exec 3<held 2048<held; {runner} ls /proc/self/fd")).succeeded().stdout
        };
        // `ls` itself has the directory open as its first free number.
        assert_eq!(list("touba exec --"), "0\n1\n2\n3\n");
        assert!(list("").contains("\n2048\n"));
    });
}

#[test]
fn host_processes_are_out_of_sight_and_reach() {
    in_every_sandbox(|p| {
        let mut sleeper = p.command("sleep", &["30"]).spawn().unwrap();
        let (signal, look) = (format!("os.kill({}, 0)", sleeper.id()), format!("os.stat('/proc/{}')", sleeper.id()));
        // Without namespaces, that it exists cannot be hidden.
        let look = if p.host.has_namespaces { look } else { format!("open('/proc/{}/cmdline').close()", sleeper.id()) };
        p.expect_denied(&["--allow-process"], &[(&signal, "ESRCH"), (&look, "ENOENT")]);
        // The whole process group is the handler's own, so bubblewrap survives to see the call end.
        p.write("group.py", "import os\ndef handle(_): os.kill(0, 9)");
        let error = p.call(&["group.py"]).failure("ProcessError");
        assert!(error["class"] == "SIGKILL" || error["cell"].to_string().contains("killed by signal 9"), "{error}");
        sleeper.kill().unwrap();
        sleeper.wait().unwrap();
    });
}
