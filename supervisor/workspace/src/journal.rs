//! A workspace's journal: each call of an agent tool, and each decision of a person. Any number of processes append.
//!
//! The comments here become the descriptions in `contracts/tool-journal.schema.json`.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::durable::directory_of;
use touba_base::{Code, Problem, Result, RunCode, WorkspaceCode};
use touba_records::journal::{self, JournalFiles, JournalWriter};
use touba_records::{JournalEvent, Person, Record, Verified};

const VERSION: &str = "touba-tool-journal-v1";

/// One event in a workspace's journal. No field holds a file's content, a command's arguments or its output.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum ToolEvent {
    JournalStarted {
        journal_version: String,
    },
    /// A call that may have an effect is about to begin. This is on the disk before it does.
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

/// What was called, and on what.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    /// A tool's name, or `restore`, `apply`, `reject`, `undo` or `recover`.
    pub tool: String,
    /// The path, command, gate or id that the call named, up to 256 bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// Who made the decision, if a person did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Person>,
}

/// What came of a call. The code that carries it out fills this in.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ToolEnd {
    /// The code of the call's error, or of its command's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Code>,
    /// The mechanism that confined the call's command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mechanism: Option<String>,
    /// The command could change guarded files, as `--unguarded` allows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unguarded: bool,
    /// The id under which the previous version was archived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archived: Option<String>,
    /// The ids of the changes that the call made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// The id of the proposal that the call made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<String>,
    /// The files that were set aside, up to 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<String>,
}

impl JournalEvent for ToolEvent {
    fn is_too_new(&self) -> bool {
        matches!(self, Self::JournalStarted { journal_version } if journal_version != VERSION)
    }
}

/// The journal of one workspace.
pub struct ToolJournal {
    files: JournalFiles,
}

impl ToolJournal {
    pub(crate) fn at(directory: &Path) -> Self {
        let journal = directory.join("journal.jsonl");
        let head = directory.join("head.json");
        Self { files: JournalFiles { run_id: String::new(), journal, head } }
    }

    /// Appends an event, and gives its number. Only a `call_started` waits for the disk, and with it all before it.
    pub fn record(&self, event: ToolEvent, duration_ms: u64) -> Result<u64> {
        self.append(event, duration_ms).map_err(|problem| self.recoded(problem))
    }

    /// Puts every record so far on the disk, and moves the head to the last.
    pub fn sync(&self) -> Result<()> {
        if !self.files.journal.exists() {
            return Ok(());
        }
        let mut writer = JournalWriter::join(&self.files).map_err(|problem| self.recoded(problem))?;
        writer.append::<ToolEvent>(&[], 0).map_err(|problem| self.recoded(problem))
    }

    /// Checks the whole journal, and shows each record to `visit` on the way.
    pub fn verify(&self, mut visit: impl FnMut(&Record<ToolEvent>)) -> Result<Verified> {
        if journal::is_blank(&self.files) {
            return Ok(Verified::default());
        }
        let verified = journal::read(&self.files, None, |record: Record<ToolEvent>| {
            visit(&record);
            let is_start = matches!(record.event, ToolEvent::JournalStarted { .. });
            is_start == (record.seq == 0)
        });
        verified.map_err(|problem| self.recoded(problem))
    }

    fn append(&self, event: ToolEvent, duration_ms: u64) -> Result<u64> {
        let mut writer = JournalWriter::join(&self.files)?;
        if !matches!(event, ToolEvent::CallStarted(_)) {
            writer.skip_syncing();
        }
        let mut events = Vec::new();
        if writer.end().records == 0 {
            events.push(ToolEvent::JournalStarted { journal_version: VERSION.into() });
        }
        events.push(event);
        writer.append(&events, duration_ms)?;
        Ok(writer.end().records - 1)
    }

    /// The hash chain reports its problems as a run's. This makes them a workspace's.
    fn recoded(&self, problem: Problem) -> Problem {
        if !problem.is(RunCode::JournalInvalid) {
            return problem.recoded(WorkspaceCode::StorageFailed);
        }
        let directory = directory_of(&self.files.journal).display();
        let hint = format!("{} To begin a new journal, move {directory} elsewhere.", problem.hint);
        problem.recoded(WorkspaceCode::JournalInvalid).with_hint(hint)
    }
}
