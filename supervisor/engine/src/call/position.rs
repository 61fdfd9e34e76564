//! Checks a reported position against the file that it names.

use std::io::{BufRead, BufReader, Read};

use touba_base::files::open_regular;
use touba_protocol::FaultPosition;
use touba_resolve::View;

use crate::Position;

/// No source file is longer.
const MAX_BYTES: u64 = 64 << 20;

/// Gives the position if its file has such a line, with its column if that line has one.
///
/// A handler can report any numbers. Keeping only real places leaves it a few bits to say something with.
pub(super) fn check(reported: FaultPosition, view: &View) -> Option<Position> {
    let path = view.inventory().nth(reported.file as usize)?;
    let mut source = BufReader::new(open_regular(path).ok()?.take(MAX_BYTES));
    let lines_before = reported.line.checked_sub(1)?;
    for _ in 0..lines_before {
        let is_at_end = source.skip_until(b'\n').ok()? == 0;
        if is_at_end {
            return None;
        }
    }
    let line_length = source.skip_until(b'\n').ok()?;
    let is_real_column = (1..=line_length + 1).contains(&(reported.column as usize));
    Some(Position {
        file: path.strip_prefix(&view.base).unwrap_or(path).to_string_lossy().into_owned(),
        line: reported.line,
        column: is_real_column.then_some(reported.column),
    })
}
