//! The plan: everything the launcher applies, already decided.

use std::ffi::CString;
use std::ops::BitOr;

use bincode::{Decode, Encode};

/// One confined run. Paths are absolute, hold no links, and name places inside the sandbox.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Plan {
    /// The launcher handles every right of exactly this ABI, or refuses.
    pub landlock_abi: u32,
    /// The launcher is started without bubblewrap. It is then a subreaper, and its scratch space is a plain directory.
    pub without_namespaces: bool,
    /// Landlock is to deny the handler every TCP `bind` and `connect` of its own, if it can.
    pub denies_tcp: bool,
    /// The inode of a network namespace that the launcher must not find itself in.
    pub foreign_network: Option<u64>,
    /// A port of the sandbox's own network, on which the launcher makes the listener of the supervisor's proxy.
    pub proxy_port: Option<u16>,
    /// The mounts that the launcher checks before anything runs.
    pub mounts: Vec<MountCheck>,
    /// All that Landlock lets the handler do with files.
    pub rules: Vec<Rule>,
    /// The seccomp program.
    pub filter: Vec<Instruction>,
    /// The program to run. Without one, the child confines itself and exits with 0.
    pub program: Option<CString>,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    pub directory: CString,
    /// The numbers of the descriptors that the supervisor sends for the handler. A template's runner gets each call's
    /// in this order.
    pub descriptors: Vec<i32>,
    /// The filter refers some system calls to a listener, which the child sends to the supervisor's broker.
    pub has_listener: bool,
    /// The handler's descriptor 0 is a private terminal, to be made its controlling one.
    pub terminal: bool,
    /// Where a function's runner finds the pipe on which to describe a failure.
    pub fault_descriptor: Option<i32>,
    /// The files that a position may point into.
    pub inventory: Vec<CString>,
    /// Links to make, as path and target, once the child is confined. What already exists is left alone.
    pub links: Vec<(CString, CString)>,
    /// If this is set, the handler stops once it has loaded, and goes on at [`crate::LauncherCommand::Go`] with a new
    /// deadline.
    pub waits: Option<Waiter>,
    pub timeout_ms: u64,
    pub limits: PlanLimits,
}

/// Who stops the handler's process.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum Waiter {
    /// A function's runner.
    Program,
    /// The launcher's child, just before it runs the program.
    Launcher,
    /// A runner that then forks a process for each call, which stops in its turn. It finds a socket in place of the
    /// fault pipe.
    Template,
    /// The launcher's child, as for `Launcher`. It then reads one more variable for the program from this descriptor:
    /// [`LATE_VARIABLE_BYTES`], padded with zeros. By then it is confined.
    LauncherForVariable(i32),
}

/// The room for a variable that is not known until a waiting handler gets its input.
pub const LATE_VARIABLE_BYTES: usize = 128;

/// Bounds on the whole call. Those that a cgroup or an rlimit enforces are not sampled.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct PlanLimits {
    pub sampled_memory_bytes: Option<u64>,
    pub sampled_tasks: Option<u64>,
    pub cpu_ms: Option<u64>,
    /// The value of `RLIMIT_NPROC`, which counts the launcher too.
    pub tasks: Option<u64>,
    pub file_bytes: Option<u64>,
    /// The tmpfs whose content counts as memory. Without namespaces, it is a directory to remove in the end.
    pub scratch: CString,
    /// The number of the host's cores, which decides how often to sample.
    pub cores: u32,
}

/// A file, whatever it is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
}

impl From<&libc::stat> for Identity {
    fn from(stat: &libc::stat) -> Self {
        Self { device: stat.st_dev, inode: stat.st_ino }
    }
}

/// What bubblewrap must have put at a path.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct MountCheck {
    pub path: CString,
    /// The host file that the supervisor checked; `None` for a file system made for this call.
    pub identity: Option<Identity>,
    pub read_only: bool,
}

/// A Landlock rule. On a directory it holds for everything beneath, across mounts too.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Rule {
    pub path: CString,
    pub rights: LandlockRights,
}

/// A set of rights, which the launcher spells out in Landlock's terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct LandlockRights(u8);

impl LandlockRights {
    pub const NONE: Self = Self(0);
    /// Open files for reading.
    pub const READ: Self = Self(1);
    /// List directories.
    pub const LIST: Self = Self(1 << 1);
    /// Write, truncate, create, remove and rename; never make a device node.
    pub const WRITE: Self = Self(1 << 2);
    pub const EXECUTE: Self = Self(1 << 3);
    /// Connect to a Unix socket that is served from outside.
    pub const CONNECT: Self = Self(1 << 4);
    /// Send a device those `ioctl` requests that seccomp allows.
    pub const CONTROL: Self = Self(1 << 5);

    /// Whether this set has every right of `other`.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Gives this set less the rights of `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Gives the union of the two sets. Unlike `|`, it works in a constant.
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOr for LandlockRights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.with(other)
    }
}

/// A classic BPF instruction, laid out as the kernel's `sock_filter`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Instruction {
    pub code: u16,
    pub jump_true: u8,
    pub jump_false: u8,
    pub operand: u32,
}
