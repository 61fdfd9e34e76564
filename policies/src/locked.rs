//! Under a lock: which files count as a handler's code, so that only verified copies of them are shown.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use touba_base::Stamp;
use touba_protocol::Rights;

use crate::Resolved;
use crate::code::has_source_extension;
use crate::discover::{Finder, Runtime};
use crate::paths::{is_installed, is_system};
use crate::target::Command;
use crate::view::{Guard, Node, Origin};

/// The SHA-256 that each locked file must have.
pub type Pins = Arc<HashMap<PathBuf, [u8; 32]>>;

impl Finder {
    /// `records` are the project's own files, such as the lock, which cannot be part of what it locks.
    pub fn lock_code(&mut self, project: &Path, command: Option<&Command>, records: &[PathBuf]) {
        let own_program = command.map(|command| &command.program).filter(|program| {
            (program.interpreter.is_some() || matches!(program.runtime, Runtime::Other)) && !is_system(&program.real)
        });
        // Both runtimes look for code beneath `HOME`, where an earlier call may have put some.
        if !self.environment.contains_key("PYTHONUSERBASE") {
            self.environment.insert("PYTHONNOUSERSITE".into(), "1".into());
        }
        self.environment.entry("NODE_OPTIONS".into()).or_default().push(" --no-global-search-paths");
        let (mut locked, mut dropped) = (Vec::new(), Vec::new());
        for (path, entry) in self.view.entries.iter() {
            let is_inventoried = matches!(entry.origin, Some(Origin::Code | Origin::Package));
            // Nobody reviews a compiled file, and Python would prefer it to its source.
            let is_compiled = || path.parent().and_then(Path::file_name) == Some(OsStr::new("__pycache__"));
            let is_locked = match entry.node {
                Node::File(_) if is_inventoried && (is_compiled() || records.iter().any(|record| record == path)) => {
                    dropped.push(path.to_owned());
                    continue;
                }
                Node::File(_) if is_inventoried || entry.is_code => true,
                Node::File(_) if own_program.is_some_and(|program| program.real == path) => true,
                Node::File(_) => entry.origin == Some(Origin::Runtime) && path.starts_with(project) && !is_venvs(path),
                Node::Link(_) => {
                    let mut roots = self.code_roots.iter().map(PathBuf::as_path).chain([project]);
                    roots.any(|root| path.starts_with(root)) && !is_venvs(path)
                }
                _ => false,
            };
            locked.extend(is_locked.then(|| path.to_owned()));
        }
        dropped.iter().for_each(|path| self.view.entries.remove(path));
        let has_writable = self.view.entries.iter().any(|(_, entry)| entry.rights.contains(Rights::WRITE));
        for path in locked {
            let entry = self.view.entries.get_or_default(path.clone());
            entry.is_locked = true;
            if has_writable && matches!(entry.node, Node::File(_)) && self.is_writable(&path) {
                self.guard(&path, Guard::ReadOnly);
            }
        }
    }
}

impl Resolved {
    /// What a lock must cover: each file, and each link with its target.
    pub fn locked(&self) -> impl Iterator<Item = (&Path, Option<&Path>)> {
        self.view.entries.iter().filter(|(_, entry)| entry.is_locked).map(|(path, entry)| match &entry.node {
            Node::Link(target) => (path, Some(target.as_path())),
            _ => (path, None),
        })
    }

    /// A way in which code that is not locked could be run in the ordinary course of importing.
    pub fn gap_in_the_lock(&self) -> Option<String> {
        if self.is_interpreted && self.entry.is_none() {
            return Some("names no script for its interpreter, so Touba cannot tell which code it runs".into());
        }
        self.readable_grants().find_map(|grant| {
            let has_locked =
                self.view.beneath(grant).any(|(_, entry)| entry.is_locked && matches!(entry.node, Node::File(_)));
            let is_own_venv = || self.program.as_ref().is_some_and(|program| program.starts_with(grant));
            let flaw = match () {
                () if has_locked => "where a file that is not locked could be imported in place of its code",
                () if self.is_interpreted && (is_installed(grant) || is_own_venv()) => {
                    "which holds packages that are not locked"
                }
                () => return None,
            };
            Some(format!("may read {}, {flaw}", grant.display()))
        })
    }

    /// Grants that are, or directly hold, source files. They may be data to the handler, or code that it imports.
    pub fn grants_with_sources(&self) -> impl Iterator<Item = &Path> {
        self.readable_grants().filter(|grant| {
            let inside = std::fs::read_dir(grant).into_iter().flatten().flatten().take(1000).map(|entry| entry.path());
            inside
                .chain([grant.to_path_buf()])
                .any(|path| has_source_extension(&path) && self.locked_stamp(&path).is_none())
        })
    }

    fn readable_grants(&self) -> impl Iterator<Item = &Path> {
        self.shown()
            .filter(|shown| shown.origin == Origin::Data && shown.rights.contains(Rights::READ))
            .map(|shown| shown.path)
    }

    /// What a locked file was when the policy was resolved.
    pub fn locked_stamp(&self, path: &Path) -> Option<Stamp> {
        let entry = self.view.entries.get(path).filter(|entry| entry.is_locked)?;
        if let Node::File(stamp) = entry.node { Some(stamp) } else { None }
    }

    /// Takes over what an earlier resolution verified. False if the code is not the same set of files any more.
    pub fn inherit_pins(&mut self, verified: &Self) -> bool {
        let is_alike = self.locked().eq(verified.locked()) && self.entry == verified.entry;
        for (path, entry) in verified.view.entries.iter().filter(|(_, entry)| is_alike && entry.is_locked) {
            self.view.entries.get_or_default(path.into()).node = entry.node.clone();
        }
        self.pins = verified.pins.clone();
        is_alike
    }
}

/// What ties a virtual environment to this machine's interpreter, which is not locked.
fn is_venvs(path: &Path) -> bool {
    let is_in_venv = |above| path.ancestors().nth(above).is_some_and(|root| root.join("pyvenv.cfg").exists());
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    ["pyvenv.cfg", "lib64"].contains(&name) && is_in_venv(1) || name.starts_with("python") && is_in_venv(2)
}
