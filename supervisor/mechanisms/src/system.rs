//! What every sandbox has of `/dev` and `/proc`, whatever its view.

use std::path::Path;

use touba_policies::Rights;

pub(crate) const DEVICES: [(&str, Rights); 5] = [
    ("/dev/null", Rights::READ.union(Rights::WRITE)),
    ("/dev/full", Rights::READ.union(Rights::WRITE)),
    ("/dev/zero", Rights::READ),
    // Writing to these would stir the host's entropy pool.
    ("/dev/random", Rights::READ),
    ("/dev/urandom", Rights::READ),
];

pub(crate) const DEVICE_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// Where bubblewrap's `--dev` goes, which is the only way to get a private `devpts`. It cannot be `/dev` itself, since
/// it makes `shm` a directory that the size of the scratch space would not bound.
pub(crate) const TERMINALS: &str = "/.touba/dev";
/// `--dev` binds this there too. It stands for the controlling terminal of whoever opens it, and a handler has a session
/// of its own.
pub(crate) const TTY: &str = "/dev/tty";

pub(crate) const TERMINAL_LINKS: [(&str, &str); 3] =
    [("/dev/pts", "/.touba/dev/pts"), ("/dev/ptmx", "/.touba/dev/pts/ptmx"), (TTY, "/.touba/dev/tty")];

/// Facts about the machine that runtimes size themselves by. A handler also reads its own directory in `/proc`.
const PUBLIC_PROC_FILES: [&str; 5] = ["/proc/cpuinfo", "/proc/loadavg", "/proc/meminfo", "/proc/stat", "/proc/uptime"];
/// These hold the kernel's command line and the names of the caller's keys.
const PRIVATE_PROC_FILES: [&str; 3] = ["/proc/cmdline", "/proc/bootconfig", "/proc/keys"];
/// These hold the layout of memory, and only root can read them.
const ROOTS_PROC_FILES: [&str; 7] = [
    "/proc/kpagecgroup",
    "/proc/kpagecount",
    "/proc/kpageflags",
    "/proc/pagetypeinfo",
    "/proc/slabinfo",
    "/proc/timer_list",
    "/proc/vmallocinfo",
];

/// The files of `/proc` that a handler without children may read.
pub(crate) fn public_proc_files() -> impl Iterator<Item = &'static Path> {
    PUBLIC_PROC_FILES.iter().map(Path::new).filter(|path| path.exists())
}

/// The files to cover for a handler with children. Those need their own directories in `/proc`, which only a rule on
/// all of it can give.
pub(crate) fn private_proc_files() -> impl Iterator<Item = &'static Path> {
    let roots: &[&str] = if nix::unistd::geteuid().is_root() { &ROOTS_PROC_FILES } else { &[] };
    PRIVATE_PROC_FILES.iter().chain(roots).map(Path::new).filter(|path| path.exists())
}
