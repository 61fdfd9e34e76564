//! Changes, each with its edits.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rusqlite::Row;
use rusqlite::types::Type;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use touba_base::Result;

use super::{Store, bytes_of, now_ms, path_at};
use crate::changes::node::Edit;
use crate::changes::scope::Scope;
use crate::changes::settings::Settings;
use crate::guards::RestoreGuard;

/// What made a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ChangeKind")]
pub enum Kind {
    /// A confined command or function, or one step of a long one.
    #[default]
    Command,
    /// A file tool, or a person through Touba.
    Write,
    Undo,
}

/// The description of a change. It is stored as JSON, so the fields keep their names.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::changes) struct About {
    pub kind: Kind,
    /// The command's words, without secrets.
    pub command: Vec<String>,
    pub workspace: OsString,
    /// The write grants.
    pub roots: Vec<OsString>,
    /// When the whole command began, when this change did, and when it ended. All are times of the files' clock.
    pub command_began: i64,
    pub began: i64,
    pub ended: i64,
    pub counts: Counts,
    /// Its Touba was killed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_interrupted: bool,
    /// It puts back a lasting sandbox's snapshot. What changes meanwhile is put down to no other command.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_a_restore: bool,
    /// The names of the secrets that its files have not been searched for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unsought_secrets: Vec<String>,
    /// For an undo: the changes that it undoes, and whether it undoes all of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undoes: Vec<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_whole: bool,
    /// For an undo that has not been carried out to its end. Its edits are then its plan.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_unfinished: bool,
    /// For such an undo: what is only to be renamed, and which guarded files were there before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<(OsString, OsString)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard: Option<RestoreGuard>,
}

impl About {
    pub fn roots(&self) -> Vec<PathBuf> {
        self.roots.iter().map(PathBuf::from).collect()
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::changes) struct Counts {
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
    pub left_out: u64,
}

/// A change to which differences are still added.
#[derive(Clone)]
pub(in crate::changes) struct OpenChange {
    pub key: i64,
    pub recording: i64,
    pub about: About,
    pub scope: Scope,
    pub settings: Settings,
}

impl OpenChange {
    /// Whether what it does to a path is a confined command's own work.
    pub fn may_plant(&self, path: &Path) -> bool {
        self.about.kind == Kind::Command && !self.scope.is_brokered(path)
    }
}

/// A change that has an id.
#[derive(Clone)]
pub(in crate::changes) struct Change {
    pub key: i64,
    pub id: u64,
    pub recording: i64,
    pub at: i64,
    pub is_overlapped: bool,
    pub about: About,
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it has string keys")
}

pub(super) fn json_at<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    let text = row.get_ref(column)?.as_str()?;
    serde_json::from_str(text)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}

fn change_in(row: &Row) -> rusqlite::Result<Change> {
    let (key, id, recording, at, is_overlapped): (_, i64, _, _, _) = row.try_into()?;
    Ok(Change { key, id: id as u64, recording, at, is_overlapped, about: json_at(row, 5)? })
}

impl Store {
    pub fn open_change(&self, recording: i64, about: About, scope: Scope, settings: Settings) -> Result<OpenChange> {
        let key = self.add_change(recording, &about)?;
        self.run("UPDATE changes SET open = ? WHERE key = ?", (to_json(&(&scope, &settings)), key))?;
        Ok(OpenChange { key, recording, about, scope, settings })
    }

    /// Adds a change that must be closed before the next commit, and gives its key.
    pub fn add_change(&self, recording: i64, about: &About) -> Result<i64> {
        self.run("INSERT INTO changes (recording, at, about) VALUES (?, ?, ?)", (recording, now_ms(), to_json(about)))?;
        Ok(self.database.last_insert_rowid())
    }

    pub fn open_changes(&self) -> Result<Vec<OpenChange>> {
        self.rows("SELECT key, recording, about, open FROM changes WHERE id IS NULL", [], |row| {
            let (scope, settings) = json_at(row, 3)?;
            Ok(OpenChange { key: row.get(0)?, recording: row.get(1)?, about: json_at(row, 2)?, scope, settings })
        })
    }

    /// Gives a change its id.
    pub fn close_change(&self, key: i64, about: &About) -> Result<u64> {
        let id = self.next_number("change", 1)?;
        self.run("UPDATE changes SET id = ?, open = NULL WHERE key = ?", (id, key))?;
        self.describe_change(key, about)?;
        Ok(id as u64)
    }

    pub fn describe_change(&self, key: i64, about: &About) -> Result<()> {
        self.run("UPDATE changes SET at = ?, about = ? WHERE key = ?", (now_ms(), to_json(about), key)).map(drop)
    }

    pub fn note_overlap(&self, key: i64) -> Result<()> {
        self.run("UPDATE changes SET is_overlapped = 1 WHERE key = ? AND NOT is_overlapped", [key]).map(drop)
    }

    pub fn remove_change(&self, key: i64) -> Result<()> {
        self.run("DELETE FROM changes WHERE key = ?", [key]).map(drop)
    }

    /// Gives the changes that have ids, oldest first.
    pub fn changes(&self) -> Result<Vec<Change>> {
        let sql = "SELECT key, id, recording, at, is_overlapped, about FROM changes WHERE id IS NOT NULL ORDER BY id";
        self.rows(sql, [], change_in)
    }

    /// Gives those of one command.
    pub fn changes_of(&self, recording: i64) -> Result<Vec<Change>> {
        let sql = "SELECT key, id, recording, at, is_overlapped, about FROM changes \
                   WHERE recording = ? AND id IS NOT NULL ORDER BY id";
        self.rows(sql, [recording], change_in)
    }

    /// Gives a change's edits. A directory comes before what it holds.
    pub fn edits(&self, key: i64) -> Result<Vec<Edit>> {
        self.rows("SELECT path, before, after FROM edits WHERE change = ? ORDER BY path", [key], |row| {
            Ok(Edit { path: path_at(row, 0)?, before: row.get(1)?, after: row.get(2)? })
        })
    }

    pub fn has_edits(&self, key: i64) -> Result<bool> {
        Ok(self.value::<bool>("SELECT 1 FROM edits WHERE change = ?", [key])?.is_some())
    }

    /// If the change has the path already, that keeps its first version.
    pub fn add_edit(&self, key: i64, Edit { path, before, after }: &Edit) -> Result<()> {
        let sql = "INSERT INTO edits VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET after = excluded.after";
        self.run(sql, (key, bytes_of(path), before, after)).map(drop)
    }

    pub fn remove_edit(&self, key: i64, path: &Path) -> Result<()> {
        self.run("DELETE FROM edits WHERE change = ? AND path = ?", (key, bytes_of(path))).map(drop)
    }

    pub fn add_secret(&self, key: i64, spelling: &[u8]) -> Result<()> {
        self.run("INSERT OR IGNORE INTO secrets VALUES (?, ?)", (key, spelling)).map(drop)
    }

    /// Gives a change the secrets of another, whose files it has too.
    pub fn share_secrets(&self, from: i64, to: i64) -> Result<()> {
        self.run("INSERT OR IGNORE INTO secrets SELECT ?, spelling FROM secrets WHERE change = ?", (to, from)).map(drop)
    }

    /// Gives the secrets of a change, and some that were found in others.
    pub fn secrets(&self, key: i64) -> Result<Vec<Vec<u8>>> {
        let sql = "SELECT spelling FROM secrets WHERE change = ? UNION \
                   SELECT * FROM (SELECT spelling FROM secrets GROUP BY spelling ORDER BY max(change) DESC LIMIT 256)";
        self.rows(sql, [key], |row| row.get(0))
    }
}
