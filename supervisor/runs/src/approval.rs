//! Where a person takes part: the checkpoint of a call that needs approval, and an effect with no recorded end.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use touba_base::durable::{Draft, PRIVATE, directory_of};
use touba_base::paths::real_so_far;
use touba_base::{Problem, Result, RunCode, text};
use touba_records::{Event, History, OpenRun, Outcome, Person, Stage, Store};

use crate::files::{Files, Text, pretty};
use crate::json::one_line;
use crate::project::Project;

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
        let text = Text::read(path, &name, 1 << 20)
            .map_err(|error| invalid(format!("cannot read the checkpoint {name}: {}", text::cause(&error))))?;
        text.parse_versioned(
            "checkpoint_version",
            VERSION,
            RunCode::CheckpointInvalid,
            "Move it away. `touba run --resume` writes it again.",
        )
    }

    /// For the call that waits, if one does. Both paths are real.
    pub(crate) fn of(history: &History, project: &Path, path: &Path) -> Option<Self> {
        let (step, call) = history.waiting()?;
        let project = Path::new(".").join(pathdiff::diff_paths(project, directory_of(path))?);
        let (run_id, reference) = (history.start.run_id.clone(), history.steps[step].reference.clone());
        Some(Self { checkpoint_version: VERSION.into(), project, run_id, step, reference, call: call.into() })
    }

    /// Those of a project's own runs that lie directly in its `.touba`, each with its run's id. `project` is real.
    pub fn all_in(project: &Path) -> impl Iterator<Item = (PathBuf, String)> {
        let entries = std::fs::read_dir(Store::of(project).directory).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file())).filter_map(move |entry| {
            let (path, checkpoint) = (entry.path(), Self::load(&entry.path()).ok()?);
            (real_so_far(&directory_of(&path).join(&checkpoint.project)) == project)
                .then_some((path, checkpoint.run_id))
        })
    }

    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        Draft::new(path, pretty(self).as_bytes(), PRIVATE)?.create()
    }
}

/// A call that waits. Nobody else can touch its run meanwhile, so what is decided is what was shown.
pub struct Pending {
    pub run_id: String,
    pub call_id: String,
    pub reference: String,
    /// Exactly what the handler will be given.
    pub input: Box<RawValue>,
    step: usize,
    digest: String,
    run: OpenRun,
}

impl Pending {
    /// `path` is absolute.
    pub fn open(path: &Path) -> Result<Self> {
        let checkpoint = Checkpoint::load(path)?;
        let Checkpoint { run_id, step, reference, call, .. } = &checkpoint;
        let store = Store::of(&directory_of(&real_so_far(path)).join(&checkpoint.project));
        let run = store.open(run_id, None)?;
        match run.history.steps.get(*step).filter(|known| known.reference == *reference).map(|known| &known.stage) {
            Some(Stage::Asked(asked)) if asked == call && run.history.end.is_none() => {}
            None | Some(Stage::Asked(_)) => {
                return Err(invalid(format!("{} names a call that its run does not wait for", path.display())));
            }
            Some(_) => return Err(decided()),
        }
        Self::at(&store, run, *step, call.clone())
    }

    /// The call that a run waits at, wherever its checkpoint is.
    pub fn of_run(project: &Path, run_id: &str) -> Result<Self> {
        let store = Store::of(project);
        let run = store.open(run_id, None)?;
        let (step, digest) =
            run.history.waiting().map(|(step, digest)| (step, digest.to_owned())).ok_or_else(decided)?;
        Self::at(&store, run, step, digest)
    }

    fn at(store: &Store, run: OpenRun, step: usize, digest: String) -> Result<Self> {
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

    /// The salted digest of the input.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// Where the run's journal ends now.
    pub fn journal_end(&self) -> &touba_records::Verified {
        self.run.end()
    }

    pub fn decide(&mut self, approved: bool) -> Result<Person> {
        let (step, call, by) = (self.step, self.digest.clone(), Person::current());
        self.run.note(Event::ApprovalDecided { step, call, approved, by: by.clone() }).map(|()| by)
    }
}

/// Settles the named call, or else the oldest, that began and has no recorded end: with the value that it had, or to
/// be made again. Gives its id, and those of the calls that are still unsettled.
pub fn settle(
    store: &Store,
    run_id: &str,
    call_id: Option<&str>,
    value: Option<&RawValue>,
) -> Result<(String, Vec<String>)> {
    let mut run = store.open(run_id, None)?;
    let uncertain = |history: &History| -> Vec<_> {
        history.steps_that(|stage| *stage == Stage::Started).map(|step| (step, history.call_id(step))).collect()
    };
    let Some((step, id)) =
        uncertain(&run.history).into_iter().find(|(_, id)| call_id.is_none_or(|wanted| wanted == id))
    else {
        let message = format!("the run {run_id} has no such call without a recorded end");
        return Err(RunCode::NotFound.because(message, "`touba run --resume` names the calls that need settling."));
    };
    let keep = |value| {
        let project = Project::load(&mut Files::new(directory_of(&store.directory), None))?;
        store.values(&run.history)?.put(&project.known_secrets().value(&one_line(value))).map(Outcome::Value)
    };
    let outcome = value.map(keep).transpose()?;
    run.note(Event::CallResolved { step, outcome, by: Person::current() })?;
    Ok((id, uncertain(&run.history).into_iter().map(|(_, id)| id).collect()))
}
