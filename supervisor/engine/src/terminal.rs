//! A private terminal, for a command that a person runs at their own.

use std::io::{self, IsTerminal, stdin, stdout};
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::openpty;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};

use crate::sys;

/// A private terminal. While this lives, the caller's terminal passes every key on, and the private one interprets it.
pub(crate) struct Terminal {
    /// The supervisor's end.
    pub outer: OwnedFd,
    /// The settings of the caller's terminal, to be put back.
    settings: Termios,
}

impl Terminal {
    /// Whether a command gets a terminal. Only a foreground job that has the caller's for both input and output may
    /// take that over.
    pub fn is_wanted() -> bool {
        stdin().is_terminal() && stdout().is_terminal() && tcgetpgrp(stdin()) == Ok(getpgrp())
    }

    /// Opens a terminal like the caller's, and also gives the handler's end.
    pub fn open() -> io::Result<(Self, OwnedFd)> {
        let settings = tcgetattr(stdin())?;
        let pair = openpty(None, &settings)?;
        for end in [&pair.master, &pair.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        let mut raw = settings.clone();
        cfmakeraw(&mut raw);
        tcsetattr(stdin(), SetArg::TCSADRAIN, &raw)?;
        let terminal = Self { outer: pair.master, settings };
        terminal.follow_size();
        Ok((terminal, pair.slave))
    }

    /// Gives the private terminal the size that the caller's has now.
    pub fn follow_size(&self) {
        sys::copy_window_size(stdin().as_fd(), self.outer.as_fd());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // Flushing drops what the terminal answered to the handler's queries, which the shell would read as typed.
        let _ = tcsetattr(stdin(), SetArg::TCSAFLUSH, &self.settings);
    }
}
