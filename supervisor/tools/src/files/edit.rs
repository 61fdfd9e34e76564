//! Changes a file's text, and keeps its encoding, its line endings and every byte that the change does not touch.
//!
//! A model and a person see *folded* text, in which each line break is an LF, whatever the file has.

use std::path::Path;

use memchr::memmem;
use touba_base::redact::{MARK, Style};
use touba_base::{Problem, Redactor, Result, ToolCode};

use super::encoding::Text;
use crate::quoted;

/// How many matches the refusal of an ambiguous text names.
const MAX_LINES_NAMED: usize = 20;

pub(super) fn unencodable(path: &Path, character: char) -> Problem {
    let message = format!("{} is not UTF-8, and as Latin-1 cannot hold {character:?}", quoted(path));
    ToolCode::TextUnencodable
        .because(message, "Write that character another way. To convert the file, remove it first.")
}

pub(super) fn folded(text: &str) -> String {
    text.replace("\r\n", "\n")
}

/// Encodes new content as the old file was encoded and, if that had only one kind, with its line endings.
pub(crate) fn written_like(path: &Path, old: Text, content: &str) -> Result<Vec<u8>> {
    let content = if old.mark.is_empty() { content } else { content.strip_prefix('\u{feff}').unwrap_or(content) };
    let mut has_crlf = false;
    let mut has_lf = false;
    for (character, length) in old.folded() {
        if character == '\n' {
            has_crlf |= old.is_crlf(length);
            has_lf |= !old.is_crlf(length);
        }
    }
    let content = if has_crlf == has_lf {
        content.to_owned()
    } else if has_crlf {
        folded(content).replace('\n', "\r\n")
    } else {
        folded(content)
    };
    let encoded = old.encode(&content).map_err(|character| unencodable(path, character))?;
    Ok([old.mark, &encoded].concat())
}

/// Replaces the one occurrence of `old_text`. Gives the file's new bytes, and the line at which that text began.
pub(crate) fn replace_once(
    path: &Path,
    text: Text,
    old_text: &str,
    new_text: &str,
    redactor: &Redactor,
) -> Result<(Vec<u8>, usize)> {
    let whole = text.folded_text();
    let old = folded(old_text);
    let found = only_match(path, &whole, &old, redactor)?;
    let change = Splice { found, old: &old, new: &folded(new_text), prefers_crlf: new_text.contains("\r\n") };
    Ok((splice(path, text, &whole, change)?, line_of(&whole, found)))
}

/// A change to folded text.
struct Splice<'a> {
    /// Where `old` begins, in bytes.
    found: usize,
    old: &'a str,
    new: &'a str,
    /// Which line endings the new text gets in a file that has none yet.
    prefers_crlf: bool,
}

/// Makes a change to `whole`, the folded form of `text`, and gives the file's new bytes.
fn splice(path: &Path, text: Text, whole: &str, change: Splice) -> Result<Vec<u8>> {
    let Splice { found, old, new, prefers_crlf } = change;
    // What the two texts share at either end is left alone, with whatever bytes it has.
    let head = shared(old.chars(), new.chars());
    let tail = shared(old[head..].chars().rev(), new[head..].chars().rev());
    let in_file = |index: usize| text.folded().take(whole[..index].chars().count()).map(|(_, length)| length).sum();
    let (start, end): (usize, usize) = (in_file(found + head), in_file(found + old.len() - tail));

    let next_break = whole[found + head..].find('\n').map(|index| found + head + index).or_else(|| whole.rfind('\n'));
    let is_crlf = next_break.map_or(prefers_crlf, |index| text.is_crlf(in_file(index + 1) - in_file(index)));
    let inserted = new[head..new.len() - tail].replace('\n', if is_crlf { "\r\n" } else { "\n" });
    let inserted = text.encode(&inserted).map_err(|character| unencodable(path, character))?;
    Ok([text.mark, &text.body[..start], &inserted, &text.body[end..]].concat())
}

/// Counts the bytes of the characters with which two texts begin alike.
fn shared(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

fn line_of(whole: &str, index: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &whole.as_bytes()[..index]).count()
}

/// Finds the one place where `old` occurs in the folded text.
///
/// A secret in the file matches only as a whole. Otherwise a model could find it out by guessing one character after
/// another, or have it shown by changing one.
fn only_match(path: &Path, whole: &str, old: &str, redactor: &Redactor) -> Result<usize> {
    // No UTF-8 has this byte, so no other text matches a mask.
    let masked = |text: &str| redactor.whole(text.as_bytes(), Style::Mask(0xff));
    let (searched, wanted) = (masked(whole), masked(old));
    let is_real = |index: &usize| whole.as_bytes()[*index..].starts_with(old.as_bytes());
    let splits_a_secret = |index: usize| index > 0 && searched.get(index - 1..=index) == Some(&[0xff, 0xff]);
    let is_match = |index: &usize| !splits_a_secret(*index) && !splits_a_secret(index + old.len()) && is_real(index);

    let mut matches = memmem::find_iter(&searched, &wanted).filter(is_match);
    let mut found: Vec<_> = matches.by_ref().take(MAX_LINES_NAMED).collect();
    if let [only] = found[..] {
        // A second may overlap it.
        found.extend(memmem::find(&searched[only + 1..], &wanted).map(|index| only + 1 + index).filter(is_match));
    }
    match (&found[..], matches.count()) {
        ([only], _) => Ok(*only),
        ([], _) => {
            let first_line = old.lines().map(str::trim).find(|line| !line.is_empty());
            let hint = match first_line.and_then(|line| memmem::find(&searched, line.as_bytes())) {
                _ if old.contains(MARK) && searched.contains(&0xff) => {
                    format!(
                        "The file has a secret where you were shown {MARK}. Match only the text before or after it."
                    )
                }
                Some(index) => {
                    let line = line_of(whole, index);
                    format!("Its first line is like line {line}. Copy the text from view_file, with its spaces.")
                }
                None => "Read the file again with view_file, and copy the text exactly.".into(),
            };
            Err(ToolCode::TextNotFound.because(format!("`old_text` has 0 matches in {}", quoted(path)), hint))
        }
        (_, more) => {
            let lines: Vec<_> = found.iter().map(|index| line_of(whole, *index).to_string()).collect();
            let (count, name, rest) = (found.len() + more, quoted(path), if more > 0 { ", …" } else { "" });
            let message = format!("`old_text` has {count} matches in {name}, at lines {}{rest}", lines.join(", "));
            Err(ToolCode::TextAmbiguous
                .because(message, "Add neighbouring lines to both texts, until only one matches."))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(file: &[u8], old: &str, new: &str) -> Result<(Vec<u8>, usize)> {
        replace_once("a.txt".as_ref(), Text::of(file).unwrap(), old, new, &Redactor::default())
    }

    #[test]
    fn a_replacement_takes_the_line_endings_of_its_place_and_keeps_all_others() {
        assert_eq!(replaced(b"a\nb\r\nc\n", "b", "x\ny").unwrap(), (b"a\nx\r\ny\r\nc\n".to_vec(), 2));
    }

    #[test]
    fn a_text_must_occur_exactly_once() {
        assert_eq!(replaced(b"aaa", "aa", "b").unwrap_err().code, ToolCode::TextAmbiguous);
        assert_eq!(replaced(b"aaa", "b", "c").unwrap_err().code, ToolCode::TextNotFound);
    }

    #[test]
    fn new_content_takes_the_old_line_endings_only_if_those_were_of_one_kind() {
        let written = |old: &[u8]| written_like("a.txt".as_ref(), Text::of(old).unwrap(), "x\ny\r\n").unwrap();
        assert_eq!(written(b"a\r\n"), b"x\r\ny\r\n");
        assert_eq!(written(b"a\n"), b"x\ny\n");
        assert_eq!(written(b"a\r\nb\n"), b"x\ny\r\n");
        assert_eq!(written(b"a"), b"x\ny\r\n");
    }
}
