//! The table of commands, and their output. The comments on fields become descriptions in the OpenAPI document.

use rusqlite::types::{Type, Value as Sql};
use rusqlite::{Connection, Row, params_from_iter};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use touba_base::Result;

use super::Database;
use crate::request::{CommandKind, Metadata};

/// A command, as far as it has come.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Command")]
pub(crate) struct StoredCommand {
    pub id: i64,
    /// The project's slug, which is null for a probe.
    pub project: Option<String>,
    pub command: CommandKind,
    pub status: CommandStatus,
    /// The run that it began, resumed, verified or replayed.
    pub run_id: Option<String>,
    pub started_at: String,
    /// How long it took. This is null while it runs, and if a crash ended it.
    pub duration_ms: Option<i64>,
    /// What was asked, and what was found. It never holds a run's input or any of its values.
    pub metadata: Metadata,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CommandStatus {
    Running,
    Succeeded,
    /// The run stopped at a call that needs a decision.
    PendingApproval,
    /// No handler ran.
    Refused,
    Failed,
    Cancelled,
    /// Studio was stopped, or died.
    Interrupted,
}

/// Which commands to list. Each field that is set must match.
#[derive(Clone, Default)]
pub(crate) struct CommandFilter {
    pub id: Option<i64>,
    pub project: Option<i64>,
    pub command: Option<CommandKind>,
    pub run_id: Option<String>,
    pub before: Option<i64>,
    pub limit: u32,
}

/// Gives the word by which a kind or a status is stored, which is its name in JSON.
fn word(value: impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().into()
}

fn parsed<T: DeserializeOwned>(
    row: &Row,
    index: usize,
    parse: fn(String) -> serde_json::Result<T>,
) -> rusqlite::Result<T> {
    parse(row.get(index)?).map_err(|error| rusqlite::Error::FromSqlConversionFailure(index, Type::Text, error.into()))
}

/// Lists commands, and also gives the number of steps that SQLite took. It goes down an index from `before`, so that a
/// page costs the same wherever it is and however many there are.
fn select(db: &Connection, filter: &CommandFilter) -> rusqlite::Result<(Vec<StoredCommand>, i32)> {
    let conditions = [
        ("commands.id = ?", filter.id.map(Sql::from)),
        ("project = ?", filter.project.map(Sql::from)),
        // With a run's id, its own index is the narrower.
        (if filter.run_id.is_some() { "+command = ?" } else { "command = ?" }, filter.command.map(word).map(Sql::from)),
        ("run_id = ?", filter.run_id.clone().map(Sql::from)),
        ("commands.id < ?", Some(filter.before.unwrap_or(i64::MAX).into())),
    ];
    let (conditions, values): (Vec<_>, Vec<_>) =
        conditions.into_iter().filter_map(|(condition, value)| Some((condition, value?))).unzip();
    let mut select = db.prepare_cached(&format!(
        "SELECT commands.id, slug, command, status, run_id, started_at, duration_ms, metadata \
         FROM commands LEFT JOIN projects ON projects.id = project WHERE {} ORDER BY commands.id DESC LIMIT ?",
        conditions.join(" AND ")
    ))?;
    let rows = select.query_map(params_from_iter(values.into_iter().chain([filter.limit.into()])), |row| {
        Ok(StoredCommand {
            id: row.get(0)?,
            project: row.get(1)?,
            command: parsed(row, 2, |text| serde_json::from_value(text.into()))?,
            status: parsed(row, 3, |text| serde_json::from_value(text.into()))?,
            run_id: row.get(4)?,
            started_at: row.get(5)?,
            duration_ms: row.get(6)?,
            metadata: parsed(row, 7, |text| serde_json::from_str(&text))?,
        })
    });
    let commands = rows?.collect::<rusqlite::Result<_>>()?;
    Ok((commands, select.reset_status(rusqlite::StatementStatus::VmStep)))
}

impl Database {
    /// Lists commands, newest first.
    pub fn commands(&self, filter: &CommandFilter) -> Result<Vec<StoredCommand>> {
        self.with(|db| select(db, filter)).map(|(commands, _)| commands)
    }

    pub fn output(&self, id: i64) -> Result<String> {
        let select = "SELECT text FROM output WHERE command = ? ORDER BY id";
        self.with(|db| db.prepare_cached(select)?.query_map([id], |row| row.get::<_, String>(0))?.collect())
    }

    /// Stores a new command, and gives its id.
    pub fn add_command(&self, project: Option<i64>, command: &StoredCommand) -> Result<i64> {
        let insert =
            "INSERT INTO commands (project, command, status, run_id, started_at, metadata) VALUES (?, ?, ?, ?, ?, ?)";
        let StoredCommand { command, status, run_id, started_at, metadata, .. } = command;
        let values = (project, word(command), word(status), run_id, started_at, json!(metadata).to_string());
        self.with(|db| db.prepare_cached(insert)?.insert(values))
    }

    /// Stores how a command stands, with more output. One whose project has been deleted stays gone.
    pub fn update_command(&self, command: &StoredCommand, output: &str) -> Result<()> {
        let update = "UPDATE commands SET status = ?, run_id = ?, duration_ms = ?, metadata = ? WHERE id = ?";
        let StoredCommand { id, status, run_id, duration_ms, metadata, .. } = command;
        self.with(|db| {
            let both = db.transaction()?;
            let found = both.execute(update, (word(status), run_id, duration_ms, json!(metadata).to_string(), id))?;
            if found > 0 && !output.is_empty() {
                both.execute("INSERT INTO output (command, text) VALUES (?, ?)", (id, output))?;
            }
            both.commit()
        })
    }

    /// Ends the commands that an earlier Studio left running.
    pub fn mark_interrupted(&self) -> Result<()> {
        self.with(|db| db.execute("UPDATE commands SET status = 'interrupted' WHERE status = 'running'", []).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second project, and the kind `gates`, have only the oldest rows, which a scan would reach last.
    fn steps(rows: u32) -> Vec<i32> {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::open(&directory.path().join("studio.db")).unwrap();
        let fill = format!(
            "INSERT INTO projects VALUES (1, 'a', '', 'a', NULL, ''), (2, 'b', '', 'b', NULL, '');
             WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
             INSERT INTO commands SELECT i, 1 + (i <= 60), iif(i BETWEEN 61 AND 120, 'gates', 'run'), 'succeeded',
                 'run-' || i, '', 1, '{{}}' FROM n"
        );
        database.with(|db| db.execute_batch(&fill)).unwrap();
        let page = CommandFilter { limit: 50, ..CommandFilter::default() };
        let filters = [
            page.clone(),
            CommandFilter { before: Some(100), ..page.clone() },
            CommandFilter { project: Some(2), ..page.clone() },
            CommandFilter { command: Some(CommandKind::Gates), ..page.clone() },
            CommandFilter { project: Some(1), command: Some(CommandKind::Gates), ..page.clone() },
            CommandFilter { project: Some(1), command: Some(CommandKind::Run), run_id: Some("run-200".into()), ..page },
        ];
        let count = |filter: &CommandFilter| {
            let (commands, steps) = database.with(|db| select(db, filter)).unwrap();
            assert_eq!(commands.len(), if filter.run_id.is_some() { 1 } else { 50 });
            steps
        };
        filters.iter().map(count).collect()
    }

    #[test]
    fn a_page_takes_as_many_steps_among_100_000_commands_as_among_1_000() {
        let (few, many) = (steps(1000), steps(100_000));
        assert!(few.iter().zip(&many).all(|(few, many)| *few > 0 && *many <= few + few / 10), "{few:?} {many:?}");
    }
}
