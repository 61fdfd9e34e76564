//! The seccomp program against the kernel, with allowed and altered arguments.

use libc::*;
use touba_tests::{on_every_host, on_main_hosts};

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
            ("fcntl.fcntl(os.open('attempts.py', os.O_RDONLY), 1036, bytes(8))".into(), "EPERM"),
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
        p.expect(&[], &cases.each_ref().map(|(snippet, result)| (snippet.as_str(), *result)));
    });
}

#[test]
fn the_abi_ceiling_decides_what_landlock_enforces() {
    on_every_host(|p| {
        // From ABI 6 a signal to a process outside the domain is denied. Before that, pid 1 merely ignores it.
        p.expect(&[], &[("os.kill(1, signal.SIGUSR1)", if p.abi() >= 6 { "EPERM" } else { "ok" })]);
    });
}

#[test]
fn under_dev_a_call_can_debug_its_own_processes_and_no_other() {
    on_every_host(|p| {
        let child = "import time; child = os.fork() or time.sleep(5)";
        let seize = |id| call(SYS_ptrace, &format!("{PTRACE_SEIZE}, {id}, 0, 0"));
        // The address is not mapped, which the kernel finds out only if the caller may look.
        let vectors = "import struct; v = struct.pack('QQ', 1, 1)";
        let peek = |number, id| format!("{vectors}; {}", call(number, &format!("{id}, v, 1, v, 1, 0")));
        let of_a_child = [
            (format!("{child}; {}", seize("child")), "ok"),
            (format!("{child}; {}", peek(SYS_process_vm_readv, "child")), "EFAULT"),
            (call(SYS_personality, &ADDR_NO_RANDOMIZE.to_string()), "ok"),
        ];
        for (flag, is_allowed) in [("--dev", true), ("--allow-process", false)] {
            let result = |allowed| if is_allowed { allowed } else { "EPERM" };
            p.expect(&[flag], &of_a_child.each_ref().map(|(snippet, allowed)| (snippet.as_str(), result(*allowed))));
        }
        let of_the_launcher = [seize("1"), peek(SYS_process_vm_readv, "1"), peek(SYS_process_vm_writev, "1")];
        p.expect(&["--dev"], &of_the_launcher.each_ref().map(|snippet| (snippet.as_str(), "EPERM")));
    });
}

#[test]
fn a_handler_that_has_the_launcher_trace_it_is_let_go() {
    on_main_hosts(|p| {
        let code =
            "import ctypes, signal; ctypes.CDLL(None).ptrace(0, 0, 0, 0); signal.raise_signal(28); print('alive')";
        assert_eq!(p.touba(&["exec", "--dev", "--", "python3", "-c", code]).succeeded().stdout, "alive\n");
    });
}

#[test]
fn no_tracer_can_hold_a_task_at_its_exit() {
    on_main_hosts(|p| {
        let child = "import time; child = os.fork() or time.sleep(1) or os._exit(0)";
        let trace = |request, options| call(SYS_ptrace, &format!("{request}, child, 0, {options}"));
        let stop = format!("{child}; {}; os.waitpid(child, 0)", trace(PTRACE_ATTACH, 0));
        let set_later = |options| format!("{stop}; {}", trace(PTRACE_SETOPTIONS, options));
        let set_at_once = |options| format!("{child}; {}", trace(PTRACE_SEIZE, options));
        p.expect(&["--dev"], &[(&set_later(PTRACE_O_TRACEEXEC), "ok"), (&set_at_once(PTRACE_O_TRACEEXEC), "ok")]);
        let cases = [set_later(PTRACE_O_TRACEEXIT), set_at_once(PTRACE_O_TRACEEXIT)];
        p.expect_denied(&["--dev"], &cases.each_ref().map(|snippet| (snippet.as_str(), "EPERM")));
    });
}

#[test]
fn under_dev_a_system_v_segment_is_small_and_the_calls_own() {
    on_main_hosts(|p| {
        let key = 0x7000_0000 | std::process::id() << 1 | u32::from(p.host.abi.is_some());
        let get = |key: u32, size: u64, flags| call(SYS_shmget, &format!("{key}, {size}, {flags} | 0o600"));
        let remove = |segment: &str| call(SYS_shmctl, &format!("{segment}, {IPC_RMID}, 0"));
        p.expect_unconfined(&[(&get(key, 56, IPC_CREAT), "ok")]);
        let cases = [
            (get(key, 56, 0), "ENOENT"),
            (call(SYS_shmat, &format!("{}, 0, 0", get(0, 56, 0))), "ok"),
            (get(0, 4096, 0), "EPERM"),
            (get(0, 1 << 32, 0), "EPERM"),
            (get(0, 56, SHM_HUGETLB), "EPERM"),
        ];
        p.expect(&["--dev"], &cases.each_ref().map(|(snippet, result)| (snippet.as_str(), *result)));
        p.expect_unconfined(&[(&remove(&get(key, 56, 0)), "ok")]);
    });
}

#[test]
fn the_setgid_bit_goes_to_a_writable_directory_and_to_nothing_else() {
    on_every_host(|p| {
        for name in ["out/a/file", "out/b/file", "out/c/file", "out/d/file", "in/file", "../home/private/file"] {
            p.write(name, "");
        }
        p.link("out/link", p.path("../home/private"));
        let by_descriptor = |name| format!("os.chmod(os.open('{name}', os.O_RDONLY), 0o2750)");
        let flags = ["--rw", "out", "--read", "in"];
        p.expect(
            &flags,
            &[
                ("os.chmod('out/a', 0o2750)", "ok"),
                (&by_descriptor("out/b"), "ok"),
                ("os.chmod('c', 0o2750, dir_fd=os.open('out', os.O_RDONLY))", "ok"),
                ("os.chmod('out/d', 0o2750, follow_symlinks=False)", "ok"),
            ],
        );
        assert_eq!(["out/a", "out/b", "out/c", "out/d"].map(|name| p.mode(name)), [0o2750; 4]);
        p.expect_denied(
            &flags,
            &[
                ("os.chmod('out/a/file', 0o2750)", "EPERM"),
                (&by_descriptor("out/a/file"), "EPERM"),
                ("os.chmod('out/a', 0o6750)", "EPERM"),
                ("os.chmod('in', 0o2750)", "EROFS"),
                (&by_descriptor("in"), "EROFS"),
                ("os.chmod('out/link', 0o2750)", "ENOENT"),
            ],
        );
    });
}
