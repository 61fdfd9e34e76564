//! A project's journals. They may have come with a clone, so none is used before it has passed [`verify`].

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::durable::directory_of;
use touba_base::{Result, RunCode, Stamp};
use touba_records::{PublicKey, Record, RunStore, SigningKey, Verified};

use crate::locked;
use crate::studio::Studio;

/// A journal that is sound.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Verdict")]
pub(crate) struct JournalVerdict {
    /// What was verified. It has `unsigned_records` only if it was checked against Studio's key.
    #[serde(flatten)]
    pub verified: Verified,
    /// It still has the last record that Studio saw written. False for a run that Studio has had no part in.
    pub matches_stored_head: bool,
}

/// Checks a run's journal, and that it still has the record `known_head`. `visit` is shown each record.
///
/// A run that was begun without a key is checked without one, and so is every run if Studio has none.
pub(crate) fn verify(
    store: &RunStore,
    run_id: &str,
    signing_key: Option<&Path>,
    known_head: Option<&str>,
    mut visit: impl FnMut(&Record),
) -> Result<JournalVerdict> {
    check_files(store, run_id)?;
    let is_signed = store.start(run_id)?.public_key.is_some();
    let key = match signing_key {
        Some(path) if is_signed => Some(PublicKey::of(&SigningKey::load(path)?)),
        _ => None,
    };
    let mut has_head = false;
    let verified = store.verify(run_id, key.as_ref(), |record| {
        has_head |= known_head == Some(&record.prev);
        visit(record);
    })?;
    let matches_stored_head = has_head || known_head == Some(&verified.head);
    if known_head.is_some() && !matches_stored_head {
        let message = format!("the journal of {run_id} lacks a record that Studio saw: it was rewritten, or put back");
        return Err(
            RunCode::JournalInvalid.because(message, "Do not trust it. Restore it from a copy, if you have one.")
        );
    }
    Ok(JournalVerdict { verified, matches_stored_head })
}

/// Checks that a run is made of plain files. A link could lead to another project's run, or to a device that never
/// ends. No handler can make one there.
fn check_files(store: &RunStore, run_id: &str) -> Result<()> {
    let odd = |path: &Path| {
        let message = format!("{} is a link or a special file", path.display());
        RunCode::JournalInvalid.because(message, "Touba makes no such thing. Do not trust this run.")
    };
    let journal = store.journal_of(run_id)?;
    let values = journal.with_file_name("values");
    for path in [directory_of(&journal), &journal, &values, &store.head_of(run_id)] {
        if path.symlink_metadata().is_ok_and(|stat| !stat.is_file() && !stat.is_dir()) {
            return Err(odd(path));
        }
    }
    for entry in fs::read_dir(&values).into_iter().flatten().flatten() {
        if !entry.file_type().is_ok_and(|kind| kind.is_file()) {
            return Err(odd(&entry.path()));
        }
    }
    Ok(())
}

impl Studio {
    /// Brings the index of a project's runs up to date, if one has come or gone.
    pub fn index_runs(&self, project: i64, root: &Path) -> Result<()> {
        let store = RunStore::of(root);
        let mut indexed = locked(&self.indexed);
        let now = SystemTime::now();
        let stamp = store.directory.join("runs").metadata().ok().as_ref().map(Stamp::from);
        if stamp.is_none() || indexed.get(&project) != stamp.as_ref() {
            self.database.index_runs(project, store.run_ids().into_iter().collect())?;
            if let Some(stamp) = stamp
                && stamp.is_settled(now)
            {
                indexed.insert(project, stamp);
            }
        }
        Ok(())
    }
}
