//! Reduces a runner's description of a failure to a class and a position. No text gets past this module.
//!
//! The description is a list of fields, each ended by a zero byte. The first holds class names, nearest base
//! first, with a space between them. Then come three for each frame, innermost first: path, line and column.
//!
//! A lone zero byte says that nothing failed: the runner has killed itself, which is quicker than its runtime's exit.

use std::ffi::CString;
use std::os::fd::OwnedFd;

use touba_protocol::{Class, Fault, Position, Status};

const MAX_BYTES: usize = 64 << 10;
const MAX_FRAMES: usize = 128;

pub fn read_from(pipe: &OwnedFd, status: Status, inventory: &[CString]) -> (Status, Option<Fault>) {
    let mut bytes = vec![0; MAX_BYTES];
    let length = nix::unistd::read(pipe, &mut bytes).unwrap_or(0);
    match &bytes[..length] {
        [0] if status == Status::Signalled(libc::SIGKILL) => (Status::Exited(0), None),
        description => (status, reduce(description, inventory)),
    }
}

fn reduce(description: &[u8], inventory: &[CString]) -> Option<Fault> {
    let fields: Vec<_> = description.split(|byte| *byte == 0).take(1 + 3 * MAX_FRAMES).collect();
    let class = fields.first()?.split(|byte| *byte == b' ').find_map(Class::from_name)?;
    let position = fields[1..].chunks_exact(3).find_map(|frame| {
        let file = inventory.iter().position(|path| path.as_bytes() == frame[0])?;
        Some(Position { file: file as u32, line: number(frame[1])?, column: number(frame[2])? })
    });
    Some(Fault { class, position })
}

fn number(field: &[u8]) -> Option<u32> {
    str::from_utf8(field).ok()?.parse().ok()
}
