//! The descriptors that a handler starts with, and how they get their numbers.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::fcntl::OFlag;
use nix::unistd::pipe2;
use touba_protocol::{DescriptorName, Descriptors, Plan, WrongDescriptors};

use crate::sys;

/// A handler's descriptors, each with the number that it is to have, in the plan's order.
pub struct HandlerDescriptors(Vec<(RawFd, OwnedFd)>);

impl HandlerDescriptors {
    /// Takes the rest of a message's descriptors, which must be exactly those that the plan lists.
    pub fn from_message(plan: &Plan, mut received: Descriptors) -> Result<Self, WrongDescriptors> {
        let mut numbered = Vec::new();
        for &number in &plan.descriptors {
            numbered.push((number, received.take(DescriptorName::Handler(number))?));
        }
        received.finish()?;
        Ok(Self(numbered))
    }

    /// Adds the descriptor on which a function's runner speaks to the launcher. Any other handler gets none.
    pub fn add_fault_descriptor(&mut self, plan: &Plan, file: OwnedFd) {
        if let Some(number) = plan.fault_descriptor {
            self.0.push((number, file));
        }
    }

    pub fn get(&self, wanted: RawFd) -> Option<BorrowedFd<'_>> {
        self.0.iter().find(|(number, _)| *number == wanted).map(|(_, file)| file.as_fd())
    }

    /// Gives the handler's private terminal, if it has one.
    pub fn terminal(&self, plan: &Plan) -> Option<BorrowedFd<'_>> {
        if plan.terminal { self.get(libc::STDIN_FILENO) } else { None }
    }

    /// Lists the descriptors for sending on.
    pub fn named(&self) -> Vec<(DescriptorName, BorrowedFd<'_>)> {
        self.0.iter().map(|(number, file)| (DescriptorName::Handler(*number), file.as_fd())).collect()
    }

    /// Gives each descriptor its number, and has every other close on exec. For the forked child only.
    pub fn place(&mut self, plan: &Plan) -> nix::Result<()> {
        for (_, file) in &mut self.0 {
            move_aside(plan, file)?;
        }
        sys::close_all_on_exec()?;
        for (number, file) in &self.0 {
            sys::duplicate_to(file.as_fd(), *number)?;
        }
        Ok(())
    }
}

/// Renumbers a descriptor if placing the handler's would overwrite it. It stays low, as the limit on open files may be.
pub fn move_aside(plan: &Plan, file: &mut OwnedFd) -> nix::Result<()> {
    let is_reserved = |number: RawFd| plan.descriptors.contains(&number) || plan.fault_descriptor == Some(number);
    while is_reserved(file.as_raw_fd()) {
        *file = sys::duplicate_from(file.as_fd(), file.as_raw_fd() + 1)?;
    }
    Ok(())
}

/// Makes a pipe that never blocks and closes on exec. Gives its reader, then its writer.
pub fn pipe() -> nix::Result<(OwnedFd, OwnedFd)> {
    pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)
}
