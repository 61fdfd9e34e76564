//! What may be done with a file or a tree.

bitflags::bitflags! {
    /// A set of rights to a path. Each is separate: writing grants no reading, and reading no running.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Rights: u8 {
        /// Open files for reading.
        const READ = 1;
        /// List directories.
        const LIST = 1 << 1;
        /// Write, truncate, create, remove and rename, but never make a device node.
        const WRITE = 1 << 2;
        const EXECUTE = 1 << 3;
        /// Connect to a Unix socket that is served from outside.
        const CONNECT = 1 << 4;
        /// Send requests to a device, as to a terminal for its size.
        const CONTROL = 1 << 5;
    }
}

impl Rights {
    /// What a grant for reading gives.
    pub const READABLE: Self = Self::READ.union(Self::LIST);
    /// What a program needs, since the kernel reads what it executes.
    pub const RUNNABLE: Self = Self::READABLE.union(Self::EXECUTE);
}
