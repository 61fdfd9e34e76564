//! What git must leave alone in a sandbox, although it would not outside.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use touba_base::paths::parent;

use super::Repository;
use crate::git_index::{Index, Tracking};
use crate::host::reader::HostReader;
use crate::view::tree::{FileTree, Restriction};

/// How many files of one guarded directory are looked at.
const MAX_FILES: usize = 256;

/// Whether a path is an empty directory with the sticky bit, which stands in for a guarded file that is absent.
pub fn is_placeholder(path: &Path) -> bool {
    let is_sticky = path.symlink_metadata().is_ok_and(|stat| stat.is_dir() && stat.mode() & libc::S_ISVTX != 0);
    is_sticky && path.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}

/// git refuses to add a directory that holds a denied path, and `git clean` and `git stash -u` fail on a placeholder,
/// unless it ignores them.
pub(super) fn patterns(tree: &FileTree, base: &Path) -> String {
    let mut patterns = String::new();
    for (path, entry) in tree.iter() {
        let is_denied = entry.restriction == Restriction::Denied;
        let is_in_the_way = is_denied || entry.restriction >= Restriction::Closed && is_placeholder(path);
        if !is_in_the_way {
            continue;
        }
        let repository = path.ancestors().skip(1).find(|above| above.join(".git").exists()).unwrap_or(base);
        if let Some(name) = path.strip_prefix(repository).ok().and_then(Path::to_str) {
            patterns += &pattern_for(name);
        }
    }
    patterns
}

/// Gives the line that ignores exactly this path from the top of a repository, if there can be one.
pub(super) fn pattern_for(name: &str) -> String {
    if name.contains('\n') {
        return String::new();
    }
    let mut line = String::from("/");
    for character in name.chars() {
        if "\\*?[ ".contains(character) {
            line.push('\\');
        }
        line.push(character);
    }
    line + "\n"
}

/// Gives the files in a writable work tree that git would try to remove as untracked, and could not. `patterns` are
/// those that it has already.
pub(super) fn guarded_and_untracked(tree: &FileTree, repository: &Repository, patterns: &str) -> Vec<String> {
    let mut names = read_only_files(tree, &repository.top);
    if names.is_empty() {
        return names;
    }
    // The index changes all the time, and a pool is not to be thrown away for that.
    let reader = HostReader::default();
    let index = Index::read(&reader, &repository.directory);
    names.retain(|name| index.tracking(name.as_ref()) == Some(Tracking::Untracked));
    if names.is_empty() {
        return names;
    }
    let files = [repository.directory.join("info/exclude"), repository.top.join(".gitignore")];
    let texts = files.map(|file| String::from_utf8_lossy(&reader.read_bytes(&file).unwrap_or_default()).into_owned());
    let mut rules = GitignoreBuilder::new("");
    for line in patterns.lines().chain(texts.iter().flat_map(|text| text.lines())) {
        // git passes over a malformed pattern too.
        let _ = rules.add_line(None, line);
    }
    let rules = rules.build().unwrap_or_else(|_| Gitignore::empty());
    names.retain(|name| {
        let is_ignored = ignored_further_down(&reader, &repository.top, name.as_ref());
        !is_ignored.unwrap_or_else(|| rules.matched_path_or_any_parents(name, false).is_ignore())
    });
    names
}

/// Gives the verdict of the nearest `.gitignore` below the top that has one for a file, as Husky's own has.
fn ignored_further_down(reader: &HostReader, top: &Path, name: &Path) -> Option<bool> {
    for directory in name.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty()) {
        let bytes = reader.read_bytes(&top.join(directory).join(".gitignore")).unwrap_or_default();
        let mut rules = GitignoreBuilder::new("");
        for line in String::from_utf8_lossy(&bytes).lines() {
            let _ = rules.add_line(None, line);
        }
        let rules = rules.build().ok()?;
        let verdict = rules.matched_path_or_any_parents(name.strip_prefix(directory).ok()?, false);
        if !verdict.is_none() {
            return Some(verdict.is_ignore());
        }
    }
    None
}

/// Gives the files beneath a writable directory that cannot be removed, apart from git's own and a nested repository's.
fn read_only_files(tree: &FileTree, top: &Path) -> Vec<String> {
    let mut names = Vec::new();
    if !tree.is_writable(top) {
        return names;
    }
    let is_elsewhere =
        |path: &Path| path.ancestors().take_while(|above| *above != top).any(|it| it.join(".git").exists());
    for (path, entry) in tree.beneath(top) {
        let is_read_only = matches!(entry.restriction, Restriction::Closed | Restriction::ReadOnly);
        if !is_read_only || path.starts_with(top.join(".git")) || is_elsewhere(path) {
            continue;
        }
        let is_left_open = |file: &Path| {
            let mut above = tree.covering(parent(file));
            above.any(|(above, entry)| entry.restriction == Restriction::Pinned && above.starts_with(path))
        };
        // This reads no list of ignored files, since a handler could have put a FIFO in its place.
        let walk = WalkBuilder::new(path).standard_filters(false).build();
        for file in walk.flatten().take(MAX_FILES) {
            if !file.path().is_dir() && !is_left_open(file.path()) {
                names.extend(file.path().strip_prefix(top).ok().and_then(Path::to_str).map(String::from));
            }
        }
    }
    names.sort();
    names.dedup();
    names
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_denied_path_is_ignored_from_its_own_repository() {
        let folder = Folder::new();
        folder.write("inner/.git/HEAD", "");
        let mut tree = folder.granted(&["."], &[]).tree;
        tree.restrict(&folder.write("inner/my key[1]", ""), Restriction::Denied);
        tree.restrict(&folder.write("inner/kept", ""), Restriction::ReadOnly);
        assert_eq!(patterns(&tree, &folder.root), "/my\\ key\\[1]\n");
    }
}
