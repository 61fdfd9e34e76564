//! Read locks on single bytes of a directory, by which supervisors tell each other what they are doing there.
//!
//! Such a lock needs no shared state, belongs to one open descriptor, and vanishes with its holder. A directory has
//! no bytes to protect, so each offset can stand for whatever its users agree on. The ranges are listed here so that
//! no two users share one.

use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, fcntl};

/// The length of each range.
pub const RANGE_LENGTH: i64 = 1 << 60;
/// The start of the range for commands that are being recorded in the store of which this is the directory.
pub const RECORDING: i64 = 0;
/// The start of the range for calls that may write in the directory.
pub const WRITING: i64 = RANGE_LENGTH;
/// The start of the range for calls that are mounting beneath the directory.
pub const MOUNTING: i64 = 2 * RANGE_LENGTH;
/// The start of the range for those who rely on the directory's placeholders.
pub const PLACEHOLDERS: i64 = 3 * RANGE_LENGTH;

pub fn lock(directory: impl AsFd, offset: i64) -> nix::Result<()> {
    fcntl(directory, FcntlArg::F_OFD_SETLK(&range(libc::F_RDLCK, offset, 1)))?;
    Ok(())
}

/// Releases a lock now. Closing the descriptor does so only once no child that is being started has a copy of it.
pub fn unlock(directory: impl AsFd, offset: i64) {
    let _ = fcntl(directory, FcntlArg::F_OFD_SETLK(&range(libc::F_UNLCK, offset, 1)));
}

/// Whether anyone holds a lock in a range, other than through this descriptor. A failure to ask counts as yes.
pub fn is_locked(directory: impl AsFd, start: i64, length: i64) -> bool {
    // To the kernel, a length of 0 means all the rest.
    if length == 0 {
        return false;
    }
    let mut query = range(libc::F_WRLCK, start, length);
    fcntl(directory, FcntlArg::F_OFD_GETLK(&mut query)).is_err() || query.l_type != libc::F_UNLCK as i16
}

fn range(kind: i32, start: i64, length: i64) -> libc::flock {
    libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start: start, l_len: length, l_pid: 0 }
}
