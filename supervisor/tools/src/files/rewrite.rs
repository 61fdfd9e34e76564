//! Gives a file a whole new text, in which every character that was not edited keeps its bytes.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use similar::{DiffOp, DiffTag, TextDiff};
use touba_base::Result;

use super::edit::{folded, unencodable};
use super::encoding::Text;

/// After so long, a comparison takes all that is left for changed.
const PATIENCE: Duration = Duration::from_secs(2);

/// Gives the bytes of a file whose folded text has become `content`.
pub(crate) fn rewritten(path: &Path, text: Text, content: &str) -> Result<Vec<u8>> {
    let old = text.folded_text();
    // Folded text has a CRLF only where the file has a CR in front of one.
    let new = if old.contains("\r\n") { content.into() } else { folded(content) };
    // For each place in the folded text, the place in the file.
    let mut in_file = vec![0; old.len() + 1];
    let (mut index, mut offset) = (0, 0);
    for (character, length) in text.folded() {
        index += character.len_utf8();
        offset += length;
        in_file[index] = offset;
    }

    let mut bytes = text.mark.to_vec();
    let mut kept_from = 0;
    for (removed, added) in edits(&old, &new) {
        bytes.extend(&text.body[in_file[kept_from]..in_file[removed.start]]);
        let nearest_break =
            old[removed.start..].find('\n').map(|index| removed.start + index).or_else(|| old.rfind('\n'));
        let is_crlf = nearest_break.is_some_and(|index| text.is_crlf(in_file[index + 1] - in_file[index]));
        let added = new[added].replace('\n', if is_crlf { "\r\n" } else { "\n" });
        bytes.extend(text.encode(&added).map_err(|character| unencodable(path, character))?);
        kept_from = removed.end;
    }
    bytes.extend(&text.body[in_file[kept_from]..]);
    Ok(bytes)
}

/// Gives each stretch of `old` that differs, with the stretch of `new` that replaces it. Lines are compared first, and
/// then the characters of those that differ.
fn edits(old: &str, new: &str) -> Vec<(Range<usize>, Range<usize>)> {
    let deadline = std::time::Instant::now() + PATIENCE;
    let differences = |old: &str, new: &str, ends_a_piece: fn(char) -> bool| {
        let [old, new] = [old, new].map(|text| text.split_inclusive(ends_a_piece).collect::<Vec<_>>());
        let [old_starts, new_starts] = [&old, &new].map(|pieces| starts_of(pieces));
        let diff = TextDiff::configure().deadline(deadline).diff_slices(&old, &new);
        let (mut found, mut old_index, mut new_index) = (Vec::new(), 0, 0);
        for (tag, old, new) in diff.ops().iter().map(DiffOp::as_tag_tuple) {
            let (old_end, new_end) = (old_index + old.len(), new_index + new.len());
            if tag != DiffTag::Equal {
                found.push((old_starts[old_index]..old_starts[old_end], new_starts[new_index]..new_starts[new_end]));
            }
            (old_index, new_index) = (old_end, new_end);
        }
        found
    };
    let shifted = |range: Range<usize>, by: usize| range.start + by..range.end + by;
    let mut edits = Vec::new();
    for (old_lines, new_lines) in differences(old, new, |character| character == '\n') {
        for (removed, added) in differences(&old[old_lines.clone()], &new[new_lines.clone()], |_| true) {
            edits.push((shifted(removed, old_lines.start), shifted(added, new_lines.start)));
        }
    }
    edits
}

/// Gives where each piece of a text begins, and then where the last one ends.
fn starts_of(pieces: &[&str]) -> Vec<usize> {
    let mut starts = vec![0];
    for piece in pieces {
        starts.push(starts[starts.len() - 1] + piece.len());
    }
    starts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(file: &[u8], content: &str) -> Vec<u8> {
        rewritten("a.txt".as_ref(), Text::of(file).unwrap(), content).unwrap()
    }

    #[test]
    fn what_lies_between_two_edits_keeps_its_bytes() {
        let file = b"one\r\ntwo\n\xc3\xa9 \xff a\rb\r\r\nlast\r\n";
        assert_eq!(saved(file, "one\ntwo\né ÿ a\rb\r\nlast\n"), file);
        assert_eq!(
            saved(file, "1\n+\ntwo\n<é ÿ a\rb>\r\nlast!\n"),
            b"1\r\n+\r\ntwo\n<\xc3\xa9 \xff a\rb>\r\r\nlast!\r\n"
        );
    }

    #[test]
    fn any_edit_reads_back_as_it_was_typed() {
        let mut seed = 22_u64;
        let mut text = |pieces: &[&str]| -> String {
            let mut next = |below: usize| {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (seed >> 33) as usize % below
            };
            (0..next(16)).map(|_| pieces[next(pieces.len())]).collect()
        };
        for _ in 0..5000 {
            let (file, content) = (text(&["a", "é", "b\n", "\n", "\r\n"]), text(&["a", "é", "b\n", "\n"]));
            assert_eq!(Text::of(&saved(file.as_bytes(), &content)).unwrap().folded_text(), content, "{file:?}");
        }
    }
}
