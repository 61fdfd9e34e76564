//! What Touba says to the person who runs it. Nothing here panics when stderr is closed or full.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};

use nix::sys::termios::{OutputFlags, tcgetattr};

use crate::text::printable;

static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

/// Prints a line. Paths and names come from users and handlers, so nothing in it may steer the terminal.
pub fn note(message: &str) {
    // The lock is kept while the line is written, so that none lands after a hold has begun.
    match &mut *HELD.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(held) => held.push(message.into()),
        None => print(message),
    }
}

/// While this lives, notes are kept back. A handler chooses some of their words, and a question is on the screen.
pub struct HeldNotes(());

impl HeldNotes {
    pub fn begin() -> Self {
        HELD.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default();
        Self(())
    }
}

impl Drop for HeldNotes {
    fn drop(&mut self) {
        let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
        for message in held.take().unwrap_or_default() {
            print(&message);
        }
    }
}

fn print(message: &str) {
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
