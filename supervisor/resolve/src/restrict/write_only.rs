//! Keeps a write-only grant from becoming readable by way of something else that is shown.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::overlap;
use touba_policies::Rights;

use crate::refusals::invalid_path;
use crate::show::Findings;
use crate::show::grants::WriteGrant;
use crate::show::libraries::RuntimeTrees;
use crate::view::tree::{FileTree, Node, Origin, Restriction};

/// Refuses a write-only grant inside a runtime's tree. The right to read that tree would hold for the grant too.
pub(crate) fn refuse_among_libraries(found: &Findings, grants: &[WriteGrant], runtimes: &RuntimeTrees) -> Result<()> {
    for WriteGrant { named, real } in grants {
        if runtimes.contain(real) && !found.is_in_a_whole_tree(real) {
            let flaw = "lies among the program's own libraries, so it cannot be kept from being read";
            return Err(invalid_path("write path", named, flaw, "Grant reading too, with --rw."));
        }
    }
    Ok(())
}

/// What is readable inside a write-only grant is found again by name for the next call. So it must not be possible to
/// rename something else into its place, or into a directory that is searched for code.
pub(crate) fn hold_what_is_readable(tree: &mut FileTree, code_roots: &[PathBuf]) {
    let mut held = BTreeMap::<PathBuf, Restriction>::new();
    for (grant, _) in tree.write_only() {
        for (path, entry) in tree.beneath(grant).filter(|(_, entry)| entry.rights.contains(Rights::READ)) {
            let Some(origin) = entry.origin else { continue };
            let inside_the_grant = path.ancestors().take_while(|above| *above != grant);
            let is_code_root = |above: &&Path| code_roots.iter().any(|root| root == above);
            let (outermost, restriction) = match origin {
                Origin::Data => (None, Restriction::Pinned),
                Origin::Code => (inside_the_grant.filter(is_code_root).last(), Restriction::ReadOnly),
                Origin::Runtime | Origin::Package => (inside_the_grant.last(), Restriction::ReadOnly),
            };
            let known = held.entry(outermost.unwrap_or(path).to_owned()).or_default();
            *known = restriction.max(*known);
        }
    }
    for (path, restriction) in held {
        tree.restrict(&path, restriction);
    }
}

/// What a reviewer should know about each write-only directory. Python must be able to list the `listed` directories.
pub(crate) fn notes(tree: &FileTree, listed: &[PathBuf]) -> Vec<String> {
    let mut notes = Vec::new();
    for (path, _) in tree.write_only().filter(|(_, entry)| matches!(entry.node, Node::Tree)) {
        let name = path.display();
        notes.push(format!(
            "{name} is write-only: a file opened there for reading too, as by mkstemp, is denied. --rw gives both."
        ));
        if listed.iter().any(|directory| overlap(path, directory)) {
            notes.push(format!("Names in {name} can be listed, because Python lists the directories of its code."));
        }
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::HostReader;
    use crate::show::code::Inventory;
    use crate::testing::Folder;

    #[test]
    fn data_in_a_write_only_grant_is_pinned_and_a_directory_of_code_is_read_only() {
        let (folder, reader) = (Folder::new(), HostReader::default());
        folder.write("out/data", "");
        folder.write("out/src/lib/a.py", "");
        let mut found = folder.granted(&["out/data"], &["out"]);
        let mut inventory = Inventory::new(&reader, &found.tree);
        inventory.show_path(&mut found.tree, &folder.path("out/src")).unwrap();
        hold_what_is_readable(&mut found.tree, &inventory.roots);
        assert_eq!(folder.restricted(&found, Restriction::Pinned), ["out", "out/data"]);
        assert_eq!(folder.restricted(&found, Restriction::ReadOnly), ["out/src"]);
    }
}
