//! A workspace's journal: each call of an agent tool, and each decision of a person. Any number of processes append.
//!
//! The comments here become the descriptions in `contracts/tool-journal.schema.json`.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{Code, Problem, Result, RunCode, WorkspaceCode};

use crate::event::{Person, Record};
use crate::journal::{self, Link, Paths, Verified, Writer};

const VERSION: &str = "touba-tool-journal-v1";

/// No field holds a file's content, a command's arguments or its output.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum ToolEvent {
    JournalStarted {
        journal_version: String,
    },
    /// On the disk before a call that may have an effect.
    CallStarted(ToolCall),
    CallFinished {
        #[serde(flatten)]
        call: ToolCall,
        /// The `seq` of its `call_started`. A call that only reads has none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        started: Option<u64>,
        #[serde(flatten)]
        end: ToolEnd,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    /// A tool's name, or `restore`, `apply`, `reject` or `recover`.
    pub tool: String,
    /// The path, command, gate or id that the call named, up to 256 bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// For a person's decision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Person>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ToolEnd {
    /// The code of the call's error, or of its command's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Code>,
    /// The id under which the previous version was archived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archived: Option<String>,
    /// The id of the proposal that the call made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<String>,
    /// The paths that were set aside, up to 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<String>,
}

impl Link for ToolEvent {
    fn is_too_new(&self) -> bool {
        matches!(self, Self::JournalStarted { journal_version } if journal_version != VERSION)
    }
}

pub struct ToolJournal(Paths);

fn recoded(problem: Problem, paths: &Paths) -> Problem {
    if !problem.is(RunCode::JournalInvalid) {
        return problem.recoded(WorkspaceCode::StorageFailed);
    }
    let directory = paths.journal.parent().unwrap_or(&paths.journal).display();
    let hint = format!("{} To begin a new journal, move {directory} elsewhere.", problem.hint);
    Problem { hint, ..problem.recoded(WorkspaceCode::JournalInvalid) }
}

impl ToolJournal {
    pub(crate) fn at(directory: &Path) -> Self {
        let (journal, head) = (directory.join("journal.jsonl"), directory.join("head.json"));
        Self(Paths { run_id: String::new(), journal, head })
    }

    /// Gives the record's number. Only a `call_started` waits for the disk, and with it all before it.
    pub fn record(&self, event: ToolEvent, duration_ms: u64) -> Result<u64> {
        let append = || {
            let mut writer = Writer::join(&self.0)?;
            let first =
                (writer.end.records == 0).then(|| ToolEvent::JournalStarted { journal_version: VERSION.into() });
            writer.is_lazy = !matches!(event, ToolEvent::CallStarted(_));
            writer.append(&first.into_iter().chain([event]).collect::<Vec<_>>(), duration_ms)?;
            Ok(writer.end.records - 1)
        };
        append().map_err(|problem| recoded(problem, &self.0))
    }

    /// Puts every record so far on the disk, and under the head.
    pub fn sync(&self) -> Result<()> {
        let sync = || Writer::join(&self.0)?.append::<ToolEvent>(&[], 0);
        if self.0.journal.exists() { sync().map_err(|problem| recoded(problem, &self.0)) } else { Ok(()) }
    }

    pub fn verify(&self, mut visit: impl FnMut(&Record<ToolEvent>)) -> Result<Verified> {
        if journal::is_blank(&self.0) {
            return Ok(Verified::default());
        }
        let read = journal::read(&self.0, None, |record: Record<ToolEvent>| {
            visit(&record);
            matches!(record.event, ToolEvent::JournalStarted { .. }) == (record.seq == 0)
        });
        read.map_err(|problem| recoded(problem, &self.0))
    }
}
