//! The lasting sandbox in which `run_code` keeps its variables.
//!
//! It can only read the workspace. The guards work by looking at the workspace once a command's last process is gone,
//! and this sandbox's processes stay between calls.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use touba_base::paths::{overlap, real_so_far};
use touba_base::{FailureCode, Problem, Result};
use touba_engine::SandboxSpec;
use touba_engine::lasting::{self, CellRequest, CellResult, LastingError, LastingSandbox, Step};
use touba_policies::Grant;
use touba_resolve::{Agent, Request, Role};

use crate::commands::programs::WorkspacePrograms;
use crate::paths::RUN_RECORDS;
use crate::tasks::blocking;
use crate::toolbox::Toolbox;

/// A sandbox, with what it was opened with.
pub(crate) struct Interpreter {
    sandbox: LastingSandbox,
    basis: Basis,
}

/// What a sandbox cannot follow once it has started. A mount hides one file, and not a new one of the same name.
struct Basis {
    python: Option<PathBuf>,
    /// Each hidden path, with its inode.
    hidden: Vec<(PathBuf, Option<u64>)>,
    /// While a file is open, no new one gets its inode.
    _open: Vec<File>,
}

impl Basis {
    fn new<'a>(python: Option<PathBuf>, paths: impl Iterator<Item = &'a Path>) -> Result<Self> {
        let (mut hidden, mut open) = (Vec::new(), Vec::new());
        for path in paths {
            match File::options().read(true).custom_flags(libc::O_PATH).open(path) {
                Ok(file) => {
                    hidden.push((path.to_owned(), Some(file.metadata().map_err(Problem::exhausted)?.ino())));
                    open.push(file);
                }
                Err(_) if !path.exists() => hidden.push((path.to_owned(), None)),
                Err(error) => return Err(Problem::exhausted(error)),
            }
        }
        Ok(Self { python, hidden, _open: open })
    }

    fn differs_from(&self, other: &Self) -> bool {
        self.python != other.python || self.hidden != other.hidden
    }
}

impl Toolbox {
    /// Runs a cell once the earlier ones have ended, in a new sandbox if the last is no longer fit for it.
    pub(crate) async fn run_cell(
        self: &Arc<Self>,
        code: String,
        timeout: Duration,
        cancel: &CancellationToken,
    ) -> Result<CellResult> {
        let work = async {
            let mut kept = self.interpreter.lock().await;
            let this = self.clone();
            let (spec, basis) = blocking(move || this.resolve_interpreter()).await?;
            let outdated = kept.take_if(|last| last.sandbox.has_ended() || last.basis.differs_from(&basis));
            if let Some(outdated) = &outdated {
                outdated.sandbox.close().await;
            }
            let interpreter = match &mut *kept {
                Some(interpreter) => interpreter,
                none => {
                    none.insert(Interpreter { sandbox: LastingSandbox::open(self.asking_engine(), spec).await?, basis })
                }
            };
            let request = CellRequest { code, timeout: Some(timeout), tools: Vec::new(), streams: false };
            match interpreter.sandbox.run_code(request).next().await {
                Ok(Step::Done(cell, _)) => Ok(CellResult { restarted: cell.restarted || outdated.is_some(), ..*cell }),
                Ok(Step::Output(_) | Step::ToolCall { .. }) => unreachable!("it has no tools, and is not streamed"),
                Err(LastingError::Os(errno)) => Err(Problem::exhausted(errno)),
                Err(LastingError::Problem(problem)) if interpreter.sandbox.has_ended() => {
                    Err(problem.with_hint("Its variables and files are lost. The next call starts another."))
                }
                Err(LastingError::Problem(problem)) => Err(problem),
            }
        };
        let cancelled = || Err(FailureCode::Cancelled.because("the call was cancelled", "Call again."));
        cancel.run_until_cancelled(work).await.unwrap_or_else(cancelled)
    }

    /// Ends the sandbox of `run_code`, if there is one, and returns once it is gone.
    pub async fn close_interpreter(&self) {
        if let Some(interpreter) = self.interpreter.lock().await.take() {
            interpreter.sandbox.close().await;
        }
    }

    fn resolve_interpreter(&self) -> Result<(Arc<SandboxSpec>, Basis)> {
        self.workspace.paths.check_unmoved()?;
        let root = &self.workspace.paths.root;
        let programs = WorkspacePrograms::find(&self.settings);
        let mut policy = self.settings.policy.clone();
        policy.grant(Grant::FilesystemRead);
        // That is the time of one command, and would here be the lifetime.
        policy.timeout_ms = None;
        let sandbox = &mut policy.sandbox;
        sandbox.limits.max_output_bytes = Some(self.settings.output_bytes);
        // The commands need those.
        sandbox.published_ports.clear();
        sandbox.read_paths.push(root.clone());
        sandbox.write_paths.retain(|path| !overlap(&real_so_far(path), root));
        sandbox.state_dir.take_if(|path| overlap(&real_so_far(path), root));
        sandbox.interpreter = sandbox.interpreter.take().or_else(|| programs.of_the_project("python", false));
        let python = sandbox.interpreter.clone();

        let spec = self.asking_engine().resolve(&Request {
            role: Role::Lasting { has_workspace: true },
            protected: self.config.iter().cloned().collect(),
            hidden: vec![root.join(RUN_RECORDS)],
            agent: Some(Agent { workspace: root.clone(), ..Agent::default() }),
            ..lasting::request(policy, root, None)?
        })?;
        let basis = Basis::new(python, spec.view.hidden())?;
        Ok((spec, basis))
    }
}
