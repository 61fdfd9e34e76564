//! All that a request can reach.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};
use touba_base::{Problem, Result, StudioCode};

use crate::commands::Running;
use crate::database::Database;
use crate::settings::Settings;

pub(crate) struct Studio {
    pub settings: Settings,
    pub started_at: String,
    pub database: Database,
    pub running: Mutex<Running>,
    /// Held while a project is added or deleted, so that no two can come to overlap.
    pub registry: Mutex<()>,
    /// How each project's directory of runs stood when it was last indexed.
    pub indexed: Mutex<HashMap<i64, touba_base::Stamp>>,
    turns: Mutex<HashMap<i64, Arc<RwLock<()>>>>,
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Studio {
    pub fn open(settings: Settings) -> Result<Self> {
        let database = Database::open(&settings.data.join("studio.db"))?;
        database.mark_interrupted()?;
        let (running, registry, indexed, turns) = Default::default();
        let studio = Self { settings, started_at: touba_records::now(), database, running, registry, indexed, turns };
        studio.sweep_projects();
        Ok(studio)
    }

    /// Takes every secret that Studio could hand out from the free text in a value. Names, ids and states stay whole,
    /// although a variable that stands in for a key may hold a word as plain as theirs.
    pub fn masked(&self, value: Value) -> Value {
        const FREE_TEXT: [&str; 9] =
            ["content", "diff", "handler", "hint", "input", "instruction", "message", "name", "value"];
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

    /// For a change to a project's files. A file that is replaced from the host loses the mount that keeps it from a
    /// running handler, so none may be running.
    pub fn turn_to_edit(&self, project: i64) -> Result<OwnedRwLockReadGuard<()>> {
        self.turn(project).try_read_owned().map_err(|_| busy())
    }

    /// For a command that runs handlers or replaces files.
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
