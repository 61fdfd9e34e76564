//! What a view says about the code that a lock covers.

use std::path::Path;

use touba_base::Stamp;
use touba_policies::Rights;

use super::View;
use super::tree::{Node, Origin};
use crate::host::system::{is_installed, is_source_file};

/// How many names of a directory are looked at for a source file.
const MAX_SAMPLED_NAMES: usize = 1000;

impl View {
    /// What a lock must cover: each file, and each link with its target.
    pub fn locked(&self) -> impl Iterator<Item = (&Path, Option<&Path>)> {
        self.tree.iter().filter(|(_, entry)| entry.is_locked).map(|(path, entry)| match &entry.node {
            Node::Link(target) => (path, Some(target.as_path())),
            _ => (path, None),
        })
    }

    /// The version that a locked file had when the policy was resolved.
    pub fn locked_stamp(&self, path: &Path) -> Option<Stamp> {
        let entry = self.tree.get(path)?;
        match entry.node {
            Node::File(stamp) if entry.is_locked => Some(stamp),
            _ => None,
        }
    }

    /// Says how code that is not locked could be run in the ordinary course of importing, if it could.
    pub fn gap_in_the_lock(&self) -> Option<String> {
        if self.is_interpreted && self.entry.is_none() {
            return Some("names no script for its interpreter, so Touba cannot tell which code it runs".into());
        }
        for grant in self.readable_grants() {
            let name = grant.display();
            if self.tree.beneath(grant).any(|(_, entry)| entry.is_locked && matches!(entry.node, Node::File(_))) {
                let flaw = "where a file that is not locked could be imported in place of its code";
                return Some(format!("may read {name}, {flaw}"));
            }
            let holds_its_venv = self.program.as_ref().is_some_and(|program| program.starts_with(grant));
            if self.is_interpreted && (is_installed(grant) || holds_its_venv) {
                return Some(format!("may read {name}, which holds packages that are not locked"));
            }
        }
        None
    }

    /// Grants that are, or directly hold, source files. They may be data to the handler, or code that it imports.
    pub fn grants_with_sources(&self) -> impl Iterator<Item = &Path> {
        let is_unlocked_source = |path: &Path| is_source_file(path) && self.locked_stamp(path).is_none();
        self.readable_grants().filter(move |grant| {
            let mut inside = std::fs::read_dir(grant).into_iter().flatten().flatten().take(MAX_SAMPLED_NAMES);
            is_unlocked_source(grant) || inside.any(|entry| is_unlocked_source(&entry.path()))
        })
    }

    fn readable_grants(&self) -> impl Iterator<Item = &Path> {
        let grants = self.shown().filter(|shown| shown.origin == Origin::Data && shown.rights.contains(Rights::READ));
        grants.map(|shown| shown.path)
    }

    /// Takes over what an earlier resolution verified. Gives false if the code is no longer the same set of files.
    pub fn inherit_pins(&mut self, verified: &Self) -> bool {
        self.pins = verified.pins.clone();
        if !self.locked().eq(verified.locked()) || self.entry != verified.entry {
            return false;
        }
        for (path, then) in verified.tree.iter().filter(|(_, entry)| entry.is_locked) {
            if let Some(now) = self.tree.get_mut(path) {
                now.node = then.node.clone();
            }
        }
        true
    }
}
