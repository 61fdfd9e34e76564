//! A workspace that is open for calls, with all that its tools share.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tokio::sync::{Mutex, Semaphore};
use touba_base::{GivenWarnings, Result, WorkspaceCode};
use touba_engine::{Engine, Questions};
use touba_resolve::{Denials, SecretSource};
use touba_workspace::WorkspaceRecords;
use touba_workspace::guards::GuardRecord;

use crate::interpreter::Interpreter;
use crate::paths::WorkspacePaths;
use crate::settings::{IN_A_WORKSPACE, Restrictions, ToolSettings};
use crate::workspace::Workspace;

/// How many commands run at once. Further ones wait, and their time starts when their turn comes.
const MAX_COMMANDS: usize = 8;

/// A workspace with its settings, ready for calls of the agent tools.
pub struct Toolbox {
    pub workspace: Workspace,
    pub(crate) settings: ToolSettings,
    pub(crate) engine: Engine,
    /// The settings file that the person named, unless it was a pipe.
    pub(crate) config: Option<PathBuf>,
    pub(crate) guard: GuardRecord,
    /// The warnings about commands' policies that have been given already.
    pub(crate) warnings: GivenWarnings,
    /// Has a permit for each command that may run.
    pub(crate) turns: Semaphore,
    /// Has a permit for each parser that may run.
    pub(crate) parsers: Semaphore,
    /// Once this is set, commands and cells ask about hosts that are not listed.
    pub questions: OnceLock<Arc<Questions>>,
    /// A call of `run_code` holds this lock.
    pub(crate) interpreter: Mutex<Option<Interpreter>>,
}

impl Toolbox {
    /// Opens a workspace, and reads its settings once. Both paths are absolute.
    pub fn open(workspace: &Path, config: Option<&Path>, restrictions: &Restrictions) -> Result<Self> {
        let root = touba_resolve::real_directory("workspace", workspace)
            .map_err(|refusal| refusal.recoded(WorkspaceCode::Invalid))?;
        let engine = Engine::new()?;
        let records = WorkspaceRecords::of(&root)?;
        let mut guard = GuardRecord::new(root.clone());
        let (mut set_aside, before) = guard.recover(&records)?;
        let is_users = |path: &Path| before.as_ref().is_none_or(|before| before.had(path));
        let mut settings = ToolSettings::load(&root, config, is_users)?;
        settings.restrict(&root, restrictions)?;
        guard.lift_from(&settings.policy.sandbox.write_paths);
        records.make()?;

        let config = config.filter(|file| file.is_file()).map(Path::to_owned);
        let mut own = engine.own_places();
        own.files.extend(config.clone());
        let mut paths = WorkspacePaths::open(root, workspace.into(), &settings.policy.sandbox.deny_paths, own)?;
        paths.read_only = Denials::of_writing(settings.policy.sandbox.protect_paths.clone())?;
        let workspace = Workspace {
            paths,
            redactor: SecretSource::Environment.redactor(&settings.policy.secrets)?,
            notes: std::mem::take(&mut settings.notes).into(),
            records,
        };
        if !set_aside.is_empty() {
            let mut call = workspace.begin_reading(workspace.call_of("recover", None));
            workspace.report_set_aside(&mut set_aside, &mut call.end);
            workspace.finish(call, Ok(()))?;
        }
        // If the user wrote it, going on would drop whatever it restricts.
        if config.is_none()
            && let Some(aside) = set_aside.iter().find(|aside| IN_A_WORKSPACE.contains(&aside.path.as_str()))
        {
            return Err(
                WorkspaceCode::SettingsInvalid.because(aside.to_string(), "Look at it, and then start Touba again.")
            );
        }
        let turns = Semaphore::new(MAX_COMMANDS);
        let parsers = Semaphore::new(parsers_at_once());
        let warnings = GivenWarnings::default();
        let (questions, interpreter) = (OnceLock::new(), None.into());
        Ok(Self { workspace, settings, engine, config, guard, warnings, turns, parsers, questions, interpreter })
    }

    /// Gives the engine for what may reach hosts.
    pub(crate) fn asking_engine(&self) -> Engine {
        self.engine.clone().asking(self.questions.get().cloned())
    }

    /// Gives the names of the gates, in the order of the settings.
    pub fn gates(&self) -> impl Iterator<Item = &str> {
        self.settings.gates.keys().map(String::as_str)
    }
}

/// Gives how many parsers may run at once: one to a core, up to eight.
pub(crate) fn parsers_at_once() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(8)
}
