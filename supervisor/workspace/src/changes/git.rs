//! What an undo must know about git, or it would annoy its user and could break a repository.

use std::collections::{BTreeSet, HashSet};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use touba_base::paths::parent;
use touba_resolve::git_index;

use super::left_out::is_gits;
use super::node::{Edit, Node};
use super::store::Store;
use super::touched::changed_since;
use super::tree::Tree;

const MAX_INDEX_BYTES: u64 = 256 << 20;

/// Whether two versions of a path are an index of git's with the same files staged. `git status` writes the index
/// anew to note the files' times, and so does every editor and prompt that runs it. That is no change to anyone.
pub(super) fn is_only_refreshed(store: &Store, path: &Path, one: Option<Node>, other: Option<Node>) -> bool {
    let staged = |node: Option<Node>| {
        let node = node.filter(|node| node.kind() == libc::S_IFREG && node.size <= MAX_INDEX_BYTES)?;
        git_index::parse(&store.read(node.digest()?).ok()?)
    };
    path.ends_with("index") && is_gits(path) && staged(one).is_some_and(|one| Some(one) == staged(other))
}

/// Gives the git directory in which a path is a reference, and the name of that.
pub(super) fn name_of_ref(path: &Path) -> Option<(&Path, &Path)> {
    let is_a_repository = |above: &&Path| is_gits(above) && path.starts_with(above.join("refs"));
    let repository = path.ancestors().find(is_a_repository)?;
    Some((repository, path.strip_prefix(repository).ok()?))
}

/// Whether a reference that has no file of its own may have been put into `packed-refs` since `time`, as by `git gc`.
/// If that file is among the edits, a change to it is a conflict in any case.
pub(super) fn has_been_packed(tree: &Tree, path: &Path, time: i64, edits: &[Edit]) -> bool {
    let Some((repository, name)) = name_of_ref(path) else { return false };
    let packed = repository.join("packed-refs");
    let Ok(file) = tree.read(&packed) else { return false };
    let is_newer = file.metadata().is_ok_and(|stat| Node::of(&stat).has_changed_since(time));
    let ending = [b" ", name.as_os_str().as_encoded_bytes()].concat();
    let mut lines = BufReader::new(file.take(MAX_INDEX_BYTES)).split(b'\n').map_while(Result::ok);
    is_newer && !edits.iter().any(|edit| edit.path == packed) && lines.any(|line| line.ends_with(&ending))
}

/// Gives the repository whose objects a path lies among.
pub(super) fn repository_of_object(path: &Path) -> Option<&Path> {
    let is_a_store = |above: &&Path| above.ends_with("objects") && is_gits(above);
    path.ancestors().skip(1).filter(is_a_store).last().map(parent)
}

/// Gives the repositories that have been used since `time`, apart from these edits. A later commit may need the
/// objects that the edits added, and an object that nothing needs does no harm.
pub(super) fn used_since<'a>(tree: &Tree, edits: &'a [Edit], time: i64) -> BTreeSet<&'a Path> {
    let repositories: BTreeSet<_> = edits.iter().filter_map(|edit| repository_of_object(&edit.path)).collect();
    let repositories = Vec::from_iter(repositories);
    let edited: HashSet<_> = edits.iter().map(|edit| edit.path.as_os_str()).collect();
    let counts = |path: &Path, node: &Node| !node.is_directory() && !edited.contains(path.as_os_str());
    let answers = changed_since(tree, &repositories, time, counts);
    repositories.into_iter().zip(answers).filter(|(_, is_used)| *is_used).map(|(repository, _)| repository).collect()
}
