//! Unified diffs for a person to review, with every secret redacted.

use std::time::Duration;

use similar::TextDiff;
use touba_base::Redactor;

use crate::files::encoding::Text;

/// Compares two versions of a file. No bytes means no file.
pub(crate) fn unified_diff(path: &str, old: Option<&[u8]>, new: Option<&[u8]>, redactor: &Redactor) -> String {
    let name = |side: &str, bytes: Option<&[u8]>| match bytes {
        None => "/dev/null".into(),
        Some(_) if path.contains(char::is_control) => format!("{:?}", format!("{side}/{path}")),
        Some(_) => format!("{side}/{path}"),
    };
    let [from, to] = [name("a", old), name("b", new)].map(|name| redactor.text(&name));
    let [before, after] = [old, new].map(|bytes| Text::of(bytes.unwrap_or_default()).map(|text| text.decode()));
    // Only the old side may go unread: a zero byte must not hide from a reviewer what is proposed.
    let after = after.or_else(|| new.and_then(|bytes| str::from_utf8(bytes).ok()).map(Into::into));
    let (notice, before) = match before {
        Some(before) => (String::new(), before),
        None => (format!("{from} is a binary file, and is shown as empty\n"), "".into()),
    };
    match after {
        _ if old == new => String::new(),
        None => format!("Binary files {from} and {to} differ\n"),
        Some(after) => format!("{notice}--- {from}\n+++ {to}\n{}", hunks(&before, &after, redactor)),
    }
}

/// Gives the hunks of a diff.
///
/// Each side is redacted whole, since a hunk may begin inside a secret. Which lines differ is decided by their real
/// text, or a change from one secret to another, or to its mark, would be hidden from the reviewer.
fn hunks(before: &str, after: &str, redactor: &Redactor) -> String {
    let redacted_before = redactor.lines(before);
    let redacted_after = redactor.lines(after);
    let [before, after, shown_before, shown_after] = [before, after, &redacted_before, &redacted_after].map(lines);
    let mut settings = TextDiff::configure();
    let diff = settings.timeout(Duration::from_secs(2)).diff_slices(&before, &after);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        text += &format!("{}\n", hunk.header());
        for change in hunk.iter_changes() {
            let line = match change.new_index() {
                Some(index) => shown_after[index],
                None => shown_before[change.old_index().unwrap_or_default()],
            };
            text += &format!("{}{line}", change.tag());
            if !line.ends_with('\n') {
                text += "\n\\ No newline at end of file\n";
            }
        }
    }
    text
}

fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_from_one_secret_to_another_shows_although_neither_does() {
        let redactor = Redactor::new([&b"first-secret"[..], b"second-secret"]);
        let diff = unified_diff("env", Some(b"KEY=first-secret\n"), Some(b"KEY=second-secret\n"), &redactor);
        assert_eq!(diff, "--- a/env\n+++ b/env\n@@ -1 +1 @@\n-KEY=[redacted]\n+KEY=[redacted]\n");
    }
}
