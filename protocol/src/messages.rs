//! The messages. They are `Copy`, so none of them can hold text.

use bincode::{Decode, Encode};

use crate::class::Class;

/// A message from the supervisor to the launcher.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum LauncherCommand {
    /// Apply this plan. Carries `Plan`, a `Handler` for each number that the plan lists, and `BrokerSocket` if the plan
    /// has a listener.
    Launch,
    /// The supervisor holds the launcher's pidfd, so the handler may be started. Carries any number of `Held`.
    Begin,
    /// Have the template fork a handler. Carries a `Handler` for each number that the plan lists.
    Fork,
    /// Let the waiting handler go on.
    Go,
    /// Pass this signal to the handler's process group.
    Signal(i32),
    /// End the call as the deadline would.
    Cancel,
}

/// A message from the launcher to the supervisor.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum LauncherReport {
    /// The handler never ran.
    Refused(Refused),
    /// The launcher has the plan, and is in its namespaces. Carries `LauncherPidfd`, `ProxyListener` if the plan has a
    /// proxy, and perhaps `MountNamespace`.
    Starting,
    /// The handler has loaded and is stopped, and has no other process.
    Waiting,
    /// The launcher is the only process left in the sandbox, but for a stopped template.
    Finished(Summary),
}

/// Why the launcher did not run the handler.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Refused {
    pub step: Step,
    /// This is 0 when a check failed rather than a system call.
    pub errno: i32,
}

/// A step of confinement, any of which can fail.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum Step {
    Receive,
    PlanUnsealed,
    PlanTooLarge,
    PlanVersion,
    PlanMalformed,
    PlanTrailingBytes,
    /// The launcher could not find or end every process, holds a capability, or lacks the network that it should have.
    Isolation,
    /// The plan's mount with this index is not what the supervisor saw.
    Mount(u32),
    /// The plan's rule with this index cannot be applied.
    Rule(u32),
    Landlock,
    Fork,
    Descriptors,
    Directory,
    Limits,
    Seccomp,
    Execute,
}

/// How a call ended, and what it used.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Summary {
    pub ending: Ending,
    /// How the handler's first process ended.
    pub status: ProcessStatus,
    pub fault: Option<Fault>,
    pub cpu_ms: u64,
    pub peak_memory_bytes: u64,
}

/// What ended the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Ending {
    /// The handler's first process ended by itself.
    Handler,
    Deadline,
    Cancelled,
    Memory,
    Cpu,
    Tasks,
    /// The scratch space holds too much. Only the supervisor finds that, where the space has no size of its own.
    Scratch,
    /// The handler was to wait, but had children, woke up or was not wanted any more.
    Discarded,
}

/// How a process ended: with an exit code, or by a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ProcessStatus {
    Exited(i32),
    Signalled(i32),
}

/// An uncaught exception. The handler can forge this, so it is as small as it can be.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Fault {
    pub class: Class,
    pub position: Option<FaultPosition>,
}

/// Where in the user's own code an exception was raised.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct FaultPosition {
    /// An index into the plan's inventory.
    pub file: u32,
    pub line: u32,
    /// This counts from 1, and is 0 when the runtime does not know.
    pub column: u32,
}
