//! Results go to stdout, and all else to stderr. Neither may panic when it is closed or full.

use std::io;
use std::io::Write;

use serde::Serialize;
use touba_base::{Refusal, text};

use crate::status;

/// Gives `status`, unless a success could not be delivered.
pub fn result(text: &str, status: u8) -> u8 {
    let mut stdout = io::stdout().lock();
    writeln!(stdout, "{text}")
        .and_then(|()| stdout.flush())
        .map_or_else(|error| undelivered(&error, status), |()| status)
}

/// A reader that has merely left needs no word.
pub fn undelivered(error: &io::Error, status: u8) -> u8 {
    if error.kind() != io::ErrorKind::BrokenPipe {
        note(&format!("cannot write the result: {}", text::cause(error)));
    }
    status.max(status::FAILED)
}

pub fn json(value: &impl Serialize, status: u8) -> u8 {
    result(&serde_json::to_string(value).expect("results have string keys"), status)
}

/// Paths and names come from users and handlers, so nothing in a message may steer the terminal.
pub fn note(message: &str) {
    let _ = writeln!(io::stderr(), "touba: {}", text::printable(message));
}

pub fn refusal(refusal: &Refusal) {
    hinted(&refusal.to_string(), &refusal.hint);
}

pub fn hinted(message: &str, hint: &str) {
    note(message);
    let _ = writeln!(io::stderr(), "  hint: {}", text::printable(hint));
}

/// JSON for a terminal. It stays JSON, and hides nothing: what cannot be seen or steers the display is escaped.
pub fn visible_json(json: &str) -> String {
    let mut visible = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\t' => visible.push(' '),
            '"' | '\'' | '\\' => visible.push(c),
            _ if c.escape_debug().len() == 1 => visible.push(c),
            _ => visible.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    visible
}
