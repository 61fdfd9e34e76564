//! Results go to stdout, and all else to stderr. Neither may panic when it is closed or full.

use std::io;
use std::io::Write;

use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Value, json};
pub use touba_base::stderr::note;
use touba_base::{Problem, text};

use crate::status;

/// The value of `--output`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// A command's result, in both formats.
pub struct Printout {
    pub json: Value,
    pub text: String,
}

/// A mistake on the command line that clap cannot see, such as a flag's malformed JSON.
pub struct UsageError(pub String);

impl UsageError {
    /// Prints it, and returns the exit status.
    pub fn report(self) -> u8 {
        usage(&self.0)
    }
}

/// Prints a result on stdout. Returns `status`, unless a success could not be delivered.
pub fn result(text: &str, status: u8) -> u8 {
    let mut stdout = io::stdout().lock();
    match writeln!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Ok(()) => status,
        Err(error) => undelivered(&error, status),
    }
}

/// Prints a result as one line of JSON, as [`result`] does.
pub fn json(value: &impl Serialize, status: u8) -> u8 {
    result(&serde_json::to_string(value).expect("results have string keys"), status)
}

/// Prints a command's result or its problem, and returns the exit status.
pub fn conclude(format: Format, conclusion: Result<Printout, Problem>) -> u8 {
    match (conclusion, format) {
        (Ok(printout), Format::Json) => json(&printout.json, status::DONE),
        (Ok(printout), Format::Text) => result(&printout.text, status::DONE),
        (Err(problem), _) => failure(format, &problem),
    }
}

/// Prints the problem with which a command has failed, and returns the exit status.
pub fn failure(format: Format, cause: &Problem) -> u8 {
    match format {
        Format::Json => json(&json!({"ok": false, "error": cause}), status::FAILED),
        Format::Text => problem(cause, status::FAILED),
    }
}

/// Says why a result could not be written, and returns a status that is no success.
pub fn undelivered(error: &io::Error, status: u8) -> u8 {
    // A reader that has merely left needs no word.
    if error.kind() != io::ErrorKind::BrokenPipe {
        note(&format!("cannot write the result: {}", text::cause(error)));
    }
    status.max(status::FAILED)
}

/// Prints a [`note`] for each message.
pub fn notes(messages: impl IntoIterator<Item = impl ToString>) {
    for message in messages {
        note(&message.to_string());
    }
}

/// Says what is wrong with the command line, and returns the exit status.
pub fn usage(message: &str) -> u8 {
    note(message);
    status::USAGE
}

/// Prints a problem with its hint, and returns `status`.
pub fn problem(problem: &Problem, status: u8) -> u8 {
    hinted(&problem.to_string(), &problem.hint);
    status
}

/// Prints a [`note`], and under it what to do next.
pub fn hinted(message: &str, hint: &str) {
    note(message);
    let _ = writeln!(io::stderr(), "  hint: {}", text::printable(hint));
}

/// JSON for a terminal. It stays JSON, and hides nothing: what cannot be seen or steers the display is escaped.
pub fn visible_json(json: &str) -> String {
    // Many writers escape every letter beyond ASCII.
    let mut visible = String::with_capacity(json.len());
    for c in touba_base::json::respell_strings(json).chars() {
        match c {
            '\t' => visible.push(' '),
            '"' | '\'' | '\\' => visible.push(c),
            _ if is_plain_to_see(c) => visible.push(c),
            _ => visible.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    visible
}

/// Whether a character is shown as what it is. A mark that combines with a letter is, unless it has no shape.
fn is_plain_to_see(c: char) -> bool {
    let has_no_shape =
        matches!(c, '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}')
            || matches!(c, '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}');
    c == ' ' || c.is_ascii_graphic() || !has_no_shape && format!("a{c}").escape_debug().count() == 2
}

/// A diff for a terminal. A person decides by this, so nothing in it may steer the terminal or go unseen.
pub fn visible_diff(diff: &str, if_empty: &str) -> String {
    let show = |c: char| match c {
        '\t' | '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    let lines: Vec<String> = diff.split_terminator('\n').map(|line| line.chars().map(show).collect()).collect();
    if lines.is_empty() { if_empty.into() } else { lines.join("\n") }
}
