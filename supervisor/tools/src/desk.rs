//! A workspace's files and its records. Whatever is done here enters the journal.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use touba_base::redact::MARK;
use touba_base::{Redactor, Result};
use touba_policies::steering::SetAside;
use touba_workspace::{ToolCall, ToolEnd, ToolEvent, WorkspaceRecords};

use crate::files::change::Version;
use crate::files::encoding::Text;
use crate::workspace::Workspace;

const MAX_SUBJECT_BYTES: usize = 256;
const MAX_REPORTED: usize = 20;

pub struct Desk {
    pub records: WorkspaceRecords,
    pub(crate) workspace: Workspace,
    pub(crate) redactor: Redactor,
    pub(crate) notes: Mutex<Vec<String>>,
}

impl Desk {
    pub fn root(&self) -> &Path {
        &self.workspace.root
    }

    /// What the person should hear of, since this was last asked.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Call this when no call is running any more.
    pub fn close(&self) {
        self.records.journal.sync().err().iter().for_each(|problem| self.note(problem.to_string()));
    }

    pub(crate) fn call_of(&self, tool: &str, subject: Option<&str>) -> ToolCall {
        let subject = subject.map(|text| {
            let clean = self.redactor.text(text);
            clean[..clean.floor_char_boundary(MAX_SUBJECT_BYTES)].into()
        });
        ToolCall { tool: tool.into(), subject, by: None }
    }

    pub(crate) fn on_the_record<T>(
        &self,
        call: ToolCall,
        has_effect: bool,
        work: impl FnOnce(&mut ToolEnd) -> Result<T>,
    ) -> Result<T> {
        let mut entry = self.begin(call, has_effect)?;
        let result = work(&mut entry.end);
        self.finish(entry, result)
    }

    pub(crate) fn begin(&self, call: ToolCall, has_effect: bool) -> Result<Entry> {
        let began = Instant::now();
        let started =
            has_effect.then(|| self.records.journal.record(ToolEvent::CallStarted(call.clone()), 0)).transpose()?;
        Ok(Entry { call, started, began, end: ToolEnd::default() })
    }

    /// What was only read is withheld if it cannot be recorded. An effect has happened, and its start is on record.
    pub(crate) fn finish<T>(&self, Entry { call, started, began, mut end }: Entry, result: Result<T>) -> Result<T> {
        end.error = result.as_ref().err().map(|problem| problem.code.clone()).or(end.error);
        let event = ToolEvent::CallFinished { call, started, end };
        match self.records.journal.record(event, began.elapsed().as_millis() as u64) {
            Err(problem) if started.is_none() => return Err(problem),
            Err(problem) => self.note(problem.to_string()),
            Ok(_) => {}
        }
        result
    }

    /// Names each from the workspace, and tells the journal and the person.
    pub(crate) fn report_set_aside(&self, set_aside: &mut Vec<SetAside>, end: &mut ToolEnd) {
        set_aside.sort_by_key(|aside| aside.renamed_to.is_some());
        if set_aside.len() > MAX_REPORTED {
            self.note(format!("{} more files were set aside.", set_aside.len() - MAX_REPORTED));
            set_aside.truncate(MAX_REPORTED);
        }
        for aside in set_aside {
            let path = Path::new(&aside.path);
            aside.path = self.redactor.text(&path.strip_prefix(&self.workspace.root).unwrap_or(path).to_string_lossy());
            end.set_aside.extend((end.set_aside.len() < MAX_REPORTED).then(|| aside.path.clone()));
            self.note(aside.to_string());
        }
    }

    /// Whether new text would put the mark of a secret where the file has the secret itself.
    pub(crate) fn would_lose_a_secret(&self, old: &Version, new: &str) -> bool {
        new.contains(MARK) && Text::of(&old.bytes).is_some_and(|old| self.redactor.finds(old.decode().as_bytes()))
    }

    pub(crate) fn note(&self, note: String) {
        let note = self.redactor.text(&note);
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).push(note);
    }
}

/// A call on its way into the journal.
pub(crate) struct Entry {
    call: ToolCall,
    started: Option<u64>,
    began: Instant,
    pub end: ToolEnd,
}
