//! What passes between the supervisor and the launcher, over one seqpacket socket pair.
//!
//! The order is fixed, and any other message is fatal:
//!
//! 1. The supervisor sends [`Command::Launch`] with the sealed [`Plan`] and the handler's descriptors.
//! 2. The launcher sends [`Report::Starting`] with its own pidfd, or [`Report::Refused`]. The supervisor answers the
//!    first with [`Command::Begin`], without which nothing runs.
//! 3. If the plan waits, the launcher sends [`Report::Waiting`] and the supervisor, some time later, [`Command::Go`].
//! 4. The supervisor may send [`Command::Signal`] and [`Command::Cancel`].
//! 5. The launcher sends [`Report::Finished`], or [`Report::Refused`] if the handler never began.
//!
//! A template is first reported as [`Report::Waiting`] itself. Then [`Command::Fork`] and steps 3 to 5 repeat, for as
//! long as the launcher stays.
//!
//! This crate is internal to Touba. Both programs must come from one release.

#[cfg(not(target_os = "linux"))]
compile_error!(
    "Touba confines with Linux's namespaces, Landlock and seccomp, and has no weaker mode for other systems"
);

pub mod channel;
mod class;
pub mod codec;
mod plan;
mod report;
pub mod seal;
mod sys;

pub use class::Class;
pub use plan::{Identity, Instruction, Limits, MountCheck, Plan, Rights, Rule, Waiter};
pub use report::{Command, Ending, Fault, Position, Refused, Report, Status, Step, Summary};
pub use sys::kernel_landlock_abi;

/// The oldest Landlock ABI that can keep the promises: below it, any readable file can be truncated.
pub const MIN_LANDLOCK_ABI: u32 = 3;

/// Names a ceiling on the Landlock ABI that Touba uses.
pub const MAX_ABI_VARIABLE: &str = "TOUBA_MAX_LANDLOCK_ABI";

/// The kernel's Landlock ABI under the ceiling of [`MAX_ABI_VARIABLE`], or `None` if that is not a number.
pub fn usable_landlock_abi() -> Option<u32> {
    let ceiling = match std::env::var_os(MAX_ABI_VARIABLE).filter(|value| !value.is_empty()) {
        Some(value) => value.to_str()?.parse().ok()?,
        None => u32::MAX,
    };
    Some(kernel_landlock_abi().min(ceiling))
}
