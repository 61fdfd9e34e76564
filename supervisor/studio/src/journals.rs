//! A project's journals. They may have come with a clone, so none is used before it has passed [`verify`].

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::durable::directory_of;
use touba_base::{Result, RunCode, Stamp};
use touba_records::{HistoryBuilder, PublicKey, Record, RunHistory, RunStore, SigningKey, Verified};

use crate::locked;
use crate::projects::CheckedProject;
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
    /// The key with which the journal says that it is signed, whether or not that was checked.
    pub public_key: Option<String>,
    /// Each record is signed with Studio's key, or else Studio saw each of them written.
    /// Otherwise, anybody could have made some or all of them.
    pub genuine: bool,
    /// What has been proved and what has not, in sentences.
    pub proof: Vec<String>,
}

/// What Studio's database has of a run.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct KnownOfRun {
    /// The hash of the last record that Studio saw it write.
    pub head: Option<String>,
    /// Some record before that one was written without Studio seeing it.
    pub has_a_gap: bool,
}

/// Checks a run's journal, and that it still has the last record that Studio saw. `visit` is shown each record.
///
/// A run that was begun without a key is checked without one, and so is every run if Studio has none.
pub(crate) fn verify(
    store: &RunStore,
    run_id: &str,
    signing_key: Option<&Path>,
    known: &KnownOfRun,
    mut visit: impl FnMut(&Record),
) -> Result<JournalVerdict> {
    check_files(store, run_id)?;
    let public_key = store.start(run_id)?.public_key;
    let key = match signing_key {
        Some(path) if public_key.is_some() => Some(SigningKey::load(path)?),
        _ => None,
    };
    let mut seen = None;
    let verified = store.verify(run_id, key.as_ref().map(PublicKey::of).as_ref(), |record| {
        if known.head.as_ref() == Some(&record.prev) {
            seen = Some(record.seq);
        }
        visit(record);
    })?;
    if known.head.as_ref() == Some(&verified.head) {
        seen = Some(verified.records);
    }
    if known.head.is_some() && seen.is_none() {
        let message = format!("the journal of {run_id} lacks a record that Studio saw: it was rewritten, or put back");
        return Err(
            RunCode::JournalInvalid.because(message, "Do not trust it. Restore it from a copy, if you have one.")
        );
    }

    let unseen = seen.map(|seen| verified.records - seen);
    let genuine = verified.unsigned_records == Some(0) || !known.has_a_gap && unseen == Some(0);
    let checked_key = key.map(|key| key.public_hex());
    let proof = vec![
        of_signatures(checked_key.as_deref().zip(verified.unsigned_records), public_key.as_deref()),
        of_what_was_seen(unseen, known.has_a_gap),
    ];
    Ok(JournalVerdict { verified, matches_stored_head: seen.is_some(), public_key, genuine, proof })
}

/// `checked` has Studio's key, and the number of records at the end that it does not cover.
fn of_signatures(checked: Option<(&str, u64)>, claimed: Option<&str>) -> String {
    match (checked, claimed) {
        (Some((key, 0)), _) => format!("All records are signed with Studio's key, {key}."),
        (Some((key, count)), _) => {
            format!("Studio's key, {key}, covers all but the last {count}, which people recorded.")
        }
        (None, Some(key)) => {
            format!("It says that it is signed with the key {key:.64}. Studio has no key, so no signature was checked.")
        }
        (None, None) => "It is not signed, so no key vouches for it.".into(),
    }
}

/// `unseen` counts the records after the last one that Studio saw written, if it saw any.
fn of_what_was_seen(unseen: Option<u64>, has_a_gap: bool) -> String {
    let Some(unseen) = unseen else {
        return "Studio has had no part in this run, so it cannot tell whether the journal was rewritten or put back."
            .into();
    };
    let later = if unseen > 0 { format!(" {unseen} more were added elsewhere.") } else { String::new() };
    let start = if has_a_gap { " Studio did not see every earlier one written." } else { "" };
    format!("It has the last record that Studio saw written.{later}{start}")
}

/// Checks that a run is made of plain files. A link could lead to another project's run, or to a device that never
/// ends. No handler can make one there.
pub(crate) fn check_files(store: &RunStore, run_id: &str) -> Result<()> {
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
    /// Verifies a journal and adds it up, in one reading. Nothing of a flawed one is shown, or decided, as if it were sound.
    pub fn verified(
        &self,
        project: &CheckedProject,
        run_id: &str,
        mut visit: impl FnMut(&Record),
    ) -> Result<(JournalVerdict, RunHistory)> {
        let store = RunStore::of(&project.root);
        let known = self.database.known_of_run(project.row.id, run_id)?;
        let key = self.settings.signing_key.as_ref().map(|key| key.path.as_path());
        let mut builder = HistoryBuilder::default();
        let verdict = verify(&store, run_id, key, &known, |record| {
            builder.add(record);
            visit(record);
        })?;
        let Some(history) = builder.finish() else {
            // The chain is whole, but an event does not fit. A second reading says at which line.
            store.history(run_id)?;
            let message = format!("the journal of {run_id} changed while it was read");
            return Err(
                RunCode::JournalInvalid.because(message, "Do not trust it. Restore it from a copy, if you have one.")
            );
        };
        Ok((verdict, history))
    }

    pub fn history_of(&self, project: &CheckedProject, run_id: &str) -> Result<RunHistory> {
        let (_, history) = self.verified(project, run_id, |_| {})?;
        Ok(history)
    }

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
