//! What only a person does: going back to an archived version, and deciding on a proposal.

use std::time::Duration;

use similar::TextDiff;
use touba_records::{Code, FileRecord, Person, Stored, ToolCall, ToolEnd};

use crate::files::change::Change;
use crate::files::encoding::Text;
use crate::{Desk, Result, quoted};

impl Desk {
    /// The file as it is now, if there is one.
    pub fn current(&self, record: &FileRecord) -> Result<Option<Vec<u8>>> {
        Ok(self.read_whole(&self.workspace.locate(&record.path)?)?.map(|version| version.bytes))
    }

    /// The name that the records have for a path.
    pub fn recorded_name(&self, path: &str) -> Result<std::path::PathBuf> {
        Ok(self.workspace.locate(path)?.path)
    }

    /// Whether a proposal's file has changed since, or can no longer be reached.
    pub fn is_stale(&self, proposal: &FileRecord) -> bool {
        let digest = self.current(proposal).map(|bytes| bytes.map(|bytes| touba_records::sha256(&bytes)));
        digest.map_or(true, |digest| digest.as_ref() != proposal.before.as_ref().map(|blob| &blob.sha256))
    }

    /// Puts an archived version back, or removes a file that did not exist then. Also gives the id of what it replaced.
    pub fn restore(&self, id: &str) -> Result<(FileRecord, String)> {
        self.decide("restore", id, |end| {
            let Stored { record, before, .. } = self.records.history.get(id)?;
            let change = Change { path: &record.path, cause: "restore", makes_parents: true, mode: record.mode };
            let archived = self.write(&change, &mut |path, _| same_place(&record, path).map(|()| before.clone()))?;
            end.archived = Some(archived.clone());
            Ok((record, archived))
        })
    }

    /// Also gives the id of the version that it replaced.
    pub fn apply(&self, id: &str) -> Result<(FileRecord, String)> {
        self.decide("apply", id, |end| {
            let Stored { record, before, after } = self.records.proposals.get(id)?;
            let change = Change { path: &record.path, cause: "apply", makes_parents: true, mode: None };
            let archived = self.write(&change, &mut |path, now| {
                if same_place(&record, path).is_ok() && now.map(|now| &now.bytes) == before.as_ref() {
                    return Ok(after.clone());
                }
                let message = format!("{} has changed since the proposal {id} was made", quoted(&record.path));
                Err(Code::ProposalStale
                    .because(message, format!("Run `touba proposals reject {id}`, and ask for another.")))
            })?;
            end.archived = Some(archived.clone());
            self.records.proposals.remove(id).map(|()| (record, archived))
        })
    }

    pub fn reject(&self, id: &str) -> Result<()> {
        self.decide("reject", id, |_| self.records.proposals.remove(id))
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

/// A link that was made since would carry the write to a file that the person was not shown.
fn same_place(record: &FileRecord, path: &std::path::Path) -> Result<()> {
    if path == std::path::Path::new(&record.path) {
        return Ok(());
    }
    let message = format!("{} now leads to {}", quoted(&record.path), quoted(path));
    Err(Code::FileUnusable.because(message, "Remove that link first."))
}

/// A unified diff. No bytes means no file.
pub fn diff(path: &str, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    let name = |side: &str, bytes: Option<&[u8]>| match bytes {
        None => "/dev/null".into(),
        Some(_) if path.contains(char::is_control) => format!("{:?}", format!("{side}/{path}")),
        Some(_) => format!("{side}/{path}"),
    };
    let (from, to) = (name("a", old), name("b", new));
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
        Some(after) => {
            let [before, after] = [&before, &after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
            let mut settings = TextDiff::configure();
            let lines = settings.timeout(Duration::from_secs(2)).newline_terminated(true).diff_slices(&before, &after);
            format!("{notice}--- {from}\n+++ {to}\n{}", lines.unified_diff())
        }
    }
}
