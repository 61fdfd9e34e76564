//! Lets a call make terminals in the host's `/dev/pts`, and open those alone.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, fstat};

use crate::sys;
use crate::task::link_to;

/// The host has only so many for all its users.
const MAX_TERMINALS: usize = 128;

/// The inner end of each terminal that the call has made, by its number. Each is open with `O_PATH`. If the number goes
/// to a terminal of the host's, that is another file.
#[derive(Default)]
pub(super) struct Terminals(HashMap<u32, OwnedFd>);

impl Terminals {
    /// Gives `None` for a path that is left to Landlock.
    pub fn open(&mut self, path: &Path, flags: OFlag) -> nix::Result<Option<OwnedFd>> {
        let flags = flags & (OFlag::O_ACCMODE | OFlag::O_NONBLOCK) | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        if path == Path::new("/dev/ptmx") {
            self.0.retain(|_, inner| fstat(inner).is_ok_and(|stat| stat.st_nlink > 0));
            if self.0.len() == MAX_TERMINALS {
                return Err(Errno::ENOSPC);
            }
            let outer = open(path, flags, Mode::empty())?;
            let (number, inner) = sys::inner_terminal(outer.as_fd())?;
            self.0.insert(number, inner);
            return Ok(Some(outer));
        }
        let number = path.strip_prefix("/dev/pts").ok().and_then(|name| name.to_str()?.parse().ok());
        let Some(inner) = number.and_then(|number| self.0.get(&number)) else { return Ok(None) };
        open(&link_to(inner), flags, Mode::empty()).map(Some)
    }
}
