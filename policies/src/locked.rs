//! Under a lock: which files count as a handler's code, so that only verified copies of them are shown.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::discover::{Finder, Runtime};
use crate::paths::is_system;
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
        let has_writable =
            self.view.entries.iter().any(|(_, entry)| entry.rights.contains(touba_protocol::Rights::WRITE));
        for path in locked {
            let entry = self.view.entries.get_or_default(path.clone());
            entry.is_locked = true;
            if has_writable && matches!(entry.node, Node::File(_)) && self.is_writable(&path) {
                self.guard(&path, Guard::ReadOnly);
            }
        }
    }
}

/// What ties a virtual environment to this machine's interpreter, which is not locked.
fn is_venvs(path: &Path) -> bool {
    let is_in_venv = |above| path.ancestors().nth(above).is_some_and(|root| root.join("pyvenv.cfg").exists());
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    ["pyvenv.cfg", "lib64"].contains(&name) && is_in_venv(1) || name.starts_with("python") && is_in_venv(2)
}
