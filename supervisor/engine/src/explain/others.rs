//! Denials that concern no file: children, connections and system calls.

use std::net::SocketAddr;
use std::path::Path;

use syscalls::Sysno;
use touba_mechanisms::SOCKETS_ABI;
use touba_policies::{Destination, Host, PROXY_PORT};
use touba_resolve::View;

use super::discreet;
use super::policy_entry::PolicyEntry;
use super::reporter::DeniedAttempt;
use crate::sys::NAMESPACE_FLAGS;
use crate::task::Task;

/// Runtimes try these, and go another way.
const OPTIONAL: [&str; 14] = [
    "clone3",
    "openat2",
    "io_uring_setup",
    "ioctl",
    "prctl",
    "prlimit64",
    "setrlimit",
    "sched_setaffinity",
    "mbind",
    "set_mempolicy",
    "fchmodat2",
    "statmount",
    "listmount",
    "cachestat",
];
const DNS_PORT: u16 = 53;

/// Explains a call that seccomp fails with `errno`, unless programs do well without it.
pub(super) fn refused_call(
    landlock_abi: u32,
    task: Task,
    call: i64,
    arguments: [u64; 6],
    errno: i32,
) -> Option<DeniedAttempt> {
    let name = name_of(call);
    let denied = |attempt: &str, remedy| Some(DeniedAttempt::new(attempt, remedy));
    let [first, second, ..] = arguments.map(|argument| argument as i32);
    match name.as_str() {
        name if OPTIONAL.contains(&name) => None,
        "clone" if first & NAMESPACE_FLAGS != 0 => denied("make a namespace", Err("no policy allows that".into())),
        "clone" | "fork" | "vfork" => denied("start a child process", Ok(PolicyEntry::Process)),
        // Programs ask for devices and for the audit log, and most go on without.
        "socket" if first == libc::AF_NETLINK => {
            let reason = Err("no policy allows any but the one that lists interfaces".into());
            Some(
                DeniedAttempt::new(format!("make a netlink socket of the protocol {}", arguments[2] as i32), reason)
                    .routine(),
            )
        }
        // The C library asks a daemon for names.
        "socket" if first == libc::AF_UNIX && is_for_name_lookup(task, second) => None,
        "socket" | "socketpair" if first == libc::AF_UNIX => {
            let mut reason = needs_a_newer_kernel(landlock_abi);
            let is_connected = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET].contains(&(second & 0xf));
            if is_connected {
                reason += ". It also keeps Touba from making the connections itself";
            }
            denied(if is_connected { "make a Unix socket" } else { "make a Unix datagram socket" }, Err(reason))
        }
        _ => {
            let how = if errno == libc::ENOSYS { "it" } else { "it, or not with these arguments" };
            denied(&format!("the system call {name}"), Err(format!("no policy allows {how}")))
        }
    }
}

/// Explains a call that only `--dev` allows.
pub(super) fn call_of_dev(call: i64) -> DeniedAttempt {
    let denied = DeniedAttempt::new(format!("the system call {}", name_of(call)), Ok(PolicyEntry::Dev));
    if [libc::SYS_ptrace, libc::SYS_shmget].contains(&call) { denied } else { denied.routine() }
}

fn name_of(call: i64) -> String {
    Sysno::new(call as usize).map_or_else(|| format!("number {call}"), |call| call.name().into())
}

/// Why only a newer kernel could allow something about a Unix socket.
pub(super) fn needs_a_newer_kernel(landlock_abi: u32) -> String {
    format!("that needs Landlock ABI {SOCKETS_ABI} (Linux 7.1), and this host has {landlock_abi}")
}

/// Whether the call itself listens on a Unix socket of this name. In the host's network it is taken to, if it could
/// have made the file.
pub(super) fn serves_socket(view: &View, task: Task, path: &Path) -> bool {
    let table = std::fs::read(task.file("net/unix")).unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let mut bound = table.lines().filter_map(|line| line.split_whitespace().nth(7));
    let may_be_its_own = !view.policy.has_whole_network() || view.may_write(path);
    may_be_its_own && bound.any(|name| path.ends_with(name.trim_start_matches("./")))
}

/// Whether a Unix socket of this type is taken to be the C library's, for asking a daemon. Node makes the same type.
fn is_for_name_lookup(task: Task, socket_type: i32) -> bool {
    const AS_THE_C_LIBRARY: i32 = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    socket_type == AS_THE_C_LIBRARY && task.program().is_none_or(|program| program != "node")
}

/// Explains a connection that does not go to the proxy, if it will fail for that reason.
pub(super) fn connection(
    view: &View,
    is_redirected: bool,
    address: SocketAddr,
    is_served_inside: impl Fn() -> bool,
) -> Option<DeniedAttempt> {
    let (ip, port) = (address.ip(), address.port());
    let is_local = ip.is_loopback() || ip.is_unspecified();
    if view.policy.has_whole_network() || port == 0 {
        return None;
    }
    // The proxy then tells of all that it refuses, by its name.
    let is_listed_here = view.policy.hosts().iter().any(|it| it.is_loopback() && it.example_at(port).is_some());
    if is_redirected && if is_local { is_listed_here } else { port != DNS_PORT } {
        return None;
    }
    if is_local && (port == PROXY_PORT || is_served_inside()) {
        return None;
    }
    // Where the host has no such server either, the program is waiting for one of its own. A model is not told which.
    if is_local && (discreet::is_needed(view) || !is_served(Task(std::process::id() as i32), port)) {
        return None;
    }
    let host = if is_local { Host::Name("localhost".into()) } else { Host::Address(ip) };
    let destination = Destination { host, port };
    let around = "the program does not use the proxy in `https_proxy`. Make it do so, or grant the whole network";
    let (attempt, remedy) = if port == DNS_PORT && is_redirected {
        (format!("ask the name server {ip}"), Err("only the one in /etc/resolv.conf can be reached".into()))
    } else if port == DNS_PORT {
        ("look a name up".into(), Err(around.into()))
    } else if view.policy.hosts().iter().any(|listed| listed.matches(&destination)) {
        (format!("reach {destination} directly"), Err(around.into()))
    } else {
        (format!("reach {destination}"), Ok(PolicyEntry::Host(destination)))
    };
    Some(DeniedAttempt::new(attempt, remedy))
}

/// Whether a task's network has a socket on that port.
pub(super) fn is_served(task: Task, port: u16) -> bool {
    let tables = ["tcp", "tcp6", "udp", "udp6"].map(|name| std::fs::read_to_string(task.file(&format!("net/{name}"))));
    let mut locals =
        tables.iter().flatten().flat_map(|table| table.lines()).filter_map(|line| line.split_whitespace().nth(1));
    locals.any(|local| local.ends_with(&format!(":{port:04X}")))
}
