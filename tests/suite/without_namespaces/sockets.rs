//! The broker's sockets, in the host's own network. The clients of `tests/network` run under this mechanism too.

use std::io::ErrorKind::WouldBlock;
use std::net::{TcpListener, TcpStream};

use touba_tests::{Running, eventually};

use super::on_both_hosts;

#[test]
fn no_way_of_connecting_reaches_a_host_server() {
    on_both_hosts(|p| {
        let server = TcpListener::bind("0.0.0.0:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let port = server.local_addr().unwrap().port();
        let ways = [
            format!("socket.create_connection(('127.0.0.1', {port}))"),
            format!("socket.create_connection(('0.0.0.0', {port}))"),
            format!("socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {port}))"),
            format!("socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', {port}))"),
            format!("socket.socket(socket.AF_INET6).connect(('::', {port}))"),
        ];
        let denied = "ECONNREFUSED|ENOTSUP";
        p.expect(&[], &ways.each_ref().map(|way| (way.as_str(), denied)));

        // A server of its own has the same port, and then closes.
        let own = format!(
            "own = socket.create_server(('0.0.0.0', {port})); real = socket.create_connection(own.getsockname()).getpeername(); own.accept()"
        );
        p.expect(
            &[],
            &[
                (&format!("{own}; own.close(); socket.create_connection(('127.0.0.1', {port}))"), denied),
                (&format!("{own}; own.close(); socket.create_connection((real[0], {port}))"), denied),
                (
                    &format!(
                        "{own}; socket.create_connection(('localhost', {port})).send(b'x'); own.accept()[0].recv(1)"
                    ),
                    "=b'x'",
                ),
                ("socket.socket().setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, bytes(4))", "ENOPROTOOPT"),
                ("socket.socket(socket.AF_INET6).setsockopt(41, socket.IPV6_RTHDR, bytes(8))", "ENOPROTOOPT"),
            ],
        );
        assert_eq!(server.accept().unwrap_err().kind(), WouldBlock);
        p.expect_unconfined(&[(&ways[0], "ok"), (&ways[1], "ok")]);
        assert!(server.accept().is_ok());
    });
}

#[test]
fn a_calls_server_takes_no_port_of_the_hosts_and_its_proxy_has_no_listener() {
    on_both_hosts(|p| {
        p.mkdir("out");
        // This lies below the ports that the kernel hands out.
        let port = 20_000 + (std::process::id() % 5000) as u16 * 2 + u16::from(p.host.abi.is_some());
        let serve = format!(
            "import os, socket, time
own = socket.create_server(('', {port})); socket.create_connection(('127.0.0.1', int(os.environ['http_proxy'].split(':')[2])))
open('out/real', 'w').write(str(socket.create_connection(own.getsockname()).getpeername()[1])); time.sleep(60)"
        );
        let words = ["exec", "--write", "out", "--allow-host", "a.localhost", "--", "python3", "-c", &serve];
        let running = Running::start(&mut p.command("touba", &words));
        assert!(eventually(20, || p.exists("out/real") && !p.read("out/real").is_empty()));
        let own = TcpListener::bind(("0.0.0.0", port)).unwrap();
        assert!(TcpStream::connect(("127.0.0.1", port)).is_ok() && own.accept().is_ok());
        // No server of the host's can come to stand behind the call's own port.
        assert!(TcpListener::bind(format!("0.0.0.0:{}", p.read("out/real"))).is_err());

        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
        let listeners: Vec<_> = rows.filter(|row| row[3] == "0A").map(|row| format!("socket:[{}]", row[9])).collect();
        // Root in a container may not look at another account's descriptors.
        let held = p.sh(&format!("readlink /proc/{}/fd/*", running.0.id())).stdout;
        assert!(
            held.contains("socket:")
                && !listeners.is_empty()
                && !held.lines().any(|it| listeners.iter().any(|one| one == it))
        );
        running.signal(nix::sys::signal::SIGTERM);
        running.finish();
    });
}

#[test]
fn sockets_that_are_closed_unused_are_let_go_of() {
    on_both_hosts(|p| {
        let rebind = "a = socket.socket(); a.bind(('', 0)); port = a.getsockname()[1]; a.close(); socket.create_server(('', port))";
        p.expect(
            &["--timeout", "5m"],
            &[
                ("len([socket.socket().close() for _ in range(700)])", "=700"),
                (rebind, "ok"),
                ("len([socket.create_server(('', 0)).close() for _ in range(200)])", "=200"),
            ],
        );
    });
}

#[test]
fn a_server_may_listen_in_either_family_or_in_both() {
    on_both_hosts(|p| {
        let (four, six) =
            ("socket.create_server(('', 8000))", "socket.create_server(('::', 8000), family=socket.AF_INET6)");
        let reach = |host: &str, server: &str| {
            format!("socket.create_connection(('{host}', 8000)).send(b'x'); {server}.accept()[0].recv(1)")
        };
        let ways = [
            format!("a = {four}; b = {six}; {}; {}", reach("::1", "b"), reach("127.0.0.1", "a")),
            format!("{four}.close(); b = {six}; {}", reach("127.0.0.1", "b")),
            format!("{six}.close(); a = {four}; {}", reach("::ffff:127.0.0.1", "a")),
        ];
        for way in &ways {
            p.expect(&[], &[(way, "=b'x'")]);
        }
        let (shown_four, shown_six) = (format!("{four}.getsockname()"), format!("{six}.getsockname()"));
        p.expect(&[], &[(&shown_four, "=('0.0.0.0', 8000)"), (&shown_six, "=('::', 8000, 0, 0)")]);
    });
}

#[test]
fn a_call_neither_takes_a_name_of_the_hosts_nor_learns_an_interfaces() {
    on_both_hosts(|p| {
        let take = format!("socket.socketpair()[0].bind('\\0touba-test-{}-%d' % os.getpid())", std::process::id());
        let ask =
            format!("fcntl.ioctl(socket.socketpair()[0], {}, bytes(16) + bytes([1]) + bytes(23))", libc::SIOCGIFNAME);
        p.expect_denied(&[], &[(&take, "EINVAL"), (&ask, "ENODEV")]);
        let guess = format!("socket.socket().getsockopt(0, {}, 32)", libc::IP_MSFILTER);
        p.expect(&[], &[(&guess, "ENOPROTOOPT")]);
        p.expect_unconfined(&[(&guess, "EINVAL")]);
    });
}
