//! Studio, through its HTTP interface and in a browser.

mod author;
mod browser;
mod client;
mod commands;
mod crashes;
mod door;
mod files;
mod operator;
mod presses;
mod projects;
mod rights;
mod runs;
mod shown;

use self::client::{Studio, TOKEN};

/// Markup, a terminal's escapes, and a character that turns text around.
const HOSTILE: &str = "<img src=x onerror=alert(1)>\u{1b}[31m\u{1b}]0;t\u{7}\u{202e}";
