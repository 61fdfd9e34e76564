//! A workspace's files and its records. Whatever is done here enters the journal.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use touba_base::{Redactor, Result};
use touba_records::Person;
use touba_workspace::guards::SetAside;
use touba_workspace::{ToolCall, ToolEnd, ToolEvent, WorkspaceRecords};

use crate::paths::WorkspacePaths;

const MAX_SUBJECT_BYTES: usize = 256;
/// How many of the files that were set aside are named.
const MAX_REPORTED: usize = 20;

/// A workspace's files, with the rules for reaching them and the records of what was done.
pub struct Workspace {
    pub records: WorkspaceRecords,
    pub(crate) paths: WorkspacePaths,
    pub(crate) redactor: Redactor,
    pub(crate) notes: Mutex<Vec<String>>,
}

impl Workspace {
    pub fn root(&self) -> &Path {
        &self.paths.root
    }

    /// Gives what the person should hear of, since this was last asked.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Puts the journal on the disk. Call this when no call is running any more.
    pub fn close(&self) {
        if let Err(problem) = self.records.journal.sync() {
            self.note(problem.to_string());
        }
    }

    /// Names a call for the journal, with its subject redacted and cut short.
    pub(crate) fn call_of(&self, tool: &str, subject: Option<&str>) -> ToolCall {
        let subject = subject.map(|text| {
            let clean = self.redactor.text(text);
            clean[..clean.floor_char_boundary(MAX_SUBJECT_BYTES)].into()
        });
        ToolCall { tool: tool.into(), subject, by: None }
    }

    /// Does work that may have an effect, with its start and its end in the journal.
    pub(crate) fn on_the_record<T>(&self, call: ToolCall, work: impl FnOnce(&mut ToolEnd) -> Result<T>) -> Result<T> {
        let mut call = self.begin_effect(call)?;
        let result = work(&mut call.end);
        self.finish(call, result)
    }

    /// Does what a person has decided, on the record in their name and under the workspace's lock.
    pub(crate) fn decide<T>(
        &self,
        name: &str,
        subject: &str,
        work: impl FnOnce(&mut ToolEnd) -> Result<T>,
    ) -> Result<T> {
        let call = ToolCall { by: Some(Person::current()), ..self.call_of(name, Some(subject)) };
        self.on_the_record(call, |end| {
            let _lock = self.records.lock()?;
            work(end)
        })
    }

    /// Begins a call that may have an effect. Its start is on the disk when this returns.
    pub(crate) fn begin_effect(&self, call: ToolCall) -> Result<CallInProgress> {
        let mut call = self.begin_reading(call);
        call.started = Some(self.records.journal.record(ToolEvent::CallStarted(call.call.clone()), 0)?);
        Ok(call)
    }

    /// Begins a call of which only the end is recorded.
    pub(crate) fn begin_reading(&self, call: ToolCall) -> CallInProgress {
        CallInProgress { call, started: None, began: Instant::now(), end: ToolEnd::default() }
    }

    /// Records a call's end, and passes its result on.
    ///
    /// What was only read is withheld if it cannot be recorded. An effect has happened, and its start is on record.
    pub(crate) fn finish<T>(&self, call: CallInProgress, result: Result<T>) -> Result<T> {
        let CallInProgress { call, started, began, mut end } = call;
        if let Err(problem) = &result {
            end.error = Some(problem.code.clone());
        }
        let event = ToolEvent::CallFinished { call, started, end };
        match self.records.journal.record(event, began.elapsed().as_millis() as u64) {
            Err(problem) if started.is_none() => return Err(problem),
            Err(problem) => self.note(problem.to_string()),
            Ok(_) => {}
        }
        result
    }

    /// Tells the journal and the person of files that were set aside, and names each from the workspace.
    pub(crate) fn report_set_aside(&self, set_aside: &mut Vec<SetAside>, end: &mut ToolEnd) {
        set_aside.sort_by_key(|aside| aside.renamed_to.is_some());
        if set_aside.len() > MAX_REPORTED {
            self.note(format!("{} more files were set aside.", set_aside.len() - MAX_REPORTED));
            set_aside.truncate(MAX_REPORTED);
        }
        for aside in set_aside {
            let path = Path::new(&aside.path);
            aside.path = self.redactor.text(&path.strip_prefix(&self.paths.root).unwrap_or(path).to_string_lossy());
            if end.set_aside.len() < MAX_REPORTED {
                end.set_aside.push(aside.path.clone());
            }
            self.note(aside.to_string());
        }
    }

    /// Keeps a remark for the person, until [`Self::take_notes`].
    pub(crate) fn note(&self, note: String) {
        let note = self.redactor.text(&note);
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).push(note);
    }
}

/// A call on its way into the journal.
pub(crate) struct CallInProgress {
    call: ToolCall,
    /// The number of its `call_started` record. A call that only reads has none.
    started: Option<u64>,
    began: Instant,
    pub end: ToolEnd,
}
