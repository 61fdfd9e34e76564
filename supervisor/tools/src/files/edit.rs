//! `write_to_file` and `replace_file_content`. The comments on fields are what a model reads.

use std::path::Path;

use memchr::memmem;
use nix::errno::Errno;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::redact::{MARK, Style};
use touba_base::{Problem, Redactor, Result, ToolCode, WorkspaceCode};
use touba_workspace::ToolEnd;

use super::change::{Change, Edit};
use super::encoding::Text;
use super::view::binary;
use crate::catalog::Tool;
use crate::quoted;
use crate::settings::Mode;
use crate::toolbox::Toolbox;
use crate::workspace::unusable;

const MAX_LINES_NAMED: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WriteToFile {
    /// From the workspace, such as src/new.rs.
    path: String,
    /// The whole text of the file.
    content: String,
    /// Make the directories above it. The default is false.
    create_parents: Option<bool>,
    /// Replace the file if it exists. The default is false.
    overwrite: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReplaceFileContent {
    /// From the workspace, such as src/main.rs.
    path: String,
    /// Exact text, with its indentation, that occurs once in the file. It is no pattern.
    old_text: String,
    /// Taken literally. Empty deletes `old_text`.
    new_text: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Written {
    /// The size of the file.
    bytes: usize,
    #[serde(flatten)]
    proposed: Proposed,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Replaced {
    /// Where `old_text` began, from 1.
    line: usize,
    #[serde(flatten)]
    proposed: Proposed,
}

#[derive(Serialize, JsonSchema)]
struct Proposed {
    /// In the mode `propose`: the file is unchanged until the user applies the proposal with this id.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    proposal: Option<String>,
}

impl Toolbox {
    pub(crate) fn write_to_file(&self, input: WriteToFile, end: &mut ToolEnd) -> Result<Written> {
        let (makes_parents, mut bytes) = (input.create_parents == Some(true), 0);
        let change = Change { path: &input.path, cause: Tool::WriteToFile.name(), makes_parents, mode: None };
        let proposed = self.write_or_propose(&change, end, &mut |path, old| {
            if old.is_some() && input.overwrite != Some(true) {
                let hint = "Change a part with replace_file_content, or replace it all with `overwrite`: true.";
                return Err(ToolCode::FileExists.because(format!("{} exists", quoted(path)), hint));
            }
            if old.is_some_and(|old| self.desk.would_lose_a_secret(old, &input.content)) {
                let message = format!("{} holds a secret, which you were shown as [redacted]", quoted(path));
                return Err(ToolCode::InputInvalid.because(message, "Change other parts with replace_file_content."));
            }
            let new = match old.and_then(|old| Text::of(&old.bytes)) {
                Some(old) => written_like(old, &input.content).map_err(|character| unencodable(path, character))?,
                None => input.content.as_bytes().to_vec(),
            };
            bytes = new.len();
            Ok(Some(new))
        })?;
        Ok(Written { bytes, proposed })
    }

    pub(crate) fn replace_file_content(&self, input: ReplaceFileContent, end: &mut ToolEnd) -> Result<Replaced> {
        if input.old_text.is_empty() {
            let hint = "To insert, give a neighbouring line as `old_text`, and repeat it in `new_text`.";
            return Err(ToolCode::InputInvalid.because("`old_text` is empty", hint));
        }
        let cause = Tool::ReplaceFileContent.name();
        let (change, mut line) = (Change { path: &input.path, cause, makes_parents: false, mode: None }, 0);
        let proposed = self.write_or_propose(&change, end, &mut |path, old| {
            let old = old.ok_or_else(|| unusable(path, &Errno::ENOENT.into()))?;
            let text = Text::of(&old.bytes).ok_or_else(|| binary(path, old.stat.len()))?;
            let new;
            (new, line) = replace(path, text, &input, &self.desk.redactor)?;
            Ok(Some(new))
        })?;
        Ok(Replaced { line, proposed })
    }

    fn write_or_propose(&self, change: &Change, end: &mut ToolEnd, edit: &mut Edit) -> Result<Proposed> {
        let _lock = self.desk.records.lock()?;
        match self.settings.mode {
            Mode::Restricted => end.archived = Some(self.desk.write(change, edit)?),
            Mode::Propose => end.proposal = Some(self.desk.propose(change, edit)?),
            Mode::ReadOnly => {
                let hint = "Describe the change to the user.";
                return Err(WorkspaceCode::ReadOnly.because("the workspace is in the mode `read_only`", hint));
            }
        }
        Ok(Proposed { proposal: end.proposal.clone() })
    }
}

fn unencodable(path: &Path, character: char) -> Problem {
    let message = format!("{} is not UTF-8, and as Latin-1 cannot hold {character:?}", quoted(path));
    ToolCode::TextUnencodable
        .because(message, "Write that character another way. To convert the file, remove it first.")
}

fn with_breaks(text: &str, is_crlf: bool) -> String {
    let folded = text.replace("\r\n", "\n");
    if is_crlf { folded.replace('\n', "\r\n") } else { folded }
}

/// With the old file's encoding and, if it had only one kind, its line endings.
fn written_like(old: Text, content: &str) -> std::result::Result<Vec<u8>, char> {
    let content = if old.mark.is_empty() { content } else { content.strip_prefix('\u{feff}').unwrap_or(content) };
    let mut breaks = old.folded().filter(|(character, _)| *character == '\n').map(|(_, length)| old.is_crlf(length));
    let only_kind = breaks.next().filter(|first| breaks.all(|other| other == *first));
    let content = only_kind.map_or_else(|| content.to_owned(), |is_crlf| with_breaks(content, is_crlf));
    Ok([old.mark, &old.encode(&content)?].concat())
}

/// Gives the new bytes, and the line. LF and CRLF match each other.
fn replace(path: &Path, text: Text, input: &ReplaceFileContent, redactor: &Redactor) -> Result<(Vec<u8>, usize)> {
    let ReplaceFileContent { old_text, new_text, .. } = input;
    let whole = text.folded_text();
    let (old, new) = (with_breaks(old_text, false), with_breaks(new_text, false));
    let found = only_match(path, &whole, &old, redactor)?;
    Ok((splice(path, text, &whole, found, &old, &new, new_text.contains("\r\n"))?, line_of(&whole, found)))
}

/// Makes the whole text another, and keeps the bytes before the first change and after the last.
pub(crate) fn rewritten(path: &Path, text: Text, content: &str) -> Result<Vec<u8>> {
    let whole = text.folded_text();
    splice(path, text, &whole, 0, &whole, &with_breaks(content, false), false)
}

/// `whole` is the folded text, which has `old` at `found`. `prefers_crlf` counts for a file without a line break.
fn splice(
    path: &Path,
    text: Text,
    whole: &str,
    found: usize,
    old: &str,
    new: &str,
    prefers_crlf: bool,
) -> Result<Vec<u8>> {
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

/// In bytes.
fn shared(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

fn line_of(whole: &str, index: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &whole.as_bytes()[..index]).count()
}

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
