//! The exit statuses that the manual lists. Each command returns one, and `touba exec` may return its command's.

pub const DONE: u8 = 0;
pub const FAILED: u8 = 1;
/// The command line is wrong.
pub const USAGE: u8 = 2;
/// A run waits for approval.
pub const PENDING: u8 = 75;
pub const TIMED_OUT: u8 = 124;
/// Nothing was launched.
pub const REFUSED: u8 = 125;
/// The program to run does not exist.
pub const NOT_FOUND: u8 = 127;
/// A signal ended the command. Its number is added to this.
pub const SIGNALLED: u8 = 128;
