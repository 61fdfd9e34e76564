//! The exceptions to the lists in `syscalls`, for a handler that shares the host's mounts, processes and network.
//!
//! A call meets these first. The broker may let a referred call continue, which then meets no other list. So a case
//! refers only what those lists would allow, or what the broker never continues.

use libc::*;

use self::Verdict::{Fail, Ignore, Refer};
use super::Abilities;
use super::rule::Test::{Is, IsNot, Masked};
use super::rule::{Case, Test};
use super::syscalls::CHMODS;

/// What the broker does beyond that which it does for every such handler.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WithoutNamespaces {
    /// Whether it sends each signal, because Landlock is too old to keep those among the call's processes.
    pub brokers_signals: bool,
    /// Whether it makes, binds and connects each socket, because the host's network is not granted.
    pub makes_sockets: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Verdict {
    Refer,
    Fail(i32),
    /// The call reports success, and does nothing.
    Ignore,
}

#[derive(Default)]
struct Exceptions(Vec<(Case, Verdict)>);

/// Lists the cases. The first that holds for a call decides it.
pub(super) fn exceptions(abilities: Abilities) -> Vec<(Case, Verdict)> {
    let Some(WithoutNamespaces { brokers_signals, makes_sockets }) = abilities.without_namespaces else {
        return Vec::new();
    };
    let mut all = Exceptions::default();
    all.opening(abilities);
    all.metadata();
    all.processes();
    if brokers_signals {
        all.signals();
    }
    if makes_sockets {
        all.sockets(abilities);
    }
    all.0
}

impl Exceptions {
    fn case(&mut self, call: i64, tests: &[Test], verdict: Verdict) {
        self.0.push(((call, tests.into()), verdict));
    }

    fn always(&mut self, calls: &[i64], verdict: Verdict) {
        for call in calls {
            self.case(*call, &[], verdict);
        }
    }

    /// Landlock decides what may be opened. The broker only supplies what a mount would have, such as `/proc/self`.
    fn opening(&mut self, abilities: Abilities) {
        let from_here = |index| Is(index, AT_FDCWD as u32);
        // Each has the index of its flags, which its mode follows.
        let opens = [
            (SYS_openat, 2, vec![from_here(0)]),
            #[cfg(target_arch = "x86_64")]
            (SYS_open, 1, Vec::new()),
        ];
        for (call, flags, tests) in opens {
            // This mode asks for neither reading nor writing, so Landlock would allow it on any file or terminal.
            self.case(call, &[Masked(flags, O_ACCMODE as u32, O_ACCMODE as u32)], Fail(EACCES));
            let reads = Masked(flags, (O_WRONLY | O_PATH) as u32, 0);
            let creates_nothing = Masked(flags, (O_CREAT | O_TMPFILE & !O_DIRECTORY) as u32, 0);
            for is_plain in [creates_nothing, Masked(flags + 1, S_ISUID | S_ISGID, 0)] {
                self.case(call, &[&tests[..], &[reads, is_plain]].concat(), Refer);
            }
        }
        // A program that has seen a file with these does not expect to find it missing.
        for call in [SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_faccessat2] {
            self.case(call, &[from_here(0)], Refer);
        }
        #[cfg(target_arch = "x86_64")]
        self.always(&[SYS_stat, SYS_lstat, SYS_access], Refer);
        if abilities.children {
            // The C library makes a named semaphore in `/dev/shm` with these.
            self.case(SYS_linkat, &[from_here(0), from_here(2), Is(4, 0)], Refer);
            self.case(SYS_unlinkat, &[from_here(0), Is(2, 0)], Refer);
            #[cfg(target_arch = "x86_64")]
            self.always(&[SYS_link, SYS_unlink], Refer);
        }
    }

    /// Landlock governs none of these.
    fn metadata(&mut self) {
        for (call, mode) in CHMODS {
            self.case(*call, &[Masked(*mode, S_ISUID, 0)], Refer);
        }
        self.always(&[SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_inotify_init1, SYS_inotify_add_watch], Refer);
        #[cfg(target_arch = "x86_64")]
        self.always(&[SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat, SYS_inotify_init], Refer);
        // Attributes hold data. Many file systems have none, so programs know this answer.
        #[rustfmt::skip]
        self.always(&[
            SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_setxattr,
            SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
        ], Fail(EOPNOTSUPP));
    }

    fn processes(&mut self) {
        const IOPRIO_WHO_PROCESS: u32 = 1;
        // The broker refuses these once the launcher has begun to kill the groups that there are.
        self.always(&[SYS_setsid, SYS_setpgid], Refer);
        // An id of 0 is the caller. Any other could be a host's process.
        self.case(SYS_prlimit64, &[IsNot(0, 0)], Fail(EPERM));
        self.case(SYS_setpriority, &[Is(0, PRIO_PROCESS as _), IsNot(1, 0)], Refer);
        self.case(SYS_ioprio_set, &[Is(0, IOPRIO_WHO_PROCESS), IsNot(1, 0)], Refer);
        for call in [SYS_sched_setaffinity, SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_setattr] {
            self.case(call, &[IsNot(0, 0)], Refer);
        }
        // This would hide a process from the broker.
        self.case(SYS_prctl, &[Is(0, PR_SET_DUMPABLE as u32)], Ignore);
        // System V's segments are the whole host's, and outlive their maker.
        self.always(&[SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl], Fail(ENOSYS));
    }

    fn signals(&mut self) {
        // With 0 it goes to the caller's own group, which no host's process can be in.
        self.case(SYS_kill, &[IsNot(0, 0)], Refer);
        self.always(&[SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo], Refer);
        self.always(&[SYS_pidfd_send_signal], Fail(ENOSYS));
        for command in super::syscalls::NAMING_AN_OWNER {
            self.case(SYS_fcntl, &[Is(1, command)], Fail(EPERM));
        }
    }

    /// The handler gets only sockets that reach nothing without `connect` or `listen`.
    fn sockets(&mut self, abilities: Abilities) {
        let (family, kind) = (|family: c_int| Is(0, family as u32), |kind: c_int| Masked(1, 0xf, kind as u32));
        for internet in [AF_INET, AF_INET6] {
            for protocol in [0, IPPROTO_TCP] {
                self.case(SYS_socket, &[family(internet), kind(SOCK_STREAM), Is(2, protocol as u32)], Refer);
            }
        }
        for connected in [SOCK_STREAM, SOCK_SEQPACKET] {
            self.case(SYS_socket, &[family(AF_UNIX), kind(connected)], Refer);
        }
        let is_not_for_interfaces = if abilities.reads_interfaces { &[IsNot(0, AF_NETLINK as u32)][..] } else { &[] };
        self.case(SYS_socket, is_not_for_interfaces, Fail(EPERM));
        self.always(&[SYS_bind, SYS_listen, SYS_connect, SYS_getsockname], Refer);
        if !abilities.reads_interfaces {
            for question in [SIOCGIFINDEX, SIOCGIFNAME] {
                self.case(SYS_ioctl, &[Is(1, question as u32)], Fail(ENODEV));
            }
        }

        // With this flag, sending connects.
        for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
            self.case(call, &[Masked(flags, MSG_FASTOPEN as u32, MSG_FASTOPEN as u32)], Fail(EOPNOTSUPP));
        }
        // No option may put off a connection, or send its packets anywhere but over the loopback.
        let (level, option) = (|level: c_int| Is(1, level as u32), |option: c_int| Is(2, option as u32));
        self.case(SYS_setsockopt, &[level(IPPROTO_TCP), option(TCP_FASTOPEN_CONNECT)], Fail(EOPNOTSUPP));
        for device in [SO_BINDTODEVICE, SO_BINDTOIFINDEX] {
            self.case(SYS_setsockopt, &[level(SOL_SOCKET), option(device)], Fail(EPERM));
        }
        // The error would tell whether an address is one of the host's.
        for filter in [IP_MSFILTER, MCAST_MSFILTER] {
            for protocol in [IPPROTO_IP, IPPROTO_IPV6] {
                self.case(SYS_getsockopt, &[level(protocol), option(filter)], Fail(ENOPROTOOPT));
            }
        }
        // The broker gives an IPv6 socket only IPv4 addresses.
        self.case(SYS_setsockopt, &[level(IPPROTO_IPV6), option(IPV6_V6ONLY)], Ignore);
        for (protocol, harmless) in [
            (IPPROTO_IP, &[IP_TOS, IP_TTL, IP_RECVERR, IP_MTU_DISCOVER, IP_BIND_ADDRESS_NO_PORT][..]),
            (IPPROTO_IPV6, &[IPV6_TCLASS, IPV6_UNICAST_HOPS, IPV6_RECVERR, IPV6_MTU_DISCOVER]),
        ] {
            let mut tests = vec![level(protocol)];
            tests.extend(harmless.iter().map(|option| IsNot(2, *option as u32)));
            self.case(SYS_setsockopt, &tests, Fail(ENOPROTOOPT));
        }
    }
}
