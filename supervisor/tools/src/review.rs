//! What only a person does: going back to an archived version, and deciding on a proposal.

use touba_base::{Result, ToolCode};
use touba_records::sha256;
use touba_workspace::{FileRecord, StoredFile};

use crate::diff::unified_diff;
use crate::files::change::{FileWrite, WriteRecord};
use crate::quoted;
use crate::workspace::Workspace;

impl Workspace {
    /// Reads a record's file as it is now, if there is one.
    pub fn current(&self, record: &FileRecord) -> Result<Option<Vec<u8>>> {
        Ok(self.read_whole(&self.paths.locate(&record.path)?)?.map(|version| version.bytes))
    }

    /// Gives a unified diff, without secrets. No bytes means no file.
    pub fn diff(&self, path: &str, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
        unified_diff(path, old, new, &self.redactor)
    }

    /// Gives the name that the records have for a path.
    pub fn recorded_name(&self, path: &str) -> Result<std::path::PathBuf> {
        Ok(self.paths.locate(path)?.path)
    }

    /// Says whether a proposal's file has changed since, or can no longer be reached.
    pub fn is_stale(&self, proposal: &FileRecord) -> bool {
        let Ok(now) = self.current(proposal) else { return true };
        let then = proposal.before.as_ref().map(|blob| &blob.sha256);
        now.as_deref().map(sha256).as_ref() != then
    }

    /// Puts an archived version back, or removes a file that did not exist then. Also gives the id of what it replaced.
    ///
    /// `shown` is the [`restore_version`] of the diff that the person read. With it, no other change is made.
    pub fn restore(&self, id: &str, shown: Option<&str>) -> Result<(FileRecord, String)> {
        self.decide("restore", id, |end| {
            let StoredFile { record, before, .. } = self.records.history.get(id)?;
            let change = FileWrite { path: &record.path, cause: "restore", makes_parents: true, mode: record.mode };
            let WriteRecord { archived, .. } = self.write(&change, end, &mut |path, now| {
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
            let change = FileWrite { path: &record.path, cause: "apply", makes_parents: true, mode: None };
            let WriteRecord { archived, .. } = self.write(&change, end, &mut |path, now| {
                if same_place(&record, path).is_ok() && now.map(|now| &now.bytes) == before.as_ref() {
                    return Ok(after.clone());
                }
                let message = format!("{} has changed since the proposal {id} was made", quoted(&record.path));
                Err(ToolCode::ProposalStale
                    .because(message, format!("Run `touba proposals reject {id}`, and ask for another.")))
            })?;
            self.records.proposals.remove(id)?;
            Ok((record, archived))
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
}

/// Identifies a proposal by all that it holds. Its id does not: ids start again when a workspace's records are deleted.
pub fn proposal_version(proposal: &FileRecord) -> String {
    sha256(serde_json::json!(proposal).to_string().as_bytes())
}

/// Identifies what a restore would do: the archived version, and the file that it would replace, if there is one.
pub fn restore_version(archived: &FileRecord, on_disk: Option<&[u8]>) -> String {
    sha256(serde_json::json!([archived, on_disk.map(sha256)]).to_string().as_bytes())
}

/// Checks that a proposal is the one that was shown, if one was.
fn same_proposal(proposal: &FileRecord, shown: Option<&str>) -> Result<()> {
    if shown.is_none_or(|shown| shown == proposal_version(proposal)) {
        return Ok(());
    }
    let message = format!("the proposal {} is not the one that was shown", proposal.id);
    Err(ToolCode::ProposalStale.because(message, "Nothing was decided. Read it as it is now."))
}

/// Checks that a record's path still leads to itself. A link that was made since would carry the write to a file that
/// the person was not shown.
fn same_place(record: &FileRecord, path: &std::path::Path) -> Result<()> {
    if path == std::path::Path::new(&record.path) {
        return Ok(());
    }
    let message = format!("{} now leads to {}", quoted(&record.path), quoted(path));
    Err(ToolCode::FileUnusable.because(message, "Remove that link first."))
}
