//! Sweeps after one sandbox's handler, and keeps what was set aside until it is reported.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use touba_workspace::guards::SetAside;

use crate::SandboxSpec;

/// The guards of one sandbox. Its placeholders stay for as long as this does.
pub(super) struct Guards {
    spec: Arc<SandboxSpec>,
    /// What has been set aside and not yet reported. Secrets are redacted from it.
    set_aside: Vec<SetAside>,
}

impl Guards {
    pub fn new(spec: &Arc<SandboxSpec>) -> Self {
        Self { spec: spec.clone(), set_aside: Vec::new() }
    }

    /// Gives the locks that keep the placeholders in place. The launcher holds them until its sandbox is empty.
    pub fn locks(&self) -> Vec<BorrowedFd<'_>> {
        self.spec.guard.marks()
    }

    /// Sets aside each guarded file that has appeared. Call this only while no process of the handler's can run.
    pub fn sweep(&mut self) {
        let SandboxSpec { view, guard, .. } = &*self.spec;
        let found = guard.sweep();
        if found.is_empty() {
            return;
        }
        let redactor = view.secrets.redactor_of_those_set(&view.policy.secrets);
        for file in found {
            tracing::warn!("{}", guard.without_payload(&file));
            let renamed_to = file.renamed_to.map(|name| redactor.text(&name));
            self.set_aside.push(SetAside { path: redactor.text(&file.path), renamed_to });
        }
    }

    /// Gives what has been set aside since this was last asked.
    pub fn take_set_aside(&mut self) -> Vec<SetAside> {
        std::mem::take(&mut self.set_aside)
    }
}

/// Keeps of each path only the names that the handler cannot have chosen. Paths that are then alike are listed once.
pub(crate) fn without_payload(spec: &SandboxSpec, set_aside: &[SetAside]) -> Vec<SetAside> {
    let mut masked: Vec<_> = set_aside.iter().map(|file| spec.guard.without_payload(file)).collect();
    masked.sort();
    masked.dedup_by(|a, b| a.path == b.path);
    masked
}
