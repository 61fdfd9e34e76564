//! What passes between the supervisor and the launcher, the program that confines a handler from inside its sandbox.
//!
//! # Main types
//!
//! - [`Plan`] is all that the launcher applies. It travels in a memfd that nobody can change: see [`seal`].
//! - [`LauncherCommand`] goes to the launcher, and [`LauncherReport`] comes back. Neither has room for text.
//! - [`Descriptors`] are the open files that come with a message. Each has a [`DescriptorName`].
//! - [`channel`] sends and receives these over a seqpacket socket pair.
//! - [`refusal`] and [`fault`] make the two reports of a failure. [`family`] is how both programs find a call's processes
//!   where no pid namespace holds them.
//!
//! # One call
//!
//! The order is fixed, and any other message or descriptor is fatal:
//!
//! 1. The supervisor sends [`LauncherCommand::Launch`] with the sealed plan and the handler's descriptors.
//! 2. The launcher sends [`LauncherReport::Starting`] with its own pidfd, or [`LauncherReport::Refused`]. The
//!    supervisor answers the first with [`LauncherCommand::Begin`], without which nothing runs.
//! 3. If the plan waits, the launcher sends [`LauncherReport::Waiting`], and the supervisor, some time later,
//!    [`LauncherCommand::Go`].
//! 4. The supervisor may send [`LauncherCommand::Signal`] and [`LauncherCommand::Cancel`].
//! 5. The launcher sends [`LauncherReport::Finished`], or [`LauncherReport::Refused`] if the handler never began.
//!
//! A template, which forks a process for each call, is first reported as waiting itself. Then
//! [`LauncherCommand::Fork`] and steps 3 to 5 repeat, for as long as the launcher stays.
//!
//! This crate is internal to Touba. Both programs must come from one release.

#[cfg(not(target_os = "linux"))]
compile_error!(
    "Touba confines with Linux's namespaces, Landlock and seccomp, and has no weaker mode for other systems"
);

mod abi;
pub mod channel;
mod class;
pub mod codec;
mod descriptors;
pub mod family;
pub mod fault;
mod messages;
mod plan;
pub mod refusal;
pub mod seal;
mod sys;

pub use abi::{MAX_ABI_VARIABLE, MIN_LANDLOCK_ABI, usable_landlock_abi};
pub use class::Class;
pub use descriptors::{DescriptorName, Descriptors, WrongDescriptors};
pub use messages::{
    Ending, Fault, FaultPosition, LauncherCommand, LauncherReport, ProcessStatus, Refused, Step, Summary,
};
pub use plan::{
    Identity, Instruction, LATE_VARIABLE_BYTES, LandlockRights, MountCheck, Plan, PlanLimits, Rule, Waiter,
};
pub use sys::kernel_landlock_abi;
