//! The caller's terminal, taken from a command so that a question can be put on it.
//!
//! Meanwhile none of the command's output is passed on, and none of the keys. The command has no descriptor of that
//! terminal, so it can neither see the question nor type.

use std::fs::File;
use std::io::{self, IsTerminal, Write, stderr, stdout};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::stat::fstat;
use nix::sys::termios::{InputFlags, LocalFlags, OutputFlags, SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, read, tcgetpgrp};
use touba_base::stderr::HeldNotes;

/// Each copy between the command and the caller's stdio shares this, and a question has it alone.
static TERMINAL: RwLock<()> = RwLock::new(());
/// The supervisor's end of the command's private terminal, if it has one.
static PRIVATE: Mutex<Option<OwnedFd>> = Mutex::new(None);

/// This ends any sequence that the command has left open, and takes back its colours, margins and character sets.
const RESET: &str = "\x18\x1b\\\x1b[!p\x1b[?7h\x1b[0m\x0f";
const ERASE_BELOW: &str = "\x1b[J";
const LOOK_MS: u8 = 100;

pub(crate) fn share() -> RwLockReadGuard<'static, ()> {
    TERMINAL.read().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn set_private_terminal(outer: Option<OwnedFd>) {
    *PRIVATE.lock().unwrap_or_else(PoisonError::into_inner) = outer;
}

/// Returns once no question has the terminal.
pub fn wait_for_the_terminal() {
    drop(share());
}

/// Rings the caller's terminal, which disturbs no screen.
pub fn ring() {
    if stderr().is_terminal() {
        let _ = stderr().write_all(b"\x07");
    }
}

/// Dropping this gives the terminal back.
pub struct Console {
    terminal: File,
    settings: Termios,
    _notes: HeldNotes,
    _alone: RwLockWriteGuard<'static, ()>,
}

impl Console {
    /// Gives `None` if there is no terminal to take, or if the command could still have a hand in what that shows: by
    /// having the whole screen, or by way of a program that its output goes to. `is_streamed` says whether any does.
    pub fn take(is_streamed: bool) -> Option<Self> {
        let terminal = File::options().read(true).write(true).open("/dev/tty").ok()?;
        let is_a_pipe = |file: BorrowedFd| {
            fstat(file).is_ok_and(|stat| [libc::S_IFIFO, libc::S_IFSOCK].contains(&(stat.st_mode & libc::S_IFMT)))
        };
        let is_piped = is_streamed && (is_a_pipe(stdout().as_fd()) || is_a_pipe(stderr().as_fd()));
        if is_piped || has_the_whole_screen() || tcgetpgrp(&terminal) != Ok(getpgrp()) {
            return None;
        }
        let alone = TERMINAL.write().unwrap_or_else(PoisonError::into_inner);
        let settings = tcgetattr(&terminal).ok()?;
        let mut for_a_line = settings.clone();
        for_a_line.local_flags |= LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ECHOE | LocalFlags::ISIG;
        for_a_line.input_flags |= InputFlags::ICRNL;
        for_a_line.output_flags |= OutputFlags::OPOST | OutputFlags::ONLCR;
        // This also drops what was typed before there was a question.
        tcsetattr(&terminal, SetArg::TCSAFLUSH, &for_a_line).ok()?;
        let mut console = Self { terminal, settings, _notes: HeldNotes::begin(), _alone: alone };
        console.say(&format!("{RESET}\n{ERASE_BELOW}")).ok()?;
        Some(console)
    }

    pub fn say(&mut self, text: &str) -> io::Result<()> {
        self.terminal.write_all(text.as_bytes())
    }

    /// Gives `None` at the end of the input, or once no answer is wanted any more.
    pub fn read_line(&mut self, is_wanted: impl Fn() -> bool) -> Option<String> {
        while poll(&mut [PollFd::new(self.terminal.as_fd(), PollFlags::POLLIN)], LOOK_MS).unwrap_or(0) == 0 {
            if !is_wanted() {
                return None;
            }
        }
        let mut line = [0; 4096];
        let length = read(&self.terminal, &mut line).ok().filter(|length| *length > 0)?;
        Some(String::from_utf8_lossy(&line[..length]).into_owned())
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        let _ = tcsetattr(&self.terminal, SetArg::TCSAFLUSH, &self.settings);
    }
}

fn has_the_whole_screen() -> bool {
    let private = PRIVATE.lock().unwrap_or_else(PoisonError::into_inner);
    private.as_ref().is_some_and(|outer| !crate::terminal::reads_lines(outer.as_fd()))
}
