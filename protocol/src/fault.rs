//! Reduces a runner's description of a failure to a class and a position. No text gets past this module.
//!
//! The description is a list of fields, each ended by a zero byte. The first holds class names, nearest base
//! first, with a space between them. Then come three for each frame, innermost first: path, line and column.
//!
//! A lone zero byte says that nothing failed: the runner has killed itself, which is quicker than its runtime's exit.

use std::ffi::CString;
use std::os::fd::OwnedFd;

use crate::{Class, Fault, FaultPosition, ProcessStatus};

const MAX_BYTES: usize = 64 << 10;
const MAX_FRAMES: usize = 128;

/// Reads what a runner has described. Gives the status to report in place of `status`, and the fault if there is one.
pub fn read_from(pipe: &OwnedFd, status: ProcessStatus, inventory: &[CString]) -> (ProcessStatus, Option<Fault>) {
    let mut bytes = vec![0; MAX_BYTES];
    let length = nix::unistd::read(pipe, &mut bytes).unwrap_or(0);
    match &bytes[..length] {
        [0] if status == ProcessStatus::Signalled(libc::SIGKILL) => (ProcessStatus::Exited(0), None),
        description => (status, reduce(description, inventory)),
    }
}

/// Gives the first class that is on the list, and the innermost frame that lies in the inventory.
fn reduce(description: &[u8], inventory: &[CString]) -> Option<Fault> {
    let fields: Vec<_> = description.split(|byte| *byte == 0).take(1 + 3 * MAX_FRAMES).collect();
    let (class_names, frames) = fields.split_first()?;
    let class = class_names.split(|byte| *byte == b' ').find_map(Class::from_name)?;
    let (frames, _incomplete) = frames.as_chunks();
    let position = frames.iter().find_map(|[path, line, column]| {
        let file = inventory.iter().position(|known| known.as_bytes() == *path)?;
        Some(FaultPosition { file: file as u32, line: number(line)?, column: number(column)? })
    });
    Some(Fault { class, position })
}

fn number(field: &[u8]) -> Option<u32> {
    str::from_utf8(field).ok()?.parse().ok()
}
