//! The system calls that a handler may make, as data, for x86-64 and aarch64.
//!
//! Any call that is on no list answers ENOSYS, as on an older kernel, which programs know how to work around.
//! `docs/system-calls.md` says of each such call why it is left off.
//!
//! The reasons here count on mounts and namespaces. Where there are none, `without_namespaces` has the exceptions.

use libc::*;

use super::rule::Test::{Is, IsBelow, IsNot, IsNotNull, IsNull, Masked};
use super::rule::{Case, Choice, Test};
use super::{Abilities, UnixSockets};

/// The ids that the launcher and its first child have in the sandbox.
const LAUNCHERS_ID: u32 = 1;
const TEMPLATES_ID: u32 = 2;

/// Commands of `fcntl` that libc does not name.
const F_SET_RW_HINT: u32 = 1036;
const F_SETDELEG: u32 = 1040;

/// Calls that libc does not name on every architecture. From 424 on, all architectures share their numbers.
pub const SYS_FCHMODAT2: i64 = 452;
const SYS_MAP_SHADOW_STACK: i64 = 453;
const SYS_FUTEX_WAKE: i64 = 454;
const SYS_FUTEX_WAIT: i64 = 455;
const SYS_FUTEX_REQUEUE: i64 = 456;
#[cfg(target_arch = "aarch64")]
#[allow(non_upper_case_globals)]
mod unnamed {
    pub const SYS_renameat: i64 = 38;
    pub const SYS_sendfile: i64 = 71;
    pub const SYS_sync_file_range: i64 = 84;
    pub const SYS_getrlimit: i64 = 163;
    pub const SYS_setrlimit: i64 = 164;
    pub const SYS_fadvise64: i64 = 223;
}
#[cfg(target_arch = "aarch64")]
use unnamed::{SYS_fadvise64, SYS_getrlimit, SYS_renameat, SYS_sendfile, SYS_setrlimit, SYS_sync_file_range};

#[rustfmt::skip]
const ALWAYS: &[i64] = &[
    // Open descriptors.
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev, SYS_preadv2,
    SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_pipe2, SYS_splice, SYS_tee,
    SYS_copy_file_range, SYS_readahead, SYS_fsync, SYS_fdatasync, SYS_sync_file_range, SYS_syncfs, SYS_flock,
    SYS_ftruncate, SYS_fallocate, SYS_getdents64, SYS_sendfile, SYS_fadvise64,
    // Looking at paths. Mounts decide what there is to see.
    SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2, SYS_readlinkat,
    SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr,
    SYS_flistxattr, SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
    // Changing paths, which Landlock governs. The kernel drops set-id bits from the mode of a new directory.
    SYS_mkdirat, SYS_unlinkat, SYS_renameat, SYS_linkat, SYS_symlinkat, SYS_truncate, SYS_umask,
    // Changing metadata, which Landlock does not govern. Read-only mounts do.
    SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr,
    SYS_lremovexattr, SYS_fremovexattr,
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_mlock,
    SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier, SYS_pkey_alloc, SYS_pkey_free,
    SYS_pkey_mprotect, SYS_mseal, SYS_MAP_SHADOW_STACK, SYS_get_mempolicy,
    // Threads and waiting.
    SYS_futex, SYS_futex_waitv, SYS_set_robust_list, SYS_set_tid_address, SYS_rseq, SYS_sched_yield, SYS_ppoll,
    SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2, SYS_signalfd4,
    SYS_restart_syscall,
    // Newer spellings of what `futex` does.
    SYS_FUTEX_WAKE, SYS_FUTEX_WAIT, SYS_FUTEX_REQUEUE,
    // Signals. The pid namespace holds no target but the call's own processes and pid 1, which ignores them.
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend,
    SYS_rt_sigtimedwait, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_sigaltstack, SYS_kill, SYS_tkill,
    SYS_tgkill, SYS_pidfd_open, SYS_pidfd_send_signal,
    // Clocks and timers, to read and to wait on.
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_getitimer,
    SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_getoverrun, SYS_timer_delete,
    SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime, SYS_times,
    // A process's own life. Landlock decides what `execve` may start.
    SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_setsid, SYS_setpgid,
    // Questions about itself and the machine.
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_getsid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
    SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_capget, SYS_getrlimit, SYS_getrusage, SYS_getpriority,
    SYS_ioprio_get, SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_getattr,
    SYS_sched_get_priority_min, SYS_sched_get_priority_max, SYS_sched_rr_get_interval, SYS_getcpu, SYS_uname,
    SYS_sysinfo, SYS_getrandom,
    // Only one user and one group are mapped, so these change nothing. `posix_spawn` and `make` call them anyway.
    SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setfsuid, SYS_setfsgid,
    // A task can only give capabilities up, and only its own. It has none, but Chromium stops unless it may try.
    SYS_capset,
    // Sockets that exist. Which ones can be made is decided below.
    SYS_connect, SYS_listen, SYS_bind, SYS_accept, SYS_accept4, SYS_shutdown, SYS_getsockname, SYS_getpeername,
    SYS_getsockopt, SYS_sendto, SYS_recvfrom, SYS_sendmsg, SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg,
    // A program may confine itself further.
    SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
];

/// Older spellings of the calls above, which aarch64 never had.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ALWAYS_LEGACY: &[i64] = &[
    SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_getdents, SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename,
    SYS_link, SYS_symlink, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat, SYS_dup2, SYS_pipe, SYS_poll,
    SYS_select, SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_signalfd, SYS_inotify_init, SYS_pause, SYS_alarm,
    SYS_time, SYS_getpgrp, SYS_arch_prctl,
];
#[cfg(not(target_arch = "x86_64"))]
const ALWAYS_LEGACY: &[i64] = &[];

#[cfg(target_arch = "x86_64")]
pub(super) const FORKS: &[i64] = &[SYS_fork, SYS_vfork];
#[cfg(not(target_arch = "x86_64"))]
pub(super) const FORKS: &[i64] = &[];

pub(super) const NAMESPACES: c_int =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;

/// These answer EPERM, as they do for any unprivileged process.
#[rustfmt::skip]
const FORBIDDEN: &[i64] = &[
    // Other processes' memory and descriptors.
    SYS_process_madvise, SYS_pidfd_getfd, SYS_kcmp,
    // Namespaces and mounts.
    SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_open_tree, SYS_move_mount,
    SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_open_by_handle_at,
    // The caller's keys, which no namespace hides.
    SYS_keyctl, SYS_add_key, SYS_request_key,
    // The kernel and the machine.
    SYS_bpf, SYS_perf_event_open, SYS_syslog, SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load,
    SYS_reboot, SYS_swapon, SYS_swapoff, SYS_acct, SYS_settimeofday, SYS_clock_settime, SYS_sethostname,
    SYS_setdomainname, SYS_setgroups,
];

/// What gdb and LeakSanitizer need. Landlock lets a task trace only those of its own domain, which the launcher
/// is not in, and the kernel checks a call against this filter again after a tracer has changed it.
const READING_TASKS: &[i64] = &[SYS_process_vm_readv, SYS_process_vm_writev];

/// These use a System V segment. The IPC namespace holds only those that the call has made, under the rule below.
const USING_SEGMENTS: &[i64] = &[SYS_shmat, SYS_shmdt, SYS_shmctl];

/// The call that the C library's `rename` makes.
#[cfg(target_arch = "x86_64")]
pub const RENAME: i64 = SYS_rename;
#[cfg(not(target_arch = "x86_64"))]
pub const RENAME: i64 = SYS_renameat;

/// The calls that set a mode, each with the index of that argument.
pub const CHMODS: &[(i64, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (SYS_chmod, 1),
    (SYS_fchmod, 1),
    (SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
];

/// Calls that go to the broker with any arguments.
pub(super) fn brokered(abilities: Abilities) -> Vec<i64> {
    let mut calls = Vec::new();
    if abilities.unix_sockets == UnixSockets::Brokered || abilities.is_redirected {
        calls.extend([SYS_connect, SYS_listen]);
    }
    if abilities.brokers_renames {
        calls.push(RENAME);
    }
    calls
}

/// Calls that go to the broker with some arguments.
pub(super) fn brokered_cases(abilities: Abilities) -> Vec<Case> {
    let mut cases = if abilities.is_given_sockets { internet_sockets() } else { Vec::new() };
    if abilities.brokers_setgid {
        // The bit is harmless on a directory, which this filter cannot tell from a file.
        cases.extend(CHMODS.iter().map(|(call, mode)| (*call, vec![Masked(*mode, S_ISUID | S_ISGID, S_ISGID)])));
    }
    cases
}

/// Calls that are allowed with any arguments.
pub(super) fn allowed(abilities: Abilities) -> Vec<i64> {
    let mut calls = [ALWAYS, ALWAYS_LEGACY].concat();
    if abilities.children {
        calls.extend(FORKS);
    }
    if abilities.develops {
        calls.extend([READING_TASKS, USING_SEGMENTS].concat());
    }
    let brokered = brokered(abilities);
    calls.retain(|call| !brokered.contains(call));
    calls
}

/// Calls that answer EPERM with any arguments.
pub(super) fn forbidden(abilities: Abilities) -> Vec<i64> {
    let mut calls = FORBIDDEN.to_vec();
    if !abilities.children {
        calls.extend(FORKS);
    }
    if !abilities.develops {
        calls.extend([&[SYS_ptrace], READING_TASKS].concat());
    }
    calls
}

/// Calls that are allowed with some arguments, and answer EPERM with others.
pub(super) fn conditional(abilities: Abilities) -> Vec<Case> {
    [files(abilities), processes(abilities), sockets(abilities)].concat()
}

/// These commands of `fcntl` name a process to be signalled when a descriptor is ready: `F_SETOWN` and `F_SETOWN_EX`.
pub(super) const NAMING_AN_OWNER: [u32; 2] = [F_SETOWN as u32, 15];

fn files(abilities: Abilities) -> Vec<Case> {
    // A write grant is the host's own directory, where a set-id file would outlive the sandbox's `nosuid`.
    let plain_mode = |index| Masked(index, S_ISUID | S_ISGID, 0);
    // Without these flags the mode is not used, and may hold anything.
    let creates_nothing = |index| Masked(index, (O_CREAT | O_TMPFILE & !O_DIRECTORY) as u32, 0);
    let no_device = |index| [0, S_IFREG, S_IFIFO, S_IFSOCK].map(|kind| Masked(index, S_IFMT | S_ISUID | S_ISGID, kind));
    // A lease or a delegation on a readable file would stall every writer on the host, and a hint stays on its inode.
    let mut denied_commands = vec![F_SETLEASE as u32, F_SETDELEG, F_SET_RW_HINT];
    if abilities.reaches_its_template {
        // The signal could come during a later call.
        denied_commands.extend(NAMING_AN_OWNER);
    }

    let mut cases = vec![
        (SYS_openat, vec![creates_nothing(2)]),
        (SYS_openat, vec![plain_mode(3)]),
        // A whiteout is a device node, and anyone may make one.
        (SYS_renameat2, vec![Masked(4, RENAME_WHITEOUT, 0)]),
        (SYS_fcntl, denied_commands.into_iter().map(|command| IsNot(1, command)).collect()),
    ];
    cases.extend(CHMODS.iter().map(|(call, mode)| (*call, vec![plain_mode(*mode)])));
    cases.extend(no_device(2).map(|test| (SYS_mknodat, vec![test])));
    #[cfg(target_arch = "x86_64")]
    {
        cases.extend([creates_nothing(1), plain_mode(2)].map(|test| (SYS_open, vec![test])));
        cases.push((SYS_creat, vec![plain_mode(1)]));
        cases.extend(no_device(1).map(|test| (SYS_mknod, vec![test])));
    }
    cases
}

fn processes(abilities: Abilities) -> Vec<Case> {
    const IOPRIO_WHO_PROCESS: u32 = 1;
    let thread = if abilities.children { 0 } else { CLONE_THREAD };
    // The launcher's limit keeps a crash from handing the handler's memory to the host's core dump collector.
    let not_core = |index| IsNot(index, RLIMIT_CORE as _);
    // Limits, priorities and cores may be changed for any task of the call, which all other ids in its pid namespace
    // are. The launcher must not be starved, and a change to a template would outlast the call.
    let of_the_call = |index, mut tests: Vec<Test>| {
        tests.push(IsNot(index, LAUNCHERS_ID));
        if abilities.may_be_forked {
            tests.push(IsNot(index, TEMPLATES_ID));
        }
        tests
    };

    let mut cases = vec![
        (SYS_clone, vec![Masked(0, (NAMESPACES | thread) as u32, thread as u32)]),
        (SYS_prlimit64, vec![IsNull(2)]),
        // Any thread's id stands for its whole process here, and a library may have given the template threads.
        (SYS_prlimit64, vec![if abilities.may_be_forked { Is(0, 0) } else { IsNot(0, LAUNCHERS_ID) }, not_core(1)]),
        (SYS_setrlimit, vec![not_core(0)]),
        // The forms for a whole group or user would reach the template or the launcher.
        (SYS_setpriority, of_the_call(1, vec![Is(0, PRIO_PROCESS as _)])),
        (SYS_ioprio_set, of_the_call(1, vec![Is(0, IOPRIO_WHO_PROCESS)])),
        // Asking for the personality, or setting the ordinary one.
        (SYS_personality, vec![Is(0, u32::MAX)]),
        (SYS_personality, vec![Is(0, 0)]),
    ];
    for call in [SYS_sched_setaffinity, SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_setattr] {
        cases.push((call, of_the_call(0, Vec::new())));
    }
    if abilities.develops {
        // No signal ends a task that its tracer holds at its exit, so two could hold each other for good.
        const PTRACE_OLDSETOPTIONS: u32 = 21;
        let without_options = [PTRACE_SEIZE, PTRACE_SETOPTIONS, PTRACE_OLDSETOPTIONS].map(|request| IsNot(0, request));
        cases.push((SYS_ptrace, without_options.into()));
        cases.push((SYS_ptrace, vec![Masked(3, PTRACE_O_TRACEEXIT as u32, 0)]));
        // Debuggers and ThreadSanitizer turn off the random layout of the program that they start.
        cases.push((SYS_personality, vec![Is(0, ADDR_NO_RANDOMIZE as u32)]));
        // PostgreSQL keeps 56 bytes in a segment, as a lock. No limit counts a segment, but a namespace has at most 4,096.
        cases.push((SYS_shmget, vec![IsBelow(1, 4096), Masked(2, SHM_HUGETLB as u32, 0)]));
    }
    cases
}

/// Calls that report success, and do nothing.
///
/// Shells and servers set their core limit to 0, and stop if they cannot. It must stay 1, which gives no dump either.
pub(super) fn ignored() -> Vec<Case> {
    let core = |index| Is(index, RLIMIT_CORE as _);
    vec![
        (SYS_setrlimit, vec![core(0)]),
        // With no new limit it only asks, and nothing here could fill in the old limit.
        (SYS_prlimit64, vec![core(1), IsNotNull(2), IsNull(3)]),
    ]
}

pub(super) fn process_options(abilities: Abilities) -> Choice {
    const PR_GET_AUXV: c_int = 0x4155_5856;
    /// Vector lengths and pointer tags on aarch64.
    const PR_PROCESSOR: [c_int; 6] = [50, 51, 55, 56, 63, 64];
    #[rustfmt::skip]
    let options = [
        PR_SET_NAME, PR_GET_NAME, PR_SET_VMA, PR_SET_PDEATHSIG, PR_GET_PDEATHSIG, PR_SET_DUMPABLE, PR_GET_DUMPABLE,
        PR_SET_NO_NEW_PRIVS, PR_GET_NO_NEW_PRIVS, PR_GET_SECCOMP, PR_CAPBSET_READ, PR_SET_CHILD_SUBREAPER,
        PR_GET_CHILD_SUBREAPER, PR_SET_TIMERSLACK, PR_GET_TIMERSLACK, PR_SET_THP_DISABLE, PR_GET_THP_DISABLE,
        PR_GET_AUXV,
    ];
    let mut values: Vec<_> = options.iter().chain(&PR_PROCESSOR).map(|option| *option as u32).collect();
    if abilities.develops {
        // Under Yama, this is how LeakSanitizer lets its helper trace it. Landlock still decides who may.
        values.push(PR_SET_PTRACER as u32);
    }
    Choice { call: SYS_prctl, argument: 0, values, otherwise: EPERM }
}

/// The rest of the argument holds flags.
fn kind(kind: c_int) -> Test {
    Masked(1, 0xf, kind as u32)
}

fn family(family: c_int) -> Test {
    Is(0, family as u32)
}

/// The types and protocols of internet sockets: TCP and UDP only. The network namespace decides how far they reach.
pub const INTERNET_SOCKETS: [(c_int, c_int); 4] =
    [(SOCK_STREAM, 0), (SOCK_STREAM, IPPROTO_TCP), (SOCK_DGRAM, 0), (SOCK_DGRAM, IPPROTO_UDP)];

fn internet_sockets() -> Vec<Case> {
    let mut cases = Vec::new();
    for internet in [AF_INET, AF_INET6] {
        for (socket_kind, protocol) in INTERNET_SOCKETS {
            cases.push((SYS_socket, vec![family(internet), kind(socket_kind), Is(2, protocol as u32)]));
        }
    }
    cases
}

fn sockets(abilities: Abilities) -> Vec<Case> {
    let mut cases = if abilities.is_given_sockets { Vec::new() } else { internet_sockets() };
    // This is how programs list the interfaces and addresses of the call's own network. Changing one, or sending to
    // anybody but the kernel, needs a capability.
    for socket_kind in [SOCK_RAW, SOCK_DGRAM] {
        cases.push((SYS_socket, vec![family(AF_NETLINK), kind(socket_kind), Is(2, NETLINK_ROUTE as u32)]));
    }
    // Upper-layer protocols, such as kernel TLS, load modules and have a long record of flaws.
    cases.push((SYS_setsockopt, vec![IsNot(1, IPPROTO_TCP as u32)]));
    cases.push((SYS_setsockopt, vec![IsNot(2, TCP_ULP as u32)]));

    // A datagram socket can send to any address that is visible, even if it is one end of a pair. These two kinds send
    // only to the peer that they are connected to, for good.
    let connected_kinds = [SOCK_STREAM, SOCK_SEQPACKET].map(|connected| vec![family(AF_UNIX), kind(connected)]);
    let (calls, forms) = match abilities.unix_sockets {
        UnixSockets::GuardedByLandlock => (&[SYS_socket, SYS_socketpair][..], vec![vec![family(AF_UNIX)]]),
        UnixSockets::Brokered => (&[SYS_socket, SYS_socketpair][..], connected_kinds.into()),
        UnixSockets::PairsOnly => (&[SYS_socketpair][..], connected_kinds.into()),
    };
    for call in calls {
        cases.extend(forms.iter().map(|tests| (*call, tests.clone())));
    }
    cases
}

/// Any other request answers ENOTTY. That covers `TIOCSTI`, and the flags and versions of files.
pub(super) fn ioctls(abilities: Abilities) -> Choice {
    #[rustfmt::skip]
    let requests = [
        // Any descriptor.
        FIONREAD, FIONBIO, FIOASYNC, FIOCLEX, FIONCLEX,
        // The private terminal.
        TCGETS, TCSETS, TCSETSW, TCSETSF, TCGETS2, TCSETS2, TCSETSW2, TCSETSF2, TCFLSH, TCSBRK, TCXONC, TIOCGWINSZ,
        TIOCSWINSZ, TIOCGPGRP, TIOCSPGRP, TIOCGSID, TIOCOUTQ,
        // Making terminals, and choosing one to control. They need a private `devpts`, and without a capability no
        // terminal can be taken from another session.
        TIOCGPTN, TIOCSPTLCK, TIOCGPTPEER, TIOCPKT, TIOCSCTTY, TIOCNOTTY, TIOCGETD, TCSBRKP,
        // Names and numbers of network interfaces.
        SIOCGIFINDEX as _, SIOCGIFNAME as _,
    ];
    let mut values: Vec<_> = requests.map(|request| request as u32).into();
    if abilities.reads_interfaces {
        // This is how Java lists them. The answers are about the network in which the socket was made.
        let questions =
            [SIOCGIFCONF, SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFNETMASK, SIOCGIFBRDADDR, SIOCGIFHWADDR, SIOCGIFMTU];
        values.extend(questions.map(|request| request as u32));
    }
    Choice { call: SYS_ioctl, argument: 1, values, otherwise: ENOTTY }
}
