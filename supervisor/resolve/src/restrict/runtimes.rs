//! Hides the third-party packages that are installed inside a runtime's own directories.

use crate::show::Findings;
use crate::show::libraries::RuntimeTrees;
use crate::view::tree::Restriction;

/// Leaves of each directory of packages only what has been shown by name, unless a grant or preset shows it whole.
pub(crate) fn hide_third_party_packages(found: &mut Findings, runtimes: &RuntimeTrees) {
    for directory in &runtimes.package_directories {
        if !found.is_in_a_whole_tree(directory) && directory.symlink_metadata().is_ok_and(|stat| stat.is_dir()) {
            found.tree.restrict(directory, Restriction::Emptied);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn packages_are_hidden_unless_they_are_granted() {
        let folder = Folder::new();
        folder.write("a/site-packages/x", "");
        folder.write("b/site-packages/x", "");
        let mut found = folder.granted(&["b"], &[]);
        let package_directories = folder.paths(&["a/site-packages", "b/site-packages", "absent"]);
        hide_third_party_packages(&mut found, &RuntimeTrees { trees: Vec::new(), package_directories });
        assert_eq!(folder.restricted(&found, Restriction::Emptied), ["a/site-packages"]);
    }
}
