//! What a sandbox has in addition when its attempts are observed, as under `--explain`.
//!
//! None of it is a right. It only makes programs say what they are looking for.

use std::path::Path;

use touba_base::paths::parent;

use super::Findings;
use crate::runners;

/// An observed Python asks for a name in this directory when it has not found the module of that name.
pub const MISSING_MODULES: &str = "/.touba/missing";

/// `start` is the handler's own file, or else the caller's working directory.
pub(crate) fn show(found: &mut Findings, start: &Path) {
    let hook = runners::PYTHON_OBSERVER.show(&mut found.tree);
    found.set_variable("PYTHONPATH", parent(&hook));
    // Where there is no such directory, Node does not look for a package by its name.
    for store in start.ancestors().map(|above| above.join("node_modules")) {
        if store.is_dir() && !store.is_symlink() {
            found.tree.add_directory(&store);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn observing_shows_no_file_of_the_hosts() {
        let folder = Folder::new();
        folder.write("node_modules/a/index.js", "");
        let mut found = folder.granted(&[], &[]);
        show(&mut found, &folder.root);
        assert!(found.tree.get(&folder.path("node_modules")).is_some() && folder.shown(&found).is_empty());
    }
}
