//! The state that all requests share, and the turns that keep them from getting in each other's way.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock, watch};
use touba_base::{Problem, Result, StudioCode};

use crate::database::{CommandStatus, Database};
use crate::locked;
use crate::settings::StudioSettings;

/// All that a request can reach. Each module adds the methods for its own subject.
pub(crate) struct Studio {
    pub settings: StudioSettings,
    pub started_at: String,
    pub database: Database,
    pub running: Mutex<RunningCommands>,
    /// Held while a project is added or deleted, so that no two can come to overlap.
    pub registry: Mutex<()>,
    /// How each project's directory of runs stood when it was last indexed.
    pub indexed: Mutex<HashMap<i64, touba_base::Stamp>>,
    /// For each project, a lock that edits share and that a command takes alone.
    turns: Mutex<HashMap<i64, Arc<RwLock<()>>>>,
}

/// The commands whose workers are alive.
#[derive(Default)]
pub(crate) struct RunningCommands {
    /// For each command's id, the way to tell it to stop, and with which status.
    pub stops: HashMap<i64, watch::Sender<Option<CommandStatus>>>,
    /// Studio is stopping, and starts no more.
    pub is_closed: bool,
}

impl Studio {
    /// Opens the database, and clears up after a Studio that died.
    pub fn open(settings: StudioSettings) -> Result<Self> {
        let database = Database::open(&settings.data.join("studio.db"))?;
        database.mark_interrupted()?;
        let studio = Self {
            settings,
            started_at: touba_records::now(),
            database,
            running: Mutex::default(),
            registry: Mutex::default(),
            indexed: Mutex::default(),
            turns: Mutex::default(),
        };
        studio.sweep_projects();
        Ok(studio)
    }

    /// Takes every secret that Studio could hand out from the free text in a value. Names, ids and states stay whole,
    /// although a variable that stands in for a key may hold a word as plain as theirs.
    pub fn masked(&self, value: Value) -> Value {
        const FREE_TEXT: [&str; 14] = [
            "after",
            "before",
            "content",
            "diff",
            "handler",
            "hint",
            "input",
            "instruction",
            "message",
            "name",
            "reason",
            "summary",
            "title",
            "value",
        ];
        let entry = |(key, value): (String, Value)| match value {
            Value::String(text) if FREE_TEXT.contains(&&*key) => (key, self.settings.redactor.text(&text).into()),
            other => (key, self.masked(other)),
        };
        match value {
            Value::Object(entries) => entries.into_iter().map(entry).collect::<serde_json::Map<_, _>>().into(),
            Value::Array(items) => items.into_iter().map(|item| self.masked(item)).collect(),
            other => other,
        }
    }

    /// Takes a turn to change a project's files. A file that is replaced from the host loses the mount that keeps it
    /// from a running handler, so none may be running.
    pub fn turn_to_edit(&self, project: i64) -> Result<OwnedRwLockReadGuard<()>> {
        self.turn(project).try_read_owned().map_err(|_| busy())
    }

    /// Takes a project alone, for a command that runs handlers or replaces files.
    pub fn turn_alone(&self, project: i64) -> Result<OwnedRwLockWriteGuard<()>> {
        self.turn(project).try_write_owned().map_err(|_| busy())
    }

    fn turn(&self, project: i64) -> Arc<RwLock<()>> {
        locked(&self.turns).entry(project).or_default().clone()
    }
}

fn busy() -> Problem {
    StudioCode::Busy.because("a command is at work in this project", "Wait for it to end, or cancel it.")
}
