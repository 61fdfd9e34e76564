//! The seccomp program against the kernel, with allowed and altered arguments.

use libc::*;
use touba_tests::on_every_host;

fn call(number: c_long, arguments: &str) -> String {
    format!("syscall({number}, {arguments})")
}

#[test]
fn dangerous_calls_are_denied_with_an_errno_that_programs_recover_from() {
    on_every_host(|p| {
        let cases = [
            (call(SYS_memfd_create, "b'x', 0"), "ENOSYS"),
            (format!("{}; None", call(SYS_shmctl, &format!("{}, 0, 0", call(SYS_shmget, "0, 4096, 0o600")))), "ENOSYS"),
            (call(SYS_process_vm_readv, "os.getpid(), 0, 0, 0, 0, 0"), "EPERM"),
            (call(SYS_unshare, "0"), "EPERM"),
            (call(SYS_personality, "0x40000"), "EPERM"),
            (
                format!(
                    "p = {}; os.waitpid(p or os._exit(0), 0)",
                    call(SYS_clone, &format!("{}, 0, 0, 0, 0", CLONE_NEWUSER | SIGCHLD))
                ),
                "EPERM",
            ),
            ("fcntl.fcntl(os.open('attempts.py', os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK)".into(), "EPERM"),
            ("fcntl.ioctl(os.open('attempts.py', os.O_RDONLY), 2, b'1234')".into(), "ENOTTY"),
        ];
        p.expect_denied(
            &["--allow-process", "--read", "."],
            &cases.each_ref().map(|(snippet, errno)| (snippet.as_str(), *errno)),
        );

        // Unconfined, the kernel would look at these null arguments and give another errno.
        let unreached = [call(SYS_clone3, "0, 0"), call(SYS_openat2, "-100, 0, 0, 0")];
        p.expect(&[], &unreached.each_ref().map(|snippet| (snippet.as_str(), "ENOSYS")));
        p.expect_unconfined(&unreached.each_ref().map(|snippet| (snippet.as_str(), "EINVAL")));
        p.expect(
            &[],
            &[(&call(SYS_io_uring_setup, "1, 0"), "ENOSYS"), (&call(0x4000_0000 | SYS_getpid, ""), "ENOSYS")],
        );
    });
}

#[test]
fn only_tcp_udp_and_routing_sockets_can_be_made() {
    on_every_host(|p| {
        let socket = |family: i64, kind, protocol| call(SYS_socket, &format!("{family}, {kind}, {protocol}"));
        let cases = [
            (socket(AF_INET.into(), SOCK_STREAM | SOCK_CLOEXEC, 0), "ok"),
            (socket(AF_INET.into(), SOCK_DGRAM, IPPROTO_UDP), "ok"),
            (socket(AF_INET.into(), SOCK_STREAM, IPPROTO_MPTCP), "EPERM"),
            (socket(AF_INET.into(), SOCK_DGRAM, IPPROTO_ICMP), "EPERM"),
            (socket(AF_VSOCK.into(), SOCK_STREAM, 0), "EPERM"),
            (socket(AF_ALG.into(), SOCK_SEQPACKET, 0), "EPERM"),
            // The kernel reads only the low half.
            (socket(1 << 32 | i64::from(AF_NETLINK), SOCK_RAW, libc::NETLINK_USERSOCK), "EPERM"),
            (socket(AF_NETLINK.into(), SOCK_RAW, libc::NETLINK_SOCK_DIAG), "EPERM"),
            (socket(AF_NETLINK.into(), SOCK_RAW, libc::NETLINK_ROUTE), "ok"),
            ("socket.socket().setsockopt(6, 31, b'tls')".into(), "EPERM"),
            ("socket.socket().setsockopt(6, socket.TCP_NODELAY, 1)".into(), "ok"),
        ];
        p.expect(&[], &cases.each_ref().map(|(snippet, result)| (snippet.as_str(), *result)));
    });
}

#[test]
fn the_handler_has_no_privilege_to_gain() {
    on_every_host(|p| {
        let status = p.touba(&["exec", "--", "cat", "/proc/self/status"]).succeeded().stdout;
        for line in ["NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t0000000000000000", "CapBnd:\t0000000000000000"] {
            assert!(status.contains(line), "{line} is not in {status}");
        }
    });
}

#[test]
fn capabilities_can_only_be_given_up_and_interfaces_only_asked_about() {
    on_every_host(|p| {
        let capset = |task: u32, sets: u32| {
            let records = format!("struct.pack('II', 0x20080522, {task}), struct.pack('6I', *[{sets}] * 6)");
            format!("import struct; {}", call(SYS_capset, &records))
        };
        let interface = |request| format!("fcntl.ioctl(socket.socket(), {request}, b'lo' + bytes(38))");
        let cases = [
            (capset(0, 0), "ok"),
            (capset(0, 1), "EPERM"),
            (capset(1, 0), "EPERM"),
            (interface(libc::SIOCGIFFLAGS), "ok"),
            (interface(libc::SIOCSIFFLAGS), "ENOTTY"),
        ];
        p.expect(&["--dev"], &cases.each_ref().map(|(snippet, result)| (snippet.as_str(), *result)));
        p.expect(&[], &[(&capset(0, 0), "ok"), (&interface(libc::SIOCGIFFLAGS), "ENOTTY")]);
    });
}

#[test]
fn the_abi_ceiling_decides_what_landlock_enforces() {
    on_every_host(|p| {
        // From ABI 6 a signal to a process outside the domain is denied. Before that, pid 1 merely ignores it.
        p.expect(&[], &[("os.kill(1, signal.SIGUSR1)", if p.abi() >= 6 { "EPERM" } else { "ok" })]);
    });
}
