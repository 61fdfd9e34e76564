//! What Touba says to the person who runs it. Nothing here panics when stderr is closed or full.

use std::io::{self, IsTerminal, Write};

use nix::sys::termios::{OutputFlags, tcgetattr};

use crate::text::printable;

/// Prints a line. Paths and names come from users and handlers, so nothing in it may steer the terminal.
pub fn note(message: &str) {
    // While a command has a private terminal, the caller's is raw, and a line feed does not return the cursor.
    let is_raw = tcgetattr(io::stderr()).is_ok_and(|settings| !settings.output_flags.contains(OutputFlags::OPOST));
    let _ = writeln!(io::stderr(), "touba: {}{}", printable(message), if is_raw { "\r" } else { "" });
}

/// A line that tells of work in progress, if stderr is a terminal. Dropping this erases it.
#[derive(Default)]
pub struct StatusLine {
    is_shown: bool,
}

impl StatusLine {
    const ERASE: &str = "\r\x1b[K";

    pub fn show(&mut self, message: &str) {
        if io::stderr().is_terminal() {
            self.is_shown = true;
            // It is one write, or the line would flicker.
            let _ = io::stderr().write_all(format!("{}touba: {}", Self::ERASE, printable(message)).as_bytes());
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "{}", Self::ERASE);
        }
    }
}
