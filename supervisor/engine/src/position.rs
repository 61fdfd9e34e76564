//! Checks a reported position against the file that it names.

use std::io::{BufRead, BufReader, Read};

use touba_base::files::open_regular;
use touba_policies::Resolved;

use crate::Position;

/// No source file is longer.
const MAX_BYTES: u64 = 64 << 20;

/// A handler can report any numbers. Keeping only real places leaves it a few bits to say something with.
pub(crate) fn check(reported: touba_protocol::Position, resolved: &Resolved) -> Option<Position> {
    let path = resolved.inventory().nth(reported.file as usize)?;
    let mut source = BufReader::new(open_regular(path).ok()?.take(MAX_BYTES));
    for _ in 0..reported.line.checked_sub(1)? {
        source.skip_until(b'\n').ok().filter(|length| *length > 0)?;
    }
    let length = source.skip_until(b'\n').ok()?;
    Some(Position {
        file: path.strip_prefix(&resolved.base).unwrap_or(path).to_string_lossy().into_owned(),
        line: reported.line,
        column: Some(reported.column).filter(|column| (1..=length + 1).contains(&(*column as usize))),
    })
}
