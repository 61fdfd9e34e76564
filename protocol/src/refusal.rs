//! How the launcher says which step of confinement failed. After a refusal, the handler has not run.

use crate::{Refused, Step, WrongDescriptors};

/// The result of a step of confinement.
pub type Result<T> = std::result::Result<T, Refused>;

/// Turns an error into a refusal.
pub trait At<T> {
    /// Names the step at which the error happened.
    fn at(self, step: Step) -> Result<T>;
}

impl<T> At<T> for nix::Result<T> {
    fn at(self, step: Step) -> Result<T> {
        self.map_err(|errno| Refused { step, errno: errno as i32 })
    }
}

impl<T> At<T> for std::result::Result<T, WrongDescriptors> {
    fn at(self, step: Step) -> Result<T> {
        self.map_err(|WrongDescriptors| refused(step))
    }
}

/// Makes the refusal for a check that failed.
pub fn refused(step: Step) -> Refused {
    Refused { step, errno: 0 }
}

/// Refuses at `step` unless a condition holds.
pub fn require(holds: bool, step: Step) -> Result<()> {
    if holds { Ok(()) } else { Err(refused(step)) }
}
