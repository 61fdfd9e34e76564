//! A project's runs on the disk: creating, opening, verifying and purging them.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::value::RawValue;
use touba_base::durable::sync_directory_of;
use touba_base::{Problem, Result, RunCode};

use crate::event::{Person, Record, RunEvent, RunStart, VERSION};
use crate::history::{HistoryBuilder, RunHistory};
use crate::journal::{self, JournalFiles, JournalWriter, Verified};
use crate::keys::{PublicKey, SigningKey};
use crate::random_hex;
use crate::values::Values;

/// Begins the name of a run's directory while it is being filled.
const DRAFT: &str = ".draft-";

/// The `.touba` directory of a project.
#[derive(Clone, Debug)]
pub struct RunStore {
    pub directory: PathBuf,
}

/// A run whose journal this process has locked, so that nobody else can write to it.
pub struct OpenRun {
    pub history: RunHistory,
    writer: JournalWriter,
}

/// What was found of a run's stored values.
#[derive(Clone, Copy, Default, serde::Serialize, schemars::JsonSchema)]
pub struct VerifiedValues {
    /// How many inputs and results are stored as the journal names them.
    pub values: u64,
    /// A person has removed the values.
    pub purged: bool,
}

impl VerifiedValues {
    /// Words this for a person to read.
    pub fn describe(&self) -> String {
        if self.purged {
            return "Its values have been purged.".into();
        }
        format!("Each stored value is the one that it names ({} in all).", self.values)
    }
}

impl RunStore {
    /// Names the store of the project in this directory. Nothing is made yet.
    pub fn of(project: &Path) -> Self {
        Self { directory: project.join(".touba") }
    }

    /// Finds the store that has this run, in a directory or above it.
    pub fn find(start: &Path, run_id: &str) -> Result<Self> {
        let mut stores = start.ancestors().map(Self::of);
        stores.find(|store| store.files(run_id).is_ok()).ok_or_else(|| not_found(run_id))
    }

    /// Makes the store's directories, and gives the one that holds the runs.
    pub fn make(&self) -> Result<PathBuf> {
        for name in ["heads", "runs"] {
            let directory = self.directory.join(name);
            if directory.is_dir() {
                continue;
            }
            let failed = |error| Problem::storage("create", &directory, &error);
            fs::create_dir_all(&self.directory).map_err(failed)?;
            DirBuilder::new().recursive(true).mode(0o700).create(&directory).map_err(failed)?;
            sync_directory_of(&directory).map_err(failed)?;
        }
        // Stored values must not reach a repository by `git add .`. A file that is there already stays as it is.
        if let Ok(mut file) = fs::File::create_new(self.directory.join(".gitignore")) {
            let _ = io::Write::write_all(&mut file, b"/*\n!/build/\n");
        }
        Ok(self.directory.join("runs"))
    }

    /// Lists the ids of the runs, newest first.
    pub fn run_ids(&self) -> Vec<String> {
        let entries = fs::read_dir(self.directory.join("runs")).into_iter().flatten().flatten();
        let mut ids: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|id| is_id(id)).collect();
        ids.sort_by(|a, b| b.cmp(a));
        ids
    }

    /// Creates a run, which appears whole or not at all. Its id, version, input and key are filled in here.
    pub fn create(&self, start: RunStart, input: &RawValue, key: Option<SigningKey>) -> Result<(OpenRun, Values)> {
        let runs = self.make()?;
        self.sweep(&runs);
        let run_id = format!("{}-{}", crate::now().replace(['-', ':', '.'], ""), random_hex::<4>());
        let draft = runs.join(format!("{DRAFT}{run_id}"));
        let start = RunStart {
            journal_version: VERSION.into(),
            run_id: run_id.clone(),
            public_key: key.as_ref().map(SigningKey::public_hex),
            ..start
        };
        let created = self.fill_and_publish(&draft, start, input, key);
        if created.is_err() {
            self.discard(&draft, &run_id);
        }
        created
    }

    fn fill_and_publish(
        &self,
        draft: &Path,
        mut start: RunStart,
        input: &RawValue,
        key: Option<SigningKey>,
    ) -> Result<(OpenRun, Values)> {
        let home = draft.with_file_name(&start.run_id);
        let failed = |error| Problem::storage("create", &home, &error);
        fs::create_dir(draft).map_err(failed)?;
        start.input = Values::create(draft.join("values"))?.put(input)?;

        let files = JournalFiles {
            run_id: start.run_id.clone(),
            journal: draft.join("journal.jsonl"),
            head: self.head_of(&start.run_id),
        };
        let mut writer = JournalWriter::create(&files, key)?;
        writer.append(&[RunEvent::RunStarted(start.clone())], 0)?;

        // Everything is on the disk before the rename lets anybody see the run.
        writer.sync_head().map_err(failed)?;
        sync_directory_of(&files.head).map_err(failed)?;
        sync_directory_of(&files.journal).map_err(failed)?;
        fs::rename(draft, &home).map_err(failed)?;
        sync_directory_of(&home).map_err(failed)?;
        writer.moved_to(&home.join("journal.jsonl"));

        let values = Values::open(home.join("values"))?;
        Ok((OpenRun { history: RunHistory::new(start, crate::now()), writer }, values))
    }

    /// Removes a draft. Its head goes only with it, since a draft that is gone may have become a run.
    fn discard(&self, draft: &Path, run_id: &str) {
        if fs::remove_dir_all(draft).is_ok() {
            let _ = fs::remove_file(self.head_of(run_id));
        }
    }

    /// Locks a run and reads its journal. With a key, the journal must be one that this key has signed.
    pub fn open(&self, run_id: &str, key: Option<SigningKey>) -> Result<OpenRun> {
        let files = self.files(run_id)?;
        let mut writer = JournalWriter::lock(&files, key)?;
        let public = writer.key.as_ref().map(PublicKey::of);
        if let Some(key) = &writer.key
            && self.start(run_id)?.public_key != Some(key.public_hex())
        {
            return Err(RunCode::KeyInvalid
                .because("this run was not begun with that key", "Give the same --signing-key, or none."));
        }
        let (history, end) = fold(&files, public.as_ref())?;
        writer.end = end;
        Ok(OpenRun { history, writer })
    }

    /// Reads where a run stands, without locking it.
    pub fn history(&self, run_id: &str) -> Result<RunHistory> {
        fold(&self.files(run_id)?, None).map(|(history, _)| history)
    }

    /// Reads only a run's first record. The rest of the journal is not checked.
    pub fn start(&self, run_id: &str) -> Result<RunStart> {
        let mut start = None;
        let read = journal::read(&self.files(run_id)?, None, |record: Record| {
            if let RunEvent::RunStarted(first) = record.event {
                start = Some(first);
            }
            // Rejecting the record stops the reading.
            false
        });
        if let Some(start) = start {
            return Ok(start);
        }
        read?;
        Err(not_found(run_id))
    }

    /// Checks a run's journal, and shows each record to `visit` on the way.
    pub fn verify(&self, run_id: &str, key: Option<&PublicKey>, mut visit: impl FnMut(&Record)) -> Result<Verified> {
        let mut has_ended = false;
        journal::read(&self.files(run_id)?, key, |record| {
            visit(&record);
            let may_follow = !has_ended || record.event.may_follow_the_end();
            has_ended |= matches!(record.event, RunEvent::RunFinished { .. });
            may_follow && matches!(record.event, RunEvent::RunStarted(_)) == (record.seq == 0)
        })
    }

    /// Checks that each value that a run's journal names is stored unchanged. None need be there after a purge.
    pub fn verify_values(&self, run_id: &str) -> Result<VerifiedValues> {
        let directory = self.files(run_id)?.journal.with_file_name("values");
        let values = Values::open(directory.clone());
        let mut found = VerifiedValues::default();
        let mut is_one_missing = false;
        let mut flaw = None;
        self.verify(run_id, None, |record| {
            found.purged |= matches!(record.event, RunEvent::ValuesPurged { .. });
            let Some(digest) = record.event.stored_value() else { return };
            match values.as_ref().map_err(Problem::clone).and_then(|values| values.get(digest)) {
                Ok(_) => found.values += 1,
                Err(problem) if problem.is(RunCode::ValuesPurged) => is_one_missing = true,
                Err(problem) => _ = flaw.get_or_insert(problem),
            }
        })?;
        if is_one_missing && !found.purged {
            let message = format!("a stored value is missing from {}, and no purge is on record", directory.display());
            let hint =
                "Restore it from a copy. If you removed the values yourself, record that with `touba journal purge`.";
            flaw.get_or_insert(RunCode::JournalInvalid.because(message, hint));
        }
        flaw.map_or(Ok(found), Err)
    }

    /// Says whether a process has the run open just now.
    pub fn is_in_use(&self, run_id: &str) -> bool {
        let journal = self.journal_of(run_id).ok().and_then(|path| touba_base::files::open_file(path).ok());
        journal.is_some_and(|journal| matches!(journal.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }

    /// Gives the path of a run's journal.
    pub fn journal_of(&self, run_id: &str) -> Result<PathBuf> {
        self.files(run_id).map(|files| files.journal)
    }

    /// Opens a run's stored values.
    pub fn values(&self, history: &RunHistory) -> Result<Values> {
        Values::open(self.directory.join("runs").join(&history.start.run_id).join("values"))
    }

    /// Removes a run's stored values, and records that. The values go first, so that this works on a full disk and on
    /// a damaged journal.
    pub fn purge(&self, run_id: &str) -> Result<()> {
        let files = self.files(run_id)?;
        let lock = match JournalWriter::lock(&files, None) {
            Err(problem) if problem.is(RunCode::Busy) => return Err(problem),
            locked => locked.ok(),
        };
        let directory = files.journal.with_file_name("values");
        let removed = fs::remove_dir_all(&directory).and_then(|()| sync_directory_of(&directory));
        if let Err(error) = removed
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(Problem::storage("remove", &directory, &error));
        }
        drop(lock);

        let mut run = self.open(run_id, None)?;
        if run.history.is_purged {
            return Ok(());
        }
        run.note(RunEvent::ValuesPurged { by: Person::current() })
    }

    /// Gives the path of the head of a run's journal.
    pub fn head_of(&self, run_id: &str) -> PathBuf {
        self.directory.join(format!("heads/{run_id}.json"))
    }

    fn files(&self, run_id: &str) -> Result<JournalFiles> {
        let home = self.directory.join("runs").join(run_id);
        if !is_id(run_id) || !home.is_dir() {
            return Err(not_found(run_id));
        }
        Ok(JournalFiles { run_id: run_id.into(), journal: home.join("journal.jsonl"), head: self.head_of(run_id) })
    }

    /// Removes old drafts of runs. One whose maker was killed still holds an input.
    fn sweep(&self, runs: &Path) {
        for entry in fs::read_dir(runs).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let Some(run_id) = name.to_str().and_then(|name| name.strip_prefix(DRAFT)) else { continue };
            let age = entry.metadata().and_then(|stat| stat.modified()).ok().and_then(|then| then.elapsed().ok());
            if age > Some(Duration::from_secs(600)) {
                self.discard(&entry.path(), run_id);
            }
        }
    }
}

impl OpenRun {
    /// Appends events to the journal and to the history. They are on the disk when this returns.
    pub fn record(&mut self, events: &[RunEvent], active_ms: u64) -> Result<()> {
        self.writer.append(events, active_ms)?;
        self.history.active_ms = active_ms;
        for event in events {
            let can_follow = self.history.apply(event);
            assert!(can_follow, "callers record only what can follow");
        }
        Ok(())
    }

    /// Records what a person did, which takes none of the run's time.
    pub fn note(&mut self, event: RunEvent) -> Result<()> {
        self.record(&[event], self.history.active_ms)
    }

    /// Says where the journal ends now.
    pub fn end(&self) -> &Verified {
        &self.writer.end
    }

    pub fn is_signing(&self) -> bool {
        self.writer.key.is_some()
    }
}

/// Checks a journal, and adds its events up. Also says where it ends.
fn fold(files: &JournalFiles, key: Option<&PublicKey>) -> Result<(RunHistory, Verified)> {
    let mut builder = HistoryBuilder::default();
    let end = journal::read(files, key, |record| builder.add(&record))?;
    let history = builder.finish().expect("a journal that was read has its first record, and none that does not fit");
    Ok((history, end))
}

fn is_id(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn not_found(run_id: &str) -> Problem {
    let hint = "Run this in the project's directory. Its runs are the names in .touba/runs.";
    RunCode::NotFound.because(format!("there is no run {run_id:?}"), hint)
}
