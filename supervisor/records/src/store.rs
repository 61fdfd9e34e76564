//! A project's runs.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::value::RawValue;
use touba_base::durable::sync_directory_of;
use touba_base::{Problem, Result, RunCode};

use crate::event::{Event, Person, Record, Start, VERSION};
use crate::history::History;
use crate::journal::{self, JournalFiles, JournalWriter, Verified};
use crate::keys::{PublicKey, SigningKey};
use crate::random_hex;
use crate::values::Values;

const DRAFT: &str = ".draft-";

/// The `.touba` directory of a project.
#[derive(Clone, Debug)]
pub struct Store {
    pub directory: PathBuf,
}

/// A run that nobody else can write to.
pub struct OpenRun {
    pub history: History,
    writer: JournalWriter,
}

impl Store {
    pub fn of(project: &Path) -> Self {
        Self { directory: project.join(".touba") }
    }

    /// The store that has this run, in a directory or above it.
    pub fn find(start: &Path, run_id: &str) -> Result<Self> {
        let mut stores = start.ancestors().map(Self::of);
        stores.find(|store| store.files(run_id).is_ok()).ok_or_else(|| not_found(run_id))
    }

    /// Makes its directories, and gives the one that holds the runs.
    pub fn make(&self) -> Result<PathBuf> {
        for directory in ["heads", "runs"].map(|name| self.directory.join(name)).iter().filter(|path| !path.is_dir()) {
            let made = fs::create_dir_all(&self.directory)
                .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(directory));
            made.and_then(|()| sync_directory_of(directory))
                .map_err(|error| Problem::storage("create", directory, &error))?;
        }
        // Stored values must not reach a repository by `git add .`. This fails if the file is there.
        let _ = fs::File::create_new(self.directory.join(".gitignore"))
            .and_then(|mut file| io::Write::write_all(&mut file, b"/*\n!/build/\n"));
        Ok(self.directory.join("runs"))
    }

    /// Newest first.
    pub fn run_ids(&self) -> Vec<String> {
        let entries = fs::read_dir(self.directory.join("runs")).into_iter().flatten().flatten();
        let mut ids: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|id| is_id(id)).collect();
        ids.sort_by(|a, b| b.cmp(a));
        ids
    }

    /// The run appears whole or not at all. Its id, version, input and key are filled in here.
    pub fn create(&self, start: Start, input: &RawValue, key: Option<SigningKey>) -> Result<(OpenRun, Values)> {
        let runs = self.make()?;
        self.sweep(&runs);
        let now = crate::now();
        let run_id = format!("{}-{}", now.replace(['-', ':', '.'], ""), random_hex::<4>());
        let (draft, home) = (runs.join(format!("{DRAFT}{run_id}")), runs.join(&run_id));
        let files =
            JournalFiles { journal: draft.join("journal.jsonl"), head: self.head_of(&run_id), run_id: run_id.clone() };
        let fill = || {
            fs::create_dir(&draft).map_err(|error| Problem::storage("create", &home, &error))?;
            let values = Values::create(draft.join("values"))?;
            let public_key = key.as_ref().map(SigningKey::public_hex);
            let start =
                Start { journal_version: VERSION.into(), run_id, input: values.put(input)?, public_key, ..start };
            let mut writer = JournalWriter::lock(&files, true, key)?;
            writer.append(&[Event::RunStarted(start.clone())], 0)?;
            let publish = || -> io::Result<()> {
                writer.sync_head()?;
                [&files.head, &files.journal].into_iter().try_for_each(|path| sync_directory_of(path))?;
                fs::rename(&draft, &home).and_then(|()| sync_directory_of(&home))
            };
            publish().map_err(|error| Problem::storage("create", &home, &error))?;
            writer.moved_to(&home.join("journal.jsonl"));
            Ok((OpenRun { history: History::new(start), writer }, Values::open(home.join("values"))?))
        };
        fill().inspect_err(|_| _ = fs::remove_dir_all(&draft).and_then(|()| fs::remove_file(&files.head)))
    }

    /// With a key, the journal must be one that this key has signed.
    pub fn open(&self, run_id: &str, key: Option<SigningKey>) -> Result<OpenRun> {
        let files = self.files(run_id)?;
        let mut writer = JournalWriter::lock(&files, false, key)?;
        let public = writer.key.as_ref().map(PublicKey::of);
        if let Some(key) = &writer.key
            && self.start(run_id)?.public_key != Some(key.public_hex())
        {
            return Err(RunCode::KeyInvalid
                .because("this run was not begun with that key", "Give the same --signing-key, or none."));
        }
        let history;
        (history, writer.end) = fold(&files, public.as_ref())?;
        Ok(OpenRun { history, writer })
    }

    pub fn history(&self, run_id: &str) -> Result<History> {
        fold(&self.files(run_id)?, None).map(|(history, _)| history)
    }

    /// Only the first record, unchecked.
    pub fn start(&self, run_id: &str) -> Result<Start> {
        let mut start = None;
        let read = journal::read(&self.files(run_id)?, None, |record: Record| {
            start = if let Event::RunStarted(start) = record.event { Some(start) } else { None };
            false
        });
        start.ok_or_else(|| read.err().unwrap_or_else(|| not_found(run_id)))
    }

    pub fn verify(&self, run_id: &str, key: Option<&PublicKey>, mut visit: impl FnMut(&Record)) -> Result<Verified> {
        let mut has_ended = false;
        journal::read(&self.files(run_id)?, key, |record| {
            visit(&record);
            let may_follow = !has_ended || record.event.may_follow_the_end();
            has_ended |= matches!(record.event, Event::RunFinished { .. });
            may_follow && matches!(record.event, Event::RunStarted(_)) == (record.seq == 0)
        })
    }

    pub fn journal_of(&self, run_id: &str) -> Result<PathBuf> {
        self.files(run_id).map(|files| files.journal)
    }

    pub fn values(&self, history: &History) -> Result<Values> {
        Values::open(self.directory.join("runs").join(&history.start.run_id).join("values"))
    }

    /// The values go first, so that this works on a full disk and on a damaged journal.
    pub fn purge(&self, run_id: &str) -> Result<()> {
        let files = self.files(run_id)?;
        let directory = files.journal.with_file_name("values");
        let lock = JournalWriter::lock(&files, false, None)
            .map(Some)
            .or_else(|problem| if problem.is(RunCode::Busy) { Err(problem) } else { Ok(None) })?;
        match fs::remove_dir_all(&directory).and_then(|()| sync_directory_of(&directory)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(Problem::storage("remove", &directory, &error));
            }
            _ => drop(lock),
        }
        let mut run = self.open(run_id, None)?;
        if run.history.is_purged { Ok(()) } else { run.note(Event::ValuesPurged { by: Person::current() }) }
    }

    pub fn head_of(&self, run_id: &str) -> PathBuf {
        self.directory.join(format!("heads/{run_id}.json"))
    }

    fn files(&self, run_id: &str) -> Result<JournalFiles> {
        let home = Some(self.directory.join("runs").join(run_id)).filter(|home| is_id(run_id) && home.is_dir());
        let journal = home.ok_or_else(|| not_found(run_id))?.join("journal.jsonl");
        Ok(JournalFiles { run_id: run_id.into(), journal, head: self.head_of(run_id) })
    }

    /// A draft whose maker was killed holds an input.
    fn sweep(&self, runs: &Path) {
        for entry in fs::read_dir(runs).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let Some(run_id) = name.to_str().and_then(|name| name.strip_prefix(DRAFT)) else { continue };
            let age = entry.metadata().and_then(|stat| stat.modified()).ok().and_then(|then| then.elapsed().ok());
            if age > Some(Duration::from_secs(600)) {
                let _ = fs::remove_dir_all(entry.path()).and_then(|()| fs::remove_file(self.head_of(run_id)));
            }
        }
    }
}

impl OpenRun {
    /// The events are on the disk when this returns.
    pub fn record(&mut self, events: &[Event], active_ms: u64) -> Result<()> {
        self.writer.append(events, active_ms)?;
        self.history.active_ms = active_ms;
        events.iter().for_each(|event| self.history.apply(event).expect("callers record only what can follow"));
        Ok(())
    }

    /// For what a person does, which takes none of the run's time.
    pub fn note(&mut self, event: Event) -> Result<()> {
        self.record(&[event], self.history.active_ms)
    }

    pub fn end(&self) -> &Verified {
        &self.writer.end
    }

    pub fn is_signing(&self) -> bool {
        self.writer.key.is_some()
    }
}

fn fold(files: &JournalFiles, key: Option<&PublicKey>) -> Result<(History, Verified)> {
    let mut history: Option<History> = None;
    let end = journal::read(files, key, |record: Record| match (&mut history, record.event) {
        (None, Event::RunStarted(start)) => history.replace(History::new(start)).is_none(),
        (None, _) => false,
        (Some(history), event) => {
            history.active_ms = record.active_ms;
            history.apply(&event).is_some()
        }
    })?;
    Ok((history.expect("a journal that was read has its first record"), end))
}

fn is_id(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn not_found(run_id: &str) -> Problem {
    let hint = "Run this in the project's directory. Its runs are the names in .touba/runs.";
    RunCode::NotFound.because(format!("there is no run {run_id:?}"), hint)
}
