//! Results go to stdout, and all else to stderr. Neither may panic when it is closed or full.

use std::io::{self, Write};

use serde::Serialize;
use touba_policies::{Refusal, text};

use crate::status;

/// Gives `status`, unless a success could not be delivered.
pub fn result(text: &str, status: u8) -> u8 {
    let mut stdout = io::stdout().lock();
    match writeln!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Ok(()) => status,
        Err(error) => {
            if error.kind() != io::ErrorKind::BrokenPipe {
                note(&format!("cannot write the result: {}", text::cause(&error)));
            }
            status.max(status::FAILED)
        }
    }
}

pub fn json(value: &impl Serialize, status: u8) -> u8 {
    result(&serde_json::to_string(value).expect("results have string keys"), status)
}

/// Paths and names come from users and handlers, so nothing in a message may steer the terminal.
pub fn note(message: &str) {
    let _ = writeln!(io::stderr(), "touba: {}", text::printable(message));
}

pub fn refusal(refusal: &Refusal) {
    note(&refusal.to_string());
    let _ = writeln!(io::stderr(), "  hint: {}", text::printable(&refusal.hint));
}
