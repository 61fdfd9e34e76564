//! A private terminal, for a command that a person runs at their own.

use std::io::{self, IsTerminal, stdin, stdout};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::openpty;
use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::sys::termios::{LocalFlags, SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};

use crate::{console, sys};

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
        console::set_private_terminal(pair.master.try_clone().ok());
        let terminal = Self { outer: pair.master, settings };
        terminal.follow_size();
        Ok((terminal, pair.slave))
    }

    pub fn suspender(&self) -> Suspender {
        Suspender { settings: self.settings.clone().into() }
    }

    /// Gives the private terminal the size that the caller's has now.
    pub fn follow_size(&self) {
        sys::copy_window_size(stdin().as_fd(), self.outer.as_fd());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        console::set_private_terminal(None);
        let _after_any_question = console::share();
        // Flushing drops what the terminal answered to the handler's queries, which the shell would read as typed.
        let _ = tcsetattr(stdin(), SetArg::TCSAFLUSH, &self.settings);
    }
}

/// Makes Ctrl-Z work for a full-screen program.
///
/// Such a program reads the key itself, puts its terminal back, stops itself and waits to be continued. No shell in the
/// sandbox would continue it. So the supervisor stops in its place, and continues it after the user's `fg`.
pub(crate) struct Suspender {
    /// The settings of the caller's terminal.
    settings: libc::termios,
}

impl Suspender {
    /// Ctrl-Z as a byte, and in the two protocols by which a terminal can report keys in full.
    const KEYS: [&[u8]; 3] = [b"\x1a", b"\x1b[122;5u", b"\x1b[27;5;122~"];
    /// How often the private terminal is looked at after the key, and how many milliseconds apart.
    const LOOKS: usize = 10;
    const PAUSE_MS: u8 = 100;

    /// Gives the process group that is about to read a Ctrl-Z among these keys, if one is.
    pub fn asked_by(&self, outer: BorrowedFd, keys: &[u8]) -> Option<Pid> {
        if !Self::KEYS.iter().any(|key| keys.starts_with(key)) || reads_lines(outer) {
            return None;
        }
        tcgetpgrp(outer).ok().filter(|job| job.as_raw() > 1)
    }

    /// Stops the supervisor if the job puts its terminal back, and returns once both go on. To many programs the key
    /// means something else, and an inner shell takes the terminal over by itself.
    pub fn follow(&self, outer: BorrowedFd, job: Pid) {
        let stdin = stdin();
        let mut was_put_back = false;
        for _ in 0..Self::LOOKS {
            let has_typed = poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], Self::PAUSE_MS) != Ok(0);
            if has_typed || tcgetpgrp(outer) != Ok(job) {
                return;
            }
            // The pause between two looks lets the program's last words through.
            if was_put_back && reads_lines(outer) {
                return self.suspend(outer, job);
            }
            was_put_back = reads_lines(outer);
        }
    }

    fn suspend(&self, outer: BorrowedFd, job: Pid) {
        let Ok(raw) = tcgetattr(stdin()) else { return };
        let _ = tcsetattr(stdin(), SetArg::TCSAFLUSH, &self.settings.into());
        // The whole job must stop, and this thread must not go on before it has. To be continued takes back its signal.
        let stop = SigSet::from(Signal::SIGTSTP);
        let _ = stop.thread_block();
        let _ = raise(Signal::SIGTSTP);
        let _ = killpg(getpgrp(), Signal::SIGTSTP);
        let _ = stop.thread_unblock();
        // The command may have ended meanwhile, and the caller's terminal must then stay as it is.
        if tcgetpgrp(outer) == Ok(job) {
            let _ = tcsetattr(stdin(), SetArg::TCSADRAIN, &raw);
            sys::copy_window_size(stdin().as_fd(), outer);
            let _ = killpg(job, Signal::SIGCONT);
        }
    }
}

pub(crate) fn reads_lines(terminal: BorrowedFd) -> bool {
    tcgetattr(terminal).is_ok_and(|settings| settings.local_flags.contains(LocalFlags::ICANON))
}
