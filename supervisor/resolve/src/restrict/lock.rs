//! Under a lock, decides which files count as a handler's code, so that only verified copies of them are shown.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use touba_base::paths::parent;
use touba_policies::Rights;

use crate::host::system::is_system;
use crate::show::Findings;
use crate::show::programs::{Program, Runtime};
use crate::view::tree::{Entry, Node, Origin, Restriction};

/// What decides how far a lock reaches.
pub(crate) struct Scope<'a> {
    pub project: &'a Path,
    /// The real paths that are named as code.
    pub code_roots: &'a [PathBuf],
    pub program: Option<&'a Program>,
    /// The project's own files, such as the lock, which cannot be part of what it locks.
    pub records: &'a [PathBuf],
}

pub(crate) fn restrict(found: &mut Findings, scope: &Scope) {
    // Both runtimes look for code beneath `HOME`, where an earlier call may have put some.
    if !found.variables.contains_key("PYTHONUSERBASE") {
        found.set_variable("PYTHONNOUSERSITE", "1");
    }
    found.variables.entry("NODE_OPTIONS".into()).or_default().push(" --no-global-search-paths");

    let tree = &mut found.tree;
    let (mut locked, mut left_out) = (Vec::new(), Vec::new());
    for (path, entry) in tree.iter() {
        if scope.leaves_out(path, entry) {
            left_out.push(path.to_owned());
        } else if scope.locks(path, entry) {
            locked.push(path.to_owned());
        }
    }
    for path in &left_out {
        tree.remove(path);
    }
    let has_write_grants = tree.iter().any(|(_, entry)| entry.rights.contains(Rights::WRITE));
    for path in &locked {
        let Some(entry) = tree.get_mut(path) else { continue };
        entry.is_locked = true;
        if has_write_grants && matches!(entry.node, Node::File(_)) && tree.is_writable(path) {
            tree.restrict(path, Restriction::ReadOnly);
        }
    }
}

impl Scope<'_> {
    /// Whether a file of the inventory is not to be shown at all.
    fn leaves_out(&self, path: &Path, entry: &Entry) -> bool {
        if !matches!(entry.node, Node::File(_)) || !is_inventoried(entry) {
            return false;
        }
        // Nobody reviews a compiled file, and Python would prefer it to its source.
        parent(path).ends_with("__pycache__") || self.records.iter().any(|record| record == path)
    }

    fn locks(&self, path: &Path, entry: &Entry) -> bool {
        match entry.node {
            Node::File(_) if is_inventoried(entry) || entry.is_code || self.is_own_program(path) => true,
            Node::File(_) => entry.origin == Some(Origin::Runtime) && path.starts_with(self.project) && !is_venvs(path),
            Node::Link(_) => {
                let is_among_code = self.code_roots.iter().any(|root| path.starts_with(root));
                (is_among_code || path.starts_with(self.project)) && !is_venvs(path)
            }
            _ => false,
        }
    }

    /// Whether this is the handler's program, and that is neither an interpreter nor the system's.
    fn is_own_program(&self, path: &Path) -> bool {
        let Some(program) = self.program else { return false };
        let is_an_interpreter = program.interpreter.is_none() && !matches!(program.runtime, Runtime::Other);
        program.real == path && !is_an_interpreter && !is_system(path)
    }
}

fn is_inventoried(entry: &Entry) -> bool {
    matches!(entry.origin, Some(Origin::Code | Origin::Package))
}

/// Whether a path is among what ties a virtual environment to this machine's interpreter, which is not locked.
fn is_venvs(path: &Path) -> bool {
    let is_in_a_venv = |depth| path.ancestors().nth(depth).is_some_and(|root| root.join("pyvenv.cfg").exists());
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    ["pyvenv.cfg", "lib64"].contains(&name) && is_in_a_venv(1) || name.starts_with("python") && is_in_a_venv(2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::HostReader;
    use crate::show::code::Inventory;
    use crate::testing::Folder;

    #[test]
    fn code_is_locked_and_read_only_while_compiled_files_and_the_lock_itself_are_left_out() {
        let (folder, reader) = (Folder::new(), HostReader::default());
        for name in ["a.py", "__pycache__/a.pyc", "touba.lock.json"] {
            folder.write(name, "");
        }
        let mut found = folder.granted(&["."], &["."]);
        let mut inventory = Inventory::new(&reader, &found.tree);
        inventory.show_path(&mut found.tree, &folder.root).unwrap();
        let records = folder.paths(&["touba.lock.json"]);
        restrict(
            &mut found,
            &Scope { project: &folder.root, code_roots: &inventory.roots, program: None, records: &records },
        );
        assert_eq!(folder.shown(&found), ["", "a.py"]);
        assert!(found.tree.get(&folder.path("a.py")).unwrap().is_locked);
        assert_eq!(folder.restricted(&found, Restriction::ReadOnly), ["a.py"]);
    }
}
