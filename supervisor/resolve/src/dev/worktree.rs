//! Finds the repository of a linked worktree.
//!
//! A handler can write a `.git` file that names any repository. So one counts only if it names this worktree in turn.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use touba_base::paths::parent;

use super::holds_a_home;
use crate::host::reader::HostReader;

/// Gives the real path of the git directory that a linked worktree needs, or `None` if the project is no such
/// worktree. If git will not work for lack of its directory, the error is a warning that says so.
pub(super) fn repository_of(reader: &HostReader, project: &Path) -> Result<Option<PathBuf>, String> {
    let pointer = project.join(".git");
    if !reader.stat(&pointer).is_ok_and(|stat| stat.is_file()) {
        return Ok(None);
    }
    let Some(own) = path_in(reader, &pointer, b"gitdir: ") else { return Ok(None) };
    if own.starts_with(project) {
        return Ok(None);
    }
    // git keeps a worktree's own files in REPOSITORY/worktrees/NAME.
    let repository = parent(parent(&own));
    let is_linked = parent(&own).ends_with("worktrees")
        && path_in(reader, &own.join("gitdir"), b"").is_some_and(|named| named == pointer)
        && ["HEAD", "objects", "refs"].iter().all(|name| reader.stat(&repository.join(name)).is_ok());
    let shown = own.display();
    if !is_linked || holds_a_home(repository) {
        return Err(format!(
            "The file .git names {shown}, which does not name this worktree in turn, and is not shown. In a submodule, \
             run Touba at the top of the repository, with --cwd."
        ));
    }
    if worktrees(reader, repository).iter().any(|(_, pointer)| pointer.starts_with(repository)) {
        return Err(format!("The repository {} holds its worktrees, and so is not shown.", repository.display()));
    }
    Ok(Some(repository.to_owned()))
}

/// Gives the directories in which a repository keeps track of the worktrees that a handler cannot see. They must stay
/// read-only, because `git gc` and `git worktree prune` would take those worktrees for deleted, and forget their work.
pub(super) fn records_of_others(reader: &HostReader, repository: &Path, project: &Path) -> Vec<PathBuf> {
    let others = worktrees(reader, repository).into_iter().filter(|(_, pointer)| !pointer.starts_with(project));
    others.map(|(record, _)| record).collect()
}

/// Gives each linked worktree's directory in a repository, with the real path of the `.git` file that names it in turn.
fn worktrees(reader: &HostReader, repository: &Path) -> Vec<(PathBuf, PathBuf)> {
    let directory = repository.join("worktrees");
    if !reader.follow(&directory).is_ok_and(|route| route.links.is_empty()) {
        return Vec::new();
    }
    let mut found = Vec::new();
    for record in reader.list(&directory).unwrap_or_default().iter().map(|entry| entry.path()) {
        if let Some(pointer) = path_in(reader, &record.join("gitdir"), b"")
            && path_in(reader, &pointer, b"gitdir: ").is_some_and(|named| named == record)
        {
            found.push((record, pointer));
        }
    }
    found
}

/// The real path that one of git's files names after a prefix. A relative one starts at the file's directory.
fn path_in(reader: &HostReader, file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let bytes = reader.read_bytes(file)?;
    let named = OsStr::from_bytes(bytes.strip_prefix(prefix)?.trim_ascii_end());
    Some(reader.follow(&parent(file).join(named)).ok()?.real)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_repository_counts_only_if_it_names_the_worktree_in_turn() {
        let folder = Folder::new();
        for name in ["main/.git/HEAD", "main/.git/objects/x", "main/.git/refs/x"] {
            folder.write(name, "");
        }
        folder.write("main/.git/worktrees/linked/gitdir", "../../../../linked/.git\n");
        // A handler that could write in a project named `worktrees` has made these.
        folder.write("worktrees/planted/gitdir", "../../forged/.git\n");
        let of = |project: &str, named: &str| {
            folder.write(&format!("{project}/.git"), &format!("gitdir: ../{named}\n"));
            repository_of(&HostReader::default(), &folder.path(project))
        };
        assert_eq!(of("linked", "main/.git/worktrees/linked"), Ok(Some(folder.path("main/.git"))));
        assert!(of("other", "main/.git/worktrees/linked").is_err());
        assert!(of("other", "main/.git").is_err());
        assert!(of("forged", "worktrees/planted").is_err());
    }
}
