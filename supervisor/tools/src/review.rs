//! What only a person does: going back to an archived version, and deciding on a proposal.

use std::time::Duration;

use similar::TextDiff;
use touba_base::{Redactor, Result, ToolCode};
use touba_records::{Person, sha256};
use touba_workspace::{FileRecord, StoredFile, ToolCall, ToolEnd};

use crate::desk::Desk;
use crate::files::change::Change;
use crate::files::encoding::Text;
use crate::quoted;

impl Desk {
    /// The file as it is now, if there is one.
    pub fn current(&self, record: &FileRecord) -> Result<Option<Vec<u8>>> {
        Ok(self.read_whole(&self.workspace.locate(&record.path)?)?.map(|version| version.bytes))
    }

    /// A unified diff, without secrets. No bytes means no file.
    pub fn diff(&self, path: &str, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
        diff(path, old, new, &self.redactor)
    }

    /// The name that the records have for a path.
    pub fn recorded_name(&self, path: &str) -> Result<std::path::PathBuf> {
        Ok(self.workspace.locate(path)?.path)
    }

    /// Whether a proposal's file has changed since, or can no longer be reached.
    pub fn is_stale(&self, proposal: &FileRecord) -> bool {
        let digest = self.current(proposal).map(|bytes| bytes.map(|bytes| sha256(&bytes)));
        digest.map_or(true, |digest| digest.as_ref() != proposal.before.as_ref().map(|blob| &blob.sha256))
    }

    /// Puts an archived version back, or removes a file that did not exist then. Also gives the id of what it replaced.
    ///
    /// `shown` is the [`restore_version`] of the diff that the person read. With it, no other change is made.
    pub fn restore(&self, id: &str, shown: Option<&str>) -> Result<(FileRecord, String)> {
        self.decide("restore", id, |end| {
            let StoredFile { record, before, .. } = self.records.history.get(id)?;
            let change = Change { path: &record.path, cause: "restore", makes_parents: true, mode: record.mode };
            let archived = self.write(&change, &mut |path, now| {
                same_place(&record, path)?;
                let now = now.map(|now| now.bytes.as_slice());
                if shown.is_some_and(|shown| shown != restore_version(&record, now)) {
                    let message = format!("{} has changed since its diff was shown", quoted(&record.path));
                    return Err(
                        ToolCode::FileChanged.because(message, "Nothing was restored. Read the diff as it is now.")
                    );
                }
                Ok(before.clone())
            })?;
            end.archived = Some(archived.clone());
            Ok((record, archived))
        })
    }

    /// Writes what a proposal holds, and also gives the id of the version that it replaced.
    ///
    /// `shown` is the [`proposal_version`] of the proposal that the person read. With it, no other is applied.
    pub fn apply(&self, id: &str, shown: Option<&str>) -> Result<(FileRecord, String)> {
        self.decide("apply", id, |end| {
            let StoredFile { record, before, after } = self.records.proposals.get(id)?;
            same_proposal(&record, shown)?;
            let change = Change { path: &record.path, cause: "apply", makes_parents: true, mode: None };
            let archived = self.write(&change, &mut |path, now| {
                if same_place(&record, path).is_ok() && now.map(|now| &now.bytes) == before.as_ref() {
                    return Ok(after.clone());
                }
                let message = format!("{} has changed since the proposal {id} was made", quoted(&record.path));
                Err(ToolCode::ProposalStale
                    .because(message, format!("Run `touba proposals reject {id}`, and ask for another.")))
            })?;
            end.archived = Some(archived.clone());
            self.records.proposals.remove(id).map(|()| (record, archived))
        })
    }

    /// Drops a proposal for good. With `shown`, it must be the one that has this [`proposal_version`].
    pub fn reject(&self, id: &str, shown: Option<&str>) -> Result<()> {
        self.decide("reject", id, |_| {
            // A damaged proposal cannot be read or shown, and must still be removable.
            if shown.is_some() {
                same_proposal(&self.records.proposals.record(id)?, shown)?;
            }
            self.records.proposals.remove(id)
        })
    }

    pub(crate) fn decide<T>(
        &self,
        name: &str,
        subject: &str,
        work: impl FnOnce(&mut ToolEnd) -> Result<T>,
    ) -> Result<T> {
        let call = ToolCall { by: Some(Person::current()), ..self.call_of(name, Some(subject)) };
        self.on_the_record(call, true, |end| self.records.lock().and_then(|_lock| work(end)))
    }
}

/// Identifies a proposal by all that it holds. Its id does not: ids start again when a workspace's records are deleted.
pub fn proposal_version(proposal: &FileRecord) -> String {
    sha256(serde_json::json!(proposal).to_string().as_bytes())
}

/// Identifies what a restore would do: the archived version, and the file that it would replace, if there is one.
pub fn restore_version(archived: &FileRecord, on_disk: Option<&[u8]>) -> String {
    sha256(serde_json::json!([archived, on_disk.map(sha256)]).to_string().as_bytes())
}

fn same_proposal(proposal: &FileRecord, shown: Option<&str>) -> Result<()> {
    if shown.is_none_or(|shown| shown == proposal_version(proposal)) {
        return Ok(());
    }
    let message = format!("the proposal {} is not the one that was shown", proposal.id);
    Err(ToolCode::ProposalStale.because(message, "Nothing was decided. Read it as it is now."))
}

/// A link that was made since would carry the write to a file that the person was not shown.
fn same_place(record: &FileRecord, path: &std::path::Path) -> Result<()> {
    if path == std::path::Path::new(&record.path) {
        return Ok(());
    }
    let message = format!("{} now leads to {}", quoted(&record.path), quoted(path));
    Err(ToolCode::FileUnusable.because(message, "Remove that link first."))
}

fn diff(path: &str, old: Option<&[u8]>, new: Option<&[u8]>, redactor: &Redactor) -> String {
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

/// Each side is redacted whole, since a hunk may begin inside a secret. Which lines differ is decided by their real
/// text, or a change from one secret to another, or to its mark, would be hidden from the reviewer.
fn hunks(before: &str, after: &str, redactor: &Redactor) -> String {
    fn lines(text: &str) -> Vec<&str> {
        text.split_inclusive('\n').collect()
    }
    let redacted = [before, after].map(|text| redactor.lines(text));
    let ([before, after], [shown_before, shown_after]) =
        ([before, after].map(lines), [&*redacted[0], &redacted[1]].map(lines));
    let mut settings = TextDiff::configure();
    let diff = settings.timeout(Duration::from_secs(2)).diff_slices(&before, &after);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        text += &format!("{}\n", hunk.header());
        for change in hunk.iter_changes() {
            let line = match (change.new_index(), change.old_index()) {
                (Some(index), _) => shown_after[index],
                (None, index) => shown_before[index.unwrap_or_default()],
            };
            text += &format!("{}{line}", change.tag());
            if !line.ends_with('\n') {
                text += "\n\\ No newline at end of file\n";
            }
        }
    }
    text
}
