//! The seccomp program: which system calls a handler has.
//!
//! `syscalls` lists them as data, and `assemble` turns those lists into classic BPF. No library does that here. The
//! kernel took milliseconds to load seccompiler's program, which spends five instructions on each call. It also has
//! only one errno, and cannot refer a call to a listener.

mod assemble;
mod evaluate;
mod rule;
mod shorten;
mod syscalls;
mod without_namespaces;

pub(crate) use self::assemble::program;
pub use self::evaluate::{errno_of, is_referred};
pub use self::syscalls::{CHMODS, INTERNET_SOCKETS, RENAME, SYS_FCHMODAT2};
pub(crate) use self::without_namespaces::WithoutNamespaces;

/// What a handler may do beyond the calls that every handler has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Abilities {
    pub children: bool,
    /// Whether it may be a fork of a template that other calls share.
    pub may_be_forked: bool,
    /// Whether Landlock lets it signal that template.
    pub reaches_its_template: bool,
    /// Whether it may ask a socket for the addresses of its network. It must then hold none that was made outside.
    pub reads_interfaces: bool,
    /// Whether it may debug its own processes, and have the few bytes of System V memory that a database needs.
    pub develops: bool,
    pub unix_sockets: UnixSockets,
    /// If this is set, the calls that only a namespace makes harmless are denied or referred.
    pub without_namespaces: Option<WithoutNamespaces>,
    /// Whether `connect` and `listen` go to the broker, which leads connections to the proxy.
    pub is_redirected: bool,
    /// Whether each internet socket is made by the broker, in another network than the sandbox's own.
    pub is_given_sockets: bool,
    /// Whether a `chmod` that asks for the setgid bit goes to the broker, which gives that to a directory.
    pub brokers_setgid: bool,
    /// Whether each `rename` goes to the broker, which lets git keep the settings of its branches.
    pub brokers_renames: bool,
}

/// Which Unix sockets a handler may make. Any that is visible could be reached, unless something decides otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum UnixSockets {
    /// It may make any, since Landlock decides what they reach.
    GuardedByLandlock,
    /// It may make those that reach nothing without a `connect`. The program refers that call, and `listen`, to the
    /// supervisor's broker.
    Brokered,
    /// It may make only pairs that stay connected to each other.
    PairsOnly,
}

/// The system calls that the program refers to a listener, in place of answering them itself. By default, none.
#[derive(Default)]
pub struct Referrals {
    /// Whether it refers each fork.
    pub forks: bool,
    /// If this is set, it refers these calls and every call that it would deny. [`errno_of`] has the answers.
    pub observed: Option<Vec<i64>>,
}

impl Referrals {
    pub(crate) fn need_a_listener(&self) -> bool {
        self.forks || self.observed.is_some()
    }
}

#[cfg(test)]
mod tests;
