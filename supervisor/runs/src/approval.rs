//! A call that needs a person's approval, and its checkpoint.

use std::fs;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use touba_base::durable::{PRIVATE, PendingFile, directory_of};
use touba_base::paths::real_so_far;
use touba_base::{Problem, Result, RunCode, text};
use touba_records::{CallStage, OpenRun, Person, RunEvent, RunHistory, RunStore};

use crate::files::{TextFile, pretty};

const VERSION: &str = "touba-checkpoint-v1";

/// Names a call that waits for a person. Its input and the decision are in the run's own record.
#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    #[schemars(extend("const" = VERSION))]
    checkpoint_version: String,
    /// The project's directory, from the checkpoint's own.
    project: PathBuf,
    pub(crate) run_id: String,
    step: usize,
    #[serde(rename = "ref")]
    reference: String,
    /// The salted digest of the call's input, with its references resolved.
    call: String,
}

fn invalid(message: String) -> Problem {
    RunCode::CheckpointInvalid.because(message, "`touba run --resume` writes the checkpoint of a call that waits.")
}

fn decided() -> Problem {
    RunCode::CheckpointInvalid.because("this call has been decided already", "Go on with `touba run --resume`.")
}

impl Checkpoint {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let text = TextFile::read(path, &name, 1 << 20)
            .map_err(|error| invalid(format!("cannot read the checkpoint {name}: {}", text::cause(&error))))?;
        text.parse_versioned(
            "checkpoint_version",
            VERSION,
            RunCode::CheckpointInvalid,
            "Move it away. `touba run --resume` writes it again.",
        )
    }

    /// Makes the checkpoint of the call that waits, if one does. `project` and the checkpoint's `path` are real paths.
    pub(crate) fn of(history: &RunHistory, project: &Path, path: &Path) -> Option<Self> {
        let (step, call) = history.waiting()?;
        let project = Path::new(".").join(pathdiff::diff_paths(project, directory_of(path))?);
        let run_id = history.start.run_id.clone();
        let reference = history.steps[step].reference.clone();
        Some(Self { checkpoint_version: VERSION.into(), project, run_id, step, reference, call: call.into() })
    }

    /// Finds the checkpoints of a project's own runs that lie directly in its `.touba`. `project` is a real path.
    ///
    /// Gives the path of each, and the id of its run.
    pub fn all_in(project: &Path) -> Vec<(PathBuf, String)> {
        let mut found = Vec::new();
        for entry in fs::read_dir(RunStore::of(project).directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_file())
                && let Ok(checkpoint) = Self::load(&path)
                && real_so_far(&directory_of(&path).join(&checkpoint.project)) == project
            {
                found.push((path, checkpoint.run_id));
            }
        }
        found
    }

    /// Removes those of one run.
    pub fn remove_all_of(project: &Path, run_id: &str) -> Result<()> {
        for (path, _) in Self::all_in(project).iter().filter(|(_, id)| id == run_id) {
            fs::remove_file(path).map_err(|error| Problem::storage("remove", path, &error))?;
        }
        Ok(())
    }

    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        PendingFile::new(path, pretty(self).as_bytes(), PRIVATE)?.create()
    }
}

/// A call that waits for a person. Nobody else can touch its run meanwhile, so what is decided is what was shown.
pub struct PendingCall {
    pub run_id: String,
    pub call_id: String,
    pub reference: String,
    /// Exactly what the handler will be given.
    pub input: Box<RawValue>,
    step: usize,
    digest: String,
    run: OpenRun,
}

impl PendingCall {
    /// Opens the call that the checkpoint at this absolute path names.
    pub fn open(path: &Path) -> Result<Self> {
        let checkpoint = Checkpoint::load(path)?;
        let Checkpoint { run_id, step, reference, call, .. } = &checkpoint;
        let store = RunStore::of(&directory_of(&real_so_far(path)).join(&checkpoint.project));
        let run = store.open(run_id, None)?;
        match run.history.steps.get(*step).filter(|known| known.reference == *reference).map(|known| &known.stage) {
            Some(CallStage::Asked(asked)) if asked == call && run.history.end.is_none() => {}
            None | Some(CallStage::Asked(_)) => {
                return Err(invalid(format!("{} names a call that its run does not wait for", path.display())));
            }
            Some(_) => return Err(decided()),
        }
        Self::at(&store, run, *step, call.clone())
    }

    /// Opens the call that a run waits at, wherever its checkpoint is.
    pub fn of_run(project: &Path, run_id: &str) -> Result<Self> {
        let store = RunStore::of(project);
        let run = store.open(run_id, None)?;
        let (step, digest) =
            run.history.waiting().map(|(step, digest)| (step, digest.to_owned())).ok_or_else(decided)?;
        Self::at(&store, run, step, digest)
    }

    fn at(store: &RunStore, run: OpenRun, step: usize, digest: String) -> Result<Self> {
        Ok(Self {
            run_id: run.history.start.run_id.clone(),
            call_id: run.history.call_id(step),
            reference: run.history.steps[step].reference.clone(),
            input: store.values(&run.history)?.get(&digest)?,
            step,
            digest,
            run,
        })
    }

    /// Gives the salted digest of the call's input.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// Names the command that began the run, unless that was `touba run`.
    pub fn driver(&self) -> Option<&str> {
        self.run.history.start.driver.as_deref()
    }

    /// Says where the run's journal ends now.
    pub fn journal_end(&self) -> &touba_records::Verified {
        self.run.end()
    }

    /// Records the decision, and gives the person in whose name it was recorded.
    pub fn decide(&mut self, approved: bool) -> Result<Person> {
        let by = Person::current();
        let call = self.digest.clone();
        self.run.note(RunEvent::ApprovalDecided { step: self.step, call, approved, by: by.clone() })?;
        Ok(by)
    }
}
