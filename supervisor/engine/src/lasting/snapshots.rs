//! Saves and restores a lasting sandbox's files. The supervisor does that itself, and asks the agent for none of them.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::fcntl::OFlag;
use touba_base::files::open_exactly;
use touba_base::{Problem, Result};
use touba_frames::Request;
use touba_resolve::{PRIVATE_DIRECTORY, Role};
use touba_workspace::changes::{Progress, SandboxFiles};

use super::{LastingResult, LastingSandbox, closed};
use crate::process::open_directory_of;
use crate::recorder::StopOnDrop;
use crate::sandbox::ScratchPlace;
use crate::{Recorder, SandboxSpec};

impl LastingSandbox {
    /// Saves the files, and gives the snapshot's id.
    pub async fn snapshot(&self) -> LastingResult<String> {
        let spec = self.spec().await?;
        let scratch = self.scratch(&spec)?;
        Ok(with_files(spec, scratch, |files, progress| files.save(progress)).await?)
    }

    /// Makes the files what they were in a snapshot. Processes and variables stay as they are.
    pub async fn restore(&self, id: String) -> LastingResult<()> {
        // The guards' last sweep waits for this, since what is restored may be something that the sandbox planted.
        let turn = self.outside_writers.clone().acquire_owned().await;
        let Ok(turn) = turn else { return Err(self.shared.link.until_ended().await.cause.into()) };
        let Some(spec) = self.spec.upgrade() else { return Err(closed().into()) };
        let (scratch, steps, starting_files) =
            (self.scratch(&spec)?, self.steps.clone(), spec.view.lasting.files.clone());
        // The task goes on if the caller gives up, so that all that it writes is recorded.
        let restore = tokio::spawn(async move {
            let _turn = turn;
            let mut recorder = None;
            if has_workspace(&spec) {
                recorder = Some(Recorder::begin_for_a_restore(&spec.view, steps.end_step().await).await?);
            }
            let restored = with_files(spec, scratch, move |files, progress| files.restore(&id, progress)).await;
            if let Some(recorder) = recorder {
                recorder.end().await;
            }
            restored
        });
        restore.await.map_err(|error| Problem::exhausted(std::io::Error::other(error)))??;
        // Those of the snapshot may be for another Python, or other packages.
        self.shared.link.ask::<String>(Request::Start(starting_files), Vec::new()).await.map(drop)
    }

    /// The spec goes when the sandbox ends, since the guards' placeholders go with it.
    async fn spec(&self) -> LastingResult<Arc<SandboxSpec>> {
        match self.spec.upgrade().filter(|_| !self.has_ended()) {
            Some(spec) => Ok(spec),
            None => Err(self.shared.link.until_ended().await.cause.into()),
        }
    }

    fn scratch(&self, spec: &SandboxSpec) -> Result<OwnedFd> {
        let opened = match &self.scratch {
            ScratchPlace::Mounted(launcher) => open_directory_of(launcher, spec.enforcement.scratch()),
            ScratchPlace::OnTheHost(path) => open_exactly(path, OFlag::O_PATH | OFlag::O_DIRECTORY),
        };
        opened.map_err(Problem::exhausted)
    }
}

async fn with_files<T: Send + 'static>(
    spec: Arc<SandboxSpec>,
    scratch: OwnedFd,
    work: impl FnOnce(&SandboxFiles, &Progress) -> Result<T> + Send + 'static,
) -> Result<T> {
    let progress = StopOnDrop::default();
    let threads_progress = progress.0.clone();
    let done = tokio::task::spawn_blocking(move || work(&files_of(&spec, scratch), &threads_progress)).await;
    done.map_err(|error| Problem::exhausted(std::io::Error::other(error)))?
}

fn has_workspace(spec: &SandboxSpec) -> bool {
    spec.view.role == Role::Lasting { has_workspace: true }
}

fn files_of(spec: &SandboxSpec, scratch: OwnedFd) -> SandboxFiles<'_> {
    let [private, work] = spec.enforcement.places_in_scratch(PRIVATE_DIRECTORY.as_ref());
    let workspace = has_workspace(spec).then(|| spec.view.base.clone());
    SandboxFiles { view: &spec.view, scratch, private, work, workspace }
}
