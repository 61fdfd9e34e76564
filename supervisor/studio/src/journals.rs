//! A project's journals. They may have come with a clone, so none is used before it has passed [`verify`].

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::durable::directory_of;
use touba_base::{Result, RunCode, Stamp};
use touba_records::{PublicKey, Record, SigningKey, Store, Verified};

use crate::studio::{Studio, locked};

/// A journal that is sound.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Verdict {
    /// With `unsigned_records` only if it was checked against Studio's key.
    #[serde(flatten)]
    pub verified: Verified,
    /// It still has the last record that Studio saw written. False for a run that Studio has had no part in.
    pub matches_stored_head: bool,
}

/// A run that was begun without a key is checked without one, and so is every run if Studio has none.
pub(crate) fn verify(
    store: &Store,
    run_id: &str,
    signing_key: Option<&Path>,
    known_head: Option<&str>,
    mut visit: impl FnMut(&Record),
) -> Result<Verdict> {
    check_files(store, run_id)?;
    let is_signed = store.start(run_id)?.public_key.is_some();
    let key = signing_key.filter(|_| is_signed).map(SigningKey::load).transpose()?;
    let mut has_head = false;
    let verified = store.verify(run_id, key.as_ref().map(PublicKey::of).as_ref(), |record| {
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
    Ok(Verdict { verified, matches_stored_head })
}

/// A link could lead to another project's run, or to a device that never ends. No handler can make one there.
fn check_files(store: &Store, run_id: &str) -> Result<()> {
    let journal = store.journal_of(run_id)?;
    let (home, values) = (directory_of(&journal).to_owned(), journal.with_file_name("values"));
    let is_odd =
        |path: &std::path::PathBuf| path.symlink_metadata().is_ok_and(|stat| !stat.is_file() && !stat.is_dir());
    let mut stored = fs::read_dir(&values).into_iter().flatten().flatten();
    let odd_value =
        || stored.find(|entry| !entry.file_type().is_ok_and(|kind| kind.is_file())).map(|entry| entry.path());
    let own = [home, journal, values.clone(), store.head_of(run_id)];
    own.into_iter().find(is_odd).or_else(odd_value).map_or(Ok(()), |path| {
        let message = format!("{} is a link or a special file", path.display());
        Err(RunCode::JournalInvalid.because(message, "Touba makes no such thing. Do not trust this run."))
    })
}

impl Studio {
    /// Brings the index of a project's runs up to date, if one has come or gone.
    pub fn index_runs(&self, project: i64, root: &Path) -> Result<()> {
        let (store, mut indexed, now) = (Store::of(root), locked(&self.indexed), SystemTime::now());
        let stamp = store.directory.join("runs").metadata().ok().as_ref().map(Stamp::from);
        if stamp.is_none() || indexed.get(&project) != stamp.as_ref() {
            self.database.index_runs(project, store.run_ids().into_iter().collect())?;
            indexed.extend(stamp.filter(|stamp| stamp.is_settled(now)).map(|stamp| (project, stamp)));
        }
        Ok(())
    }
}
