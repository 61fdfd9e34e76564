//! The guards of a sandbox's workspace. This is the engine's only use of steering files and placeholders.
//!
//! A *steering file*, such as a git hook, makes a program on the host run something. Those that a handler plants are
//! set aside when it stops. A *placeholder* is a mount point that keeps a handler from creating one.

use std::borrow::Cow;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use touba_policies::Resolved;
pub(crate) use touba_policies::steering::SetAside;

/// The guards of one sandbox. Its placeholders stay for as long as this does.
pub(super) struct Guards {
    resolved: Arc<Resolved>,
    /// What has been set aside and not yet reported. Secrets are redacted from it.
    set_aside: Vec<SetAside>,
}

impl Guards {
    pub fn new(resolved: &Arc<Resolved>) -> Self {
        Self { resolved: resolved.clone(), set_aside: Vec::new() }
    }

    /// Gives the locks that keep the placeholders in place. The launcher holds them until its sandbox is empty.
    pub fn locks(&self) -> Vec<BorrowedFd<'_>> {
        self.resolved.placeholders.marks()
    }

    /// Sets aside each steering file that has appeared. Call this only while no process of the handler's can run.
    pub fn sweep(&mut self) {
        let Resolved { placeholders, steering, secrets, policy, .. } = &*self.resolved;
        let replaced = placeholders.replaced_projects();
        let guarded =
            if replaced.is_empty() { Cow::Borrowed(steering) } else { Cow::Owned(steering.without(&replaced)) };
        let mut found = placeholders.sweep();
        found.extend(guarded.sweep(&[], None));
        if found.is_empty() {
            return;
        }
        let redactor = secrets.redactor_of_those_set(&policy.secrets);
        for file in found {
            tracing::warn!("{}", steering.without_payload(&file));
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
pub(crate) fn without_payload(resolved: &Resolved, set_aside: &[SetAside]) -> Vec<SetAside> {
    let mut masked: Vec<_> = set_aside.iter().map(|file| resolved.steering.without_payload(file)).collect();
    masked.sort();
    masked.dedup_by(|a, b| a.path == b.path);
    masked
}

/// Gives a copy that may outlast the call, since it does not keep the placeholders from being removed.
pub(super) fn without_placeholders(resolved: &Resolved) -> Resolved {
    let mut copy = resolved.clone();
    copy.placeholders = Arc::default();
    copy
}
