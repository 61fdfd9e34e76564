//! A call's own Unix sockets work at every Landlock ABI, and the host's receive nothing.

use std::os::unix::net::UnixListener;

use serde_json::{Value, json};
use touba_tests::{Host, Project, eventually, in_every_sandbox, on_main_hosts};

/// Without namespaces, a handler with the whole network has no Unix sockets below ABI 9.
fn networks(p: &Project) -> Vec<&'static [&'static str]> {
    if p.host.has_namespaces || p.abi() >= 9 { vec![&[], &["--allow-network"]] } else { vec![&[]] }
}

fn call(p: &Project, function: &str, input: Value, flags: &[&str]) -> Value {
    p.write("sockets.py", include_str!("own_sockets.py"));
    let (handler, input) = (format!("sockets.py:{function}"), input.to_string());
    p.call(&[&[&handler, "--rw", ".", "--allow-process", "--input", &input], flags].concat()).value()
}

fn unconfined(p: &Project, function: &str, input: Value) -> Value {
    let code = format!("import json, sockets; print(json.dumps(sockets.{function}({input})))");
    p.bare("python3", &["-Bc", &code]).succeeded().json()
}

/// Empties the directory `run`, and serves `run/host` there.
fn hosts_socket(p: &Project) -> UnixListener {
    let _ = std::fs::remove_dir_all(p.path("run"));
    p.mkdir("run");
    let listener = UnixListener::bind(p.path("run/host")).unwrap();
    listener.set_nonblocking(true).unwrap();
    p.own(&p.path("run/host"));
    listener
}

#[test]
fn they_work_in_scratch_in_a_grant_and_under_an_abstract_name() {
    in_every_sandbox(|p| {
        drop(hosts_socket(p));
        std::fs::rename(p.path("run/host"), p.path("run/stale")).unwrap();
        let results: Vec<_> = networks(p).iter().map(|flags| call(p, "talk", flags.len().into(), flags)).collect();
        let outside = unconfined(p, "talk", 9.into());
        assert!(outside[0] == "x" && outside[1] == "ECONNREFUSED" && outside[12] == "ENOENT", "{outside}");
        assert!(results.iter().all(|inside| *inside == outside), "{results:?}");
    });
}

#[test]
fn a_host_socket_in_the_place_of_the_calls_own_receives_nothing() {
    in_every_sandbox(|p| {
        for flags in networks(p) {
            let host = hosts_socket(p);
            assert_eq!(call(p, "swap", 0.into(), flags), json!(["EACCES", "EACCES", "EACCES"]));
            assert!(host.accept().is_err());
        }
        let host = hosts_socket(p);
        assert_eq!(unconfined(p, "swap", 0.into()), json!(["ok", "ok", "ok"]));
        assert!(host.accept().is_ok());
    });
}

#[test]
fn a_host_socket_receives_nothing_under_a_race() {
    on_main_hosts(|p| {
        for flags in networks(p) {
            let host = hosts_socket(p);
            assert_eq!(call(p, "race", 200.into(), flags), 200);
            assert!(host.accept().is_err());
        }
        let host = hosts_socket(p);
        unconfined(p, "race", 200.into());
        assert!(host.accept().is_ok());
    });
}

#[test]
fn a_connection_that_blocks_ends_as_it_does_outside() {
    on_main_hosts(|p| {
        p.mkdir("run");
        let results = [call(p, "block", 0.into(), &[]), unconfined(p, "block", 0.into())];
        assert_eq!(results, [0; 2].map(|_| json!(["EAGAIN", "interrupted", "ok", true])));
    });
}

#[test]
fn a_call_that_is_killed_while_it_connects_leaves_no_socket() {
    let p = Project::new(Host::ubuntu_user());
    p.write("sockets.py", include_str!("own_sockets.py"));
    let mut grants = vec!["filesystem_read", "filesystem_write", "process"];
    grants.extend(p.host.has_namespaces.then_some("network"));
    let mut server = p.serve(&[]);
    let id = server.open(
        "sockets.py:block_for_good",
        json!({"grants": grants, "sandbox": {"read_paths": ["."], "write_paths": ["."]}}),
        0,
    );
    let call = server.send("call", json!({"id": id}));
    // These are the listener, and the one connection that its queue has room for. The next is made by the broker, which
    // holds the listener meanwhile.
    assert!(eventually(20, || p.exists("name") && !p.read("name").is_empty()));
    let name = format!("@{}", p.read("name"));
    let sockets = || String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap()).matches(&name).count();
    assert!(eventually(20, || sockets() == 2));
    std::thread::sleep(std::time::Duration::from_millis(100));
    for (id, _) in p.processes().iter().filter(|(_, name)| name.starts_with("python")) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(*id), nix::sys::signal::SIGKILL).unwrap();
    }
    assert_eq!(server.response(call)["result"]["error"]["class"], "SIGKILL");
    assert!(eventually(5, || sockets() == 0));
}

#[test]
fn the_broker_lends_a_handler_none_of_the_supervisors_rights() {
    for host in [Host::caller().with_abi(4), Host::ubuntu_user()] {
        let p = Project::new(host);
        let serve = "s = socket.socket(socket.AF_UNIX); s.bind('s'); s.listen(); c = socket.socket(socket.AF_UNIX)";
        let shut = format!("{serve}; os.chmod('s', 0); c.connect('s')");
        // From Linux 6.5, this option gives a pidfd of whoever connected, which is the supervisor.
        let signal = format!(
            "os.unlink('s'); {serve}; c.connect('s'); \
             signal.pidfd_send_signal(s.accept()[0].getsockopt(socket.SOL_SOCKET, 77), 0)"
        );
        let netlink = "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW).connect((2**31 - 2, 0))";
        let no_signal = if p.host.has_namespaces { "EINVAL|ENOPROTOOPT" } else { "ENOSYS|ENOPROTOOPT" };
        p.expect(&["--rw", "."], &[(&shut, "EACCES"), (&signal, no_signal), (netlink, "EPERM")]);
    }
}

#[test]
fn where_no_broker_can_work_tcp_does_and_unix_sockets_are_denied() {
    use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_USER_NOTIF};
    let p = Project::new(Host::ubuntu_user());
    p.write("sockets.py", include_str!("own_sockets.py"));
    let tcp = "s = socket.create_server(('localhost', 0)); bool(socket.create_connection(s.getsockname()))";
    let input = p.prepare_attempts(&[(tcp, ""), ("bool(socket.socket(socket.AF_UNIX))", "")]);
    for (action, unix) in [
        (SECCOMP_RET_ALLOW, "=True"),
        (SECCOMP_RET_ERRNO | libc::EPERM as u32, "EPERM"),
        (SECCOMP_RET_KILL_PROCESS, "EPERM"),
        (SECCOMP_RET_USER_NOTIF, "EPERM"),
    ] {
        let code = format!("import sockets, sys; sockets.beneath_a_filter({action}, sys.argv[1:])");
        let run = p.bare("python3", &["-Bc", &code, "touba", "call", "attempts.py", "--input", &input]);
        // Without namespaces, the broker needs no `pidfd_getfd`, and nothing runs without its listener.
        if p.host.has_namespaces {
            assert_eq!(run.value(), json!(["=True", unix]), "{action:x}");
        } else if action == SECCOMP_RET_USER_NOTIF {
            run.refused("Unavailable", &["listener"]);
        } else {
            assert_eq!(run.value(), json!(["=True", "=True"]), "{action:x}");
        }
    }
}
